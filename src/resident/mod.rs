//! A kernel's life, and the host ends of its rings. This joins `protocol` to the driver.

mod end;
mod holdback;
mod kernel;
mod launch;
mod options;
mod orders;
mod receiver;
mod sender;
mod signal;
mod supervision;
mod wait;
mod words;

pub use end::{Counters, Handle, Slots};
pub(crate) use end::{End, common_methods};
pub(crate) use holdback::Holdback;
pub use kernel::Kernel;
pub use launch::Life;
pub use options::Options;
pub(crate) use orders::Orders;
pub use receiver::{Message, ReadBatch, Receiver};
pub(crate) use receiver::{RawReceiver, receive_methods};
pub(crate) use sender::RawSender;
pub use sender::{Sender, WriteBatch};
pub use signal::Signal;
pub use wait::Wait;
pub(crate) use words::word_shape;
pub use words::{WordReceiver, WordSender};

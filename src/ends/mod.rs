//! The host's ends of rings and signals. This joins `protocol` to a kernel's life.

mod call_table;
#[cfg(target_os = "linux")]
mod datagrams;
mod end;
#[cfg(feature = "async")]
mod futures;
mod kernel;
mod receiver;
mod sender;
mod server;
mod signal;
mod words;

pub use end::{Counters, Handle, Slots};
pub(crate) use end::{End, common_methods, repeat_until_disconnected};
#[cfg(feature = "async")]
pub(crate) use futures::{
    EndStream, async_receive_methods, async_send_methods, awaitable, stream_methods,
};
pub use receiver::{Message, ReadBatch, Receiver};
pub(crate) use receiver::{RawReceiver, Recycler, receive_methods};
pub(crate) use sender::{CommitHook, RawSender};
pub use sender::{Sender, WriteBatch};
pub use server::{Call, Server};
pub use signal::Signal;
pub(crate) use words::word_shape;
pub use words::{WordReceiver, WordSender};

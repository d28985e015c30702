//! Ready-made uses of the rings.

mod caller;
mod copier;
mod copying;
mod download;
mod echo;
mod feed;
mod fetch;
#[cfg(feature = "async")]
mod futures;
mod handler;
mod holdback;
mod pool;
mod pour;
#[cfg(feature = "async")]
mod shared_caller;
mod slices;
mod swaps;
mod transfer;
mod upload;
mod wide;

pub use caller::Caller;
pub use copier::Copier;
pub use download::Download;
pub use feed::{Chunk, Feed};
pub use handler::Handler;
#[cfg(feature = "async")]
pub use shared_caller::SharedCaller;
pub use upload::Upload;

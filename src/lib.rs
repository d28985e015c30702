//! Queues between CPU threads and a running CUDA kernel, over pinned mapped memory.

mod driver;
mod error;
pub mod loopback;
mod memory;
mod protocol;
pub mod ptx;
mod resident;
mod service;
mod state;
pub mod sys;

pub use bytemuck::Pod;
pub use driver::{Args, Context, Device, Driver, Event, Function, Grid, Module, Stream};
pub use error::{Error, Refused, Result};
pub use memory::{
    DeviceBuffer, DeviceTile, Mapped, MappedBuffer, Pending, Registered, Scope, View, Volume,
};
pub use resident::{
    Counters, Handle, Kernel, Message, Options, ReadBatch, Receiver, Sender, Signal, Slots, Wait,
    WordReceiver, WordSender, WriteBatch,
};
pub use service::{Caller, Chunk, Copier, Download, Feed, Handler, Upload};
pub use state::State;

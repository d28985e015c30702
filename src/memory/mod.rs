//! Device memory and pinned host memory.

mod device;
mod pinned;
mod view;

pub use device::DeviceBuffer;
pub(crate) use device::{DeviceMemory, read_device};
pub(crate) use pinned::Pinned;
pub use view::View;

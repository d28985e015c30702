//! The device code, as text: for [`Context::link`](crate::Context::link), build scripts and NVRTC.
//!
//! Link exactly one of [`LIBRARY`], [`CALL_LOOP`] and [`STREAM_LOOP`] with your own PTX. The two
//! loops include the library.

/// The device library, for a kernel that writes its own loop. See [`Kernel`](crate::Kernel).
pub const LIBRARY: &str = include_str!(concat!(env!("OUT_DIR"), "/library.ptx"));

/// The kernel that runs a call handler. See [`Handler::calls`](crate::Handler::calls).
pub const CALL_LOOP: &str = include_str!(concat!(env!("OUT_DIR"), "/call_loop.ptx"));

/// The kernel that runs a stream handler. See [`Handler::stream`](crate::Handler::stream).
pub const STREAM_LOOP: &str = include_str!(concat!(env!("OUT_DIR"), "/stream_loop.ptx"));

/// `pinring.cuh`: the library's declarations and typed wrappers, for nvcc and NVRTC.
pub const HEADER: &str = include_str!("../ptx/pinring.cuh");

/// The upload, download and echo kernels.
pub(crate) const BUILT_IN: &str = include_str!(concat!(env!("OUT_DIR"), "/built_in.ptx"));

pub(crate) const UPLOAD_ENTRY: &str = "pinring_upload";
pub(crate) const DOWNLOAD_ENTRY: &str = "pinring_download";
pub(crate) const CALL_ENTRY: &str = "pinring_call_loop";
pub(crate) const STREAM_ENTRY: &str = "pinring_stream_loop";

/// Variables in which a handler declares the sizes of what it takes and gives, as two `u32`.
pub(crate) const CALL_SIZES: &str = "pinring_call_sizes";
pub(crate) const STREAM_SIZES: &str = "pinring_stream_sizes";

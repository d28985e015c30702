//! The manual, the PTX and the examples. These modules exist only in the documentation.
//!
//! The [first page](crate) has a table of jobs, which says where to start.

// `docs/rustdoc.rs` makes this from the files in `docs/`, `ptx/` and `examples/`.
include!(concat!(env!("OUT_DIR"), "/manual.rs"));

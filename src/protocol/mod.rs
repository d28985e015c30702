//! The rules for shared words, with no knowledge of CUDA.
//!
//! Nothing here blocks or calls a driver: each end is a set of steps over a [`Words`] accessor. The host
//! runs them on mapped memory, and the simulator runs them against the PTX in `ptx/`. The device's
//! half is here too, for the loopback to run on CPU threads.
//!
//! 1. A mapped word is written from one side only, and never by a read-modify-write.
//! 2. Words are aligned 64-bit scalars. The two sides' words sit in different 128-byte lines.
//! 3. Every ordering has an [`Edge`], whose name stands at both ends, here and in the PTX.
//! 4. The host trusts no length or position that the device wrote.

mod atomics;
pub(crate) mod boards;
pub(crate) mod host_calls;
pub(crate) mod launches;
pub(crate) mod layout;
pub(crate) mod life;
pub(crate) mod orders;
mod ring;
pub(crate) mod signal;
pub(crate) mod slots;
pub(crate) mod tickets;
pub(crate) mod words;

pub(crate) use atomics::{Edge, Payloads, Region, Words};
pub(crate) use ring::{Kind, Producer, Ring, Shape};

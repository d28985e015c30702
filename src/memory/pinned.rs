//! An allocation of pinned host memory.

use super::allocation::{Allocation, Place, Purpose};
use super::mapped::view_of;
use crate::{Context, Error, Result, View};
use std::ptr::{self, NonNull};

/// Zeroed host memory that is pinned, and mapped into every context of its driver.
#[derive(Debug)]
pub(crate) struct Pinned {
    context: Context,
    start: NonNull<u8>,
    _allocation: Allocation,
}

// SAFETY: it only owns the allocation; whoever reads or writes it goes through a raw pointer.
unsafe impl Send for Pinned {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// What the start is a multiple of.
    pub const ALIGN: usize = 128;

    /// `bytes` must not be zero.
    pub fn new(context: &Context, bytes: usize, purpose: Purpose) -> Result<Self> {
        let allocation = Allocation::new(context, Place::Host, bytes, purpose)?;
        let start =
            NonNull::new(ptr::with_exposed_provenance_mut::<u8>(allocation.address() as usize));
        let Some(start) = start.filter(|start| start.addr().get().is_multiple_of(Self::ALIGN))
        else {
            let reason = "the driver's address is unusable";
            return Err(Place::Host.error(bytes, Error::Unsupported { reason }));
        };
        // SAFETY: the allocation is this long, and nobody else has it.
        unsafe { start.write_bytes(0, bytes) };
        Ok(Self { context: context.clone(), start, _allocation: allocation })
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Fails in a forked child, which must not touch the memory.
    pub fn check_process(&self) -> Result<()> {
        self.context.driver().check_process()
    }

    /// Where kernels of `context` find it.
    pub fn address_in(&self, context: &Context) -> Result<u64> {
        context.driver().check_same(self.context.driver())?;
        view_of(context, NonNull::slice_from_raw_parts(self.start, 1)).map(View::address)
    }
}

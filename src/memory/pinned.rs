//! An allocation of pinned host memory.

use super::{claim::Claim, limit::check_room};
use crate::driver::{Reach, call};
use crate::{Context, Error, Result, sys};
use std::ptr::{self, NonNull};

/// Zeroed host memory that is pinned, and mapped into every context of its driver.
#[derive(Debug)]
pub(crate) struct Pinned {
    context: Context,
    start: NonNull<u8>,
    claim: Option<Claim>,
}

// SAFETY: it only owns the allocation; whoever reads or writes it goes through a raw pointer.
unsafe impl Send for Pinned {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// What the start is a multiple of.
    pub const ALIGN: usize = 128;

    /// `bytes` must not be zero.
    pub fn new(context: &Context, bytes: usize) -> Result<Self> {
        let failed = |cause| Error::Alloc { what: "pinned memory", bytes, cause: Box::new(cause) };
        check_room(context.driver(), bytes).map_err(failed)?;
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let mut start = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(context, cuMemHostAlloc(&mut start, bytes, flags)) }.map_err(failed)?;
        let unusable = || failed(Error::Unsupported { reason: "the driver's address is unusable" });
        let start = NonNull::new(start.cast::<u8>()).ok_or_else(unusable)?;
        let mut pinned = Self { context: context.clone(), start, claim: None };
        if !start.addr().get().is_multiple_of(Self::ALIGN) {
            return Err(unusable());
        }
        pinned.claim = Some(Claim::new(context.driver(), start.addr().get(), bytes)?);
        // SAFETY: the allocation is this long, and nobody else has it yet.
        unsafe { start.write_bytes(0, bytes) };
        Ok(pinned)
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
        let (mut address, host) = (0, self.start.as_ptr().cast());
        // SAFETY: `host` is a live mapped allocation of this driver.
        unsafe { call!(context, cuMemHostGetDevicePointer_v2(&mut address, host, 0)) }?;
        Ok(address)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let (context, start) = (self.context.clone(), self.start.as_ptr().expose_provenance());
        let claim = self.claim.take();
        self.context.driver().when_quiet(Reach::EveryContext, move || {
            drop(claim);
            let start = ptr::with_exposed_provenance_mut(start);
            // SAFETY: whatever uses the memory owns it, so nothing does any more.
            let _ = unsafe { call!(context, cuMemFreeHost(start)) };
        });
    }
}

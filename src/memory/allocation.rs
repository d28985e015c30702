//! Getting pinned and device memory from the driver, or from a free that was put off.

use super::{limit::check_room, pinned_range::PinnedRange};
use crate::driver::{Reach, call};
use crate::{Context, Error, Result, sys};
use std::panic::{self, AssertUnwindSafe};
use std::{mem, ptr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// Pinned, and mapped into every context of the driver.
    Host,
    Device,
}

/// What memory is for. Only a ring's is kept as a spare, because a program expects a buffer that it
/// drops to be freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Program,
    Ring,
}

/// Memory with any contents, which its owner keeps until the GPU has finished with it.
#[derive(Debug)]
pub(super) struct Allocation {
    address: u64,
    purpose: Purpose,
    /// `None` once it has been dropped.
    block: Option<Block>,
}

/// What the driver gave. Dropping it may wait for every running kernel.
#[derive(Debug)]
struct Block {
    /// A bare context, which has no cache. The rings in that cache may come to reuse the block, and
    /// would then keep their own cache alive.
    context: Context,
    place: Place,
    address: u64,
    bytes: usize,
    range: Option<PinnedRange>,
}

impl Place {
    pub fn error(self, bytes: usize, cause: Error) -> Error {
        let what = if self == Self::Host { "pinned memory" } else { "device memory" };
        Error::Alloc { what, bytes, cause: Box::new(cause) }
    }

    fn reach(self, context: &Context) -> Reach {
        if self == Self::Host { Reach::EveryContext } else { context.reach() }
    }
}

impl Allocation {
    /// `bytes` must not be zero.
    pub fn new(context: &Context, place: Place, bytes: usize, purpose: Purpose) -> Result<Self> {
        let driver = context.driver();
        let waste = |block: &Block| {
            let is_alike = block.place == place && block.context.as_raw() == context.as_raw();
            block.bytes.checked_sub(bytes).filter(|&waste| is_alike && waste <= bytes)
        };
        // While nothing can be freed, sizes go up in steps of at most a quarter, so that ever
        // larger requests still find something to reuse.
        let rounded = || {
            let stepped = bytes.checked_next_multiple_of(1 << bytes.ilog2().saturating_sub(2))?;
            driver
                .is_gate_closed(place.reach(context))
                .then(|| Block::new(context, place, stepped).ok())?
        };
        let reclaimed = driver.reclaim(waste).map(|block| block.passed_to(context));
        let block = match reclaimed.or_else(rounded) {
            Some(block) => block,
            None => Block::new(context, place, bytes).map_err(|cause| place.error(bytes, cause))?,
        };
        Ok(Self { address: block.address, purpose, block: Some(block) })
    }

    /// For host memory, the host's address, with its provenance exposed.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some(block) = self.block.take() else { return };
        let (driver, reach) = (block.context.driver().clone(), block.place.reach(&block.context));
        let spare = (self.purpose == Purpose::Ring).then(|| (block.bytes, block.context.clone()));
        driver.drop_when_gate_opens(reach, block, spare);
    }
}

impl Block {
    fn new(context: &Context, place: Place, bytes: usize) -> Result<Self> {
        let (context, mut address) = (context.bare(), 0);
        if place == Place::Device {
            // SAFETY: the pointer is to a local.
            unsafe { call!(context, cuMemAlloc_v2(&mut address, bytes)) }?;
            return Ok(Self { context, place, address, bytes, range: None });
        }
        check_room(context.driver(), bytes)?;
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let mut start = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(context, cuMemHostAlloc(&mut start, bytes, flags)) }?;
        address = start.expose_provenance() as u64;
        let range = PinnedRange::new(context.driver(), start.addr(), bytes);
        // The range is in the record already only if other code has freed memory that this crate
        // had pinned. Freeing the new memory here could wait for kernels, so it is then leaked.
        Ok(Self { context, place, address, bytes, range: Some(range?) })
    }

    /// Lets go of the block's earlier context. That may have been adopted with an owner that holds
    /// `context`, and rings in the cache of `context` would then keep both alive for ever.
    fn passed_to(mut self, context: &Context) -> Self {
        let earlier = mem::replace(&mut self.context, context.bare());
        // This may drop that owner. As with any free that was put off, its panic concerns nobody
        // here, and unwinding would free the block without waiting for the gate.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(earlier)));
        self
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.range = None;
        let host = ptr::with_exposed_provenance_mut(self.address as usize);
        // SAFETY: whatever used the memory owned its `Allocation`, so nothing does any more.
        let _ = unsafe {
            match self.place {
                Place::Host => call!(self.context, cuMemFreeHost(host)),
                Place::Device => call!(self.context, cuMemFree_v2(self.address)),
            }
        };
    }
}

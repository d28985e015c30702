//! The record of which host ranges a driver has pinned for this crate.

use crate::driver::lock;
use crate::{Driver, Error, Result};

/// One range in that record, until it is dropped.
///
/// Ranges are exact, as the driver's are: two may share a page, but not a byte. Drop this before
/// its memory is freed, or the next owner of those addresses would be refused.
#[derive(Debug)]
pub(super) struct PinnedRange {
    driver: Driver,
    address: usize,
}

impl PinnedRange {
    /// `bytes` must not be zero.
    pub fn new(driver: &Driver, address: usize, bytes: usize) -> Result<Self> {
        driver.check_process()?;
        let mut ranges = lock(driver.pinned_ranges());
        // They are disjoint, so if any overlaps this one, the last that starts before its end does.
        if let Some((&start, &len)) = ranges.range(..address + bytes).next_back()
            && start + len > address
        {
            let (range, pinned) = (address..address + bytes, start..start + len);
            return Err(Error::Overlap { range, pinned });
        }
        ranges.insert(address, bytes);
        Ok(Self { driver: driver.clone(), address })
    }
}

impl Drop for PinnedRange {
    fn drop(&mut self) {
        if self.driver.check_process().is_ok() {
            lock(self.driver.pinned_ranges()).remove(&self.address);
        }
    }
}

//! The driver's own copies between a slice and a device buffer.

use crate::driver::lock;
use crate::{Context, DeviceBuffer, Error, Result, Stream, sys};
use bytemuck::Pod;

/// How much is copied at a time, where the driver cannot take a caller's range as it is.
const BOUNCE_BYTES: usize = 1 << 20;

impl Context {
    /// Whether `bytes` lie within one range that this crate has pinned.
    pub(crate) fn has_pinned(&self, bytes: &[u8]) -> Result<bool> {
        self.driver().check_process()?;
        let (ranges, first) = (lock(self.driver().pinned_ranges()), bytes.as_ptr().addr());
        let before = ranges.range(..=first).next_back();
        Ok(before.is_some_and(|(start, len)| first + bytes.len() <= start + len))
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// Copies `from` to element `offset`, and returns when it has arrived.
    pub(crate) fn write_directly(&mut self, offset: usize, from: &[T]) -> Result<()> {
        let Some(start) = self.start_of(offset, from.len())? else { return Ok(()) };
        let copy = |to: u64, from: &[u8]| {
            self.context().copy_and_wait(
                "cuMemcpyHtoDAsync_v2",
                // SAFETY: both ranges are that long. If the copy's end cannot be confirmed, it may
                // go on reading `from`, but writes only the buffer, which is kept until then.
                |api, on| unsafe {
                    api.cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), on)
                },
                |stream| stream.settle_owning(self.share()).map(drop),
            )
        };
        let from = bytemuck::cast_slice(from);
        match copy(start, from) {
            Err(error) if is_range_refused(&error) => (start..)
                .step_by(BOUNCE_BYTES)
                .zip(from.chunks(BOUNCE_BYTES).map(<[u8]>::to_vec))
                .try_for_each(|(to, piece)| copy(to, &piece)),
            result => result,
        }
    }

    /// Fills `to` from element `offset`.
    pub(crate) fn read_directly(&self, offset: usize, to: &mut [T]) -> Result<()> {
        let Some(start) = self.start_of(offset, to.len())? else { return Ok(()) };
        let copy = |from: u64, to: &mut [u8]| {
            self.context().copy_and_wait(
                "cuMemcpyDtoHAsync_v2",
                // SAFETY: both ranges are that long, and stay borrowed until the copy has ended.
                |api, on| unsafe {
                    api.cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), on)
                },
                Stream::settle_or_abort,
            )
        };
        let to = bytemuck::cast_slice_mut(to);
        match copy(start, to) {
            Err(error) if is_range_refused(&error) => {
                let mut pieces = (start..).step_by(BOUNCE_BYTES).zip(to.chunks_mut(BOUNCE_BYTES));
                pieces.try_for_each(|(from, piece)| {
                    let mut bounce = vec![0; piece.len()];
                    copy(from, &mut bounce).map(|()| piece.copy_from_slice(&bounce))
                })
            }
            result => result,
        }
    }
}

/// The driver refuses a range that starts in registered memory and runs past its end.
fn is_range_refused(error: &Error) -> bool {
    matches!(error, Error::Driver { code: sys::CUDA_ERROR_INVALID_VALUE, .. })
}

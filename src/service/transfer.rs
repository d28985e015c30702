//! Starting and ending the upload and download kernels.
//!
//! One kernel serves one or more lanes. A lane is a ring for one host thread, and the blocks that
//! share the device's end of it are its sharers.

use super::{slot_reader::SlotReader, slot_writer::SlotWriter};
use crate::ends::{End, RawSender};
use crate::protocol::{Kind, Shape};
use crate::{
    Context, DeviceBuffer, Error, Grid, Kernel, Options, Refused, Result, Slots, Wait, ptx,
};
use std::ops::{Bound, Range, RangeBounds};

/// How many blocks, in all lanes together, keep the link full while some of them poll or release.
const BLOCKS: usize = 8;
/// A lane gets at most one block for this many bytes of a slot. More would only repeat each other's
/// polls.
const SLOT_BYTES_A_BLOCK: usize = 512;
/// How much a block moves between two releases, if the ring is large enough.
const BATCH_BYTES: usize = 1 << 20;
const MAX_THREADS: usize = 1024;

/// Makes an upload kernel, and a writer for each of its lanes. They have no target yet.
pub(super) fn start_upload<T>(
    context: &Context,
    slots: Slots,
    lanes: usize,
    options: Options,
) -> Result<Vec<SlotWriter>> {
    let (shape, entry) = (slots.shape::<T>(Kind::SlotsIn)?, ptx::UPLOAD_ENTRY);
    start(context, entry, shape, lanes, options, |end| {
        RawSender::new(end).map(SlotWriter::new::<T>)
    })
}

/// Makes a download kernel, and a reader for each of its lanes. They have no source yet.
pub(super) fn start_download<T>(
    context: &Context,
    slots: Slots,
    lanes: usize,
    options: Options,
) -> Result<Vec<SlotReader>> {
    let (shape, entry) = (slots.shape::<T>(Kind::SlotsOut)?, ptx::DOWNLOAD_ENTRY);
    start(context, entry, shape, lanes, options, |end| Ok(SlotReader::new(end)))
}

/// Makes the kernel called `entry` with up to `lanes` rings, and at least one. `wrap` sets each end
/// up before the kernel can run.
fn start<E>(
    context: &Context,
    entry: &str,
    shape: Shape,
    lanes: usize,
    options: Options,
    wrap: impl Fn(End) -> Result<E>,
) -> Result<Vec<E>> {
    let blocks = BLOCKS.min(context.device().multiprocessors as usize) / lanes;
    let sharers = blocks.min(shape.capacity / SLOT_BYTES_A_BLOCK).min(shape.count);
    let sharers = sharers.clamp(1, Shape::MAX_SHARERS);
    // A batch is at most half of a block's share of the ring, so that the host works on the other
    // half meanwhile.
    let batch = (BATCH_BYTES / shape.stride).min(shape.count / sharers / 2).clamp(1, MAX_THREADS);
    let threads = (batch * shape.stride / 16).min(MAX_THREADS).next_multiple_of(32);
    let function = context.built_in(ptx::BUILT_IN)?.function(entry)?;
    // A small GPU cannot hold a block for each of many lanes, and gets fewer of them.
    let lanes = lanes.min(function.blocks_that_fit(Grid::new(1, threads as u32))? / sharers).max(1);
    let grid = Grid::new_3d([sharers as u32, lanes as u32, 1], [threads as u32, 1, 1]);

    let kernel = context.kernel(options.for_own_loop())?;
    // Lengths are in bytes here: a stream of bytes need not break between elements.
    let ends = kernel.attach_lanes(Shape { element: 1, ..shape }.for_transfer(sharers), lanes)?;
    let args = (ends[0].handle, batch as u32);
    let ends = ends.into_iter().map(wrap).collect::<Result<_>>()?;
    // SAFETY: these are the kernel's parameters and launch shape. Beside its rings it reaches only
    // what orders name, and those lie in a buffer that `lend` has given it a share of.
    unsafe { kernel.prepare(&function, grid, args) }?;
    Ok(ends)
}

/// Has `kernel` keep `buffer` allocated. It lets go of the buffer that was lent before, so it must
/// have finished with that one.
pub(super) fn lend<T>(kernel: &Kernel, buffer: &DeviceBuffer<T>) -> Result<()> {
    kernel.context().check_same(buffer.context())?;
    kernel.keep_replacing(Some(Box::new(buffer.share())))
}

/// As [`DeviceBuffer::span`], for a range in any form.
pub(super) fn selection<T>(
    buffer: &DeviceBuffer<T>,
    range: impl RangeBounds<usize>,
) -> Result<Range<u64>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => buffer.len().max(start),
    };
    Error::at_least("the end of the range", end, start)?;
    buffer.span(start, end - start)
}

/// Ends a transfer's kernel, and gives its buffer back unless the kernel may still use it. The
/// kernel first takes all that was sent, unless `so_far` is an error.
pub(super) fn finish<T>(
    kernel: &Kernel,
    so_far: Result<()>,
    buffer: DeviceBuffer<T>,
) -> Result<DeviceBuffer<T>, Refused<Option<DeviceBuffer<T>>>> {
    match so_far.and_then(|()| kernel.shutdown(Wait::FOREVER)) {
        Ok(()) => Ok(buffer),
        Err(error) => Err(Refused { error, value: kernel.stop_and_wait().then_some(buffer) }),
    }
}

/// Runs `work` on a buffer that was passed by value, and hands the buffer back if that fails.
pub(super) fn or_refuse<T, R>(
    buffer: DeviceBuffer<T>,
    work: impl FnOnce(&DeviceBuffer<T>) -> Result<R>,
) -> Result<(DeviceBuffer<T>, R), Refused<DeviceBuffer<T>>> {
    match work(&buffer) {
        Ok(done) => Ok((buffer, done)),
        Err(error) => Err(Refused { error, value: buffer }),
    }
}

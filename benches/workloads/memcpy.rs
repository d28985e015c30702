//! Baselines for transfers: the driver's own copies.

use super::data::{BYTES, Memory, PIECE, THREADS, share_out};
use super::raw::ok;
use super::stream::{SLOTS_4K, SLOTS_64B};
use super::{Result, Rig, Trial};
use pinring::sys::CUstream;
use pinring::{Context, Event, MappedBuffer, Slots, Stream};

/// Small copies are slow, so these trials move less.
pub const STAGED_4K_BYTES: usize = BYTES / 8;
pub const STAGED_MESSAGES: usize = 32 << 10;

/// One `cuMemcpyHtoD` of everything.
pub fn up(rig: &mut Rig, from: Memory) -> Result<Trial<'_>> {
    let (to, data) = (rig.gpu.zeros::<u8>(BYTES)?, rig.data()?);
    data.pin_source()?;
    data.uploading(to.view(), BYTES, move |data| {
        let from = match from {
            Memory::Pinned => data.pinned.as_ptr(),
            Memory::Pageable => data.source.as_ptr(),
        };
        let api = data.gpu.driver().api();
        // SAFETY: both buffers are that long.
        unsafe {
            ok(api.cuMemcpyHtoD_v2(to.view().address(), from.cast(), BYTES))?;
            // A copy from pageable memory may return before the last of it has arrived.
            ok(api.cuStreamSynchronize(CUstream::NULL))
        }
    })
}

/// One `cuMemcpyDtoH` of everything.
pub fn down(rig: &mut Rig, to: Memory) -> Result<Trial<'_>> {
    rig.data()?.downloading(to, |from, to| {
        let api = from.context().driver().api();
        // SAFETY: both buffers are that long.
        ok(unsafe { api.cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), from.view().address(), BYTES) })
    })
}

pub fn staged_2m(rig: &mut Rig) -> Result<Trial<'_>> {
    staged(rig, THREADS, Slots { count: 4, len: 2 << 20 }, BYTES)
}

pub fn staged_4k(rig: &mut Rig) -> Result<Trial<'_>> {
    staged(rig, THREADS, SLOTS_4K, STAGED_4K_BYTES)
}

pub fn staged_64b(rig: &mut Rig) -> Result<Trial<'_>> {
    staged(rig, 1, SLOTS_64B, STAGED_MESSAGES * SLOTS_64B.len)
}

/// Each thread copies pageable memory into pinned slots, and queues a copy for each slot.
fn staged(rig: &mut Rig, threads: usize, slots: Slots, bytes: usize) -> Result<Trial<'_>> {
    let to = rig.gpu.zeros::<u8>(bytes)?;
    let lanes = (0..threads).map(|_| Staging::new(&rig.gpu, slots));
    let mut lanes = lanes.collect::<Result<Vec<_>>>()?;
    rig.data()?.uploading(to.view(), bytes, move |data| {
        let (gpu, addresses) = (&data.gpu, (to.view().address()..).step_by(PIECE));
        let pieces = addresses.zip(data.source[..bytes].chunks(PIECE));
        share_out(&mut lanes, pieces, |lane, (to, from)| {
            gpu.with_current(|| lane.send(to, from))?
        })?;
        Ok(lanes.iter().try_for_each(|lane| lane.stream.synchronize())?)
    })
}

/// One thread's stream and slots. It fills one half of them while the other is on its way.
struct Staging {
    stream: Stream,
    /// Each with the event after which it is free, the next to be filled first.
    halves: [(MappedBuffer<u8>, Event); 2],
    slot_len: usize,
}

impl Staging {
    fn new(gpu: &Context, slots: Slots) -> Result<Self> {
        let stream = gpu.stream()?;
        let half = || Result::Ok((gpu.mapped(slots.count / 2 * slots.len)?, stream.record()?));
        Ok(Self { halves: [half()?, half()?], stream, slot_len: slots.len })
    }

    /// Queues the copy of `from` to the device range that starts at `to`.
    fn send(&mut self, mut to: u64, from: &[u8]) -> Result<()> {
        let (api, on) = (self.stream.context().driver().api(), self.stream.as_raw());
        for part in from.chunks(self.halves[0].0.len()) {
            let (half, freed) = &mut self.halves[0];
            // SAFETY: the handles are alive, and the event keeps the host off the slots in flight.
            unsafe {
                ok(api.cuEventSynchronize(freed.as_raw()))?;
                for (slot, bytes) in half.chunks_mut(self.slot_len).zip(part.chunks(self.slot_len))
                {
                    slot.copy_from_slice(bytes);
                    ok(api.cuMemcpyHtoDAsync_v2(to, slot.as_ptr().cast(), slot.len(), on))?;
                    to += slot.len() as u64;
                }
                ok(api.cuEventRecord(freed.as_raw(), on))?;
            }
            self.halves.swap(0, 1);
        }
        Ok(())
    }
}

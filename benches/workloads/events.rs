//! Events of 16 bytes, from 2,048 GPU threads to one host thread.

use super::raw::{SharedWords, spin_until};
use super::{Result, Rig, Trial, expect, timed};
use pinring::{Grid, Options, Slots};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

const GRID: Grid = Grid::new(8, 256);
pub const COUNT: usize = 16 << 20;
const ROOM: usize = 64 << 10;

/// The kernel calls `emit`. The host checks that each event's halves agree, and that the numbers
/// add up to those of all the events, once each.
pub fn emitted(rig: &mut Rig) -> Result<Trial<'_>> {
    let function = rig.whole("emit_events")?;
    let trial = move || {
        let kernel = function.context().kernel(Options::once())?;
        let mut events = kernel.receiver::<[u64; 2]>(Slots { count: ROOM / 32, len: 32 })?;
        let (mut count, mut sum, mut complementary) = (0, 0u64, u64::MAX);
        let time = timed(|| {
            // SAFETY: these are the kernel's parameters, and it reaches only its ring.
            unsafe { kernel.launch(&function, GRID, (events.handle(), COUNT as u32)) }?;
            Ok(events.for_each(|slot| {
                count += slot.len();
                (sum, complementary) = slot.iter().fold((sum, complementary), |seen, event| {
                    (seen.0.wrapping_add(event[0]), seen.1 & (event[0] ^ event[1]))
                });
            })?)
        })?;
        expect("the number of events", count, COUNT)?;
        expect("the bits in which all events' halves differ", complementary, u64::MAX)?;
        expect("the sum of the events' numbers", sum, (1..=COUNT as u64).sum()).map(|()| time)
    };
    Ok(Box::new(trial))
}

/// The baseline: one releasing store for each event.
pub fn release_each(rig: &mut Rig) -> Result<Trial<'_>> {
    let (function, gpu) = (rig.baseline("release_each")?, &rig.gpu);
    let (stream, each) = (gpu.stream()?, COUNT as u32 / (GRID.blocks[0] * GRID.threads[0]));
    let trial = move || {
        let (ring, head) = (SharedWords::new(gpu, 2 * ROOM)?, SharedWords::new(gpu, 16)?);
        let tickets = gpu.zeros::<u64>(1)?;
        let args = (ring.address(0), ROOM as u64, head.address(0), tickets.view().address(), each);
        let time = timed(|| {
            // SAFETY: these are the kernel's parameters, and the stream is waited for below.
            unsafe { function.launch(&stream, GRID, args) }?;
            read_all(ring.on_host().as_chunks().0, &head.on_host()[0])
        });
        stream.synchronize()?;
        time
    };
    Ok(Box::new(trial))
}

/// Waits for each event to be whole and right, and hands room back in large steps.
fn read_all(ring: &[[AtomicU64; 2]], head: &AtomicU64) -> Result<()> {
    let mut read = 0;
    for step in ring.chunks(ROOM / 32).cycle().take(COUNT / ROOM * 32) {
        for [number, complement] in step {
            read += 1;
            spin_until(|| number.load(Acquire) == read && complement.load(Acquire) == !read)?;
        }
        head.store(read, Release);
    }
    Ok(())
}

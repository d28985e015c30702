//! Events of 16 bytes, from GPU threads to one host thread or eight.

use super::data::share_out;
use super::raw::{SharedWords, spin_until};
use super::{Result, Rig, Trial, expect, timed};
use pinring::{Function, Grid, Options, Receiver, Slots};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

type Event = [u64; 2];

const GRID: Grid = Grid::new(8, 256);
pub const COUNT: usize = 16 << 20;
pub const EIGHT_READERS_COUNT: usize = 4 * COUNT;
const ROOM: usize = 64 << 10;

/// The kernel calls `emit`.
pub fn emitted(rig: &mut Rig) -> Result<Trial<'_>> {
    read_by::<1>(rig.whole("emit_events")?, GRID, Slots { count: ROOM / 32, len: 32 }, COUNT)
}

/// The kernel calls `emit_all` with eight events, and eight threads read a ring each.
pub fn eight_readers(rig: &mut Rig) -> Result<Trial<'_>> {
    let slots = Slots { count: 256, len: 32 * 8 };
    read_by::<8>(rig.whole("emit_to_readers")?, Grid::new(16, 256), slots, EIGHT_READERS_COUNT)
}

/// The readers check that each event's halves agree, and that the numbers add up to those of all the
/// events, once each.
fn read_by<const N: usize>(
    function: Function,
    grid: Grid,
    slots: Slots,
    count: usize,
) -> Result<Trial<'static>> {
    Ok(Box::new(move || {
        let kernel = function.context().kernel(Options::once())?;
        let mut rings = kernel.receivers::<Event, N>(slots)?;
        let (handles, tallies) = (rings.each_ref().map(Receiver::handle), Mutex::new(Vec::new()));
        let time = timed(|| {
            // SAFETY: these are the kernel's parameters, and it reaches only its rings.
            unsafe { kernel.launch(&function, grid, (handles, count as u32)) }?;
            share_out(&mut [(); N], rings.iter_mut(), |(), ring| {
                tally(ring).map(|tally| tallies.lock().expect("no reader panics").push(tally))
            })
        })?;
        let tallies = tallies.into_inner()?;
        let total =
            |part: usize| tallies.iter().map(|tally| tally[part]).fold(0, u64::wrapping_add);
        expect("the number of events", total(0), count as u64)?;
        expect("the sum of the events' numbers", total(1), (1..=count as u64).sum()).map(|()| time)
    }))
}

/// Reads a ring to its end, and returns the number of its events and the sum of their numbers.
fn tally(ring: &mut Receiver<Event>) -> Result<[u64; 2]> {
    let (mut count, mut sum, mut complementary) = (0, 0u64, u64::MAX);
    ring.for_each(|slot| {
        count += slot.len() as u64;
        (sum, complementary) = slot.iter().fold((sum, complementary), |seen, event| {
            (seen.0.wrapping_add(event[0]), seen.1 & (event[0] ^ event[1]))
        });
    })?;
    expect("the bits in which all events' halves differ", complementary, u64::MAX)?;
    Ok([count, sum])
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

//! The `memory` group: a kernel that reads mapped memory, and tile copies from several threads.

#[path = "../../examples/reduce/sum.rs"]
#[allow(dead_code, reason = "benchmarks have no use for the stand-in")]
mod sum;

use super::{Result, Rig, Trial, expect, timed};
use pinring::{Context, DeviceBuffer, Mapped, MappedBuffer, Stream, Volume};
use std::thread;

pub const MAPPED_BYTES: usize = 4 << 30;
pub const VOLUME_BYTES: usize = VOLUME[0] * VOLUME[1] * VOLUME[2] * size_of::<f32>();

/// A kernel sums 4 GiB of mapped memory.
pub fn zero_copy(rig: &mut Rig) -> Result<Trial<'_>> {
    let ((data, expected), mut sum) =
        (sum::sample(&rig.gpu, MAPPED_BYTES)?, sum::Sum::new(&rig.gpu)?);
    let trial = move || timed(|| expect("the kernel's sum", sum.of(&data)?, expected));
    Ok(Box::new(trial))
}

/// Four threads copy up the 64 tiles of a 512 MiB volume, four tiles wide.
pub fn tiles(rig: &mut Rig) -> Result<Trial<'_>> {
    let mut tiles = Tiles::new(&rig.gpu)?;
    let trial = move || {
        let time = timed(|| tiles.run())?;
        tiles.check().map(|()| time)
    };
    Ok(Box::new(trial))
}

struct Tiles {
    volume: MappedBuffer<f32>,
    /// Each worker's stream, and room for all of its tiles, so that every one can be checked.
    workers: Vec<(Stream, DeviceBuffer<f32>)>,
}

const VOLUME: [usize; 3] = [2048, 512, 128];
const TILE: [usize; 3] = [512, 128, 32];
const WORKERS: usize = 4;

impl Tiles {
    fn new(gpu: &Context) -> Result<Self> {
        let mut volume = gpu.mapped(VOLUME.iter().product())?;
        for (index, voxel) in volume.iter_mut().enumerate() {
            // Distinct, normal and not zero.
            *voxel = f32::from_bits(1f32.to_bits() + index as u32);
        }
        let worker = |_| Ok((gpu.stream()?, gpu.zeros(volume.len() / WORKERS)?));
        let workers = (0..WORKERS).map(worker).collect::<Result<_>>()?;
        Ok(Self { volume, workers })
    }

    fn run(&mut self) -> Result<()> {
        let volume = &self.volume;
        let copy_up = |worker, (stream, room): &mut (Stream, DeviceBuffer<f32>)| {
            stream.scope(|scope| {
                let room = scope.lend(room)?;
                share(volume, worker)?.enumerate().try_for_each(|(index, tile)| {
                    room.part(index * tile.len()..(index + 1) * tile.len())?.copy_from_tile(tile)
                })
            })
        };
        thread::scope(|threads| {
            let spawn = |(worker, own)| threads.spawn(move || copy_up(worker, own));
            let running: Vec<_> = self.workers.iter_mut().enumerate().map(spawn).collect();
            running.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
        })?;
        Ok(())
    }

    /// Also clears the device's side, so that the next check does not pass on this run's data.
    fn check(&mut self) -> Result<()> {
        for (worker, (stream, room)) in self.workers.iter_mut().enumerate() {
            let arrived = room.to_vec()?;
            let mut rows = arrived.chunks(TILE[0]);
            for tile in share(&self.volume, worker)? {
                if !tile.rows().all(|row| rows.next() == Some(row)) {
                    return Err(format!("{tile:?} differs on the device").into());
                }
            }
            *room = stream.context().zeros(room.len())?;
        }
        Ok(())
    }
}

fn share(
    volume: &Mapped<f32>,
    worker: usize,
) -> pinring::Result<impl Iterator<Item = Volume<&Mapped<f32>>>> {
    Ok(volume.volume(VOLUME)?.tiles(TILE)?.skip(worker).step_by(WORKERS))
}

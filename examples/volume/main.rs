//! One volume, loaded once on the main thread and shared by a worker for each GPU. Each worker
//! sends tiles up, through a kernel, and back to their place in the result.

#[path = "../common/mod.rs"]
mod common;

use pinring::loopback::{Block, Loopback};
use pinring::{Context, DeviceBuffer, Function, Grid, Mapped, Result, Scope, View, Volume};
use std::thread;

/// A tile to read, and the tile that its result goes to.
type Job<'a> = (Volume<&'a Mapped<f32>>, Volume<&'a mut Mapped<f32>>);

/// No side of it divides the volume's, so the tiles at the far edges are ragged.
const TILE: [usize; 3] = [96, 48, 16];
const THREADS: usize = 1024;

fn main() -> Result<()> {
    let first = common::open(|loopback| stand_in(loopback).devices(2));
    let extent = common::scale(&first, [500, 400, 100], [100, 60, 20]);
    let mut input = first.mapped::<f32>(extent.iter().product())?;
    let mut output = first.mapped::<f32>(input.len())?;
    for (index, voxel) in input.iter_mut().enumerate() {
        *voxel = 1.0 + (index % 100_003) as f32 / 7.0;
    }

    let gpus = first.driver().devices()?.len();
    let workers = if gpus == 1 { 4 } else { gpus };
    let mut shares: Vec<Vec<Job>> = (0..workers).map(|_| Vec::new()).collect();
    let jobs = input.volume(extent)?.tiles(TILE)?.zip(output.volume_mut(extent)?.tiles(TILE)?);
    let tiles = jobs.len();
    for (index, job) in jobs.enumerate() {
        shares[index % workers].push(job);
    }

    thread::scope(|threads| {
        let driver = first.driver();
        let spawn =
            |(worker, jobs)| threads.spawn(move || work(&driver.context(worker % gpus)?, jobs));
        let running: Vec<_> = shares.into_iter().enumerate().map(spawn).collect();
        running.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
    })?;

    assert!(input.iter().map(|voxel| voxel * voxel).eq(output.iter().copied()));
    println!("{workers} workers on {gpus} device(s) squared {tiles} tiles, as on the CPU.");
    Ok(())
}

/// Keeps two streams busy, so that one's copies overlap the other's kernels and copies.
fn work(gpu: &Context, mut jobs: Vec<Job>) -> Result<()> {
    let square = gpu.load(include_str!("square.ptx"))?.function("square")?;
    let (mut one, mut two) = (gpu.zeros(TILE.iter().product())?, gpu.zeros(TILE.iter().product())?);
    let other_jobs = jobs.split_off(jobs.len() / 2);
    gpu.stream()?.scope(|scope| {
        queue(scope, &square, &mut one, jobs)?;
        gpu.stream()?.scope(|scope| queue(scope, &square, &mut two, other_jobs))
    })
}

fn queue<'scope>(
    scope: &'scope Scope<'scope, '_>,
    square: &Function,
    room: &'scope mut DeviceBuffer<f32>,
    jobs: Vec<Job<'scope>>,
) -> Result<()> {
    let room = scope.lend(room)?;
    for (from, to) in jobs {
        let tile = room.part(0..from.len())?;
        let grid = Grid::new(from.len().div_ceil(THREADS) as u32, THREADS as u32);
        tile.copy_from_tile(from)?;
        // SAFETY: the kernel takes one view of floats, which is lent until the kernel ends.
        unsafe { square.launch(scope.stream(), grid, (tile.view(),)) }?;
        tile.copy_to_tile(to)?;
    }
    Ok(())
}

fn stand_in(loopback: Loopback) -> Loopback {
    let square = |block: &mut Block, (voxels,): (View<f32>,)| {
        let start = block.index()[0] as usize * THREADS;
        // SAFETY: the view is lent to the launch, and each block takes a range of its own.
        let own = unsafe { block.slice_mut(voxels, start..voxels.len().min(start + THREADS)) };
        own.iter_mut().for_each(|voxel| *voxel *= *voxel);
    };
    // SAFETY: the kernel has that one parameter.
    unsafe { loopback.kernel("square", square) }
}

//! The slice calls: which way they copy, and the rings that a context keeps for them.

use super::{FOUR, assert_same, bounce, noise, watched};
use crate::children::in_a_fork;
use crate::harness::{Case, Outcome, Rig};
use crate::neighbours::{capture_beside, context};
use crate::parking::{eventually, resident};
use pinring::loopback::{Live, Loopback, Monitor};
use pinring::sys::{CUDA_ERROR_UNKNOWN, CUDA_SUCCESS};
use pinring::{Context, DeviceBuffer, Error, Result};
use std::{iter, thread};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        a_small_slice_costs_one_copy_and_one_wait.loopback_only(),
        each_call_of_a_small_slice_can_fail.loopback_only(),
        a_slice_may_run_past_registered_memory,
        a_pinned_slice_needs_no_rings.loopback_only(),
    ];
    // With one processor, no slice goes through rings.
    if thread::available_parallelism().is_ok_and(|processors| processors.get() > 1) {
        cases.extend(cases![
            rings_are_made_once_they_repay.loopback_only(),
            kept_rings_go_with_the_last_handle.loopback_only(),
            rings_that_reuse_memory_go_too.loopback_only().async_launches(),
            rings_that_reuse_an_adopters_memory_go_too.loopback_only().async_launches(),
            the_driver_copies_while_rings_cannot_be_made.loopback_only().async_launches(),
            a_call_does_not_wait_for_rings_in_use.loopback_only().async_launches(),
            a_failure_does_not_outlast_its_call.loopback_only(),
            threads_copy_at_once,
            slices_are_copied_while_kernels_are_kept_off,
            slices_are_copied_beside_a_kernel_that_stays,
            slices_are_copied_beside_a_capture,
            a_forked_child_leaves_the_kept_rings_alone.in_child(),
        ]);
    }
    cases
}

/// The least that goes through rings, and how many such copies it takes until they are made.
const LARGE: usize = 8 << 20;
const COPIES_TO_REPAY: usize = 16;
const SMALL: usize = 4 << 10;

/// Copies `bytes` up and down again, to an odd offset, and checks them.
fn there_and_back(gpu: &Context, bytes: usize, seed: usize) -> Result<()> {
    let data = noise::<u8>(1021, seed).repeat(bytes.div_ceil(1021));
    let (mut buffer, mut back) = (gpu.zeros(bytes + 1)?, vec![0; bytes]);
    gpu.upload_slice(&data[..bytes], &mut buffer, 1)?;
    assert_same(&buffer.to_vec()?[1..], &data[..bytes], ("up", bytes, seed));
    gpu.download_slice(&buffer, 1, &mut back)?;
    assert_same(&back, &data[..bytes], ("down", bytes, seed));
    Ok(())
}

fn both_ways(gpu: &Context, seed: usize) -> Result<()> {
    [SMALL, LARGE].into_iter().try_for_each(|bytes| there_and_back(gpu, bytes, seed))
}

/// Makes `copies` large copies in each direction.
fn repeat(gpu: &Context, copies: usize) -> Result<DeviceBuffer<u8>> {
    let (mut buffer, mut data) = (gpu.zeros(LARGE)?, vec![0; LARGE]);
    for _ in 0..copies {
        gpu.upload_slice(&data, &mut buffer, 0)?;
        gpu.download_slice(&buffer, 0, &mut data)?;
    }
    Ok(buffer)
}

/// A context that keeps rings for both directions.
fn warm(rig: &Rig) -> Outcome<(Monitor, Context)> {
    let (monitor, gpu) = context(rig, Loopback::new())?;
    repeat(&gpu, COPIES_TO_REPAY)?;
    assert!(rig.is_gpu() || monitor.live().pinned > 0);
    Ok((monitor, gpu))
}

/// Checks that large slices go through rings, and pin nothing more.
#[track_caller]
fn assert_uses_kept_rings(monitor: &Monitor, gpu: &Context) -> Outcome {
    let counts = || {
        ["cuMemHostAlloc", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"]
            .map(|name| monitor.calls_to(name))
    };
    let before = counts();
    repeat(gpu, 1)?;
    assert_eq!(counts(), before);
    Ok(there_and_back(gpu, LARGE, 9)?)
}

fn a_small_slice_costs_one_copy_and_one_wait(_: &Rig) -> Outcome {
    let (monitor, gpu) = watched(Loopback::new())?;
    let (mut data, mut buffer) = (vec![7u8; LARGE - 1], gpu.zeros(LARGE - 1)?);
    let (mut copier, before) = (gpu.copier(), monitor.calls());
    gpu.upload_slice(&data, &mut buffer, 0)?;
    gpu.download_slice(&buffer, 0, &mut data)?;
    copier.upload(&data, &mut buffer, 0)?;
    copier.download(&buffer, 0, &mut data)?;
    // Each also pushes and pops the context.
    assert_eq!(monitor.calls() - before, 4 * 4);
    Ok(())
}

fn each_call_of_a_small_slice_can_fail(_: &Rig) -> Outcome {
    let (monitor, gpu) = watched(Loopback::new())?;
    let (mut buffer, mut pinned) = (gpu.zeros::<u8>(1 << 20)?, gpu.mapped::<u8>(1 << 20)?);
    for (nth, call) in [(1, "cuMemcpy"), (2, "cuStreamSynchronize")] {
        monitor.fail_nth(nth, CUDA_ERROR_UNKNOWN);
        let up = gpu.upload_slice(&vec![nth as u8; 1 << 20], &mut buffer, 0);
        monitor.fail_nth(nth, CUDA_ERROR_UNKNOWN);
        let down = gpu.download_slice(&buffer, 0, &mut pinned);
        for result in [up, down] {
            assert!(result.is_err_and(|error| error.to_string().contains(call)), "{call}");
        }
    }
    // The copy whose wait failed has ended all the same.
    assert_eq!(pinned.last(), Some(&2));
    drop((buffer, pinned, gpu));
    assert_eq!(monitor.live(), Live::default());
    Ok(())
}

/// The driver refuses such a range as it is.
fn a_slice_may_run_past_registered_memory(rig: &Rig) -> Outcome {
    let (gpu, data) = (rig.gpu(), noise::<u8>((1 << 20) + SMALL, 1));
    let (mut buffer, mut host) = (gpu.zeros(data.len())?, data.clone());
    let (api, start) = (gpu.driver().api(), host.as_mut_ptr().cast());
    // SAFETY: the range is inside `host`, which outlives the registration.
    let status = gpu.with_current(|| unsafe { api.cuMemHostRegister_v2(start, SMALL, 0) })?;
    assert_eq!(status, CUDA_SUCCESS);
    let up = gpu.upload_slice(&host, &mut buffer, 0);
    host.fill(0);
    let down = gpu.download_slice(&buffer, 0, &mut host);
    // SAFETY: it was registered above, and no copy is using it.
    assert_eq!(gpu.with_current(|| unsafe { api.cuMemHostUnregister(start) })?, CUDA_SUCCESS);
    up.and(down)?;
    assert_same(&host, &data, "there and back");
    Ok(())
}

fn a_pinned_slice_needs_no_rings(_: &Rig) -> Outcome {
    let (monitor, gpu) = watched(Loopback::new())?;
    let (mut pinned, mut buffer) = (gpu.mapped::<u8>(LARGE + 1)?, gpu.zeros(LARGE)?);
    for _ in 0..COPIES_TO_REPAY {
        gpu.upload_slice(&pinned[1..], &mut buffer, 0)?;
        gpu.download_slice(&buffer, 0, &mut pinned[..LARGE])?;
    }
    assert_eq!(monitor.calls_to("cuMemHostAlloc"), 1);
    Ok(())
}

fn rings_are_made_once_they_repay(_: &Rig) -> Outcome {
    // The limit is the stated size of the rings of both directions.
    let (monitor, gpu) = watched(Loopback::new().pinned_limit(32 << 20))?;
    repeat(&gpu, COPIES_TO_REPAY - 1)?;
    assert_eq!(monitor.calls_to("cuMemHostAlloc"), 0);
    repeat(&gpu, 1)?;
    assert_uses_kept_rings(&monitor, &gpu)?;
    assert_uses_kept_rings(&monitor, &monitor.driver().context(0)?)
}

fn kept_rings_go_with_the_last_handle(rig: &Rig) -> Outcome {
    let (monitor, gpu) = warm(rig)?;
    let buffer = repeat(&gpu, 1)?;
    drop(gpu);
    assert_uses_kept_rings(&monitor, buffer.context())?;
    drop(buffer);
    assert_eq!(monitor.live(), Live::default());
    Ok(())
}

/// Memory whose free is put off was made for one of the program's handles. When the kept rings reuse
/// it, it must not keep them alive.
fn rings_that_reuse_memory_go_too(_: &Rig) -> Outcome {
    let (monitor, gpu) = watched(Loopback::new())?;
    let (mut buffer, mut busy) = (gpu.zeros::<u8>(LARGE)?, gpu.echo_with(FOUR, resident(&gpu))?);
    let data = vec![0; LARGE];
    bounce(&mut busy, 0..1)?;
    gpu.copier().upload(&data, &mut buffer, 0)?;
    let pinned = monitor.calls_to("cuMemHostAlloc");
    (0..COPIES_TO_REPAY).try_for_each(|_| gpu.upload_slice(&data, &mut buffer, 0))?;
    assert_eq!(monitor.calls_to("cuMemHostAlloc"), pinned);
    drop((busy, buffer, gpu));
    assert_eq!(monitor.live(), Live::default());
    Ok(())
}

/// The same, where that memory was made for a context whose owner is one of the program's handles.
fn rings_that_reuse_an_adopters_memory_go_too(_: &Rig) -> Outcome {
    let (monitor, gpu) = watched(Loopback::new())?;
    // SAFETY: the owner is a handle of that context, and keeps it valid.
    let adopted = unsafe { gpu.driver().adopt_context(gpu.as_raw(), gpu.clone()) }?;
    let dropped = adopted.echo::<u32>(FOUR)?;
    let mut stays = gpu.echo_with(FOUR, resident(&gpu))?;
    bounce(&mut stays, 0..1)?;
    drop(dropped);
    repeat(&gpu, COPIES_TO_REPAY)?;
    drop((stays, adopted, gpu));
    assert_eq!(monitor.live(), Live::default());
    Ok(())
}

/// Beside a kernel that stays, rings can be refused for want of a stream, or of the crate's kernels.
fn the_driver_copies_while_rings_cannot_be_made(_: &Rig) -> Outcome {
    let (monitor, gpu) = watched(Loopback::new())?;
    let (green, mut stays) = (monitor.green_context(0, 2)?, gpu.echo_with(FOUR, resident(&gpu))?);
    bounce(&mut stays, 0..1)?;
    // A context's first copy makes the stream for the driver's copies.
    [&green, &gpu].into_iter().try_for_each(|context| there_and_back(context, SMALL, 0))?;
    let streams: Vec<_> = iter::from_fn(|| gpu.stream().ok()).collect();
    for context in [&green, &gpu] {
        repeat(context, COPIES_TO_REPAY)?;
        there_and_back(context, LARGE, 1)?;
    }
    drop((streams, stays));
    there_and_back(&gpu, LARGE, 2)?;
    assert_uses_kept_rings(&monitor, &gpu)
}

fn a_call_does_not_wait_for_rings_in_use(rig: &Rig) -> Outcome {
    let (monitor, gpu) = warm(rig)?;
    let (data, mut first, mut second) = (vec![7u8; LARGE], gpu.zeros(LARGE)?, gpu.zeros(LARGE)?);
    gpu.while_parked(|| ())?;
    monitor.hold_launches();
    let (launches, live) = (monitor.calls_to("cuLaunchKernel"), monitor.live());
    thread::scope(|scope| {
        let held = scope.spawn(|| gpu.upload_slice(&data, &mut first, 0));
        eventually("the first call has the rings", || {
            monitor.calls_to("cuLaunchKernel") > launches
        });
        let result = gpu.upload_slice(&data, &mut second, 0);
        monitor.release_launches();
        result.and(held.join().expect("a copy panicked"))
    })?;
    assert_eq!(monitor.live(), live);
    assert!(first.to_vec()? == data && second.to_vec()? == data);
    Ok(())
}

fn a_failure_does_not_outlast_its_call(rig: &Rig) -> Outcome {
    let (monitor, gpu) = warm(rig)?;
    let (mut data, mut buffer) = (vec![7u8; LARGE], gpu.zeros(LARGE)?);
    gpu.while_parked(|| ())?;
    monitor.fail_every("cuLaunchKernel", CUDA_ERROR_UNKNOWN);
    let up = gpu.upload_slice(&data, &mut buffer, 0);
    for result in [up, gpu.download_slice(&buffer, 0, &mut data)] {
        assert!(result.is_err_and(|error| error.to_string().contains("cuLaunchKernel")));
    }
    monitor.stop_failing();
    // The failed rings are gone. While no new ones can be made, the driver copies.
    monitor.fail_every("cuMemHostAlloc", CUDA_ERROR_UNKNOWN);
    there_and_back(&gpu, LARGE, 2)?;
    monitor.stop_failing();
    there_and_back(&gpu, LARGE, 1)?;
    assert_uses_kept_rings(&monitor, &gpu)?;
    drop((buffer, gpu));
    assert_eq!(monitor.live(), Live::default());
    Ok(())
}

/// Each thread has a slice so large that it gets rings, whether or not the kept ones are free.
fn threads_copy_at_once(rig: &Rig) -> Outcome {
    let (monitor, gpu) = warm(rig)?;
    let (gpu, live) = (&gpu, monitor.live());
    let copy = |seed| {
        both_ways(gpu, seed)?;
        there_and_back(gpu, COPIES_TO_REPAY * LARGE, seed)
    };
    thread::scope(|scope| {
        let spawn = |seed| scope.spawn(move || copy(seed));
        let threads: Vec<_> = (0..rig.scale(4, 2)).map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a copy panicked"))
    })?;
    // A free that finds no kernel on the GPU takes the spares with it.
    gpu.while_parked(|| gpu.zeros::<u8>(1).map(drop))??;
    assert_eq!(monitor.live(), live);
    Ok(())
}

fn slices_are_copied_while_kernels_are_kept_off(rig: &Rig) -> Outcome {
    let (monitor, gpu) = warm(rig)?;
    gpu.while_parked(|| {
        both_ways(&gpu, 1)?;
        thread::scope(|scope| scope.spawn(|| both_ways(&gpu, 2)).join().expect("a copy panicked"))
    })??;
    assert_uses_kept_rings(&monitor, &gpu)
}

fn slices_are_copied_beside_a_kernel_that_stays(rig: &Rig) -> Outcome {
    let (monitor, gpu) = context(rig, Loopback::new())?;
    let mut stays = gpu.echo_with(FOUR, resident(&gpu))?;
    bounce(&mut stays, 0..1)?;
    repeat(&gpu, COPIES_TO_REPAY)?;
    both_ways(&gpu, 1)?;
    assert_uses_kept_rings(&monitor, &gpu)?;
    bounce(&mut stays, 1..2)?;
    drop((gpu, stays));
    assert!(rig.is_gpu() || monitor.live() == Live::default(), "{monitor:?}");
    Ok(())
}

fn slices_are_copied_beside_a_capture(rig: &Rig) -> Outcome {
    let (monitor, gpu) = context(rig, Loopback::new())?;
    let status = capture_beside(rig, (&monitor, &gpu), || {
        repeat(&gpu, COPIES_TO_REPAY)?;
        Ok(both_ways(&gpu, 1)?)
    })?;
    assert_eq!(status, CUDA_SUCCESS);
    Ok(())
}

fn a_forked_child_leaves_the_kept_rings_alone(rig: &Rig) -> Outcome {
    let (monitor, gpu) = warm(rig)?;
    let (buffer, data) = (gpu.zeros::<u8>(LARGE)?, vec![7; LARGE]);
    let (gpu, ..) = in_a_fork((gpu, buffer, data), |(gpu, mut buffer, mut data)| {
        for len in [SMALL, LARGE] {
            assert_eq!(gpu.upload_slice(&data[..len], &mut buffer, 0), Err(Error::Forked));
            assert_eq!(gpu.download_slice(&buffer, 0, &mut data[..len]), Err(Error::Forked));
        }
    })?;
    assert_uses_kept_rings(&monitor, &gpu)
}

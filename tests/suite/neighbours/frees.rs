//! The crate's own frees, beside its own kernels and behind other work.

use super::{FOR_EVER, context, foreign_free};
use crate::harness::{Case, Outcome, Rig};
use crate::parking::{eventually, resident};
use crate::plain::{self, ONE, Plain};
use crate::stream::{Echo, FOUR, PATIENCE, bounce, watched};
use pinring::loopback::{Live, Loopback};
use pinring::{Error, Options, Slots, State};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    cases![
        a_kernel_with_no_end_to_its_lease_is_asked_to_leave,
        a_ring_is_dropped_without_disturbing_another.async_launches(),
        spares_are_bounded_and_go_with_the_last_ring.loopback_only(),
        frees_that_are_put_off_are_reused.async_launches(),
        kernels_stay_off_the_gpu_for_a_closure,
        a_closure_is_refused_beside_a_resident_kernel,
        closures_and_kernels_that_stay_do_not_wait_for_each_other.loopback_only(),
        a_spare_keeps_no_other_context_alive.loopback_only(),
        spares_go_with_the_last_handle_of_their_context.loopback_only().async_launches(),
        a_dropped_feed_waits_for_the_work_on_its_chunks.loopback_only(),
        a_module_is_unloaded_only_after_its_kernels.loopback_only(),
    ]
}

fn a_kernel_with_no_end_to_its_lease_is_asked_to_leave(rig: &Rig) -> Outcome {
    let (_, gpu) = context(rig, Loopback::new())?;
    let mut echo = gpu.echo_with(FOUR, FOR_EVER)?;
    let calls: [&dyn Fn() -> pinring::Result<()>; 5] = [
        &|| gpu.zeros::<u8>(16 << 20).map(drop),
        &|| gpu.mapped::<u8>(16 << 20).map(drop),
        &|| gpu.with_registered(&mut [0u8; 100], |_| Ok(())),
        &|| gpu.load(plain::PTX).map(drop),
        &|| (0..100).map(|_| gpu.stream()).collect::<Result<Vec<_>, _>>().map(drop),
    ];
    for call in calls {
        bounce(&mut echo, 0..2)?;
        call()?;
    }
    Ok(bounce(&mut echo, 0..2)?)
}

/// Returns when the kernel is on the GPU to stay. Making a stream may just have asked it to leave.
fn keep_busy(echo: &mut Echo) {
    eventually("it runs", || {
        bounce(echo, 0..1).expect("an echo");
        echo.0.kernel().state() == State::Running
    });
}

fn a_ring_is_dropped_without_disturbing_another(rig: &Rig) -> Outcome {
    let (monitor, gpu) = context(rig, Loopback::new())?;
    let mut busy = gpu.echo_with(FOUR, FOR_EVER)?;
    for round in 0..20 {
        // Each starts in the memory that the one before has left full of stamps.
        let mut ring = gpu.echo(FOUR)?;
        bounce(&mut ring, round..2 * round + 1)?;
        keep_busy(&mut busy);
        let launches = busy.0.counters().launches;
        drop(ring);
        bounce(&mut busy, 0..2)?;
        assert_eq!(busy.0.counters().launches, launches);
    }
    assert!(monitor.calls_to("cuMemHostAlloc") <= 6);
    Ok(())
}

fn spares_are_bounded_and_go_with_the_last_ring(_: &Rig) -> Outcome {
    let (monitor, gpu) = watched(Loopback::new())?;
    let mut busy = gpu.echo_with(FOUR, FOR_EVER)?;
    let ring = || gpu.kernel(FOR_EVER)?.sender::<u8>(Slots { count: 2, len: 3 << 20 });
    let rings = [ring()?, ring()?, ring()?];
    // Two of these rings fit in 16 MiB, and the third does not.
    for (ring, is_freed) in rings.into_iter().zip([false, false, true]) {
        keep_busy(&mut busy);
        drop(ring);
        assert_eq!(monitor.calls_to("cuMemFreeHost") > 0, is_freed);
    }
    drop((busy, gpu));
    assert_eq!(monitor.live(), Live::default());
    Ok(())
}

fn frees_that_are_put_off_are_reused(rig: &Rig) -> Outcome {
    let (monitor, gpu) =
        context(rig, Loopback::new().device_memory(1 << 20).pinned_limit(1 << 20))?;
    let mut stays = gpu.echo_with(FOUR, resident(&gpu))?;
    let (before, unit) = (gpu.free_memory()?, rig.scale(64 << 10, 256));
    for round in 1..=300 {
        let (device, mut host) =
            (gpu.buffer(&vec![1u8; round * 256])?, gpu.mapped::<u8>(round * 256)?);
        assert!(host.iter().all(|&byte| byte == 0));
        host.fill(1);
        drop(device);
        assert!(gpu.zeros::<u8>(round * 256)?.to_vec()?.iter().all(|&byte| byte == 0));
        drop(gpu.zeros::<u8>(round * unit)?);
        bounce(&mut gpu.echo(FOUR)?, 0..2)?;
        bounce(&mut stays, 0..1)?;
    }
    // Without reuse it would be 150 times the largest buffer.
    assert!(before - gpu.free_memory()? < 10 * 300 * unit);
    drop((stays, gpu));
    assert_eq!(monitor.live(), Live::default());
    Ok(())
}

fn kernels_stay_off_the_gpu_for_a_closure(rig: &Rig) -> Outcome {
    let (_, gpu) = context(rig, Loopback::new())?;
    let (mut copier, mut buffer) =
        (gpu.copier_with(1, FOUR, Options::parking())?, gpu.zeros::<u8>(1)?);
    copier.upload(&[1], &mut buffer, 0)?;
    let (mut echo, mut doomed) = (gpu.echo_with(FOUR, FOR_EVER)?, gpu.echo_with(FOUR, FOR_EVER)?);
    bounce(&mut echo, 0..1)?;
    gpu.while_parked(|| -> Outcome {
        echo.0.send(&[1])?;
        foreign_free(&gpu)?;
        gpu.while_parked(|| ())?;
        assert_eq!(echo.1.try_recv().err(), Some(Error::Empty));
        assert_eq!(echo.1.recv().err(), Some(Error::WouldDeadlock));
        assert_eq!(copier.upload(&[2], &mut buffer, 0), Err(Error::WouldDeadlock));
        let waited = thread::scope(|scope| {
            scope.spawn(|| echo.1.recv_timeout(Duration::from_millis(10)).map(drop)).join()
        });
        assert_eq!(waited.ok(), Some(Err(Error::Timeout { kernel: State::Queued })));
        assert!(echo.0.kernel().stream().is_done()?);

        // A kernel that is stopped or new does run.
        doomed.0.send(&[5u32])?;
        doomed.0.kernel().stop();
        doomed.0.kernel().join(PATIENCE)?;
        assert_eq!(*doomed.1.recv()?, [5]);
        Ok(gpu.upload_slice(&[3], &mut buffer, 0)?)
    })??;
    assert_eq!((&*echo.1.recv()?, buffer.to_vec()?), (&[1][..], vec![3]));

    let panics =
        || gpu.while_parked(|| echo.0.send(&[2]).map(|()| panic::resume_unwind(Box::new(()))));
    assert!(panic::catch_unwind(AssertUnwindSafe(panics)).is_err());
    assert_eq!(*echo.1.recv()?, [2]);
    Ok(())
}

fn a_closure_is_refused_beside_a_resident_kernel(rig: &Rig) -> Outcome {
    let gpu = rig.gpu();
    let stays = gpu.echo_with::<u32>(FOUR, resident(&gpu))?;
    assert_eq!(gpu.while_parked(|| 7), Err(Error::WouldDeadlock));
    drop(stays);
    assert_eq!(gpu.while_parked(|| 7), Ok(7));
    Ok(())
}

fn closures_and_kernels_that_stay_do_not_wait_for_each_other(_: &Rig) -> Outcome {
    let ((monitor, gpu), meeting) = (watched(Loopback::new())?, Barrier::new(2));
    let run_once = || bounce(&mut gpu.echo_with(FOUR, Options::once())?, 0..1);
    thread::scope(|scope| {
        gpu.while_parked(|| {
            scope.spawn(|| run_once().unwrap());
            eventually("its launch is next", || monitor.calls_to("cuStreamDestroy_v2") >= 32);
            thread::sleep(Duration::from_millis(20));
            gpu.with_registered(&mut [0u8], |_| gpu.load(plain::PTX).map(drop))
        })
    })??;
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| gpu.while_parked(|| (meeting.wait(), run_once().unwrap())).unwrap());
        }
    });
    Ok(())
}

fn a_spare_keeps_no_other_context_alive(_: &Rig) -> Outcome {
    let (monitor, gpu) = watched(Loopback::new())?;
    let mut busy = gpu.echo_with(FOUR, FOR_EVER)?;
    let mut other = monitor.driver().separate_context(0)?.echo(FOUR)?;
    bounce(&mut other, 0..1)?;
    keep_busy(&mut busy);
    drop(other);
    assert_eq!(monitor.live().contexts, 1);
    Ok(())
}

/// A spare holds its context's owner, which may hold the very kernel that the spare is kept beside.
fn spares_go_with_the_last_handle_of_their_context(_: &Rig) -> Outcome {
    let (monitor, gpu) = watched(Loopback::new())?;
    let (mut busy, owner) = (gpu.echo_with(FOUR, FOR_EVER)?, Arc::new(gpu.clone()));
    let before = monitor.live().pinned;
    for is_ring_last in [false, true] {
        // SAFETY: the owner is a handle of that context, and keeps it valid.
        let adopted = unsafe { gpu.driver().adopt_context(gpu.as_raw(), owner.clone()) }?;
        let ring = adopted.echo::<u32>(FOUR)?;
        keep_busy(&mut busy);
        if is_ring_last {
            drop((adopted, ring));
        } else {
            drop(ring);
            assert!(monitor.live().pinned > before, "there are no spares");
            drop(adopted);
        }
        assert_eq!((Arc::strong_count(&owner), monitor.live().pinned), (1, before));
    }
    Ok(())
}

/// Beside a resident kernel no free waits for that work, and the buffer would be reused under it.
fn a_dropped_feed_waits_for_the_work_on_its_chunks(_: &Rig) -> Outcome {
    let (_, gpu) = watched(Loopback::new())?;
    let (plain, stream) = (Plain::load(&gpu)?, gpu.stream()?);
    let _stays = gpu.echo_with::<u32>(FOUR, resident(&gpu))?;
    for is_reopened in [false, true] {
        let mut feed = gpu.feed(gpu.zeros::<u32>(1)?, 1, FOUR)?;
        feed.send_some(&[7])?;
        let chunk = feed.next_chunk()?.ok_or("no chunk")?;
        (0..5).try_for_each(|_| plain.linger(&stream, ONE))?;
        chunk.hand_back(stream.record()?);
        if is_reopened {
            let _ = feed.try_send_some(&[8]);
        }
        drop(feed);
        assert!(stream.is_done()?);
    }
    Ok(())
}

fn a_module_is_unloaded_only_after_its_kernels(_: &Rig) -> Outcome {
    for drops_stream in [false, true] {
        let (monitor, gpu) = watched(Loopback::new())?;
        let (plain, stream) = (Plain::load(&gpu)?, gpu.stream()?);
        monitor.hold_launches();
        plain.linger(&stream, ONE)?;
        let _stream = (!drops_stream).then_some(stream);
        let dropper = thread::spawn(|| drop(plain));
        let unloads = || monitor.calls_to("cuModuleUnload");
        eventually("the drop waits", || unloads() + monitor.calls_to("cuEventSynchronize") > 0);
        let early = unloads();
        monitor.release_launches();
        dropper.join().expect("the drop panicked");
        assert_eq!((early, unloads()), (0, 1));
    }
    Ok(())
}

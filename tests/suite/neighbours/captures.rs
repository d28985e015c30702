//! Another thread captures a graph in the global mode, which forbids this one's queries and frees.

use super::context;
use crate::harness::{Case, Outcome, Rig};
use crate::plain::{ONE, Plain};
use crate::stream::{FOUR, PATIENCE, bounce};
use cudarc::driver::sys as cuda;
use pinring::loopback::{Loopback, Monitor};
use pinring::sys::{self, CUresult};
use pinring::{Context, Error};
use std::time::Duration;
use std::{ptr, thread};

pub fn cases() -> Vec<Case> {
    cases![everything_works_beside_a_capture, a_raw_query_ruins_a_capture]
}

/// Runs `work` on another thread during a capture, and returns the status that the capture ends with.
pub fn capture_beside(
    rig: &Rig,
    (monitor, gpu): (&Monitor, &Context),
    work: impl FnOnce() -> Outcome + Send,
) -> Outcome<CUresult> {
    let run = || thread::scope(|scope| scope.spawn(|| work().map_err(|e| e.to_string())).join());
    let (outcome, status) = if rig.is_gpu() {
        let (stream, mut graph) = (gpu.stream()?, ptr::null_mut());
        let (raw, mode) =
            (stream.as_raw().0.cast(), cuda::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL);
        // SAFETY: the stream is alive, and gets no work. The graph is destroyed if there is one.
        gpu.with_current(|| unsafe {
            assert_eq!(cuda::cuStreamBeginCapture_v2(raw, mode) as u32, 0);
            let ended = (run(), CUresult(cuda::cuStreamEndCapture(raw, &mut graph) as u32));
            assert!(graph.is_null() || cuda::cuGraphDestroy(graph) as u32 == 0);
            ended
        })?
    } else {
        monitor.capturing(run)
    };
    outcome.expect("the work panicked")?;
    Ok(status)
}

fn everything_works_beside_a_capture(rig: &Rig) -> Outcome {
    let (monitor, gpu) = context(rig, Loopback::new())?;
    let mut echo = gpu.echo(FOUR)?;
    bounce(&mut echo, 0..1)?;
    echo.0.kernel().join(PATIENCE)?;
    let before = monitor.live();
    let status = capture_beside(rig, (&monitor, &gpu), || {
        assert_eq!(echo.1.try_recv().err(), Some(Error::Empty));
        let waited = echo.1.recv_timeout(Duration::from_millis(5)).map(drop);
        assert!(matches!(waited, Err(Error::Timeout { .. })), "{waited:?}");
        bounce(&mut echo, 1..100)?;
        bounce(&mut gpu.echo(FOUR)?, 0..10)?;

        let (stream, mut device) = (gpu.stream()?, gpu.buffer(&[1u32, 2])?);
        let (mut mapped, mut registered) = (gpu.mapped(2)?, gpu.register(vec![0; 2])?);
        stream.scope(|scope| {
            let device = scope.lend(&mut device)?;
            device.copy_to(&mut mapped).and_then(|()| device.copy_to(&mut registered))
        })?;
        assert_eq!([&mapped[..], &registered[..], &device.to_vec()?], [[1, 2]; 3]);
        gpu.upload_slice(&[3], &mut device, 1)?;
        assert_eq!(device.to_vec()?, [1, 3]);
        Plain::load(&gpu)?.linger(&stream, ONE)?;
        stream.record()?.synchronize()?;
        gpu.while_parked(|| ())?;

        let mut mode = sys::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: the pointer is to a local.
        let status = unsafe { gpu.driver().api().cuThreadExchangeStreamCaptureMode(&mut mode) };
        assert_eq!((status, mode), (sys::CUDA_SUCCESS, sys::CU_STREAM_CAPTURE_MODE_GLOBAL));
        Ok(())
    })?;
    assert_eq!(status, sys::CUDA_SUCCESS);
    bounce(&mut echo, 100..101)?;
    echo.0.kernel().shutdown(PATIENCE)?;
    // A free takes the spares with it.
    drop(gpu.zeros::<u8>(1)?);
    assert_eq!(monitor.live(), before);
    Ok(())
}

/// The loopback is as strict as the driver, so the case above can fail on both.
fn a_raw_query_ruins_a_capture(rig: &Rig) -> Outcome {
    let (monitor, gpu) = context(rig, Loopback::new())?;
    let stream = gpu.stream()?;
    let status = capture_beside(rig, (&monitor, &gpu), || {
        // SAFETY: the stream is alive.
        let status =
            gpu.with_current(|| unsafe { gpu.driver().api().cuStreamQuery(stream.as_raw()) });
        assert_eq!(status?, sys::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        Ok(())
    })?;
    assert_eq!(status, sys::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    Ok(())
}

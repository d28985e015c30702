//! Living beside cudarc, in its context and with its streams and buffers.

use super::calls::Chain;
use super::*;
use crate::plain;
use cudarc::driver::result::{free_sync, malloc_sync};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use pinring::sys::{CUcontext, CUstream};
use pinring::{DeviceBuffer, Slots, Stream};
use std::sync::Arc;

pub fn cases() -> Vec<Case> {
    cases![
        adopted_handles_keep_their_owners.gpu_only(),
        transfers_take_turns_with_its_stream.gpu_only(),
        it_loads_a_linked_image.gpu_only(),
        calls_go_on_while_it_works.gpu_only(),
    ]
}

const LEN: usize = 1000;
const SLOTS: Slots = Slots { count: 2, len: LEN };

/// Gives `work` a stream of cudarc's, on a thread of its own because cudarc leaves its context current.
fn with_cudarc(work: impl FnOnce(Arc<CudaStream>) -> Outcome + Send) -> Outcome {
    let run = || -> Outcome {
        // A statement of its own, so that the stream is the context's only owner.
        let stream = CudaContext::new(0)?.new_stream()?;
        work(stream)
    };
    let outcome = thread::scope(|scope| scope.spawn(|| run().map_err(|e| e.to_string())).join());
    Ok(outcome.expect("the thread with cudarc")?)
}

fn adopt(gpu: &Context, stream: &Arc<CudaStream>) -> Stream {
    // SAFETY: the stream is of the primary context, and lives as long as its owner.
    unsafe { gpu.adopt_stream(CUstream(stream.cu_stream().cast()), stream.clone()) }
}

fn address(slice: &CudaSlice<u64>) -> u64 {
    slice.device_ptr(slice.stream()).0
}

fn adopt_slice(gpu: &Context, slice: &Arc<CudaSlice<u64>>) -> DeviceBuffer<u64> {
    // SAFETY: the memory lives as long as its owner, and the cases order their work on it.
    unsafe { gpu.adopt_buffer(address(slice), slice.len(), slice.clone()) }
}

/// Queues `data[i] = 3 * data[i] + 5 + i`, by the kernel of `plain.ptx`.
fn queue_mix(mix: &CudaFunction, data: &CudaSlice<u64>) -> Outcome {
    let (view, grid) =
        ([address(data), data.len() as u64], LaunchConfig::for_num_elems(LEN as u32));
    // SAFETY: these are its parameters, and the slice is freed on the same stream.
    unsafe { data.stream().launch_builder(mix).arg(&view).arg(&3u8).arg(&5u64).launch(grid) }?;
    Ok(())
}

fn numbers() -> Vec<u64> {
    (0..LEN as u64).map(|k| k * k + 1).collect()
}

fn mixed() -> Vec<u64> {
    numbers().iter().zip(0..).map(|(number, index)| 3 * number + 5 + index).collect()
}

fn adopted_handles_keep_their_owners(rig: &Rig) -> Outcome {
    with_cudarc(|stream| {
        let (context, slice) = (stream.context().clone(), Arc::new(stream.alloc_zeros(LEN)?));
        let owners = (Arc::downgrade(&context), Arc::downgrade(&stream), Arc::downgrade(&slice));
        let alive = || [owners.0.strong_count(), owners.1.strong_count(), owners.2.strong_count()];
        // SAFETY: the context lives as long as its owner.
        let gpu = unsafe {
            rig.gpu().driver().adopt_context(CUcontext(context.cu_ctx().cast()), context)
        }?;
        assert_eq!(gpu.as_raw(), rig.gpu().as_raw(), "both use the primary context");
        let (adopted, buffer) = (adopt(&gpu, &stream), adopt_slice(&gpu, &slice));
        drop((stream, slice));

        let mut upload = gpu.upload(buffer, SLOTS)?;
        upload.after(&adopted)?;
        upload.send(&numbers())?;
        let buffer = upload.finish()?;
        assert_eq!(buffer.to_vec()?, numbers());
        // Each of cudarc's handles holds the ones before it, so they are let go of from the back.
        assert_eq!(alive().map(|count| count > 0), [true, true, true]);
        drop(buffer);
        assert_eq!(alive().map(|count| count > 0), [true, true, false]);
        drop(adopted);
        assert_eq!(alive().map(|count| count > 0), [true, false, false]);
        drop(gpu);
        assert_eq!(alive(), [0; 3]);
        Ok(())
    })
}

fn transfers_take_turns_with_its_stream(rig: &Rig) -> Outcome {
    with_cudarc(|stream| {
        let module = stream.context().load_module(Ptx::from_src(plain::PTX))?;
        let (linger, mix) = (module.load_function("linger")?, module.load_function("mix")?);
        // SAFETY: it has no parameters, and touches no memory.
        let hold_up =
            || unsafe { stream.launch_builder(&linger).launch(LaunchConfig::for_num_elems(1)) };
        let (gpu, adopted) = (rig.gpu(), adopt(&rig.gpu(), &stream));
        // Made beforehand, so that nothing but `after` keeps a transfer from getting ahead.
        let mut upload = gpu.upload(gpu.zeros::<u64>(LEN)?, SLOTS)?;
        let mut download = gpu.download(gpu.zeros::<u64>(LEN)?, SLOTS)?;

        hold_up()?;
        let slice = Arc::new(stream.alloc_zeros(LEN)?);
        let _spare = (
            upload.replace(adopt_slice(&gpu, &slice))?,
            download.replace(adopt_slice(&gpu, &slice))?,
        );
        upload.after(&adopted)?;
        upload.send(&numbers())?;
        upload.flush()?;

        hold_up()?;
        queue_mix(&mix, &slice)?;
        download.after(&adopted)?;
        assert_eq!(*download.recv()?, mixed());
        assert_eq!(stream.clone_dtoh(&*slice)?, mixed());
        Ok(())
    })
}

fn it_loads_a_linked_image(rig: &Rig) -> Outcome {
    let image = rig.gpu().link(&[ptx::LIBRARY, plain::PTX])?.image().to_vec();
    with_cudarc(|stream| {
        let mix = stream.context().load_module(Ptx::from_binary(image))?.load_function("mix")?;
        let data = stream.clone_htod(&numbers())?;
        queue_mix(&mix, &data)?;
        assert_eq!(stream.clone_dtoh(&data)?, mixed());
        Ok(())
    })
}

fn calls_go_on_while_it_works(rig: &Rig) -> Outcome {
    let work = |stream: Arc<CudaStream>| {
        for _ in 0..10 {
            // A load, an unload and a synchronous free each wait until no kernel runs.
            let mix =
                stream.context().load_module(Ptx::from_src(plain::PTX))?.load_function("mix")?;
            let data = stream.clone_htod(&numbers())?;
            queue_mix(&mix, &data)?;
            assert_eq!(stream.clone_dtoh(&data)?, mixed());
            // SAFETY: cudarc has made its context current, and nothing uses the memory.
            unsafe { free_sync(malloc_sync(1 << 20)?) }?;
        }
        Ok(())
    };
    let mut chain = Chain::start(rig, PARKING, 4)?;
    chain.run(100, 4)?;
    thread::scope(|scope| -> Outcome {
        let other = scope.spawn(|| with_cudarc(work).unwrap());
        while !other.is_finished() {
            chain.run(100, 4)?;
        }
        Ok(())
    })?;
    chain.finish()
}

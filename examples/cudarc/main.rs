//! A cudarc program, with its own context, stream, buffer and kernel, whose data goes in and out
//! through rings.

use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use pinring::sys::{CUcontext, CUstream};
use pinring::{Context, Driver, Slots};
use std::sync::Arc;
use std::{env, iter};

const LEN: u32 = 100_000;
const SLOTS: Slots = Slots { count: 4, len: 4096 };

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // cudarc panics without a driver, and cannot use the loopback.
    if let Err(why) = Context::new(0) {
        println!("This example needs a GPU: {why}");
        let is_required = env::var_os("PINRING_REQUIRE_GPU").is_some_and(|value| value == "1");
        return if is_required { Err(why.into()) } else { Ok(()) };
    }

    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let module = context.load_module(Ptx::from_src(include_str!("collatz.ptx")))?;
    let collatz = module.load_function("collatz")?;
    let slice = Arc::new(stream.alloc_zeros::<u32>(LEN as usize)?);
    let address = slice.device_ptr(&stream).0;

    // SAFETY: each handle is given its owner, and the calls to `after` and `finish` below order the
    // transfers against all of cudarc's work on the buffer.
    let (gpu, their_stream, buffer) = unsafe {
        let gpu = Driver::cuda()?.adopt_context(CUcontext(context.cu_ctx().cast()), context)?;
        let their_stream = gpu.adopt_stream(CUstream(stream.cu_stream().cast()), stream.clone());
        let buffer = gpu.adopt_buffer::<u32>(address, slice.len(), slice);
        (gpu, their_stream, buffer)
    };

    let numbers: Vec<u32> = (1..=LEN).collect();
    let mut upload = gpu.upload(buffer, SLOTS)?;
    // The zeroing may still be queued, and would erase what got there first.
    upload.after(&their_stream)?;
    numbers.chunks(SLOTS.len).try_for_each(|chunk| upload.send(chunk))?;
    let buffer = upload.finish()?;

    let grid = LaunchConfig::for_num_elems(LEN);
    // SAFETY: the kernel takes the address and the length of the buffer, which outlives it.
    unsafe { stream.launch_builder(&collatz).arg(&address).arg(&LEN).launch(grid) }?;

    let (mut download, mut steps) = (gpu.download(buffer, SLOTS)?, Vec::new());
    download.after(&their_stream)?;
    download.for_each(|chunk| steps.extend_from_slice(chunk))?;

    assert!(steps.iter().copied().eq(numbers.into_iter().map(steps_to_one)));
    println!("cudarc's kernel counted the Collatz steps of {LEN} numbers, as on the CPU.");
    Ok(())
}

fn steps_to_one(number: u32) -> u32 {
    let next = |&n: &u64| Some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
    iter::successors(Some(number.into()), next).take_while(|&n| n > 1).count() as u32
}

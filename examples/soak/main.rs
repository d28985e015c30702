//! Runs every kind of ring at once, with random sizes and stalls, on kernels that keep parking, beside
//! a kernel that loads the GPU. Fails if any data is wrong, any wait is stuck, or memory grows.
//!
//! `cargo run --release --example soak [SECONDS]`

#[path = "../common/mod.rs"]
mod common;
mod stand_ins;
mod traffic;

use pinring::{Context, Module, ptx};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, process, thread};

const KERNELS: &str = include_str!("kernels.ptx");
/// How much either kind of memory may grow after the warm-up.
const SLACK: usize = 4 << 20;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// What the threads share.
struct Soak {
    gpu: Context,
    /// `kernels.cu`, linked with the call loop and so with the library.
    module: Module,
    /// How many threads have made all that they need, and finished a round.
    warm: AtomicUsize,
    is_over: AtomicBool,
}

fn main() -> Outcome<()> {
    let seconds = env::args().nth(1).map_or(Ok(4.0), |text| text.parse());
    let time = seconds.ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = time.ok_or("usage: soak [SECONDS]")?;
    let gpu = common::open(stand_ins::equip);
    let module = gpu.link(&[ptx::CALL_LOOP, KERNELS])?;
    let soak = &Soak { gpu, module, warm: AtomicUsize::new(0), is_over: AtomicBool::new(false) };

    let memory = thread::scope(|threads| {
        for (seed, &(name, run)) in traffic::ALL.iter().enumerate() {
            threads.spawn(move || match run(&mut traffic::Rounds::new(soak, seed as u64)) {
                Ok(totals) => println!("{name:<9} {totals}"),
                Err(error) => {
                    eprintln!("{name} FAILED: {error}");
                    process::exit(1);
                }
            });
        }
        while soak.warm.load(Relaxed) < traffic::ALL.len() {
            thread::sleep(Duration::from_millis(10));
        }
        let memory = [time / 4, time - time / 4].map(|part| {
            thread::sleep(part);
            measure_memory(&soak.gpu)
        });
        soak.is_over.store(true, Relaxed);
        memory
    });

    let [before, after] = memory;
    let (before, after) = (before?, after?);
    println!("Resident host memory went from {} to {} KiB.", before.0 >> 10, after.0 >> 10);
    println!("Free device memory went from {} to {} KiB.", before.1 >> 10, after.1 >> 10);
    if after.0 > before.0 + SLACK || before.1 > after.1 + SLACK {
        return Err("memory in use grew after the warm-up".into());
    }
    println!("Nothing was lost, repeated, reordered or corrupt in {time:?}.");
    Ok(())
}

/// The bytes that this process has resident, and that the device has free.
fn measure_memory(gpu: &Context) -> Outcome<(usize, usize)> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1);
    Ok((kib.ok_or("the kernel reports no VmRSS")?.parse::<usize>()? << 10, gpu.free_memory()?))
}

//! Runs every kind of ring at once, with random sizes and stalls, on kernels that keep parking, beside
//! a kernel that loads the GPU. Fails if any data is wrong, any wait is stuck, or memory grows.
//!
//! `cargo run --release --features async --example soak [SECONDS]`

#[cfg(feature = "async")]
mod awaited;
mod calls;
#[path = "../common/mod.rs"]
mod common;
mod events;
mod rounds;
mod stand_ins;
mod streams;
mod transfers;

use pinring::{Context, Grid, Module, ptx};
use rounds::{Rounds, STUCK};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

const KERNELS: &str = include_str!("kernels.ptx");
const WIDE: &str = include_str!("wide.ptx");
/// How much either kind of memory may grow after the warm-up.
const SLACK: usize = 4 << 20;

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
/// One thread's work, which returns its totals.
type Run = fn(&mut Rounds) -> Outcome<String>;

const KINDS: &[(&str, Run)] = &[
    ("upload", transfers::upload),
    ("download", transfers::download),
    ("feed", transfers::feed),
    ("slices", transfers::slices),
    ("echo", streams::echo),
    ("batches", streams::batches),
    ("pool", streams::pool),
    ("words", calls::words),
    ("calls", calls::narrow),
    #[cfg(feature = "async")]
    ("awaited", awaited::calls),
    ("wide", calls::block),
    ("grid", calls::grid),
    ("signal", events::signal),
    ("events", events::events),
    ("load", load),
    // Its kernels do not park, and another's first launch can wait for such a kernel. So it is last,
    // and starts once the others are under way.
    ("to host", calls::to_host),
];

/// What the threads share. Nothing can be linked beside a kernel that does not park, so all is here.
struct Soak {
    gpu: Context,
    /// `kernels.cu`, linked with the call loop and so with the library.
    module: Module,
    /// The same with the pool's loop.
    pool: Module,
    wide: Module,
    /// For each thread that is running: how many rounds it has begun, and when the last began.
    progress: [Mutex<Option<(u64, Instant)>>; KINDS.len()],
    is_over: AtomicBool,
}

impl Soak {
    /// Waits until `is_done`. Ends the process if a round is stuck in a call that has no timeout.
    fn watch(&self, is_done: impl Fn() -> bool) {
        while !is_done() {
            thread::sleep(Duration::from_millis(10));
            for (kind, (name, _)) in KINDS.iter().enumerate() {
                if self.progress(kind).is_some_and(|(_, start)| start.elapsed() > STUCK * 3 / 2) {
                    fail(name, "a round is stuck");
                }
            }
        }
    }

    /// Waits until the first `count` threads have made all that they need, and finished a round.
    fn warm_up(&self, count: usize) {
        self.watch(|| (0..count).all(|kind| self.progress(kind).is_some_and(|now| now.0 >= 2)));
    }

    fn progress(&self, kind: usize) -> Option<(u64, Instant)> {
        *self.progress[kind].lock().unwrap()
    }
}

fn main() -> Outcome<()> {
    let seconds = env::args().nth(1).map_or(Ok(4.0), |text| text.parse());
    let time = seconds.ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = time.ok_or("usage: soak [SECONDS]")?;
    let gpu = common::open(stand_ins::equip);
    let soak = &Soak {
        module: gpu.link(&[ptx::CALL_LOOP, KERNELS])?,
        pool: gpu.link(&[ptx::POOL_LOOP, KERNELS])?,
        wide: gpu.link(&[ptx::WIDE_LOOP, WIDE])?,
        gpu,
        progress: [const { Mutex::new(None) }; KINDS.len()],
        is_over: AtomicBool::new(false),
    };

    let [before, after] = thread::scope(|threads| {
        for (kind, &(name, run)) in KINDS.iter().enumerate() {
            if kind == KINDS.len() - 1 {
                soak.warm_up(kind);
            }
            *soak.progress[kind].lock().unwrap() = Some((0, Instant::now()));
            threads.spawn(move || {
                let totals = run(&mut Rounds::new(soak, kind));
                println!("{name:<9} {}", totals.unwrap_or_else(|error| fail(name, error)));
                *soak.progress[kind].lock().unwrap() = None;
            });
        }
        soak.warm_up(KINDS.len());
        let start = Instant::now();
        let memory = [time / 4, time].map(|end| {
            soak.watch(|| start.elapsed() >= end);
            measure_memory(&soak.gpu)
        });
        soak.is_over.store(true, Relaxed);
        soak.watch(|| (0..KINDS.len()).all(|kind| soak.progress(kind).is_none()));
        memory
    });

    let (before, after) = (before?, after?);
    println!("Resident host memory went from {} to {} KiB.", before.0 >> 10, after.0 >> 10);
    println!("Free device memory went from {} to {} KiB.", before.1 >> 10, after.1 >> 10);
    if after.0 > before.0 + SLACK || before.1 > after.1 + SLACK {
        return Err("memory in use grew after the warm-up".into());
    }
    println!("Nothing was lost, repeated, reordered or corrupt in {time:?}.");
    Ok(())
}

fn fail(name: &str, error: impl std::fmt::Display) -> ! {
    eprintln!("{name} FAILED: {error}");
    process::exit(1)
}

fn load(rounds: &mut Rounds) -> Outcome<String> {
    let (gpu, churn) = (&rounds.soak.gpu, rounds.soak.module.function("churn")?);
    let (blocks, len) = common::scale(gpu, (1024, 16 << 20), (1, 1));
    let (stream, memory, mut launches) = (gpu.stream()?, gpu.zeros::<u32>(len)?, 0u64);
    while rounds.go_on() {
        // SAFETY: that is its parameter, and the buffer outlives the launch.
        unsafe { churn.launch(&stream, Grid::new(blocks, 256), (memory.view(),)) }?;
        stream.synchronize()?;
        launches += 1;
    }
    Ok(format!("{launches:>12} launches of another kernel"))
}

/// The bytes that this process has resident, and that the device has free.
fn measure_memory(gpu: &Context) -> Outcome<(usize, usize)> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1);
    Ok((kib.ok_or("the kernel reports no VmRSS")?.parse::<usize>()? << 10, gpu.free_memory()?))
}

//! 30 blocks of 256 threads are already running, and wait for the host to set a word.

#[path = "../common/mod.rs"]
mod common;

use pinring::loopback::Life;
use pinring::loopback::{Block, Loopback};
use pinring::{Grid, Handle, Options, State, View, ptx};
use std::time::Duration;

fn main() -> pinring::Result<()> {
    let gpu = common::open(stand_in);
    let wait = gpu.link(&[ptx::LIBRARY, include_str!("wait.ptx")])?.function("wait")?;
    let seen = gpu.zeros::<u64>(30 * 256)?;

    let kernel = gpu.kernel(Options::once())?;
    let mut signal = kernel.signal()?;
    // SAFETY: `seen` has an element for each thread, and is left alone until the kernel has ended.
    unsafe { kernel.launch(&wait, Grid::new(30, 256), (signal.handle(), seen.view())) }?;
    while kernel.state() == State::Queued {}

    signal.set(42)?;
    kernel.join(Duration::from_secs(10))?;
    assert_eq!(seen.to_vec()?, [42; 30 * 256]);
    println!("All {} threads saw the 42 that was set after the kernel had started.", seen.len());
    Ok(())
}

fn stand_in(loopback: Loopback) -> Loopback {
    let wait = |block: &mut Block, (life, signal, seen): (Life, Handle, View<u64>)| {
        let first = block.index()[0] as usize * 256;
        if let Ok(value) = block.enter(life).and_then(|()| block.signal_wait(signal, 0, true)) {
            // SAFETY: each block has its own elements.
            unsafe { block.slice_mut(seen, first..first + 256) }.fill(value);
        }
    };
    // SAFETY: the kernel has those parameters.
    unsafe { loopback.kernel("wait", wait) }
}

//! Repeating a trial, and reporting its rate or its times.

use crate::report::{Distribution, figure};
use crate::workloads::catalog::{Amount, Detail};
use crate::workloads::{Result, Trial};
use std::time::{Duration, Instant};

/// After a warm-up, the median of five trials, or of three slow ones.
pub fn rate(name: &str, amount: Amount, mut trial: Trial) -> Result<()> {
    let start = Instant::now();
    trial()?;
    let repeats = if start.elapsed() < Duration::from_millis(200) { 5 } else { 3 };
    let seconds = (0..repeats).map(|_| trial()).collect::<Result<Distribution>>()?.at(50.0);
    match amount {
        Amount::Bytes(bytes) => figure(name, "gbps", bytes as f64 / seconds / 1e9),
        Amount::Messages(messages) => figure(name, "mps", messages as f64 / seconds / 1e6),
    }
    Ok(())
}

pub fn round_trip(name: &str, detail: Detail, mut trial: Trial) -> Result<()> {
    if detail == Detail::Median {
        sample(10_000, trial)?.print(name, 50.0);
        return Ok(());
    }
    sample(ROUNDS, &mut trial)?.print_all(name);
    if detail == Detail::AlsoPaused {
        let mut pause = pauses();
        let paused = || {
            spin_until(Instant::now() + pause());
            trial()
        };
        sample(ROUNDS, paused)?.print_all(&format!("{name}.paused"));
    }
    Ok(())
}

/// Enough that five of them lie above the 99.99th percentile.
const ROUNDS: usize = 50_000;

/// The times of `rounds` trials, after a tenth as many to warm up.
pub fn sample(rounds: usize, mut trial: impl FnMut() -> Result<Duration>) -> Result<Distribution> {
    // Not zeros, so that no page is first touched between two rounds.
    let mut times = vec![Duration::MAX; rounds / 10 + rounds];
    for time in &mut times {
        *time = trial()?;
    }
    Ok(times.drain(rounds / 10..).collect())
}

/// Random times from 2 to 5 µs, the same ones on every run.
fn pauses() -> impl FnMut() -> Duration {
    let mut state = 1u64;
    move || {
        state = state.wrapping_mul(0xD134_2543_DE82_EF95).wrapping_add(1);
        Duration::from_nanos(2000 + (state >> 32) % 3000)
    }
}

pub fn spin_until(time: Instant) {
    while Instant::now() < time {}
}

//! Rings to the host that many blocks send on.

use crate::rounds::{RESTLESS, Rounds, STUCK, expect, totals};
use crate::{Outcome, common, fail};
use pinring::{Error, Grid, Receiver, Slots};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

/// A thread or block, and a number.
pub type Event = [u64; 2];

pub fn signal(rounds: &mut Rounds) -> Outcome<String> {
    let (gpu, blocks, mut value) = (&rounds.soak.gpu, 3, 0);
    let (kernel, reported) = (gpu.kernel(RESTLESS)?, gpu.zeros::<u64>(blocks as usize)?);
    let (mut signal, slots) = (kernel.signal()?, Slots { count: 2, len: 1 });
    let mut reports = kernel.receiver::<Event>(slots)?;
    let args = (signal.handle(), reports.handle(), reported.view());
    kernel.keep(reported);
    // SAFETY: these are its parameters, and the buffer is kept.
    unsafe { rounds.launch(&kernel, "report_signal", Grid::new(blocks, 64), args) }?;
    while rounds.go_on() {
        value += 1;
        signal.set(value)?;
        let mut got = Vec::new();
        for _ in 0..blocks {
            got.extend_from_slice(&reports.recv_timeout(STUCK)?);
        }
        got.sort();
        expect(value, &got, &Vec::from_iter((0..blocks).map(|block| [block.into(), value])))?;
    }
    totals(value, "values", reports.counters())
}

/// Three threads read a ring each. The first three blocks use `emit`, and the others `emit_all`.
pub fn events(rounds: &mut Rounds) -> Outcome<String> {
    let gpu = &rounds.soak.gpu;
    let (blocks, threads) = common::scale(gpu, (6, 96), (4, 1));
    let seen = Vec::from_iter((0..blocks * threads).map(|_| AtomicU64::new(0)));
    let (kernel, emitted) = (gpu.kernel(RESTLESS)?, Arc::new(gpu.zeros::<u64>(seen.len())?));
    let mut rings = kernel.receivers::<Event, 3>(Slots { count: 64, len: 32 * 3 })?;
    let args = (rings.each_ref().map(Receiver::handle), emitted.view());
    kernel.keep(emitted.clone());
    // SAFETY: these are its parameters. The buffer is kept, and is read only after its end.
    unsafe { rounds.launch(&kernel, "emit_events", Grid::new(blocks, threads), args) }?;
    // Checks one batch, and says whether there may be more.
    let read = &|ring: &mut Receiver<Event>, most| -> Outcome<bool> {
        let batch = match ring.recv_batch_timeout(most, STUCK) {
            Err(Error::Stopped) => return Ok(false),
            batch => batch?,
        };
        for &[thread, number] in batch.iter().flatten() {
            let seen = seen.get(thread as usize).ok_or("an event from no thread")?;
            expect(thread, &[number], &[seen.fetch_add(1, Relaxed)])?;
        }
        Ok(true)
    };
    thread::scope(|readers| {
        for ring in &mut rings {
            let mut rounds = rounds.fork();
            readers.spawn(move || {
                while rounds.go_on() {
                    read(ring, rounds.pick(1..65)).unwrap_or_else(|error| fail("events", error));
                }
            });
        }
    });
    kernel.stop();
    kernel.join(STUCK)?;
    for ring in &mut rings {
        while read(ring, 64)? {}
    }
    let seen = Vec::from_iter(seen.into_iter().map(AtomicU64::into_inner));
    expect(0, &seen, &emitted.to_vec()?)?;
    let mut counters = rings[0].counters();
    counters.messages = rings.iter().map(|ring| ring.counters().messages).sum();
    totals(seen.iter().sum(), "events", counters)
}

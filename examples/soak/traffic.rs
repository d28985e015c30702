//! One thread's work for each kind of ring. Every word that is sent follows from its place.

use crate::{Outcome, Soak, common};
use pinring::{Args, Counters, Error, Grid, Handler, Kernel, Options, Slots};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{array, fmt, hint, thread};

pub type Note = [u64; 5];
/// A thread or block, and a number.
pub type Event = [u64; 2];
type Run = fn(&mut Rounds) -> Outcome<String>;

pub const ALL: &[(&str, Run)] = &[
    ("upload", upload),
    ("download", download),
    ("feed", feed),
    ("echo", echo),
    ("calls", calls),
    ("words", words),
    ("signal", signal),
    ("events", events),
    ("load", load),
];

/// A wait that lasts this long has lost its wake-up.
const STUCK: Duration = Duration::from_secs(20);
const IDLE_MICROS: u64 = 50;
/// Kernels park all the time, and positions wrap early on.
const RESTLESS: Options = Options::parking()
    .idle(Duration::from_micros(IDLE_MICROS))
    .lease(Duration::from_millis(2))
    .first_position(u64::MAX - 100);
const SLOTS: Slots = Slots { count: 8, len: 3001 };
const BUFFER_LEN: usize = 50_000;
/// How many calls or notes may be on their way.
const DEPTH: usize = 8;

/// One thread's rounds, and its random numbers.
pub struct Rounds<'a> {
    soak: &'a Soak,
    begun: u64,
    draws: u64,
}

impl<'a> Rounds<'a> {
    pub fn new(soak: &'a Soak, seed: u64) -> Self {
        Self { soak, begun: 0, draws: seed << 56 }
    }

    /// Whether to go on. Often stalls first: about as long as a kernel idles, or much longer.
    fn go_on(&mut self) -> bool {
        self.begun += 1;
        self.soak.warm.fetch_add(usize::from(self.begun == 2), Relaxed);
        match self.pick(0..64) {
            0 => thread::sleep(Duration::from_micros(self.pick(0..5000) as u64)),
            1..16 => {
                let end =
                    Instant::now() + Duration::from_nanos(IDLE_MICROS * self.pick(0..3000) as u64);
                while Instant::now() < end {
                    hint::spin_loop();
                }
            }
            _ => {}
        }
        !self.soak.is_over.load(Relaxed)
    }

    fn pick(&mut self, range: Range<usize>) -> usize {
        self.draws += 1;
        range.start + (scramble(self.draws) >> 32) as usize % range.len()
    }

    /// A length up to `most`, as often short as long.
    fn length(&mut self, most: usize) -> usize {
        let most = (most >> self.pick(0..10)).max(1);
        self.pick(1..most + 1)
    }

    /// # Safety
    ///
    /// As for [`Kernel::launch`].
    unsafe fn launch(
        &self,
        kernel: &Kernel,
        name: &str,
        grid: Grid,
        args: impl Args,
    ) -> Outcome<()> {
        // SAFETY: the caller's obligations are the same.
        Ok(unsafe { kernel.launch(&self.soak.module.function(name)?, grid, args) }?)
    }
}

fn scramble(place: u64) -> u64 {
    let mixed = place.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9)
}

/// Part of an endless stream.
fn bytes(start: u64, len: usize) -> Vec<u8> {
    (start..).take(len).map(|place| (scramble(place) >> 56) as u8).collect()
}

fn note(number: u64) -> Note {
    array::from_fn(|k| scramble(number * 5 + k as u64))
}

fn expect<T: PartialEq + fmt::Debug>(place: u64, got: &[T], wanted: &[T]) -> Outcome<()> {
    let Some(k) = (0..got.len().max(wanted.len())).find(|&k| got.get(k) != wanted.get(k)) else {
        return Ok(());
    };
    Err(format!("element {k} at {place} is {:?}, not {:?}", got.get(k), wanted.get(k)).into())
}

fn totals(count: u64, what: &str, counters: Counters) -> Outcome<String> {
    let Counters { messages, launches, .. } = counters;
    Ok(format!("{count:>12} {what:<6} {messages:>10} messages {launches:>8} launches"))
}

fn upload(rounds: &mut Rounds) -> Outcome<String> {
    let gpu = &rounds.soak.gpu;
    let (mut upload, mut sent) = (gpu.upload_with(gpu.zeros(BUFFER_LEN)?, SLOTS, RESTLESS)?, 0);
    // What the whole buffer should hold, so that a write outside a message shows too.
    let mut mirror = vec![0; BUFFER_LEN];
    while rounds.go_on() {
        let mut at = rounds.pick(0..BUFFER_LEN);
        upload.select(at..)?;
        for _ in 0..rounds.length(64) {
            let data = bytes(sent, rounds.length(SLOTS.len).min(BUFFER_LEN - at));
            upload.send_timeout(&data, STUCK)?;
            mirror[at..][..data.len()].copy_from_slice(&data);
            (at, sent) = (at + data.len(), sent + data.len() as u64);
        }
        upload.flush_timeout(STUCK)?;
        expect(sent, &upload.buffer()?.to_vec()?, &mirror)?;
    }
    totals(sent, "bytes", upload.counters())
}

fn download(rounds: &mut Rounds) -> Outcome<String> {
    let (gpu, data) = (&rounds.soak.gpu, bytes(0, BUFFER_LEN));
    let (mut download, mut read) = (gpu.download_with(gpu.buffer(&data)?, SLOTS, RESTLESS)?, 0);
    while rounds.go_on() {
        let start = rounds.pick(0..BUFFER_LEN);
        let (range, mut got) = (start..start + rounds.length(BUFFER_LEN - start), Vec::new());
        download.select(range.clone())?;
        loop {
            match download.recv_batch_timeout(rounds.length(SLOTS.count), STUCK) {
                Err(Error::Disconnected) => break,
                batch => batch?.iter().for_each(|message| got.extend_from_slice(message)),
            }
        }
        expect(start as u64, &got, &data[range])?;
        read += got.len() as u64;
    }
    totals(read, "bytes", download.counters())
}

fn feed(rounds: &mut Rounds) -> Outcome<String> {
    let (gpu, mut sent, mut read) = (&rounds.soak.gpu, 0, 0);
    let mut feed = gpu.feed_with(gpu.zeros(BUFFER_LEN)?, BUFFER_LEN / 4 - 1, SLOTS, RESTLESS)?;
    let (stream, mut is_last) = (gpu.stream()?, false);
    while !is_last {
        is_last = !rounds.go_on();
        sent += feed.send_some_timeout(&bytes(sent, rounds.length(BUFFER_LEN)), STUCK)? as u64;
        if is_last || rounds.pick(0..16) == 0 {
            feed.end_chunk()?;
        }
        while let Some(chunk) = feed.next_chunk_timeout(STUCK)? {
            let got = chunk.to_vec()?;
            expect(read, &got, &bytes(read, got.len()))?;
            read += got.len() as u64;
            chunk.hand_back(stream.record()?);
        }
    }
    expect(read, &[read], &[sent])?;
    totals(read, "bytes", feed.counters())
}

fn echo(rounds: &mut Rounds) -> Outcome<String> {
    let (mut sender, mut receiver) = rounds.soak.gpu.echo_with::<u8>(SLOTS, RESTLESS)?;
    let (mut on_the_way, mut sent) = (VecDeque::new(), 0);
    while rounds.go_on() {
        // Up to both rings full, so that the kernel also parks for want of room.
        for _ in 0..rounds.pick(0..2 * SLOTS.count + 1) {
            let data = bytes(sent, rounds.length(SLOTS.len + 1) - 1);
            sender.send_timeout(&data, STUCK)?;
            sent += data.len() as u64;
            on_the_way.push_back(data);
        }
        for data in on_the_way.drain(..) {
            expect(sent, &receiver.recv_timeout(STUCK)?, &data)?;
        }
    }
    sender.close()?;
    expect(sent, &[receiver.recv_timeout(STUCK).err()], &[Some(Error::Disconnected)])?;
    totals(sent, "bytes", receiver.counters())
}

/// Sends bursts of notes with `send`, and has `check` receive the answer to each. Counts them.
fn bursts<E>(
    rounds: &mut Rounds,
    ends: &mut E,
    longest: usize,
    send: fn(&mut E, &Note) -> pinring::Result<()>,
    check: fn(&mut E, u64) -> Outcome<()>,
) -> Outcome<u64> {
    let mut burst = 0..0;
    while rounds.go_on() {
        burst = burst.end..burst.end + rounds.pick(1..longest + 1) as u64;
        burst.clone().try_for_each(|n| send(ends, &note(n)))?;
        burst.clone().try_for_each(|n| check(ends, n))?;
    }
    Ok(burst.end)
}

fn calls(rounds: &mut Rounds) -> Outcome<String> {
    let count = rounds.soak.gpu.zeros::<u64>(1)?;
    let handler = Handler::new(&rounds.soak.module).state(&count).options(RESTLESS);
    // SAFETY: the handler touches only its state, which is read after the shutdown.
    let mut caller = unsafe { handler.calls::<Note, Note>(DEPTH) }?;
    let calls = bursts(
        rounds,
        &mut caller,
        DEPTH,
        |caller, note| caller.send(note),
        |caller, n| {
            expect(n, &caller.recv_timeout(STUCK)?, &note(n).map(|word| word.wrapping_add(n)))
        },
    )?;
    caller.kernel().shutdown(STUCK)?;
    expect(calls, &count.to_vec()?, &[calls])?;
    totals(calls, "calls", caller.counters())
}

fn words(rounds: &mut Rounds) -> Outcome<String> {
    let kernel = rounds.soak.gpu.kernel(RESTLESS)?;
    let mut ends = (kernel.word_sender::<Note>(DEPTH)?, kernel.word_receiver::<Note>(DEPTH)?);
    // SAFETY: these are its parameters.
    unsafe {
        rounds.launch(&kernel, "echo_words", Grid::new(1, 32), (ends.0.handle(), ends.1.handle()))
    }?;
    let notes = bursts(
        rounds,
        &mut ends,
        2 * DEPTH,
        |ends, note| ends.0.send_timeout(note, STUCK),
        |ends, n| expect(n, &ends.1.recv_timeout(STUCK)?, &note(n)),
    )?;
    kernel.shutdown(STUCK)?;
    expect(notes, &[ends.1.try_recv()], &[Err(Error::Stopped)])?;
    totals(notes, "notes", ends.1.counters())
}

fn signal(rounds: &mut Rounds) -> Outcome<String> {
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

fn events(rounds: &mut Rounds) -> Outcome<String> {
    let gpu = &rounds.soak.gpu;
    let (blocks, threads) = common::scale(gpu, (4, 96), (2, 1));
    let mut seen = vec![0u64; (blocks * threads) as usize];
    let (kernel, emitted) = (gpu.kernel(RESTLESS)?, Arc::new(gpu.buffer(&seen)?));
    let mut events = kernel.receiver::<Event>(Slots { count: 64, len: 32 })?;
    let (grid, args) = (Grid::new(blocks, threads), (events.handle(), emitted.view()));
    kernel.keep(emitted.clone());
    // SAFETY: these are its parameters. The buffer is kept, and is read only after its end.
    unsafe { rounds.launch(&kernel, "emit_events", grid, args) }?;
    loop {
        if !rounds.go_on() {
            kernel.stop();
            kernel.join(STUCK)?;
        }
        let batch = match events.recv_batch_timeout(rounds.pick(1..65), STUCK) {
            Err(Error::Stopped) => break,
            batch => batch?,
        };
        for &[thread, number] in batch.iter().flatten() {
            let seen = seen.get_mut(thread as usize).ok_or("an event from no thread")?;
            expect(thread, &[number], &[*seen])?;
            *seen += 1;
        }
    }
    expect(0, &seen, &emitted.to_vec()?)?;
    totals(seen.iter().sum(), "events", events.counters())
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

//! What every kind of traffic uses: rounds with stalls, and data that follows from its place.

use crate::{Outcome, Soak};
use pinring::{Args, Counters, Grid, Kernel, Options, Slots};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{array, fmt, hint, thread};

/// A wait that lasts this long has lost its wake-up.
pub const STUCK: Duration = Duration::from_secs(20);
const IDLE_MICROS: u64 = 50;
/// Kernels park all the time, and positions wrap early on.
pub const RESTLESS: Options = Options::parking()
    .idle(Duration::from_micros(IDLE_MICROS))
    .lease(Duration::from_millis(2))
    .first_position(u64::MAX - 100);
pub const SLOTS: Slots = Slots { count: 8, len: 3001 };

/// One thread's rounds, and its random numbers.
pub struct Rounds<'a> {
    pub soak: &'a Soak,
    kind: usize,
    draws: u64,
}

impl<'a> Rounds<'a> {
    pub fn new(soak: &'a Soak, kind: usize) -> Self {
        Self { soak, kind, draws: (kind as u64) << 56 }
    }

    /// For another thread of the same kind.
    pub fn fork(&mut self) -> Self {
        Self { draws: scramble(self.pick(0..1 << 32) as u64), ..*self }
    }

    /// Whether to go on. Often stalls first: about as long as a kernel idles, or much longer.
    pub fn go_on(&mut self) -> bool {
        if let Some((begun, start)) = &mut *self.soak.progress[self.kind].lock().unwrap() {
            (*begun, *start) = (*begun + 1, Instant::now());
        }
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

    pub fn pick(&mut self, range: Range<usize>) -> usize {
        self.draws += 1;
        range.start + (scramble(self.draws) >> 32) as usize % range.len()
    }

    /// A length up to `most`, as often short as long.
    pub fn length(&mut self, most: usize) -> usize {
        let most = (most >> self.pick(0..10)).max(1);
        self.pick(1..most + 1)
    }

    /// # Safety
    ///
    /// As for [`Kernel::launch`].
    pub unsafe fn launch(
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
pub fn bytes(start: u64, len: usize) -> Vec<u8> {
    (start..).take(len).map(|place| (scramble(place) >> 56) as u8).collect()
}

pub fn note<const N: usize>(number: u64) -> [u64; N] {
    array::from_fn(|k| scramble(number * N as u64 + k as u64))
}

pub fn expect<T: PartialEq + fmt::Debug>(place: u64, got: &[T], wanted: &[T]) -> Outcome<()> {
    if got == wanted {
        return Ok(());
    }
    let k = got.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count();
    Err(format!("element {k} at {place} is {:?}, not {:?}", got.get(k), wanted.get(k)).into())
}

pub fn totals(count: u64, what: &str, counters: Counters) -> Outcome<String> {
    let Counters { messages, launches, .. } = counters;
    Ok(format!("{count:>12} {what:<6} {messages:>10} messages {launches:>8} launches"))
}

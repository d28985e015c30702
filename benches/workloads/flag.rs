//! The baseline for round trips: a flag each way, plainly polled, with no payload and no ordering.

use super::raw::{SharedWords, spin_until};
use super::{Result, Rig, Trial, timed};
use pinring::{Grid, Stream};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The two flags' places, in lines of their own.
const IN: usize = 0;
const OUT: usize = 512;
const STOP: u64 = u64::MAX;

/// A running `flag` kernel.
struct Flag {
    words: SharedWords,
    stream: Stream,
    round: u64,
}

pub fn flag(rig: &mut Rig) -> Result<Trial<'_>> {
    let (function, words) = (rig.baseline("flag")?, SharedWords::new(&rig.gpu, 2 * OUT)?);
    let args = (words.address(IN), words.address(OUT));
    let mut flag = Flag { words, stream: rig.gpu.stream()?, round: 0 };
    // SAFETY: these are the kernel's parameters, and `flag` ends it before it frees the words.
    unsafe { function.launch(&flag.stream, Grid::new(1, 1), args) }?;
    flag.stream.is_done()?;
    Ok(Box::new(move || flag.round_trip()))
}

impl Flag {
    fn round_trip(&mut self) -> Result<Duration> {
        self.round += 1;
        let (words, round) = (self.words.on_host(), self.round);
        let (request, reply) = (&words[IN], &words[OUT]);
        timed(|| {
            request.store(round, Relaxed);
            spin_until(|| reply.load(Relaxed) == round)
        })
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        self.words.on_host()[IN].store(STOP, Relaxed);
        // A fault has failed a round trip already.
        let _ = self.stream.synchronize();
    }
}

//! Slots that go through a kernel and come back.

use crate::rounds::{RESTLESS, Rounds, SLOTS, STUCK, bytes, expect, totals};
use crate::{Outcome, common};
use pinring::{Error, Grid, Handler, Receiver, Sender, Slots};

/// Sends bursts of messages, and checks that each is answered as `answer` says, and then the end.
fn exchange(
    rounds: &mut Rounds,
    (mut sender, mut receiver): (Sender<u8>, Receiver<u8>),
    slots: Slots,
    answer: fn(Vec<u8>) -> Option<Vec<u8>>,
) -> Outcome<String> {
    let (mut owed, mut sent) = (Vec::new(), 0);
    while rounds.go_on() {
        // Up to both rings full, so that the kernel also parks for want of room.
        for _ in 0..rounds.pick(1..2 * slots.count + 1) {
            let data = bytes(sent, rounds.length(slots.len + 1) - 1);
            sender.send_timeout(&data, STUCK)?;
            sent += data.len() as u64;
            owed.extend(answer(data));
        }
        for data in owed.drain(..) {
            expect(sent, &receiver.recv_timeout(STUCK)?, &data)?;
        }
    }
    sender.close()?;
    expect(sent, &[receiver.recv_timeout(STUCK).err()], &[Some(Error::Disconnected)])?;
    totals(sent, "bytes", receiver.counters())
}

pub fn reversed(mut data: Vec<u8>) -> Vec<u8> {
    data.reverse();
    data
}

pub fn echo(rounds: &mut Rounds) -> Outcome<String> {
    exchange(rounds, rounds.soak.gpu.echo_with(SLOTS, RESTLESS)?, SLOTS, Some)
}

pub fn batches(rounds: &mut Rounds) -> Outcome<String> {
    let kernel = rounds.soak.gpu.kernel(RESTLESS)?;
    let ends = (kernel.sender(SLOTS)?, kernel.receiver(SLOTS)?);
    let args = (ends.0.handle(), ends.1.handle());
    // SAFETY: these are its parameters.
    unsafe { rounds.launch(&kernel, "reverse_batches", Grid::new(1, 160), args) }?;
    exchange(rounds, ends, SLOTS, |data| Some(reversed(data)))
}

pub fn pool(rounds: &mut Rounds) -> Outcome<String> {
    // Few blocks, since a pool starts only when all of them fit beside the other kernels.
    let (blocks, count) = common::scale(&rounds.soak.gpu, (12, 256), (2, 8));
    let handler = Handler::new(&rounds.soak.pool).threads(128).options(RESTLESS);
    let slots = Slots { count, len: 701 };
    // SAFETY: the handler touches only its two slots.
    let ends = unsafe { handler.pool(blocks, slots, slots) }?;
    exchange(rounds, ends, slots, |data| (!data.is_empty()).then(|| reversed(data)))
}

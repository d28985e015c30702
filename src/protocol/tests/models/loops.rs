//! The call loop and the stream loop.

use super::Flaw::{self, Breaks};
use super::Side::{Device, Host, Peer};
use super::memory::{FIRST, Memory, nth, ring, shape};
use super::rings::{send, take};
use super::{both_ends, check, fork};
use crate::protocol::Edge::{PUBLISH, RECYCLE, TURN};
use crate::protocol::loops::{CLAIMED, Poller, Relay, Relayed, SERVED};
use crate::protocol::words::Carry;
use crate::protocol::{Kind, Producer, Ring, Shape, Words};

const TAKE_TURNS: Flaw = Breaks("one handler at a time, in order");

/// Two warps poll for two calls. The handler counts calls in its state.
fn calls(flaw: Flaw) {
    let one_word = |kind| Shape { element: 1, ..shape(kind, 2) };
    let (host, requests) = ring(one_word(Kind::WordsIn).with_copies(2), flaw);
    let (replies, answers) = ring(one_word(Kind::WordsOut), flaw);
    let turns = Memory::new(Peer, flaw, &[], &[0]);
    [CLAIMED, SERVED].into_iter().for_each(|at| turns.store(at, FIRST));
    let poll = move |copy| {
        let (requests, replies) = (requests.clone(), replies.clone());
        let poller = Poller { requests, replies, turns: turns.clone(), copy };
        let Some(call) = poller.claim() else { return };
        while flaw != TAKE_TURNS && !poller.is_turn_of(&call) {
            loom::thread::yield_now();
        }
        poller.serve(call, |request, reply| {
            assert_eq!(turns.read(0), request[0].into(), "out of order");
            turns.write(0, u64::from(request[0]) + 1);
            reply[0] = request[0] + 10;
            Carry::Value
        });
    };
    let warps = [(0, poll.clone()), (1, poll.clone())].map(|(copy, poll)| fork(move || poll(copy)));
    (0..2).for_each(|k| host.write_cell(nth(k), &[k as u8], Carry::Value));
    warps.into_iter().for_each(|join| join());
    (0..2).for_each(poll);
    (0..2).for_each(|k| assert_eq!(answers.read_next(nth(k)), Ok(Some(k as u8 + 10))));
}

#[test]
fn handlers_take_turns() {
    // A broken turn shows as a race or as a wrong order, whichever loom comes to first.
    check(3, calls, &[&both_ends(TURN, Peer, Peer)[..], &[(TAKE_TURNS, "")]].concat());
}

/// The host's ends of a stream loop with `slots` in and one slot out, and a step of that loop.
pub fn relay(
    slots: usize,
    flaw: Flaw,
) -> (Producer<Memory>, Ring<Memory>, impl FnMut() -> Option<Relayed>) {
    let (sender, input) = ring(shape(Kind::SlotsIn, slots), flaw);
    let (output, receiver) = ring(shape(Kind::SlotsOut, 1), flaw);
    let (from, to) = (input.words.clone(), output.words.clone());
    let mut relay = Relay { input, position: FIRST, output: Producer::new(output) };
    let echo = move |slot, len, room| {
        to.write(room, from.read(slot));
        Some(len)
    };
    (Producer::new(sender), receiver, move || relay.step(&echo).unwrap())
}

/// Two messages through the stream loop, and then the end.
fn stream(slots: usize, flaw: Flaw) {
    let (mut sender, receiver, mut step) = relay(slots, flaw);
    let join = fork(move || {
        (0..3).take_while(|_| step().is_some()).count();
        step
    });
    let sent = (0..2).take_while(|_| send(&mut sender)).count();
    sender.ring.close(nth(sent));
    let taken = usize::from(take(&receiver, nth(0)));
    assert!(!receiver.is_closed_at(nth(taken)) || taken == sent);
    let mut step = join();
    for k in taken..sent {
        step();
        assert!(take(&receiver, nth(k)));
    }
    assert!(step() == Some(Relayed::End) && receiver.is_closed_at(nth(sent)));
}

#[test]
fn the_stream_loop_relays_and_closes() {
    check(3, |flaw| stream(1, flaw), &both_ends(RECYCLE, Device, Host));
    let twins = [
        both_ends(PUBLISH, Host, Device),
        both_ends(PUBLISH, Device, Host),
        both_ends(RECYCLE, Host, Device),
    ];
    check(3, |flaw| stream(2, flaw), &twins.concat());
}

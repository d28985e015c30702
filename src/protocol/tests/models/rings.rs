//! One producer and its consumers: slot rings, word rings, closing, and the signal.

use super::Flaw::{self, Breaks};
use super::Side::{Device, Host};
use super::memory::{Memory, nth, ring, shape};
use super::{RACE, both_ends, check, fork};
use crate::protocol::Edge::{PUBLISH, RECYCLE, SIGNAL};
use crate::protocol::layout::MAP_CLOSED;
use crate::protocol::words::Carry;
use crate::protocol::{Kind, Producer, Ring, Words, signal};

/// Sends the next position as a payload, if there is room.
pub fn send(producer: &mut Producer<Memory>) -> bool {
    let has_room = producer.room(1).unwrap() == 1;
    if has_room {
        let Producer { ring, position, .. } = &*producer;
        ring.words.write(ring.shape.payload(*position), *position);
        producer.publish(1);
    }
    has_room
}

/// Checks and recycles the message at `position`, if it has come.
pub fn take(ring: &Ring<Memory>, position: u64) -> bool {
    let has_come = ring.peek(position).unwrap().is_some();
    if has_come {
        assert_eq!(ring.words.read(ring.shape.payload(position)), position, "wrong payload");
        let sharers = ring.shape.sharers as u64;
        let sharer = position.wrapping_sub(ring.shape.first) % sharers;
        ring.recycle(sharer as usize, position.wrapping_add(sharers));
    }
    has_come
}

/// A lap and a half, with `sharers` consumers that take turns.
fn slot_ring(kind: Kind, sharers: usize, flaw: Flaw) {
    let (from, to) = ring(shape(kind, 2).for_transfer(sharers), flaw);
    let consumers = (0..sharers).map(|sharer| {
        let to = to.clone();
        fork(move || (sharer..3).step_by(sharers).take_while(|&k| take(&to, nth(k))).count())
    });
    let consumers: Vec<_> = consumers.collect();
    let mut producer = Producer::new(from);
    let sent = (0..3).take_while(|_| send(&mut producer)).count();
    let taken: usize = consumers.into_iter().map(|join| join()).sum();
    assert!(sent >= 2 && taken <= sent);
    assert_eq!(producer.is_consumed(producer.position), Ok(taken == sent));
    assert_eq!(to.has_backlog(), taken < sent);
}

#[test]
fn slots_to_the_device() {
    let twins = [both_ends(PUBLISH, Host, Device), both_ends(RECYCLE, Device, Host)].concat();
    check(4, |flaw| slot_ring(Kind::SlotsIn, 1, flaw), &twins);
    check(3, |flaw| slot_ring(Kind::SlotsIn, 2, flaw), &twins);
}

#[test]
fn slots_to_the_host() {
    let twins = [both_ends(PUBLISH, Device, Host), both_ends(RECYCLE, Host, Device)].concat();
    check(4, |flaw| slot_ring(Kind::SlotsOut, 1, flaw), &twins);
}

/// The host gives a download's only slot away twice, each time with an order.
fn download(flaw: Flaw) {
    let (device, host) = ring(shape(Kind::SlotsOut, 1).for_transfer(1), flaw);
    let shape = host.shape;
    host.recycle(0, shape.lap_before(nth(0)));
    let mut producer = Producer::resume(device.clone(), nth(0));
    let mut fill = move |position| {
        let has_order = producer.room(1).unwrap() == 1;
        if has_order {
            device.words.write(shape.payload(position), device.words.read(shape.order(position)));
            producer.publish(1);
        }
        has_order
    };
    let join = fork(move || fill(nth(0)) && fill(nth(1)));
    for (position, order) in [(nth(0), 7), (nth(1), 8)] {
        host.words.write(shape.order(position), order);
        host.recycle(0, position);
        if host.peek(position).unwrap().is_none() {
            break;
        }
        assert_eq!(host.words.read(shape.payload(position)), order);
    }
    join();
}

#[test]
fn orders_go_with_their_slots() {
    let twins = [both_ends(RECYCLE, Host, Device), both_ends(PUBLISH, Device, Host)].concat();
    check(4, download, &twins);
}

const WAIT_FOR_EVENT: Flaw = Breaks("publish only when the destination is free");
const WAIT_FOR_HEAD: Flaw = Breaks("launch consumers only on what has arrived");

/// An upload into a chunk that one kernel is still reading, and that another is to read next.
fn feed(flaw: Flaw) {
    let (host, device) = ring(shape(Kind::SlotsIn, 1).for_transfer(1), flaw);
    let (chunk, order) = (Memory::new(Device, flaw, &[0], &[8]), host.shape.order(nth(0)));
    let (earlier, target) = (chunk.clone(), chunk.clone());
    let reader = fork(move || {
        assert_eq!(earlier.read(8), 0);
        // The event, which the driver orders.
        signal::set(&earlier, 1);
    });
    let upload = fork(move || {
        if device.peek(nth(0)).unwrap().is_some() {
            target.write(device.words.read(order) as usize, 1);
            device.recycle(0, nth(1));
        }
    });
    let mut producer = Producer::new(host);
    if flaw == WAIT_FOR_EVENT || signal::changed(&chunk, 0).is_some() {
        producer.ring.words.write(order, 8);
        producer.publish(1);
        if flaw == WAIT_FOR_HEAD || producer.is_consumed(nth(1)).unwrap() {
            assert_eq!(chunk.read(8), 1, "not arrived");
        }
    }
    reader();
    upload();
}

#[test]
fn the_host_does_an_uploads_waiting() {
    let rules = [(WAIT_FOR_EVENT, RACE), (WAIT_FOR_HEAD, "not arrived")];
    check(
        3,
        feed,
        &[rules, both_ends(RECYCLE, Device, Host), both_ends(PUBLISH, Host, Device)].concat(),
    );
}

const EVERY_TAG: Flaw = Breaks("every word's tag is checked");

/// Two messages of two words through one cell. A releasing one points at a payload of its own.
fn word_ring(kind: Kind, carry: Carry, flaw: Flaw) {
    let (from, to) = ring(shape(kind, 1), flaw);
    let other = Memory::new(Host, flaw, &[], &[1, 2]);
    let pointed_at = other.clone();
    let receive = move |k: u8| {
        let mut message = [0; 8];
        let has_come = to.read_cell(nth(k as usize - 1), 0, &mut message).unwrap();
        if has_come || flaw == EVERY_TAG && message[0] == k {
            assert_eq!(message, [k; 8], "torn");
            assert!(carry == Carry::Value || pointed_at.read(k.into()) == 1);
            to.free_cells(nth(k.into()));
        }
        has_come
    };
    let join = fork(move || receive(1) && receive(2));
    let mut producer = Producer::new(from);
    for k in [1, 2] {
        if producer.room(1).unwrap() == 1 {
            other.write(k.into(), 1);
            producer.write_cell(&[k; 8], carry);
        }
    }
    join();
}

#[test]
fn plain_words_vouch_for_themselves() {
    check(4, |flaw| word_ring(Kind::WordsIn, Carry::Value, flaw), &[(EVERY_TAG, "torn")]);
    // The device has no acquire of `head` in a word ring, and needs none.
    let relaxed = Flaw::NoAcquire(RECYCLE, Device);
    loom::model(move || word_ring(Kind::WordsOut, Carry::Value, relaxed));
}

#[test]
fn releasing_words_carry_other_memory() {
    let inward = |flaw| word_ring(Kind::WordsIn, Carry::EarlierWrites, flaw);
    check(4, inward, &both_ends(PUBLISH, Host, Device));
    let outward = |flaw| word_ring(Kind::WordsOut, Carry::EarlierWrites, flaw);
    check(4, outward, &both_ends(PUBLISH, Device, Host));
}

const FINAL_POSITION: Flaw = Breaks("closing names the final position");

fn closing(flaw: Flaw) {
    let (from, to) = ring(shape(Kind::SlotsIn, 2), flaw);
    let join = fork(move || {
        let taken = (0..3).take_while(|&k| take(&to, nth(k))).count();
        let is_over = match flaw {
            FINAL_POSITION => to.words.load(MAP_CLOSED) != 0,
            _ => to.is_closed_at(nth(taken)),
        };
        assert!(!is_over || taken == 2, "ended early");
    });
    let mut producer = Producer::new(from);
    assert!(send(&mut producer) && send(&mut producer));
    producer.ring.close(producer.position);
    join();
    assert!(producer.ring.is_closed_at(nth(2)));
}

#[test]
fn closing_loses_nothing() {
    check(4, closing, &[(FINAL_POSITION, "ended early")]);
}

/// Two blocks watch a signal that is set twice.
fn signals(flaw: Flaw) {
    let host = Memory::new(Host, flaw, &[0], &[1, 2]);
    let blocks = [(); 2].map(|()| {
        let device = host.seen_by(Device);
        fork(move || {
            let seen = signal::changed(&device, 0).unwrap_or(0);
            (1..=seen).for_each(|value| assert_eq!(device.read(value as usize), value));
        })
    });
    for value in [1, 2] {
        host.write(value as usize, value);
        signal::set(&host, value);
    }
    blocks.into_iter().for_each(|join| join());
}

#[test]
fn a_signal_carries_earlier_writes() {
    check(4, signals, &both_ends(SIGNAL, Host, Device));
}

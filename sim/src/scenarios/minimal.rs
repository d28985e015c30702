//! The files that stand alone: `minimal.ptx`, `minimal_producer.ptx` and `minimal_parking.ptx`.

use super::ends::{Receiver, Sender};
use super::kernel::{Kernel, Lifetime};
use super::traffic::{bytes, values};
use crate::protocol::life::NEVER;
use crate::protocol::{Kind, Shape};
use crate::shipped::{Build, Code};
use crate::{Error, Launch, Sim, State};
use std::iter;

/// The ring that all three assume.
fn four_floats(kind: Kind) -> Shape {
    Shape::slots(kind, 4, 1, 4).unwrap()
}

/// Launches one thread of the file called `name`.
fn launch(kernel: &Kernel, build: &Build, name: &'static str, arguments: &[u64]) {
    kernel.launch(Launch::new(&build.program(Code(name, &[], name)), 1, 1, arguments));
}

/// The floats from 1 to `last`.
pub fn count_to(last: usize) -> Vec<f32> {
    (1..=last).map(|number| number as f32).collect()
}

/// Sends each message to `minimal.ptx`, the first `early` before its launch, and returns its copy.
pub fn through_minimal(sim: &Sim, build: &Build, messages: &[&[f32]], early: usize) -> Vec<f32> {
    let (kernel, len) = (Kernel::new(sim, Lifetime::STAYS), messages.concat().len());
    let mut sender = Sender::new(&kernel, four_floats(Kind::SlotsIn));
    let out = sim.device("out", &vec![0f32; len]);
    for (k, message) in messages.iter().enumerate() {
        if k == early {
            launch(&kernel, build, "minimal", &[sender.producer.ring.words.address, out.address]);
        }
        sender.send(&bytes(message)).unwrap();
    }
    sender.close();
    kernel.join();
    out.read(0, len)
}

pub fn consumer(sim: &Sim, build: &Build) {
    let values = count_to(11);
    let messages: Vec<_> = values.chunks(1).map(|one| &one[..sim.pick(&[0, 1, 1, 1])]).collect();
    assert_eq!(through_minimal(sim, build, &messages, sim.below(5)), messages.concat());
}

/// Has `minimal_producer.ptx` start to send `sent`.
pub fn start_producer(sim: &Sim, build: &Build, sent: &[f32]) -> Receiver {
    let kernel = Kernel::new(sim, Lifetime::STAYS);
    let receiver = Receiver::new(&kernel, four_floats(Kind::SlotsOut));
    let arguments =
        [receiver.ring.words.address, sim.device("values", sent).address, sent.len() as u64];
    launch(&kernel, build, "minimal_producer", &arguments);
    receiver
}

/// The next `most` values, or all up to the end of the ring.
pub fn receive(receiver: &mut Receiver, most: usize) -> Vec<f32> {
    let next = || match receiver.recv() {
        Err(Error::Disconnected) => None,
        message => Some(values::<f32>(&message.unwrap())),
    };
    iter::from_fn(next).take(most).flatten().collect()
}

/// The host reads to the end, or goes away early, in which case the kernel must not wait for it.
pub fn producer(sim: &Sim, build: &Build) {
    let (sent, most) = (count_to(sim.pick(&[0, 3, 11, 11])), sim.pick(&[2, 12, 12]));
    let mut receiver = start_producer(sim, build, &sent);
    assert_eq!(receive(&mut receiver, most), sent[..most.min(sent.len())]);
    receiver.abandon();
    assert_eq!(receiver.kernel.join(), State::Ended);
}

/// Sends come at any time, also just as the kernel parks. The host often waits for one to be taken,
/// since a later send would make up for a wake-up that was lost.
pub fn parking(sim: &Sim, build: &Build) {
    let (kernel, sent) = (Kernel::new(sim, Lifetime::parking(NEVER, NEVER)), count_to(11));
    let mut sender = Sender::new(&kernel, four_floats(Kind::SlotsIn));
    let out = sim.device("out", &vec![0f32; sent.len()]);
    launch(&kernel, build, "minimal_parking", &[sender.producer.ring.words.address, out.address]);
    for value in sent.chunks(1) {
        sim.sleep(sim.below(sim.pick(&[1, 20_000, 60_000])) as u64);
        sender.send(&bytes(value)).unwrap();
        match sim.below(6) {
            0 => assert_eq!(kernel.join(), State::Parked),
            1..4 => sender.drain(),
            _ => {}
        }
    }
    if sim.below(2) == 0 {
        sender.close();
    }
    kernel.end();
    assert_eq!(out.read::<f32>(0, sent.len()), sent);
}

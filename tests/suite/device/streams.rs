//! Stream handlers.

use super::*;
use pinring::{DeviceBuffer, Handler, Receiver, Sender, Slots};

pub fn cases() -> Vec<Case> {
    cases![
        blocks_of_every_size,
        much_shared_memory,
        state_outlives_parking,
        a_dropped_receiver_stops_the_sender,
        bad_shapes_are_refused,
    ]
}

const SPREAD: &str = include_str!("spread.ptx");
const INPUT: Slots = Slots { count: 8, len: 301 };
const OUTPUT: Slots = Slots { count: 4, len: 450 };

/// What the handler emits for the message that has `before` others before it.
fn spread(input: &[u32], room: usize, before: u32) -> Vec<u32> {
    let count = input.first().map_or(0, |&first| first as usize % (room + 1));
    input.iter().rev().cycle().take(count).map(|element| element + before).collect()
}

fn module(rig: &Rig) -> Result<Module> {
    let stand_in = |input: &[u32], output: &mut [u32], counts: *mut [u32; 2]| {
        // SAFETY: the state is the handler's.
        let [messages, entries] = unsafe { &mut *counts };
        let emitted = spread(input, output.len(), *messages);
        output[..emitted.len()].copy_from_slice(&emitted);
        (*messages, *entries) = (*messages + 1, *entries + 1);
        emitted.len()
    };
    link(rig, ptx::STREAM_LOOP, SPREAD, |loopback| loopback.stream_handler(SPREAD, stand_in))
}

/// The handler's ends, and its counts of messages and of threads that have entered.
type Spreader = (Sender<u32>, Receiver<u32>, DeviceBuffer<u32>);

fn start(rig: &Rig, threads: u32, input: Slots, options: Options) -> Result<Spreader> {
    let module = module(rig)?;
    let counts = module.context().zeros(2)?;
    let handler = Handler::new(&module).state(&counts).threads(threads);
    let handler = handler.shared_bytes(4 * input.len as u32).options(options);
    // SAFETY: the handler has its two counts, and shared memory for a whole input.
    let (sender, receiver) = unsafe { handler.stream(input, OUTPUT) }?;
    Ok((sender, receiver, counts))
}

/// Messages from empty to full, which ask for no output, one element, a full slot, or some.
fn message(round: u32, most: usize) -> Vec<u32> {
    let len = [most, 1, 0, round as usize * 37 % most, most][round as usize % 5];
    let first = [0, 1, OUTPUT.len as u32, round * 7][round as usize % 4];
    (first..).step_by(3).take(len).collect()
}

fn stream(rig: &Rig, threads: u32, input: Slots, options: Options, rounds: u32) -> Outcome {
    let (mut sender, mut receiver, counts) =
        start(rig, threads, input, options.first_position(NEAR_WRAP))?;
    let mut found = Vec::new();
    thread::scope(|scope| {
        let sending = scope.spawn(move || {
            (0..rounds).try_for_each(|round| sender.send(&message(round, input.len)))
        });
        receiver.for_each(|output| found.push(output.to_vec())).and(sending.join().unwrap())
    })?;
    let outputs = (0..rounds).map(|round| spread(&message(round, input.len), OUTPUT.len, round));
    let expected: Vec<_> = outputs.filter(|output| !output.is_empty()).collect();
    assert_eq!(found.iter().zip(&expected).position(|(a, b)| a != b), None, "{threads} threads");
    assert_eq!(found.len(), expected.len());
    receiver.kernel().join(PATIENCE)?;
    assert_eq!(counts.to_vec()?, [rounds, rounds * rig.scale(threads, 1)]);
    Ok(())
}

fn blocks_of_every_size(rig: &Rig) -> Outcome {
    // On other chips the kernel's registers may allow fewer, and then the error says how many.
    let is_sm_90 = rig.gpu().device().capability == (9, 0);
    let most = match start(rig, 1024, INPUT, PARKING) {
        Err(Error::TooLarge { max, .. }) if !is_sm_90 => max as u32,
        started => started.map(|_| 1024)?,
    };
    for (threads, options) in [(1, PARKING), (33, RESTLESS), (256, ONCE), (most, PARKING)] {
        stream(rig, threads, INPUT, options, rig.scale(600, 40))?;
    }
    Ok(())
}

fn much_shared_memory(rig: &Rig) -> Outcome {
    // More than the 48 KiB that a kernel gets without asking.
    stream(rig, 256, Slots { count: 2, len: 14 << 10 }, RESTLESS, 20)
}

fn state_outlives_parking(rig: &Rig) -> Outcome {
    let (mut sender, mut receiver, counts) = start(rig, 64, INPUT, PARKING)?;
    // The kernel keeps the state for itself.
    drop(counts);
    for round in 0..10 {
        sender.send(&[2, 50])?;
        assert_eq!(*receiver.recv()?, [50 + round, 2 + round]);
        sender.kernel().join(PATIENCE)?;
    }
    assert!(sender.counters().launches >= 10);
    Ok(())
}

fn a_dropped_receiver_stops_the_sender(rig: &Rig) -> Outcome {
    for options in [PARKING, ONCE] {
        let (mut sender, receiver, _counts) = start(rig, 64, INPUT, options)?;
        drop(receiver);
        let error = (0..=INPUT.count + OUTPUT.count).find_map(|_| sender.send(&[1]).err());
        assert!(matches!(error, Some(Error::Disconnected | Error::Exited)), "{error:?}");
    }
    Ok(())
}

fn bad_shapes_are_refused(rig: &Rig) -> Outcome {
    let handler = Handler::new(&module(rig)?);
    // SAFETY: no message is ever sent.
    unsafe {
        assert_mismatch(handler.stream::<u16, u32>(INPUT, OUTPUT), "input", (2, 4));
        assert_mismatch(handler.stream::<u32, u64>(INPUT, OUTPUT), "output", (8, 4));
    }
    let [none, many] = [0, 1025].map(|threads| start(rig, threads, INPUT, PARKING).err());
    assert!(matches!(none, Some(Error::TooSmall { value: 0, .. })), "{none:?}");
    assert!(matches!(many, Some(Error::TooLarge { value: 1025, max: ..=1024, .. })), "{many:?}");
    Ok(())
}

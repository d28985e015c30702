//! The host's ends of a slot ring, through the echo kernel.

use super::{FOUR, PATIENCE, assert_same, bounce, drain, messages, noise};
use crate::harness::{Case, Outcome, Rig};
use pinring::{Copier, Download, Error, Feed, Kernel, Receiver, Sender, Slots, Upload, Wait};
use static_assertions::assert_impl_all;
use std::any::Any;
use std::thread;
use std::time::{Duration, Instant};

// `Any` is implemented only by what is `'static`.
assert_impl_all!(Sender<u8>: Send, Any);
assert_impl_all!(Receiver<u8>: Send, Any);
assert_impl_all!(Upload<u8>: Send, Any);
assert_impl_all!(Download<u8>: Send, Any);
assert_impl_all!(Feed<u8>: Send, Any);
assert_impl_all!(pinring::WordSender<u8>: Send, Any);
assert_impl_all!(pinring::WordReceiver<u8>: Send, Any);
assert_impl_all!(pinring::Caller<u8, u8>: Send, Any);
assert_impl_all!(pinring::Signal: Send, Any);
assert_impl_all!(Copier: Send, Any);
assert_impl_all!(Kernel: Send, Sync, Any);

pub fn cases() -> Vec<Case> {
    let cases = cases![
        every_length_from_nothing_to_a_slot,
        a_batch_commits_its_first_slots_with_a_length_each,
        a_dropped_batch_sends_nothing,
        what_a_batch_does_not_consume_comes_again,
        the_reader_drains_a_closed_ring_and_then_sees_the_end,
        a_writer_learns_that_its_reader_has_gone,
        the_try_forms_alone_drive_a_ring,
        full_empty_and_timed_out_differ,
        a_visitor_that_panics_loses_nothing,
    ];
    cases.into_iter().map(|case| case.deadline(15)).collect()
}

fn every_length_from_nothing_to_a_slot(rig: &Rig) -> Outcome {
    for (count, len, step) in [(1, 1, 1), (4, 50, 1), (64, 1000, 25), (2, 40_001, 4001)] {
        let (mut sender, mut receiver) = rig.gpu().echo::<u8>(Slots { count, len })?;
        let lengths = (0..len).step_by(step).chain([len, 0, 0, len]);
        let all: Vec<_> = lengths.enumerate().map(|(seed, length)| noise(length, seed)).collect();
        for lap in all.chunks(count) {
            lap.iter().try_for_each(|message| sender.send(message))?;
            for message in lap {
                assert_same(&receiver.recv()?, message, len);
            }
        }
    }
    Ok(())
}

fn a_batch_commits_its_first_slots_with_a_length_each(rig: &Rig) -> Outcome {
    let (mut sender, mut receiver) = rig.gpu().echo::<u16>(Slots { count: 8, len: 3 })?;
    // Five at a time, so that batches lie across the ring's end.
    for round in 0..9 {
        let mut batch = sender.reserve(100)?;
        assert_eq!((batch.len(), batch[7].len()), (8, 3));
        batch.iter_mut().zip(round * 10..).for_each(|(slot, value)| slot.fill(value));
        let lengths = [3, 0, 1, 2, 3];
        batch.commit(&lengths)?;
        sender.flush()?;
        let expected = lengths.into_iter().zip(round * 10..).map(|(len, value)| vec![value; len]);
        let echoes = receiver.recv_batch(100)?;
        assert_eq!(echoes.iter().collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }
    Ok(())
}

fn a_dropped_batch_sends_nothing(rig: &Rig) -> Outcome {
    let (mut sender, mut receiver) = rig.gpu().echo::<u32>(FOUR)?;
    sender.reserve(2)?[0][0] = 1;
    sender.reserve(2)?.commit(&[])?;
    sender.send(&[2])?;
    sender.close()?;
    assert_eq!((drain(&mut receiver)?, receiver.counters().messages), (vec![2], 1));
    Ok(())
}

fn what_a_batch_does_not_consume_comes_again(rig: &Rig) -> Outcome {
    let (mut sender, mut receiver) = rig.gpu().echo::<u32>(FOUR)?;
    (0..4).try_for_each(|number| sender.send(&[number]))?;
    sender.flush_timeout(PATIENCE)?;
    for (consumed, seen) in [(0, &[0, 1, 2][..]), (2, &[0, 1, 2]), (9, &[2, 3])] {
        let batch = receiver.try_recv_batch(3)?;
        assert_eq!(batch.iter().collect::<Vec<_>>().concat(), seen);
        batch.consume(consumed);
    }
    assert_eq!(receiver.try_recv().err(), Some(Error::Empty));
    Ok(())
}

/// Eight messages fill both rings, so the close comes while half of them have not been taken.
fn the_reader_drains_a_closed_ring_and_then_sees_the_end(rig: &Rig) -> Outcome {
    for (count, is_explicit) in [(0, true), (0, false), (3, true), (8, true), (8, false)] {
        let (mut sender, mut receiver) = rig.gpu().echo::<u32>(FOUR)?;
        (0..count).try_for_each(|number| sender.send(&[number]))?;
        is_explicit.then_some(sender).map(Sender::close).transpose()?;
        assert_eq!(drain(&mut receiver)?, Vec::from_iter(0..count));
        assert_eq!(receiver.recv().err(), Some(Error::Disconnected));
        assert_eq!(receiver.try_recv().err(), Some(Error::Disconnected));
        receiver.kernel().shutdown(PATIENCE)?;
    }
    Ok(())
}

fn a_writer_learns_that_its_reader_has_gone(rig: &Rig) -> Outcome {
    let (mut sender, receiver) = rig.gpu().echo::<u32>(FOUR)?;
    (0..8).try_for_each(|number| sender.send(&[number]))?;
    let writer = thread::spawn(move || (sender.send(&[8]), sender));
    drop(receiver);
    let (blocked, mut sender) = writer.join().expect("the writer panicked");
    // The kernel returns as well, which must not change the answer.
    sender.kernel().join(PATIENCE)?;
    assert_eq!([blocked, sender.send(&[8])], [const { Err(Error::Disconnected) }; 2]);
    Ok(())
}

/// Makes a try again and again, for as long as it says `busy`.
pub fn retry<T>(
    busy: Error,
    mut attempt: impl FnMut() -> pinring::Result<T>,
) -> pinring::Result<T> {
    loop {
        match attempt() {
            Err(error) if error == busy => thread::yield_now(),
            result => return result,
        }
    }
}

fn the_try_forms_alone_drive_a_ring(rig: &Rig) -> Outcome {
    let (gpu, count) = (rig.gpu(), messages(rig, 20_000, 200));
    let (mut sender, mut receiver) = gpu.echo::<u32>(FOUR)?;
    let mut upload = gpu.upload(gpu.zeros::<u32>(count as usize)?, FOUR)?;
    let mut sent = 0;
    while upload.remaining() > 0 {
        match (sent < count).then(|| sender.try_send(&[sent])) {
            Some(Ok(())) => sent += 1,
            None | Some(Err(Error::Full)) => {
                let echo = retry(Error::Empty, || receiver.try_recv().map(|echo| echo[0]))?;
                retry(Error::Full, || upload.try_send(&[echo]))?;
            }
            Some(Err(error)) => return Err(error.into()),
        }
    }
    retry(Error::Full, || sender.try_flush().and_then(|()| upload.try_flush()))?;
    sender.close()?;
    assert_eq!(retry(Error::Empty, || receiver.try_recv().map(drop)), Err(Error::Disconnected));

    let mut download = gpu.download(upload.finish()?, FOUR)?;
    for expected in (0..count).map(Ok).chain([Err(Error::Disconnected)]) {
        assert_eq!(retry(Error::Empty, || download.try_recv().map(|value| value[0])), expected);
    }
    Ok(())
}

fn full_empty_and_timed_out_differ(rig: &Rig) -> Outcome {
    fn assert_timed_out(call: impl FnOnce(Wait) -> Option<Error>, wait: fn(Instant) -> Wait) {
        let deadline = Instant::now() + Duration::from_millis(3);
        let error = call(wait(deadline));
        assert!(matches!(error, Some(Error::Timeout { .. })), "{error:?}");
        assert!(Instant::now() >= deadline);
    }
    let mut echo = rig.gpu().echo::<u32>(FOUR)?;
    let (sender, receiver) = &mut echo;
    let waits = [Wait::from, Wait::spin_until, |_| Duration::from_millis(3).into()];
    assert_eq!(receiver.try_recv().err(), Some(Error::Empty));
    for wait in waits {
        assert_timed_out(|wait| receiver.recv_timeout(wait).err(), wait);
        assert_timed_out(|wait| receiver.recv_batch_timeout(2, wait).err(), wait);
    }
    (0..8).try_for_each(|number| sender.send_timeout(&[number], Duration::MAX))?;
    let tries =
        [sender.try_send(&[99]).err(), sender.try_reserve(1).err(), sender.try_flush().err()];
    assert_eq!(tries, [const { Some(Error::Full) }; 3]);
    for wait in waits {
        assert_timed_out(|wait| sender.send_timeout(&[99], wait).err(), wait);
        assert_timed_out(|wait| sender.reserve_timeout(1, wait).err(), wait);
        assert_timed_out(|wait| sender.flush_timeout(wait).err(), wait);
    }
    for number in 0..8 {
        assert_eq!(*receiver.recv_timeout(PATIENCE)?, [number]);
    }
    Ok(bounce(&mut echo, 8..10)?)
}

fn a_visitor_that_panics_loses_nothing(rig: &Rig) -> Outcome {
    let (mut sender, mut receiver) = rig.gpu().echo::<u32>(Slots { count: 16, len: 1 })?;
    (0..4).try_for_each(|number| sender.send(&[number]))?;
    sender.close()?;
    receiver.kernel().join(PATIENCE)?;
    let visit = || receiver.for_each(|_| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(visit)).is_err());
    assert_eq!(drain(&mut receiver)?, [1, 2, 3]);
    Ok(())
}

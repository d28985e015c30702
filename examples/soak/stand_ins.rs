//! `kernels.cu` and `wide.cu`, for the loopback.

use crate::calls::{Model, Note, Page, Question, turned};
use crate::events::Event;
use crate::streams::reversed;
use crate::{KERNELS, WIDE};
use pinring::loopback::{Block, Life, Loopback, Status};
use pinring::{Handle, View};

pub fn equip(loopback: Loopback) -> Loopback {
    let count_calls = |request: &Note, calls: *mut u64| {
        // SAFETY: the state is one `u64`, and handlers run one at a time.
        let calls = unsafe { &mut *calls };
        *calls += 1;
        request.map(|word| word.wrapping_add(*calls - 1))
    };
    let reverse = |input: &[u8], output: &mut [u8], _: *mut ()| {
        output[..input.len()].copy_from_slice(&reversed(input.into()));
        input.len()
    };
    // SAFETY: the state is a model, which the host does not rewrite while it is in use.
    let turn = |page: &Page, model: *mut Model| turned(page, unsafe { (*model)[0] });
    // SAFETY: each has the parameters of the kernel of its name.
    unsafe {
        loopback
            .call_handler(KERNELS, count_calls)
            .stream_handler(KERNELS, reverse)
            .wide_handler(WIDE, turn)
            .kernel("reverse_batches", |block, args| _ = reverse_batches(block, args))
            .kernel("ask_host", |block, args| _ = ask_host(block, args))
            .kernel("echo_words", |block, args| _ = echo_words(block, args))
            .kernel("report_signal", |block, args| _ = report_signal(block, args))
            .kernel("emit_events", |block, args| _ = emit_events(block, args))
            .kernel("churn", |_, _: (View<u32>,)| {})
    }
}

/// This block's index, and its element of `counts`.
fn own<'a>(block: &Block, counts: View<u64>) -> (u64, &'a mut u64) {
    let index = block.index()[0] as usize;
    // SAFETY: each block takes an element of its own, which the host reads only after the end.
    (index as u64, unsafe { &mut block.slice_mut(counts, index..=index)[0] })
}

fn echo_words(block: &mut Block, (life, input, out): (Life, Handle, Handle)) -> Result<(), Status> {
    block.enter(life)?;
    loop {
        block.word_room::<Note>(out, true)?;
        let note: Note = block.word_recv(input, true)?;
        block.word_send(out, &note, true)?;
    }
}

fn report_signal(
    block: &mut Block,
    (life, signal, out, reported): (Life, Handle, Handle, View<u64>),
) -> Result<(), Status> {
    block.enter(life)?;
    let (index, reported) = own(block, reported);
    loop {
        let value = block.signal_wait(signal, *reported, true)?;
        block.send::<Event>(out, &[[index, value]], true)?;
        *reported = value;
    }
}

fn emit_events(
    block: &mut Block,
    (life, rings, emitted): (Life, [Handle; 3], View<u64>),
) -> Result<(), Status> {
    block.enter(life)?;
    let (index, emitted) = own(block, emitted);
    loop {
        let count = if index < 3 { 1 } else { 1 + (index + *emitted / 4) % 3 };
        let events = Vec::from_iter((0..count).map(|k| [index, *emitted + k]));
        block.emit_all::<Event>(rings[index as usize % 3], &events, true)?;
        *emitted += count;
        if block.must_yield() {
            return Ok(());
        }
    }
}

fn reverse_batches(
    block: &mut Block,
    (life, input, out): (Life, Handle, Handle),
) -> Result<(), Status> {
    block.enter(life)?;
    loop {
        let batch = block.recv_batch::<u8>(input, 6, true);
        if batch == Err(Status::Closed) {
            block.grid_close(out);
        }
        for message in batch? {
            block.send(out, &reversed(message), true)?;
            block.recycle(input);
        }
    }
}

fn ask_host(block: &mut Block, (life, host, calls): (Life, Handle, u64)) -> Result<(), Status> {
    block.enter(life)?;
    let (index, threads) = (block.index()[0], block.grid().threads[0]);
    let own = (index * threads..(index + 1) * threads).map(|thread| [thread.into(), 0, 0, 0, 0, 0]);
    let mut questions: Vec<Question> = own.collect();
    for _ in 0..calls {
        let replies = block.call_host_each::<_, Note>(host, &questions);
        for (question, reply) in questions.iter_mut().zip(replies) {
            question[1..].copy_from_slice(&reply?);
        }
    }
    Ok(())
}

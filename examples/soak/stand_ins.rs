//! `kernels.cu`, for the loopback.

use crate::KERNELS;
use crate::traffic::{Event, Note};
use pinring::loopback::Life;
use pinring::loopback::{Block, Loopback, Status};
use pinring::{Handle, View};

pub fn equip(loopback: Loopback) -> Loopback {
    let count_calls = |request: &Note, calls: *mut u64| {
        // SAFETY: the state is one `u64`, and handlers run one at a time.
        let calls = unsafe { &mut *calls };
        *calls += 1;
        request.map(|word| word.wrapping_add(*calls - 1))
    };
    // SAFETY: each has the parameters of the kernel of its name.
    unsafe {
        loopback
            .call_handler(KERNELS, count_calls)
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
    (life, out, emitted): (Life, Handle, View<u64>),
) -> Result<(), Status> {
    block.enter(life)?;
    let (index, emitted) = own(block, emitted);
    loop {
        block.emit::<Event>(out, &[index, *emitted], true)?;
        *emitted += 1;
        if block.must_yield() {
            return Ok(());
        }
    }
}

//! Slots that a linked stream handler sums.

use super::data::{PIECE, share_out};
use super::stream::{SLOTS_4K, send_some};
use super::{Result, Rig, Trial, expect, timed};
use pinring::{Handler, Receiver, Sender, Slots};

const LEN: usize = SLOTS_4K.len;
const BATCH: usize = 16;
/// Room for the sums of all the slots in flight, and of as many again that have not been read.
const SUMS: Slots = Slots { count: 2 * SLOTS_4K.count, len: 1 };

/// Each thread copies pageable memory to a handler of its own, and collects the sums.
pub fn handler_4k<'a>(rig: &'a mut Rig, stream_loop: &str, lanes: usize) -> Result<Trial<'a>> {
    let module = rig.link(&[stream_loop, include_str!("../kernels/sum_handler.ptx")])?;
    // SAFETY: the handler has its 256 threads, and touches only its two slots.
    let lanes = (0..lanes).map(|_| unsafe { Handler::new(&module).stream(SLOTS_4K, SUMS) });
    let mut lanes = lanes.collect::<pinring::Result<Vec<_>>>()?;
    let messages = rig.data()?.source.as_chunks::<LEN>().0;
    let expected: Vec<_> = messages.iter().map(sum).collect();
    let trial = move || {
        let mut sums: Vec<_> = expected.iter().map(|sum| !sum).collect();
        let pieces = messages.chunks(PIECE / LEN).zip(sums.chunks_mut(PIECE / LEN));
        let time = timed(|| share_out(&mut lanes, pieces, exchange))?;
        let wrong = sums.iter().zip(&expected).position(|(found, expected)| found != expected);
        expect("the first slot with a wrong sum", wrong, None).map(|()| time)
    };
    Ok(Box::new(trial))
}

fn sum(message: &[u8; LEN]) -> u32 {
    message.as_chunks().0.iter().fold(0, |sum, &word| sum.wrapping_add(u32::from_ne_bytes(word)))
}

fn exchange(
    (sender, receiver): &mut (Sender<u8>, Receiver<u32>),
    (mut unsent, sums): (&[[u8; LEN]], &mut [u32]),
) -> Result<()> {
    let mut received = 0;
    while received < sums.len() {
        let unanswered = sums.len() - unsent.len() - received;
        if !unsent.is_empty() && unanswered + BATCH <= SUMS.count {
            send_some::<LEN, BATCH>(sender.reserve(BATCH)?, &mut unsent)?;
            continue;
        }
        for sum in receiver.recv_batch(unanswered)?.iter() {
            sums[received] = sum[0];
            received += 1;
        }
    }
    Ok(())
}

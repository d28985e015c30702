//! The loops that run a user's handler, as steps. `ptx/stream_loop.ptx` and `ptx/call_loop.ptx` are
//! the same in PTX.

use super::layout::WORD_MESSAGE_BYTES;
use super::words::Carry;
use super::{Edge, Producer, Ring, Words};
use crate::Result;

/// The stream loop: a slot ring in, a handler, and a slot ring out.
pub(crate) struct Relay<W> {
    pub input: Ring<W>,
    /// The next position to read.
    pub position: u64,
    pub output: Producer<W>,
}

/// What a step of the stream loop did.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Relayed {
    Message,
    /// One ring's host end is gone, and the other's has been told.
    End,
}

impl<W: Words> Relay<W> {
    /// `handler` gets the input's offset and length and the output's offset, and returns the length
    /// of what it wrote there, if anything.
    pub fn step(
        &mut self,
        handler: impl FnOnce(usize, usize, usize) -> Option<usize>,
    ) -> Result<Option<Relayed>> {
        let Some(len) = self.input.peek(self.position)? else {
            let is_closed = self.input.is_closed_at(self.position);
            if is_closed {
                self.output.ring.close(self.output.position);
            }
            return Ok(is_closed.then_some(Relayed::End));
        };
        // Room comes before the handler, so that parking never finds an output with nowhere to go.
        if self.output.room(1)? == 0 {
            let is_abandoned = self.output.ring.is_abandoned();
            if is_abandoned {
                self.input.abandon();
            }
            return Ok(is_abandoned.then_some(Relayed::End));
        }
        let room = self.output.ring.shape.payload(self.output.position);
        if let Some(len) = handler(self.input.shape.payload(self.position), len, room) {
            self.output.publish(len);
        }
        self.position = self.position.wrapping_add(1);
        self.input.recycle(0, self.position);
        Ok(Some(Relayed::Message))
    }
}

/// The call loop, for one of several pollers.
///
/// The host keeps at most N calls unanswered or unread, so neither ring needs its `head`. The poller
/// that first sees a request claims it, and waits its turn, so handlers run one at a time, in order.
pub(crate) struct Poller<W> {
    pub requests: Ring<W>,
    pub replies: Ring<W>,
    /// The block's own words, `CLAIMED` and `SERVED`, which start at the next position.
    pub turns: W,
    /// Which copy of the requests this one polls.
    pub copy: usize,
}

/// The first position that no poller has claimed.
pub(crate) const CLAIMED: usize = 0;
/// The first position whose handler has not returned.
pub(crate) const SERVED: usize = 8;

/// A request that one poller alone must answer.
pub(crate) struct Call {
    position: u64,
    request: [u8; WORD_MESSAGE_BYTES],
}

impl<W: Words> Poller<W> {
    /// Polls once. Losing a request to another poller counts as not finding it: that one goes on.
    pub fn claim(&self) -> Option<Call> {
        let (position, mut request) = (self.turns.load(CLAIMED), [0; WORD_MESSAGE_BYTES]);
        let size = self.requests.shape.element;
        let next = |claimed: u64| claimed.wrapping_add(u64::from(claimed == position));
        // A poller that has fallen a lap behind finds a later tag, which is no error here.
        (self.requests.read_cell(position, self.copy, &mut request[..size]) == Ok(true)
            && self.turns.update(None, CLAIMED, next) == position)
            .then_some(Call { position, request })
    }

    pub fn is_turn_of(&self, call: &Call) -> bool {
        self.turns.acquire(Edge::TURN, SERVED) == call.position
    }

    /// Answers a call whose turn it is.
    pub fn serve(&self, call: Call, handler: impl FnOnce(&[u8], &mut [u8]) -> Carry) {
        let reply = &mut [0; WORD_MESSAGE_BYTES][..self.replies.shape.element];
        let carry = handler(&call.request[..self.requests.shape.element], reply);
        self.replies.write_cell(call.position, reply, carry);
        self.turns.release(Edge::TURN, SERVED, call.position.wrapping_add(1));
    }
}

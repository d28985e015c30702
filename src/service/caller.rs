//! Requests and replies: a word ring each way.

use super::handler_states::HandlerStates;
use crate::ends::{End, common_methods};
use crate::protocol::layout::WORD_MESSAGE_BYTES;
use crate::{DeviceBuffer, Error, Result, Wait};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;

/// Sends typed requests to a call handler, and gets its replies. See [`Handler`](crate::Handler).
///
/// Use [`call`](Self::call) for one at a time, or [`send`](Self::send) and [`recv`](Self::recv) for
/// several in flight; replies come in order. The handler sees whatever this thread wrote before it
/// sent the request.
///
/// ```
/// # use pinring::{Handler, loopback::Loopback, ptx};
/// # const MY_PTX: &str = ".version 6.3 .func pinring_call_handler() {}";
/// # let gpu = Loopback::new().call_handler(MY_PTX, |n: &u32, _: *mut ()| n + 1).driver().context(0)?;
/// # let mut caller = unsafe { Handler::new(&gpu.link(&[ptx::CALL_LOOP, MY_PTX])?).calls::<u32, u32>(8) }?;
/// caller.send(&1)?;
/// caller.send(&2)?;
/// assert_eq!([caller.recv()?, caller.recv()?], [2, 3]);
/// assert_eq!(caller.call_timeout(&9, std::time::Duration::from_secs(10))?, 10);
/// # Ok::<(), pinring::Error>(())
/// ```
pub struct Caller<Request, Reply> {
    requests: End,
    pub(super) replies: End,
    /// The position of the next request. It is at most a ring's length ahead of `answered`.
    sent: u64,
    /// The position of the next reply.
    pub(super) answered: u64,
    /// How many of the oldest calls in flight nobody waits for any more, because they timed out or
    /// their futures were dropped. Their replies are discarded.
    pub(super) given_up: usize,
    /// `None` unless the handler is a wide one, since only those can be given a new state.
    states: Option<HandlerStates>,
    types: PhantomData<fn(Request) -> Reply>,
}

impl<Request: Pod, Reply: Pod> Caller<Request, Reply> {
    pub(super) fn new(requests: End, replies: End, states: Option<HandlerStates>) -> Self {
        let first = requests.ring.shape.first;
        Self {
            requests,
            replies,
            sent: first,
            answered: first,
            given_up: 0,
            states,
            types: PhantomData,
        }
    }

    /// Sends a request and waits for its reply.
    ///
    /// There is no `try_call`, because a call always waits for its reply. To go on meanwhile, use
    /// [`try_send`](Self::try_send) and [`try_recv`](Self::try_recv).
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] while the reply to a [`send`](Self::send) has not been received, and
    /// [those of any receiver](crate::Receiver#errors).
    #[inline]
    pub fn call(&mut self, request: &Request) -> Result<Reply> {
        self.call_timeout(request, Wait::FOREVER)
    }

    /// As [`call`](Self::call), with a limit on the wait.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] when the time is up. The handler may still run after that, but its reply
    /// is discarded, and until then the call counts as in flight. Otherwise as for `call`.
    #[inline]
    pub fn call_timeout(&mut self, request: &Request, wait: impl Into<Wait>) -> Result<Reply> {
        self.check_none_unanswered()?;
        let wait = wait.into().started();
        self.send_timeout(request, wait)?;
        self.recv_timeout(wait).inspect_err(|_| self.given_up += 1)
    }

    /// Sends a request, whose reply [`recv`](Self::recv) will give.
    ///
    /// A request takes up room until its reply is received. So this waits for room only if a call
    /// that timed out is in flight, whose reply it can discard.
    ///
    /// # Errors
    ///
    /// [`Error::Full`] if the ring is full of requests whose replies you have yet to receive.
    /// Waiting cannot help then, so call `recv` first. Otherwise [those of any
    /// receiver](crate::Receiver#errors).
    pub fn send(&mut self, request: &Request) -> Result<()> {
        self.send_timeout(request, Wait::FOREVER)
    }

    /// As [`send`](Self::send), without waiting for room.
    ///
    /// # Errors
    ///
    /// [`Error::Full`] if there is no room. Otherwise as for `send`.
    pub fn try_send(&mut self, request: &Request) -> Result<()> {
        let is_empty = |error| if error == Error::Empty { Error::Full } else { error };
        self.send_timeout(request, Wait::TRY).map_err(is_empty)
    }

    /// As [`send`](Self::send), with a limit on the wait.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] when the time is up. [`Error::Full`], without waiting, if only a
    /// [`recv`](Self::recv) can make room. Otherwise as for `send`.
    #[inline]
    pub fn send_timeout(&mut self, request: &Request, wait: impl Into<Wait>) -> Result<()> {
        self.kernel().check()?;
        if self.in_flight() == self.requests.ring.shape.count {
            if self.given_up == 0 {
                return Err(Error::Full);
            }
            self.recv_given_up(wait.into())?;
        }
        // The cell is free: the reply to the request that last used it has been read.
        let (ring, request) = (&self.requests.ring, bytemuck::bytes_of(request));
        ring.write_request(
            self.sent,
            request,
            self.states.as_mut().and_then(|states| states.unannounced.take()),
        );
        self.sent = self.sent.wrapping_add(1);
        self.kernel().notify()?;
        // Prefetch the next request's cell, unless it is a long one, which gains nothing, or is
        // still in flight, in which case the kernel is polling it.
        if request.len() <= WORD_MESSAGE_BYTES && self.in_flight() < ring.shape.count {
            ring.prefetch_cell(self.sent, request.len());
        }
        Ok(())
    }

    /// Waits for the reply to the oldest [`send`](Self::send).
    ///
    /// # Errors
    ///
    /// [`Error::Empty`] if every `send` has had its reply. Waiting cannot help then, since no reply
    /// is to come. Otherwise [those of any receiver](crate::Receiver#errors).
    pub fn recv(&mut self) -> Result<Reply> {
        self.recv_timeout(Wait::FOREVER)
    }

    /// As [`recv`](Self::recv), without waiting for the reply.
    ///
    /// # Errors
    ///
    /// [`Error::Empty`] if it has not come. Otherwise as for `recv`.
    pub fn try_recv(&mut self) -> Result<Reply> {
        self.recv_timeout(Wait::TRY)
    }

    /// As [`recv`](Self::recv), with a limit on the wait.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] when the time is up. The reply can still be received after that.
    /// [`Error::Empty`], without waiting, if no reply is to come. Otherwise as for `recv`.
    #[inline]
    pub fn recv_timeout(&mut self, wait: impl Into<Wait>) -> Result<Reply> {
        if self.in_flight() == self.given_up {
            return self.kernel().check().and(Err(Error::Empty));
        }
        let wait = wait.into().started();
        while self.given_up > 0 {
            self.recv_given_up(wait)?;
        }
        self.next_reply(wait)
    }

    /// How many requests have been sent whose replies have not been read, including calls that
    /// timed out.
    pub fn in_flight(&self) -> usize {
        self.sent.wrapping_sub(self.answered) as usize
    }

    /// Gives a wide handler `state` for every request that is sent from now on. Calls that are in
    /// flight keep the state that they were sent with. Each block runs the setup hook on the new state
    /// before it first uses it, so no call sees a mixture, and the kernel does not stop.
    ///
    /// The old state is no longer used once the reply to a later request has been received. It stays
    /// allocated until the first `set_state` after that, or the kernel's end.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] for a caller from [`Handler::calls`](crate::Handler::calls), or a
    /// buffer of another context. `Stopped`, `Exited` or the kernel's failure, once it is known to
    /// take no more work.
    ///
    /// # Safety
    ///
    /// What was promised to [`Handler::wide_calls`](crate::Handler::wide_calls) holds with this state.
    pub unsafe fn set_state<S>(&mut self, state: &DeviceBuffer<S>) -> Result<()> {
        let reason = "only a wide handler can be given a new state; use `Handler::wide_calls`";
        let states = self.states.as_mut().ok_or(Error::Unsupported { reason })?;
        let (kernel, first) = (&self.requests.kernel, self.requests.ring.shape.first);
        kernel.check()?;
        kernel.context().check_same(state.context())?;
        states.add(kernel, state, self.sent.wrapping_sub(first), self.answered.wrapping_sub(first))
    }

    common_methods!(replies, answered);

    /// Fails if the reply to a `send` is still to be received, which a call would mistake for its
    /// own.
    #[inline]
    pub(super) fn check_none_unanswered(&self) -> Result<()> {
        if self.in_flight() == self.given_up {
            return Ok(());
        }
        self.kernel().check()?;
        Err(Error::Unsupported { reason: "receive the replies to earlier sends first" })
    }

    /// Waits for the reply to the oldest call that was given up.
    #[inline]
    pub(super) fn recv_given_up(&mut self, wait: Wait) -> Result<Reply> {
        self.next_reply(wait).inspect(|_| self.given_up -= 1)
    }

    #[inline]
    fn next_reply(&mut self, wait: Wait) -> Result<Reply> {
        let (position, mut reply) = (self.answered, Reply::zeroed());
        self.replies.wait_to_recv(wait, position, |ring| {
            // Reading all of a long cell at every poll would make each poll slow.
            let is_early =
                size_of::<Reply>() > WORD_MESSAGE_BYTES && ring.is_cell_untouched(position);
            let is_whole =
                !is_early && ring.read_cell(position, 0, bytemuck::bytes_of_mut(&mut reply))?;
            Ok(is_whole.then_some(()))
        })?;
        self.answered = position.wrapping_add(1);
        Ok(reply)
    }
}

impl<Request, Reply> fmt::Debug for Caller<Request, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.replies.debug(&format!("Caller(sent {})", self.sent), self.answered, f)
    }
}

#[cfg(test)]
mod tests {
    use crate::loopback::Loopback;
    use crate::protocol::words::Carry;
    use crate::{Handler, Result, Wait, ptx};

    /// The host writes a request's copies one after another. The kernel can answer from the first,
    /// and look for the next request in a copy that the host has not reached.
    #[test]
    fn a_copy_of_the_only_cell_may_be_two_laps_behind() -> Result<()> {
        const PTX: &str = ".version 6.3 .func pinring_call_handler() {}";
        let add_one = |request: &u32, _: *mut ()| request + 1;
        let gpu = Loopback::new().call_handler(PTX, add_one).driver().context(0)?;
        let module = gpu.link(&[ptx::CALL_LOOP, PTX])?;
        // SAFETY: the handler uses nothing but its request.
        let mut caller = unsafe { Handler::new(&module).calls::<u32, u32>(1) }?;
        assert_eq!(caller.call(&1)?, 2);
        caller.kernel().join(Wait::FOREVER)?;

        caller.requests.ring.write_cell(caller.sent.wrapping_sub(2), &[0; 4], Carry::Value);
        caller.kernel().wake()?;
        caller.kernel().join(Wait::FOREVER)?;
        assert_eq!(caller.call(&7)?, 8);
        Ok(())
    }
}

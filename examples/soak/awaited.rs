//! Calls whose replies are awaited, on the smallest executor that there is.

use crate::rounds::Rounds;
use crate::{Outcome, calls};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub fn calls(rounds: &mut Rounds) -> Outcome<String> {
    calls::narrow_with(rounds, |caller| {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut reply = pin!(caller.recv_async());
        loop {
            match reply.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(reply) => return reply,
                Poll::Pending => thread::park(),
            }
        }
    })
}

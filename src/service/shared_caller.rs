//! One caller for many tasks and threads. `call_queue` says how their calls take turns.

use super::call_queue::{CallQueue, Watch};
use crate::driver::lock;
use crate::protocol::{Region, Ring};
use crate::resident::{is_due_to_yield, yield_now};
use crate::{Caller, Error, Kernel, Pace, Refused, Result, Wait};
use bytemuck::Pod;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::{fmt, future, mem};

/// A [`Caller`] that any number of tasks and threads use at once. Clones share it.
///
/// Each call gets its own reply. While the ring is full, calls wait their turn in the order in which
/// they were made. The handler sees what a task wrote before it called.
///
/// ```
/// # use pinring::{Handler, loopback::Loopback, ptx};
/// # const MY_PTX: &str = ".version 6.3 .func pinring_call_handler() {}";
/// # let gpu = Loopback::new().call_handler(MY_PTX, |n: &u32, _: *mut ()| n + 1).driver().context(0)?;
/// # let caller = unsafe { Handler::new(&gpu.link(&[ptx::CALL_LOOP, MY_PTX])?).calls::<u32, u32>(8) }?;
/// let shared = caller.into_shared()?;
/// std::thread::scope(|threads| {
///     for n in 0..20 {
///         let shared = shared.clone();
///         threads.spawn(move || assert_eq!(shared.call(&n), Ok(n + 1))); // or `call_async`
///     }
/// });
/// # Ok::<(), pinring::Error>(())
/// ```
pub struct SharedCaller<Request, Reply>(Arc<Owner<Request, Reply>>);

/// The clones' share. The watcher only borrows the queue, so the kernel never ends on its thread.
struct Owner<Request, Reply> {
    queue: Arc<Mutex<CallQueue<Request, Reply>>>,
    replies: Ring<Region>,
    pace: Pace,
    /// Owns the memory that `replies` points to.
    kernel: Kernel,
}

/// One call's place in the queue. Dropping it gives the call up.
struct Ticket<'a, Request, Reply> {
    owner: &'a Owner<Request, Reply>,
    number: u64,
    /// The position of the next reply, as of its last look. Until that cell is written, nothing moves.
    position: u64,
    /// Whether other calls were under way when it was made.
    has_other_calls: bool,
    is_in_queue: bool,
}

impl<Request: Pod + Send, Reply: Pod + Send> Caller<Request, Reply> {
    /// Makes it a caller for many tasks and threads, with this one's [`Pace`].
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] while a [`send`](Self::send) is unanswered.
    #[expect(clippy::result_large_err, reason = "the caller is handed back")]
    pub fn into_shared(self) -> Result<SharedCaller<Request, Reply>, Refused<Self>> {
        if let Err(error) =
            self.check_none_unanswered().and_then(|()| self.kernel().prepare_to_await())
        {
            return Err(Refused { error, value: self });
        }
        let (replies, pace, kernel) =
            (self.replies.ring.clone(), self.replies.pace, self.kernel().clone());
        let queue = Arc::new(Mutex::new(CallQueue::new(self)));
        Ok(SharedCaller(Arc::new(Owner { queue, replies, pace, kernel })))
    }
}

impl<Request: Pod + Send, Reply: Pod + Send> SharedCaller<Request, Reply> {
    /// Sends a request when its turn has come, and waits for its reply.
    ///
    /// # Errors
    ///
    /// The kernel's fault, stop or end.
    pub fn call(&self, request: &Request) -> Result<Reply> {
        self.call_timeout(request, Wait::FOREVER)
    }

    /// As [`call`](Self::call), or [`Error::Timeout`]. A request that was not yet in the ring by then is
    /// never sent. Otherwise the handler may still run, but its reply is discarded.
    pub fn call_timeout(&self, request: &Request, wait: impl Into<Wait>) -> Result<Reply> {
        Ticket::new(&self.0, request)?.wait(wait.into())
    }

    /// As [`call`](Self::call). Dropping the future is the same as a [timeout](Self::call_timeout).
    pub async fn call_async(&self, request: &Request) -> Result<Reply> {
        let mut ticket = Ticket::new(&self.0, request)?;
        // Other tasks get their requests in before this one looks for its reply.
        if is_due_to_yield() || ticket.has_other_calls {
            yield_now().await;
        }
        let mut wait = Wait::BRIEF;
        future::poll_fn(|context| match ticket.wait(mem::replace(&mut wait, Wait::ONE_LOOK)) {
            Err(Error::Timeout { .. }) => ticket.sleep(context.waker()),
            outcome => Poll::Ready(outcome),
        })
        .await
    }

    /// The kernel at the other end.
    pub fn kernel(&self) -> &Kernel {
        &self.0.kernel
    }
}

impl<Request, Reply> Owner<Request, Reply> {
    /// Runs `step` under the mutex, and then wakes the wakers that it has made due.
    fn with_queue<R>(
        &self,
        step: impl FnOnce(&mut CallQueue<Request, Reply>, &mut Vec<Waker>) -> R,
    ) -> R {
        let mut due = Vec::new();
        let result = step(&mut lock(&self.queue), &mut due);
        due.into_iter().for_each(Waker::wake);
        result
    }
}

impl<'a, Request: Pod + Send, Reply: Pod + Send> Ticket<'a, Request, Reply> {
    fn new(owner: &'a Owner<Request, Reply>, request: &Request) -> Result<Self> {
        owner.kernel.check()?;
        let (ticket, advanced) = owner.with_queue(|queue, due| {
            let has_other_calls = queue.has_calls();
            let number = queue.add(*request);
            // Before anything is received, so that this call's own reply cannot be passed over.
            let position = queue.position();
            (
                Self { owner, number, position, has_other_calls, is_in_queue: true },
                queue.advance(due),
            )
        });
        advanced.map(|()| ticket)
    }

    #[inline]
    fn wait(&mut self, wait: Wait) -> Result<Reply> {
        let owner = self.owner;
        owner.kernel.wait(
            wait,
            &owner.pace,
            || Error::Empty,
            &mut 0,
            || {
                if owner.replies.is_cell_untouched(self.position) {
                    return Ok(None);
                }
                owner.with_queue(|queue, due| {
                    let advanced = queue.advance(due);
                    self.position = queue.position();
                    self.take(queue).or(advanced.err().map(Err)).transpose()
                })
            },
        )
    }

    /// Leaves `waker` with the call, unless that has ended.
    fn sleep(&mut self, waker: &Waker) -> Poll<Result<Reply>> {
        // Declared before the guard, so that a waker is never dropped while the mutex is held.
        let (owner, mut waker) = (self.owner, Some(waker.clone()));
        let mut queue = lock(&owner.queue);
        if let Some(outcome) = self.take(&mut queue) {
            return Poll::Ready(outcome);
        }
        queue.swap_waker(self.number, &mut waker);
        // A new watch, so that the watcher is as eager as it is for any new wait.
        let watch = Arc::new(Watch::new(&owner.queue, owner.replies.clone(), queue.position()));
        // If this fails, the other calls still depend on the old one.
        owner.kernel.watch(&watch, owner.pace)?;
        queue.watch = Some(watch);
        Poll::Pending
    }

    /// Takes the call out of the queue and returns its outcome, if it has ended.
    fn take(&mut self, queue: &mut CallQueue<Request, Reply>) -> Option<Result<Reply>> {
        queue.take_outcome(self.number).inspect(|_| self.is_in_queue = false)
    }
}

impl<Request, Reply> Drop for Ticket<'_, Request, Reply> {
    fn drop(&mut self) {
        if self.is_in_queue && self.owner.kernel.check_process().is_ok() {
            self.owner.with_queue(|queue, _| queue.remove(self.number));
        }
    }
}

impl<Request, Reply> Drop for Owner<Request, Reply> {
    fn drop(&mut self) {
        if self.kernel.check_process().is_ok() {
            self.with_queue(|queue, _| queue.caller.take());
        }
    }
}

impl<Request, Reply> Clone for SharedCaller<Request, Reply> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Request, Reply> fmt::Debug for SharedCaller<Request, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedCaller").field("kernel", &self.0.kernel).finish()
    }
}

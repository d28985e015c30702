//! One caller for many tasks and threads.
//!
//! Calls join one queue, and go into the ring in that order as it has room. Whoever finds a reply hands
//! it to its call and refills the ring: a task that is looking, a thread that waits, or the watcher. So
//! no call depends on another's future being polled.

use crate::driver::lock;
use crate::protocol::{Region, Ring};
use crate::resident::{Look, Waiting, is_due_to_yield, yield_now};
use crate::{Caller, Error, Kernel, Pace, Refused, Result, Wait};
use bytemuck::Pod;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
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

struct CallQueue<Request, Reply> {
    /// `None` once every clone has been dropped.
    caller: Option<Caller<Request, Reply>>,
    next_number: u64,
    /// The requests that wait for room, and the calls in the ring, by their numbers.
    unsent: BTreeMap<u64, Request>,
    sent: VecDeque<u64>,
    /// The calls that somebody waits for. The replies to others are discarded.
    calls: BTreeMap<u64, CallState<Reply>>,
    /// Keeps the watcher looking.
    watch: Option<Arc<Watch<Request, Reply>>>,
}

enum CallState<Reply> {
    Waiting(Option<Waker>),
    Ended(Result<Reply>),
}

/// What the watcher has of a queue.
struct Watch<Request, Reply> {
    queue: Weak<Mutex<CallQueue<Request, Reply>>>,
    replies: Ring<Region>,
    /// The position of the next reply, as of its last look. Only the watcher uses it.
    position: AtomicU64,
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
        let queue = CallQueue {
            caller: Some(self),
            next_number: 0,
            unsent: BTreeMap::new(),
            sent: VecDeque::new(),
            calls: BTreeMap::new(),
            watch: None,
        };
        Ok(SharedCaller(Arc::new(Owner {
            queue: Arc::new(Mutex::new(queue)),
            replies,
            pace,
            kernel,
        })))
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
            let (number, has_other_calls) = (queue.next_number, !queue.calls.is_empty());
            queue.next_number += 1;
            queue.unsent.insert(number, *request);
            queue.calls.insert(number, CallState::Waiting(None));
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
        let (owner, mut state) = (self.owner, CallState::Waiting(Some(waker.clone())));
        let mut queue = lock(&owner.queue);
        if let Some(outcome) = self.take(&mut queue) {
            return Poll::Ready(outcome);
        }
        // The waker that this replaces is dropped after the mutex is released.
        mem::swap(queue.calls.get_mut(&self.number).expect("it is in the queue"), &mut state);
        // A new watch, so that the watcher is as eager as it is for any new wait.
        let (replies, position) = (owner.replies.clone(), AtomicU64::new(queue.position()));
        let watch = Arc::new(Watch { queue: Arc::downgrade(&owner.queue), replies, position });
        // If this fails, the other calls still depend on the old one.
        owner.kernel.watch(&watch, owner.pace)?;
        queue.watch = Some(watch);
        Poll::Pending
    }
}

impl<Request, Reply> Ticket<'_, Request, Reply> {
    /// Takes the call out of the queue, if it has ended.
    fn take(&mut self, queue: &mut CallQueue<Request, Reply>) -> Option<Result<Reply>> {
        let has_ended = matches!(queue.calls.get(&self.number), Some(CallState::Ended(_)));
        match has_ended.then(|| self.leave(queue))?? {
            CallState::Ended(outcome) => Some(outcome),
            CallState::Waiting(_) => None,
        }
    }

    fn leave(&mut self, queue: &mut CallQueue<Request, Reply>) -> Option<CallState<Reply>> {
        self.is_in_queue = false;
        queue.unsent.remove(&self.number);
        let state = queue.calls.remove(&self.number);
        queue.watch.take_if(|_| queue.calls.is_empty());
        state
    }
}

impl<Request, Reply> Drop for Ticket<'_, Request, Reply> {
    fn drop(&mut self) {
        if self.is_in_queue && self.owner.kernel.check_process().is_ok() {
            self.owner.with_queue(|queue, _| self.leave(queue));
        }
    }
}

impl<Request: Pod, Reply: Pod> CallQueue<Request, Reply> {
    fn position(&self) -> u64 {
        self.caller.as_ref().map_or(0, |caller| caller.answered)
    }

    /// Hands out the replies that have come, and sends the requests that then fit.
    fn advance(&mut self, due: &mut Vec<Waker>) -> Result<()> {
        let Some(caller) = &mut self.caller else { return Ok(()) };
        while let Some(&number) = self.sent.front() {
            let reply = match caller.recv_timeout(Wait::ONE_LOOK) {
                Err(Error::Timeout { .. }) => break,
                reply => reply?,
            };
            self.sent.pop_front();
            self.calls.entry(number).and_modify(|call| call.end(Ok(reply), due));
        }
        while let Some(oldest) = self.unsent.first_entry() {
            match caller.send_timeout(oldest.get(), Wait::ONE_LOOK) {
                Err(Error::Full | Error::Timeout { .. }) => break,
                sent => sent?,
            }
            self.sent.push_back(oldest.remove_entry().0);
        }
        Ok(())
    }

    /// Wakes every call that sleeps, and with an `error` ends them.
    fn wake_all(&mut self, error: Option<Error>, due: &mut Vec<Waker>) {
        for call in self.calls.values_mut() {
            match (&mut *call, &error) {
                (CallState::Waiting(Some(_)), Some(error)) => call.end(Err(error.clone()), due),
                (CallState::Waiting(waker), None) => due.extend(waker.take()),
                _ => {}
            }
        }
    }
}

impl<Reply> CallState<Reply> {
    fn end(&mut self, outcome: Result<Reply>, due: &mut Vec<Waker>) {
        if let Self::Waiting(waker) = mem::replace(self, Self::Ended(outcome)) {
            due.extend(waker);
        }
    }
}

impl<Request: Pod + Send, Reply: Pod + Send> Waiting for Watch<Request, Reply> {
    fn look(&self, due: &mut Vec<Waker>) -> Look {
        if self.replies.is_cell_untouched(self.position.load(Relaxed)) {
            return Look::Nothing;
        }
        let Some(queue) = self.queue.upgrade() else { return Look::Done };
        let queue = &mut *lock(&queue);
        if let Err(error) = queue.advance(due) {
            queue.wake_all(Some(error), due);
            return Look::Done;
        }
        self.position.store(queue.position(), Relaxed);
        if queue.sent.is_empty() && queue.unsent.is_empty() { Look::Done } else { Look::Progress }
    }

    fn give_up(&self, error: Option<Error>, due: &mut Vec<Waker>) {
        if let Some(queue) = self.queue.upgrade() {
            let queue = &mut *lock(&queue);
            // The kernel may have answered between the last look and its end.
            let _ = queue.advance(due);
            queue.wake_all(error, due);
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

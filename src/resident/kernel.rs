//! Watching a kernel, waking it and ending it.

use super::launch::Plan;
use super::options::Lifetime;
use crate::driver::{Hold, Owner, lock};
use crate::memory::Pinned;
use crate::protocol::layout::LIFE_BYTES;
use crate::protocol::life::{self, Host};
use crate::protocol::{Region, Ring};
use crate::{Context, Error, Options, Result, State, Stream, Wait};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{fmt, mem};

/// A kernel that talks to the host, and the owner of its rings. Clones share it.
///
/// Every ring end has one, as `kernel()`. To run your own, make a `Kernel`, add rings to it, and
/// [`launch`](Self::launch) with their handles.
///
/// Dropping the last clone and end stops the kernel, waits for it to leave the GPU, and frees its
/// memory. If it has not left within two seconds, the memory is leaked instead.
///
/// ```
/// use pinring::{Grid, Options, Slots, ptx};
/// # use pinring::{Handle, loopback::{Block, Life, Loopback}};
/// # const MY_PTX: &str = ".version 6.3\n.entry count_to_three() {}";
/// # let count = |block: &mut Block, (life, out): (Life, Handle)| {
/// #     block.enter(life).unwrap();
/// #     (1..=3u32).for_each(|n| block.send(out, &[n], true).unwrap());
/// #     block.close(out);
/// # };
/// # let gpu = unsafe { Loopback::new().kernel("count_to_three", count) }.driver().context(0)?;
/// let function = gpu.link(&[ptx::LIBRARY, MY_PTX])?.function("count_to_three")?;
/// let kernel = gpu.kernel(Options::once())?;
/// let mut numbers = kernel.receiver::<u32>(Slots { count: 4, len: 1 })?;
/// // SAFETY: the kernel takes a `Life` and a ring of `u32` to the host, and uses nothing else.
/// unsafe { kernel.launch(&function, Grid::new(1, 1), (numbers.handle(),)) }?;
///
/// let mut sum = 0;
/// numbers.for_each(|message| sum += message[0])?;
/// assert_eq!(sum, 6);
/// # Ok::<(), pinring::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub stream: Stream,
    pub host: Host<Region>,
    /// The address of its descriptor in device memory.
    pub descriptor: u64,
    pub options: Options,
    /// Why it will do no more work, other than having been stopped.
    failure: OnceLock<Error>,
    born: Instant,
    /// Nanoseconds after `born`. Only spaces the queries out, so relaxed accesses suffice.
    next_query: AtomicU64,
    /// The launch mutex.
    inner: Mutex<Inner>,
}

/// What must outlive the kernel's last launch, in the order in which it is dropped.
#[derive(Default)]
pub(super) struct Inner {
    pub hold: Option<Hold>,
    /// The thread that is inside the launch, when launches block.
    pub launcher: Option<JoinHandle<Result<()>>>,
    pub plan: Option<Arc<Plan>>,
    /// The rings that a shutdown drains.
    pub inbound: Vec<Ring<Region>>,
    /// The buffer that a transfer is working on.
    lent: Option<Owner>,
    kept: Vec<Owner>,
}

/// The least time between two queries of the stream by waits and tries.
const QUERY_PERIOD: Duration = Duration::from_millis(1);
/// How long a drop waits for the kernel to leave.
const GRACE: Duration = Duration::from_secs(2);

impl Context {
    /// A kernel with no rings and no function yet. See [`Kernel`].
    pub fn kernel(&self, options: Options) -> Result<Kernel> {
        if options.kind == Lifetime::Resident && self.device().has_watchdog {
            let reason =
                "this GPU's display watchdog would kill an always-resident kernel; let it park";
            return Err(Error::Unsupported { reason });
        }
        let words = Pinned::new(self, LIFE_BYTES)?;
        let [idle, lease, timeout] = options.device_times();
        let descriptor = life::descriptor(words.address_in(self)?, idle, lease, timeout);
        let (descriptor, stream) = (self.buffer(&descriptor)?, self.stream()?);
        Ok(Kernel(Arc::new(Shared {
            stream,
            // SAFETY: the allocation is zeroed, and is kept below for as long as this is used.
            host: Host(unsafe { Region::new(words.start(), LIFE_BYTES) }),
            descriptor: descriptor.view().address(),
            options,
            failure: OnceLock::new(),
            born: Instant::now(),
            next_query: AtomicU64::new(0),
            inner: Mutex::new(Inner {
                kept: vec![Box::new((words, descriptor))],
                ..Inner::default()
            }),
        })))
    }
}

impl Kernel {
    /// Relaunches the kernel if it is parked, so that the next message does not have to wait for that.
    pub fn wake(&self) -> Result<()> {
        self.check()?;
        self.notify()
    }

    /// Tells the kernel to finish what has been sent and return, and does not wait for that. Sends
    /// fail with [`Error::Stopped`] from now on, and so do receives that find nothing.
    pub fn stop(&self) {
        if let Ok(_launch_mutex) = self.lock() {
            self.0.host.stop();
        }
    }

    /// Waits until the kernel is off the GPU with nothing left to do: it has returned, or parked.
    /// Returns its fault or refusal, if it had one.
    pub fn join(&self, wait: impl Into<Wait>) -> Result<()> {
        self.check_process()?;
        let mut kernel = State::Unlaunched;
        let outcome = wait.into().until(|| {
            let is_idle;
            (kernel, is_idle) = self.0.observe_and_let_go();
            match self.0.failure.get() {
                None | Some(Error::Exited) => {}
                Some(error) => return Some(Err(error.clone())),
            }
            if kernel == State::Parked && self.0.host.has_more() {
                return self.relaunch().err().map(Err);
            }
            is_idle.then_some(Ok(()))
        });
        outcome.unwrap_or(Err(Error::Timeout { kernel }))
    }

    /// Waits until the kernel has taken everything sent to it, stops it, and waits for its end. What
    /// it sent can still be read afterwards. A kernel whose outbound ring is full cannot go on, so
    /// have another thread read that ring, or empty it first.
    pub fn shutdown(&self, wait: impl Into<Wait>) -> Result<()> {
        let (wait, inbound) = (wait.into().started(), self.lock()?.inbound.clone());
        if self.0.host.is_stopped() {
            self.join(wait)?;
        }
        let is_drained = || {
            // In this order, since a ring that has been given up moves no more.
            if inbound.iter().any(|ring| ring.is_abandoned() && ring.has_backlog()) {
                return Err(Error::Disconnected);
            }
            Ok((!inbound.iter().any(Ring::has_backlog)).then_some(()))
        };
        self.wait(wait, || Error::Full, &mut 0, is_drained)?;
        self.stop();
        self.join(wait)
    }

    /// What it is doing now. In a forked child, [`State::Ended`].
    pub fn state(&self) -> State {
        self.lock().map_or(State::Ended, |inner| self.0.observe(inner).0)
    }

    /// How many times it has been launched.
    pub fn launches(&self) -> u64 {
        self.check_process().map_or(0, |()| self.0.host.epoch())
    }

    /// Keeps `owner` alive until the kernel is known to have ended: memory that it uses, say.
    pub fn keep(&self, owner: impl Send + Sync + 'static) {
        match self.lock() {
            Ok(mut inner) => inner.kept.push(Box::new(owner)),
            Err(_forked) => mem::forget(owner),
        }
    }

    /// The stream that it runs on. Make that wait for an event before [`launch`](Self::launch) to
    /// order the kernel after other work.
    pub fn stream(&self) -> &Stream {
        &self.0.stream
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.0.stream.context()
    }

    /// As [`keep`](Self::keep), in place of what was lent before, which the kernel must be done with.
    pub(crate) fn lend(&self, owner: Option<Owner>) -> Result<()> {
        let previous = mem::replace(&mut self.lock()?.lent, owner);
        drop(previous);
        Ok(())
    }

    /// Stops it, and says whether it is known to have left the GPU, as a drop does.
    pub(crate) fn end(&self) -> bool {
        self.stop();
        self.check_process().is_ok() && self.0.has_left()
    }

    /// Whether no other clone or end is left.
    pub(super) fn is_last_handle(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// Takes the launch mutex. In a forked child, a thread that no longer exists may hold it.
    pub(super) fn lock(&self) -> Result<MutexGuard<'_, Inner>> {
        self.check_process().map(|()| lock(&self.0.inner))
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.context().driver().check_process()
    }

    /// Fails if the kernel is known to take no more work.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.check_process()?;
        match self.0.failure.get() {
            Some(error) => Err(error.clone()),
            None if self.0.host.is_stopped() => Err(Error::Stopped),
            None => Ok(()),
        }
    }

    /// Follows every store that the kernel may be waiting for (PARK).
    #[inline]
    pub(crate) fn notify(&self) -> Result<()> {
        if self.0.host.needs_wake() { self.relaunch() } else { Ok(()) }
    }

    /// What a wait or try does when it finds nothing. Querying the stream finds faults, and is also
    /// the condition on which CUDA promises to start a kernel. Says whether the kernel had work of
    /// its own, and has been relaunched for that.
    pub(super) fn supervise(&self, now: Instant, may_query: bool) -> Result<bool> {
        let shared = &self.0;
        if let Some(refusal) = shared.host.refusal() {
            shared.fail(refusal);
        }
        let has_more = shared.host.has_more();
        if has_more {
            self.relaunch()?;
        }
        let nanos = || (now - shared.born).as_nanos() as u64;
        // Whoever holds the mutex is launching or querying, and may be held up by the driver.
        if may_query
            && nanos() >= shared.next_query.load(Relaxed)
            && let Ok(inner) = shared.inner.try_lock()
        {
            shared.next_query.store(nanos() + QUERY_PERIOD.as_nanos() as u64, Relaxed);
            shared.observe(inner);
        }
        self.check().map(|()| has_more)
    }

    /// The error of a wait whose time is up.
    #[cold]
    pub(super) fn timed_out(&self) -> Error {
        let kernel = self.glance();
        self.check().err().unwrap_or(Error::Timeout { kernel })
    }

    /// As [`state`](Self::state), but never waits for the mutex.
    fn glance(&self) -> State {
        match self.check_process().map(|()| self.0.inner.try_lock()) {
            Ok(Ok(inner)) => self.0.observe(inner).0,
            Ok(Err(_busy)) => self.0.host.state(false),
            Err(_forked) => State::Ended,
        }
    }
}

impl Shared {
    /// Records why the kernel will do no more work. The first reason stands.
    pub fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
    }

    pub fn fault(&self, cause: Error) {
        self.fail(Error::Fault { cause: Box::new(cause) });
    }

    /// Asks the driver: the kernel's state, and whether it is known to be off the GPU.
    fn observe(&self, mut inner: MutexGuard<'_, Inner>) -> (State, bool) {
        if inner.plan.is_none() {
            return (State::Unlaunched, true);
        }
        let launched = inner.launcher.take_if(|thread| thread.is_finished()).map(JoinHandle::join);
        if let Some(outcome) = launched {
            inner.hold.iter().for_each(|hold| hold.launched_on(&self.stream));
            if let Ok(Err(cause)) = outcome {
                self.fault(cause);
            }
        }
        let is_idle = inner.launcher.is_none()
            && self.stream.is_done().unwrap_or_else(|cause| {
                let has_ended = cause.has_killed_context();
                self.fault(cause);
                has_ended
            });
        let state = self.host.state(is_idle);
        if let Some(refusal) = self.host.refusal() {
            self.fail(refusal);
        } else if state == State::Ended && !self.host.is_stopped() {
            self.fail(Error::Exited);
        }
        let has_faulted = matches!(self.failure.get(), Some(Error::Fault { .. }));
        (if has_faulted { State::Faulted } else { state }, is_idle)
    }

    /// As `observe`, and makes the frees that were put off if the kernel has gone. Those wait for
    /// every other kernel, so no send or receive does this.
    fn observe_and_let_go(&self) -> (State, bool) {
        let (state, is_idle) = self.observe(lock(&self.inner));
        // An unlaunched kernel is idle too, and may have been launched since.
        let hold = lock(&self.inner).hold.take_if(|_| is_idle && state != State::Unlaunched);
        drop(hold);
        (state, is_idle)
    }

    /// Says whether a kernel that has been stopped is known to have left the GPU in time.
    fn has_left(&self) -> bool {
        Wait::from(GRACE).until(|| self.observe_and_let_go().1.then_some(())).is_some()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let is_own = self.stream.context().driver().check_process().is_ok();
        if is_own {
            self.host.stop();
        }
        if !(is_own && self.has_left()) {
            mem::forget(mem::take(&mut self.inner));
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Kernel");
        fields.field("state", &self.glance()).field("launches", &self.launches());
        if let Err(error) = self.check() {
            fields.field("error", &error);
        }
        fields.finish()
    }
}

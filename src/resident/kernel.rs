//! The handle that owns a kernel's rings, wakes it and ends it.

use super::options::Lifetime;
use super::roster::Roster;
use super::runner::Runner;
use super::shared::{Handles, Inner, Shared};
use crate::driver::{Owner, lock};
use crate::memory::{Pinned, User};
use crate::protocol::launches::Supervisor;
use crate::protocol::layout::LIFE_BYTES;
use crate::protocol::{Region, Ring, life};
use crate::{Context, Error, Options, Pace, Result, State, Stream, Wait};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;
use std::{fmt, mem};

/// A kernel that talks to the host, and the owner of its rings. Clones share it.
///
/// Every ring end has one, as `kernel()`. To run your own, make a `Kernel`, add rings to it, and
/// [`launch`](Self::launch) with their handles.
///
/// Dropping the last clone and end stops the kernel, waits for it to leave the GPU, and frees its
/// memory. If it has not left within two seconds, the drop returns, and a thread frees the memory
/// once it has.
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
pub struct Kernel(pub(super) Arc<Handles>);

/// Fails once a wait is wanted no longer.
pub(super) type CheckWanted<'a> = &'a dyn Fn() -> Result<()>;

impl Context {
    /// A kernel with no rings and no function yet. See [`Kernel`].
    pub fn kernel(&self, options: Options) -> Result<Kernel> {
        if options.kind == Lifetime::Resident && self.device().has_watchdog {
            let reason =
                "this GPU's display watchdog would kill an always-resident kernel; let it park";
            return Err(Error::Unsupported { reason });
        }
        let words = Pinned::new(self, LIFE_BYTES, User::Ring)?;
        let [idle, lease, timeout] = options.times_on(self.device());
        let descriptor = life::descriptor(words.address_in(self)?, idle, lease, timeout);
        let descriptor = self.buffer_for(User::Ring, &descriptor)?;
        let (stream, parks) =
            (self.stream_with(options.priority())?, options.kind == Lifetime::Parking);
        // SAFETY: the allocation is zeroed, and is kept below for as long as the supervisor.
        let supervisor = Supervisor::new(unsafe { Region::new(words.start(), LIFE_BYTES) }, parks);
        let shared = Arc::new_cyclic(|shared| Shared {
            stream,
            descriptor: descriptor.view().address(),
            options,
            born: Instant::now(),
            next_query: AtomicU64::new(0),
            inner: Mutex::new(Inner {
                _gate_entry: parks.then(|| self.add_parkable(shared.clone())),
                kept: vec![Box::new((words, descriptor))],
                ..Inner::default()
            }),
            supervisor,
            #[cfg(feature = "async")]
            awaited: std::sync::OnceLock::new(),
        });
        if parks {
            Roster::of(self).add(&shared);
        }
        Ok(Kernel(Arc::new(Handles::new(shared))))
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
        if self.check_process().is_err() {
            return;
        }
        #[cfg(feature = "async")]
        if let Some(awaited) = self.0.awaited.get() {
            return awaited.stop(&self.0);
        }
        self.0.stop();
    }

    /// Waits until the kernel is off the GPU with nothing left to do: it has returned, or parked.
    /// What it printed has then appeared.
    ///
    /// # Errors
    ///
    /// Its fault or refusal, if it had one. [`Error::Exited`] if it returned with messages unread,
    /// unless it did so because its own reader had gone.
    pub fn join(&self, wait: impl Into<Wait>) -> Result<()> {
        self.join_while(wait.into(), &|| Ok(()))
    }

    /// As [`join`](Self::join), but also ends with the first error of `check_wanted`.
    pub(super) fn join_while(&self, wait: Wait, check_wanted: CheckWanted<'_>) -> Result<()> {
        self.check_process()?;
        let (supervisor, mut kernel) = (&self.0.supervisor, State::Unlaunched);
        let mut has_joined = || {
            check_wanted()?;
            let has_left;
            (kernel, has_left) = self.0.observe_and_free();
            let launches = &mut self.lock()?.launches;
            // Another thread may have launched it again, and this must not wait for that launch.
            let is_gone = has_left && supervisor.is_gone();
            let flushed = launches.queue.as_mut().filter(|_| is_gone).map(Runner::flush_output);
            if let Some(error) = supervisor.failure().filter(|&error| *error != Error::Exited) {
                return Err(error.clone());
            }
            if kernel == State::Parked && supervisor.host.has_more() {
                return supervisor.wake(launches).map(|()| false);
            }
            flushed.transpose().map(|_| has_left)
        };
        let outcome = wait.until(|| match has_joined() {
            Ok(true) => Some(self.lock().and_then(|inner| self.check_read(&inner.inbound))),
            Ok(false) => self
                .lock()
                .and_then(|mut inner| inner.launch_owed_and_check(supervisor))
                .err()
                .map(Err),
            Err(error) => Some(Err(error)),
        });
        outcome.unwrap_or(Err(Error::Timeout { kernel }))
    }

    /// Waits until the kernel has taken everything sent to it, stops it, and waits for its end. What
    /// it sent can still be read afterwards. A kernel whose outbound ring is full cannot go on, so
    /// have another thread read that ring, or empty it first.
    pub fn shutdown(&self, wait: impl Into<Wait>) -> Result<()> {
        self.shutdown_while(wait.into(), &|| Ok(()))
    }

    /// As [`shutdown`](Self::shutdown), but also ends with the first error of `check_wanted`.
    pub(super) fn shutdown_while(&self, wait: Wait, check_wanted: CheckWanted<'_>) -> Result<()> {
        let (wait, inbound) = (wait.started(), self.lock()?.inbound.clone());
        if self.0.supervisor.host.is_stopped() {
            self.join_while(wait, check_wanted)?;
        }
        let is_drained = || {
            // In this order, since a ring that has been given up moves no more.
            if inbound.iter().any(|ring| ring.is_abandoned() && ring.has_backlog()) {
                return Err(Error::Disconnected);
            }
            // And in this, so that a shutdown that is given up with messages unread stops nothing.
            let has_backlog = inbound.iter().any(Ring::has_backlog);
            check_wanted().map(|()| (!has_backlog).then_some(()))
        };
        self.wait(wait, &Pace::new(), || Error::Full, &mut 0, is_drained)?;
        self.stop();
        self.join_while(wait, check_wanted)
    }

    /// What it is doing now. In a forked child, [`State::Ended`].
    pub fn state(&self) -> State {
        self.lock()
            .map_or(State::Ended, |mut inner| self.0.supervisor.observe(&mut inner.launches).0)
    }

    /// How many times it has been launched.
    pub fn launches(&self) -> u64 {
        self.check_process().map_or(0, |()| self.0.supervisor.host.epoch())
    }

    /// Keeps `owner` alive until the kernel is known to have ended: memory that it uses, say.
    pub fn keep(&self, owner: impl Send + Sync + 'static) {
        match self.lock() {
            Ok(mut inner) => inner.kept.push(Box::new(owner)),
            Err(_forked) => mem::forget(owner),
        }
    }

    /// The stream that it runs on. Make that wait for an event before [`launch`](Self::launch) to
    /// order the kernel after other work. A parking kernel's stream can be idle between two launches
    /// with messages unread, so wait for those with [`join`](Self::join).
    pub fn stream(&self) -> &Stream {
        &self.0.stream
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        self.0.stream.context()
    }

    /// As [`keep`](Self::keep), in place of what was lent before, which the kernel must be done with.
    pub(crate) fn lend(&self, owner: Option<Owner>) -> Result<()> {
        let previous = mem::replace(&mut self.lock()?.lent, owner);
        drop(previous);
        Ok(())
    }

    /// The position that its rings start at.
    pub(crate) fn first_position(&self) -> u64 {
        self.0.options.first_position
    }

    /// Fails unless its threads can wait for the host's answers: it stays, and its waits have an end.
    pub(crate) fn check_may_call_host(&self) -> Result<()> {
        let options = self.0.options;
        let [.., timeout] = options.times_on(self.context().device());
        let reason = if options.kind == Lifetime::Parking {
            "a kernel that calls the host cannot park; use `Options::once` or `Options::resident`"
        } else if timeout >= life::NEVER {
            "a kernel that calls the host needs a limit for its waits; set `Options::timeout`"
        } else {
            return Ok(());
        };
        Err(Error::Unsupported { reason })
    }

    /// Has [`shutdown`](Self::shutdown) wait until `ring` is empty.
    pub(crate) fn drain_at_shutdown(&self, ring: Ring<Region>) -> Result<()> {
        self.lock().map(|mut inner| inner.inbound.push(ring))
    }

    /// Stops it, and says whether it is known to have left the GPU, as a drop does.
    pub(crate) fn end(&self) -> bool {
        self.check_process().is_ok() && self.0.end()
    }

    /// Whether no other clone or end is left.
    pub(crate) fn is_last_handle(&self) -> bool {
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
        self.0.supervisor.check()
    }

    /// Fails if the kernel is known to have returned with messages in one of `rings`.
    pub(crate) fn check_read(&self, rings: &[Ring<Region>]) -> Result<()> {
        let has_exited = self.0.supervisor.failure() == Some(&Error::Exited);
        let is_unread = |ring: &Ring<Region>| ring.has_backlog() && !ring.is_abandoned();
        if has_exited && rings.iter().any(is_unread) { Err(Error::Exited) } else { Ok(()) }
    }

    /// Follows every store that the kernel may be waiting for (PARK).
    #[inline]
    pub(crate) fn notify(&self) -> Result<()> {
        if self.0.supervisor.host.needs_wake() { self.relaunch() } else { Ok(()) }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Kernel");
        fields.field("state", &self.try_state()).field("launches", &self.launches());
        if let Err(error) = self.check() {
            fields.field("error", &error);
        }
        fields.finish()
    }
}

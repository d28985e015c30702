//! The handle that owns a kernel's rings, wakes it and ends it.

use super::launch::Plan;
use super::options::Lifetime;
use crate::driver::{Hold, Owner, lock};
use crate::memory::Pinned;
use crate::protocol::layout::LIFE_BYTES;
use crate::protocol::life::{self, Host};
use crate::protocol::{Region, Ring};
use crate::{Context, Error, Options, Result, State, Stream, Wait};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;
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
    pub failure: OnceLock<Error>,
    pub born: Instant,
    /// Nanoseconds after `born`. Only spaces the queries out, so relaxed accesses suffice.
    pub next_query: AtomicU64,
    /// The launch mutex.
    pub inner: Mutex<Inner>,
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

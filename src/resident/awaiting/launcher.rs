//! Relaunching a kernel that futures wait for, off their executors' threads.

use super::watcher::{Waiting, Watcher, spawn};
use crate::driver::lock;
use crate::resident::roster::{Roster, launch_each};
use crate::resident::shared::Shared;
use crate::sys::CUcontext;
use crate::{Kernel, Pace, Result};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, TryLockError, Weak, mpsc};
use std::thread;

/// The channel to the thread that makes those launches for a context and its green contexts. The
/// thread ends when this is dropped.
///
/// A free in the context holds the thread up, and may itself wait for a kernel that waits for some
/// future. If the watcher made the launches, that future would never be woken. If contexts shared a
/// thread, a free in one would stall the others.
type Launcher = mpsc::Sender<Weak<Shared>>;

/// The launchers of one driver, by family of contexts.
#[derive(Default)]
pub(in crate::resident) struct Launchers(Mutex<HashMap<CUcontext, Weak<Launcher>>>);

impl Launchers {
    /// The launcher of `family`, which is started if there is none.
    fn of(&self, family: CUcontext) -> Result<Arc<Launcher>> {
        let mut all = lock(&self.0);
        all.retain(|_, launcher| launcher.strong_count() > 0);
        if let Some(launcher) = all.get(&family).and_then(Weak::upgrade) {
            return Ok(launcher);
        }
        let (launcher, owed) = mpsc::channel();
        let launcher = spawn("pinring wakes", || launch_each(owed)).map(|_| Arc::new(launcher))?;
        all.insert(family, Arc::downgrade(&launcher));
        Ok(launcher)
    }
}

/// What a kernel has from the first time that it is awaited.
pub(in crate::resident) struct Awaited {
    watcher: &'static Watcher,
    launcher: Arc<Launcher>,
    kernel: Weak<Shared>,
}

impl Awaited {
    /// Sets it up on first use, which may start the watcher and the launcher.
    #[inline]
    pub fn of(kernel: &Kernel) -> Result<&Self> {
        kernel.check_process()?;
        if let Some(awaited) = kernel.0.awaited.get() {
            return Ok(awaited);
        }
        let (watcher, context) = (Watcher::get()?, kernel.context());
        let launcher = Roster::of(context).launchers.of(context.family())?;
        Ok(kernel.0.awaited.get_or_init(|| Self {
            watcher,
            launcher,
            kernel: kernel.0.downgrade(),
        }))
    }

    /// Has the watcher poll `waiting`, and supervise the kernel meanwhile.
    pub fn watch(&self, waiting: Weak<dyn Waiting>, pace: Pace) {
        self.watcher.watch(waiting, Some(self.kernel.clone()), pace);
    }

    /// Promises a parked kernel its next launch, and leaves that to the launcher. The promise is made
    /// here so that a stop or a join that follows finds it.
    pub fn relaunch(&self, shared: &Shared) -> Result<()> {
        // This must not block on the mutex. It is held for long only across a launch, and by then
        // `needs_wake` is false, so the loop is short.
        while shared.supervisor.host.needs_wake() {
            let mut inner = match shared.inner.try_lock() {
                Ok(inner) => inner,
                Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => {
                    thread::yield_now();
                    continue;
                }
            };
            if shared.supervisor.promise_if_parked(&mut inner.launches)? {
                drop(inner);
                self.launch_owed();
            }
            break;
        }
        Ok(())
    }

    /// Stops a kernel without its mutex, which a launch may hold for long. A join takes the mutex next,
    /// so it still finds every launch that was promised before the stop.
    pub fn stop(&self, shared: &Shared) {
        shared.supervisor.host.stop();
        self.launch_owed();
    }

    fn launch_owed(&self) {
        self.launcher.send(self.kernel.clone()).expect("a launcher outlives its senders");
    }
}

//! Keeping the parking kernels off the GPU for a while.

use super::Wait;
use super::roster::Roster;
use super::shared::Shared;
use crate::driver::lock;
use crate::{Context, Result};
use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

thread_local! {
    /// Inside `while_parked`, the *keeper*: the thread that called it. A thread that works for a
    /// future inherits the keeper of the thread that polled the future.
    pub(super) static KEEPER: Cell<Option<ThreadId>> = const { Cell::new(None) };
}

impl Context {
    /// Runs `work` with this context's parking kernels off the GPU, so that its frees, module loads
    /// and synchronisations wait for no lease, and its kernels have the whole GPU.
    ///
    /// The kernels are asked to leave, and each finishes the message in hand. Their rings still take
    /// messages, which are handled afterwards. A kernel that is made or stopped meanwhile does run,
    /// but leaves as soon as it is out of work. Another thread's launch of a kernel that does not
    /// park waits until `work` has returned.
    ///
    /// ```
    /// # let gpu = pinring::loopback::context();
    /// let (mut sender, mut receiver) = gpu.echo::<u32>(pinring::Slots { count: 4, len: 1 })?;
    /// gpu.while_parked(|| {
    ///     // Call the other library here.
    ///     sender.send(&[7])
    /// })??;
    /// assert_eq!(*receiver.recv()?, [7]);
    /// # Ok::<(), pinring::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`](crate::Error::WouldDeadlock) beside a kernel that does not park, in
    /// which case `work` does not run. A wait inside `work` for a kernel that is kept off gives the
    /// same.
    pub fn while_parked<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        self.if_gate_open(|| {
            let mut kernels = Roster::of(self).kernels();
            let is_own = |kernel: Arc<Shared>| kernel.stream.context().family() == self.family();
            kernels.retain(|kernel| kernel.upgrade().is_some_and(is_own));
            let kept_off = KeptOff::new(kernels);
            for kernel in &kept_off.kernels {
                let has_left = || kernel.upgrade().map_or(Ok(true), |kernel| kernel.is_off_gpu());
                Wait::FOREVER
                    .until(|| has_left().map(|yes| yes.then_some(())).transpose())
                    .transpose()?;
            }
            Ok(work())
        })
    }
}

/// Kernels whose launches are put off until this is dropped, on the thread that made it.
struct KeptOff {
    kernels: Vec<Weak<Shared>>,
    outer_keeper: Option<ThreadId>,
}

impl KeptOff {
    fn new(kernels: Vec<Weak<Shared>>) -> Self {
        for kernel in kernels.iter().filter_map(Weak::upgrade) {
            let mut inner = lock(&kernel.inner);
            inner.kept_off_by.push(thread::current().id());
            kernel.supervisor.keep_off(&mut inner.launches, true);
        }
        Self { kernels, outer_keeper: KEEPER.replace(Some(thread::current().id())) }
    }
}

impl Drop for KeptOff {
    fn drop(&mut self) {
        KEEPER.set(self.outer_keeper);
        let kernels = self.kernels.iter().filter_map(Weak::upgrade);
        for kernel in
            kernels.filter(|kernel| kernel.stream.context().driver().check_process().is_ok())
        {
            let inner = &mut *lock(&kernel.inner);
            let own = inner.kept_off_by.iter().position(|&keeper| keeper == thread::current().id());
            own.map(|index| inner.kept_off_by.swap_remove(index));
            kernel.supervisor.keep_off(&mut inner.launches, !inner.kept_off_by.is_empty());
        }
    }
}

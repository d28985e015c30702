//! Asking the driver what has become of a kernel.

use super::kernel::{Inner, Shared};
use crate::driver::lock;
use crate::{Error, Kernel, Result, State, Wait};
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// The least time between two queries of the stream by waits and tries.
const QUERY_PERIOD: Duration = Duration::from_millis(1);
/// How long a drop waits for the kernel to leave.
const GRACE: Duration = Duration::from_secs(2);

impl Kernel {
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
    pub(super) fn glance(&self) -> State {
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
    pub fn observe(&self, mut inner: MutexGuard<'_, Inner>) -> (State, bool) {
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
    pub fn observe_and_let_go(&self) -> (State, bool) {
        let (state, is_idle) = self.observe(lock(&self.inner));
        // An unlaunched kernel is idle too, and may have been launched since.
        let hold = lock(&self.inner).hold.take_if(|_| is_idle && state != State::Unlaunched);
        drop(hold);
        (state, is_idle)
    }

    /// Says whether a kernel that has been stopped is known to have left the GPU in time.
    pub fn has_left(&self) -> bool {
        Wait::from(GRACE).until(|| self.observe_and_let_go().1.then_some(())).is_some()
    }
}

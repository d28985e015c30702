//! Waiting for a kernel: keeping it going, and finding that it cannot go on.

use super::keeping_off::KEEPER;
use super::shared::Shared;
use crate::{Error, Kernel, Pace, Result, State, Wait};
use std::hint;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The least time between two queries of the stream by waits and tries.
const QUERY_PERIOD: Duration = Duration::from_millis(1);
/// How long a wait goes before its first query, whatever its pace.
pub(super) const FIRST_QUERY: Duration = Duration::from_micros(200);
/// The most that a wait counts as having lasted while its kernel has work of its own.
const MOST_TIME_WAITED: Duration = Duration::from_millis(2);

/// Moves a wait's start up. A kernel with work of its own stands still while its waiter sleeps, so
/// the sleeps must stay short.
pub(super) fn cap_time_waited(start: &mut Instant, now: Instant) {
    *start = now.checked_sub(MOST_TIME_WAITED).map_or(*start, |recent| recent.max(*start));
}

impl Kernel {
    /// Polls until there is something, the time is up, or the kernel can no longer help. `try_error` is
    /// the error of a try, and `waits` is raised if the first poll finds nothing.
    #[inline]
    pub(crate) fn wait<R>(
        &self,
        wait: Wait,
        pace: &Pace,
        try_error: fn() -> Error,
        waits: &mut u64,
        mut poll: impl FnMut() -> Result<Option<R>>,
    ) -> Result<R> {
        self.check_process()?;
        if let Some(found) = poll()? {
            return Ok(found);
        }
        *waits += 1;
        #[cfg(feature = "async")]
        if let Some(spin) = wait.brief() {
            return self.look_briefly(spin, poll);
        }
        let (wait, mut start) = (wait.started(), Instant::now());
        let (is_try, mut now) = (wait.is_try(), start);
        let error = loop {
            // A short wait makes no driver call.
            match self.0.supervise(now, is_try, is_try || now - start >= FIRST_QUERY) {
                Err(error) => break error,
                Ok(true) => cap_time_waited(&mut start, now),
                Ok(false) => {}
            }
            if is_try {
                break try_error();
            } else if wait.is_over(now) {
                break self.timed_out();
            }
            for _ in 0..wait.pause(pace, start, now) {
                if let Some(found) = poll()? {
                    return Ok(found);
                }
            }
            // Once a burst: a pause after every poll adds 50 ns to a round trip.
            hint::spin_loop();
            now = Instant::now();
        };
        // The kernel may have published between the last poll and its end.
        poll()?.ok_or(error)
    }

    /// A future's look. The watcher does the querying.
    #[cfg(feature = "async")]
    #[inline]
    fn look_briefly<R>(
        &self,
        spin: Duration,
        mut poll: impl FnMut() -> Result<Option<R>>,
    ) -> Result<R> {
        let start = (!spin.is_zero()).then(Instant::now);
        while start.is_some_and(|start| start.elapsed() < spin) {
            if let Some(found) = (0..8).find_map(|_| poll().transpose()) {
                return found;
            }
        }
        match self.0.supervisor.check() {
            Ok(()) => Err(Error::Timeout { kernel: State::Running }),
            // The kernel may have published between the last poll and its end.
            Err(error) => poll()?.ok_or(error),
        }
    }

    /// The error of a wait whose time is up.
    #[cold]
    fn timed_out(&self) -> Error {
        let kernel = self.try_state();
        self.check().err().unwrap_or(Error::Timeout { kernel })
    }

    /// As [`state`](Self::state), but never waits for the mutex.
    pub(crate) fn try_state(&self) -> State {
        match self.check_process().map(|()| self.0.inner.try_lock()) {
            Ok(Ok(mut inner)) => self.0.supervisor.observe(&mut inner.launches).0,
            Ok(Err(_busy)) => self.0.supervisor.state(false),
            Err(_forked) => State::Ended,
        }
    }

    /// Whether any thread keeps the kernel off the GPU.
    pub(crate) fn is_kept_off(&self) -> bool {
        self.lock().is_ok_and(|inner| !inner.kept_off_by.is_empty())
    }

    /// Fails if this thread keeps the kernel off the GPU.
    pub(crate) fn check_not_kept_off(&self) -> Result<()> {
        self.lock()?.check_not_kept_off_by(KEEPER.get())
    }
}

impl Shared {
    /// Whether no wait has queried its stream for ten times the usual period.
    #[cfg(feature = "async")]
    pub fn is_query_overdue(&self, now: Instant) -> bool {
        now - self.born >= Duration::from_nanos(self.next_query.load(Relaxed)) + 10 * QUERY_PERIOD
    }

    /// What a wait or try does when it finds nothing. Querying the stream finds faults, and is also
    /// the condition on which CUDA promises to start a kernel. Says whether the kernel had work of
    /// its own, and has been relaunched for that.
    pub fn supervise(&self, now: Instant, is_try: bool, may_query: bool) -> Result<bool> {
        let supervisor = &self.supervisor;
        supervisor.note_refusal();
        let has_more = supervisor.host.has_more();
        if has_more {
            self.relaunch()?;
        }
        let nanos = || (now - self.born).as_nanos() as u64;
        // Whoever holds the mutex is launching or querying, and may be held up by the driver.
        if may_query
            && nanos() >= self.next_query.load(Relaxed)
            && let Ok(mut inner) = self.inner.try_lock()
        {
            self.next_query.store(nanos() + QUERY_PERIOD.as_nanos() as u64, Relaxed);
            supervisor.observe(&mut inner.launches);
            if is_try { inner.check_queries() } else { inner.launch_owed_and_check(supervisor) }?;
        }
        supervisor.check().map(|()| has_more)
    }
}

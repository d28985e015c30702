//! Ordering a transfer after other GPU work.

use crate::driver::Outcome;
use crate::memory::DeviceMemory;
use crate::{Event, Result};
use std::mem;
use std::sync::Arc;

/// The end of other GPU work. Dropping it waits for that work, if it is known to use a buffer.
pub(super) struct Prerequisite {
    event: Arc<Event>,
    /// Present until the work is known to have ended.
    memory: Option<Arc<DeviceMemory>>,
}

impl Prerequisite {
    pub fn new(event: Event, memory: Option<Arc<DeviceMemory>>) -> Self {
        Self { event: Arc::new(event), memory }
    }

    pub fn synchronize(&mut self) -> Result<()> {
        self.event.synchronize().map(|()| self.memory = None)
    }

    fn is_done(&mut self) -> Result<bool> {
        let is_done = self.event.is_done()?;
        self.memory.take_if(|_| is_done);
        Ok(is_done)
    }
}

impl Drop for Prerequisite {
    fn drop(&mut self) {
        if self.memory.is_some() && matches!(self.event.settle(), Outcome::Unknown(_)) {
            mem::forget(self.memory.take());
        }
    }
}

/// Work that a transfer has to wait for. A built-in kernel waits only for the host, so the host
/// holds the slots back.
#[derive(Default)]
pub(super) struct Prerequisites(Vec<Prerequisite>);

impl Prerequisites {
    pub fn add(&mut self, work: Prerequisite) {
        self.0.push(work);
    }

    pub fn synchronize(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(Prerequisite::synchronize)
    }

    /// Holds when the work that [`are_done`](Self::are_done) stopped at has ended, if there is any.
    #[cfg(feature = "async")]
    pub fn probe(&self) -> Option<crate::resident::Probe> {
        let event = Arc::downgrade(&self.0.last()?.event);
        Some(Box::new(move || event.upgrade().is_none_or(|event| event.is_done() != Ok(false))))
    }

    #[inline]
    pub fn are_done(&mut self) -> Result<bool> {
        while let Some(work) = self.0.last_mut() {
            if !work.is_done()? {
                return Ok(false);
            }
            self.0.pop();
        }
        Ok(true)
    }
}

//! GPU work that owns its memory.

use super::stable_box::StableBox;
use crate::driver::Outcome;
use crate::{Event, Refused, Result, Scope, Stream};
use std::fmt;
use std::mem::ManuallyDrop;

/// Queued GPU work, and `M`, the memory that it uses, which comes back when the work has ended.
///
/// Dropping it waits. Forgetting it leaks the memory, which is harmless to the work.
///
/// ```
/// # let gpu = pinring::loopback::context();
/// let memory = (gpu.buffer(&[4u8, 5, 6])?, gpu.mapped::<u8>(3)?);
/// let pending = gpu.stream()?.submit(memory, |scope, (device, host)| {
///     scope.lend(device)?.copy_to(host)
/// })?;
/// // The host is free to do other things here.
/// let (_device, host) = pending.wait()?;
/// assert_eq!(host[..], [4, 5, 6]);
/// # Ok::<(), pinring::Error>(())
/// ```
#[must_use = "dropping it waits for the work"]
pub struct Pending<M> {
    end: Event,
    /// `None` once it has been waited for.
    memory: Option<StableBox<M>>,
}

impl Stream {
    /// Moves `memory` into the work that `queue` puts on the stream, and returns without waiting.
    ///
    /// `memory` is anything that owns buffers: one, a tuple, a struct, an `Arc`. If `queue` fails
    /// or panics, this waits as [`scope`](Self::scope) does.
    ///
    /// # Errors
    ///
    /// The error of `queue`, or [`Error::Driver`](crate::Error::Driver) if the end of the work
    /// cannot be recorded. Either comes with `memory`, after the work queued so far has ended.
    pub fn submit<M: 'static>(
        &self,
        memory: M,
        queue: impl for<'scope> FnOnce(&'scope Scope<'scope, 'static>, &'scope mut M) -> Result<()>,
    ) -> Result<Pending<M>, Refused<M>> {
        let memory = StableBox::new(memory);
        let end = self.enter(|scope| {
            // SAFETY: the value stays put and untouched until the work has ended, or for ever.
            queue(scope, unsafe { &mut *memory.as_ptr() })?;
            self.record()
        });
        match end {
            Ok(end) => Ok(Pending { end, memory: Some(memory) }),
            Err(error) => Err(Refused { error, value: memory.into_inner() }),
        }
    }
}

impl<M> Pending<M> {
    /// The end of the work, to poll or for another stream to [wait for](Stream::wait_for).
    pub fn event(&self) -> &Event {
        &self.end
    }

    /// Waits for the work, and gives the memory back.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`](crate::Error::Driver) if the wait fails or a kernel has faulted. The error
    /// comes with the memory, unless the work may still be running; then the memory is leaked.
    pub fn wait(mut self) -> Result<M, Refused<Option<M>>> {
        self.finish()
    }

    fn finish(&mut self) -> Result<M, Refused<Option<M>>> {
        let memory = ManuallyDrop::new(self.memory.take().expect("it is waited for once"));
        let take = || ManuallyDrop::into_inner(memory).into_inner();
        match self.end.settle() {
            Outcome::Ended(Ok(())) => Ok(take()),
            Outcome::Ended(Err(error)) => Err(Refused { error, value: Some(take()) }),
            Outcome::Unknown(error) => Err(Refused { error, value: None }),
        }
    }
}

impl<M> Drop for Pending<M> {
    fn drop(&mut self) {
        if self.memory.is_some() {
            let _ = self.finish();
        }
    }
}

impl<M> fmt::Debug for Pending<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("end", &self.end).finish_non_exhaustive()
    }
}

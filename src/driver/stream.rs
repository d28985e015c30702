//! Streams and events.

use super::{Owner, lock, work_end::WorkEnd};
use crate::sys::{self, Api, CUevent, CUresult, CUstream};
use crate::{Context, Result};
use std::sync::Arc;
use std::{fmt, mem};

/// A queue of GPU work that runs in order. Clones share it.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    context: Context,
    raw: CUstream,
    /// Present when the stream is somebody else's to destroy.
    owner: Option<Owner>,
    work_end: WorkEnd,
}

/// Whose blocks the GPU starts first when it has room.
#[derive(Clone, Copy)]
pub(crate) enum Priority {
    Normal,
    Highest,
}

/// A point in a [`Stream`], which is done when the work before it is.
#[derive(Debug)]
pub struct Event {
    context: Context,
    raw: CUevent,
}

impl Context {
    /// A new stream, which does not wait for the default one.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`](crate::Error::WouldDeadlock) if a kernel that does not park is
    /// running, and 128 streams that were made beside it are still alive. Each
    /// [`Kernel`](crate::Kernel) has one.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(Priority::Normal)
    }

    pub(crate) fn stream_with(&self, priority: Priority) -> Result<Stream> {
        Ok(self.wrap_stream(self.raw_stream(priority)?, None))
    }

    /// Uses a stream that another library made, and keeps `owner` until the last clone is gone.
    ///
    /// # Safety
    ///
    /// `raw` is a stream of this context (null for its default stream), and stays valid for as long
    /// as `owner` lives. It is not the per-thread stream, and is not being captured into a graph.
    pub unsafe fn adopt_stream(&self, raw: CUstream, owner: impl Send + Sync + 'static) -> Stream {
        self.wrap_stream(raw, Some(Box::new(owner)))
    }

    fn wrap_stream(&self, raw: CUstream, owner: Option<Owner>) -> Stream {
        Stream(Arc::new(Shared { context: self.clone(), raw, owner, work_end: WorkEnd::new(raw) }))
    }

    /// The stream for the crate's own short copies.
    pub(crate) fn copy_stream(&self) -> Result<Stream> {
        // SAFETY: the stream lasts as long as this context, which the `Stream` keeps alive.
        Ok(unsafe { self.adopt_stream(self.raw_copy_stream()?, ()) })
    }

    /// Makes the call `name`, which queues a copy on that stream, and waits for the copy. It adds
    /// as little as it can to the two driver calls. If either fails the copy may still be running,
    /// so `settle` is given the stream to wait for before that failure is reported.
    pub(crate) fn copy_and_wait(
        &self,
        name: &'static str,
        queue: impl FnOnce(&dyn Api, CUstream) -> CUresult,
        settle: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        let (driver, raw) = (self.driver(), self.raw_copy_stream()?);
        let queue_and_wait = || {
            driver.call(name, |api| queue(api, raw))?;
            // SAFETY: the stream lasts as long as this context.
            unsafe { call!(driver, cuStreamSynchronize(raw)) }
        };
        let result = driver.in_relaxed_capture(|| self.with_current(queue_and_wait))?;
        result.inspect_err(|_| drop(self.copy_stream().and_then(|stream| settle(&stream))))
    }

    fn raw_copy_stream(&self) -> Result<CUstream> {
        self.driver().check_process()?;
        let mut copy_stream = lock(&self.0.copy_stream);
        match *copy_stream {
            Some(raw) => Ok(raw),
            None => Ok(*copy_stream.insert(self.raw_stream(Priority::Normal)?)),
        }
    }

    /// The driver may make this wait for every running kernel.
    pub(super) fn create_stream(&self, priority: Priority) -> Result<CUstream> {
        let (mut raw, flags) = (CUstream::NULL, sys::CU_STREAM_NON_BLOCKING);
        // SAFETY: the pointer is to a local.
        unsafe {
            match priority {
                Priority::Normal => call!(self, cuStreamCreate(&mut raw, flags)),
                // The driver clamps it to the device's range, in which lower is more urgent.
                Priority::Highest => {
                    call!(self, cuStreamCreateWithPriority(&mut raw, flags, -1000))
                }
            }
        }?;
        Ok(raw)
    }

    /// # Safety
    ///
    /// The stream is alive, and is not used again.
    pub(super) unsafe fn destroy_stream(&self, raw: CUstream) {
        // SAFETY: the caller vouches for it. The driver lets queued work finish.
        let _ = unsafe { call!(self, cuStreamDestroy_v2(raw)) };
    }

    /// Makes a call that answers "not ready", without the cost of building an error for that.
    fn query(&self, name: &'static str, query: impl FnOnce(&dyn Api) -> CUresult) -> Result<bool> {
        let mut is_done = true;
        self.call(name, |api| match query(api) {
            sys::CUDA_ERROR_NOT_READY => {
                is_done = false;
                sys::CUDA_SUCCESS
            }
            code => code,
        })?;
        Ok(is_done)
    }
}

impl Stream {
    /// Waits for all work queued so far.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`](crate::Error::Driver) if the driver fails, or if any kernel of the context
    /// has faulted.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` keeps the stream alive.
        unsafe { call!(self.context(), cuStreamSynchronize(self.as_raw())) }
    }

    /// Whether all work queued so far is done.
    ///
    /// # Errors
    ///
    /// As for [`synchronize`](Self::synchronize).
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: `self` keeps the stream alive.
        self.context().query("cuStreamQuery", |api| unsafe { api.cuStreamQuery(self.as_raw()) })
    }

    /// An event that is done when the work queued so far is.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`](crate::Error::Driver) if the driver fails.
    pub fn record(&self) -> Result<Event> {
        let (context, mut raw) = (self.context(), CUevent::NULL);
        // SAFETY: the pointer is to a local.
        unsafe { call!(context, cuEventCreate(&mut raw, sys::CU_EVENT_DISABLE_TIMING)) }?;
        let event = Event { context: context.clone(), raw };
        // SAFETY: both handles are alive, and of this context.
        unsafe { call!(context, cuEventRecord(raw, self.as_raw())) }?;
        Ok(event)
    }

    /// Makes later work on this stream wait for `event`, which may be of another context.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`](crate::Error::Unsupported) if `event` belongs to another driver.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.context().driver().check_same(event.context.driver())?;
        // SAFETY: both handles are alive, and of this driver.
        unsafe { call!(self.context(), cuStreamWaitEvent(self.as_raw(), event.raw, 0)) }
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUstream {
        self.0.raw
    }

    pub(super) fn work_end(&self) -> &WorkEnd {
        &self.0.work_end
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.context.driver().check_process().is_err() {
            return mem::forget(self.owner.take());
        }
        self.work_end.outlive_stream(&self.context);
        if self.owner.is_none() {
            // SAFETY: this was the last handle.
            unsafe { self.context.retire_stream(self.raw) };
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.as_raw().0).finish()
    }
}

impl Event {
    /// Waits until it is done.
    ///
    /// # Errors
    ///
    /// As for [`Stream::synchronize`].
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` keeps the event alive.
        unsafe { call!(self.context, cuEventSynchronize(self.raw)) }
    }

    /// Whether it is done.
    ///
    /// # Errors
    ///
    /// As for [`Stream::synchronize`].
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: `self` keeps the event alive.
        self.context.query("cuEventQuery", |api| unsafe { api.cuEventQuery(self.raw) })
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUevent {
        self.raw
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this was the only handle. The driver lets a pending event finish.
        let _ = unsafe { call!(self.context, cuEventDestroy_v2(self.raw)) };
    }
}

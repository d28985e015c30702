//! Runs joins, shutdowns and drops on threads of their own, since their driver calls can block for
//! long.

use super::sleeper::Alarm;
use super::watcher::{Watcher, spawn};
use crate::driver::Process;
use crate::resident::keeping_off::KEEPER;
use crate::{Error, Pace, Result};
use std::future;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::task::Poll;

/// Runs `work` on a new thread, to its end even if the future is dropped. A panic is passed on.
pub(crate) async fn on_own_thread<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> Result<R> {
    // The channel has no buffer, so an outcome that the future never takes is dropped by the
    // thread. Dropping it could block the executor.
    let (watcher, process, (sender, outcome)) =
        (Watcher::get()?, Process::current(), mpsc::sync_channel(0));
    // The thread drops this when its outcome is ready, which is what the watcher polls for.
    let running = Arc::new(());
    let (weak, keeper) = (Arc::downgrade(&running), KEEPER.get());
    spawn("pinring ending", move || {
        KEEPER.set(keeper);
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        drop(running);
        let _ = sender.send(outcome);
    })?;
    let mut alarm = None;
    future::poll_fn(move |context| {
        if !process.is_current() {
            return Poll::Ready(Err(Error::Forked));
        } else if let Ok(outcome) = outcome.try_recv() {
            return Poll::Ready(Ok(outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))));
        }
        let weak = weak.clone();
        let alarm =
            alarm.insert(Alarm::new(Box::new(move || weak.strong_count() == 0), context.waker()));
        watcher.watch(Arc::downgrade(alarm) as _, None, Pace::new());
        Poll::Pending
    })
    .await
}

/// Drops `value` on another thread, and waits for that.
///
/// Dropping a buffer, a module, a [`Copier`](crate::Copier), or the last end or clone of a
/// [`Kernel`](crate::Kernel) can block until the GPU is idle. This is the way to do it from an
/// executor. Several values go in a tuple.
///
/// Once it has been polled, dropping the future does not stop the drop. Before that, it drops the
/// value in place.
///
/// # Errors
///
/// [`Error::Unsupported`] if no thread can be started. The value has then been dropped here.
pub async fn drop_async(value: impl Send + 'static) -> Result<()> {
    on_own_thread(|| drop(value)).await
}

#[test]
fn an_outcome_that_nobody_takes_is_not_dropped_by_the_executor() {
    use std::task::{Context, Waker};
    use std::thread::{self, ThreadId};

    struct Witness(mpsc::Sender<ThreadId>);
    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap();
        }
    }
    let ((witness, dropper), (go, wait)) = (mpsc::channel(), mpsc::channel());
    let mut future = Box::pin(on_own_thread(move || wait.recv().map(|()| Witness(witness))));
    assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    go.send(()).unwrap();
    thread::sleep(std::time::Duration::from_millis(20));
    drop(future);
    assert_ne!(dropper.recv().unwrap(), thread::current().id());
}

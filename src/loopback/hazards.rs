//! The waits that the real driver makes, and that a loopback makes only under a monitor.

use super::machine::Machine;
use std::sync::atomic::Ordering::Relaxed;

/// How many streams a new context has room for, and how much more the driver makes at a time.
pub(super) const FIRST_STREAM_ROOM: usize = 34;
const MORE_STREAM_ROOM: usize = 43;

impl Machine {
    /// Makes `call`, whose name is `name`, after whatever the driver would wait for.
    pub fn with_hazards<R>(&self, name: &str, call: impl FnOnce() -> R) -> R {
        if name.starts_with("cuModuleLoadData")
            || name.starts_with("cuStreamCreate") && self.make_room_for_a_stream()
        {
            self.wait_for_kernels();
        } else if name.starts_with("cuLaunch") {
            drop(self.wait_until(self.lock(), |state| state.frees == 0));
        } else if name.starts_with("cuMemFree") {
            self.lock().frees += 1;
            let result = call();
            self.lock().frees -= 1;
            self.progress.notify_all();
            return result;
        }
        call()
    }

    /// Ends all work, as a sticky status does, and returns when none runs any more.
    pub fn trap_every_context(&self) {
        let state = self.lock();
        state.contexts.values().for_each(|context| context.is_trapped.store(true, Relaxed));
        let trapped = state.tickets(|_| true);
        self.progress.notify_all();
        drop(self.wait_for(state, &trapped));
    }

    /// Makes room for more streams if the family has none left, and says whether it had to.
    fn make_room_for_a_stream(&self) -> bool {
        let Ok((mut state, context)) = self.enter() else { return false };
        let family = state.family(context);
        let live =
            state.streams.values().filter(|queue| state.family(queue.context) == family).count();
        let room = state.contexts.get_mut(&family).map(|family| &mut family.stream_room);
        room.filter(|room| live >= **room).map(|room| *room += MORE_STREAM_ROOM).is_some()
    }

    fn wait_for_kernels(&self) {
        if let Ok((state, context)) = self.enter() {
            let is_awaited = |owner| state.family(owner) == state.family(context);
            let kernels = state.tickets(|job| job.is_kernel && is_awaited(job.queue.context));
            drop(self.wait_for(state, &kernels));
        }
    }
}

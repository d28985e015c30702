//! Frees that are put off, and reusing what they would free.
//!
//! Beside a kernel that does not park, every free waits for that kernel's end. Beside one that
//! parks, the memory of the crate's own rings is kept as a spare, up to a limit, so that making and
//! dropping rings does not send it off the GPU.

use super::cache::Cache;
use super::gate::{Free, Gate, State};
use super::{Reach, lock};
use crate::sys::CUcontext;
use crate::{Context, Driver};
use std::any::Any;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Weak;

/// The most that a driver keeps in spares.
const SPARE_BYTES: usize = 16 << 20;
/// Each spare counts as at least this much, which bounds their number.
const LEAST_SPARE_BYTES: usize = 64 << 10;

/// What decides how long a spare is kept.
pub(super) struct Spare {
    /// What it counts for.
    bytes: usize,
    /// The family that can reuse it.
    family: CUcontext,
    /// Alive while the program has a handle of the spare's context. The spare must go with the last
    /// one, because it holds an adopted context's owner. If that owner held the parking kernel,
    /// each would otherwise keep the other for ever.
    handles: Weak<Cache>,
}

struct RunOnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for RunOnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|run| run());
    }
}

impl State {
    fn is_due(&self, free: &Free) -> bool {
        let is_kept =
            |spare: &Spare| spare.handles.strong_count() > 0 && self.is_any_on_gpu(spare.family);
        !self.is_gate_closed(free.reach) && !free.spare.as_ref().is_some_and(is_kept)
    }
}

impl Gate {
    fn make_or_put_off(&self, mut free: Free) {
        let mut state = lock(&self.state);
        let spares = state.put_off.iter().flat_map(|free| &free.spare);
        let kept = || spares.map(|spare| spare.bytes).sum::<usize>();
        free.spare.take_if(|spare| spare.bytes + kept() > SPARE_BYTES);
        if !state.is_due(&free) {
            return state.put_off.push(free);
        }
        let _admitted = state.admit(self, free.reach);
        drop(state);
        drop(free);
    }

    /// Makes the frees that need wait no longer.
    pub fn make_due_frees(&self) {
        let mut state = lock(&self.state);
        let all = mem::take(&mut state.put_off);
        let due: Vec<_>;
        (due, state.put_off) = all.into_iter().partition(|free| state.is_due(free));
        drop(state);
        for free in due {
            // A free may drop a user's owner, which may panic. The drop that asked for this free
            // returned long ago, so there is nobody to tell, and the other frees must still be
            // made.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| self.make_or_put_off(free)));
        }
    }
}

impl Driver {
    /// Runs `free` now, or once no kernel within `reach` holds the gate. A forked child never runs
    /// it.
    pub(crate) fn when_gate_opens(&self, reach: Reach, free: impl FnOnce() + Send + 'static) {
        self.drop_when_gate_opens(reach, RunOnDrop(Some(free)), None);
    }

    /// As [`when_gate_opens`](Self::when_gate_opens), but drops a value, which
    /// [`reclaim`](Self::reclaim) can take back until then. If `spare` has its size and context, it
    /// is also kept while that context has a handle and a parking kernel of its family is on the GPU.
    pub(crate) fn drop_when_gate_opens(
        &self,
        reach: Reach,
        value: impl Any + Send,
        spare: Option<(usize, Context)>,
    ) {
        if self.check_process().is_err() {
            return mem::forget(value);
        }
        let gate = &self.0.gate;
        let spare = spare.map(|(bytes, context)| Spare {
            bytes: bytes.max(LEAST_SPARE_BYTES),
            family: context.family(),
            handles: lock(&context.0.cache).clone(),
        });
        gate.release_ended();
        // While the gate is closed the list can grow long, and going through it at every drop would
        // be slow. The release of the hold goes through it anyway.
        if !self.is_gate_closed(reach) {
            gate.make_due_frees();
        }
        gate.make_or_put_off(Free { reach, spare, value: Box::new(value) });
    }

    /// Takes back a value whose drop was put off: the one for which `waste` is least. A value for
    /// which it gives `None` does not fit.
    pub(crate) fn reclaim<T: Any>(&self, waste: impl Fn(&T) -> Option<usize>) -> Option<T> {
        self.check_process().ok()?;
        let put_off = &mut lock(&self.0.gate.state).put_off;
        let waste_of =
            |(index, free): (_, &Free)| Some((waste(free.value.downcast_ref()?)?, index));
        let (_, index) = put_off.iter().enumerate().filter_map(waste_of).min()?;
        put_off.swap_remove(index).value.downcast().ok().map(|value| *value)
    }
}

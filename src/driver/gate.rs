//! Gets this crate's frees, module loads and new streams past its own kernels.
//!
//! The driver makes those calls wait for every running kernel, so each passes the driver's *gate*
//! first. A kernel that parks is a [`Parkable`], which the gate asks to leave for as long as such a
//! call lasts. Beside one that does not park, the call would be a deadlock. So that kernel closes
//! the gate with a [`GateHold`]: until it ends, frees are put off and loads are refused. Closing
//! the gate waits for the calls that have already begun.

use super::fork::Process;
use super::frees::Spare;
use super::lock;
use crate::sys::CUcontext;
use crate::{Context, Driver, Error, Result, Stream};
use std::any::Any;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};

/// Whose kernels a driver call waits for.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    /// Those of a *family*: a context and its green contexts, named by the handle of the first.
    Family(CUcontext),
    /// Those of every context. Pinned memory is mapped into all of them, so its free waits for all.
    EveryContext,
}

/// A kernel that parks. Its methods are called under the gate's lock, so they must not block.
pub(crate) trait Parkable: Send {
    fn ask_to_leave(&self, is_asked: bool);
    fn is_on_gpu(&self) -> bool;
}

/// A value whose drop makes a call that waits for kernels.
pub(super) struct Free {
    pub reach: Reach,
    /// Set if it may be kept as a spare.
    pub spare: Option<Spare>,
    pub value: Box<dyn Any + Send>,
}

pub(super) struct Gate {
    pub state: Mutex<State>,
    /// Notified when a call ends or a holder is added, after which a waiting holder may go on.
    changed: Condvar,
    process: Process,
}

#[derive(Default)]
pub(super) struct State {
    holders: Vec<Holder>,
    parkables: Vec<ParkableEntry>,
    pub put_off: Vec<Free>,
    /// The calls that are inside the driver now.
    calls: Vec<(u64, Reach, ThreadId)>,
    last_id: u64,
}

/// The gate's record of a [`GateHold`].
struct Holder {
    id: u64,
    family: CUcontext,
    /// The thread that is taking the hold, while it waits for calls.
    waiter: Option<ThreadId>,
    /// Set once the kernel is launched: from then on an idle stream means that it has ended.
    stream: Option<Stream>,
}

struct ParkableEntry {
    id: u64,
    family: CUcontext,
    kernel: Box<dyn Parkable>,
}

impl Reach {
    fn covers(self, family: CUcontext) -> bool {
        match self {
            Self::Family(own) => own == family,
            Self::EveryContext => true,
        }
    }
}

impl State {
    pub fn is_gate_closed(&self, reach: Reach) -> bool {
        // A holder that is still waiting for one of this thread's calls cannot launch before that
        // call ends. So it does not count, and a free inside `while_parked` can still be made.
        let is_behind_own = |holder: &Holder| {
            holder.waiter.is_some()
                && self.calls_on(holder.family).any(|by| by == thread::current().id())
        };
        self.holders.iter().any(|holder| reach.covers(holder.family) && !is_behind_own(holder))
    }

    /// The threads whose calls wait for the kernels of `family`.
    fn calls_on(&self, family: CUcontext) -> impl Iterator<Item = ThreadId> {
        self.calls.iter().filter(move |call| call.1.covers(family)).map(|call| call.2)
    }

    fn holder(&mut self, id: u64) -> Option<&mut Holder> {
        self.holders.iter_mut().find(|holder| holder.id == id)
    }

    /// Whether a kernel of `family` is on the GPU.
    pub fn is_any_on_gpu(&self, family: CUcontext) -> bool {
        self.parkables.iter().any(|entry| entry.family == family && entry.kernel.is_on_gpu())
    }

    /// Admits a call, unless it would wait for a holder.
    pub fn admit<'a>(&mut self, gate: &'a Gate, reach: Reach) -> Option<Admitted<'a>> {
        if self.is_gate_closed(reach) {
            return None;
        }
        let id = self.next_id();
        self.calls.push((id, reach, thread::current().id()));
        self.tell_parkables();
        Some(Admitted { gate, id })
    }

    /// Asks each parking kernel to leave if a call waits for it, and otherwise lets it stay.
    fn tell_parkables(&self) {
        for ParkableEntry { family, kernel, .. } in &self.parkables {
            kernel.ask_to_leave(self.calls_on(*family).next().is_some());
        }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

/// A call that is inside the gate, until this is dropped.
pub(super) struct Admitted<'a> {
    gate: &'a Gate,
    id: u64,
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        if !self.gate.process.is_current() {
            return;
        }
        let mut state = lock(&self.gate.state);
        state.calls.retain(|call| call.0 != self.id);
        state.tell_parkables();
        self.gate.changed.notify_all();
    }
}

impl Gate {
    pub fn new() -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), process: Process::current() }
    }

    pub fn admit(&self, reach: Reach) -> Option<Admitted<'_>> {
        lock(&self.state).admit(self, reach)
    }

    /// Removes a holder, and makes the frees that waited only for it.
    fn release(&self, id: u64) {
        let mut state = lock(&self.state);
        let Some(index) = state.holders.iter().position(|holder| holder.id == id) else { return };
        let _holder = state.holders.swap_remove(index);
        drop(state);
        self.make_due_frees();
    }

    /// Releases the holders whose kernels have returned, but have not been joined or dropped yet.
    pub fn release_ended(&self) {
        let launched: Vec<_> = (lock(&self.state).holders.iter())
            .filter_map(|holder| Some((holder.id, holder.stream.clone()?)))
            .collect();
        for (id, stream) in launched {
            if stream.is_done() == Ok(true) {
                self.release(id);
            }
        }
    }
}

impl Driver {
    /// Runs `work`, unless a kernel within `reach` holds the gate.
    pub(crate) fn if_gate_open<R>(
        &self,
        reach: Reach,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        self.check_process()?;
        self.0.gate.release_ended();
        self.0.gate.admit(reach).ok_or(Error::WouldDeadlock).and_then(|_admitted| work())
    }

    /// Whether a kernel within `reach` holds the gate.
    pub(crate) fn is_gate_closed(&self, reach: Reach) -> bool {
        self.check_process().is_ok() && lock(&self.0.gate.state).is_gate_closed(reach)
    }
}

impl Context {
    /// Runs `work`, unless a kernel of this context holds the gate.
    pub(crate) fn if_gate_open<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        self.driver().if_gate_open(self.reach(), work)
    }

    /// Closes the gate for a kernel that is about to be launched, and waits for the calls inside
    /// it.
    pub(crate) fn close_gate(&self) -> GateHold {
        let (gate, family) = (&self.driver().0.gate, self.family());
        let mut state = lock(&gate.state);
        let id = state.next_id();
        state.holders.push(Holder {
            id,
            family,
            waiter: Some(thread::current().id()),
            stream: None,
        });
        gate.changed.notify_all();
        // A call is not in the way if its own thread is waiting here too. That thread is inside
        // `while_parked` or an owner's drop, and not in the driver, so to wait for it would be a
        // deadlock.
        let in_the_way = |state: &mut State| {
            let is_waiter =
                |thread| state.holders.iter().any(|holder| holder.waiter == Some(thread));
            !state.calls_on(family).all(is_waiter)
        };
        let mut state =
            gate.changed.wait_while(state, in_the_way).unwrap_or_else(PoisonError::into_inner);
        state.holder(id).into_iter().for_each(|holder| holder.waiter = None);
        GateHold { driver: self.driver().clone(), id }
    }

    /// Has the gate ask `kernel` to leave, until the result is dropped.
    pub(crate) fn add_parkable(&self, kernel: impl Parkable + 'static) -> ParkableGuard {
        let mut state = lock(&self.driver().0.gate.state);
        let id = state.next_id();
        state.parkables.push(ParkableEntry { id, family: self.family(), kernel: Box::new(kernel) });
        state.tell_parkables();
        ParkableGuard { driver: self.driver().clone(), id }
    }
}

/// Keeps the gate closed for a kernel that does not park. Drop it when the kernel has ended.
pub(crate) struct GateHold {
    driver: Driver,
    id: u64,
}

impl GateHold {
    /// Says that the kernel is on `stream`, so that the gate can see its end for itself.
    pub fn launched_on(&self, stream: &Stream) {
        if let Some(holder) = lock(&self.driver.0.gate.state).holder(self.id) {
            holder.stream = Some(stream.clone());
        }
    }
}

impl Drop for GateHold {
    fn drop(&mut self) {
        if self.driver.check_process().is_ok() {
            self.driver.0.gate.release(self.id);
        }
    }
}

/// Keeps a [`Parkable`] on the gate's list. Drop it when the kernel has ended.
pub(crate) struct ParkableGuard {
    driver: Driver,
    id: u64,
}

impl Drop for ParkableGuard {
    fn drop(&mut self) {
        if self.driver.check_process().is_ok() {
            lock(&self.driver.0.gate.state).parkables.retain(|entry| entry.id != self.id);
        }
    }
}

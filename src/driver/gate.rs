//! Keeps this crate's frees and module loads away from kernels that do not park.
//!
//! The driver makes those calls wait for every running kernel. Beside a kernel that waits for the
//! host, that is a deadlock. So such a kernel takes a [`Hold`]: until it ends, frees are put off and
//! loads are refused. Taking a hold waits for the frees and loads that have already begun.

use super::lock;
use crate::sys::CUcontext;
use crate::{Context, Driver, Error, Result, Stream};
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};

/// Whose kernels a driver call waits for.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    Context(CUcontext),
    /// Portable host memory is mapped into all of them.
    EveryContext,
}

type Free = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Gate {
    state: Mutex<State>,
    call_ended: Condvar,
}

#[derive(Default)]
struct State {
    holders: Vec<Holder>,
    put_off: Vec<(Reach, Free)>,
    /// The frees and loads that are inside the driver now.
    calls: Vec<(u64, Reach, ThreadId)>,
    last_id: u64,
}

struct Holder {
    id: u64,
    context: CUcontext,
    /// Set once the kernel is launched: from then on an idle stream means that it has ended.
    stream: Option<Stream>,
}

impl Reach {
    fn covers(self, context: CUcontext) -> bool {
        match self {
            Self::Context(own) => own == context,
            Self::EveryContext => true,
        }
    }
}

impl State {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Admits a call, unless it would wait for a holder.
    fn admit<'a>(&mut self, gate: &'a Gate, reach: Reach) -> Option<Admitted<'a>> {
        if self.holders.iter().any(|holder| reach.covers(holder.context)) {
            return None;
        }
        let id = self.next_id();
        self.calls.push((id, reach, thread::current().id()));
        Some(Admitted { gate, id })
    }
}

struct Admitted<'a> {
    gate: &'a Gate,
    id: u64,
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        lock(&self.gate.state).calls.retain(|call| call.0 != self.id);
        self.gate.call_ended.notify_all();
    }
}

impl Gate {
    fn run_or_put_off(&self, reach: Reach, free: Free) {
        let mut state = lock(&self.state);
        match state.admit(self, reach) {
            Some(_admitted) => {
                drop(state);
                free();
            }
            None => state.put_off.push((reach, free)),
        }
    }

    /// Removes a holder, and runs the frees that waited only for it.
    fn release(&self, id: u64) {
        let mut state = lock(&self.state);
        let Some(index) = state.holders.iter().position(|holder| holder.id == id) else { return };
        let (_holder, put_off) = (state.holders.swap_remove(index), mem::take(&mut state.put_off));
        drop(state);
        for (reach, free) in put_off {
            // A free may drop a user's owner. Its panic belongs to a drop that is long past, and
            // must not keep the other frees from being made.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| self.run_or_put_off(reach, free)));
        }
    }

    /// Releases the holders whose kernels have returned while nobody was looking.
    fn release_ended(&self) {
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
    /// Runs `free` now, or once no kernel within `reach` holds the gate. Never, in a forked child.
    pub(crate) fn when_quiet(&self, reach: Reach, free: impl FnOnce() + Send + 'static) {
        if self.check_process().is_err() {
            return mem::forget(free);
        }
        self.0.gate.release_ended();
        self.0.gate.run_or_put_off(reach, Box::new(free));
    }

    /// Runs `work`, unless a kernel within `reach` holds the gate.
    pub(crate) fn if_quiet<R>(&self, reach: Reach, work: impl FnOnce() -> Result<R>) -> Result<R> {
        self.check_process()?;
        let gate = &self.0.gate;
        gate.release_ended();
        let admitted = lock(&gate.state).admit(gate, reach);
        admitted.ok_or(Error::WouldDeadlock).and_then(|_admitted| work())
    }
}

impl Context {
    /// Runs `load`, unless a kernel of this context holds the gate.
    pub(super) fn if_quiet<R>(&self, load: impl FnOnce() -> Result<R>) -> Result<R> {
        self.driver().if_quiet(Reach::Context(self.as_raw()), load)
    }

    /// Closes the gate for a kernel that is about to be launched.
    pub(crate) fn hold(&self) -> Hold {
        let (gate, context) = (&self.driver().0.gate, self.as_raw());
        let mut state = lock(&gate.state);
        let id = state.next_id();
        state.holders.push(Holder { id, context, stream: None });
        // This thread is in a free only if an owner's drop has led here, and then not in the driver.
        let own = thread::current().id();
        let in_the_way = |state: &mut State| {
            state.calls.iter().any(|call| call.1.covers(context) && call.2 != own)
        };
        drop(gate.call_ended.wait_while(state, in_the_way).unwrap_or_else(PoisonError::into_inner));
        Hold { driver: self.driver().clone(), id }
    }
}

/// Stands for a kernel that does not park. Drop it when the kernel has ended.
pub(crate) struct Hold {
    driver: Driver,
    id: u64,
}

impl Hold {
    /// Says that the kernel is on `stream`, so that the gate can see its end for itself.
    pub fn launched_on(&self, stream: &Stream) {
        let mut state = lock(&self.driver.0.gate.state);
        if let Some(holder) = state.holders.iter_mut().find(|holder| holder.id == self.id) {
            holder.stream = Some(stream.clone());
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.driver.check_process().is_ok() {
            self.driver.0.gate.release(self.id);
        }
    }
}

//! The states that a wide handler may still read, while a caller replaces one by the next.

use crate::memory::DeviceMemory;
use crate::{DeviceBuffer, Kernel, Result};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

pub(super) struct HandlerStates {
    /// The address of a state that the next request is to announce.
    pub unannounced: Option<u64>,
    /// The states, oldest first, each with the number of calls that were sent before it was set.
    /// The list is only ever replaced whole, so a panic cannot leave it half changed.
    states: AssertUnwindSafe<Vec<(u64, Arc<DeviceMemory>)>>,
}

impl HandlerStates {
    pub fn new(first: Option<Arc<DeviceMemory>>) -> Self {
        let states = first.into_iter().map(|state| (0, state)).collect();
        Self { unannounced: None, states: AssertUnwindSafe(states) }
    }

    /// Gives `state` to the calls that follow the first `sent`. Has `kernel` keep it allocated,
    /// with every earlier state that the handler may still read now that `answered` replies have
    /// been read.
    pub fn add<S>(
        &mut self,
        kernel: &Kernel,
        state: &DeviceBuffer<S>,
        sent: u64,
        answered: u64,
    ) -> Result<()> {
        // Two kinds of state can be freed. The kernel has never seen one that no request announced.
        // And it has finished with one once a call with a later state is answered, since that reply
        // was released (PUBLISH).
        let announced = &self.states[..self.states.len() - usize::from(self.unannounced.is_some())];
        let in_use = announced.iter().rposition(|&(first_call, _)| first_call < answered);
        let states = [&announced[in_use.unwrap_or(0)..], &[(sent, state.share())]].concat();
        kernel.keep_replacing(Some(Box::new(states.clone())))?;
        *self =
            Self { unannounced: Some(state.view().address()), states: AssertUnwindSafe(states) };
        Ok(())
    }
}

//! Contexts, modules, launches, streams and errors.

use crate::harness::{Case, Outcome, Rig};

pub fn cases() -> Vec<Case> {
    cases![opening_a_device_twice_shares_its_context]
}

fn opening_a_device_twice_shares_its_context(rig: &Rig) -> Outcome {
    let gpu = rig.gpu();
    assert_eq!(gpu.driver().context(0)?.as_raw(), gpu.as_raw());
    assert_ne!(gpu.driver().separate_context(0)?.as_raw(), gpu.as_raw());
    Ok(())
}

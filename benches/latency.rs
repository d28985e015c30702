//! Criterion benchmarks of round trips, and of their baselines.
//!
//! These are means. The scorecard gives the percentiles.

mod sampling;
#[allow(dead_code, reason = "the scorecard uses the rest")]
mod workloads;

use workloads::catalog::ROUND_TRIPS;
use workloads::parking::Waking;

fn main() {
    sampling::run("latency", 50, |group, rig| {
        for &(name, _, _, set_up) in ROUND_TRIPS {
            sampling::add(group, rig, name, set_up);
        }
        sampling::add(group, rig, "wake", |rig| {
            let mut waking = Waking::new(rig)?;
            Ok(Box::new(move || waking.wake()))
        });
        sampling::add(group, rig, "launch", |rig| {
            let mut waking = Waking::new(rig)?;
            Ok(Box::new(move || waking.launch()))
        });
    });
}

//! Criterion benchmarks of transfers and events, and of their baselines.

mod sampling;
#[allow(dead_code, reason = "the scorecard uses the rest")]
mod workloads;

use criterion::{SamplingMode, Throughput};
use workloads::catalog::{Amount, RATES};

fn main() {
    sampling::run("throughput", 10, |group, rig| {
        group.sampling_mode(SamplingMode::Flat);
        for &(name, _, amount, set_up) in RATES {
            group.throughput(match amount {
                Amount::Bytes(bytes) => Throughput::BytesDecimal(bytes as u64),
                Amount::Messages(messages) => Throughput::Elements(messages as u64),
            });
            sampling::add(group, rig, name, set_up);
        }
    });
}

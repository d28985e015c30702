//! Criterion benchmarks of transfers and events, and of their baselines.

mod sampling;
#[allow(dead_code, reason = "the scorecard uses the rest")]
mod workloads;

use criterion::{SamplingMode, Throughput};
use workloads::catalog::{Amount, RATES};
use workloads::slices::{METHODS, SIZES, Slices};

fn main() {
    sampling::run(10, |criterion, rig| {
        let group = &mut criterion.benchmark_group("throughput");
        group.sampling_mode(SamplingMode::Flat);
        for &(name, _, amount, set_up) in RATES {
            group.throughput(match amount {
                Amount::Bytes(bytes) => Throughput::BytesDecimal(bytes as u64),
                Amount::Messages(messages) => Throughput::Elements(messages as u64),
            });
            sampling::add(group, rig, name, set_up);
        }
        for (size, bytes) in SIZES {
            group.throughput(Throughput::BytesDecimal(bytes as u64));
            for (name, copy) in METHODS {
                sampling::add(group, rig, &format!("{name}.{size}"), |rig| {
                    let mut slices = Slices::new(rig, bytes)?;
                    Ok(Box::new(move || copy(&mut slices)))
                });
            }
        }
    });
}

//! Handing workloads to criterion.

use crate::workloads::{Result, Rig, Trial};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion};
use std::time::Duration;

pub type Group<'a> = BenchmarkGroup<'a, WallTime>;

/// Has `fill` add its groups of benchmarks, if there is a GPU to run them on.
pub fn run(samples: usize, fill: impl FnOnce(&mut Criterion, &mut Rig)) {
    let Some(mut rig) = Rig::open() else { return };
    let mut criterion = Criterion::default()
        .sample_size(samples)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    fill(&mut criterion, &mut rig);
    criterion.final_summary();
}

/// Adds a workload, which is set up only if criterion's filter lets it run.
pub fn add(
    group: &mut Group,
    rig: &mut Rig,
    name: &str,
    set_up: impl Fn(&mut Rig) -> Result<Trial<'_>>,
) {
    let (mut rig, mut trial) = (Some(rig), None);
    group.bench_function(name, |bencher| {
        if let Some(rig) = rig.take() {
            trial = Some(set_up(rig).unwrap_or_else(|error| panic!("setting up {name}: {error}")));
        }
        let trial = trial.as_mut().expect("the first sample set it up");
        let mut time = |_| trial().unwrap_or_else(|error| panic!("{name}: {error}"));
        bencher.iter_custom(|rounds| (0..rounds).map(&mut time).sum());
    });
}

//! Printing figures.

use std::time::Duration;

pub fn figure(name: &str, suffix: &str, value: f64) {
    println!("{name}.{suffix} {value:.3}");
}

pub fn count(name: &str, suffix: &str, value: usize) {
    println!("{name}.{suffix} {value}");
}

/// Times, in order. A percentile needs at least one.
#[derive(Default)]
pub struct Distribution(Vec<Duration>);

impl FromIterator<Duration> for Distribution {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut times: Vec<_> = times.into_iter().collect();
        times.sort_unstable();
        Self(times)
    }
}

impl Distribution {
    /// In seconds, the shortest time that `percent` of them do not exceed.
    pub fn at(&self, percent: f64) -> f64 {
        // Rounded first, so that 99.9% of 1,000 is 999 and not a hair more.
        let rank = ((percent * 100.0).round() as usize * self.0.len()).div_ceil(10_000);
        self.0[rank.max(1) - 1].as_secs_f64()
    }

    /// Prints one percentile, in microseconds.
    pub fn print(&self, name: &str, percent: f64) {
        let label = match percent {
            0.0 => "min".into(),
            100.0 => "max".into(),
            _ => format!("p{percent}"),
        };
        figure(name, &format!("{label}.us"), self.at(percent) * 1e6);
    }

    /// Prints all the usual ones, and how many times they rest on.
    pub fn print_all(&self, name: &str) {
        for percent in [0.0, 50.0, 90.0, 99.0, 99.9, 99.99, 100.0] {
            self.print(name, percent);
        }
        count(name, "samples", self.0.len());
    }
}

//! Naming the machine, in comment lines.

use pinring::Context;
use std::{fs, thread};

pub fn describe(gpu: &Context) {
    let device = gpu.device();
    let ((major, minor), multiprocessors) = (device.capability, device.multiprocessors);
    println!("# GPU: {}, sm_{major}{minor}, {multiprocessors} multiprocessors", device.name);

    let cuda = gpu.driver().version().ok().map(|(major, minor)| format!("{major}.{minor}"));
    println!("# Driver: {}, CUDA {}", or_unknown(driver_release()), or_unknown(cuda));

    let cores = thread::available_parallelism().ok().map(|cores| cores.to_string());
    println!("# CPU: {}, {} cores", or_unknown(cpu_model()), or_unknown(cores));
}

fn or_unknown(fact: Option<String>) -> String {
    fact.unwrap_or_else(|| "unknown".into())
}

/// The driver's library has the release in its file's name.
fn driver_release() -> Option<String> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    Some(maps.lines().find_map(|line| line.split_once("/libcuda.so."))?.1.into())
}

fn cpu_model() -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().into())
}

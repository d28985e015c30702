//! What the examples share: finding something to run on.

use pinring::Context;
use pinring::loopback::Loopback;
use std::env;
use std::fmt::Display;
use std::process::{self, ExitCode};

/// GPU 0, or else a loopback to which `equip` has added stand-ins for the example's kernels. It
/// prints which, and why. With `PINRING_REQUIRE_GPU=1`, having no GPU ends the process.
pub fn open(equip: impl FnOnce(Loopback) -> Loopback) -> Context {
    match Context::new(0) {
        Ok(gpu) => {
            println!("Running on {}.", gpu.device().name);
            gpu
        }
        Err(why) if env::var_os("PINRING_REQUIRE_GPU").is_some_and(|value| value == "1") => {
            eprintln!("A GPU is required: {why}");
            process::exit(1)
        }
        Err(why) => {
            println!("Running on the LOOPBACK, with CPU threads for kernels: {why}");
            equip(Loopback::new()).driver().context(0).expect("the loopback has a device")
        }
    }
}

/// Picks a size or a count that suits what `open` found.
#[allow(dead_code, reason = "not every example has one")]
pub fn scale<T>(gpu: &Context, on_gpu: T, on_loopback: T) -> T {
    if gpu.device().name == "loopback" { on_loopback } else { on_gpu }
}

/// What `main` returns, after it has printed the error if there is one.
#[allow(dead_code, reason = "not every example takes input")]
pub fn report(program: &str, result: Result<(), impl Display>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("{program}: {error}");
    ExitCode::FAILURE
}

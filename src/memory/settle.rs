//! Making sure that GPU work has ended, even when the wait for it fails.

use crate::sys::CUresult;
use crate::{Error, Result, Stream};
use std::io::{self, Write};
use std::process;

/// How often a wait is made before its failure is believed.
const ATTEMPTS: usize = 3;

/// Statuses after which a context runs nothing more, under their names less `CUDA_ERROR_`.
const FATAL: [CUresult; 17] = [
    CUresult(4),   // DEINITIALIZED
    CUresult(214), // ECC_UNCORRECTABLE
    CUresult(220), // NVLINK_UNCORRECTABLE
    CUresult(226), // CONTAINED
    CUresult(700), // ILLEGAL_ADDRESS
    CUresult(702), // LAUNCH_TIMEOUT
    CUresult(709), // CONTEXT_IS_DESTROYED
    CUresult(710), // ASSERT
    CUresult(714), // HARDWARE_STACK_ERROR
    CUresult(715), // ILLEGAL_INSTRUCTION
    CUresult(716), // MISALIGNED_ADDRESS
    CUresult(717), // INVALID_ADDRESS_SPACE
    CUresult(718), // INVALID_PC
    CUresult(719), // LAUNCH_FAILED
    CUresult(721), // TENSOR_MEMORY_LEAK
    CUresult(810), // MPS_CLIENT_TERMINATED
    CUresult(911), // EXTERNAL_DEVICE
];

impl Error {
    /// Whether a driver call's error means that its context runs nothing any more.
    pub(crate) fn has_killed_context(&self) -> bool {
        matches!(self, Self::Driver { code, .. } if FATAL.contains(code))
    }
}

/// What a wait found out.
pub(super) enum Outcome {
    /// The work touches no memory any more, whether or not it succeeded.
    Ended(Result<()>),
    /// The work may still be running.
    Unknown(Error),
}

pub(super) fn settle(wait: impl Fn() -> Result<()>) -> Outcome {
    let Err(first) = wait() else { return Outcome::Ended(Ok(())) };
    let mut last = first.clone();
    for _ in 1..ATTEMPTS {
        match wait() {
            Ok(()) => return Outcome::Ended(Err(first)),
            Err(error) => last = error,
        }
    }
    match last {
        error if error.has_killed_context() => Outcome::Ended(Err(first)),
        // The work is the parent's, and so is the memory that it reaches.
        Error::Forked => Outcome::Ended(Err(first)),
        _ => Outcome::Unknown(first),
    }
}

impl Stream {
    /// Waits for work that uses borrowed memory. If it may still be running, neither returning nor
    /// unwinding is sound, so the process aborts.
    pub(super) fn settle_or_abort(&self) -> Result<()> {
        match settle(|| self.synchronize()) {
            Outcome::Ended(result) => result,
            Outcome::Unknown(error) => {
                let why = "GPU work may still be using borrowed memory";
                let _ = writeln!(io::stderr(), "pinring: aborting, because {why}: {error}");
                process::abort()
            }
        }
    }
}

//! Launching a kernel, and launching it again.

use super::kernel::Inner;
use super::options::Lifetime;
use crate::protocol::life::NEVER;
use crate::{Args, Error, Function, Grid, Kernel, Options, Result, Stream, ptx};
use bytemuck::{Pod, Zeroable};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{env, iter, thread};

/// The first parameter of every kernel that [`Kernel::launch`] runs: `pinring::Life` in CUDA C++.
///
/// It is supplied for you, so only a stand-in has to name it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Life {
    pub(crate) descriptor: u64,
    pub(crate) epoch: u64,
}

// SAFETY: two integers.
unsafe impl Zeroable for Life {}
// SAFETY: two integers, with no padding.
unsafe impl Pod for Life {}

// Kernels read it as two halves of a 16-byte parameter.
static_assertions::assert_eq_size!(Life, [u64; 2]);
static_assertions::const_assert_eq!(std::mem::offset_of!(Life, epoch), 8);

/// All that a relaunch needs.
pub(super) struct Plan {
    function: Function,
    grid: Grid,
    args: Vec<Box<[u8]>>,
}

impl Plan {
    fn run(&self, stream: &Stream, life: Life) -> Result<()> {
        let parts = iter::once(bytemuck::bytes_of(&life)).chain(self.args.iter().map(|arg| &**arg));
        // SAFETY: a plan is made only by `prepare`, whose caller vouches for every launch of it.
        unsafe { self.function.launch_parts(stream, self.grid, parts) }
    }
}

/// Whether the driver returns from a launch only when the kernel has.
static LAUNCHES_BLOCK: LazyLock<bool> =
    LazyLock::new(|| env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0"));

impl Options {
    /// The idle time, lease and timeout that the device is given, in nanoseconds.
    pub(super) fn device_times(&self) -> [u64; 3] {
        let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(NEVER);
        // A parking kernel parks in place of timing out. A block that gave up without saying so
        // would leave its work to a relaunch that nothing asks for.
        match self.kind {
            // A host that is stuck in the launch can send nothing, so it is no use waiting for it.
            Lifetime::Parking if *LAUNCHES_BLOCK => [0, nanos(self.lease), NEVER],
            Lifetime::Parking => [nanos(self.idle.min(self.timeout)), nanos(self.lease), NEVER],
            Lifetime::Once | Lifetime::Resident => [NEVER, NEVER, nanos(self.timeout)],
        }
    }
}

impl Kernel {
    /// Runs `function` with a [`Life`](crate::loopback::Life) and then `args`. Can be done once.
    ///
    /// Unless it runs [once](Options::once), a grid that cannot be on the GPU all at once is refused.
    ///
    /// # Safety
    ///
    /// For this launch and for every relaunch, which any later send or receive may cause:
    ///
    /// - The parameters after the first match `args` in number, size and meaning.
    /// - The handles that it is given are this kernel's. It uses them through the device library or
    ///   as the protocol says, and touches a slot only while it owns it.
    /// - Any other memory that it reaches stays alive until it has ended (see [`keep`](Self::keep)),
    ///   and the host's accesses to that memory are ordered against the kernel's.
    pub unsafe fn launch(&self, function: &Function, grid: Grid, args: impl Args) -> Result<()> {
        // SAFETY: the caller's obligations are the same.
        unsafe { self.prepare(function, grid, args) }?;
        self.relaunch()
    }

    /// As [`launch`](Self::launch), but a parking kernel starts parked.
    ///
    /// # Safety
    ///
    /// As for `launch`.
    pub(crate) unsafe fn prepare(
        &self,
        function: &Function,
        grid: Grid,
        args: impl Args,
    ) -> Result<()> {
        let (context, kind) = (self.context(), self.0.options.kind);
        self.check()?;
        context.check_same(function.context())?;
        Error::at_least("the number of blocks", grid.block_count(), 1)?;
        let fits = function.blocks_that_fit(grid)?;
        if kind != Lifetime::Once {
            Error::at_most("the number of blocks on the GPU at once", grid.block_count(), fits)?;
        }
        if kind != Lifetime::Parking {
            // No module can be loaded beside this kernel, so the crate's own goes first.
            match context.built_in(ptx::BUILT_IN) {
                Ok(_) | Err(Error::WouldDeadlock) => {}
                Err(error) => return Err(error),
            }
        }
        let args = args.parts().map(Box::from).collect();
        let mut inner = self.lock()?;
        if inner.plan.is_some() {
            return Err(Error::Unsupported { reason: "this kernel has been launched already" });
        }
        inner.plan = Some(Arc::new(Plan { function: function.clone(), grid, args }));
        if kind == Lifetime::Parking { Ok(()) } else { self.launch_next(&mut inner) }
    }

    /// Launches the kernel if it is parked and nobody else has.
    #[cold]
    pub(super) fn relaunch(&self) -> Result<()> {
        let mut inner = self.lock()?;
        if self.0.options.kind == Lifetime::Parking { self.launch_next(&mut inner) } else { Ok(()) }
    }

    fn launch_next(&self, inner: &mut Inner) -> Result<()> {
        self.check()?;
        let shared = &self.0;
        let Some(plan) = inner.plan.clone() else { return Ok(()) };
        let Some(epoch) = shared.host.next_launch() else { return Ok(()) };
        let life = Life { descriptor: shared.descriptor, epoch };
        let launched = match shared.options.kind {
            Lifetime::Parking => plan.run(&shared.stream, life),
            Lifetime::Once | Lifetime::Resident => self.launch_to_stay(inner, plan, life),
        };
        // The epoch is spent, and a kernel that saw it may have left work to this launch.
        launched.or_else(|cause| {
            shared.fault(cause);
            self.check()
        })
    }

    fn launch_to_stay(&self, inner: &mut Inner, plan: Arc<Plan>, life: Life) -> Result<()> {
        let (stream, hold) = (self.0.stream.clone(), self.context().hold());
        if *LAUNCHES_BLOCK {
            // The kernel may wait for this thread, so another has to sit in the launch.
            let reason = "no thread could be started for a launch that blocks";
            let launcher = thread::Builder::new().spawn(move || plan.run(&stream, life));
            inner.launcher = Some(launcher.map_err(|_| Error::Unsupported { reason })?);
        } else {
            plan.run(&stream, life)?;
            hold.launched_on(&stream);
        }
        inner.hold = Some(hold);
        Ok(())
    }
}

//! How long a kernel stays on the GPU.

use std::time::Duration;

/// Which kind of life a kernel has, and its times.
///
/// | Kind | Leaves the GPU | Frees and module loads elsewhere in the process |
/// |---|---|---|
/// | [`parking`](Self::parking) | when idle or when its lease is up; relaunched on demand | wait for at most a lease |
/// | [`once`](Self::once) | when it returns | wait until then |
/// | [`resident`](Self::resident) | when it is stopped | wait until then |
///
/// Beside the last two, this crate puts off its own frees and refuses its own loads. Other code
/// that frees memory or loads a module blocks, which is a deadlock if the kernel waits for it.
///
/// ```
/// use std::time::Duration;
/// let patient = pinring::Options::parking().idle(Duration::from_millis(5));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(super) kind: Lifetime,
    pub(super) idle: Duration,
    pub(super) lease: Duration,
    pub(super) timeout: Duration,
    pub(super) first_position: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifetime {
    Parking,
    Once,
    Resident,
}

impl Options {
    /// Parks after 1 ms without work, and at least every 10 ms. The default.
    pub const fn parking() -> Self {
        Self {
            kind: Lifetime::Parking,
            idle: Duration::from_millis(1),
            lease: Duration::from_millis(10),
            timeout: Duration::MAX,
            first_position: 0,
        }
    }

    /// Runs until it returns, and is never relaunched. Each of its waits times out after 10 s.
    pub const fn once() -> Self {
        Self { kind: Lifetime::Once, timeout: Duration::from_secs(10), ..Self::parking() }
    }

    /// Stays on the GPU until it is stopped. Refused on a GPU with a display watchdog.
    pub const fn resident() -> Self {
        Self { kind: Lifetime::Resident, ..Self::parking() }
    }

    /// How long a parking kernel stays without work.
    pub const fn idle(self, idle: Duration) -> Self {
        Self { idle, ..self }
    }

    /// The longest that a parking kernel stays. Leases end on multiples of this on the GPU's clock,
    /// so that kernels with the same lease leave together.
    pub const fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long one wait on the device may last before it returns "timed out". A transfer, echo or
    /// handler that has had no work for this long ends, and its rings give
    /// [`Error::Exited`](crate::Error::Exited). A parking kernel parks instead.
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Starts the kernel's rings at this position in place of 0, to test device code across a wrap.
    pub const fn first_position(self, first_position: u64) -> Self {
        Self { first_position, ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::parking()
    }
}

//! A ring's memory, and what every host end has in common.

use crate::memory::{Pinned, User};
use crate::protocol::layout::RING_BYTES;
use crate::protocol::{Kind, Region, Ring, Shape};
use crate::{Error, Kernel, Pace, Result, Wait};
use bytemuck::{Pod, Zeroable};
use std::fmt;

/// The size of a slot ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slots {
    /// How many slots there are: a power of two.
    pub count: usize,
    /// How many elements each has room for.
    pub len: usize,
}

impl Slots {
    pub(crate) fn shape<T>(self, kind: Kind) -> Result<Shape> {
        Error::at_most("the alignment of an element", align_of::<T>(), Pinned::ALIGN)?;
        Shape::slots(kind, self.count, self.len, size_of::<T>())
    }
}

/// What a kernel is given for a ring or a signal. It owns nothing.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub(crate) u64);

// SAFETY: one integer.
unsafe impl Zeroable for Handle {}
// SAFETY: one integer.
unsafe impl Pod for Handle {}

/// What has happened at one end of a ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages that this end has sent or received. In a slot ring, each is one slot.
    pub messages: u64,
    /// Times that it found no room, or no message.
    pub waits: u64,
    /// Launches of the kernel.
    pub launches: u64,
}

/// A host end, less its position.
pub(crate) struct End {
    pub ring: Ring<Region>,
    pub handle: Handle,
    /// Where the device finds the ring's mapped memory.
    pub address: u64,
    waits: u64,
    pub pace: Pace,
    /// Owns the memory that `ring` points to.
    pub kernel: Kernel,
}

impl Kernel {
    /// Drops a sender, which closes `ring`, and reports a kernel that has failed or will not read it.
    pub(super) fn close_by_dropping(self, ring: Ring<Region>, sender: impl Sized) -> Result<()> {
        drop(sender);
        self.check_process()?;
        if ring.has_backlog() {
            self.try_state();
        }
        match self.check() {
            // A kernel that returns on seeing the end has done nothing wrong.
            Err(Error::Exited) => self.check_read(&[ring]),
            result => result,
        }
    }

    /// Adds a ring.
    pub(crate) fn attach(&self, shape: Shape) -> Result<End> {
        Ok(self.attach_lanes(shape, 1)?.remove(0))
    }

    /// Adds `lanes` rings of one shape, whose descriptors lie side by side.
    pub(crate) fn attach_lanes(&self, shape: Shape, lanes: usize) -> Result<Vec<End>> {
        let (context, shape) = (self.context(), Shape { first: self.first_position(), ..shape });
        let bytes = Error::product(lanes, shape.bytes)?;
        let memory = Pinned::new(context, bytes, User::Ring)?;
        // SAFETY: the allocation is zeroed, and the kernel keeps it; every user of it has the kernel.
        let whole = unsafe { Region::new(memory.start(), bytes) };
        let start = memory.address_in(context)?;
        let address = |lane| start + (lane * shape.bytes) as u64;
        let descriptors: Vec<_> = (0..lanes).map(|lane| shape.descriptor(address(lane))).collect();
        let descriptors = context.buffer_for(User::Ring, &descriptors)?;
        let ends = (0..lanes).map(|lane| End {
            ring: Ring { words: whole.part(lane * shape.bytes, shape.bytes), shape },
            handle: Handle(descriptors.view().address() + (lane * RING_BYTES) as u64),
            address: address(lane),
            waits: 0,
            pace: Pace::new(),
            kernel: self.clone(),
        });
        let ends: Vec<_> = ends.collect();
        ends.iter().for_each(|end| end.ring.init());
        self.keep((memory, descriptors));
        Ok(ends)
    }
}

impl End {
    /// Has [`Kernel::shutdown`] wait until this ring is empty.
    pub fn drained_at_shutdown(self) -> Result<Self> {
        self.kernel.drain_at_shutdown(self.ring.clone())?;
        Ok(self)
    }

    /// Fails if the kernel is known to take no more messages. One that gave this ring up before it
    /// returned did not leave it open.
    #[inline]
    pub fn check_reader(&self) -> Result<()> {
        self.kernel.check().map_err(|error| match error {
            Error::Exited if self.ring.is_abandoned() => Error::Disconnected,
            error => error,
        })
    }

    /// Waits until `poll` finds room.
    #[inline]
    pub fn wait_to_send<R>(
        &mut self,
        wait: Wait,
        mut poll: impl FnMut() -> Result<Option<R>>,
    ) -> Result<R> {
        let ring = &self.ring;
        self.kernel.wait(
            wait,
            &self.pace,
            || Error::Full,
            &mut self.waits,
            || match poll()? {
                None if ring.is_abandoned() => poll()?.ok_or(Error::Disconnected).map(Some),
                found => Ok(found),
            },
        )
    }

    /// Waits until `poll` finds the message at `position`.
    #[inline]
    pub fn wait_to_recv<R>(
        &mut self,
        wait: Wait,
        position: u64,
        mut poll: impl FnMut(&Ring<Region>) -> Result<Option<R>>,
    ) -> Result<R> {
        let ring = &self.ring;
        self.kernel.wait(
            wait,
            &self.pace,
            || Error::Empty,
            &mut self.waits,
            || match poll(ring)? {
                None if ring.is_closed_at(position) => Err(Error::Disconnected),
                found => Ok(found),
            },
        )
    }

    /// Tells the kernel, through `mark_ring`, that this end is gone.
    pub fn hang_up(&self, mark_ring: impl FnOnce(&Ring<Region>)) {
        if self.kernel.check_process().is_ok() {
            mark_ring(&self.ring);
            // The last handle is about to stop the kernel. Any failure stays with the other ends.
            if !self.kernel.is_last_handle() {
                let _ = self.kernel.notify();
            }
        }
    }

    pub fn counters(&self, position: u64) -> Counters {
        let messages = position.wrapping_sub(self.ring.shape.first);
        Counters { messages, waits: self.waits, launches: self.kernel.launches() }
    }

    /// Shows the host's position, the device's, and the kernel's state.
    pub fn debug(&self, name: &str, position: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ring, mut fields) = (&self.ring, f.debug_struct(name));
        fields.field("slots", &ring.shape.count).field("host_position", &position);
        if self.kernel.check_process().is_ok() {
            let device_position = match ring.shape.kind {
                Kind::SlotsIn | Kind::WordsIn => ring.head(position),
                Kind::SlotsOut | Kind::WordsOut => ring.first_unwritten(position),
            };
            fields.field("device_position", &device_position);
        }
        fields.field("kernel", &self.kernel).finish()
    }
}

/// Adds the methods that all host ends share, given the paths to its `End` and its position.
macro_rules! common_methods {
    ($($end:ident).+, $($position:ident).+) => {
        /// The kernel at the other end.
        pub fn kernel(&self) -> &$crate::Kernel {
            &self.$($end).+.kernel
        }

        /// Chooses how this end's waits spin and sleep, from now on.
        pub fn set_pace(&mut self, pace: $crate::Pace) {
            self.$($end).+.pace = pace;
        }

        /// What has happened at this end so far.
        pub fn counters(&self) -> $crate::Counters {
            self.$($end).+.counters(self.$($position).+)
        }
    };
    ($($end:ident).+, $($position:ident).+, handles) => {
        $crate::ends::common_methods!($($end).+, $($position).+);

        /// What to give the kernel.
        pub fn handle(&self) -> $crate::Handle {
            self.$($end).+.handle
        }

        /// The device address of the ring's mapped memory, for a kernel that does without the
        /// device library, as `ptx/minimal.ptx` does.
        pub fn address(&self) -> u64 {
            self.$($end).+.address
        }
    };
}
pub(crate) use common_methods;

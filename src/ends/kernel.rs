//! The methods of `Kernel` that add an end to it: each allocates the memory and has the kernel keep it.

use super::call_table::CallTable;
use super::server::message_size;
use super::{End, RawSender, word_shape};
use crate::memory::{Pinned, User};
use crate::protocol::host_calls::{CellShape, Cells};
use crate::protocol::layout::{LINE_BYTES, RING_BYTES};
use crate::protocol::{Kind, Region, Ring, Shape};
use crate::{
    Error, Handle, Kernel, Receiver, Result, Sender, Server, Signal, Slots, WordReceiver,
    WordSender,
};
use bytemuck::Pod;

impl Kernel {
    /// Adds a slot ring to the device: `pinring::SlotsIn<T>` there.
    pub fn sender<T: Pod>(&self, slots: Slots) -> Result<Sender<T>> {
        RawSender::new(self.attach(slots.shape::<T>(Kind::SlotsIn)?)?).map(Sender::new)
    }

    /// Adds a slot ring to the host: `pinring::SlotsOut<T>` there. Any number of GPU threads may
    /// send on it. For `emit`, a slot needs room for 32 elements.
    pub fn receiver<T: Pod>(&self, slots: Slots) -> Result<Receiver<T>> {
        self.receivers(slots).map(|[receiver]| receiver)
    }

    /// Adds `N` such rings, for as many reading threads, since one thread reads only about a fifth of
    /// what the link carries. The array of their handles is a `pinring::SlotsOutSet<T, N>` there.
    ///
    /// ```
    /// # use pinring::{Options, Receiver, Slots};
    /// # let kernel = pinring::loopback::context().kernel(Options::once())?;
    /// let rings = kernel.receivers::<[u64; 2], 8>(Slots { count: 256, len: 32 * 8 })?;
    /// let argument = rings.each_ref().map(Receiver::handle);
    /// # Ok::<(), pinring::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`receiver`](Self::receiver), and [`Error::TooSmall`] if `N` is zero.
    pub fn receivers<T: Pod, const N: usize>(&self, slots: Slots) -> Result<[Receiver<T>; N]> {
        Error::at_least("the number of rings", N, 1)?;
        let mut ends = self.attach_lanes(slots.shape::<T>(Kind::SlotsOut)?, N)?;
        Ok(std::array::from_fn(|_| Receiver::new(ends.remove(0))))
    }

    /// Adds a word ring to the device, with room for `count` messages, a power of two:
    /// `pinring::WordsIn<T>` there.
    pub fn word_sender<T: Pod>(&self, count: usize) -> Result<WordSender<T>> {
        RawSender::new(self.attach(word_shape::<T>(Kind::WordsIn, count)?)?).map(WordSender::new)
    }

    /// Adds a word ring to the host, with room for `count` messages, a power of two:
    /// `pinring::WordsOut<T>` there.
    pub fn word_receiver<T: Pod>(&self, count: usize) -> Result<WordReceiver<T>> {
        self.attach(word_shape::<T>(Kind::WordsOut, count)?).map(WordReceiver::new)
    }

    /// Adds a signal: `pinring::Signal` on the device.
    pub fn signal(&self) -> Result<Signal> {
        let memory = Pinned::new(self.context(), LINE_BYTES, User::Ring)?;
        let handle = Handle(memory.address_in(self.context())?);
        // SAFETY: the allocation is zeroed, and the kernel, which the signal has, keeps it.
        let word = unsafe { Region::new(memory.start(), LINE_BYTES) };
        self.keep(memory);
        Ok(Signal::new(word, handle, self.clone()))
    }

    /// Adds a server for calls from the kernel's threads: `pinring::Host<Request, Reply>` there.
    ///
    /// The lanes of a warp that call together hold one of the `cells` until all are answered, and
    /// other warps wait for a free one. Have more cells than slow calls at a time.
    ///
    /// # Errors
    ///
    /// [`Error::SlotCount`] unless `cells` is a power of two up to 4,096. [`Error::Unsupported`] for a
    /// kernel that parks, whose threads would lose their answers, and for one with no
    /// [`timeout`](crate::Options::timeout), which a server that is stuck would hold for ever.
    pub fn server<Request: Pod, Reply: Pod>(&self, cells: usize) -> Result<Server<Request, Reply>> {
        let (request, reply) = const { (message_size::<Request>(), message_size::<Reply>()) };
        self.check_may_call_host()?;
        Error::slot_count(cells, CellShape::MAX_COUNT)?;
        let shape = CellShape { count: cells, request, reply, first: self.first_position() };
        let (context, bytes) = (self.context(), shape.cell(cells));
        let memory = Pinned::new(context, bytes, User::Ring)?;
        let descriptor = shape.descriptor(memory.address_in(context)?);
        let descriptor = context.buffer_for(User::Ring, &descriptor)?;
        // SAFETY: the allocation is zeroed, and the kernel, which the table has, keeps it.
        let cells = Cells { words: unsafe { Region::new(memory.start(), bytes) }, shape };
        let table = CallTable::new(cells, Handle(descriptor.view().address()), self.clone());
        self.keep((memory, descriptor));
        Ok(Server::new(table))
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
        let ends = (0..lanes).map(|lane| {
            let ring = Ring { words: whole.part(lane * shape.bytes, shape.bytes), shape };
            ring.init();
            let handle = Handle(descriptors.view().address() + (lane * RING_BYTES) as u64);
            End::new(ring, handle, address(lane), self.clone())
        });
        let ends = ends.collect();
        self.keep((memory, descriptors));
        Ok(ends)
    }
}

//! The host's end of calls from GPU threads.

use crate::driver::lock;
use crate::memory::{Pinned, User};
use crate::protocol::Region;
use crate::protocol::host_calls::{CellShape, Cells, Record, Taken};
use crate::protocol::layout::{CELL_ROWS, LINE_BYTES, ROW_BYTES, ROW_REQUESTS, WORD_MESSAGE_BYTES};
use crate::{Counters, Error, Handle, Kernel, Pace, Result, Wait};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Answers calls from a kernel's threads, of 1 to 128 bytes each way.
///
/// [`serve`](Self::serve) answers with a closure. [`recv`](Self::recv) gives a [`Call`] to answer
/// later. Clones share the calls between them, so several threads can serve one kernel. Once all of
/// them are dropped, askers get the status `Closed`.
///
/// The host sees what a thread wrote before it asked, and the thread sees what the host wrote before
/// it answered. So a request can name memory for bulk data.
///
/// ```
/// # use pinring::{Grid, Handle, Options, ptx, loopback::{Block, Life, Loopback}};
/// # const MY_PTX: &str = ".version 6.3\n.entry look_up() {}";
/// # let look_up = |block: &mut Block, (life, host): (Life, Handle)| {
/// #     block.enter(life).unwrap();
/// #     assert_eq!(block.call_host(host, &2u32), Ok(0.25f64));
/// # };
/// # let gpu = unsafe { Loopback::new().kernel("look_up", look_up) }.driver().context(0)?;
/// let function = gpu.link(&[ptx::LIBRARY, MY_PTX])?.function("look_up")?;
/// let kernel = gpu.kernel(Options::once())?;
/// let mut server = kernel.server::<u32, f64>(128)?;
/// // SAFETY: the kernel takes a `pinring::Host<u32, double>`, and uses nothing else.
/// unsafe { kernel.launch(&function, Grid::new(100, 256), (server.handle(),)) }?;
///
/// let table = [1.0, 0.5, 0.25];
/// server.serve(|&key| table.get(key as usize).copied().unwrap_or(f64::NAN))?;
/// # Ok::<(), pinring::Error>(())
/// ```
///
/// A larger type does not compile:
///
/// ```compile_fail,E0080
/// # let kernel = pinring::loopback::context().kernel(pinring::Options::once()).unwrap();
/// kernel.server::<u32, [u8; 129]>(8);
/// ```
pub struct Server<Request, Reply> {
    table: Arc<ShutOnDrop>,
    /// The cell to look at first, so that each gets its turn.
    cursor: usize,
    pub(super) pace: Pace,
    counters: Counters,
    types: PhantomData<fn(Reply) -> Request>,
}

/// One GPU thread's request, to which it dereferences, and the means to answer it from any thread.
///
/// Dropping it gives that thread the status `Unanswered`. The lanes of a warp that called together
/// return together, so answer each without waiting for another's next call.
#[must_use = "a GPU thread waits for the reply"]
pub struct Call<Request, Reply> {
    request: Request,
    lanes: TakenLanes<Arc<CallTable>>,
    reply: PhantomData<fn(Reply)>,
}

/// What servers and their calls share.
struct CallTable {
    cells: Cells<Region>,
    records: Box<[Mutex<Record>]>,
    /// Each cell's newest stamp that has no lane left to hand out. It only saves taking the mutex,
    /// so relaxed accesses suffice.
    drained_stamps: Arc<[AtomicU64]>,
    handle: Handle,
    /// Owns the memory that `cells` points to.
    kernel: Kernel,
}

/// The servers' share of a table. Dropping it shuts every cell.
struct ShutOnDrop(Arc<CallTable>);

/// Lanes that are handed back when this is dropped, if not before.
struct TakenLanes<D: Deref<Target = CallTable>> {
    table: D,
    taken: Taken,
}

impl Kernel {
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
        let (record, each) = (cells.init(), 0..shape.count);
        let table = CallTable {
            records: each.clone().map(|_| Mutex::new(record)).collect(),
            drained_stamps: each.map(|cell| AtomicU64::new(cells.stamp(cell))).collect(),
            cells,
            handle: Handle(descriptor.view().address()),
            kernel: self.clone(),
        };
        self.keep((memory, descriptor));
        Ok(Server::new(Arc::new(ShutOnDrop(Arc::new(table))), 0, Pace::new()))
    }
}

const fn message_size<T>() -> usize {
    assert!(
        size_of::<T>() >= 1 && size_of::<T>() <= WORD_MESSAGE_BYTES,
        "a call to the host carries 1 to 128 bytes each way; name other memory in it for more"
    );
    size_of::<T>()
}

impl<Request: Pod, Reply: Pod> Server<Request, Reply> {
    /// Answers every call with what `answer` returns, until the kernel has returned.
    ///
    /// # Errors
    ///
    /// As for [`answer`](Self::answer), but for `Disconnected`. It can be called again after
    /// [`Error::TooLate`].
    pub fn serve(&mut self, mut answer: impl FnMut(&Request) -> Reply) -> Result<()> {
        loop {
            match self.answer(&mut answer) {
                Ok(_) => {}
                Err(Error::Disconnected) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for calls, answers those of one warp, and says how many they were. If `answer` panics,
    /// that warp's other calls are left unanswered.
    ///
    /// # Errors
    ///
    /// Those of [`recv`](Self::recv) and [`Call::reply`].
    pub fn answer(&mut self, answer: impl FnMut(&Request) -> Reply) -> Result<usize> {
        self.answer_timeout(Wait::FOREVER, answer)
    }

    /// As [`answer`](Self::answer), or [`Error::Empty`] at once.
    pub fn try_answer(&mut self, answer: impl FnMut(&Request) -> Reply) -> Result<usize> {
        self.answer_timeout(Wait::TRY, answer)
    }

    /// As [`answer`](Self::answer), or [`Error::Timeout`].
    #[inline]
    pub fn answer_timeout(
        &mut self,
        wait: impl Into<Wait>,
        mut answer: impl FnMut(&Request) -> Reply,
    ) -> Result<usize> {
        let taken = self.take(u32::MAX, wait.into())?;
        let (all, mut lanes) = (taken.lanes.clone(), TakenLanes { table: &*self.table.0, taken });
        let next = self.table.0.prefetch_next_header(lanes.taken.cell);
        for lane in all.clone() {
            next.inspect(|&start| self.table.0.prefetch_rows::<Request, Reply>(start, lane));
            lanes.reply(lane, &answer(&lanes.request(lane)))?;
        }
        lanes.finish().map(|()| all.len())
    }

    /// Waits for the next call, to answer later. Calls of different warps come in no promised order.
    ///
    /// # Errors
    ///
    /// [`Error::Disconnected`] once the kernel has returned, or its fault, refusal or stop.
    /// [`Error::TooLate`] for a warp that timed out before its calls were taken, and [`Error::Corrupt`]
    /// for a request that breaks the protocol. Other calls can still be received after those two.
    pub fn recv(&mut self) -> Result<Call<Request, Reply>> {
        self.recv_timeout(Wait::FOREVER)
    }

    /// As [`recv`](Self::recv), or [`Error::Empty`] at once.
    pub fn try_recv(&mut self) -> Result<Call<Request, Reply>> {
        self.recv_timeout(Wait::TRY)
    }

    /// As [`recv`](Self::recv), or [`Error::Timeout`].
    pub fn recv_timeout(&mut self, wait: impl Into<Wait>) -> Result<Call<Request, Reply>> {
        let taken = self.take(1, wait.into())?;
        let lanes = TakenLanes { table: self.table.0.clone(), taken };
        Ok(Call { request: lanes.request(lanes.taken.lanes.start), lanes, reply: PhantomData })
    }

    #[inline]
    fn take(&mut self, most: u32, wait: Wait) -> Result<Taken> {
        let (table, waits) = (&self.table.0, &mut self.counters.waits);
        let poll = || table.take(&mut self.cursor, most);
        match table.kernel.wait(wait, &self.pace, || Error::Empty, waits, poll) {
            // A kernel needs no other way to say that it has asked all that it will.
            Err(Error::Exited) => Err(Error::Disconnected),
            Err(Error::TooLate) => Err(table.why_asker_left()),
            found => found.inspect(|taken| self.counters.messages += taken.lanes.len() as u64),
        }
    }
}

impl<Request, Reply> Server<Request, Reply> {
    fn new(table: Arc<ShutOnDrop>, cursor: usize, pace: Pace) -> Self {
        Self { table, cursor, pace, counters: Counters::default(), types: PhantomData }
    }

    /// Holds when some cell has news.
    #[cfg(feature = "async")]
    pub(super) fn probe(&self) -> crate::resident::Probe {
        let (cells, drained_stamps) =
            (self.table.0.cells.clone(), self.table.0.drained_stamps.clone());
        Box::new(move || {
            (0..cells.shape.count)
                .any(|cell| pending_stamp(&cells, &drained_stamps, cell).is_some())
        })
    }

    /// What to give the kernel.
    pub fn handle(&self) -> Handle {
        self.table.0.handle
    }

    /// The kernel at the other end.
    pub fn kernel(&self) -> &Kernel {
        &self.table.0.kernel
    }

    /// Chooses how this clone's waits spin and sleep, from now on.
    pub fn set_pace(&mut self, pace: Pace) {
        self.pace = pace;
    }

    /// What has happened at this clone so far. Each call is one message.
    pub fn counters(&self) -> Counters {
        Counters { launches: self.kernel().launches(), ..self.counters }
    }
}

impl<Request, Reply: Pod> Call<Request, Reply> {
    /// Answers the call. It never waits.
    ///
    /// # Errors
    ///
    /// [`Error::TooLate`] if the thread has timed out, [`Error::Stopped`] if it has left because of a
    /// stop, and [`Error::Disconnected`] if the server has been dropped. The reply then reaches nobody.
    /// A thread that gives up at this very moment goes unnoticed.
    pub fn reply(mut self, reply: &Reply) -> Result<()> {
        self.lanes.reply(self.lanes.taken.lanes.start, reply)?;
        self.lanes.finish()
    }
}

impl CallTable {
    /// Why an asker has left without its answer.
    fn why_asker_left(&self) -> Error {
        if self.kernel.check() == Err(Error::Stopped) { Error::Stopped } else { Error::TooLate }
    }

    /// If the cell after `cell` has a call, starts to fetch its header, and returns its offset.
    #[inline]
    fn prefetch_next_header(&self, cell: usize) -> Option<usize> {
        let next = (cell + 1) & (self.cells.shape.count - 1);
        let start = pending_stamp(&self.cells, &self.drained_stamps, next)
            .map(|_| self.cells.shape.cell(next));
        start.inspect(|&start| self.cells.words.prefetch(start))
    }

    /// Starts to fetch one of 32 equal shares of the rows of the cell at `start`. A busy server waits
    /// mostly for its cache, so it fetches a share of the next cell with each lane that it answers.
    #[inline(always)]
    fn prefetch_rows<Request, Reply>(&self, start: usize, share: u32) {
        let rows = size_of::<Request>().max(size_of::<Reply>()).div_ceil(16);
        let bytes = rows * ROW_BYTES / 32;
        let first = start + CELL_ROWS + share as usize * bytes;
        (0..bytes).step_by(64).for_each(|offset| self.cells.words.prefetch(first + offset));
    }

    /// Hands out up to `most` lanes of the first cell from `cursor` on that has any.
    #[inline]
    fn take(&self, cursor: &mut usize, most: u32) -> Result<Option<Taken>> {
        let count = self.cells.shape.count;
        for cell in (*cursor..*cursor + count).map(|cell| cell & (count - 1)) {
            let Some(stamp) = pending_stamp(&self.cells, &self.drained_stamps, cell) else {
                continue;
            };
            // Past this cell, so that a corrupt one does not hide the others.
            *cursor = cell + 1;
            let record = &mut *lock(&self.records[cell]);
            let taken = self.cells.take(cell, record, most)?;
            if record.has_more() {
                *cursor = cell;
            } else {
                self.drained_stamps[cell].store(stamp, Relaxed);
            }
            if let Some(taken) = taken {
                if taken.is_early() {
                    // The misses on the header and the reply then overlap with those on the request.
                    let lines = (taken.start..taken.start + CELL_ROWS).step_by(LINE_BYTES);
                    lines.for_each(|at| self.cells.words.prefetch(at));
                }
                return Ok(Some(taken));
            }
        }
        Ok(None)
    }
}

/// A cell's stamp, unless that has been dealt with.
#[inline]
fn pending_stamp(cells: &Cells<Region>, drained_stamps: &[AtomicU64], cell: usize) -> Option<u64> {
    Some(cells.stamp(cell)).filter(|&stamp| stamp != drained_stamps[cell].load(Relaxed))
}

impl<D: Deref<Target = CallTable>> TakenLanes<D> {
    #[inline(always)]
    fn request<Request: Pod>(&self, lane: u32) -> Request {
        let mut request = Request::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut request);
        assert!(self.taken.lanes.contains(&lane));
        // SAFETY: `finish` empties the range, so this lane is still the host's, and this thread's.
        unsafe { self.table.cells.read(self.taken.start + ROW_REQUESTS, lane, bytes) };
        request
    }

    #[inline(always)]
    fn reply(&mut self, lane: u32, reply: &impl Pod) -> Result<()> {
        self.table.kernel.check_process()?;
        assert!(self.taken.lanes.contains(&lane));
        // SAFETY: as in `request`.
        unsafe { self.table.cells.reply(&mut self.taken, lane, bytemuck::bytes_of(reply)) };
        Ok(())
    }

    #[inline]
    fn finish(&mut self) -> Result<()> {
        let table = &*self.table;
        table.kernel.check_process()?;
        let record = &mut *lock(&table.records[self.taken.cell]);
        let is_in_time = table.cells.finish(&self.taken, record);
        self.taken.lanes = 0..0;
        match (is_in_time, record.is_shut()) {
            (_, true) => Err(Error::Disconnected),
            (true, _) => Ok(()),
            _ => Err(table.why_asker_left()),
        }
    }
}

impl<D: Deref<Target = CallTable>> Drop for TakenLanes<D> {
    #[inline]
    fn drop(&mut self) {
        if !self.taken.lanes.is_empty() {
            // Nobody is left to tell that the askers have gone.
            let _ = self.finish();
        }
    }
}

impl Drop for ShutOnDrop {
    fn drop(&mut self) {
        if self.0.kernel.check_process().is_ok() {
            let records = self.0.records.iter().enumerate();
            records.for_each(|(cell, record)| self.0.cells.shut(cell, &mut lock(record)));
        }
    }
}

/// The clone has this one's pace, and counters of its own.
impl<Request, Reply> Clone for Server<Request, Reply> {
    fn clone(&self) -> Self {
        Self::new(self.table.clone(), self.cursor, self.pace)
    }
}

impl<Request, Reply> Deref for Call<Request, Reply> {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

impl<Request, Reply> fmt::Debug for Server<Request, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Server");
        fields.field("cells", &self.table.0.records.len()).field("calls", &self.counters.messages);
        fields.field("kernel", self.kernel()).finish()
    }
}

impl<Request: fmt::Debug, Reply> fmt::Debug for Call<Request, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.request).finish()
    }
}

//! Buffers in device memory.

use super::allocation::{Allocation, Place, Purpose};
use crate::driver::{Owner, call};
use crate::{Context, Error, Result, View};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

/// Elements in a GPU's own memory.
///
/// ```
/// # let gpu = pinring::loopback::context();
/// let buffer = gpu.buffer(&[1u16, 2, 3])?;
/// assert_eq!(buffer.to_vec()?, [1, 2, 3]);
/// # Ok::<(), pinring::Error>(())
/// ```
pub struct DeviceBuffer<T> {
    memory: Arc<DeviceMemory>,
    len: usize,
    element: PhantomData<fn() -> T>,
}

/// The allocation behind a buffer. A kernel that may still use it holds a share.
pub(crate) struct DeviceMemory {
    context: Context,
    /// Zero for an empty buffer, which has no allocation.
    address: u64,
    _allocation: Option<Allocation>,
    /// Present when the memory is somebody else's to free.
    owner: Option<Owner>,
}

impl Context {
    /// A buffer of `len` zeroed elements.
    ///
    /// # Errors
    ///
    /// [`Error::Overflow`] if the size is more than `isize::MAX` bytes, and [`Error::Alloc`] if the
    /// GPU has no room.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.zeros_for(Purpose::Program, len)
    }

    pub(crate) fn zeros_for<T: Pod>(
        &self,
        purpose: Purpose,
        len: usize,
    ) -> Result<DeviceBuffer<T>> {
        let buffer = self.allocate::<T>(len, purpose)?;
        if buffer.bytes() > 0 {
            let (stream, address) = (self.copy_stream()?, buffer.memory.address);
            // SAFETY: the range is the new allocation, which is kept until the work has ended.
            unsafe { call!(self, cuMemsetD8Async(address, 0, buffer.bytes(), stream.as_raw())) }?;
            stream.settle_owning(buffer.share())?;
        }
        Ok(buffer)
    }

    /// A buffer that holds a copy of `data`, made by the driver's own copy. For much data,
    /// [`upload_slice`](Self::upload_slice) is faster.
    ///
    /// # Errors
    ///
    /// [`Error::Alloc`] if the GPU has no room.
    pub fn buffer<T: Pod>(&self, data: &[T]) -> Result<DeviceBuffer<T>> {
        self.buffer_for(Purpose::Program, data)
    }

    pub(crate) fn buffer_for<T: Pod>(
        &self,
        purpose: Purpose,
        data: &[T],
    ) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.allocate::<T>(data.len(), purpose)?;
        buffer.write_directly(0, data).map(|()| buffer)
    }

    /// Uses device memory that another library allocated, and keeps `owner` for as long as the
    /// buffer or a kernel of this crate needs it.
    ///
    /// # Safety
    ///
    /// - `address` is that of `len` elements of device memory in this context, aligned for `T`,
    ///   which stay allocated for as long as `owner` lives.
    /// - Other work on that memory is ordered against this crate's, for example with
    ///   [`Upload::after`](crate::Upload::after) and [`Upload::flush`](crate::Upload::flush).
    pub unsafe fn adopt_buffer<T: Pod>(
        &self,
        address: u64,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> DeviceBuffer<T> {
        let (context, owner) = (self.clone(), Some(Box::new(owner) as _));
        let memory = DeviceMemory { context, address, _allocation: None, owner };
        DeviceBuffer { memory: Arc::new(memory), len, element: PhantomData }
    }

    fn allocate<T>(&self, len: usize, purpose: Purpose) -> Result<DeviceBuffer<T>> {
        let bytes = Error::product(len, size_of::<T>())?;
        let allocate = || Allocation::new(self, Place::Device, bytes, purpose);
        let (context, allocation) = (self.clone(), (bytes > 0).then(allocate).transpose()?);
        let address = allocation.as_ref().map_or(0, Allocation::address);
        let memory = DeviceMemory { context, address, _allocation: allocation, owner: None };
        Ok(DeviceBuffer { memory: Arc::new(memory), len, element: PhantomData })
    }
}

impl<T> DeviceBuffer<T> {
    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its address and length, for a kernel.
    pub fn view(&self) -> View<T> {
        View::new(self.memory.address, self.len)
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.memory.context
    }

    fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// The device addresses of `len` elements from `offset`.
    pub(crate) fn span(&self, offset: usize, len: usize) -> Result<Range<u64>> {
        Error::inside("elements", offset, len, self.len())?;
        let address = |element| self.view().address() + (element * size_of::<T>()) as u64;
        Ok(address(offset)..address(offset + len))
    }

    /// The first of those addresses, unless there are none.
    pub(crate) fn start_of(&self, offset: usize, len: usize) -> Result<Option<u64>> {
        Ok(self.span(offset, len)?.next())
    }

    /// Keeps the memory allocated, whatever becomes of the buffer.
    pub(crate) fn share(&self) -> Arc<DeviceMemory> {
        self.memory.clone()
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// Its elements, fetched by the driver's own copy. For much data,
    /// [`download_slice`](Context::download_slice) is faster.
    ///
    /// # Errors
    ///
    /// [`Error::Alloc`] if the host has no room, and [`Error::Driver`] if the copy fails.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.read(self.view())
    }

    /// The elements of `part`, which is inside the buffer.
    pub(crate) fn read(&self, part: View<T>) -> Result<Vec<T>> {
        let offset = (part.address() - self.memory.address) as usize;
        Error::inside("bytes", offset, part.len() * size_of::<T>(), self.bytes())?;
        // SAFETY: the share keeps that range allocated.
        unsafe { read_device(self.context(), part.address(), part.len(), self.share()) }
    }
}

/// # Safety
///
/// `address` is that of `len` elements of device memory in `context`, which `owner` keeps allocated.
pub(crate) unsafe fn read_device<T: Pod>(
    context: &Context,
    address: u64,
    len: usize,
    owner: impl Send + 'static,
) -> Result<Vec<T>> {
    struct Elements<T>(Vec<T>);
    // SAFETY: `Pod` values are plain bytes, which belong to no thread.
    unsafe impl<T: Pod> Send for Elements<T> {}

    let bytes = len * size_of::<T>();
    let mut data = bytemuck::try_zeroed_vec::<T>(len).map_err(|()| {
        let cause = Box::new(Error::Unsupported { reason: "the host is out of memory" });
        Error::Alloc { what: "host memory", bytes, cause }
    })?;
    if bytes == 0 {
        return Ok(data);
    }
    let (stream, to) = (context.copy_stream()?, data.as_mut_ptr().cast());
    let memory = (Elements(data), owner);
    // SAFETY: both ranges are `bytes` long, and are kept until the copy has ended.
    let queued =
        unsafe { call!(context, cuMemcpyDtoHAsync_v2(to, address, bytes, stream.as_raw())) };
    // This call waits for the copy too, so even its failure may leave one running.
    let settled = stream.settle_owning(memory);
    queued.and(settled).map(|(Elements(data), _)| data)
}

impl DeviceMemory {
    pub fn context(&self) -> &Context {
        &self.context
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // Dropping the owner frees the memory, which waits for kernels, so it goes through the
        // gate.
        if let Some(owner) = self.owner.take() {
            self.context.driver().drop_when_gate_opens(
                self.context.reach(),
                (owner, self.context.clone()),
                None,
            );
        }
    }
}

impl<T> fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeviceBuffer").field(&self.view()).finish()
    }
}

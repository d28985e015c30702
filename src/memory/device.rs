//! Buffers in device memory.

use crate::driver::{Owner, Reach, call};
use crate::{Context, Error, Result, View};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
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
    /// Present when the memory is somebody else's to free.
    owner: Option<Owner>,
}

impl Context {
    /// A buffer of `len` zeroed elements.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let buffer = self.allocate::<T>(len)?;
        if buffer.bytes() > 0 {
            let (stream, address) = (self.chores()?, buffer.memory.address);
            // SAFETY: the range is the new allocation, and a free would wait for the work.
            unsafe { call!(self, cuMemsetD8Async(address, 0, buffer.bytes(), stream.as_raw())) }?;
            stream.synchronize()?;
        }
        Ok(buffer)
    }

    /// A buffer that holds a copy of `data`, made by the driver's own copy. For much data,
    /// [`upload_slice`](Self::upload_slice) is faster.
    pub fn buffer<T: Pod>(&self, data: &[T]) -> Result<DeviceBuffer<T>> {
        let buffer = self.allocate::<T>(data.len())?;
        if buffer.bytes() > 0 {
            let (stream, to, from) = (self.chores()?, buffer.memory.address, data.as_ptr().cast());
            // SAFETY: both ranges are `bytes` long, and the copy ends before `data` is given back.
            unsafe {
                call!(self, cuMemcpyHtoDAsync_v2(to, from, buffer.bytes(), stream.as_raw()))
            }?;
            stream.settle_or_abort()?;
        }
        Ok(buffer)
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
        let memory = DeviceMemory { context: self.clone(), address, owner: Some(Box::new(owner)) };
        DeviceBuffer { memory: Arc::new(memory), len, element: PhantomData }
    }

    fn allocate<T>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let (bytes, mut address) = (Error::product(len, size_of::<T>())?, 0);
        if bytes > 0 {
            // SAFETY: the pointer is to a local.
            unsafe { call!(self, cuMemAlloc_v2(&mut address, bytes)) }.map_err(|cause| {
                Error::Alloc { what: "device memory", bytes, cause: cause.into() }
            })?;
        }
        let memory = DeviceMemory { context: self.clone(), address, owner: None };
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

    pub(crate) fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// Keeps the memory allocated, whatever becomes of the buffer.
    pub(crate) fn share(&self) -> Arc<DeviceMemory> {
        self.memory.clone()
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// Its elements, fetched by the driver's own copy. For much data,
    /// [`download_slice`](Context::download_slice) is faster.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        // SAFETY: the buffer is that range.
        unsafe { read_device(self.context(), self.memory.address, self.len) }
    }
}

/// # Safety
///
/// `address` is that of `len` elements of device memory in `context`.
pub(crate) unsafe fn read_device<T: Pod>(
    context: &Context,
    address: u64,
    len: usize,
) -> Result<Vec<T>> {
    let mut data = vec![T::zeroed(); len];
    let (to, bytes) = (data.as_mut_ptr().cast(), len * size_of::<T>());
    if bytes > 0 {
        let stream = context.chores()?;
        // SAFETY: both ranges are `bytes` long, and `data` is kept until the copy has ended.
        unsafe { call!(context, cuMemcpyDtoHAsync_v2(to, address, bytes, stream.as_raw())) }?;
        stream.settle_or_abort()?;
    }
    Ok(data)
}

impl DeviceMemory {
    pub fn context(&self) -> &Context {
        &self.context
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let (context, address, owner) = (self.context.clone(), self.address, self.owner.take());
        // An owner frees the memory when it is dropped, so that waits at the gate too.
        self.context.driver().when_quiet(Reach::Context(context.as_raw()), move || {
            if owner.is_none() && address != 0 {
                // SAFETY: this was the last share, and the driver waits for work that still runs.
                let _ = unsafe { call!(context, cuMemFree_v2(address)) };
            }
        });
    }
}

impl<T> fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeviceBuffer").field(&self.view()).finish()
    }
}

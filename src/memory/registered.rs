//! Pinning memory that the program already has.

use super::{limit::check_room, mapped::view_of, pinned_range::PinnedRange, stable_box::StableBox};
use crate::driver::{Reach, call};
use crate::{Context, Error, Mapped, Refused, Result, View, sys};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::time::Duration;
use std::{fmt, mem, thread};

/// Memory that is pinned where it lies, and `M`, its owner: a `Vec`, a boxed slice, a file mapping.
///
/// It dereferences to [`Mapped`]; mutably, only if it is `WRITABLE`. Dropping it unpins the memory
/// and then drops the owner.
///
/// ```
/// # let gpu = pinring::loopback::context();
/// let mut pinned = gpu.register(vec![1u32, 2, 3])?;
/// let mut device = gpu.buffer(&[7, 8, 9])?;
/// gpu.stream()?.scope(|scope| scope.lend(&mut device)?.copy_to(&mut pinned))?;
/// assert_eq!(pinned.into_inner()?, [7, 8, 9]);
/// # Ok::<(), pinring::Error>(())
/// ```
pub struct Registered<M: Send + 'static, const WRITABLE: bool = true> {
    /// The slice that the owner lent. The owner is not touched again while this is in use.
    start: NonNull<u8>,
    len: usize,
    /// `None` once it has been taken apart.
    parts: Option<(Registration, StableBox<M>)>,
    /// The element type comes from `M`. If `M` could be replaced by a subtype, the memory could be
    /// read as another type.
    invariant: PhantomData<fn(M) -> M>,
}

// SAFETY: it is an `M`, and a slice of elements that were `Send` and `Sync` when it was made.
unsafe impl<M: Send, const WRITABLE: bool> Send for Registered<M, WRITABLE> {}
// SAFETY: as for `Send`; a shared reference reaches only the elements.
unsafe impl<M: Send, const WRITABLE: bool> Sync for Registered<M, WRITABLE> {}

/// A range that the driver has registered. Its holder ends that with `unregister`.
struct Registration {
    context: Context,
    address: usize,
    /// `None` for an empty range, which the driver never sees.
    pinned: Option<PinnedRange>,
}

impl Registration {
    /// # Safety
    ///
    /// `elements` stay allocated until they are unregistered.
    unsafe fn new<T>(context: &Context, elements: NonNull<[T]>, writable: bool) -> Result<Self> {
        let (host, bytes) = (elements.as_ptr().cast(), elements.len() * size_of::<T>());
        let (device, address) = (context.device(), elements.as_ptr().expose_provenance());
        if bytes == 0 {
            return Ok(Self { context: context.clone(), address, pinned: None });
        }
        let cannot =
            |read_only| Error::CannotRegister { ordinal: device.ordinal, bytes, read_only };
        if !device.can_register {
            return Err(cannot(false));
        }
        let failed =
            |cause| Error::Alloc { what: "registered memory", bytes, cause: Box::new(cause) };
        check_room(context.driver(), bytes).map_err(failed)?;
        let pinned = PinnedRange::new(context.driver(), address, bytes)?;
        let register = |extra| {
            let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
            // SAFETY: the caller keeps the range allocated, and registering changes no byte of it.
            unsafe { call!(context, cuMemHostRegister_v2(host, bytes, flags | extra)) }
        };
        let is_pinned = || view_of(context, elements).is_ok();
        match register(0) {
            Ok(()) => {}
            // For a range that another library got from `cuMemHostAlloc`, the driver says only
            // "invalid value". So this also asks whether the range is pinned.
            Err(Error::Driver { code, .. })
                if code == sys::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED || is_pinned() =>
            {
                let range = address..address + bytes;
                return Err(Error::Overlap { range: range.clone(), pinned: range });
            }
            // The read-only flag protects whole pages, and a heap page may also hold a range that
            // kernels write. So the flag is used only when the driver refuses the memory without
            // it.
            Err(_) if !writable && device.can_register_read_only => {
                register(sys::CU_MEMHOSTREGISTER_READ_ONLY).map_err(failed)?;
            }
            Err(Error::Driver { code: sys::CUDA_ERROR_INVALID_VALUE, .. }) if !writable => {
                return Err(cannot(true));
            }
            Err(cause) => return Err(failed(cause)),
        }
        Ok(Self { context: context.clone(), address, pinned: Some(pinned) })
    }

    /// The driver makes this wait for every running kernel, so it is called through the gate.
    fn unregister(&mut self) -> Result<()> {
        if self.pinned.is_some() {
            let host = ptr::with_exposed_provenance_mut(self.address);
            // SAFETY: the range is registered, and work that uses it would still borrow its holder.
            unsafe { call!(self.context, cuMemHostUnregister(host)) }?;
        }
        self.pinned = None;
        Ok(())
    }

    fn unregister_if_gate_open(&mut self) -> Result<()> {
        if self.pinned.is_none() {
            return Ok(());
        }
        self.context.driver().clone().if_gate_open(Reach::EveryContext, || self.unregister())
    }
}

impl Context {
    /// Pins the slice that `owner` holds, at whatever alignment, for kernels to read and write.
    ///
    /// # Errors
    ///
    /// Each comes with `owner`.
    ///
    /// - [`Error::Overlap`] if some of the slice is pinned already.
    /// - [`Error::CannotRegister`] if the GPU cannot use registered memory.
    /// - [`Error::Alloc`] if that much cannot be pinned, or if the driver refuses the pages.
    pub fn register<T, M>(&self, owner: M) -> Result<Registered<M>, Refused<M>>
    where
        T: Pod + Send + Sync,
        M: DerefMut<Target = [T]> + Send + 'static,
    {
        Registered::new(self, owner, |owner| NonNull::from(&mut **owner))
    }

    /// Pins the slice that `owner` holds, for kernels only to read: an `Arc<[T]>`, or a read-only
    /// file mapping. Pages that are mapped read-only need
    /// [`can_register_read_only`](crate::Device::can_register_read_only).
    ///
    /// # Errors
    ///
    /// As for [`register`](Self::register). [`Error::CannotRegister`] also means that the pages are
    /// mapped read-only, and the GPU cannot use such pages.
    pub fn register_read_only<T, M>(&self, owner: M) -> Result<Registered<M, false>, Refused<M>>
    where
        T: Pod + Send + Sync,
        M: Deref<Target = [T]> + Send + 'static,
    {
        Registered::new(self, owner, |owner| NonNull::from(&**owner))
    }

    /// Pins a borrowed slice while `work` runs, and unpins it even if that panics.
    ///
    /// Unpinning waits for every running kernel. So if one that does not park is launched during
    /// `work`, this returns only when that kernel has ended. [`register`](Self::register) does not
    /// wait like that, and also works beside such a kernel.
    ///
    /// ```
    /// # let gpu = pinring::loopback::context();
    /// let (stream, mut device, mut bytes) = (gpu.stream()?, gpu.buffer(&[1u8, 2])?, [0; 4]);
    /// gpu.with_registered(&mut bytes[1..3], |middle| {
    ///     stream.scope(|scope| scope.lend(&mut device)?.copy_to(middle))
    /// })?;
    /// assert_eq!(bytes, [0, 1, 2, 0]);
    /// # Ok::<(), pinring::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The error of `work`, those of [`register`](Self::register), and [`Error::WouldDeadlock`]
    /// beside a kernel that does not park.
    pub fn with_registered<T: Pod, R>(
        &self,
        slice: &mut [T],
        work: impl FnOnce(&mut Mapped<T>) -> Result<R>,
    ) -> Result<R> {
        let elements = NonNull::from(&mut *slice);
        // SAFETY: the slice is borrowed for the whole call.
        unsafe { self.while_registered(elements, true, || work(Mapped::new_mut(slice))) }
    }

    /// As [`with_registered`](Self::with_registered), for kernels only to read. Pages that are
    /// mapped read-only need [`can_register_read_only`](crate::Device::can_register_read_only).
    ///
    /// # Errors
    ///
    /// As for [`with_registered`](Self::with_registered) and
    /// [`register_read_only`](Self::register_read_only).
    pub fn with_registered_read_only<T: Pod, R>(
        &self,
        slice: &[T],
        work: impl FnOnce(&Mapped<T>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: the slice is borrowed for the whole call.
        unsafe { self.while_registered(slice.into(), false, || work(Mapped::new(slice))) }
    }

    /// # Safety
    ///
    /// `elements` stay allocated until this returns.
    unsafe fn while_registered<T, R>(
        &self,
        elements: NonNull<[T]>,
        writable: bool,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        self.driver().if_gate_open(Reach::EveryContext, || Ok(()))?;
        // SAFETY: they are unregistered below.
        let mut registration = unsafe { Registration::new(self, elements, writable) }?;
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        // Unpinning cannot be put off. The caller may free the slice once this returns, and the
        // driver would then send copies that are meant for the next owner of its addresses to the
        // old pages.
        let unregistered = loop {
            match registration.unregister_if_gate_open() {
                Err(Error::WouldDeadlock) => thread::sleep(Duration::from_millis(1)),
                result => break result,
            }
        };
        let value = outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))?;
        unregistered.map(|()| value)
    }
}

impl<T, M: Deref<Target = [T]> + Send, const WRITABLE: bool> Registered<M, WRITABLE> {
    fn new(
        context: &Context,
        owner: M,
        borrow: impl FnOnce(&mut M) -> NonNull<[T]>,
    ) -> Result<Self, Refused<M>> {
        let owner = StableBox::new(owner);
        // SAFETY: nothing else refers to the owner, which stays put for as long as it is borrowed.
        let elements = borrow(unsafe { &mut *owner.as_ptr() });
        // SAFETY: the owner is dropped or handed back only after `unregister`.
        match unsafe { Registration::new(context, elements, WRITABLE) } {
            Ok(registration) => {
                let parts = Some((registration, owner));
                Ok(Self {
                    start: elements.cast(),
                    len: elements.len(),
                    parts,
                    invariant: PhantomData,
                })
            }
            Err(error) => Err(Refused { error, value: owner.into_inner() }),
        }
    }

    /// Unpins the memory and gives its owner back.
    ///
    /// # Errors
    ///
    /// [`Error::WouldDeadlock`] beside a kernel that does not park. An error comes with `self`.
    #[expect(clippy::missing_panics_doc, reason = "a value that is whole has its parts")]
    pub fn into_inner(mut self) -> Result<M, Refused<Self>> {
        let (mut registration, owner) = self.parts.take().expect("only this and `drop` take them");
        match registration.unregister_if_gate_open() {
            Ok(()) => Ok(owner.into_inner()),
            Err(error) => {
                self.parts = Some((registration, owner));
                Err(Refused { error, value: self })
            }
        }
    }
}

/// These make no reference to the elements, so they may be called while a kernel writes them.
impl<T, M: Deref<Target = [T]> + Send, const WRITABLE: bool> Registered<M, WRITABLE> {
    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The host's address of the first element.
    pub fn as_ptr(&self) -> *const T {
        self.start.as_ptr().cast()
    }

    /// As [`MappedBuffer::view_in`](crate::MappedBuffer::view_in).
    ///
    /// # Errors
    ///
    /// [`Error::Driver`] if the driver of `context` has not pinned the memory.
    pub fn view_in(&self, context: &Context) -> Result<View<T>> {
        view_of(context, self.elements())
    }

    fn elements(&self) -> NonNull<[T]> {
        NonNull::slice_from_raw_parts(self.start.cast(), self.len)
    }
}

impl<T, M: DerefMut<Target = [T]> + Send> Registered<M> {
    /// The host's address of the first element, to write through while no slice of it is in use.
    /// Like [`as_ptr`](Self::as_ptr), it makes no reference.
    pub fn as_mut_ptr(&self) -> *mut T {
        self.start.as_ptr().cast()
    }
}

impl<T, M: Deref<Target = [T]> + Send, const WRITABLE: bool> Deref for Registered<M, WRITABLE> {
    type Target = Mapped<T>;

    fn deref(&self) -> &Mapped<T> {
        // SAFETY: the owner still lends the slice. Work that writes it borrows `self`.
        Mapped::new(unsafe { self.elements().as_ref() })
    }
}

impl<T, M: DerefMut<Target = [T]> + Send> DerefMut for Registered<M> {
    fn deref_mut(&mut self) -> &mut Mapped<T> {
        // SAFETY: as for `deref`, and a writable one was borrowed mutably.
        Mapped::new_mut(unsafe { self.elements().as_mut() })
    }
}

impl<M: Send, const WRITABLE: bool> Drop for Registered<M, WRITABLE> {
    fn drop(&mut self) {
        let Some((mut registration, owner)) = self.parts.take() else { return };
        registration.context.driver().clone().when_gate_opens(Reach::EveryContext, move || {
            if registration.unregister().is_err() {
                // Addresses that the driver still maps must not go to anybody else.
                mem::forget(owner);
            }
        });
    }
}

impl<M: Send, const WRITABLE: bool> fmt::Debug for Registered<M, WRITABLE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registered").field(&self.start).field(&self.len).finish()
    }
}

/// What happens beside a kernel that does not park. Closing the gate stands in for such a kernel.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::loopback::{Loopback, Monitor};
    use std::sync::Arc;

    fn watched() -> (Monitor, Context) {
        let monitor = Monitor::new(Loopback::new());
        let gpu = monitor.driver().context(0).unwrap();
        (monitor, gpu)
    }

    #[test]
    fn an_owner_is_neither_returned_nor_dropped_before_its_memory_is_unpinned() -> Result<()> {
        let ((monitor, gpu), data) = (watched(), Arc::<[u8]>::from([1, 2]));
        let (pinned, hold) = (gpu.register_read_only(data.clone())?, gpu.close_gate());
        let refused = pinned.into_inner().unwrap_err();
        assert_eq!((&refused.error, &refused.value[..]), (&Error::WouldDeadlock, &data[..]));
        drop(refused);
        assert_eq!((monitor.live().registered, Arc::strong_count(&data)), (1, 2));
        drop(hold);
        assert_eq!((monitor.live().registered, Arc::strong_count(&data)), (0, 1));
        Ok(())
    }

    #[test]
    fn a_borrowed_slice_is_never_given_back_pinned() -> Result<()> {
        let (monitor, gpu) = watched();
        let hold = gpu.close_gate();
        assert_eq!(gpu.with_registered(&mut [1u8], |_| Ok(())), Err(Error::WouldDeadlock));
        drop(hold);
        let kernel = gpu.with_registered(&mut [1u8], |_| {
            let (hold, monitor) = (gpu.close_gate(), monitor.clone());
            Ok(thread::spawn(move || {
                thread::sleep(Duration::from_millis(20));
                (monitor.live().registered, drop(hold)).0
            }))
        })?;
        assert_eq!(monitor.live().registered, 0);
        assert_eq!(kernel.join().unwrap(), 1);
        Ok(())
    }
}

//! A slice that is known to be pinned.

use crate::driver::call;
use crate::{Context, Error, Result, View};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};

/// A slice of host memory that is pinned, and mapped into every context of its driver.
///
/// It is to [`MappedBuffer`](crate::MappedBuffer) and [`Registered`](crate::Registered) what `str`
/// is to `String`. The host uses it as a plain slice. GPU work borrows it through a
/// [`Scope`](crate::Scope), which takes no other kind of host memory.
///
/// ```
/// # let gpu = pinring::loopback::context();
/// let mut buffer = gpu.mapped::<usize>(5)?;
/// let parts = buffer.parts_mut(2)?;
/// std::thread::scope(|threads| {
///     for (index, part) in parts.enumerate() {
///         threads.spawn(move || part.fill(index));
///     }
/// });
/// assert_eq!(buffer[..], [0, 0, 1, 1, 2]);
/// # Ok::<(), pinring::Error>(())
/// ```
#[repr(transparent)]
#[derive(Debug)]
pub struct Mapped<T>([T]);

impl<T> Mapped<T> {
    /// The caller knows that `slice` stays pinned for as long as it is borrowed.
    pub(super) fn new(slice: &[T]) -> &Self {
        // SAFETY: `Self` is a transparent wrapper.
        unsafe { &*(ptr::from_ref(slice) as *const Self) }
    }

    /// As [`new`](Self::new), and the GPU may write it.
    pub(super) fn new_mut(slice: &mut [T]) -> &mut Self {
        // SAFETY: `Self` is a transparent wrapper.
        unsafe { &mut *(ptr::from_mut(slice) as *mut Self) }
    }

    /// The elements in `range`.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfBounds`] if the range goes past the last element, and [`Error::TooSmall`] if
    /// it ends before it starts.
    pub fn part(&self, range: Range<usize>) -> Result<&Self> {
        check_range(&range, self.len())?;
        Ok(Self::new(&self.0[range]))
    }

    /// The elements in `range`, to write.
    ///
    /// # Errors
    ///
    /// As for [`part`](Self::part).
    pub fn part_mut(&mut self, range: Range<usize>) -> Result<&mut Self> {
        check_range(&range, self.len())?;
        Ok(Self::new_mut(&mut self.0[range]))
    }

    /// Parts of `len` elements each; the last may be shorter.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`] if `len` is zero.
    pub fn parts(&self, len: usize) -> Result<impl ExactSizeIterator<Item = &Self>> {
        Error::at_least(PART_LEN, len, 1)?;
        Ok(self.0.chunks(len).map(Self::new))
    }

    /// Disjoint, writable parts of `len` elements each; the last may be shorter.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`] if `len` is zero.
    pub fn parts_mut(&mut self, len: usize) -> Result<impl ExactSizeIterator<Item = &mut Self>> {
        Error::at_least(PART_LEN, len, 1)?;
        Ok(self.0.chunks_mut(len).map(Self::new_mut))
    }

    /// The first `mid` elements and the rest, both writable. Unlike a slice's, the two halves are
    /// still known to be pinned.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfBounds`] if `mid` is past the end.
    pub fn split_at_mut(&mut self, mid: usize) -> Result<(&mut Self, &mut Self)> {
        check_range(&(0..mid), self.len())?;
        let (first, rest) = self.0.split_at_mut(mid);
        Ok((Self::new_mut(first), Self::new_mut(rest)))
    }
}

const PART_LEN: &str = "the length of a part";

pub(super) fn check_range(range: &Range<usize>, len: usize) -> Result<()> {
    Error::at_least("the end of the range", range.end, range.start)?;
    Error::inside("elements", range.start, range.len(), len)
}

/// Where kernels of `context` find pinned `elements`. With no bytes, the address is zero.
pub(super) fn view_of<T>(context: &Context, elements: NonNull<[T]>) -> Result<View<T>> {
    let (mut address, host) = (0, elements.as_ptr().cast());
    if elements.len() * size_of::<T>() > 0 {
        // SAFETY: the driver only looks `host` up, and refuses memory that it has not pinned.
        unsafe { call!(context, cuMemHostGetDevicePointer_v2(&mut address, host, 0)) }?;
    }
    Ok(View::new(address, elements.len()))
}

impl<T> Deref for Mapped<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Mapped<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

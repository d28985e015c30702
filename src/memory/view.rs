//! What a kernel is given in place of a buffer.

use bytemuck::{Pod, Zeroable};
use std::fmt;
use std::marker::PhantomData;

/// An address that kernels of one context can use, and a length in elements.
///
/// It owns nothing and has no destructor, so it can be a kernel's argument or a field of one. In
/// CUDA C++ it is the header's `pinring::View<T>`: `T* data`, then a 64-bit `len`.
#[repr(C)]
pub struct View<T> {
    address: u64,
    len: u64,
    element: PhantomData<fn() -> T>,
}

impl<T> View<T> {
    pub(crate) fn new(address: u64, len: usize) -> Self {
        Self { address, len: len as u64, element: PhantomData }
    }

    /// The device address of the first element.
    pub fn address(self) -> u64 {
        self.address
    }

    /// How many elements it has.
    pub fn len(self) -> usize {
        self.len as usize
    }

    /// Whether it has no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

impl<T> Clone for View<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<T> {}

// SAFETY: two integers, and no safe call follows the address.
unsafe impl<T> Zeroable for View<T> {}
// SAFETY: as above, with no padding between them.
unsafe impl<T: 'static> Pod for View<T> {}

impl<T> fmt::Debug for View<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({:#x}, {})", self.address, self.len)
    }
}

static_assertions::assert_eq_size!(View<u8>, [u64; 2]);

//! A value that stays in one place while the GPU uses memory borrowed from it.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

/// Like a `Box`, except that it may be moved while a pointer from `as_ptr` is in use. Moving a
/// `Box` asserts that nothing else points into it.
pub(super) struct StableBox<T>(NonNull<T>);

// SAFETY: it owns the value, as a `Box` does.
unsafe impl<T: Send> Send for StableBox<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for StableBox<T> {}

impl<T> StableBox<T> {
    pub fn new(value: T) -> Self {
        Self(NonNull::from(Box::leak(Box::new(value))))
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn into_inner(self) -> T {
        // SAFETY: the pointer came from a `Box`, and `self` will not free it again.
        *unsafe { Box::from_raw(ManuallyDrop::new(self).as_ptr()) }
    }
}

impl<T> Drop for StableBox<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`.
        drop(unsafe { Box::from_raw(self.as_ptr()) });
    }
}

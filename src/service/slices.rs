//! Copying a slice in one call, with rings that the context keeps.

use super::copier::suits_driver;
use crate::driver::lock;
use crate::{Context, Copier, DeviceBuffer, Error, Result};
use bytemuck::Pod;
use std::sync::Mutex;

/// Copying this much through rings saves about the time that it takes to make them.
const BYTES_TO_REPAY_RINGS: usize = 128 << 20;

#[derive(Clone, Copy)]
enum Direction {
    Up,
    Down,
}

/// A context's cache: one copier for each direction, so that an upload and a download can overlap.
#[derive(Default)]
struct CopierCache {
    up: Mutex<CacheEntry>,
    down: Mutex<CacheEntry>,
}

#[derive(Default)]
struct CacheEntry {
    /// `None` until the rings are worth making, and while a call is using them.
    copier: Option<Copier>,
    /// The size of all copies so far that were large enough for rings.
    bytes_so_far: usize,
}

impl Context {
    /// Copies `from` into `to` at element `offset`, and returns when other streams can see it.
    ///
    /// The driver copies a small slice, and one in memory that this crate has pinned. A large
    /// pageable slice goes through a [`Copier`] that the context keeps. Its rings are made once such
    /// slices add up to enough to repay that. They pin under 16 MiB for each direction, or under
    /// 32 MiB beside a kernel that does not park, and are freed when the last clone and handle of
    /// the context is dropped.
    ///
    /// If another thread has those rings, or [`while_parked`](Self::while_parked) already keeps their
    /// kernel off the GPU, the driver makes the copy, or a very large slice gets rings for that call
    /// alone. The driver also makes it if there is no memory for rings, or if a kernel that does not
    /// park keeps them from being made.
    ///
    /// The copy starts at once, so synchronize any stream that is still working on the buffer first.
    ///
    /// ```
    /// # let gpu = pinring::loopback::context();
    /// let (mut buffer, mut back) = (gpu.zeros::<u32>(4)?, [1; 3]);
    /// gpu.upload_slice(&[7, 8], &mut buffer, 2)?;
    /// gpu.download_slice(&buffer, 1, &mut back)?;
    /// assert_eq!(back, [0, 7, 8]);
    /// # Ok::<(), pinring::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfBounds`] for a range outside the buffer, and [`Error::Unsupported`] for a
    /// buffer of another context. Nothing is copied then.
    ///
    /// Otherwise as for [`Copier::upload`], and part of the range may have been written. If the
    /// driver fails so badly that it cannot say whether its copy has ended, it may go on to write
    /// the rest.
    pub fn upload_slice<T: Pod>(
        &self,
        from: &[T],
        to: &mut DeviceBuffer<T>,
        offset: usize,
    ) -> Result<()> {
        self.check_range(to, offset, from.len())?;
        let copier = self.take_copier(Direction::Up, bytemuck::cast_slice(from))?;
        self.use_and_keep(Direction::Up, copier, |it| it.upload(from, to, offset))
            .unwrap_or_else(|| to.write_directly(offset, from))
    }

    /// Fills `to` from element `offset` of `from`. It works as [`upload_slice`](Self::upload_slice)
    /// does, with rings of its own.
    ///
    /// If the driver fails so badly that it cannot say whether its copy is still writing `to`, the
    /// process aborts, as in [`Stream::scope`](crate::Stream::scope).
    ///
    /// # Errors
    ///
    /// As for `upload_slice`.
    pub fn download_slice<T: Pod>(
        &self,
        from: &DeviceBuffer<T>,
        offset: usize,
        to: &mut [T],
    ) -> Result<()> {
        self.check_range(from, offset, to.len())?;
        let copier = self.take_copier(Direction::Down, bytemuck::cast_slice(to))?;
        self.use_and_keep(Direction::Down, copier, |it| it.download(from, offset, to))
            .unwrap_or_else(|| from.read_directly(offset, to))
    }

    fn check_range<T: Pod>(
        &self,
        buffer: &DeviceBuffer<T>,
        offset: usize,
        len: usize,
    ) -> Result<()> {
        self.check_same(buffer.context())?;
        buffer.span(offset, len).map(drop)
    }

    /// A copier for `slice`, unless the driver is faster.
    fn take_copier(&self, direction: Direction, slice: &[u8]) -> Result<Option<Copier>> {
        // A forked child returns or fails here. It must not reach the lock, which may be held by a
        // thread that exists only in the parent.
        if suits_driver(self, slice)? {
            return Ok(None);
        }
        let mut entry = lock(self.cache_entry(direction));
        let was_repaid = entry.bytes_so_far >= BYTES_TO_REPAY_RINGS;
        entry.bytes_so_far = entry.bytes_so_far.saturating_add(slice.len());
        // The first rings are kept, so they are made once all copies add up to enough. After that, no
        // free copier means that the kept one is busy or kept off. Extra rings may be dropped after
        // this call, so they are made only if this slice alone is large enough.
        let repaying = if was_repaid { slice.len() } else { entry.bytes_so_far };
        let kept = entry.copier.take_if(|copier| !copier.is_kept_off());
        drop(entry);
        Ok(kept.or_else(|| (repaying >= BYTES_TO_REPAY_RINGS).then(|| self.bare().copier())))
    }

    /// Runs `work`, and keeps `copier` unless the context has another by then. One that has failed
    /// makes new rings when it is next used. `None` if there is no copier, or it can have no rings now.
    fn use_and_keep(
        &self,
        direction: Direction,
        copier: Option<Copier>,
        work: impl FnOnce(&mut Copier) -> Result<()>,
    ) -> Option<Result<()>> {
        let mut copier = copier?;
        let result = work(&mut copier);
        // The lock is released before an extra copier is dropped, which waits for its kernel.
        let mut entry = lock(self.cache_entry(direction));
        if entry.copier.is_none() {
            entry.copier = Some(copier);
        }
        Some(result).filter(|it| !matches!(it, Err(Error::Alloc { .. } | Error::WouldDeadlock)))
    }

    fn cache_entry(&self, direction: Direction) -> &Mutex<CacheEntry> {
        let cache: &CopierCache = self.cache();
        match direction {
            Direction::Up => &cache.up,
            Direction::Down => &cache.down,
        }
    }
}

//! Pinned memory seen in three dimensions, and its tiles.

use crate::{Error, Mapped, Result};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::{array, fmt};

/// A box of elements in pinned memory: a whole volume, or a tile of one.
///
/// Positions and extents are `[x, y, z]`, in elements, and x runs fastest. An image has a depth of
/// one. For padded rows, make the volume as wide as the pitch and take a [`tile`](Self::tile).
///
/// `B` is the borrow that it stands for. `Volume<&Mapped<T>>` is `Copy`. A `Volume<&mut Mapped<T>>`
/// has its own elements to itself, but not those between its rows, which may belong to other tiles.
///
/// ```
/// # let gpu = pinring::loopback::context();
/// let mut image = gpu.mapped::<u8>(3 * 2)?;
/// for (number, mut tile) in (1..).zip(image.volume_mut([3, 2, 1])?.tiles([2, 2, 1])?) {
///     tile.rows_mut().for_each(|row| row.fill(number));
/// }
/// assert_eq!(image[..], [1, 1, 2, 1, 1, 2]);
/// # Ok::<(), pinring::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Volume<B> {
    pub(super) window: Window,
    borrow: PhantomData<B>,
}

/// Where a box lies. `origin + extent` is within `whole`, which is within the memory at `base`.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub base: NonNull<u8>,
    pub whole: [usize; 3],
    pub origin: [usize; 3],
    pub extent: [usize; 3],
}

// SAFETY: it only describes memory; a volume's borrow decides which threads may reach that.
unsafe impl Send for Window {}
// SAFETY: as for `Send`.
unsafe impl Sync for Window {}

impl Window {
    /// All of `elements`, as one row.
    pub fn one_row<T>(elements: NonNull<[T]>) -> Self {
        let extent = [elements.len(), 1, 1];
        Self { base: elements.cast(), whole: extent, origin: [0; 3], extent }
    }

    fn over<T>(elements: NonNull<[T]>, extent: [usize; 3]) -> Result<Self> {
        Error::inside("elements", 0, count(extent)?, elements.len())?;
        Ok(Self { whole: extent, extent, ..Self::one_row(elements) })
    }

    fn part(self, origin: [usize; 3], extent: [usize; 3]) -> Self {
        Self { origin: array::from_fn(|axis| self.origin[axis] + origin[axis]), extent, ..self }
    }

    /// One of its rows, which must exist.
    pub fn row<T>(self, y: usize, z: usize) -> NonNull<[T]> {
        let ([width, height, _], [x, y, z]) = (self.whole, self.part([0, y, z], [0; 3]).origin);
        // SAFETY: the row is inside the whole volume, whose size does not overflow.
        let start = unsafe { self.base.cast::<T>().add(z * (height * width) + y * width + x) };
        NonNull::slice_from_raw_parts(start, self.extent[0])
    }

    fn rows<T>(self) -> impl Iterator<Item = NonNull<[T]>> {
        let [_, height, depth] = self.extent;
        let (plane, rows) = (height.max(1), height.saturating_mul(depth));
        (0..rows).map(move |row| self.row(row % plane, row / plane))
    }
}

/// How many elements a box has.
pub(super) fn count([width, height, depth]: [usize; 3]) -> Result<usize> {
    Error::product(depth, Error::product(height, width)?)
}

impl<T> Mapped<T> {
    /// Its leading elements as a volume of this extent.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfBounds`] or [`Error::Overflow`] if the volume has more elements than the
    /// slice.
    pub fn volume(&self, extent: [usize; 3]) -> Result<Volume<&Self>> {
        Window::over(NonNull::from(&**self), extent).map(Volume::new)
    }

    /// Its leading elements as a writable volume of this extent.
    ///
    /// # Errors
    ///
    /// As for [`volume`](Self::volume).
    pub fn volume_mut(&mut self, extent: [usize; 3]) -> Result<Volume<&mut Self>> {
        Window::over(NonNull::from(&mut **self), extent).map(Volume::new)
    }
}

impl<B> Volume<B> {
    fn new(window: Window) -> Self {
        Self { window, borrow: PhantomData }
    }

    /// Where it starts in the whole volume.
    pub fn origin(&self) -> [usize; 3] {
        self.window.origin
    }

    /// Its width, height and depth.
    pub fn extent(&self) -> [usize; 3] {
        self.window.extent
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.extent().iter().product()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The box of this `extent` that starts at `origin`, counted from this one's own corner.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfBounds`] if the box does not fit in this one.
    pub fn tile(self, origin: [usize; 3], extent: [usize; 3]) -> Result<Self> {
        for (axis, unit) in ["columns", "rows", "planes"].into_iter().enumerate() {
            Error::inside(unit, origin[axis], extent[axis], self.extent()[axis])?;
        }
        Ok(Self::new(self.window.part(origin, extent)))
    }

    /// Splits it into disjoint tiles of this `extent`, along x first. Those at its far edges are
    /// cut to fit.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`] if a side of `extent` is zero.
    pub fn tiles(self, extent: [usize; 3]) -> Result<impl ExactSizeIterator<Item = Self>> {
        for (side, what) in extent.into_iter().zip(TILE_SIDES) {
            Error::at_least(what, side, 1)?;
        }
        let window = self.window;
        let [across, down, deep] =
            array::from_fn(|axis| window.extent[axis].div_ceil(extent[axis]));
        Ok((0..across * down * deep).map(move |index| {
            let place = [index % across, index / across % down, index / across / down];
            let origin = array::from_fn(|axis| place[axis] * extent[axis]);
            let cut = array::from_fn(|axis| extent[axis].min(window.extent[axis] - origin[axis]));
            Self::new(window.part(origin, cut))
        }))
    }
}

const TILE_SIDES: [&str; 3] = ["a tile's width", "a tile's height", "a tile's depth"];

impl<T, B: Deref<Target = Mapped<T>>> Volume<B> {
    /// Its rows, plane by plane.
    pub fn rows<'a>(&'a self) -> impl Iterator<Item = &'a [T]>
    where
        T: 'a,
    {
        // SAFETY: `self` borrows each of its rows, and nothing between them is covered.
        self.window.rows().map(|row| unsafe { row.as_ref() })
    }
}

impl<T> Volume<&mut Mapped<T>> {
    /// Its rows, plane by plane, to write.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut [T]> {
        // SAFETY: rows are disjoint, and no other tile that is in use has any of their elements.
        self.window.rows().map(|mut row| unsafe { row.as_mut() })
    }

    /// The same box, to read for a while.
    pub fn shared(&self) -> Volume<&Mapped<T>> {
        Volume::new(self.window)
    }

    /// The same box, to hand to a call that takes it by value, and have again afterwards.
    pub fn reborrow(&mut self) -> Volume<&mut Mapped<T>> {
        Volume::new(self.window)
    }
}

impl<B> fmt::Debug for Volume<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Window { origin, extent, whole, .. } = self.window;
        write!(f, "Volume({extent:?} at {origin:?} of {whole:?})")
    }
}

static_assertions::assert_impl_all!(Volume<&Mapped<u8>>: Copy, Send, Sync);
static_assertions::assert_impl_all!(Volume<&mut Mapped<u8>>: Send, Sync);
static_assertions::assert_not_impl_any!(Volume<&mut Mapped<u8>>: Clone);

//! Volumes, their tiles, and copies between those and the device.

use super::{numbers, pinned_copy};
use crate::harness::{Case, Outcome, Rig};
use pinring::{Context, Error, Pod, Result};
use std::{array, thread};

pub fn cases() -> Vec<Case> {
    cases![
        random_tiles_match_a_cpu_copy,
        workers_write_ragged_tiles_side_by_side,
        rows_of_nested_tiles.loopback_only(),
        bad_tiles_are_refused,
        bad_copies_are_refused,
    ]
}

/// A xorshift generator.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 16) as usize % limit
    }

    fn scramble<T: Pod>(&mut self, elements: &mut [T]) {
        bytemuck::cast_slice_mut::<T, u8>(elements).fill_with(|| self.below(256) as u8);
    }

    /// The start and length of a span of `side`. A third are all of it, so that rows often touch.
    fn span(&mut self, side: usize) -> (usize, usize) {
        let len = if self.below(3) == 0 { side } else { 1 + self.below(side) };
        (self.below(side - len + 1), len)
    }
}

/// For each element of a box in turn, its index in a volume of extent `whole`.
fn indices(whole: [usize; 3], origin: [usize; 3], extent: [usize; 3]) -> Vec<usize> {
    let [xs, ys, zs] = array::from_fn(|axis| origin[axis]..origin[axis] + extent[axis]);
    let rows = zs.flat_map(|z| ys.clone().map(move |y| (z * whole[1] + y) * whole[0]));
    rows.flat_map(|row| xs.clone().map(move |x| row + x)).collect()
}

fn random_tiles_match_a_cpu_copy(rig: &Rig) -> Outcome {
    let (gpu, rounds) = (rig.gpu(), rig.scale(200, 15));
    random_tiles::<u8>(&gpu, rounds)?;
    random_tiles::<u16>(&gpu, rounds)?;
    random_tiles::<[u8; 3]>(&gpu, rounds)?;
    random_tiles::<u32>(&gpu, rounds)?;
    random_tiles::<u64>(&gpu, rounds)?;
    random_tiles::<[u32; 5]>(&gpu, rounds)
}

fn random_tiles<T: Pod + PartialEq>(gpu: &Context, rounds: usize) -> Outcome {
    const MOST: [usize; 3] = [37, 11, 6];
    const PADDING: usize = 3;
    let (mut random, stream) = (Random(0x9e37_79b9 * size_of::<T>() as u64), gpu.stream()?);
    let len = (MOST[0] + PADDING) * MOST[1] * MOST[2];
    let [mut source, mut target, mut filler, mut seen] =
        [(); 4].map(|()| gpu.mapped::<T>(len).unwrap());
    let mut device = gpu.zeros::<T>(len)?;
    [&mut source, &mut target, &mut filler].into_iter().for_each(|all| random.scramble(all));
    for _ in 0..rounds {
        let whole = MOST.map(|most| 1 + random.below(most));
        let spans = whole.map(|side| random.span(side));
        let (origin, extent) = (spans.map(|span| span.0), spans.map(|span| span.1));
        let pitch = (random.below(2) == 0).then(|| extent[0] + random.below(PADDING + 1));

        target.copy_from_slice(&filler);
        let (mut on_device, mut on_host) = (filler.to_vec(), filler.to_vec());
        let packed = indices([pitch.unwrap_or(extent[0]), extent[1], extent[2]], [0; 3], extent);
        for (from, to) in indices(whole, origin, extent).into_iter().zip(packed) {
            (on_device[to], on_host[from]) = (source[from], source[from]);
        }

        stream.scope(|scope| {
            let all = scope.lend(&mut device)?;
            let tile = pitch.map_or(Ok(all), |pitch| all.with_pitch(pitch))?;
            all.copy_from(&filler)?;
            tile.copy_from_tile(source.volume(whole)?.tile(origin, extent)?)?;
            tile.copy_to_tile(target.volume_mut(whole)?.tile(origin, extent)?)?;
            all.copy_to(&mut seen)
        })?;
        let case =
            format!("{extent:?} at {origin:?} of {whole:?}, {pitch:?}, {} B", size_of::<T>());
        assert!(seen[..] == on_device, "going up: {case}");
        assert!(target[..] == on_host, "coming down: {case}");
    }
    Ok(())
}

fn workers_write_ragged_tiles_side_by_side(rig: &Rig) -> Outcome {
    let (gpu, whole, extent) = (rig.gpu(), [23, 10, 7], [9, 7, 4]);
    let bytes: Vec<_> = (0..23 * 10 * 7).map(|index| (1 + index % 251) as u8).collect();
    let (source, mut target) = (pinned_copy(&gpu, &bytes)?, gpu.mapped(bytes.len())?);
    let jobs = source.volume(whole)?.tiles(extent)?.zip(target.volume_mut(whole)?.tiles(extent)?);
    assert_eq!(jobs.len(), 3 * 2 * 2);
    thread::scope(|threads| {
        for (from, mut to) in jobs {
            let gpu = &gpu;
            let mut work = move || -> Result<()> {
                let mut device = gpu.zeros(from.len())?;
                gpu.stream()?.scope(|scope| {
                    let device = scope.lend(&mut device)?;
                    device.copy_from_tile(from)?;
                    device.copy_to_tile(to.reborrow())
                })?;
                assert!(to.shared().rows().eq(from.rows()));
                Ok(())
            };
            threads.spawn(move || work().unwrap());
        }
    });
    assert_eq!(target[..], bytes);
    Ok(())
}

fn rows_of_nested_tiles(rig: &Rig) -> Outcome {
    let (whole, mut buffer) = ([7, 6, 5], pinned_copy(&rig.gpu(), &numbers(210))?);
    let mut tiles: Vec<_> =
        buffer.volume_mut(whole)?.tile([1; 3], [5, 5, 3])?.tiles([2; 3])?.collect();
    assert_eq!((tiles[17].origin(), tiles[17].extent()), ([5, 5, 3], [1; 3]));
    for tile in &mut tiles {
        let places = indices(whole, tile.origin(), tile.extent()).into_iter();
        assert!(tile.rows().flatten().copied().eq(places.map(|place| (place as u32 + 1) * 1001)));
        tile.rows_mut().flatten().for_each(|element| *element += 1);
    }
    let mut expected = numbers(210);
    indices(whole, [1; 3], [5, 5, 3]).into_iter().for_each(|place| expected[place] += 1);
    assert_eq!(buffer[..], expected);
    Ok(())
}

fn bad_tiles_are_refused(rig: &Rig) -> Outcome {
    const MAX: usize = usize::MAX;
    let buffer = rig.gpu().mapped::<f32>(24)?;
    let outside = |what, start, len, limit| Some(Error::OutOfBounds { what, start, len, limit });
    assert_eq!(buffer.volume([5, 5, 1]).err(), outside("elements", 0, 25, 24));
    let overflow = Error::Overflow { count: 1 << 32, size: 1 << 32 };
    assert_eq!(buffer.volume([1 << 32, 1, 1 << 32]).err(), Some(overflow));

    let volume = buffer.volume([4, 3, 2])?;
    assert_eq!(volume.tile([3, 0, 0], [2, 1, 1]).err(), outside("columns", 3, 2, 4));
    assert_eq!(volume.tile([0, MAX, 0], [1, 2, 1]).err(), outside("rows", MAX, 2, 3));
    assert_eq!(volume.tile([0, 0, 2], [1; 3]).err(), outside("planes", 2, 1, 2));
    assert_eq!(
        volume.tile([0; 3], [2; 3])?.tile([1; 3], [2, 1, 1]).err(),
        outside("columns", 1, 2, 2)
    );
    let flat = Error::TooSmall { what: "a tile's height", value: 0, min: 1 };
    assert_eq!(volume.tiles([1, 0, 1]).err(), Some(flat));
    assert_eq!(volume.tile([4, 3, 2], [0; 3])?.rows().count(), 0);
    Ok(())
}

fn bad_copies_are_refused(rig: &Rig) -> Outcome {
    let gpu = rig.gpu();
    let (host, mut device) = (pinned_copy(&gpu, &numbers(24))?, gpu.zeros::<u32>(12)?);
    let (tile, max) =
        (host.volume([4, 3, 2])?.tile([0; 3], [3, 2, 2])?, gpu.device().max_pitch / 4);
    let too_large = |result| match result {
        Err(Error::TooLarge { value, max: limit, .. }) => (value, limit) == (max + 1, max),
        _ => false,
    };
    let outside =
        |len, limit| Err(Error::OutOfBounds { what: "device elements", start: 0, len, limit });
    gpu.stream()?.scope(|scope| {
        let device = scope.lend(&mut device)?;
        assert_eq!(device.copy_from(&host), outside(24, 12));
        assert_eq!(device.part(1..12)?.copy_from_tile(tile), outside(12, 11));
        assert_eq!(device.with_pitch(4)?.copy_from_tile(tile), outside(16, 12));
        assert!(matches!(device.part(1..13), Err(Error::OutOfBounds { limit: 12, .. })));

        let narrow = device.with_pitch(2)?.copy_from_tile(tile);
        assert!(matches!(narrow, Err(Error::TooSmall { value: 2, min: 3, .. })));
        assert!(too_large(device.with_pitch(max + 1).map(drop)));
        // With no planes, a volume can be this wide and take no memory.
        let wide = host.volume([max + 1, 2, 0])?.tile([0; 3], [1, 2, 0])?;
        assert!(too_large(device.copy_from_tile(wide)));
        Ok(())
    })?;
    assert_eq!(device.to_vec()?, [0; 12]);
    Ok(())
}

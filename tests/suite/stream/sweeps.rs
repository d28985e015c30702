//! Lengths, offsets and slot sizes. Each write is checked against a copy of the whole buffer that
//! the host keeps, so every byte outside it is a guard.

use super::{assert_same, noise};
use crate::harness::{Case, Outcome, Rig};
use pinring::{Options, Pod, Slots};
use std::io::{Read, Write};
use std::ops::Range;

pub fn cases() -> Vec<Case> {
    let cases = cases![bytes, elements_of_odd_sizes, slices_on_several_threads, slices_in_one_call];
    cases.into_iter().map(|case| case.deadline(30)).collect()
}

const GUARD: usize = 32;

/// Ranges about the edges of a 16-byte unit, a slot and a lap, and the length of a buffer for them.
fn ranges(rig: &Rig, Slots { count, len }: Slots) -> (Vec<Range<usize>>, usize) {
    let (lap, offsets) = (count * len, rig.scale(&[0, 1, 3, 4, 8, 15][..], &[0, 3]));
    let longest = (2 * lap + len + 5).max(17);
    let lengths = [0, 1, 4, 15, 16, 17, len - 1, len, len + 1, lap, longest];
    let from = |offset| lengths.map(|length| GUARD + offset..GUARD + offset + length);
    (offsets.iter().flat_map(from).collect(), GUARD + 15 + longest + GUARD)
}

/// Takes each range up and down, in turn as typed messages and as bytes.
fn sweep<T: Pod>(rig: &Rig, slots: Slots) -> Outcome {
    let (gpu, (ranges, len)) = (rig.gpu(), ranges(rig, slots));
    let mut mirror = noise::<T>(len, 0);
    let mut upload = gpu.upload(gpu.buffer(&mirror)?, slots)?;
    let forms = ranges.iter().flat_map(|range| [(range.clone(), true), (range.clone(), false)]);
    for (turn, (range, is_typed)) in forms.clone().enumerate() {
        let data = noise::<T>(range.len(), turn + 1);
        upload.select(range.start..)?;
        if is_typed {
            data.chunks(slots.len).try_for_each(|message| upload.send(message))?;
        } else {
            let bytes: &[u8] = bytemuck::cast_slice(&data);
            let (front, back) = bytes.split_at(bytes.len() / 3);
            upload.write_all(front).and_then(|()| upload.write_all(back))?;
        }
        assert_eq!(upload.remaining(), len - range.end);
        mirror[range.clone()].copy_from_slice(&data);
        let case = ("up", size_of::<T>(), slots, range, is_typed);
        assert_same(&upload.buffer()?.to_vec()?, &mirror, case);
    }

    let mut download = gpu.download(upload.finish()?, slots)?;
    for (range, is_typed) in forms {
        let mut back = Vec::new();
        download.select(range.clone())?;
        if is_typed {
            download.for_each(|message| back.extend_from_slice(bytemuck::cast_slice(message)))?;
        } else {
            download.read_to_end(&mut back)?;
        }
        let case = ("down", size_of::<T>(), slots, range.clone(), is_typed);
        assert_same(&back, bytemuck::cast_slice(&mirror[range]), case);
    }
    assert_same(&download.finish()?.to_vec()?, &mirror, "the source");
    Ok(())
}

/// From 1 KiB a slot, several blocks share a ring, and not always a power of two of them.
fn bytes(rig: &Rig) -> Outcome {
    let small = [(1, 1), (2, 7), (4, 257), (4, 1600)];
    let large = [(4, 16), (8, 100), (256, 48), (128, 1024), (16, 4096), (8, 4099), (2, 70_001)];
    let mut shapes = small.iter().chain(rig.scale(&large[..], &[]));
    shapes.try_for_each(|&(count, len)| sweep::<u8>(rig, Slots { count, len }))
}

fn elements_of_odd_sizes(rig: &Rig) -> Outcome {
    sweep::<[u8; 3]>(rig, Slots { count: 4, len: 101 })?;
    sweep::<[u16; 7]>(rig, Slots { count: 2, len: 1 })?;
    sweep::<[u32; 5]>(rig, Slots { count: 8, len: rig.scale(205, 13) })
}

fn slices_on_several_threads(rig: &Rig) -> Outcome {
    let (gpu, longest) = (rig.gpu(), rig.scale(3 << 20, 600_000) + 7);
    let shapes = [(3, 4, 20_001), (1, 16, 4096), (8, 16, 64 << 10), (64, 2, 5000)];
    let mut mirror = noise::<u8>(GUARD + 5 + longest + GUARD, 0);
    let (mut buffer, source) = (gpu.buffer(&mirror)?, noise::<u8>(longest + 64, 1));
    let mut turns = 0..;
    for &(threads, count, len) in &shapes[..rig.scale(4, 1)] {
        let mut copier = gpu.copier_with(threads, Slots { count, len }, Options::parking())?;
        for (offset, length) in [GUARD, GUARD + 5].into_iter().flat_map(|offset| {
            [0, 1, len, 256 << 10, (256 << 10) + 1, longest].map(|length| (offset, length))
        }) {
            let data = &source[turns.next().unwrap_or(0)..][..length];
            let (case, range) = ((threads, len, offset, length), offset..offset + length);
            copier.upload(data, &mut buffer, offset)?;
            mirror[range.clone()].copy_from_slice(data);
            assert_same(&buffer.to_vec()?, &mirror, ("up", case));

            let mut back = vec![0xA5; offset + length + GUARD];
            copier.download(&buffer, offset, &mut back[range])?;
            let expected = [&vec![0xA5; offset], data, &[0xA5; GUARD]].concat();
            assert_same(&back, &expected, ("down", case));
        }
    }
    Ok(())
}

/// The longest is past the size from which a download bypasses the cache.
fn slices_in_one_call(rig: &Rig) -> Outcome {
    let (gpu, guard) = (rig.gpu(), [[9u8; 3]]);
    for data in [vec![], noise(5, 1), noise::<[u8; 3]>(100_003, 2).repeat(rig.scale(120, 57))] {
        let (len, expected) = (data.len(), [&guard, &data[..], &guard].concat());
        let mut back = guard.repeat(len + 2);
        let mut buffer = gpu.buffer(&back)?;
        gpu.upload_slice(&data, &mut buffer, 1)?;
        gpu.download_slice(&buffer, 1, &mut back[1..=len])?;
        assert_same(&back, &expected, ("down", len));
        assert_same(&buffer.to_vec()?, &expected, ("up", len));

        let (mut copier, mut back) = (gpu.copier(), guard.repeat(len + 2));
        let mut buffer = gpu.buffer(&back)?;
        copier.upload(&data, &mut buffer, 1)?;
        copier.download(&buffer, 1, &mut back[1..=len])?;
        assert_same(&back, &expected, ("down by a copier", len));
        assert_same(&buffer.to_vec()?, &expected, ("up by a copier", len));
    }
    Ok(())
}

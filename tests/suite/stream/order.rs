//! Every value arrives once and in order, however few slots there are and wherever positions start.

use super::{FOUR, assert_same, drain, floats, messages, noise};
use crate::harness::{Case, Outcome, Rig};
use pinring::{Context, Options, Slots};
use std::io::{Read, Write};
use std::thread;

pub fn cases() -> Vec<Case> {
    cases![
        one_to_eight_through_four_slots.deadline(10),
        many_values_through_few_slots.deadline(30),
        positions_cross_2_to_the_31_32_and_64.deadline(20),
        more_than_4_gib_is_exact.gpu_only().long().deadline(120),
    ]
}

/// Each direction is checked against the driver's own copy.
fn up_and_down(gpu: &Context, values: &[f32], slots: Slots) -> Outcome {
    let mut upload = gpu.upload(gpu.zeros(values.len())?, slots)?;
    values.iter().try_for_each(|&value| upload.send(&[value]))?;
    assert_eq!(upload.counters().messages, values.len() as u64);
    let buffer = upload.finish()?;
    assert_same(&buffer.to_vec()?, values, ("up", slots));

    let (mut download, mut back) = (gpu.download(buffer, slots)?, Vec::new());
    download.for_each(|message| back.extend_from_slice(message))?;
    assert_same(&back, values, ("down", slots));
    assert_eq!(download.counters().messages, values.len() as u64);
    Ok(())
}

fn one_to_eight_through_four_slots(rig: &Rig) -> Outcome {
    up_and_down(&rig.gpu(), &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], FOUR)
}

fn many_values_through_few_slots(rig: &Rig) -> Outcome {
    let values = floats(messages(rig, 200_000, 200));
    for count in [1, 2, 4] {
        up_and_down(&rig.gpu(), &values, Slots { count, len: 1 })?;
    }
    Ok(())
}

fn positions_cross_2_to_the_31_32_and_64(rig: &Rig) -> Outcome {
    let gpu = rig.gpu();
    // The first stamp of a ring that starts one short of 2^32 is zero. The last two close at a wrap.
    let starts = [1u64 << 31, 1 << 32, 0].map(|edge| [1, 21].map(|gap| edge.wrapping_sub(gap)));
    for first in starts.into_iter().flatten().chain([(1 << 63) - 50, u64::MAX - 49]) {
        for slots in [Slots { count: 1, len: 5 }, Slots { count: 16, len: 4096 }] {
            let (options, case) = (Options::parking().first_position(first), (first, slots));
            let (data, mut back) = (noise::<u8>(50 * slots.len, first as u16 as usize), Vec::new());
            let mut upload = gpu.upload_with(gpu.zeros::<u8>(data.len())?, slots, options)?;
            assert!(format!("{upload:?}").contains(&format!("host_position: {first},")));
            upload.write_all(&data)?;
            let buffer = upload.finish()?;
            assert_same(&buffer.to_vec()?, &data, ("up", case));
            gpu.download_with(buffer, slots, options)?.read_to_end(&mut back)?;
            assert_same(&back, &data, ("down", case));

            let (mut sender, mut receiver) = gpu.echo_with(slots, options)?;
            let mut pieces = data.chunks(slots.len);
            let echoed = thread::scope(|scope| {
                scope.spawn(move || pieces.try_for_each(|piece| sender.send(piece)).unwrap());
                drain(&mut receiver)
            })?;
            assert_same(&echoed, &data, ("echo", case));
            assert_eq!(receiver.counters().messages, 50);
        }
    }
    Ok(())
}

fn more_than_4_gib_is_exact(rig: &Rig) -> Outcome {
    // The period is odd, so an offset that lost its upper bits finds other data.
    let (gpu, slots) = (rig.gpu(), Slots { count: 64, len: 64 << 10 });
    let data = noise::<u8>(1_000_003, 1).repeat(4400);
    let (len, mut back) = (data.len(), vec![0; data.len()]);
    assert!(len > 4 << 30);

    let mut upload = gpu.upload(gpu.zeros::<u8>(len)?, slots)?;
    upload.write_all(&data)?;
    let mut buffer = upload.finish()?;
    assert_same(&buffer.to_vec()?, &data, "an upload");
    gpu.download_slice(&buffer, 0, &mut back)?;
    assert_same(&back, &data, "a slice down");

    gpu.upload_slice(&data[1..], &mut buffer, 0)?;
    gpu.download(buffer, slots)?.read_exact(&mut back)?;
    assert_same(&back[..len - 1], &data[1..], "a slice up, and a download");
    assert_eq!(back[len - 1], data[len - 1]);
    Ok(())
}

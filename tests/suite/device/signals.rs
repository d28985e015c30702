//! The signal.

use super::*;
use pinring::loopback::Life;
use pinring::{Grid, Handle, Slots, View};

pub fn cases() -> Vec<Case> {
    cases![running_threads_see_it, values_are_acknowledged, it_wakes_a_parked_grid]
}

const THREADS: usize = 256;

fn running_threads_see_it(rig: &Rig) -> Outcome {
    let stand_in = |block: &mut Block, (life, signal, seen): (Life, Handle, View<u64>)| {
        block.enter(life)?;
        let (value, first) = (block.signal_wait(signal, 0, true)?, block.index()[0] as usize);
        // SAFETY: each block has its own elements.
        unsafe { block.slice_mut(seen, first * THREADS..(first + 1) * THREADS) }.fill(value);
        Ok(())
    };
    // SAFETY: the stand-in has the kernel's parameters.
    let (gpu, function) = unsafe { whole(rig, "await_signal", stand_in) }?;
    let (seen, kernel) = (gpu.zeros::<u64>(30 * THREADS)?, gpu.kernel(ONCE)?);
    let mut signal = kernel.signal()?;
    let grid = Grid::new(30, THREADS as u32);
    // SAFETY: `seen` has an element for each thread, and is read after the kernel's end.
    unsafe { kernel.launch(&function, grid, (signal.handle(), seen.view())) }?;
    wait_for_state(&kernel, State::Running);
    let early = kernel.join(Duration::from_millis(5));
    assert_eq!(early, Err(Error::Timeout { kernel: State::Running }));
    // Only the upper half is set, so a narrower access would miss it.
    signal.set(7 << 40)?;
    kernel.join(PATIENCE)?;
    assert_eq!(seen.to_vec()?, [7 << 40; 30 * THREADS]);
    Ok(())
}

fn acknowledge(
    block: &mut Block,
    (life, signal, data, last, out): (Life, Handle, View<u64>, View<u64>, Handle),
) -> Result<(), Status> {
    block.enter(life)?;
    let index = block.index()[0] as usize;
    // SAFETY: each block has its own element.
    let last = unsafe { &mut block.slice_mut(last, index..=index)[0] };
    loop {
        let value = block.signal_wait(signal, *last, true)?;
        // SAFETY: the host leaves the data alone until every block has answered.
        let data = unsafe { block.slice(data, ..) };
        let fresh = data.iter().zip(value..).filter(|&(&found, wanted)| found == wanted).count();
        block.send(out, &[index as u64, value, fresh as u64], true)?;
        *last = value;
    }
}

/// Sets `count` values, each after the data that goes with it. Returns the number of launches.
fn pass_values(rig: &Rig, options: Options, count: u64, pause_every: u64) -> Outcome<u64> {
    // SAFETY: the stand-in has the kernel's parameters.
    let (gpu, function) = unsafe { whole(rig, "acknowledge", acknowledge) }?;
    let blocks = rig.scale(30, 3);
    let (mut data, last) = (gpu.mapped::<u64>(THREADS)?, gpu.zeros::<u64>(blocks)?);
    let kernel = gpu.kernel(options)?;
    let (mut signal, mut answers) =
        (kernel.signal()?, kernel.receiver(Slots { count: 32, len: 3 })?);
    let args = (signal.handle(), data.view_in(&gpu)?, last.view(), answers.handle());
    // SAFETY: both buffers outlive the kernel, which reads the data only between a set and its answer.
    unsafe { kernel.launch(&function, Grid::new(blocks as u32, THREADS as u32), args) }?;
    for value in 1..=count {
        data.iter_mut().zip(value..).for_each(|(element, fresh)| *element = fresh);
        signal.set(value)?;
        let mut has_answered = vec![false; blocks];
        for _ in 0..blocks {
            let answer: &[u64] = &answers.recv()?;
            assert_eq!(answer[1..], [value, THREADS as u64], "block {}", answer[0]);
            has_answered[answer[0] as usize] = true;
        }
        assert!(!has_answered.contains(&false), "value {value}: {has_answered:?}");
        if value % pause_every == 0 {
            kernel.join(PATIENCE)?;
        }
    }
    kernel.shutdown(PATIENCE)?;
    assert_eq!(signal.set(0), Err(Error::Stopped));
    assert_eq!(last.to_vec()?, vec![count; blocks]);
    Ok(kernel.launches())
}

fn values_are_acknowledged(rig: &Rig) -> Outcome {
    assert_eq!(pass_values(rig, ONCE, rig.scale(10_000, 100), u64::MAX)?, 1);
    Ok(())
}

fn it_wakes_a_parked_grid(rig: &Rig) -> Outcome {
    let count = rig.scale(500, 30);
    assert!(pass_values(rig, RESTLESS, count, 10)? >= count / 10);
    Ok(())
}

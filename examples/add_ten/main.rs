//! A kernel adds 10 to eight doubles where they lie, in host memory. Nothing is copied.

#[path = "../common/mod.rs"]
mod common;

use pinring::loopback::{Block, Loopback};
use pinring::{Grid, View};

fn main() -> pinring::Result<()> {
    let gpu = common::open(stand_in);
    let add_ten = gpu.load(include_str!("add_ten.ptx"))?.function("add_ten")?;

    let before = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5];
    let mut values = gpu.mapped::<f64>(before.len())?;
    values.copy_from_slice(&before);

    gpu.stream()?.scope(|scope| {
        let values = scope.view_mut(&mut values)?;
        // SAFETY: the kernel takes one view of doubles, which is lent until the kernel ends.
        unsafe { add_ten.launch(scope.stream(), Grid::new(1, 8), (values,)) }
    })?;

    assert_eq!(values[..], before.map(|value| value + 10.0));
    println!("{before:?} became {:?}, as on the CPU.", &values[..]);
    Ok(())
}

fn stand_in(loopback: Loopback) -> Loopback {
    let add_ten = |block: &mut Block, (values,): (View<f64>,)| {
        // SAFETY: the launch has one block, and the view is lent to it.
        unsafe { block.slice_mut(values, ..) }.iter_mut().for_each(|value| *value += 10.0);
    };
    // SAFETY: the kernel has that one parameter.
    unsafe { loopback.kernel("add_ten", add_ten) }
}

//! Classifies points one at a time, by calling a handler that is written in PTX.

#[path = "../common/mod.rs"]
mod common;

use bytemuck::{Pod, Zeroable};
use pinring::{Handler, ptx};
use std::array;

const HANDLER: &str = include_str!("nearest.ptx");

type Point = [f32; 16];
type Centres = [Point; 256];

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
struct Nearest {
    index: u32,
    distance: f32,
}

fn main() -> pinring::Result<()> {
    // SAFETY: the handler's state is the centres, which nothing writes.
    let stand_in = |point: &Point, centres: *mut Centres| nearest(point, unsafe { &*centres });
    let gpu = common::open(|loopback| loopback.call_handler(HANDLER, stand_in));

    let centres: Centres = array::from_fn(point);
    let module = gpu.link(&[ptx::CALL_LOOP, HANDLER])?;
    let handler = Handler::new(&module).state(&gpu.buffer(&centres)?);
    // SAFETY: the handler reads its request and 256 centres, and writes its reply.
    let mut caller = unsafe { handler.calls::<Point, Nearest>(1) }?;

    let count = common::scale(&gpu, 5000, 200);
    for query in (1000..).take(count).map(point) {
        assert_eq!(caller.call(&query)?, nearest(&query, &centres));
    }
    println!("Each of {count} calls found the same nearest centre as the CPU.");
    Ok(())
}

/// The handler's work on the CPU, with the same roundings.
fn nearest(point: &Point, centres: &Centres) -> Nearest {
    let measure = |(centre, index): (&Point, u32)| {
        let differences = point.iter().zip(centre).map(|(own, other)| own - other);
        Nearest { index, distance: differences.fold(0.0, |sum, step| step.mul_add(step, sum)) }
    };
    let candidates = centres.iter().zip(0..).map(measure);
    candidates.min_by(|a, b| a.distance.total_cmp(&b.distance)).expect("there are centres")
}

fn point(seed: usize) -> Point {
    array::from_fn(|axis| ((seed * 16 + axis) as f64).powi(2).sin() as f32)
}

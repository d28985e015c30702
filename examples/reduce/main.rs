//! A reduction over more data than the GPU has room for. The kernel reads it from host memory.

mod ballast;
#[path = "../common/mod.rs"]
mod common;
mod sum;

fn main() -> pinring::Result<()> {
    let gpu = common::open(|loopback| sum::stand_in(loopback).device_memory(8 << 20));
    let bytes = common::scale(&gpu, 3 << 30, 12 << 20);
    let mut sum = sum::Sum::new(&gpu)?;
    let (data, expected) = sum::sample(&gpu, bytes)?;

    let _ballast = ballast::fill(&gpu, bytes / 12)?;
    let free = gpu.free_memory()?;
    assert!(free < bytes, "the data would fit in the {free} bytes that are free");

    let total = sum.of(&data)?;
    assert_eq!(total, expected);
    println!("{} MiB of data, and {} MiB free on the device.", bytes >> 20, free >> 20);
    println!("The sum is {total}, as on the CPU.");
    Ok(())
}

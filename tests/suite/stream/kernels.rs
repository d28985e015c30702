//! The kernels of `kernels.ptx`, with their stand-ins.

use crate::plain::{self, ONE};
use pinring::loopback::Life;
use pinring::loopback::{Block, Loopback};
use pinring::{Kernel, Result, View};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;
use std::{panic, ptr, thread};

pub const PTX: &str = include_str!("kernels.ptx");

// Offsets in a ring of four slots of at most 16 bytes.
pub const HEAD: u64 = 128;
pub const STAMPS: u64 = 256;
pub const SLOTS: u64 = 384;

/// The stamp of a message of `bytes` at `position`.
pub const fn stamp(position: u64, bytes: u64) -> u64 {
    (position + 1) << 32 | bytes
}

#[derive(Clone, Copy)]
pub enum Ending {
    Return,
    Trap,
    IllegalAddress,
}

/// Launches a kernel that stores each value of `script` at its offset in `ring`, and then ends.
///
/// # Safety
///
/// `ring` is a ring of `kernel`, and each offset is that of a word in it that is the device's.
pub unsafe fn rogue(kernel: &Kernel, ring: u64, script: &[[u64; 2]], ending: Ending) -> Result<()> {
    let gpu = kernel.context();
    let (function, script) = (gpu.load(PTX)?.function("rogue")?, gpu.buffer(script)?);
    let args = (ring, script.view(), ending as u32);
    kernel.keep(script);
    // SAFETY: the arguments match, the script is kept, and the caller vouches for the stores.
    unsafe { kernel.launch(&function, ONE, args) }
}

/// For a stand-in: what a device address points to.
pub fn pointer<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// For a stand-in: the word at a device address.
///
/// # Safety
///
/// The word is aligned, and outlives the stand-in's use of it.
pub unsafe fn word<'a>(address: u64) -> &'a AtomicU64 {
    // SAFETY: the caller vouches for it.
    unsafe { AtomicU64::from_ptr(pointer(address)) }
}

/// Those of `plain` too.
pub fn stand_ins(loopback: Loopback) -> Loopback {
    let copy_words = |_: &mut Block, (from, to): (View<u32>, u64)| {
        // SAFETY: both ranges are the launch's.
        unsafe { ptr::copy::<u32>(pointer(from.address()), pointer(to), from.len()) };
    };
    let rogue = move |block: &mut Block, args: (Life, u64, View<[u64; 2]>, u32)| {
        let (_, ring, script, ending) = args;
        // SAFETY: the kernel keeps the script, and nothing writes it.
        for &[offset, value] in unsafe { block.slice(script, ..) } {
            // SAFETY: the script names only words of the ring.
            unsafe { word(ring + offset) }.store(value, Release);
        }
        thread::sleep(Duration::from_millis(20));
        if ending != Ending::Return as u32 {
            panic::resume_unwind(Box::new(()));
        }
    };
    // SAFETY: each has the parameters and the effects of its kernel.
    unsafe { plain::stand_ins(loopback).kernel("copy_words", copy_words).kernel("rogue", rogue) }
}

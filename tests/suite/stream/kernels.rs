//! The kernels of `kernels.ptx` and `ptx/minimal.ptx`, with their stand-ins.

use crate::plain::{self, ONE};
use pinring::loopback::Life;
use pinring::loopback::{Block, Loopback};
use pinring::{Kernel, Result, View};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use std::{panic, ptr, thread};

pub const PTX: &str = include_str!("kernels.ptx");
pub const MINIMAL: &str = include_str!("../../../ptx/minimal.ptx");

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

/// Those of `plain` too.
pub fn stand_ins(loopback: Loopback) -> Loopback {
    fn pointer<T>(address: u64) -> *mut T {
        ptr::with_exposed_provenance_mut(address as usize)
    }
    // SAFETY: it is given only the addresses of a live ring's words.
    let word = |address| unsafe { AtomicU64::from_ptr(pointer(address)) };
    let copy_words = |_: &mut Block, (from, to): (View<u32>, u64)| {
        // SAFETY: both ranges are the launch's.
        unsafe { ptr::copy::<u32>(pointer(from.address()), pointer(to), from.len()) };
    };
    let rogue = move |block: &mut Block, args: (Life, u64, View<[u64; 2]>, u32)| {
        let (_, ring, script, ending) = args;
        // SAFETY: the kernel keeps the script, and nothing writes it.
        for &[offset, value] in unsafe { block.slice(script, ..) } {
            word(ring + offset).store(value, Release);
        }
        thread::sleep(Duration::from_millis(20));
        if ending != Ending::Return as u32 {
            panic::resume_unwind(Box::new(()));
        }
    };
    let minimal = move |_: &mut Block, (_, ring, mut out): (Life, u64, u64)| {
        for position in 0.. {
            let found = || word(ring + STAMPS + position % 4 * 8).load(Acquire);
            while found() >> 32 != position + 1 {
                if word(ring).load(Acquire) == position * 2 + 1 {
                    return;
                }
                thread::yield_now();
            }
            let (slot, bytes) = (ring + SLOTS + position % 4 * 16, found() as u32);
            // SAFETY: the slot is published, and `out` has room for all that is sent.
            unsafe { ptr::copy::<u8>(pointer(slot), pointer(out), bytes as usize) };
            out += u64::from(bytes);
            word(ring + HEAD).store(position + 1, Release);
        }
    };
    // SAFETY: each has the parameters and the effects of its kernel.
    unsafe {
        let loopback = plain::stand_ins(loopback).kernel("copy_words", copy_words);
        loopback.kernel("rogue", rogue).kernel("minimal", minimal)
    }
}

//! Using up a GPU's memory, as other programs might.

use pinring::{Context, DeviceBuffer, Result};

/// Plain allocations that leave between about `spare` and twice as many bytes free.
pub fn fill(gpu: &Context, spare: usize) -> Result<Vec<DeviceBuffer<u8>>> {
    let mut ballast = Vec::new();
    loop {
        let free = gpu.free_memory()?;
        if free <= 2 * spare {
            return Ok(ballast);
        }
        ballast.push(gpu.zeros((free - spare).min(4 << 30))?);
    }
}

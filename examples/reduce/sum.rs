//! A sum that a kernel takes straight from host memory.

use bytemuck::{Pod, Zeroable};
use pinring::loopback::{Block, Loopback};
use pinring::{Context, DeviceBuffer, Function, Grid, Mapped, MappedBuffer, Result, Stream, View};

/// What the kernel loads at a time.
#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Quad([u32; 4]);

/// The kernel, and the little memory that it needs.
pub struct Sum {
    kernel: Function,
    stream: Stream,
    on_device: DeviceBuffer<u64>,
    /// The zero that the total starts from, and room for what it comes to.
    on_host: MappedBuffer<u64>,
}

impl Sum {
    pub fn new(gpu: &Context) -> Result<Self> {
        Ok(Self {
            kernel: gpu.load(include_str!("sum.ptx"))?.function("sum")?,
            stream: gpu.stream()?,
            on_device: gpu.zeros(1)?,
            on_host: gpu.mapped(2)?,
        })
    }

    /// The sum of every word of `data`.
    pub fn of(&mut self, data: &Mapped<Quad>) -> Result<u64> {
        let grid = Grid::new(self.stream.context().device().multiprocessors.min(64), 1024);
        let (zero, result) = self.on_host.split_at_mut(1)?;
        self.stream.scope(|scope| {
            let total = scope.lend(&mut self.on_device)?;
            total.copy_from(zero)?;
            // SAFETY: the arguments match, both are lent until the kernel ends, and it only reads
            // the data.
            unsafe { self.kernel.launch(scope.stream(), grid, (scope.view(data)?, total.view())) }?;
            total.copy_to(result)
        })?;
        Ok(self.on_host[1])
    }
}

/// About `bytes` of scrambled words, and their sum by the CPU.
pub fn sample(gpu: &Context, bytes: usize) -> Result<(MappedBuffer<Quad>, u64)> {
    let mut data = gpu.mapped(bytes / size_of::<Quad>())?;
    for (index, word) in bytemuck::cast_slice_mut::<Quad, u32>(&mut data).iter_mut().enumerate() {
        *word = (index as u32).wrapping_mul(0x9e37_79b9).rotate_left(13);
    }
    let sum = on_cpu(&data);
    Ok((data, sum))
}

fn on_cpu(data: &[Quad]) -> u64 {
    let words = bytemuck::cast_slice::<Quad, u32>(data);
    words.iter().fold(0, |sum, &word| sum.wrapping_add(word.into()))
}

pub fn stand_in(loopback: Loopback) -> Loopback {
    let sum = |block: &mut Block, (data, total): (View<Quad>, View<u64>)| {
        if block.index() == [0; 3] {
            // SAFETY: both views are lent to the launch, and its other blocks do nothing.
            unsafe { block.slice_mut(total, ..)[0] += on_cpu(block.slice(data, ..)) };
        }
    };
    // SAFETY: those are the kernel's parameters.
    unsafe { loopback.kernel("sum", sum) }
}

//! A ready-made kernel with a slot ring each way.

use crate::protocol::Kind;
use crate::{Context, Handler, Options, Receiver, Result, Sender, Slots, ptx};
use bytemuck::Pod;

impl Context {
    /// A kernel that sends every message back, and parks: for trying rings out and timing them.
    pub fn echo<T: Pod>(&self, slots: Slots) -> Result<(Sender<T>, Receiver<T>)> {
        self.echo_with(slots, Options::parking())
    }

    /// As [`echo`](Self::echo), with a choice of the kernel's life.
    pub fn echo_with<T: Pod>(
        &self,
        slots: Slots,
        options: Options,
    ) -> Result<(Sender<T>, Receiver<T>)> {
        let units = slots.shape::<T>(Kind::SlotsIn)?.stride / 16;
        let module = self.built_in(ptx::BUILT_IN)?;
        let handler = Handler::new(&module)
            .options(options)
            .threads(units.min(1024).next_multiple_of(32) as u32);
        // SAFETY: the built-in handler copies one slot to another of the same size.
        unsafe { handler.stream_any(&module.function(ptx::STREAM_ENTRY)?, slots, slots) }
    }
}

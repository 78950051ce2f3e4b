//! An interpreter for gfx942 machine code.

mod dispatch;
mod error;
mod statistics;

use std::sync::atomic::AtomicBool;

pub use dispatch::{Device, Dispatch, Span};
pub use error::Error;
pub use statistics::{Class, Statistics};

/// Runs the dispatches of one queue, and keeps their decoded code.
#[derive(Default)]
pub struct Interpreter {}

impl Interpreter {
    /// Drops all decoded code. Call it when other code may have been loaded at a known address.
    pub fn invalidate_code(&mut self) {}

    /// Runs a kernel to its end, or until `stop` is set. `retire` gets each finished workgroup's
    /// position in the grid (x fastest) and what it executed.
    pub fn run(
        &mut self,
        dispatch: &Dispatch,
        _device: &dyn Device,
        _stop: &AtomicBool,
        _retire: &mut dyn FnMut(u64, &Statistics),
    ) -> Result<(), Error> {
        Err(Error::Unimplemented {
            pc: dispatch.kernel_object,
            text: "any".into(),
        })
    }
}

//! An interpreter for gfx942 machine code.
//!
//! ROCm's own disassembler turns code into text, so there are no encoding tables here. `decode`
//! parses that text, `instructions` lowers each instruction to a few `op::Op`s over whole
//! 64-lane registers, and `interpreter` schedules waves over the cached basic blocks.

#![allow(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    reason = "instructions are defined by truncating and reinterpreting register bits"
)]

mod decode;
mod dispatch;
mod error;
mod format;
mod instructions;
mod interpreter;
mod launch;
mod memory;
mod op;
mod statistics;
mod wave;

pub use decode::disassembler::load_disassembler;
pub use dispatch::{Device, Dispatch, Span};
pub use error::Error;
pub use interpreter::Interpreter;
pub use statistics::{Class, Statistics};

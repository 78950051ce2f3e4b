//! Starting the program with our libraries in it, and standing in for it until it ends.

mod injection;
mod program;
mod signals;

pub use injection::{Injection, SoftGpu};
pub use program::Program;
pub use signals::{WITNESS, witness};

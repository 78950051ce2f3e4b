//! Runs work of our own on queues that the hooks do not see.

mod batch;
mod compile;
mod kernels;
mod native;
mod pass;
mod transfer;

pub use batch::Batch;
pub use kernels::{OwnKernels, load_executable};
pub use native::{Attachment, Native};
pub use pass::{Pass, Uncounted};

//! Memory: where buffers live, and how each agent's addresses lead to them.

mod budget;
mod page_table;
mod pool;

pub use budget::Budget;
pub use page_table::{Fault, Mapping, PageTable};
pub use pool::{Buffer, Label, Pool, Ticket};

pub const PAGE: u64 = 4096;

/// A size as the host counts it.
pub fn to_usize(size: u64) -> usize {
    usize::try_from(size).expect("ROCm runs only on 64-bit hosts")
}

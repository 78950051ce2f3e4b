//! Performance counters: gfx942's registers, the PM4 that drives them, and what they count.

pub mod blocks;
mod model;
mod monitor;
pub mod pm4;

pub use model::Work;
pub use monitor::Monitor;

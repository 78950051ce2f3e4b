//! Records GPU work and replays it from a snapshot of device memory.

pub mod address;
pub mod clock;
pub mod counters;
pub mod counting;
pub mod filter;
pub mod gpu;
pub mod operation;
pub mod probe;
pub mod reason;
pub mod results;
pub mod settings;

//! What counter collection needs of an agent: its shape, memory for packets, and a replay queue.

use rangereplay_engine::clock::Interval;
use rangereplay_engine::gpu::{AgentInfo, GpuResult, Pinned};
use rangereplay_engine::operation::Operation;
use rangereplay_engine::settings::Per;
use std::time::Duration;

/// The 64 bytes of one AQL packet.
pub type RawPacket = [u8; 64];

/// What aqlprofile must know of an agent, besides its architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub xccs: u32,
    /// Over all XCCs.
    pub shader_engines: u32,
    pub compute_units: u32,
    pub arrays_per_engine: u32,
}

/// Vendor packets to put around each row of a pass. A row is a selected dispatch, or the whole
/// pass with [`Per::Range`]. The queue fills in their headers and completion signals.
pub trait Bracket {
    /// How many rows may be in flight at once, each in a slot of its own. At least 1.
    fn slots(&self) -> usize;

    fn before(&self, slot: usize) -> &[RawPacket];

    fn after(&self, slot: usize) -> &[RawPacket];

    /// Called for each row in order, once its packets have ended and before its slot is reused.
    fn collect(&mut self, slot: usize) -> GpuResult<()>;
}

pub trait CountedAgent: Send + Sync {
    fn info(&self) -> &AgentInfo;

    fn shape(&self) -> Shape;

    /// Zeroed, uncached host memory that the GPU may read, write and execute, at the same address
    /// on both sides. It takes whole pages. If it is dropped while a failed pass may still use
    /// it, it is kept until the queue has recovered.
    fn packet_memory(&self, bytes: usize) -> GpuResult<Box<dyn Pinned>>;

    /// Executes `operations` once, and gives each row's time.
    fn run_counted(
        &self,
        operations: &[Operation],
        per: Per,
        bracket: &mut dyn Bracket,
        limit: Duration,
    ) -> GpuResult<Vec<Interval>>;
}

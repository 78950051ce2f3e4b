//! Counts a plan's passes on the agent's replay queue.

use super::blocks::Blocks;
use super::packets::{Arena, Packets};
use crate::hsa::counted::{Bracket, CountedAgent, RawPacket};
use parking_lot::Mutex;
use rangereplay_engine::counters::{Event, Program};
use rangereplay_engine::counting::{Collection, CountedPass, Plan, Readings, Schedule};
use rangereplay_engine::gpu::{GpuError, GpuResult};
use rangereplay_engine::operation::Operation;
use rangereplay_engine::settings::Per;
use std::sync::Arc;
use std::time::Duration;

/// The most rows in flight. Each needs packets of its own, since they name where results go.
const MAX_SLOTS: usize = 32;

pub struct AgentPlan {
    prepared: Mutex<Prepared>,
    agent: Arc<dyn CountedAgent>,
    blocks: Arc<Blocks>,
    program: Program,
}

/// Packets are made when first needed, and serve every later segment.
struct Prepared {
    /// Dropped before the memory that they use.
    passes: Vec<PassPackets>,
    memory: Arena,
}

#[derive(Default)]
struct PassPackets {
    /// None if the pass has no events.
    slots: Vec<Packets>,
    /// The place in a row of each sample, in the order that they come.
    places: Vec<usize>,
}

impl AgentPlan {
    pub fn new(agent: Arc<dyn CountedAgent>, blocks: Arc<Blocks>, program: Program) -> Self {
        let passes = program.passes().map(|_| PassPackets::default()).collect();
        Self { prepared: Mutex::new(Prepared { passes, memory: Arena::default() }), agent, blocks, program }
    }

    fn add_slot(&self, pass: &mut PassPackets, events: &[Event], memory: &mut Arena) -> GpuResult<()> {
        let mut allocator = |bytes| memory.take(bytes, |bytes| self.agent.packet_memory(bytes));
        // SAFETY: `Prepared` drops its packets before its memory.
        let packets = unsafe { Packets::new(self.blocks.agent, &self.blocks.instances(events), &mut allocator) }?;
        if pass.slots.is_empty() {
            pass.places = self.blocks.places(events, &packets)?;
        }
        pass.slots.push(packets);
        Ok(())
    }
}

impl Plan for AgentPlan {
    fn schedule(&self) -> &Schedule {
        self.program.schedule()
    }

    fn times_dispatches(&self) -> bool {
        true
    }

    fn start<'a>(&'a self, operations: &'a [Operation], per: Per) -> GpuResult<Box<dyn Collection + 'a>> {
        let rows = match per {
            Per::Dispatch => operations.iter().filter_map(Operation::selected).count(),
            Per::Range => 1,
        };
        let Prepared { passes, memory } = &mut *self.prepared.lock();
        for (pass, events) in passes.iter_mut().zip(self.program.passes()) {
            while !events.is_empty() && pass.slots.len() < rows.min(MAX_SLOTS) {
                self.add_slot(pass, events, memory)?;
            }
        }
        Ok(Box::new(Passes { plan: self, operations, per, rows, samples: Vec::new() }))
    }
}

struct Passes<'a> {
    plan: &'a AgentPlan,
    operations: &'a [Operation],
    per: Per,
    rows: usize,
    /// The rows of each finished pass.
    samples: Vec<Vec<f64>>,
}

impl Collection for Passes<'_> {
    fn pass(&mut self, limit: Duration) -> GpuResult<CountedPass> {
        let prepared = self.plan.prepared.lock();
        let packets = &prepared.passes[self.samples.len()];
        let expected = self.rows * packets.places.len();
        let mut reader = Reader { packets, samples: Vec::with_capacity(expected) };
        let times = self.plan.agent.run_counted(self.operations, self.per, &mut reader, limit)?;
        if reader.samples.len() != expected {
            return Err(GpuError::Failed("a pass did not count every dispatch".into()));
        }
        self.samples.push(reader.samples);
        Ok(CountedPass { times, last: self.samples.len() == prepared.passes.len() })
    }

    fn finish(self: Box<Self>) -> GpuResult<Readings> {
        if self.samples.len() < self.plan.program.passes().count() {
            return Err(GpuError::Failed("the counters were read before their last pass".into()));
        }
        Ok(Readings { values: self.plan.program.evaluate(&self.samples, self.rows), durations: None })
    }
}

struct Reader<'a> {
    packets: &'a PassPackets,
    samples: Vec<f64>,
}

impl Bracket for Reader<'_> {
    fn slots(&self) -> usize {
        if self.packets.slots.is_empty() { MAX_SLOTS } else { self.packets.slots.len() }
    }

    fn before(&self, slot: usize) -> &[RawPacket] {
        self.packets.slots.get(slot).map_or(&[], |packets| &packets.before)
    }

    fn after(&self, slot: usize) -> &[RawPacket] {
        self.packets.slots.get(slot).map_or(&[], |packets| &packets.after)
    }

    fn collect(&mut self, slot: usize) -> GpuResult<()> {
        let Some(packets) = self.packets.slots.get(slot) else { return Ok(()) };
        let start = self.samples.len();
        self.samples.resize(start + self.packets.places.len(), f64::NAN);
        let row = &mut self.samples[start..];
        let mut places = self.packets.places.iter();
        packets.for_each_sample(|_, value| {
            if let Some(&place) = places.next() {
                row[place] = value as f64;
            }
        })
    }
}

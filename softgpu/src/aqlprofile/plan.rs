//! Turns a list of events into register slots, samples and PM4.

use std::collections::HashMap;

use super::{Event, Status};
use crate::counters::blocks::*;
use crate::counters::pm4::{self, header};
use crate::shape::Shape;

const CS_PARTIAL_FLUSH: u32 = 0x407;
/// Write back and invalidate L2.
const FLUSH_L2: u32 = 1 << 18 | 1 << 23;
/// All SIMDs, and all banks and clients of the scalar cache.
const SQ_ALL_SOURCES: u32 = 0x0f0f_f000;
const INDIRECT_BUFFER_VALID: u32 = 1 << 23;
/// The words that read one value: a register write and two copies.
const READING_WORDS: u32 = 3 + 2 * 6;

pub struct Plan {
    shape: Shape,
    counters: Vec<Counter>,
}

struct Counter {
    block: &'static Block,
    /// As the caller asked for it. `None` for a counter that only feeds an accumulator.
    event: Option<Event>,
    instance: u32,
    selection: u32,
    slot: usize,
}

pub fn block_of(event: &Event) -> Result<&'static Block, Status> {
    let block = BLOCKS.iter().find(|block| block.id as u32 == event.block);
    block.filter(|block| event.instance < block.instances).ok_or(Status::ERROR)
}

/// aqlprofile reports one instance more than an engine has compute units.
pub fn instances(block: &Block, shape: Shape) -> u32 {
    match block.scope {
        Scope::ComputeUnit => block.instances.min(shape.compute_units_per_engine() + 1),
        Scope::Xcc | Scope::Engine => block.instances,
    }
}

pub fn engines(block: &Block, shape: Shape) -> u32 {
    if block.scope == Scope::Xcc { 1 } else { shape.engines_per_xcc }
}

impl Plan {
    pub fn new(shape: Shape, events: &[Event]) -> Result<Self, Status> {
        let mut events = events.to_vec();
        if events.iter().any(|event| event.accumulation != 0) {
            // An accumulator reads the slot before it, so it must follow the plain event.
            events.sort_by_key(|event| (event.block, event.instance, event.id, event.accumulation));
        }
        let mut plan = Self { shape, counters: Vec::new() };
        let mut used = HashMap::new();
        let mut add = |plan: &mut Self, of: &Event, event, selection| {
            let block = block_of(of)?;
            let next = used.entry((block.id, of.instance)).or_insert(0);
            block.slots.get(*next).ok_or(Status::ERROR)?;
            plan.counters.push(Counter { block, event, instance: of.instance, selection, slot: *next });
            *next += 1;
            Ok(())
        };
        for event in &events {
            let selection = match (event.accumulation, block_of(event)?.id) {
                (0, _) => event.id,
                (1, Id::Sq) => SQ_ACCUM_PREV,
                (2, Id::Sq) => SQ_ACCUM_PREV_HIRES,
                _ => return Err(Status::INVALID_ARGUMENT),
            };
            let plain = Some(Event { accumulation: 0, ..*event });
            if event.accumulation != 0 && plan.counters.last().is_none_or(|last| last.event != plain) {
                add(&mut plan, event, None, event.id)?;
            }
            add(&mut plan, event, Some(*event), selection)?;
        }
        if plan.counters.is_empty() { Err(Status::ERROR) } else { Ok(plan) }
    }

    /// The counter and the engine of each value that one XCC gives.
    fn readings(&self) -> impl Iterator<Item = (&Counter, u32)> {
        self.counters
            .iter()
            .flat_map(|counter| (0..engines(counter.block, self.shape)).map(move |engine| (counter, engine)))
    }

    /// The event and the sample id of each 64-bit value in the results.
    ///
    /// As in aqlprofile, ids step from one XCC to the next by the number of values of all events
    /// together. So the XCC coordinate of an id is right only if the list holds a single counter.
    pub fn samples(&self) -> impl Iterator<Item = (Option<Event>, u64)> {
        let step = self.readings().count() as u64;
        (0..self.shape.xccs).flat_map(move |xcc| {
            self.readings().map(move |(counter, engine)| {
                let within = counter.instance * engines(counter.block, self.shape) + engine;
                (counter.event, u64::from(xcc) * step + u64::from(within))
            })
        })
    }

    pub fn start(&self) -> Vec<u32> {
        let mut commands = Commands::default();
        commands.wait_idle();
        commands.set(GRBM_GFX_INDEX, BROADCAST);
        commands.set(CP_PERFMON_CNTL, RESET);
        for counter in &self.counters {
            let sources = if counter.block.id == Id::Sq { SQ_ALL_SOURCES } else { 0 };
            commands.set(GRBM_GFX_INDEX, counter.index(None));
            commands.set(counter.block.slots[counter.slot].0, counter.selection & counter.block.event_mask | sources);
        }
        commands.set(GRBM_GFX_INDEX, BROADCAST);
        commands.push(pm4::SET_SH_REG, [pm4::COMPUTE_PERFCOUNT_ENABLE, 1]);
        commands.set(CP_PERFMON_CNTL, RESET);
        commands.set(CP_PERFMON_CNTL, START);
        commands.wait_idle();
        commands.0
    }

    pub fn read(&self, results: u64) -> Vec<u32> {
        let mut commands = Commands::default();
        commands.set(CP_PERFMON_CNTL, START | SAMPLE);
        let mut target = results;
        for xcc in 0..self.shape.xccs {
            for (counter, engine) in self.readings() {
                if self.shape.xccs > 1 {
                    commands.push(pm4::PRED_EXEC, [1 << (24 + xcc) | READING_WORDS]);
                }
                let low = counter.block.slots[counter.slot].1;
                commands.set(GRBM_GFX_INDEX, counter.index((counter.block.scope != Scope::Xcc).then_some(engine)));
                for register in [low, counter.block.high(low)] {
                    let [low, high] = halves(target);
                    commands.push(pm4::COPY_DATA, [pm4::REGISTER | pm4::TO_MEMORY << 8, register, 0, low, high]);
                    target += 4;
                }
            }
        }
        commands.set(GRBM_GFX_INDEX, BROADCAST);
        // The flushed range is given in units of 256 bytes.
        let (base, size) = (halves(results >> 8), halves(target.div_ceil(256) - (results >> 8)));
        commands.push(pm4::ACQUIRE_MEM, [FLUSH_L2, size[0], size[1], base[0], base[1], 0x10]);
        commands.0
    }

    pub fn stop(&self) -> Vec<u32> {
        let mut commands = Commands::default();
        commands.set(GRBM_GFX_INDEX, BROADCAST);
        commands.set(CP_PERFMON_CNTL, STOP);
        commands.wait_idle();
        commands.0
    }
}

/// The packet that runs `words` of commands at `address`.
pub fn indirect_buffer(address: u64, words: u32) -> [u32; 4] {
    let [low, high] = halves(address);
    [header(pm4::INDIRECT_BUFFER, 3), low, high, words | INDIRECT_BUFFER_VALID]
}

#[expect(clippy::cast_possible_truncation, reason = "takes the halves apart")]
fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

impl Counter {
    /// The `GRBM_GFX_INDEX` that reaches this counter in one engine, or in all.
    fn index(&self, engine: Option<u32>) -> u32 {
        let instance = if self.block.instances > 1 { self.instance } else { ALL_INSTANCES };
        ALL_ARRAYS | instance | engine.map_or(ALL_ENGINES, |engine| engine << ENGINE_SHIFT)
    }
}

#[derive(Default)]
struct Commands(Vec<u32>);

impl Commands {
    fn push<const N: usize>(&mut self, opcode: u32, payload: [u32; N]) {
        self.0.push(header(opcode, u32::try_from(N).expect("packets are short")));
        self.0.extend(payload);
    }

    fn set(&mut self, register: u32, value: u32) {
        self.push(pm4::SET_UCONFIG_REG, [register - pm4::UCONFIG_BASE, value]);
    }

    fn wait_idle(&mut self) {
        self.push(pm4::EVENT_WRITE, [CS_PARTIAL_FLUSH]);
    }
}

//! What each event counts. `docs/software-gpu.md` states the same model for users.
//!
//! Every value follows from the executed instructions alone, never from time, so a dispatch gives
//! the same values in every pass.

use rangereplay_softgpu_isa::{Class, Statistics};

use super::blocks::{Block, Id, SQ_ACCUM_PREV, Scope};
use crate::shape::{Place, Shape};

/// Cycles for which a dispatch keeps the agent active before its first wave runs.
const LAUNCH_CYCLES: u64 = 100;
/// Cycles for which the agent is idle around a dispatch.
const IDLE_CYCLES: u64 = 20;
const SQ_LEVEL_WAVES: u32 = 5;

/// What some compute units have run.
#[derive(Clone, Default)]
pub struct Work {
    executed: Statistics,
    workgroups: u64,
    /// 128-byte lines read from memory.
    line_fills: u64,
}

/// What an agent has run since its counters were reset.
#[derive(Clone)]
pub struct Activity {
    shape: Shape,
    by_unit: Vec<Work>,
    /// Busy cycles, by XCC and then by engine.
    by_engine: Vec<u64>,
    active_cycles: u64,
    dispatches: u64,
}

impl Work {
    pub fn add_workgroup(&mut self, executed: &Statistics) {
        self.executed += executed;
        self.workgroups += 1;
        self.line_fills += executed.read_requests.div_ceil(2);
    }

    fn add(&mut self, other: &Self) {
        self.executed += &other.executed;
        self.workgroups += other.workgroups;
        self.line_fills += other.line_fills;
    }

    fn requests(&self) -> u64 {
        self.executed.read_requests + self.executed.write_requests + self.executed.atomic_requests
    }

    /// A compute unit issues one instruction or one memory request in a cycle.
    fn cycles(&self) -> u64 {
        self.executed.instructions() + self.requests()
    }

    /// In units of four cycles, as the hardware counts it: a request stalls its wave for four.
    fn wave_cycles(&self) -> u64 {
        self.executed.instructions() + 4 * self.requests()
    }
}

impl Activity {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            by_unit: vec![Work::default(); shape.compute_units as usize],
            by_engine: vec![0; shape.engines() as usize],
            active_cycles: 0,
            dispatches: 0,
        }
    }

    fn engine_index(&self, place: Place) -> usize {
        (place.xcc * self.shape.engines_per_xcc + place.engine) as usize
    }

    /// A dispatch lasts as long as its busiest compute unit.
    pub fn add_dispatch(&mut self, by_unit: &[Work]) {
        let mut by_engine = vec![0; self.by_engine.len()];
        for (unit, work) in (0..).zip(by_unit) {
            let cycles = &mut by_engine[self.engine_index(self.shape.place(unit))];
            *cycles = work.cycles().max(*cycles);
            self.by_unit[unit as usize].add(work);
        }
        self.active_cycles += LAUNCH_CYCLES + by_engine.iter().max().unwrap_or(&0);
        self.dispatches += 1;
        for (sum, cycles) in self.by_engine.iter_mut().zip(by_engine) {
            *sum += cycles;
        }
    }

    fn elapsed_cycles(&self) -> u64 {
        self.active_cycles + IDLE_CYCLES * self.dispatches
    }

    /// The work of the compute units that one copy of a block serves.
    fn work(&self, scope: Scope, place: Place) -> Work {
        let mut sum = Work::default();
        for (unit, work) in (0..).zip(&self.by_unit) {
            let at = self.shape.place(unit);
            let served = match scope {
                Scope::Xcc => at.xcc == place.xcc,
                Scope::Engine => (at.xcc, at.engine) == (place.xcc, place.engine),
                Scope::ComputeUnit => at == place,
            };
            if served {
                sum.add(work);
            }
        }
        sum
    }

    /// The value of an accumulating SQ event, whose neighbouring slot counts `level`.
    pub fn accumulated(&self, event: u32, level: u32, place: Place) -> u64 {
        let samples_per_wave_cycle = if event == SQ_ACCUM_PREV { 1 } else { 4 };
        match level {
            SQ_LEVEL_WAVES => samples_per_wave_cycle * self.work(Scope::Engine, place).wave_cycles(),
            _ => 0,
        }
    }

    pub fn value(&self, block: &Block, event: u32, place: Place) -> u64 {
        if place.xcc >= self.shape.xccs || place.engine >= self.shape.engines_per_xcc {
            return 0;
        }
        let work = self.work(block.scope, place);
        let executed = &work.executed;
        match (block.id, event) {
            // GRBM_COUNT, SQ_CYCLES, TCC_CYCLE, TCA_CYCLE
            (Id::Grbm, 0) | (Id::Sq, 2) | (Id::Tcc | Id::Tca, 1) => self.elapsed_cycles(),
            // GRBM_GUI_ACTIVE
            (Id::Grbm, 2) => self.active_cycles,
            // SQ_BUSY_CYCLES, SPI_CSN_BUSY
            (Id::Sq, 3) | (Id::Spi, 48) => self.by_engine[self.engine_index(place)],
            (Id::Sq, _) => sequencer(&work, event),
            (Id::Spi, 49) => work.workgroups, // CSN_NUM_THREADGROUPS
            (Id::Spi, 52) => executed.waves,  // CSN_WAVE
            (Id::Tcc, _) => level_two(&work, event, place.instance.into(), block.instances.into()),
            // TA_BUSY, TD_BUSY, TCP_TOTAL_CACHE_ACCESSES
            (Id::Ta, 13) | (Id::Td, 1) | (Id::Tcp, 60) => work.requests(),
            (Id::Ta, 29 | 51) => executed.vmem(), // TOTAL_WAVEFRONTS, FLAT_WAVEFRONTS
            (Id::Ta, 52) => executed.count(Class::VmemRead), // FLAT_READ_WAVEFRONTS
            (Id::Ta, 53) => executed.count(Class::VmemWrite), // FLAT_WRITE_WAVEFRONTS
            (Id::Ta, 54) => executed.count(Class::VmemAtomic), // FLAT_ATOMIC_WAVEFRONTS
            (Id::Tcp, 65) => executed.read_requests, // TCC_READ_REQ
            (Id::Tcp, 66) => executed.write_requests, // TCC_WRITE_REQ
            _ => 0,
        }
    }
}

fn sequencer(work: &Work, event: u32) -> u64 {
    use Class::*;
    /// SQ_INSTS_VALU_ADD_F16 to SQ_INSTS_VALU_CVT.
    const VALU_KINDS: [Class; 15] = [
        AddF16, MulF16, FmaF16, TransF16, AddF32, MulF32, FmaF32, TransF32, AddF64, MulF64, FmaF64, TransF64, Int32,
        Int64, Convert,
    ];
    let executed = &work.executed;
    match event {
        4 => executed.waves,                 // WAVES
        13 => work.cycles(),                 // BUSY_CU_CYCLES
        14 => executed.work_items,           // ITEMS
        25 | 101 => executed.instructions(), // INSTS, ACTIVE_INST_ANY
        26 | 104 => executed.valu(),         // INSTS_VALU, ACTIVE_INST_VALU
        27..=41 => executed.count(VALU_KINDS[event as usize - 27]),
        56 => executed.count(Mfma),                                   // INSTS_MFMA
        57 => executed.count(VmemWrite) + executed.count(VmemAtomic), // INSTS_VMEM_WR
        58 => executed.count(VmemRead),                               // INSTS_VMEM_RD
        59 | 62 => executed.vmem(),                                   // INSTS_VMEM, INSTS_FLAT
        60 | 117 => executed.count(Salu),                             // INSTS_SALU, INST_CYCLES_SALU
        61 | 187 => executed.count(Smem),                             // INSTS_SMEM, INSTS_SMEM_NORM
        65 | 131 => executed.count(Lds),                              // INSTS_LDS, LDS_IDX_ACTIVE
        69 => executed.count(Branch),                                 // INSTS_BRANCH
        79 => work.wave_cycles(),                                     // WAVE_CYCLES
        90 | 93 => work.wave_cycles() - executed.instructions(),      // WAIT_ANY, WAIT_INST_ANY
        118 => executed.valu_lanes,                                   // THREAD_CYCLES_VALU
        _ => 0,
    }
}

/// Requests are dealt evenly to an XCC's channels. Two reads share a line, and the first misses.
fn level_two(work: &Work, event: u32, channel: u64, channels: u64) -> u64 {
    let share = |total: u64| total / channels + u64::from(channel < total % channels);
    let fills = share(work.line_fills);
    let reads = share(work.executed.read_requests);
    let writes = share(work.executed.write_requests);
    let atomics = share(work.executed.atomic_requests);
    match event {
        2 | 3 => reads + writes + atomics, // BUSY, REQ
        12 => reads,                       // READ
        13 | 26 | 27 => writes,            // WRITE, EA0_WRREQ, EA0_WRREQ_64B
        14 => atomics,                     // ATOMIC
        17 => reads - fills + atomics,     // HIT
        19 => fills + writes,              // MISS
        38 | 56 => fills,                  // EA0_RDREQ, BUBBLE (128-byte reads)
        _ => 0,
    }
}

//! Scheduling: workgroups and their waves take turns on the calling thread.
//!
//! Turns are measured in instructions, never in time, so a kernel that shares nothing with other
//! threads runs in the same order every time. A workgroup usually runs alone from start to end.
//! More become resident only when none finishes, in case they wait for one that has not started.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, thread};

use crate::decode::{BlockId, Code, Exit};
use crate::launch::{Launch, WorkItemIds};
use crate::memory::Memory;
use crate::wave::Wave;
use crate::{Device, Dispatch, Error, Statistics};

/// Basic blocks that a wave runs before the others get a turn.
const BLOCKS_PER_TURN: u32 = 1024;
/// Barriers that a workgroup passes before the others get a turn.
const BARRIERS_PER_TURN: u32 = 256;
/// At least what the runtime's occupancy calculation promises to a cooperative launch.
const WAVES_PER_COMPUTE_UNIT: usize = 40;

/// Why a wave or a workgroup gave up its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    Preempted,
    Slept,
    AtBarrier,
    Ended,
}

struct RunningWave {
    wave: Box<Wave>,
    block: BlockId,
    pause: Pause,
}

#[derive(Default)]
struct Workgroup {
    index: u64,
    waves: Vec<RunningWave>,
    lds: Vec<u8>,
    statistics: Statistics,
}

/// Runs the dispatches of one queue, and keeps their decoded code.
#[derive(Default)]
pub struct Interpreter {
    code: Code,
    ids: WorkItemIds,
    #[allow(clippy::vec_box, reason = "waves are large, and move in and out for each workgroup")]
    idle_waves: Vec<Box<Wave>>,
    idle_workgroups: Vec<Workgroup>,
}

impl Interpreter {
    /// Drops all decoded code. Call it when other code may have been loaded at a known address.
    pub fn invalidate_code(&mut self) {
        self.code = Code::default();
    }

    /// Runs a kernel to its end, or until `stop` is set. `retire` gets each finished workgroup's
    /// position in the grid (x fastest) and what it executed.
    pub fn run(
        &mut self,
        dispatch: &Dispatch,
        device: &dyn Device,
        stop: &AtomicBool,
        retire: &mut dyn FnMut(u64, &Statistics),
    ) -> Result<(), Error> {
        let mut memory = Memory::new(device, dispatch);
        let launch = Launch::new(dispatch, &mut memory).map_err(|error| *error)?;
        let entry = self.code.block_at(launch.entry);
        let capacity = WAVES_PER_COMPUTE_UNIT * dispatch.compute_units.max(1) as usize;
        let mut waiting = 0..launch.workgroups;
        let mut resident: Vec<Workgroup> = Vec::new();
        let mut stalled = false;
        loop {
            if stalled || resident.is_empty() {
                let room =
                    resident.first().map_or(1, |group| (capacity / group.waves.len()).saturating_sub(resident.len()));
                for index in waiting.by_ref().take(room.min(resident.len().max(1))) {
                    resident.push(self.admit(&launch, index, entry));
                }
            }
            if resident.is_empty() {
                return Ok(());
            }
            let (mut position, mut slept) = (0, false);
            stalled = true;
            while let Some(group) = resident.get_mut(position) {
                if stop.load(Ordering::Relaxed) {
                    return Err(Error::Stopped);
                }
                mem::swap(&mut memory.statistics, &mut group.statistics);
                let pause = group.run(&mut self.code, &mut memory).map_err(|error| *error)?;
                mem::swap(&mut memory.statistics, &mut group.statistics);
                if pause == Pause::Ended {
                    retire(group.index, &group.statistics);
                    self.idle_waves.extend(group.waves.drain(..).map(|running| running.wave));
                    self.idle_workgroups.push(resident.remove(position));
                    stalled = false;
                } else {
                    slept |= pause == Pause::Slept;
                    position += 1;
                }
            }
            if stalled && slept {
                thread::yield_now();
            }
        }
    }

    fn admit(&mut self, launch: &Launch, index: u64, block: BlockId) -> Workgroup {
        let place = launch.place(index);
        let mut group = self.idle_workgroups.pop().unwrap_or_default();
        group.index = index;
        group.statistics =
            Statistics { waves: place.waves() as u64, work_items: place.items() as u64, ..Statistics::default() };
        group.lds.resize(launch.lds_bytes, 0);
        for number in 0..place.waves() {
            let mut wave = self.idle_waves.pop().unwrap_or_default();
            launch.start(&mut wave, number, &place, &mut self.ids);
            group.waves.push(RunningWave { wave, block, pause: Pause::Preempted });
        }
        group
    }
}

impl Workgroup {
    fn run(&mut self, code: &mut Code, memory: &mut Memory) -> Result<Pause, Box<Error>> {
        for _ in 0..BARRIERS_PER_TURN {
            for running in &mut self.waves {
                if matches!(running.pause, Pause::Preempted | Pause::Slept) {
                    // SAFETY: only the wave's own steps reach the apertures, and they leave both
                    // buffers alone otherwise.
                    unsafe { memory.enter(&mut self.lds, &mut running.wave.scratch) };
                    running.pause = running.run(code, memory)?;
                }
            }
            let any = |pause| self.waves.iter().any(|running| running.pause == pause);
            if let Some(pause) = [Pause::Slept, Pause::Preempted].into_iter().find(|&p| any(p)) {
                return Ok(pause);
            }
            if !any(Pause::AtBarrier) {
                return Ok(Pause::Ended);
            }
            for running in &mut self.waves {
                if running.pause == Pause::AtBarrier {
                    running.pause = Pause::Preempted;
                }
            }
        }
        Ok(Pause::Preempted)
    }
}

impl RunningWave {
    fn run(&mut self, code: &mut Code, memory: &mut Memory) -> Result<Pause, Box<Error>> {
        let wave = &mut *self.wave;
        for _ in 0..BLOCKS_PER_TURN {
            let block = code.block(self.block, memory)?;
            for op in &block.ops {
                // SAFETY: the decoder chose handlers that this CPU can run.
                unsafe { (op.run)(wave, op, memory)? };
            }
            for &(class, count) in &block.classes {
                memory.statistics.by_class[class as usize] += u64::from(count);
            }
            self.block = block.next;
            match block.exit {
                Exit::Branch { register, if_zero, .. } => {
                    if (wave.get_scalar::<u64>(register) == 0) == if_zero {
                        self.block = block.taken;
                    }
                }
                Exit::Indirect(pair) => self.block = code.block_at(wave.get_scalar::<u64>(pair)),
                Exit::Barrier => return Ok(Pause::AtBarrier),
                Exit::Sleep => return Ok(Pause::Slept),
                Exit::End => return Ok(Pause::Ended),
                Exit::Fail(ref error) => return Err(error.clone()),
            }
        }
        Ok(Pause::Preempted)
    }
}

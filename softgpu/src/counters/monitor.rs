//! One agent's counter registers.

use std::collections::HashMap;

use super::blocks::*;
use super::model::{Activity, Work};
use crate::shape::{Place, Shape};

/// All queues of the agent share them.
pub struct Monitor {
    shape: Shape,
    index: u32,
    running: bool,
    /// The selected events, by select register and instance.
    events: HashMap<(u32, u32), u32>,
    counted: Activity,
    /// What the value registers show.
    sampled: Activity,
}

impl Monitor {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            index: BROADCAST,
            running: false,
            events: HashMap::new(),
            counted: Activity::new(shape),
            sampled: Activity::new(shape),
        }
    }

    pub fn is_running(&self) -> bool {
        self.running
    }

    pub fn count_dispatch(&mut self, by_unit: &[Work]) {
        if self.running {
            self.counted.add_dispatch(by_unit);
        }
    }

    /// Registers that do not affect the model, such as clock gating and wave masks, ignore writes.
    pub fn write(&mut self, register: u32, value: u32) {
        match register {
            GRBM_GFX_INDEX => self.index = value,
            CP_PERFMON_CNTL => {
                let state = value & 0xf;
                self.running = state == START;
                if state == RESET {
                    self.counted = Activity::new(self.shape);
                }
                if state == RESET || value & SAMPLE != 0 {
                    self.sampled.clone_from(&self.counted);
                }
            }
            _ => {
                let selects = |block: &&Block| block.slots.iter().any(|&(select, _)| select == register);
                let Some(block) = BLOCKS.iter().find(selects) else { return };
                let instances = match self.index & ALL_INSTANCES {
                    0 => self.index & 0xff..(self.index & 0xff) + 1,
                    _ => 0..block.instances,
                };
                self.events.extend(instances.map(|instance| ((register, instance), value & block.event_mask)));
            }
        }
    }

    pub fn read(&self, register: u32, xcc: u32) -> u32 {
        let half = |value: u64, shift: u32| u32::try_from(value >> shift & 0xffff_ffff).unwrap_or_default();
        for block in &BLOCKS {
            for (slot, &(_, low)) in block.slots.iter().enumerate() {
                if register == low || register == block.high(low) {
                    return half(self.value(block, slot, xcc).unwrap_or(0), if register == low { 0 } else { 32 });
                }
            }
        }
        0
    }

    fn value(&self, block: &Block, slot: usize, xcc: u32) -> Option<u64> {
        let place = Place {
            xcc,
            engine: if block.scope == Scope::Xcc { 0 } else { self.index >> ENGINE_SHIFT & 0xff },
            instance: if block.instances == 1 { 0 } else { self.index & 0xff },
        };
        let event_in = |slot: usize| self.events.get(&(block.slots[slot].0, place.instance)).copied();
        Some(match (block.id, event_in(slot)?) {
            (Id::Sq, event @ (SQ_ACCUM_PREV | SQ_ACCUM_PREV_HIRES)) => {
                self.sampled.accumulated(event, event_in(slot.checked_sub(1)?)?, place)
            }
            (_, event) => self.sampled.value(block, event, place),
        })
    }
}

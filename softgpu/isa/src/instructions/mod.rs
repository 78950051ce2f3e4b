//! What each instruction does: lowering from its text to steps.
//!
//! Every lowering function returns `None` for what it does not implement.

mod atomic;
mod builder;
mod compare;
mod control;
mod cross_lane;
mod float;
mod function;
mod integer;
mod load_store;
mod packed;
mod scalar;
mod vector;

pub use builder::Builder;

use crate::Class;
use crate::decode::syntax::Instruction;
use crate::op::{Op, vectorised};
use crate::wave::sgpr;

impl Builder {
    /// Appends the steps of an instruction, or nothing if it is not implemented.
    pub fn lower(&mut self, mut instruction: Instruction) -> Option<Class> {
        let steps_before = self.ops.len();
        self.release_temporaries();
        let class = self.lower_by_unit(&mut instruction).filter(|_| instruction.modifiers.is_empty());
        match class {
            Some(class) => self.uncounted_valu += u64::from(class.is_valu()),
            None => self.ops.truncate(steps_before),
        }
        if self.ops[steps_before..].iter().any(|op| op.scalar_dst & !1 == sgpr::EXEC) || self.exit.is_some() {
            self.count_lanes_at(steps_before);
        }
        class
    }

    /// One step counts the lanes of all the vector instructions that ran under the same EXEC.
    fn count_lanes_at(&mut self, position: usize) {
        let count = vectorised!(|wave, op, memory| {
            memory.statistics.valu_lanes += op.imm * u64::from(wave.exec().count_ones());
            Ok(())
        });
        if self.uncounted_valu > 0 {
            self.ops.insert(position, Op::new(count).imm(std::mem::take(&mut self.uncounted_valu)));
        }
    }

    fn lower_by_unit(&mut self, instruction: &mut Instruction) -> Option<Class> {
        let (unit, name) = instruction.name.split_once('_')?;
        match unit {
            "s" => control::lower(self, name, instruction).or_else(|| scalar::lower(self, name, instruction)),
            "v" => vector::lower(self, name, instruction),
            "ds" => cross_lane::lower_permute(self, name, instruction)
                .or_else(|| load_store::lower_lds(self, name, instruction)),
            "flat" | "global" | "scratch" => load_store::lower_flat(self, unit, name, instruction),
            "buffer" => control::lower_cache_control(self, name, instruction),
            _ => None,
        }
    }
}

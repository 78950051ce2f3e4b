//! The steps that bring operands into rows, and results back out of them.

use crate::decode::Exit;
use crate::decode::syntax::Operand;
use crate::format::Type;
use crate::op::{Op, Scalar, handler, vectorised};
use crate::wave::{FIRST_VGPR, LANES, Row, Wave, sgpr};

/// A byte, a half or all of a 32-bit register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Field {
    pub shift: u32,
    pub width: u32,
}

impl Field {
    pub const WHOLE: Self = Self { shift: 0, width: 32 };

    pub fn half(high: bool) -> Self {
        Self { shift: 16 * u32::from(high), width: 16 }
    }
}

/// Collects the steps of one basic block.
#[derive(Default)]
pub struct Builder {
    pub ops: Vec<Op>,
    /// Set by the instruction that ends the block.
    pub exit: Option<Exit>,
    /// Which operands `s_set_gpr_idx_on` made relative to M0: bits 0 to 2 for the sources, 3 for
    /// the result. Compilers turn this on and off within one block.
    pub indexed_operands: u32,
    /// Vector ALU instructions whose active lanes no step counts yet.
    pub uncounted_valu: u64,
    used_temporaries: Row,
}

impl Builder {
    pub fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// Two rows that are free until the end of the instruction.
    pub fn temporary(&mut self) -> Row {
        self.used_temporaries += 2;
        assert!(self.used_temporaries <= FIRST_VGPR, "an instruction ran out of temporary rows");
        self.used_temporaries - 2
    }

    pub fn release_temporaries(&mut self) {
        self.used_temporaries = 0;
    }

    /// Pushes a step with a temporary as its result.
    pub fn compute(&mut self, op: Op, sources: &[Row]) -> Row {
        let result = self.temporary();
        self.push(op.rows(result, sources));
        result
    }

    /// The row that holds an operand, before its modifiers.
    pub fn fetch(&mut self, operand: &Operand, of: Type) -> Option<Row> {
        operand.row().or_else(|| Some(self.broadcast(operand.scalar(of)?, of)))
    }

    pub fn broadcast(&mut self, value: Scalar, of: Type) -> Row {
        let run = match of.words() {
            1 => vectorised!(|wave, op| wave[op.dst] = [op.scalar_src[0].get::<u32>(wave); LANES]),
            _ => vectorised!(|wave, op| {
                let value = op.scalar_src[0].get::<u64>(wave);
                wave[op.dst] = [value as u32; LANES];
                wave[op.dst + 1] = [(value >> 32) as u32; LANES];
            }),
        };
        self.compute(Op::new(run).reads(&[value]), &[])
    }

    pub fn copy(&mut self, dst: Row, src: Row) {
        let run = vectorised!(|wave, op| wave.map_all::<u32>(op.dst, |wave, l| wave[op.src[0]][l]));
        self.push(Op::new(run).rows(dst, &[src]));
    }

    pub fn copy_scalar_pair(&mut self, dst: u8, src: Scalar) {
        let run = handler!(|wave, op| {
            wave.set_scalar::<u64>(op.scalar_dst, op.scalar_src[0].get::<u64>(wave));
        });
        self.push(Op::new(run).writes(dst).reads(&[src]));
    }

    /// Applies `abs`, then `neg`, to the sign bit.
    pub fn signed(&mut self, row: Row, of: Type, abs: bool, neg: bool) -> Row {
        if !abs && !neg {
            return row;
        }
        let run = vectorised!(|wave, op| {
            let [clear, flip] = op.scalar_src.map(|mask| mask.get::<u32>(wave));
            wave.map_all::<u32>(op.dst, |wave, lane| wave[op.src[0]][lane] & !clear ^ flip);
        });
        let masks = [abs, neg].map(|set| Scalar::constant(u64::from(set) << ((of.bits() - 1) % 32)));
        let (result, top) = (self.temporary(), of.words() - 1);
        if top == 1 {
            self.copy(result, row);
        }
        self.push(Op::new(run).rows(result + top, &[row + top]).reads(&masks));
        result
    }

    /// Moves a field to the low bits of a temporary, and extends it.
    pub fn extract(&mut self, row: Row, field: Field, signed: bool) -> Row {
        if field == Field::WHOLE {
            return row;
        }
        let run = vectorised!(|wave, op| {
            let [left, right] = op.scalar_src.map(|shift| shift.get::<u32>(wave));
            let keep = if op.imm == 1 { u32::MAX } else { u32::MAX >> right };
            wave.map_all::<u32>(op.dst, |wave, lane| ((wave[op.src[0]][lane] << left) as i32 >> right) as u32 & keep);
        });
        let shifts = [32 - field.width - field.shift, 32 - field.width];
        let shifts = shifts.map(|shift| Scalar::constant(shift.into()));
        self.compute(Op::new(run).reads(&shifts).imm(signed.into()), &[row])
    }

    /// Writes `rest` to `dst`, with one field replaced by the low bits of `value`.
    pub fn insert(&mut self, dst: Row, field: Field, value: Row, rest: Row) {
        let run = vectorised!(|wave, op| {
            let [mask, shift] = op.scalar_src.map(|constant| constant.get::<u32>(wave));
            wave.map_all::<u32>(op.dst, |wave, lane| {
                wave[op.src[0]][lane] << shift & mask | wave[op.src[1]][lane] & !mask
            });
        });
        let constants = [u32::MAX >> (32 - field.width) << field.shift, field.shift];
        let constants = constants.map(|constant| Scalar::constant(constant.into()));
        self.push(Op::new(run).rows(dst, &[value, rest]).reads(&constants));
    }

    pub fn read_indexed(&mut self, row: Row) -> Row {
        let run = handler!(|wave, op| wave[op.dst] = wave[op.src[0] + index(wave)]);
        self.compute(Op::new(run), &[row])
    }

    pub fn write_indexed(&mut self, dst: Row, src: Row) {
        let run = handler!(|wave, op| wave.write(op.dst + index(wave), &{ wave[op.src[0]] }));
        self.push(Op::new(run).rows(dst, &[src]));
    }
}

fn index(wave: &Wave) -> Row {
    wave.get_scalar::<u16>(sgpr::M0) & 0xff
}

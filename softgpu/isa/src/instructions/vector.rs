//! The vector ALU: operands and their modifiers, around the step that does the arithmetic.

use std::borrow::Cow;

use super::builder::Field;
use super::function::Function;
use super::{Builder, compare, cross_lane, packed};
use crate::Class;
use crate::decode::syntax::{Instruction, Operand, Place};
use crate::format::Type;
use crate::op::{Op, Scalar};
use crate::wave::{Row, sgpr};

/// Instructions whose result is also their last source, and what they compute.
const ACCUMULATING: [(&str, &str); 8] = [
    ("fmac_f32", "fma_f32"),
    ("fmac_f64", "fma_f64"),
    ("mac_f16", "mad_f16"),
    ("pk_fmac_f16", "pk_fma_f16"),
    ("dot2c_f32_f16", "dot2_f32_f16"),
    ("dot2c_i32_i16", "dot2_i32_i16"),
    ("dot4c_i32_i8", "dot4_i32_i8"),
    ("dot8c_i32_i4", "dot8_i32_i4"),
];

/// An instruction on its way to steps.
struct Lowering<'a, 'b> {
    builder: &'a mut Builder,
    instruction: &'a mut Instruction<'b>,
    /// Whether the first two sources trade places, as in `v_subrev_u32`.
    reversed: bool,
    /// One bit for each source and then one for the result: whether it is the high half.
    op_sel: u32,
}

pub fn lower(builder: &mut Builder, mut name: &str, instruction: &mut Instruction) -> Option<Class> {
    if let Some((_, plain)) = ACCUMULATING.iter().find(|(accumulating, _)| *accumulating == name) {
        name = plain;
        instruction.operands.push(*instruction.operands.first()?);
    }
    if name == "nop" {
        return Some(Class::OtherValu);
    }
    if let Some(name) = name.strip_prefix("pk_") {
        return packed::lower(builder, name, instruction);
    }
    if name.starts_with("fma_mix") {
        return packed::lower_mixed(builder, name, instruction);
    }
    if let Some(class) = cross_lane::lower_lane_access(builder, name, instruction) {
        return Some(class);
    }
    let reversed = name.starts_with("sub") && name.contains("rev_");
    let name = if reversed { Cow::Owned(name.replace("rev_", "_")) } else { Cow::Borrowed(name) };
    let op_sel = instruction.modifiers.bits("op_sel").unwrap_or(0);
    let class = Lowering { builder, instruction, reversed, op_sel }.lower(&name)?;
    if instruction.dpp {
        cross_lane::end_dpp(builder);
    }
    Some(class)
}

impl Lowering<'_, '_> {
    fn lower(&mut self, name: &str) -> Option<Class> {
        if let Some((kind @ ("cmp" | "cmpx"), test)) = name.split_once('_') {
            let (op, types) = compare::comparison(test)?;
            let (mask, sources) = (self.operand(0)?.register()?, self.sources(1, &types)?);
            self.builder.push(op.rows(0, &sources).writes(mask));
            if kind == "cmpx" {
                self.builder.copy_scalar_pair(sgpr::EXEC, Scalar::register(mask));
            }
            Some(Class::OtherValu)
        } else if name == "cndmask_b32" {
            let mask = self.operand(3)?.scalar(Type::U64)?;
            let sources = self.sources(1, &[Type::B32; 2])?;
            self.finish(Op::new(compare::select()).reads(&[mask]), &sources, Type::B32, false)?;
            Some(Class::OtherValu)
        } else if let Some((run, class, types)) = compare::carrying(name) {
            let mut op = Op::new(run).writes(self.operand(1)?.register()?);
            if let Some(carry) = self.operand(2 + types.len()) {
                op = op.reads(&[carry.scalar(Type::U64)?]);
            }
            let sources = self.sources(2, types)?;
            self.finish(op, &sources, *types.last()?, false)?;
            Some(class)
        } else if let Some(format) = name.strip_prefix("div_scale_") {
            // Never scales: see `div_fixup`.
            let (of, copy) = if format == "f64" { (Type::F64, "mov_b64") } else { (Type::F32, "mov_b32") };
            let sources = self.sources(2, &[of])?;
            self.finish(Op::new(Function::named(copy)?.run), &sources, of, false)?;
            self.builder.copy_scalar_pair(self.operand(1)?.register()?, Scalar::constant(0));
            Some(Class::OtherValu)
        } else {
            let function = function(name, self.instruction)?;
            if self.instruction.operands.len() != 1 + function.sources.len() {
                return None;
            }
            let sources = self.sources(1, function.sources)?;
            // The 16-bit instructions that gfx9 added keep the other half; older ones clear it.
            let keeps_other_half = function.result.bits() == 16
                && !name.contains("legacy")
                && (sources.len() == 3 || matches!(name, "add_i16" | "sub_i16"));
            self.finish(Op::new(function.run), &sources, function.result, keeps_other_half)?;
            Some(function.class)
        }
    }

    fn operand(&self, index: usize) -> Option<Operand> {
        self.instruction.operands.get(index).copied()
    }

    /// The rows of the operands from `first` on, with their modifiers applied.
    fn sources(&mut self, first: usize, types: &[Type]) -> Option<Vec<Row>> {
        let mut rows = Vec::new();
        for (index, &of) in types.iter().enumerate() {
            let operand = self.operand(first + index)?;
            let mut row = self.builder.fetch(&operand, of)?;
            if self.builder.indexed_operands >> index & 1 == 1 && operand.row().is_some() {
                row = (of.words() == 1).then(|| self.builder.read_indexed(row))?;
            }
            if self.instruction.dpp && index == 0 {
                row = cross_lane::begin_dpp(self.builder, row, self.instruction);
            }
            let mut field = self.sdwa_field(&format!("src{index}_sel"))?;
            if self.op_sel >> index & 1 == 1 {
                field = (of.bits() == 16).then_some(Field::half(true))?;
            }
            row = self.builder.extract(row, field, operand.sext);
            rows.push(self.builder.signed(row, of, operand.abs, operand.neg));
        }
        if self.reversed {
            rows.swap(0, 1);
        }
        Some(rows)
    }

    fn sdwa_field(&mut self, modifier: &str) -> Option<Field> {
        let (width, index) = match self.instruction.modifiers.take(modifier).and_then(|s| s.split_once('_')) {
            None => return Some(Field::WHOLE),
            Some(("BYTE", index)) => (8, index),
            Some((_, index)) => (16, index),
        };
        Some(Field { shift: width * index.parse::<u32>().ok()?, width })
    }

    /// Pushes the arithmetic step, and those that carry its result to the first operand.
    fn finish(&mut self, op: Op, sources: &[Row], of: Type, keeps_other_half: bool) -> Option<()> {
        let dst = self.operand(0)?.row()?;
        let mut field = self.sdwa_field("dst_sel")?;
        let mut unused = self.instruction.modifiers.take("dst_unused");
        let to_high_half = self.op_sel >> sources.len() & 1 == 1;
        if keeps_other_half || to_high_half {
            (field, unused) = (Field::half(to_high_half), Some("UNUSED_PRESERVE"));
        }
        let indexed = self.builder.indexed_operands & 8 != 0;
        let builder = &mut *self.builder;
        let result = if field == Field::WHOLE && !indexed { dst } else { builder.temporary() };
        builder.push(op.rows(result, sources));
        adjust_float(builder, result, of, self.instruction)?;
        if indexed {
            return (field == Field::WHOLE && of.words() == 1).then(|| builder.write_indexed(dst, result));
        }
        if field != Field::WHOLE {
            let zero = builder.broadcast(Scalar::constant(0), Type::B32);
            match unused? {
                "UNUSED_PRESERVE" => builder.insert(dst, field, result, dst),
                "UNUSED_PAD" => builder.insert(dst, field, result, zero),
                _ => {
                    let extended = builder.extract(result, Field { shift: 0, ..field }, true);
                    builder.insert(dst, Field { width: 32 - field.shift, ..field }, extended, zero);
                }
            }
        }
        Some(())
    }
}

/// The function of an instruction. On integers, `clamp` selects the saturating form.
pub fn function(name: &str, instruction: &mut Instruction) -> Option<Function> {
    let plain = Function::named(name)?;
    if float_suffix(plain.result).is_none() && instruction.modifiers.flag("clamp") {
        Function::named(&format!("{name} clamp"))
    } else {
        Some(plain)
    }
}

fn float_suffix(of: Type) -> Option<&'static str> {
    match of {
        Type::F16 => Some("f16"),
        Type::F32 => Some("f32"),
        Type::F64 => Some("f64"),
        _ => None,
    }
}

/// Applies the output multiplier and `clamp` to a float result, in place.
pub fn adjust_float(builder: &mut Builder, row: Row, of: Type, instruction: &mut Instruction) -> Option<()> {
    let Some(suffix) = float_suffix(of) else { return Some(()) };
    let step = |name: &str| Some(Op::new(Function::named(&format!("{name}_{suffix}"))?.run));
    let modifiers = &mut instruction.modifiers;
    let factor = modifiers.number("mul")?.max(1) as f64 / modifiers.number("div")?.max(1) as f64;
    if factor != 1.0 {
        let factor = builder.fetch(&Operand::new(Place::Float(factor), 1), of)?;
        builder.push(step("mul")?.rows(row, &[row, factor]));
    }
    if modifiers.flag("clamp") {
        builder.push(step("saturate")?.rows(row, &[row]));
    }
    Some(())
}

//! Instructions on two values at once, and on mixed precisions, built from the plain functions.

use super::Builder;
use super::builder::Field;
use super::function::Function;
use super::vector::{adjust_float, function};
use crate::Class;
use crate::decode::syntax::{Instruction, Operand, Place};
use crate::format::Type;
use crate::op::Op;
use crate::wave::Row;

/// The row that holds one of the two elements of a packed operand.
fn element(builder: &mut Builder, operand: &Operand, of: Type, high: bool) -> Option<Row> {
    if of.bits() == 16 {
        let row = builder.fetch(operand, of)?;
        return Some(if high { builder.extract(row, Field::half(true), false) } else { row });
    }
    let place = match operand.place {
        place if !high => place,
        Place::Vector(row) => Place::Vector(row + 1),
        Place::Scalar(register) => Place::Scalar(register + 1),
        Place::Integer(value) => Place::Integer(value >> 32),
        _ => Place::Integer(0),
    };
    builder.fetch(&Operand::new(place, 1), of)
}

/// `v_pk_NAME`.
pub fn lower(builder: &mut Builder, name: &str, instruction: &mut Instruction) -> Option<Class> {
    let function = function(name, instruction)?;
    let dst = instruction.operands.first()?.row()?;
    let modifiers = &mut instruction.modifiers;
    let selects = [modifiers.bits("op_sel").unwrap_or(0), modifiers.bits("op_sel_hi").unwrap_or(7)];
    let negates = [modifiers.bits("neg_lo").unwrap_or(0), modifiers.bits("neg_hi").unwrap_or(0)];
    let saturates = modifiers.flag("clamp");
    let mut results = [0; 2];
    for half in 0..2 {
        let mut sources = Vec::new();
        for (index, &of) in function.sources.iter().enumerate() {
            // `v_pk_mov_b32` takes each half from its own source, and both selects from `op_sel`.
            let (index, select) = if name == "mov_b32" { (half, selects[0]) } else { (index, selects[half]) };
            let row = element(builder, instruction.operands.get(1 + index)?, of, select >> index & 1 == 1)?;
            sources.push(builder.signed(row, of, false, negates[half] >> index & 1 == 1));
        }
        results[half] = builder.compute(Op::new(function.run), &sources);
        if saturates {
            let saturate = Function::named(&format!("saturate_f{}", function.result.bits()))?;
            builder.push(Op::new(saturate.run).rows(results[half], &[results[half]]));
        }
    }
    if function.result.bits() == 16 {
        builder.insert(dst, Field::half(true), results[1], results[0]);
    } else {
        builder.copy(dst, results[0]);
        builder.copy(dst + 1, results[1]);
    }
    Some(function.class)
}

/// `v_fma_mix*`: a single-precision FMA whose sources and result may each be a half.
pub fn lower_mixed(builder: &mut Builder, name: &str, instruction: &mut Instruction) -> Option<Class> {
    let step = |name| Some(Op::new(Function::named(name)?.run));
    let dst = instruction.operands.first()?.row()?;
    let high = instruction.modifiers.bits("op_sel").unwrap_or(0);
    let is_half = instruction.modifiers.bits("op_sel_hi").unwrap_or(0);
    let mut sources = Vec::new();
    for (index, operand) in instruction.operands.get(1..4)?.iter().enumerate() {
        let row = if is_half >> index & 1 == 1 {
            let half = element(builder, operand, Type::F16, high >> index & 1 == 1)?;
            builder.compute(step("cvt_f32_f16")?, &[half])
        } else {
            builder.fetch(operand, Type::F32)?
        };
        sources.push(builder.signed(row, Type::F32, operand.abs, operand.neg));
    }
    let result = builder.compute(step("fma_f32")?, &sources);
    adjust_float(builder, result, Type::F32, instruction)?;
    if name == "fma_mix_f32" {
        builder.copy(dst, result);
    } else {
        let half = builder.compute(step("cvt_f16_f32")?, &[result]);
        builder.insert(dst, Field::half(name == "fma_mixhi_f16"), half, dst);
    }
    Some(Class::FmaF32)
}

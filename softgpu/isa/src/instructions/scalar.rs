//! The scalar ALU and scalar loads.

use super::Builder;
use super::compare::{Predicate, holds};
use super::integer::{first_bit_from_top, first_bit_unlike_sign, lowest_bit};
use crate::Class;
use crate::decode::syntax::{Instruction, Operand, Place};
use crate::format::{Format, Type};
use crate::op::{Handler, Op, Scalar, handler};
use crate::wave::{Wave, sgpr};

/// Defines `lookup`, which gives an instruction's handler and the types of its sources.
macro_rules! scalar_functions {
    ($scc:ident; $($name:literal ($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {
        fn lookup(name: &str) -> Option<(Handler, &'static [Type])> {
            Some(match name {
                $($name => (
                    handler!(|wave, op| {
                        let [$($arg,)* ..] = op.scalar_src;
                        $(let $arg = $arg.get::<$type>(wave);)*
                        let $scc = &mut (wave.get_scalar::<u32>(sgpr::SCC) != 0);
                        wave.set_scalar::<$result>(op.scalar_dst, $body);
                        wave.set_scalar::<u64>(sgpr::SCC, u64::from(*$scc));
                    }),
                    &[$(<$type>::TYPE),*],
                ),)*
                _ => return None,
            })
        }
    };
}

scalar_functions! {
    scc;
    "mov_b32" (a: u32) -> u32 = a;
    "mov_b64" (a: u64) -> u64 = a;
    "cselect_b32" (a: u32, b: u32) -> u32 = if *scc { a } else { b };
    "cselect_b64" (a: u64, b: u64) -> u64 = if *scc { a } else { b };

    "add_u32" (a: u32, b: u32) -> u32 = flag(a.overflowing_add(b), scc);
    "sub_u32" (a: u32, b: u32) -> u32 = flag(a.overflowing_sub(b), scc);
    "add_i32" (a: i32, b: i32) -> i32 = flag(a.overflowing_add(b), scc);
    "sub_i32" (a: i32, b: i32) -> i32 = flag(a.overflowing_sub(b), scc);
    "addc_u32" (a: u32, b: u32) -> u32 = flag(a.carrying_add(b, *scc), scc);
    "subb_u32" (a: u32, b: u32) -> u32 = flag(a.borrowing_sub(b, *scc), scc);
    "lshl1_add_u32" (a: u32, b: u32) -> u32 = flag(shift_add(a, 1, b), scc);
    "lshl2_add_u32" (a: u32, b: u32) -> u32 = flag(shift_add(a, 2, b), scc);
    "lshl3_add_u32" (a: u32, b: u32) -> u32 = flag(shift_add(a, 3, b), scc);
    "lshl4_add_u32" (a: u32, b: u32) -> u32 = flag(shift_add(a, 4, b), scc);
    "mul_i32" (a: u32, b: u32) -> u32 = a.wrapping_mul(b);
    "mul_hi_u32" (a: u32, b: u32) -> u32 = a.carrying_mul(b, 0).1;
    "mul_hi_i32" (a: i32, b: i32) -> i32 = ((i64::from(a) * i64::from(b)) >> 32) as i32;
    "min_i32" (a: i32, b: i32) -> i32 = flag((a.min(b), a < b), scc);
    "min_u32" (a: u32, b: u32) -> u32 = flag((a.min(b), a < b), scc);
    "max_i32" (a: i32, b: i32) -> i32 = flag((a.max(b), a > b), scc);
    "max_u32" (a: u32, b: u32) -> u32 = flag((a.max(b), a > b), scc);
    "abs_i32" (a: i32) -> i32 = test(a.wrapping_abs(), scc);
    "absdiff_i32" (a: i32, b: i32) -> i32 = test(a.wrapping_sub(b).wrapping_abs(), scc);

    "not_b32" (a: u32) -> u32 = test(!a, scc);
    "not_b64" (a: u64) -> u64 = test(!a, scc);
    "and_b32" (a: u32, b: u32) -> u32 = test(a & b, scc);
    "and_b64" (a: u64, b: u64) -> u64 = test(a & b, scc);
    "or_b32" (a: u32, b: u32) -> u32 = test(a | b, scc);
    "or_b64" (a: u64, b: u64) -> u64 = test(a | b, scc);
    "xor_b32" (a: u32, b: u32) -> u32 = test(a ^ b, scc);
    "xor_b64" (a: u64, b: u64) -> u64 = test(a ^ b, scc);
    "andn2_b32" (a: u32, b: u32) -> u32 = test(a & !b, scc);
    "andn2_b64" (a: u64, b: u64) -> u64 = test(a & !b, scc);
    "orn2_b32" (a: u32, b: u32) -> u32 = test(a | !b, scc);
    "orn2_b64" (a: u64, b: u64) -> u64 = test(a | !b, scc);
    "nand_b32" (a: u32, b: u32) -> u32 = test(!(a & b), scc);
    "nand_b64" (a: u64, b: u64) -> u64 = test(!(a & b), scc);
    "nor_b32" (a: u32, b: u32) -> u32 = test(!(a | b), scc);
    "nor_b64" (a: u64, b: u64) -> u64 = test(!(a | b), scc);
    "xnor_b32" (a: u32, b: u32) -> u32 = test(!(a ^ b), scc);
    "xnor_b64" (a: u64, b: u64) -> u64 = test(!(a ^ b), scc);
    "lshl_b32" (a: u32, b: u32) -> u32 = test(a.wrapping_shl(b), scc);
    "lshl_b64" (a: u64, b: u32) -> u64 = test(a.wrapping_shl(b), scc);
    "lshr_b32" (a: u32, b: u32) -> u32 = test(a.wrapping_shr(b), scc);
    "lshr_b64" (a: u64, b: u32) -> u64 = test(a.wrapping_shr(b), scc);
    "ashr_i32" (a: i32, b: u32) -> i32 = test(a.wrapping_shr(b), scc);
    "ashr_i64" (a: i64, b: u32) -> i64 = test(a.wrapping_shr(b), scc);

    "bfm_b32" (a: u32, b: u32) -> u32 = (1u32.wrapping_shl(a) - 1).wrapping_shl(b);
    "bfm_b64" (a: u32, b: u32) -> u64 = (1u64.wrapping_shl(a) - 1).wrapping_shl(b);
    "bfe_u32" (a: u32, b: u32) -> u32 = test(low_bits(a.wrapping_shr(b).into(), b, false) as u32, scc);
    "bfe_i32" (a: i32, b: u32) -> i32 = test(low_bits(a.wrapping_shr(b).into(), b, true) as i32, scc);
    "bfe_u64" (a: u64, b: u32) -> i64 = test(low_bits(a.wrapping_shr(b) as i64, b, false), scc);
    "bfe_i64" (a: i64, b: u32) -> i64 = test(low_bits(a.wrapping_shr(b), b, true), scc);
    "brev_b32" (a: u32) -> u32 = a.reverse_bits();
    "brev_b64" (a: u64) -> u64 = a.reverse_bits();
    "bcnt0_i32_b32" (a: u32) -> u32 = test(a.count_zeros(), scc);
    "bcnt0_i32_b64" (a: u64) -> u32 = test(a.count_zeros(), scc);
    "bcnt1_i32_b32" (a: u32) -> u32 = test(a.count_ones(), scc);
    "bcnt1_i32_b64" (a: u64) -> u32 = test(a.count_ones(), scc);
    "ff0_i32_b32" (a: u32) -> u32 = lowest_bit((!a).into());
    "ff0_i32_b64" (a: u64) -> u32 = lowest_bit(!a);
    "ff1_i32_b32" (a: u32) -> u32 = lowest_bit(a.into());
    "ff1_i32_b64" (a: u64) -> u32 = lowest_bit(a);
    "flbit_i32_b32" (a: u32) -> u32 = first_bit_from_top(u64::from(a) << 32);
    "flbit_i32_b64" (a: u64) -> u32 = first_bit_from_top(a);
    "flbit_i32" (a: i32) -> u32 = first_bit_unlike_sign(a);
    "flbit_i32_i64" (a: i64) -> u32 = first_bit_from_top((a ^ a >> 63) as u64);
    "sext_i32_i8" (a: u32) -> i32 = (a as i8).into();
    "sext_i32_i16" (a: u32) -> i32 = (a as i16).into();
    "bitset0_b32" (a: u32, old: u32) -> u32 = old & !1u32.wrapping_shl(a);
    "bitset1_b32" (a: u32, old: u32) -> u32 = old | 1u32.wrapping_shl(a);
    "bitset0_b64" (a: u32, old: u64) -> u64 = old & !1u64.wrapping_shl(a);
    "bitset1_b64" (a: u32, old: u64) -> u64 = old | 1u64.wrapping_shl(a);
    "pack_ll_b32_b16" (a: u32, b: u32) -> u32 = a & 0xffff | b << 16;
    "pack_lh_b32_b16" (a: u32, b: u32) -> u32 = a & 0xffff | b & 0xffff_0000;
    "pack_hh_b32_b16" (a: u32, b: u32) -> u32 = a >> 16 | b & 0xffff_0000;

    // These have no result of their own, so theirs goes to the temporary register.
    "bitcmp0_b32" (a: u32, b: u32) -> u32 = test(!a.wrapping_shr(b) & 1, scc);
    "bitcmp1_b32" (a: u32, b: u32) -> u32 = test(a.wrapping_shr(b) & 1, scc);
    "bitcmp0_b64" (a: u64, b: u32) -> u64 = test(!a.wrapping_shr(b) & 1, scc);
    "bitcmp1_b64" (a: u64, b: u32) -> u64 = test(a.wrapping_shr(b) & 1, scc);
}

fn flag<T>((value, flag): (T, bool), scc: &mut bool) -> T {
    *scc = flag;
    value
}

/// Sets SCC if the value is not zero.
fn test<T: Default + PartialEq>(value: T, scc: &mut bool) -> T {
    *scc = value != T::default();
    value
}

fn shift_add(a: u32, shift: u32, b: u32) -> (u32, bool) {
    let sum = (u64::from(a) << shift) + u64::from(b);
    (sum as u32, sum >> 32 != 0)
}

/// Keeps as many bits as the upper half of `selector` says.
fn low_bits(value: i64, selector: u32, signed: bool) -> i64 {
    match 64 - (selector >> 16 & 0x7f).min(64) {
        64 => 0,
        unused if signed => value << unused >> unused,
        unused => ((value as u64) << unused >> unused) as i64,
    }
}

pub fn lower(builder: &mut Builder, name: &str, instruction: &mut Instruction) -> Option<Class> {
    if name.starts_with("load_dword") {
        return lower_load(builder, instruction);
    }
    let first = *instruction.operands.first()?;
    let rest = &instruction.operands[1..];
    let immediate = Operand::new(
        Place::Integer(match instruction.immediate() {
            bits if name.ends_with("_u32") => bits.into(),
            bits => (bits as i16).into(),
        }),
        1,
    );
    let exec = Operand::new(Place::Scalar(sgpr::EXEC), 2);
    let dst = first.register();
    match name.split_once('_')? {
        ("cmp", test) => builder.push(compare(test, [first, *rest.first()?])?),
        ("cmpk", test) => builder.push(compare(test, [first, immediate])?),
        ("movk", _) => builder.push(function("mov_b32", dst?, &[immediate])?),
        ("addk", _) => builder.push(function("add_i32", dst?, &[first, immediate])?),
        ("mulk", _) => builder.push(function("mul_i32", dst?, &[first, immediate])?),
        ("cmovk", _) => builder.push(function("cselect_b32", dst?, &[immediate, first])?),
        ("cmov", size) => {
            builder.push(function(&format!("cselect_{size}"), dst?, &[*rest.first()?, first])?);
        }
        ("bitset0" | "bitset1", _) => builder.push(function(name, dst?, &[*rest.first()?, first])?),
        ("bitcmp0" | "bitcmp1", _) => {
            builder.push(function(name, sgpr::TEMPORARY, &instruction.operands)?);
        }
        ("movrels" | "movreld", _) => {
            let op = relative_move(name.starts_with("movreld")).imm(first.words.into());
            builder.push(op.writes(dst?).reads(&[Scalar::register(rest.first()?.register()?)]));
        }
        (logic, "saveexec_b64") => {
            builder.copy_scalar_pair(sgpr::TEMPORARY, Scalar::register(sgpr::EXEC));
            builder.push(function(&format!("{logic}_b64"), sgpr::EXEC, &[*rest.first()?, exec])?);
            builder.copy_scalar_pair(dst?, Scalar::register(sgpr::TEMPORARY));
        }
        _ => builder.push(function(name, dst?, rest)?),
    }
    Some(Class::Salu)
}

fn function(name: &str, dst: u8, sources: &[Operand]) -> Option<Op> {
    let (run, types) = lookup(name).filter(|(_, types)| types.len() == sources.len())?;
    let sources = sources.iter().zip(types).map(|(source, &of)| source.scalar(of));
    Some(Op::new(run).writes(dst).reads(&sources.collect::<Option<Vec<_>>>()?))
}

fn compare(test: &str, [a, b]: [Operand; 2]) -> Option<Op> {
    fn set_scc<F: Format>(wave: &mut Wave, op: &Op) {
        let [a, b] = op.scalar_src.map(|source| source.get::<F>(wave));
        wave.set_scalar::<u64>(sgpr::SCC, holds(op.imm as Predicate, a, b).into());
    }
    let (relation, format) = test.split_once('_')?;
    let (run, of) = match format {
        "i32" => (handler!(|wave, op| set_scc::<i32>(wave, op)), Type::B32),
        "u32" => (handler!(|wave, op| set_scc::<u32>(wave, op)), Type::B32),
        "u64" => (handler!(|wave, op| set_scc::<u64>(wave, op)), Type::U64),
        _ => return None,
    };
    let predicate = super::compare::predicate(relation)?;
    Some(Op::new(run).reads(&[a.scalar(of)?, b.scalar(of)?]).imm(predicate.into()))
}

/// Moves `imm` registers, with M0 added to the number of the destination or of the source.
fn relative_move(to_relative: bool) -> Op {
    fn copy(wave: &mut Wave, op: &Op, relative: [bool; 2]) {
        let index = wave.get_scalar::<u32>(sgpr::M0) as usize;
        let dst = usize::from(op.scalar_dst) + index * usize::from(relative[0]);
        let src = usize::from(op.scalar_src[0].register) + index * usize::from(relative[1]);
        if dst.max(src) + op.imm as usize <= usize::from(sgpr::FLAT_SCRATCH) {
            wave.scalar.copy_within(src..src + op.imm as usize, dst);
        }
    }
    Op::new(if to_relative {
        handler!(|wave, op| copy(wave, op, [true, false]))
    } else {
        handler!(|wave, op| copy(wave, op, [false, true]))
    })
}

fn lower_load(builder: &mut Builder, instruction: &mut Instruction) -> Option<Class> {
    let [dst, base, offset] = instruction.operands[..] else { return None };
    instruction.modifiers.flag("glc");
    let mut constant = instruction.modifiers.number("offset")?;
    let mut variable = Scalar::constant(0);
    match offset.place {
        Place::Scalar(register) => variable = Scalar::register(register),
        Place::Integer(value) => constant += value,
        Place::Literal(value) => constant += i64::from(value),
        _ => return None,
    }
    let load = Op::new(|wave, op, memory| {
        let [base, variable] = op.scalar_src;
        let address = base.get::<u64>(wave).wrapping_add(variable.get::<u32>(wave).into());
        let registers = &mut wave.scalar[usize::from(op.scalar_dst)..][..usize::from(op.dst)];
        memory.read_words(address.wrapping_add(op.imm) & !3, registers)
    });
    // The step has no vector result, so `dst` holds the number of registers.
    let load = load.rows(dst.words, &[]).writes(dst.register()?).imm(constant as u64);
    builder.push(load.reads(&[base.scalar(Type::U64)?, variable]));
    Some(Class::Smem)
}

//! Instructions that move values between lanes.

use std::array;

use super::Builder;
use crate::Class;
use crate::decode::syntax::Instruction;
use crate::format::Type;
use crate::op::{Op, Scalar, handler};
use crate::wave::{LANES, Row, Wave, lanes_of, sgpr};

/// Vector ALU instructions that address lanes, or depend on the lane's number.
pub fn lower_lane_access(builder: &mut Builder, name: &str, instruction: &Instruction) -> Option<Class> {
    match (name, &instruction.operands[..]) {
        ("readfirstlane_b32", [dst, src]) => {
            let run = handler!(|wave, op| {
                let lane = wave.exec().trailing_zeros() as usize % LANES;
                wave.set_scalar::<u32>(op.scalar_dst, wave[op.src[0]][lane]);
            });
            builder.push(Op::new(run).rows(0, &[src.row()?]).writes(dst.register()?));
        }
        ("readlane_b32", [dst, src, lane]) => {
            let run = handler!(|wave, op| {
                let lane = op.scalar_src[0].get::<u32>(wave) as usize % LANES;
                wave.set_scalar::<u32>(op.scalar_dst, wave[op.src[0]][lane]);
            });
            let op = Op::new(run).rows(0, &[src.row()?]).writes(dst.register()?);
            builder.push(op.reads(&[lane.scalar(Type::B32)?]));
        }
        ("writelane_b32", [dst, value, lane]) => {
            let run = handler!(|wave, op| {
                let [value, lane] = op.scalar_src.map(|source| source.get::<u32>(wave));
                wave[op.dst][lane as usize % LANES] = value;
            });
            let sources = [value.scalar(Type::B32)?, lane.scalar(Type::B32)?];
            builder.push(Op::new(run).rows(dst.row()?, &[]).reads(&sources));
        }
        ("mbcnt_lo_u32_b32" | "mbcnt_hi_u32_b32", [dst, mask, base]) => {
            let run = handler!(|wave, op| wave.map_active::<u32>(op.dst, |wave, lane| {
                let below = (((1u64 << lane) - 1) >> op.imm) as u32;
                (wave[op.src[0]][lane] & below).count_ones().wrapping_add(wave[op.src[1]][lane])
            }));
            let sources = [builder.fetch(mask, Type::B32)?, builder.fetch(base, Type::B32)?];
            let first_lane = if name == "mbcnt_hi_u32_b32" { 32 } else { 0 };
            builder.push(Op::new(run).rows(dst.row()?, &sources).imm(first_lane));
        }
        ("swap_b32", [a, b]) => {
            let saved = builder.temporary();
            builder.copy(saved, a.row()?);
            builder.copy(a.row()?, b.row()?);
            builder.copy(b.row()?, saved);
        }
        _ => return None,
    }
    Some(Class::OtherValu)
}

/// Each lane reads the lane that `source` names. An inactive lane reads as zero.
fn gather(wave: &mut Wave, op: &Op, source: impl Fn(&Wave, usize) -> usize) {
    let exec = wave.exec();
    let values = array::from_fn(|lane| {
        let source = source(wave, lane) % LANES;
        if exec >> source & 1 == 1 { wave[op.src[0]][source] } else { 0 }
    });
    wave.write(op.dst, &values);
}

fn addressed_lane(wave: &Wave, op: &Op, lane: usize) -> usize {
    (wave[op.src[1]][lane] as usize + op.imm as usize) / 4 % LANES
}

fn within_quad(selectors: usize, lane: usize) -> usize {
    lane & !3 | selectors >> (2 * (lane & 3)) & 3
}

/// The LDS instructions that use no LDS memory.
pub fn lower_permute(builder: &mut Builder, name: &str, instruction: &mut Instruction) -> Option<Class> {
    let offset = instruction.immediate();
    let run = match name {
        "bpermute_b32" => handler!(|wave, op| gather(wave, op, |wave, l| addressed_lane(wave, op, l))),
        "permute_b32" => handler!(|wave, op| {
            let mut values = [0; LANES];
            for lane in lanes_of(wave.exec()) {
                values[addressed_lane(wave, op, lane)] = wave[op.src[0]][lane];
            }
            wave.write(op.dst, &values);
        }),
        "swizzle_b32" if offset < 0x8000 => handler!(|wave, op| {
            let [and, or, xor] = [0, 5, 10].map(|shift| op.imm as usize >> shift & 31);
            gather(wave, op, |_, lane| lane & 32 | (lane & and | or) ^ xor);
        }),
        "swizzle_b32" if offset < 0xc000 => {
            handler!(|wave, op| gather(wave, op, |_, lane| within_quad(op.imm as usize, lane)))
        }
        _ => return None,
    };
    instruction.modifiers.take("offset");
    let operands = &instruction.operands;
    let sources = [operands.last()?.row()?, operands.get(1)?.row()?];
    builder.push(Op::new(run).rows(operands[0].row()?, &sources).imm(offset.into()));
    Some(Class::Lds)
}

/// The lane that a DPP control makes `lane` read, if there is one.
fn dpp_source(control: usize, lane: usize) -> Option<usize> {
    let (row, column, amount) = (lane & !15, lane & 15, control & 15);
    match control {
        0..=0xff => Some(within_quad(control, lane)),
        0x101..=0x10f => (column + amount < 16).then_some(lane + amount), // row_shl
        0x111..=0x11f => column.checked_sub(amount).map(|column| row + column), // row_shr
        0x121..=0x12f => Some(row + (column + 16 - amount) % 16),         // row_ror
        0x130 => (lane < 63).then_some(lane + 1),                         // wave_shl
        0x134 => Some((lane + 1) % LANES),                                // wave_rol
        0x138 => lane.checked_sub(1),                                     // wave_shr
        0x13c => Some((lane + 63) % LANES),                               // wave_ror
        0x140 => Some(lane ^ 15),                                         // row_mirror
        0x141 => Some(lane ^ 7),                                          // row_half_mirror
        0x142 => row.checked_sub(1),                                      // row_bcast:15
        0x143 => (lane >= 32).then_some(31),                              // row_bcast:31
        0x150..=0x15f => Some(row + amount),                              // row_newbcast
        _ => None,
    }
}

/// Permutes the first source, and narrows EXEC to the lanes that the instruction may write.
pub fn begin_dpp(builder: &mut Builder, row: Row, instruction: &mut Instruction) -> Row {
    let run = handler!(|wave, op| {
        let (word, exec) = (op.imm as usize, wave.exec());
        let (control, reads_zero) = (word >> 8 & 0x1ff, word >> 19 & 1 == 1);
        let mut writable = 0;
        for lane in lanes_of(exec) {
            let source = dpp_source(control, lane).filter(|source| exec >> source & 1 == 1);
            let value = source.map_or(0, |source| wave.get::<u64>(op.src[0], source));
            wave.set::<u64>(op.dst, lane, value);
            let in_masks = word >> (28 + lane / 16) & word >> (24 + lane / 4 % 4) & 1 == 1;
            writable |= u64::from(in_masks && (reads_zero || source.is_some())) << lane;
        }
        wave.set_scalar::<u64>(sgpr::TEMPORARY, exec);
        wave.set_scalar::<u64>(sgpr::EXEC, writable);
    });
    instruction.modifiers.clear();
    builder.compute(Op::new(run).imm(instruction.words[1].into()), &[row])
}

pub fn end_dpp(builder: &mut Builder) {
    builder.copy_scalar_pair(sgpr::EXEC, Scalar::register(sgpr::TEMPORARY));
}

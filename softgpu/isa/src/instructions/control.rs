//! Branches, waits, messages, clocks and hardware registers.

use std::sync::atomic::{Ordering, fence};

use super::Builder;
use crate::decode::Exit;
use crate::decode::syntax::Instruction;
use crate::format::Type;
use crate::op::{Op, Scalar, handler};
use crate::wave::sgpr;
use crate::{Class, Error};

/// The shader clock runs at 2.1 GHz, and the device's clock at 100 MHz.
const SHADER_CYCLES_PER_TICK: u64 = 21;
const DEBUG_TRAP: u16 = 3;
const MESSAGE_INTERRUPT: u16 = 1;

pub fn lower(builder: &mut Builder, name: &str, instruction: &mut Instruction) -> Option<Class> {
    let immediate = instruction.immediate();
    let register = |index: usize| instruction.operands.get(index)?.register();
    let branch = |register, if_zero| {
        let target = instruction.next_pc.wrapping_add_signed(4 * i64::from(immediate as i16));
        (Class::Branch, Some(Exit::Branch { register, if_zero, target }))
    };
    let return_address = Scalar::constant(instruction.next_pc);
    let (class, exit) = match name {
        "waitcnt" | "nop" | "setprio" | "wakeup" | "icache_inv" => (Class::Control, None),
        "dcache_wb" | "dcache_inv" | "dcache_wb_vol" | "dcache_inv_vol" => (Class::Smem, None),
        "endpgm" => (Class::Control, Some(Exit::End)),
        "barrier" => (Class::Control, Some(Exit::Barrier)),
        "sleep" => (Class::Control, Some(Exit::Sleep)),
        "trap" if immediate == DEBUG_TRAP => (Class::Control, None),
        "trap" => {
            let trap = Error::Trap { pc: instruction.pc, code: immediate.into() };
            (Class::Control, Some(Exit::Fail(Box::new(trap))))
        }
        "branch" => branch(sgpr::ZERO, true),
        "cbranch_scc0" | "cbranch_scc1" => branch(sgpr::SCC, name == "cbranch_scc0"),
        "cbranch_vccz" | "cbranch_vccnz" => branch(sgpr::VCC, name == "cbranch_vccz"),
        "cbranch_execz" | "cbranch_execnz" => branch(sgpr::EXEC, name == "cbranch_execz"),
        "getpc_b64" => {
            builder.copy_scalar_pair(register(0)?, return_address);
            (Class::Salu, None)
        }
        "setpc_b64" => (Class::Branch, Some(Exit::Indirect(register(0)?))),
        "swappc_b64" => {
            builder.copy_scalar_pair(sgpr::TEMPORARY, Scalar::register(register(1)?));
            builder.copy_scalar_pair(register(0)?, return_address);
            (Class::Branch, Some(Exit::Indirect(sgpr::TEMPORARY)))
        }
        "sendmsg" if immediate == MESSAGE_INTERRUPT => {
            builder.push(Op::new(|wave, _, memory| {
                memory.device.interrupt(wave.get_scalar::<u32>(sgpr::M0) & 0xff_ffff);
                Ok(())
            }));
            (Class::Control, None)
        }
        "memtime" | "memrealtime" => {
            let read = Op::new(|wave, op, memory| {
                wave.set_scalar::<u64>(op.scalar_dst, memory.device.clock().wrapping_mul(op.imm));
                Ok(())
            });
            let rate = if name == "memtime" { SHADER_CYCLES_PER_TICK } else { 1 };
            builder.push(read.writes(register(0)?).imm(rate));
            (Class::Smem, None)
        }
        "getreg_b32" => {
            builder.push(read_hardware_register(immediate)?.writes(register(0)?));
            (Class::Salu, None)
        }
        "setreg_b32" | "setreg_imm32_b32" => {
            let value = instruction.operands.last()?.scalar(Type::B32)?;
            builder.push(write_denormal_mode(immediate)?.reads(&[value]));
            (Class::Salu, None)
        }
        "set_gpr_idx_on" => {
            let index = instruction.operands.first()?.scalar(Type::B32)?;
            let run = handler!(|wave, op| {
                wave.set_scalar::<u32>(sgpr::M0, op.scalar_src[0].get::<u32>(wave) & 0xff);
            });
            builder.push(Op::new(run).reads(&[index]));
            builder.indexed_operands = u32::from(immediate >> 8 & 15);
            (Class::Salu, None)
        }
        "set_gpr_idx_off" => {
            builder.indexed_operands = 0;
            (Class::Control, None)
        }
        _ => return None,
    };
    if exit.is_some() && builder.indexed_operands != 0 {
        return None;
    }
    instruction.modifiers.clear();
    builder.exit = exit;
    Some(class)
}

/// There are no caches to write back or invalidate, but the host's threads need the ordering.
pub fn lower_cache_control(builder: &mut Builder, name: &str, instruction: &mut Instruction) -> Option<Class> {
    matches!(name, "wbl2" | "inv" | "invl2" | "wbinvl1" | "wbinvl1_vol").then(|| {
        instruction.modifiers.clear();
        builder.push(Op::new(handler!(|_wave, _op| fence(Ordering::SeqCst))));
        Class::Control
    })
}

/// The register's number, and the offset and the mask of the field that an `hwreg` selects.
fn hardware_field(selector: u16) -> (u16, u32, u32) {
    let offset = u32::from(selector >> 6 & 31);
    (selector & 63, offset, u32::MAX >> (31 - (selector >> 11)) << offset)
}

const HW_REG_MODE: u16 = 1;
const HW_REG_TRAPSTS: u16 = 3;
const HW_REG_HW_ID: u16 = 4;
const HW_REG_XCC_ID: u16 = 20;

fn read_hardware_register(selector: u16) -> Option<Op> {
    let register = match hardware_field(selector).0 {
        HW_REG_MODE => sgpr::MODE,
        HW_REG_HW_ID => sgpr::HW_ID,
        HW_REG_TRAPSTS | HW_REG_XCC_ID => sgpr::ZERO,
        _ => return None,
    };
    let run = handler!(|wave, op| {
        let (_, offset, mask) = hardware_field(op.imm as u16);
        wave.set_scalar::<u32>(op.scalar_dst, (op.scalar_src[0].get::<u32>(wave) & mask) >> offset);
    });
    Some(Op::new(run).reads(&[Scalar::register(register)]).imm(selector.into()))
}

/// The mode is only remembered: denormals are always kept. Rounding modes cannot be set.
fn write_denormal_mode(selector: u16) -> Option<Op> {
    let (register, _, mask) = hardware_field(selector);
    let run = handler!(|wave, op| {
        let (_, offset, mask) = hardware_field(op.imm as u16);
        let field = op.scalar_src[0].get::<u32>(wave) << offset & mask;
        wave.set_scalar::<u32>(sgpr::MODE, wave.get_scalar::<u32>(sgpr::MODE) & !mask | field);
    });
    (register == HW_REG_MODE && mask & !0xf0 == 0).then(|| Op::new(run).imm(selector.into()))
}

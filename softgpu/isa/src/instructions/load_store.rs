//! Vector memory instructions. Every kind of address becomes a flat one.

use std::ptr;

use super::builder::Field;
use super::{Builder, atomic};
use crate::Class;
use crate::decode::syntax::{Instruction, Operand};
use crate::format::Type;
use crate::memory::{Access, Memory};
use crate::op::{Handler, Op, Outcome, Scalar, vectorised};
use crate::wave::{LANES, Row, Wave, sgpr};

/// How a memory step finds its addresses.
#[derive(Clone, Copy)]
pub struct Address {
    row: Row,
    mode: Mode,
    /// The 64-bit base, and a 32-bit scalar part that only scratch uses.
    scalars: [Scalar; 2],
    offset: i32,
}

#[derive(Clone, Copy)]
enum Mode {
    /// 64 bits from each lane.
    Full,
    /// A scalar base, plus 32 bits from each lane.
    Based,
    /// An aperture, within which the sum wraps at 32 bits.
    Segment,
}

impl Address {
    fn segment(aperture: u8, row: Row, scalar: Scalar, offset: i64) -> Self {
        let scalars = [Scalar::register(aperture), scalar];
        Self { row, mode: Mode::Segment, scalars, offset: offset as i32 }
    }

    /// A step that accesses this address, which [`addresses`] reads back.
    pub fn step(self, run: Handler, dst: Row, data: [Row; 2]) -> Op {
        let imm = u64::from(self.offset as u32) | (self.mode as u64) << 32;
        Op::new(run).rows(dst, &[self.row, data[0], data[1]]).reads(&self.scalars).imm(imm)
    }
}

#[inline(always)]
pub fn addresses(wave: &Wave, op: &Op) -> [u64; LANES] {
    let (row, offset, mode) = (op.src[0], op.imm as i32, (op.imm >> 32) as u8);
    let base = op.scalar_src[0].get::<u64>(wave);
    let (outer, inner) = if mode == Mode::Segment as u8 {
        (base, op.scalar_src[1].get::<u32>(wave).wrapping_add_signed(offset))
    } else {
        (base.wrapping_add_signed(offset.into()), 0)
    };
    let high_mask = if mode == Mode::Full as u8 { u32::MAX } else { 0 };
    let mut addresses = [0; LANES];
    for (lane, address) in addresses.iter_mut().enumerate() {
        let (low, high) = (wave[row][lane].wrapping_add(inner), wave[row + 1][lane] & high_mask);
        *address = outer.wrapping_add(u64::from(low) | u64::from(high) << 32);
    }
    addresses
}

/// Compilers use plain 64-bit loads and stores as atomic ones, so these must not be split.
#[inline(always)]
fn is_indivisible(host: *mut u8, bytes: usize) -> bool {
    bytes == 8 && host.cast::<u64>().is_aligned()
}

#[inline(always)]
fn load<const BYTES: usize, const WORDS: usize>(wave: &mut Wave, op: &Op, memory: &mut Memory) -> Outcome {
    let (addresses, exec) = (addresses(wave, op), wave.exec());
    let rows = wave.rows_mut::<WORDS>(op.dst);
    let mut fill = |lane: usize, from: *const u8| {
        for (index, row) in rows.iter_mut().enumerate() {
            let mut word = [0; 4];
            // SAFETY: `Memory` found `BYTES` readable bytes, or they were copied from there.
            unsafe { ptr::copy_nonoverlapping(from.add(4 * index), word.as_mut_ptr(), BYTES.min(4)) };
            row[lane] = u32::from_le_bytes(word);
        }
    };
    if exec == u64::MAX
        && let Some(host) = memory.contiguous(&addresses, BYTES, Access::Read)
    {
        let mut values = [[0; BYTES]; LANES];
        // SAFETY: `Memory` found `BYTES` readable bytes for each lane. The loop below vectorises
        // only on a copy, which cannot overlap the registers.
        unsafe { ptr::copy_nonoverlapping(host.cast(), values.as_mut_ptr(), LANES) };
        for (lane, value) in values.iter().enumerate() {
            fill(lane, value.as_ptr());
        }
        return Ok(());
    }
    memory.each_lane(&addresses, exec, BYTES, Access::Read, |lane, host| {
        if is_indivisible(host, BYTES) {
            // SAFETY: `Memory` found eight readable bytes, and they are aligned.
            fill(lane, unsafe { host.cast::<u64>().read_volatile() }.to_le_bytes().as_ptr());
        } else {
            fill(lane, host);
        }
    })
}

#[inline(always)]
fn store<const BYTES: usize, const WORDS: usize>(wave: &mut Wave, op: &Op, memory: &mut Memory) -> Outcome {
    let (addresses, exec) = (addresses(wave, op), wave.exec());
    let rows = &*wave.rows_mut::<WORDS>(op.src[1]);
    let drain = |lane: usize, to: *mut u8| {
        for (index, row) in rows.iter().enumerate() {
            let word = row[lane].to_le_bytes();
            // SAFETY: `Memory` found `BYTES` writable bytes, or they are about to be copied there.
            unsafe { ptr::copy_nonoverlapping(word.as_ptr(), to.add(4 * index), BYTES.min(4)) };
        }
    };
    if exec == u64::MAX
        && let Some(host) = memory.contiguous(&addresses, BYTES, Access::Write)
    {
        let mut values = [[0; BYTES]; LANES];
        for (lane, value) in values.iter_mut().enumerate() {
            drain(lane, value.as_mut_ptr());
        }
        // SAFETY: `Memory` found `BYTES` writable bytes for each lane.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), host.cast(), LANES) };
        return Ok(());
    }
    memory.each_lane(&addresses, exec, BYTES, Access::Write, |lane, host| {
        if is_indivisible(host, BYTES) {
            let mut value = [0; 8];
            drain(lane, value.as_mut_ptr());
            // SAFETY: `Memory` found eight writable bytes, and they are aligned.
            unsafe { host.cast::<u64>().write_volatile(u64::from_le_bytes(value)) };
        } else {
            drain(lane, host);
        }
    })
}

/// What a load or a store moves, from the end of its mnemonic.
struct Element {
    load: Handler,
    store: Handler,
    bytes: u32,
    signed: bool,
    /// The `d16` forms use only this half of the register.
    half: Option<Field>,
}

impl Element {
    fn parse(name: &str) -> Option<Self> {
        macro_rules! sized {
            ($bytes:literal, $words:literal) => {
                (
                    vectorised!(|wave, op, memory| load::<$bytes, $words>(wave, op, memory)),
                    vectorised!(|wave, op, memory| store::<$bytes, $words>(wave, op, memory)),
                    $bytes,
                )
            };
        }
        let (size, half) = match name.split_once('_') {
            None => (name, None),
            Some((size, part @ ("d16" | "d16_hi"))) => (size, Some(Field::half(part == "d16_hi"))),
            Some(_) => return None,
        };
        let (load, store, bytes) = match size {
            "byte" | "ubyte" | "sbyte" | "b8" | "u8" | "i8" => sized!(1, 1),
            "short" | "ushort" | "sshort" | "b16" | "u16" | "i16" => sized!(2, 1),
            "dword" | "b32" => sized!(4, 1),
            "dwordx2" | "b64" => sized!(8, 2),
            "dwordx3" | "b96" => sized!(12, 3),
            "dwordx4" | "b128" => sized!(16, 4),
            _ => return None,
        };
        let signed = matches!(size, "sbyte" | "sshort" | "i8" | "i16");
        Some(Self { load, store, bytes, signed, half })
    }

    fn load(&self, builder: &mut Builder, dst: Row, address: Address) {
        if !self.signed && self.half.is_none() {
            return builder.push(address.step(self.load, dst, [0; 2]));
        }
        let raw = builder.temporary();
        builder.push(address.step(self.load, raw, [0; 2]));
        let value = builder.extract(raw, Field { shift: 0, width: 8 * self.bytes }, self.signed);
        builder.insert(dst, self.half.unwrap_or(Field::WHOLE), value, dst);
    }

    fn store(&self, builder: &mut Builder, data: Row, address: Address) {
        let data = builder.extract(data, self.half.unwrap_or(Field::WHOLE), false);
        builder.push(address.step(self.store, 0, [data, 0]));
    }
}

/// `flat_*`, `global_*` and `scratch_*`.
pub fn lower_flat(builder: &mut Builder, unit: &str, name: &str, instruction: &mut Instruction) -> Option<Class> {
    let (action, name) = name.split_once('_')?;
    // These choose cache scopes. On an atomic, `sc0` asks for the old value.
    let [sc0, ..] = ["sc0", "sc1", "nt"].map(|scope| instruction.modifiers.flag(scope));
    let offset = instruction.modifiers.number("offset")?;
    let mut operands = instruction.operands.iter();
    let dst = if action == "load" || action == "atomic" && sc0 { operands.next()?.row() } else { None };
    let lanes = operands.next()?;
    let data = if action == "load" { None } else { operands.next()?.row() };
    let base = operands.next();
    let row = builder.fetch(lanes, Type::B32)?;
    let address = if unit == "scratch" {
        Address::segment(sgpr::PRIVATE_BASE, row, base?.scalar(Type::B32)?, offset)
    } else {
        let base = base.and_then(Operand::register);
        let mode = if base.is_some() { Mode::Based } else { Mode::Full };
        let scalars = [base.map_or(Scalar::constant(0), Scalar::register), Scalar::constant(0)];
        Address { row, mode, scalars, offset: offset as i32 }
    };
    match action {
        "load" => Element::parse(name)?.load(builder, dst?, address),
        "store" => Element::parse(name)?.store(builder, data?, address),
        "atomic" => atomic::lower_flat(builder, name, dst, data?, address)?,
        _ => return None,
    }
    Some(match action {
        "load" => Class::VmemRead,
        "store" => Class::VmemWrite,
        _ => Class::VmemAtomic,
    })
}

/// `ds_*`.
pub fn lower_lds(builder: &mut Builder, name: &str, instruction: &mut Instruction) -> Option<Class> {
    let rows: Vec<Row> = instruction.operands.iter().map(Operand::row).collect::<Option<_>>()?;
    let modifiers = &mut instruction.modifiers;
    let at = |row, offset| Address::segment(sgpr::SHARED_BASE, row, Scalar::constant(0), offset);
    let offset = modifiers.number("offset")?;
    let (action, size) = name.split_once('_')?;
    let stride = if action.ends_with("st64") { 64 } else { 1 };
    let mut pair = |element: &Element| {
        let mut scaled = |name| Some(modifiers.number(name)? * i64::from(element.bytes) * stride);
        Some([scaled("offset0")?, scaled("offset1")?])
    };
    match (action, &rows[..]) {
        ("read", &[dst, row]) => Element::parse(size)?.load(builder, dst, at(row, offset)),
        ("write", &[row, data]) => Element::parse(size)?.store(builder, data, at(row, offset)),
        ("read2" | "read2st64", &[dst, row]) => {
            let element = Element::parse(size)?;
            let ([first, second], words) = (pair(&element)?, element.bytes as Row / 4);
            let mut halves = [(dst, first), (dst + words, second)];
            // The half that overwrites the address must come last.
            if (dst..dst + words).contains(&row) {
                halves.reverse();
            }
            for (dst, offset) in halves {
                element.load(builder, dst, at(row, offset));
            }
        }
        ("write2" | "write2st64", &[row, first, second]) => {
            let element = Element::parse(size)?;
            for (data, offset) in [first, second].into_iter().zip(pair(&element)?) {
                element.store(builder, data, at(row, offset));
            }
        }
        _ => {
            let (dst, rest) = if name.contains("_rtn_") { (rows.first(), rows.get(1..)?) } else { (None, &rows[..]) };
            let (&row, data) = rest.split_first()?;
            atomic::lower_lds(builder, &name.replace("_rtn_", "_"), dst.copied(), data, at(row, offset))?;
        }
    }
    Some(Class::Lds)
}

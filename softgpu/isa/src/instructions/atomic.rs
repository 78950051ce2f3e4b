//! Atomics. They are real atomics on host memory, since other queues and the host share it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Builder;
use super::float::{max, min};
use super::load_store::{Address, addresses};
use crate::format::{F16, Format};
use crate::memory::{Access, Memory, fault};
use crate::op::{Handler, Op, Outcome};
use crate::wave::{Row, Wave, lanes_of};

/// Replaces the value at each lane's address by `update(old, data, extra)`, lane after lane.
fn run(wave: &mut Wave, op: &Op, memory: &mut Memory, wide: bool, update: fn(u64, u64, u64) -> u64) -> Outcome {
    let (addresses, exec, bytes) = (addresses(wave, op), wave.exec(), if wide { 8 } else { 4 });
    if let Some(lane) = lanes_of(exec).find(|&lane| !addresses[lane].is_multiple_of(bytes)) {
        return Err(fault(addresses[lane], Access::Atomic));
    }
    memory.each_lane(&addresses, exec, bytes as usize, Access::Atomic, |lane, host| {
        let [data, extra] = [op.src[1], op.src[2]].map(|row| wave.get::<u64>(row, lane));
        if wide {
            // SAFETY: `Memory` found writable bytes at `host`, which is aligned like the address.
            let cell = unsafe { AtomicU64::from_ptr(host.cast()) };
            let old = cell.update(SeqCst, SeqCst, |old| update(old, data, extra));
            wave.set::<u64>(op.dst, lane, old);
        } else {
            // SAFETY: as above.
            let cell = unsafe { AtomicU32::from_ptr(host.cast()) };
            let old = cell.update(SeqCst, SeqCst, |old| update(old.into(), data, extra) as u32);
            wave.set::<u32>(op.dst, lane, old);
        }
    })
}

/// Defines `lookup` from rows of `"LDS name" | "flat name": format = new value;`.
macro_rules! atomics {
    ($old:ident, $data:ident, $extra:ident; $($($name:literal)|+: $format:ty = $body:expr;)*) => {
        fn lookup(name: &str) -> Option<Handler> {
            Some(match name {
                $($($name)|+ => |wave, op, memory| {
                    run(wave, op, memory, <$format>::TYPE.words() == 2, |old, data, extra| {
                        #[allow(unused_variables, reason = "few updates need all three")]
                        let [$old, $data, $extra] = [old, data, extra].map(<$format>::decode);
                        <$format>::encode($body)
                    })
                },)*
                _ => return None,
            })
        }
    };
}

atomics! {
    old, data, extra;
    "wrxchg_b32" | "swap": u32 = data;
    "wrxchg_b64" | "swap_x2": u64 = data;
    "cmpst_b32" | "cmpswap": u32 = if old == data { extra } else { old };
    "cmpst_b64" | "cmpswap_x2": u64 = if old == data { extra } else { old };
    "add_u32" | "add": u32 = old.wrapping_add(data);
    "add_u64" | "add_x2": u64 = old.wrapping_add(data);
    "sub_u32" | "sub": u32 = old.wrapping_sub(data);
    "sub_u64" | "sub_x2": u64 = old.wrapping_sub(data);
    "inc_u32" | "inc": u32 = if old >= data { 0 } else { old + 1 };
    "inc_u64" | "inc_x2": u64 = if old >= data { 0 } else { old + 1 };
    "dec_u32" | "dec": u32 = if old == 0 || old > data { data } else { old - 1 };
    "dec_u64" | "dec_x2": u64 = if old == 0 || old > data { data } else { old - 1 };
    "min_i32" | "smin": i32 = old.min(data);
    "min_i64" | "smin_x2": i64 = old.min(data);
    "max_i32" | "smax": i32 = old.max(data);
    "max_i64" | "smax_x2": i64 = old.max(data);
    "min_u32" | "umin": u32 = old.min(data);
    "min_u64" | "umin_x2": u64 = old.min(data);
    "max_u32" | "umax": u32 = old.max(data);
    "max_u64" | "umax_x2": u64 = old.max(data);
    "and_b32" | "and": u32 = old & data;
    "and_b64" | "and_x2": u64 = old & data;
    "or_b32" | "or": u32 = old | data;
    "or_b64" | "or_x2": u64 = old | data;
    "xor_b32" | "xor": u32 = old ^ data;
    "xor_b64" | "xor_x2": u64 = old ^ data;
    "add_f32": f32 = old + data;
    "add_f64": f64 = old + data;
    "min_f32": f32 = min(old.into(), data.into()) as f32;
    "max_f32": f32 = max(old.into(), data.into()) as f32;
    "min_f64": f64 = min(old, data);
    "max_f64": f64 = max(old, data);
    "pk_add_f16": u32 = add_halves(old, data) | add_halves(old >> 16, data >> 16) << 16;
}

fn add_halves(a: u32, b: u32) -> u32 {
    F16::encode(F16::decode(a.into()) + F16::decode(b.into())) as u32
}

pub fn lower_flat(builder: &mut Builder, name: &str, dst: Option<Row>, data: Row, address: Address) -> Option<()> {
    // A compare-and-swap holds the new value first and the expected one after it.
    let data: &[Row] = match name {
        "cmpswap" => &[data + 1, data],
        "cmpswap_x2" => &[data + 2, data],
        _ => &[data],
    };
    lower_lds(builder, name, dst, data, address)
}

/// `data` is in the order of the LDS instructions, which have the expected value first.
pub fn lower_lds(builder: &mut Builder, name: &str, dst: Option<Row>, data: &[Row], address: Address) -> Option<()> {
    let dst = dst.unwrap_or_else(|| builder.temporary());
    builder.push(address.step(lookup(name)?, dst, [*data.first()?, *data.last()?]));
    Some(())
}

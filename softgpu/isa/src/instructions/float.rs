//! Vector float instructions and conversions.
//!
//! Where the hardware approximates (reciprocals, roots, exponentials), the host's more exact
//! result is used, so the last bit can differ from a real GPU's.

use std::f64::consts::TAU;

use super::function::functions;
use crate::format::{F16, Format, biased_exponent, power_of_two};

functions! {
    fn common: vectorised, map_all;
    "add_f32" AddF32 (a: f32, b: f32) -> f32 = a + b;
    "sub_f32" AddF32 (a: f32, b: f32) -> f32 = a - b;
    "mul_f32" MulF32 (a: f32, b: f32) -> f32 = a * b;
    "fma_f32" | "fmamk_f32" | "fmaak_f32" | "div_fmas_f32"
        FmaF32 (a: f32, b: f32, c: f32) -> f32 = a.mul_add(b, c);
    "min_f32" OtherValu (a: f32, b: f32) -> f32 =
        if a == b { f32::from_bits(a.to_bits() | b.to_bits()) } else { a.min(b) };
    "max_f32" OtherValu (a: f32, b: f32) -> f32 =
        if a == b { f32::from_bits(a.to_bits() & b.to_bits()) } else { a.max(b) };
    "rcp_f32" | "rcp_iflag_f32" TransF32 (a: f32) -> f32 = a.recip();
    "sqrt_f32" TransF32 (a: f32) -> f32 = a.sqrt();
    "trunc_f32" OtherValu (a: f32) -> f32 = a.trunc();
    "rndne_f32" OtherValu (a: f32) -> f32 = a.round_ties_even();
    "cvt_f32_i32" Convert (a: i32) -> f32 = a as f32;
    "cvt_f32_u32" Convert (a: u32) -> f32 = a as f32;

    "add_f64" AddF64 (a: f64, b: f64) -> f64 = a + b;
    "mul_f64" MulF64 (a: f64, b: f64) -> f64 = a * b;
    "fma_f64" | "div_fmas_f64" FmaF64 (a: f64, b: f64, c: f64) -> f64 = a.mul_add(b, c);

    // Division is a fixed sequence that scales, refines and ends in `div_fixup`, whose result is
    // the correctly rounded quotient of its last two sources. Dividing here makes scaling needless.
    "div_fixup_f32" OtherValu (_estimate: f32, b: f32, c: f32) -> f32 = c / b;
    "div_fixup_f64" OtherValu (_estimate: f64, b: f64, c: f64) -> f64 = c / b;
}

functions! {
    fn rare: handler, map_active;
    "mul_legacy_f32" MulF32 (a: f32, b: f32) -> f32 = if a == 0.0 || b == 0.0 { 0.0 } else { a * b };
    "min3_f32" OtherValu (a: f32, b: f32, c: f32) -> f32 = min(min(a.into(), b.into()), c.into()) as f32;
    "max3_f32" OtherValu (a: f32, b: f32, c: f32) -> f32 = max(max(a.into(), b.into()), c.into()) as f32;
    "med3_f32" OtherValu (a: f32, b: f32, c: f32) -> f32 = median(a.into(), b.into(), c.into()) as f32;
    "floor_f32" OtherValu (a: f32) -> f32 = a.floor();
    "ceil_f32" OtherValu (a: f32) -> f32 = a.ceil();
    "fract_f32" OtherValu (a: f32) -> f32 = (a - a.floor()).clamp(0.0, 1f32.next_down());
    "rsq_f32" TransF32 (a: f32) -> f32 = f64::from(a).sqrt().recip() as f32;
    "exp_f32" TransF32 (a: f32) -> f32 = a.exp2();
    "log_f32" TransF32 (a: f32) -> f32 = a.log2();
    "sin_f32" TransF32 (a: f32) -> f32 = radians(a.into()).sin() as f32;
    "cos_f32" TransF32 (a: f32) -> f32 = radians(a.into()).cos() as f32;
    "ldexp_f32" OtherValu (a: f32, b: i32) -> f32 = ldexp(a.into(), b) as f32;
    "frexp_mant_f32" OtherValu (a: f32) -> f32 = frexp(a.into()).0 as f32;
    "frexp_exp_i32_f32" OtherValu (a: f32) -> i32 = frexp(a.into()).1;

    "min_f64" OtherValu (a: f64, b: f64) -> f64 = min(a, b);
    "max_f64" OtherValu (a: f64, b: f64) -> f64 = max(a, b);
    "trunc_f64" OtherValu (a: f64) -> f64 = a.trunc();
    "rndne_f64" OtherValu (a: f64) -> f64 = a.round_ties_even();
    "floor_f64" OtherValu (a: f64) -> f64 = a.floor();
    "ceil_f64" OtherValu (a: f64) -> f64 = a.ceil();
    "fract_f64" OtherValu (a: f64) -> f64 = (a - a.floor()).clamp(0.0, 1f64.next_down());
    "rcp_f64" TransF64 (a: f64) -> f64 = a.recip();
    "sqrt_f64" TransF64 (a: f64) -> f64 = a.sqrt();
    "rsq_f64" TransF64 (a: f64) -> f64 = a.sqrt().recip();
    "ldexp_f64" OtherValu (a: f64, b: i32) -> f64 = ldexp(a, b);
    "frexp_mant_f64" OtherValu (a: f64) -> f64 = frexp(a).0;
    "frexp_exp_i32_f64" OtherValu (a: f64) -> i32 = frexp(a).1;
    "trig_preop_f64" OtherValu (a: f64, b: u32) -> f64 = two_over_pi_segment(a, b);

    "add_f16" AddF16 (a: F16, b: F16) -> F16 = a + b;
    "sub_f16" AddF16 (a: F16, b: F16) -> F16 = a - b;
    "mul_f16" MulF16 (a: F16, b: F16) -> F16 = a * b;
    "fma_f16" | "fma_legacy_f16" FmaF16 (a: F16, b: F16, c: F16) -> F16 = a.mul_add(b, c);
    "mad_f16" | "mad_legacy_f16" | "madmk_f16" | "madak_f16"
        FmaF16 (a: F16, b: F16, c: F16) -> F16 = F16::decode(F16::encode(a * b)) + c;
    "div_fixup_f16" | "div_fixup_legacy_f16" OtherValu (_estimate: F16, b: F16, c: F16) -> F16 = c / b;
    "min_f16" OtherValu (a: F16, b: F16) -> F16 = min(a, b);
    "max_f16" OtherValu (a: F16, b: F16) -> F16 = max(a, b);
    "min3_f16" OtherValu (a: F16, b: F16, c: F16) -> F16 = min(min(a, b), c);
    "max3_f16" OtherValu (a: F16, b: F16, c: F16) -> F16 = max(max(a, b), c);
    "med3_f16" OtherValu (a: F16, b: F16, c: F16) -> F16 = median(a, b, c);
    "trunc_f16" OtherValu (a: F16) -> F16 = a.trunc();
    "rndne_f16" OtherValu (a: F16) -> F16 = a.round_ties_even();
    "floor_f16" OtherValu (a: F16) -> F16 = a.floor();
    "ceil_f16" OtherValu (a: F16) -> F16 = a.ceil();
    "fract_f16" OtherValu (a: F16) -> F16 = (a - a.floor()).clamp(0.0, F16::decode(0x3bff));
    "rcp_f16" TransF16 (a: F16) -> F16 = a.recip();
    "sqrt_f16" TransF16 (a: F16) -> F16 = a.sqrt();
    "rsq_f16" TransF16 (a: F16) -> F16 = a.sqrt().recip();
    "exp_f16" TransF16 (a: F16) -> F16 = a.exp2();
    "log_f16" TransF16 (a: F16) -> F16 = a.log2();
    "sin_f16" TransF16 (a: F16) -> F16 = radians(a).sin();
    "cos_f16" TransF16 (a: F16) -> F16 = radians(a).cos();
    "ldexp_f16" OtherValu (a: F16, b: i16) -> F16 = ldexp(a, b.into());
    "frexp_mant_f16" OtherValu (a: F16) -> F16 = frexp(a).0;
    "frexp_exp_i16_f16" OtherValu (a: F16) -> i16 = frexp(a).1 as i16;
    "dot2_f32_f16" FmaF16 (a: u32, b: u32, c: f32) -> f32 =
        (half(a) * half(b) + half(a >> 16) * half(b >> 16) + f64::from(c)) as f32;

    "cvt_i32_f32" Convert (a: f32) -> i32 = a as i32;
    "cvt_u32_f32" Convert (a: f32) -> u32 = a as u32;
    "cvt_flr_i32_f32" Convert (a: f32) -> i32 = a.floor() as i32;
    "cvt_rpi_i32_f32" Convert (a: f32) -> i32 = (a + 0.5).floor() as i32;
    "cvt_f32_ubyte0" Convert (a: u32) -> f32 = f32::from(a as u8);
    "cvt_f32_ubyte1" Convert (a: u32) -> f32 = f32::from((a >> 8) as u8);
    "cvt_f32_ubyte2" Convert (a: u32) -> f32 = f32::from((a >> 16) as u8);
    "cvt_f32_ubyte3" Convert (a: u32) -> f32 = f32::from((a >> 24) as u8);
    "cvt_f64_f32" Convert (a: f32) -> f64 = a.into();
    "cvt_f64_i32" Convert (a: i32) -> f64 = a.into();
    "cvt_f64_u32" Convert (a: u32) -> f64 = a.into();
    "cvt_f32_f64" Convert (a: f64) -> f32 = a as f32;
    "cvt_i32_f64" Convert (a: f64) -> i32 = a as i32;
    "cvt_u32_f64" Convert (a: f64) -> u32 = a as u32;
    "cvt_f16_f32" Convert (a: f32) -> F16 = a.into();
    "cvt_f16_i16" Convert (a: i16) -> F16 = a.into();
    "cvt_f16_u16" Convert (a: u16) -> F16 = a.into();
    "cvt_f32_f16" Convert (a: F16) -> f32 = a as f32;
    "cvt_i16_f16" Convert (a: F16) -> i16 = a as i16;
    "cvt_u16_f16" Convert (a: F16) -> u16 = a as u16;
    "cvt_pkrtz_f16_f32" Convert (a: f32, b: f32) -> u32 = half_toward_zero(a) | half_toward_zero(b) << 16;

    // Not instructions: the `clamp` modifier, which also turns NaN into zero.
    "saturate_f16" OtherValu (a: F16) -> F16 = min(max(a, 0.0), 1.0);
    "saturate_f32" OtherValu (a: f32) -> f32 = min(max(a.into(), 0.0), 1.0) as f32;
    "saturate_f64" OtherValu (a: f64) -> f64 = min(max(a, 0.0), 1.0);
}

/// Unlike the host's, orders the two zeros.
pub fn min(a: f64, b: f64) -> f64 {
    if a == b { f64::from_bits(a.to_bits() | b.to_bits()) } else { a.min(b) }
}

pub fn max(a: f64, b: f64) -> f64 {
    if a == b { f64::from_bits(a.to_bits() & b.to_bits()) } else { a.max(b) }
}

fn median(a: f64, b: f64, c: f64) -> f64 {
    if a.is_nan() || b.is_nan() || c.is_nan() { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
}

fn half(bits: u32) -> f64 {
    F16::decode(bits.into())
}

fn half_toward_zero(value: f32) -> u32 {
    let nearest = F16::encode(value.into()) as u32;
    nearest - u32::from(half(nearest).abs() > f64::from(value.abs()))
}

/// The hardware's sine and cosine take whole turns.
fn radians(turns: f64) -> f64 {
    (turns - turns.round()) * TAU
}

fn frexp(value: f64) -> (f64, i32) {
    if value == 0.0 || !value.is_finite() {
        (value, 0)
    } else if value.is_subnormal() {
        let (fraction, exponent) = frexp(value * power_of_two(64));
        (fraction, exponent - 64)
    } else {
        let fraction = f64::from_bits(value.to_bits() & !(0x7ff << 52) | 1022 << 52);
        (fraction, biased_exponent(value) - 1022)
    }
}

/// Rounds once: the first of the two products is always exact.
fn ldexp(value: f64, exponent: i32) -> f64 {
    let (fraction, own) = frexp(value);
    let total = own.saturating_add(exponent).clamp(-1100, 1100);
    fraction * power_of_two(total / 2) * power_of_two(total - total / 2)
}

/// The first 1216 bits of 2/pi.
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9836e4e441529,
    0xfc2757d1f534ddc0,
    0xdb6295993c439041,
    0xfe5163abdebbc561,
    0xb7246e3a424dd2e0,
    0x06492eea09d1921c,
    0xfe1deb1cb129a73e,
    0xe88235f52ebb4484,
    0xe99c7026b45f7e41,
    0x3991d639835339f4,
    0x9c845f8bbdf9283b,
    0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f,
    0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea,
    0x6bfb5fb11f8d5d08,
    0x56033046fc7b6bab,
];

/// 53 bits of 2/pi, chosen for reducing `value`, at their true weight. For the largest arguments
/// the weight is raised by 2^128, since it would underflow.
fn two_over_pi_segment(value: f64, segment: u32) -> f64 {
    let exponent = biased_exponent(value);
    let skipped = (segment & 31) as i32 * 53 + (exponent - 1077).max(0);
    let word = |index| u128::from(TWO_OVER_PI.get(index).copied().unwrap_or(0));
    let index = skipped as usize / 64;
    let bits = (word(index) << 64 | word(index + 1)) << (skipped % 64) >> (128 - 53);
    ldexp(bits as f64, -53 - skipped + if exponent >= 1968 { 128 } else { 0 })
}

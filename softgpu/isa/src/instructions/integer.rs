//! Vector integer and bit instructions.

use super::function::functions;

functions! {
    fn common: vectorised, map_all;
    "mov_b32" | "accvgpr_read_b32" | "accvgpr_write_b32" | "accvgpr_mov_b32"
        OtherValu (a: u32) -> u32 = a;
    "mov_b64" OtherValu (a: u64) -> u64 = a;

    "add_u32" | "add_i32" Int32 (a: u32, b: u32) -> u32 = a.wrapping_add(b);
    "sub_u32" | "sub_i32" Int32 (a: u32, b: u32) -> u32 = a.wrapping_sub(b);
    "add3_u32" Int32 (a: u32, b: u32, c: u32) -> u32 = a.wrapping_add(b).wrapping_add(c);
    "add_lshl_u32" Int32 (a: u32, b: u32, c: u32) -> u32 = a.wrapping_add(b).wrapping_shl(c);
    "lshl_add_u32" Int32 (a: u32, b: u32, c: u32) -> u32 = a.wrapping_shl(b).wrapping_add(c);
    "lshl_add_u64" Int64 (a: u64, b: u32, c: u64) -> u64 = (a << (b & 7)).wrapping_add(c);
    "mul_lo_u32" Int32 (a: u32, b: u32) -> u32 = a.wrapping_mul(b);
    "mul_hi_u32" Int32 (a: u32, b: u32) -> u32 = ((u64::from(a) * u64::from(b)) >> 32) as u32;
    "mul_hi_i32" Int32 (a: i32, b: i32) -> i32 = ((i64::from(a) * i64::from(b)) >> 32) as i32;
    "mul_u32_u24" Int32 (a: u32, b: u32) -> u32 = product_u24(a, b) as u32;
    "mul_i32_i24" Int32 (a: i32, b: i32) -> i32 = product_i24(a, b) as i32;
    "mad_u32_u24" Int32 (a: u32, b: u32, c: u32) -> u32 = c.wrapping_add(product_u24(a, b) as u32);
    "mad_i32_i24" Int32 (a: i32, b: i32, c: i32) -> i32 = c.wrapping_add(product_i24(a, b) as i32);
    "min_i32" Int32 (a: i32, b: i32) -> i32 = a.min(b);
    "max_i32" Int32 (a: i32, b: i32) -> i32 = a.max(b);
    "min_u32" Int32 (a: u32, b: u32) -> u32 = a.min(b);
    "max_u32" Int32 (a: u32, b: u32) -> u32 = a.max(b);

    "not_b32" Int32 (a: u32) -> u32 = !a;
    "and_b32" Int32 (a: u32, b: u32) -> u32 = a & b;
    "or_b32" Int32 (a: u32, b: u32) -> u32 = a | b;
    "xor_b32" Int32 (a: u32, b: u32) -> u32 = a ^ b;
    "or3_b32" Int32 (a: u32, b: u32, c: u32) -> u32 = a | b | c;
    "and_or_b32" Int32 (a: u32, b: u32, c: u32) -> u32 = a & b | c;
    "lshl_or_b32" Int32 (a: u32, b: u32, c: u32) -> u32 = a.wrapping_shl(b) | c;
    "xad_u32" Int32 (a: u32, b: u32, c: u32) -> u32 = (a ^ b).wrapping_add(c);
    "bfi_b32" Int32 (a: u32, b: u32, c: u32) -> u32 = a & b | !a & c;
    "bfe_u32" Int32 (a: u32, b: u32, c: u32) -> u32 = a.wrapping_shr(b) & (1u32.wrapping_shl(c) - 1);
    "lshlrev_b32" Int32 (a: u32, b: u32) -> u32 = b.wrapping_shl(a);
    "lshrrev_b32" Int32 (a: u32, b: u32) -> u32 = b.wrapping_shr(a);
    "ashrrev_i32" Int32 (a: u32, b: i32) -> i32 = b.wrapping_shr(a);
    "lshlrev_b64" Int64 (a: u32, b: u64) -> u64 = b.wrapping_shl(a);
    "lshrrev_b64" Int64 (a: u32, b: u64) -> u64 = b.wrapping_shr(a);
    "ashrrev_i64" Int64 (a: u32, b: i64) -> i64 = b.wrapping_shr(a);
    "alignbit_b32" Int32 (a: u32, b: u32, c: u32) -> u32 = align(a, b, c);
}

functions! {
    fn rare: handler, map_active;
    "add_u32 clamp" Int32 (a: u32, b: u32) -> u32 = a.saturating_add(b);
    "sub_u32 clamp" Int32 (a: u32, b: u32) -> u32 = a.saturating_sub(b);
    "add_i32 clamp" Int32 (a: i32, b: i32) -> i32 = a.saturating_add(b);
    "sub_i32 clamp" Int32 (a: i32, b: i32) -> i32 = a.saturating_sub(b);
    "mul_hi_u32_u24" Int32 (a: u32, b: u32) -> u32 = (product_u24(a, b) >> 32) as u32;
    "mul_hi_i32_i24" Int32 (a: i32, b: i32) -> i32 = (product_i24(a, b) >> 32) as i32;
    "min3_i32" Int32 (a: i32, b: i32, c: i32) -> i32 = a.min(b).min(c);
    "max3_i32" Int32 (a: i32, b: i32, c: i32) -> i32 = a.max(b).max(c);
    "med3_i32" Int32 (a: i32, b: i32, c: i32) -> i32 = median(a, b, c);
    "min3_u32" Int32 (a: u32, b: u32, c: u32) -> u32 = a.min(b).min(c);
    "max3_u32" Int32 (a: u32, b: u32, c: u32) -> u32 = a.max(b).max(c);
    "med3_u32" Int32 (a: u32, b: u32, c: u32) -> u32 = median(a, b, c);
    "sad_u32" Int32 (a: u32, b: u32, c: u32) -> u32 = a.abs_diff(b).wrapping_add(c);
    "sad_u16" Int32 (a: u32, b: u32, c: u32) -> u32 = accumulate(a, b, c, 16, false, |x, y| (x - y).abs());
    "sad_u8" Int32 (a: u32, b: u32, c: u32) -> u32 = accumulate(a, b, c, 8, false, |x, y| (x - y).abs());
    "dot2_u32_u16" Int32 (a: u32, b: u32, c: u32) -> u32 = accumulate(a, b, c, 16, false, |x, y| x * y);
    "dot2_i32_i16" Int32 (a: u32, b: u32, c: u32) -> u32 = accumulate(a, b, c, 16, true, |x, y| x * y);
    "dot4_u32_u8" Int32 (a: u32, b: u32, c: u32) -> u32 = accumulate(a, b, c, 8, false, |x, y| x * y);
    "dot4_i32_i8" Int32 (a: u32, b: u32, c: u32) -> u32 = accumulate(a, b, c, 8, true, |x, y| x * y);
    "dot8_u32_u4" Int32 (a: u32, b: u32, c: u32) -> u32 = accumulate(a, b, c, 4, false, |x, y| x * y);
    "dot8_i32_i4" Int32 (a: u32, b: u32, c: u32) -> u32 = accumulate(a, b, c, 4, true, |x, y| x * y);

    "xnor_b32" Int32 (a: u32, b: u32) -> u32 = !(a ^ b);
    "bfe_i32" Int32 (a: i32, b: u32, c: u32) -> i32 =
        a.wrapping_shr(b).unbounded_shl(32 - (c & 31)).unbounded_shr(32 - (c & 31));
    "bfm_b32" Int32 (a: u32, b: u32) -> u32 = (1u32.wrapping_shl(a) - 1).wrapping_shl(b);
    "bfrev_b32" Int32 (a: u32) -> u32 = a.reverse_bits();
    "bcnt_u32_b32" Int32 (a: u32, b: u32) -> u32 = a.count_ones().wrapping_add(b);
    "ffbl_b32" Int32 (a: u32) -> u32 = lowest_bit(a.into());
    "ffbh_u32" Int32 (a: u32) -> u32 = first_bit_from_top(u64::from(a) << 32);
    "ffbh_i32" Int32 (a: i32) -> u32 = first_bit_unlike_sign(a);
    "alignbyte_b32" Int32 (a: u32, b: u32, c: u32) -> u32 = align(a, b, (c & 3) * 8);
    "perm_b32" Int32 (a: u32, b: u32, c: u32) -> u32 = permute_bytes(a, b, c);

    "add_u16" | "add_i16" Int32 (a: u16, b: u16) -> u16 = a.wrapping_add(b);
    "sub_u16" | "sub_i16" Int32 (a: u16, b: u16) -> u16 = a.wrapping_sub(b);
    "add_u16 clamp" Int32 (a: u16, b: u16) -> u16 = a.saturating_add(b);
    "sub_u16 clamp" Int32 (a: u16, b: u16) -> u16 = a.saturating_sub(b);
    "add_i16 clamp" Int32 (a: i16, b: i16) -> i16 = a.saturating_add(b);
    "sub_i16 clamp" Int32 (a: i16, b: i16) -> i16 = a.saturating_sub(b);
    "mul_lo_u16" Int32 (a: u16, b: u16) -> u16 = a.wrapping_mul(b);
    "mad_u16" | "mad_i16" | "mad_legacy_u16" | "mad_legacy_i16"
        Int32 (a: u16, b: u16, c: u16) -> u16 = a.wrapping_mul(b).wrapping_add(c);
    "mad_u32_u16" Int32 (a: u16, b: u16, c: u32) -> u32 = c.wrapping_add(u32::from(a) * u32::from(b));
    "mad_i32_i16" Int32 (a: i16, b: i16, c: i32) -> i32 = c.wrapping_add(i32::from(a) * i32::from(b));
    "lshlrev_b16" Int32 (a: u16, b: u16) -> u16 = b.wrapping_shl(a.into());
    "lshrrev_b16" Int32 (a: u16, b: u16) -> u16 = b.wrapping_shr(a.into());
    "ashrrev_i16" Int32 (a: u16, b: i16) -> i16 = b.wrapping_shr(a.into());
    "min_i16" Int32 (a: i16, b: i16) -> i16 = a.min(b);
    "max_i16" Int32 (a: i16, b: i16) -> i16 = a.max(b);
    "min_u16" Int32 (a: u16, b: u16) -> u16 = a.min(b);
    "max_u16" Int32 (a: u16, b: u16) -> u16 = a.max(b);
    "min3_i16" Int32 (a: i16, b: i16, c: i16) -> i16 = a.min(b).min(c);
    "max3_i16" Int32 (a: i16, b: i16, c: i16) -> i16 = a.max(b).max(c);
    "med3_i16" Int32 (a: i16, b: i16, c: i16) -> i16 = median(a, b, c);
    "min3_u16" Int32 (a: u16, b: u16, c: u16) -> u16 = a.min(b).min(c);
    "max3_u16" Int32 (a: u16, b: u16, c: u16) -> u16 = a.max(b).max(c);
    "med3_u16" Int32 (a: u16, b: u16, c: u16) -> u16 = median(a, b, c);
    "pack_b32_f16" OtherValu (a: u16, b: u16) -> u32 = u32::from(a) | u32::from(b) << 16;
    "cvt_pk_u16_u32" Convert (a: u32, b: u32) -> u32 = a.min(0xffff) | b.min(0xffff) << 16;
    "cvt_pk_i16_i32" Convert (a: i32, b: i32) -> i32 =
        a.clamp(-0x8000, 0x7fff) & 0xffff | b.clamp(-0x8000, 0x7fff) << 16;
}

#[inline(always)]
fn product_u24(a: u32, b: u32) -> u64 {
    u64::from(a & 0xff_ffff) * u64::from(b & 0xff_ffff)
}

#[inline(always)]
fn product_i24(a: i32, b: i32) -> i64 {
    i64::from(a << 8 >> 8) * i64::from(b << 8 >> 8)
}

/// The low word of `high:low` shifted right, in 32-bit operations.
#[inline(always)]
fn align(high: u32, low: u32, shift: u32) -> u32 {
    low.wrapping_shr(shift) | (high << 1).wrapping_shl(!shift)
}

fn median<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    c.clamp(a.min(b), a.max(b))
}

/// Adds `term` of each pair of `width`-bit elements to `sum`.
fn accumulate(a: u32, b: u32, sum: u32, width: u32, signed: bool, term: fn(i64, i64) -> i64) -> u32 {
    let element = |word: u32, index: u32| {
        let (top, unused) = (word << (index * width), 32 - width);
        if signed { i64::from(top as i32 >> unused) } else { i64::from(top >> unused) }
    };
    (0..32 / width).fold(sum, |sum, i| sum.wrapping_add(term(element(a, i), element(b, i)) as u32))
}

fn permute_bytes(high: u32, low: u32, selectors: u32) -> u32 {
    let bytes = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match usize::from(selector) {
        index @ 0..8 => bytes[index],
        sign @ 8..12 => (bytes[2 * (sign - 8) + 1] as i8 >> 7) as u8,
        12 => 0,
        _ => 0xff,
    }))
}

/// All ones if no bit is set, as in the two functions below.
pub fn lowest_bit(value: u64) -> u32 {
    if value == 0 { u32::MAX } else { value.trailing_zeros() }
}

pub fn first_bit_from_top(value: u64) -> u32 {
    if value == 0 { u32::MAX } else { value.leading_zeros() }
}

pub fn first_bit_unlike_sign(value: i32) -> u32 {
    first_bit_from_top(((value ^ value >> 31) as u64) << 32)
}

//! How instructions read register bits as numbers.

/// What the decoder must know of an operand to expand its constants and modifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    B16,
    B32,
    U64,
    I64,
    F16,
    F32,
    F64,
}

impl Type {
    pub const fn bits(self) -> u32 {
        match self {
            Self::B16 | Self::F16 => 16,
            Self::B32 | Self::F32 => 32,
            Self::U64 | Self::I64 | Self::F64 => 64,
        }
    }

    /// The number of registers that a value takes.
    pub const fn words(self) -> u16 {
        if self.bits() == 64 { 2 } else { 1 }
    }
}

pub trait Format {
    type Value: Copy + PartialOrd;
    const TYPE: Type;
    /// Ignores the bits above the format's width.
    fn decode(bits: u64) -> Self::Value;
    /// Leaves the bits above the format's width zero.
    fn encode(value: Self::Value) -> u64;
}

macro_rules! formats {
    ($($format:ty as $value:ty: $type:ident, $decode:expr, $encode:expr;)*) => {$(
        impl Format for $format {
            type Value = $value;
            const TYPE: Type = Type::$type;
            #[inline(always)]
            fn decode(bits: u64) -> $value {
                $decode(bits)
            }
            #[inline(always)]
            fn encode(value: $value) -> u64 {
                $encode(value)
            }
        }
    )*};
}

/// Half precision. Arithmetic on it is done in `f64` and rounded when stored.
pub struct F16;

formats! {
    u16 as u16: B16, |bits| bits as u16, u64::from;
    i16 as i16: B16, |bits| bits as i16, |value| u64::from(value as u16);
    u32 as u32: B32, |bits| bits as u32, u64::from;
    i32 as i32: B32, |bits| bits as i32, |value| u64::from(value as u32);
    u64 as u64: U64, u64::from, u64::from;
    i64 as i64: I64, u64::cast_signed, i64::cast_unsigned;
    F16 as f64: F16, widen_half, round_to_half;
    f32 as f32: F32, |bits| f32::from_bits(bits as u32), |value| u64::from(f32::to_bits(value));
    f64 as f64: F64, f64::from_bits, f64::to_bits;
}

/// Exact for the exponents of normal doubles.
#[inline]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[inline]
pub fn biased_exponent(value: f64) -> i32 {
    (value.to_bits() >> 52 & 0x7ff) as i32
}

fn widen_half(bits: u64) -> f64 {
    let fraction = bits & 0x3ff;
    let magnitude = match (bits >> 10 & 31) as i32 {
        0 => fraction as f64 * power_of_two(-24),
        31 => f64::from_bits(0x7ff << 52 | fraction << 42),
        exponent => (fraction + 0x400) as f64 * power_of_two(exponent - 25),
    };
    f64::from_bits(magnitude.to_bits() | (bits >> 15 & 1) << 63)
}

fn round_to_half(value: f64) -> u64 {
    let magnitude = if value.is_nan() {
        0x7e00
    } else if value.abs() >= 65520.0 {
        0x7c00
    } else {
        let exponent = (biased_exponent(value) - 1023).max(-14);
        // The significand's leading one adds the last step of the exponent's bias.
        let significand = (value.abs() * power_of_two(10 - exponent)).round_ties_even();
        (((exponent + 14) as u64) << 10) + significand as u64
    };
    value.to_bits() >> 63 << 15 | magnitude
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_round_to_the_nearest_and_ties_to_even() {
        assert_eq!(F16::decode(0x3c00), 1.0);
        assert_eq!(F16::decode(0xfbff), -65504.0);
        assert_eq!(F16::decode(1), 2f64.powi(-24));
        assert_eq!(F16::encode(65520.0), 0x7c00);
        assert!(F16::decode(F16::encode(f64::NAN)).is_nan());
        for bits in 0..0x7bff {
            let middle = F16::decode(bits).midpoint(F16::decode(bits + 1));
            assert_eq!(F16::encode(-F16::decode(bits)), bits | 0x8000);
            assert_eq!(F16::encode(middle.next_down().max(0.0)), bits);
            assert_eq!(F16::encode(middle), bits + bits % 2);
            assert_eq!(F16::encode(middle.next_up()), bits + 1);
        }
    }
}

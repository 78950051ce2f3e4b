//! Compares a replacement's output with the original's, element by element.

use super::Compared;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ElementType {
    F16,
    Bf16,
    F32,
    F64,
}

/// A value is accepted within `absolute + relative * |original|` of the original.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    pub element: ElementType,
    pub relative: f64,
    pub absolute: f64,
}

impl ElementType {
    fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// `None` for the bytes after an allocation's last whole element.
    fn value(self, bytes: &[u8]) -> Option<f64> {
        Some(match self {
            Self::F16 => half(u16::from_le_bytes(bytes.try_into().ok()?)),
            Self::Bf16 => f32::from_bits(u32::from(u16::from_le_bytes(bytes.try_into().ok()?)) << 16).into(),
            Self::F32 => f32::from_le_bytes(bytes.try_into().ok()?).into(),
            Self::F64 => f64::from_le_bytes(bytes.try_into().ok()?),
        })
    }
}

fn half(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 0x1f), f64::from(bits & 0x3ff));
    let magnitude = match exponent {
        0 => fraction * 2_f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1024.0 + fraction) * 2_f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

impl Tolerance {
    /// The difference, if it is accepted. A NaN matches only a NaN, and an infinity only itself.
    fn accepts(self, original: f64, replacement: f64) -> Option<f64> {
        if !(original.is_finite() && replacement.is_finite()) {
            return (original == replacement || original.is_nan() && replacement.is_nan()).then_some(0.0);
        }
        Some((replacement - original).abs()).filter(|&gap| gap <= self.absolute + self.relative * original.abs())
    }
}

impl Compared {
    /// `place` says where the element with some offset and size is.
    pub(super) fn add(
        &mut self,
        original: &[u8],
        replacement: &[u8],
        tolerance: Option<Tolerance>,
        place: impl Fn(usize, usize) -> String,
    ) {
        let size = tolerance.map_or(1, |tolerance| tolerance.element.bytes());
        let pairs = original.chunks(size).zip(replacement.chunks(size)).enumerate();
        for (number, (old, new)) in pairs.filter(|(_, (old, new))| old != new) {
            let values = tolerance.and_then(|it| Some((it.element.value(old)?, it.element.value(new)?)));
            if let Some(gap) = tolerance.zip(values).and_then(|(tolerance, (old, new))| tolerance.accepts(old, new)) {
                self.within_tolerance += 1;
                self.largest_accepted = self.largest_accepted.max(gap);
                continue;
            }
            self.wrong += 1;
            self.first_wrong.get_or_insert_with(|| {
                let place = place(number * size, old.len());
                match values {
                    Some((old, new)) => format!("{place}: {new:?} where the original has {old:?}"),
                    None => format!("{place}: {new:02x?} where the original has {old:02x?}"),
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sixteen_bit_types_have_their_values() {
        let value = |element: ElementType, bits: u16| element.value(&bits.to_le_bytes()).unwrap();
        let halves = [0x3c00, 0xc000, 0x7bff, 0x0001, 0xfc00].map(|bits| value(ElementType::F16, bits));
        assert_eq!(halves, [1.0, -2.0, 65504.0, 2_f64.powi(-24), f64::NEG_INFINITY]);
        assert!(value(ElementType::F16, 0x7e00).is_nan());
        assert_eq!(value(ElementType::Bf16, 0xbfc0), -1.5);
    }

    #[test]
    fn a_tolerance_accepts_what_is_near_and_never_a_lost_nan_or_infinity() {
        let wrong = |old: f32, new: f32| {
            let tolerance = Tolerance { element: ElementType::F32, relative: 0.01, absolute: 0.5 };
            let mut compared = Compared::default();
            compared.add(&old.to_le_bytes(), &new.to_le_bytes(), Some(tolerance), |_, _| String::new());
            compared.wrong == 1
        };
        assert!(!wrong(100.0, 101.5) && !wrong(0.0, -0.5) && !wrong(f32::NAN, -f32::NAN));
        assert!(wrong(100.0, 101.75) && wrong(1.0, f32::NAN) && wrong(f32::NAN, 1.0) && wrong(f32::INFINITY, f32::MAX));
    }
}

//! Vector instructions that produce or consume a lane mask: comparisons, selects and carries.

use crate::Class;
use crate::format::{F16, Format, Type};
use crate::op::{Handler, Op, handler, vectorised};
use crate::wave::{LANES, Wave, compress, expand};

/// The set of orderings for which a comparison is true.
pub type Predicate = u32;
const LESS: Predicate = 1;
const EQUAL: Predicate = 2;
const GREATER: Predicate = 4;
const UNORDERED: Predicate = 8;

pub fn predicate(relation: &str) -> Option<Predicate> {
    // Each name's position is its predicate.
    const RELATIONS: [&str; 16] =
        ["f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"];
    let relation = match relation {
        "ne" => "lg",
        "t" => "tru",
        other => other,
    };
    RELATIONS.iter().position(|&name| name == relation).map(|position| position as Predicate)
}

#[inline(always)]
pub fn holds<T: PartialOrd>(predicate: Predicate, a: T, b: T) -> bool {
    let ordering = if a < b {
        LESS
    } else if a == b {
        EQUAL
    } else if a > b {
        GREATER
    } else {
        UNORDERED
    };
    predicate & ordering != 0
}

/// Writes `test` of each active lane to the step's scalar pair.
#[inline(always)]
fn write_mask(wave: &mut Wave, op: &Op, test: impl Fn(&Wave, usize) -> bool) {
    let mut flags = [0; LANES];
    for (lane, flag) in flags.iter_mut().enumerate() {
        *flag = u32::from(test(wave, lane)).wrapping_neg();
    }
    wave.set_scalar::<u64>(op.scalar_dst, compress(&flags) & wave.exec());
}

#[inline(always)]
fn compare<F: Format>(wave: &mut Wave, op: &Op) {
    let ([a, b, _], predicate) = (op.src, op.imm as Predicate);
    write_mask(
        wave,
        op,
        #[inline(always)]
        |wave, lane| holds(predicate, wave.get::<F>(a, lane), wave.get::<F>(b, lane)),
    );
}

/// Tests floats with `imm` fraction bits against a mask of classes.
fn classify<F: Format<Value: Into<u64>>>(wave: &mut Wave, op: &Op) {
    let sign = 1u64 << (F::TYPE.bits() - 1);
    let smallest_normal = 1 << op.imm;
    let infinity = sign - smallest_normal;
    write_mask(wave, op, |wave, lane| {
        let bits: u64 = wave.get::<F>(op.src[0], lane).into();
        let magnitude = bits & !sign;
        // Classes 2 to 9 run from negative to positive infinity; 0 and 1 are the NaNs.
        let size = [1, smallest_normal, infinity].iter().filter(|&&limit| magnitude >= limit).count();
        let class = if magnitude > infinity {
            usize::from(magnitude & smallest_normal >> 1 != 0)
        } else if bits & sign != 0 {
            5 - size
        } else {
            6 + size
        };
        wave[op.src[1]][lane] >> class & 1 == 1
    });
}

/// The step and the source types of a `v_cmp_TEST`.
pub fn comparison(test: &str) -> Option<(Op, [Type; 2])> {
    macro_rules! of {
        ($wrap:ident, $format:ty) => {
            ($wrap!(|wave, op| compare::<$format>(wave, op)), <$format>::TYPE)
        };
    }
    let (relation, format) = test.split_once('_')?;
    if relation == "class" {
        let (run, of, fraction_bits) = match format {
            "f16" => (handler!(|wave, op| classify::<u16>(wave, op)), Type::F16, 10),
            "f32" => (handler!(|wave, op| classify::<u32>(wave, op)), Type::F32, 23),
            "f64" => (handler!(|wave, op| classify::<u64>(wave, op)), Type::F64, 52),
            _ => return None,
        };
        return Some((Op::new(run).imm(fraction_bits), [of, Type::B32]));
    }
    let (run, of) = match format {
        "u16" => of!(handler, u16),
        "i16" => of!(handler, i16),
        "f16" => of!(handler, F16),
        "u32" => of!(vectorised, u32),
        "i32" => of!(vectorised, i32),
        "f32" => of!(vectorised, f32),
        "u64" => of!(vectorised, u64),
        "i64" => of!(vectorised, i64),
        "f64" => of!(vectorised, f64),
        _ => return None,
    };
    Some((Op::new(run).imm(predicate(relation)?.into()), [of; 2]))
}

pub fn select() -> Handler {
    vectorised!(|wave, op| {
        let ([a, b, _], chosen) = (op.src, expand(op.scalar_src[0].get::<u64>(wave)));
        wave.map_all::<u32>(
            op.dst,
            #[inline(always)]
            |wave, lane| wave[a][lane] & !chosen[lane] | wave[b][lane] & chosen[lane],
        );
    })
}

/// Writes a value and a carry bit for each active lane.
#[inline(always)]
fn with_carry<F: Format>(wave: &mut Wave, op: &Op, f: impl Fn(&Wave, usize) -> (F::Value, bool)) {
    let mut carries = [0; LANES];
    wave.map_all::<F>(
        op.dst,
        #[inline(always)]
        |wave, lane| {
            let (value, carry) = f(wave, lane);
            carries[lane] = u32::from(carry).wrapping_neg();
            value
        },
    );
    wave.set_scalar::<u64>(op.scalar_dst, compress(&carries) & wave.exec());
}

/// Carries are found by comparing, since `overflowing_add` does not vectorise.
#[inline(always)]
fn add_or_subtract<const SUBTRACT: bool>(wave: &mut Wave, op: &Op) {
    let ([a, b, _], carried) = (op.src, expand(op.scalar_src[0].get::<u64>(wave)));
    with_carry::<u32>(
        wave,
        op,
        #[inline(always)]
        |wave, lane| {
            let (a, b, carry) = (wave[a][lane], wave[b][lane], carried[lane] & 1);
            let value =
                if SUBTRACT { a.wrapping_sub(b).wrapping_sub(carry) } else { a.wrapping_add(b).wrapping_add(carry) };
            let wrapped = if SUBTRACT { value > a } else { value < a };
            (value, wrapped | (value == a) & (carry == 1))
        },
    );
}

/// An instruction with both a vector and a mask result: its handler, class and source types.
pub fn carrying(name: &str) -> Option<(Handler, Class, &'static [Type])> {
    Some(match name {
        "add_co_u32" | "addc_co_u32" => {
            (vectorised!(|wave, op| add_or_subtract::<false>(wave, op)), Class::Int32, &[Type::B32; 2])
        }
        "sub_co_u32" | "subb_co_u32" => {
            (vectorised!(|wave, op| add_or_subtract::<true>(wave, op)), Class::Int32, &[Type::B32; 2])
        }
        "mad_u64_u32" => {
            let run = vectorised!(|wave, op| {
                let [a, b, c] = op.src;
                with_carry::<u64>(
                    wave,
                    op,
                    #[inline(always)]
                    |wave, lane| {
                        let product = u64::from(wave[a][lane]) * u64::from(wave[b][lane]);
                        let sum = product.wrapping_add(wave.get::<u64>(c, lane));
                        (sum, sum < product)
                    },
                );
            });
            (run, Class::Int64, &[Type::B32, Type::B32, Type::U64])
        }
        "mad_i64_i32" => {
            let run = vectorised!(|wave, op| {
                let [a, b, c] = op.src;
                with_carry::<i64>(
                    wave,
                    op,
                    #[inline(always)]
                    |wave, lane| {
                        let product = i64::from(wave[a][lane] as i32) * i64::from(wave[b][lane] as i32);
                        let (sum, overflowed) = product.overflowing_add(wave.get::<i64>(c, lane));
                        (sum, (sum < 0) != overflowed)
                    },
                );
            });
            (run, Class::Int64, &[Type::B32, Type::B32, Type::I64])
        }
        _ => return None,
    })
}

//! The decoded form of code: steps that each name the function that performs them.

use crate::Error;
use crate::format::Format;
use crate::memory::Memory;
use crate::wave::{Row, Wave, sgpr};

/// The error is boxed so that success costs one register.
pub type Outcome = Result<(), Box<Error>>;

/// Unsafe only because it may use CPU features; [`vectorised`] picks one that this CPU runs.
pub type Handler = unsafe fn(&mut Wave, &Op, &mut Memory) -> Outcome;

/// A scalar register or a constant. The unused one of the two is zero, so reading has no branch.
#[derive(Clone, Copy)]
pub struct Scalar {
    pub register: u8,
    constant: u64,
}

impl Scalar {
    pub const fn register(register: u8) -> Self {
        Self { register, constant: 0 }
    }

    pub const fn constant(constant: u64) -> Self {
        Self { register: sgpr::ZERO, constant }
    }

    #[inline(always)]
    pub fn get<F: Format>(self, wave: &Wave) -> F::Value {
        let register = match F::TYPE.words() {
            2 => wave.get_scalar::<u64>(self.register),
            _ => wave.get_scalar::<u32>(self.register).into(),
        };
        F::decode(register | self.constant)
    }
}

/// One step. Vector operands are plain rows: constants, scalar registers and modifiers reach a
/// vector step through temporary rows that earlier steps fill.
#[derive(Clone, Copy)]
pub struct Op {
    pub run: Handler,
    pub dst: Row,
    pub src: [Row; 3],
    pub scalar_dst: u8,
    pub scalar_src: [Scalar; 2],
    /// A constant whose meaning is up to the handler.
    pub imm: u64,
}

impl Op {
    pub fn new(run: Handler) -> Self {
        let scalar_src = [Scalar::constant(0); 2];
        Self { run, dst: 0, src: [0; 3], scalar_dst: sgpr::TEMPORARY, scalar_src, imm: 0 }
    }

    pub fn rows(mut self, dst: Row, src: &[Row]) -> Self {
        self.dst = dst;
        self.src[..src.len()].copy_from_slice(src);
        self
    }

    pub fn reads(mut self, src: &[Scalar]) -> Self {
        self.scalar_src[..src.len()].copy_from_slice(src);
        self
    }

    pub fn writes(self, scalar_dst: u8) -> Self {
        Self { scalar_dst, ..self }
    }

    pub fn imm(self, imm: u64) -> Self {
        Self { imm, ..self }
    }
}

/// A handler that only touches registers.
macro_rules! handler {
    (|$wave:ident, $op:ident| $body:expr) => {{
        fn run(
            $wave: &mut $crate::wave::Wave,
            $op: &$crate::op::Op,
            _: &mut $crate::memory::Memory,
        ) -> $crate::op::Outcome {
            $body;
            Ok(())
        }
        run as $crate::op::Handler
    }};
}

/// A handler that is compiled a second time for AVX2, and gives the better one for this CPU.
macro_rules! vectorised {
    (|$wave:ident, $op:ident| $body:expr) => {
        $crate::op::vectorised!(|$wave, $op, _memory| {
            $body;
            Ok(())
        })
    };
    (|$wave:ident, $op:ident, $memory:ident| $body:expr) => {{
        use $crate::{memory::Memory, op::Handler, op::Op, op::Outcome, wave::Wave};
        fn portable($wave: &mut Wave, $op: &Op, $memory: &mut Memory) -> Outcome {
            $body
        }
        let best = portable as Handler;
        #[cfg(target_arch = "x86_64")]
        let best = {
            #[target_feature(enable = "avx2,fma,bmi1,popcnt")]
            fn avx2($wave: &mut Wave, $op: &Op, $memory: &mut Memory) -> Outcome {
                $body
            }
            if $crate::op::has_avx2() { avx2 as Handler } else { best }
        };
        best
    }};
}

pub(crate) use {handler, vectorised};

#[cfg(target_arch = "x86_64")]
pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
}

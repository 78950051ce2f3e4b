//! Vector instructions that are a function of up to three values of the same lane.

use super::{float, integer};
use crate::Class;
use crate::format::Type;
use crate::op::Handler;

#[derive(Clone, Copy)]
pub struct Function {
    pub run: Handler,
    pub class: Class,
    pub sources: &'static [Type],
    pub result: Type,
}

impl Function {
    /// `name` has no `v_`. The saturating form of an integer instruction is `"NAME clamp"`.
    pub fn named(name: &str) -> Option<Self> {
        [integer::common, integer::rare, float::common, float::rare].iter().find_map(|lookup| lookup(name))
    }
}

/// Defines a lookup from rows of `"name" Class (sources) -> result = value;`.
///
/// `vectorised, map_all` is the fast way to run a row and `handler, map_active` the one that is
/// quick to compile.
macro_rules! functions {
    (
        fn $lookup:ident: $wrap:ident, $map:ident;
        $($($name:literal)|+ $class:ident ($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*
    ) => {
        pub fn $lookup(name: &str) -> Option<$crate::instructions::function::Function> {
            use $crate::format::Format;
            Some(match name {
                $($($name)|+ => $crate::instructions::function::Function {
                    run: $crate::op::$wrap!(|wave, op| {
                        let [$($arg,)* ..] = op.src;
                        wave.$map::<$result>(op.dst, #[inline(always)] |wave, lane| {
                            $(let $arg = wave.get::<$type>($arg, lane);)*
                            $body
                        })
                    }),
                    class: $crate::Class::$class,
                    sources: &[$(<$type>::TYPE),*],
                    result: <$result>::TYPE,
                },)*
                _ => return None,
            })
        }
    };
}

pub(super) use functions;

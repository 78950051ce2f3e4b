//! The name that a kernel has in results, and that filters match.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelNames {
    Demangled,
    /// Without namespaces, template arguments, and return and parameter types.
    Truncated,
    Mangled,
}

impl KernelNames {
    pub fn of(self, symbol: &str) -> String {
        match self {
            Self::Demangled => demangle(symbol),
            Self::Truncated => last_identifier(&demangle(symbol)).unwrap_or(symbol).into(),
            Self::Mangled => symbol.into(),
        }
    }
}

pub fn demangle(symbol: &str) -> String {
    let demangled = || cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok();
    // A plain name such as `f` is also a mangled type.
    symbol.starts_with("_Z").then(demangled).flatten().unwrap_or_else(|| symbol.into())
}

fn last_identifier(name: &str) -> Option<&str> {
    let mut rest = name;
    while let Some(&[open, close]) = [['(', ')'], ['<', '>'], ['[', ']']].iter().find(|pair| rest.ends_with(pair[1])) {
        let mut depth = 0;
        let start = rest.rfind(|c| {
            depth += i32::from(c == close) - i32::from(c == open);
            depth == 0
        })?;
        rest = rest[..start].trim_end();
    }
    rest.rsplit([' ', ':']).next().filter(|identifier| !identifier.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncated_name_is_the_functions_own() {
        for (name, truncated) in [
            ("_ZN2ns3incIiLi1EEEvPT_", "inc"),
            ("triton_poi_fused_0", "triton_poi_fused_0"),
            ("void (anonymous namespace)::apply<f(int)::{lambda(int)#1}, a<b> >(void (*)(int)) [clone .1]", "apply"),
            ("unbalanced>", "unbalanced>"),
            ("()", "()"),
        ] {
            assert_eq!(KernelNames::Truncated.of(name), truncated);
        }
    }
}

//! Whether a module's code can call on the host, and then carry on.
//!
//! A kernel asks for the host call buffer and the heap if it might use them. So does any that has an
//! `assert`, makes an indirect call, or was not optimised. A failed assertion ends the program in
//! the live run, so such kernels can be replayed if their module calls the host for nothing else.

use std::collections::HashSet;
use std::ops::Range;

/// `s_sendmsg sendmsg(MSG_INTERRUPT)`, which wakes the host: up to gfx10, and from gfx11 on.
const WAKE_HOST: [u32; 2] = [0xBF90_0001, 0xBFB6_0001];

/// A call adds a literal to the address after its `s_getpc_b64`, which is this far before the literal.
const LITERAL_DISTANCES: [u64; 2] = [4, 8];

pub struct Function<'a> {
    pub name: &'a str,
    pub addresses: Range<u64>,
}

/// `text` is the machine code at `start`. What cannot be worked out counts as true.
pub fn outlives_host_calls(start: u64, text: &[u8], functions: &[Function]) -> bool {
    let words = || (start..).step_by(4).zip(text.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
    let mut sites: Vec<_> = words().filter(|(_, word)| WAKE_HOST.contains(word)).map(|(at, _)| at).collect();
    let mut seen = HashSet::new();
    // From each place that wakes the host, up through the device library, to whoever called that.
    while let Some(site) = sites.pop() {
        let Some(function) = functions.iter().find(|function| function.addresses.contains(&site)) else { return true };
        let entry = function.addresses.start;
        if function.name == "__assert_fail" || !seen.insert(entry) {
            continue;
        }
        if !function.name.starts_with("__ockl_") {
            return true;
        }
        let is_call = |&(at, word): &(u64, u32)| {
            LITERAL_DISTANCES.contains(&at.wrapping_add_signed(word.cast_signed().into()).wrapping_sub(entry))
        };
        let calls: Vec<_> =
            words().filter(is_call).map(|(at, _)| at).filter(|at| !function.addresses.contains(at)).collect();
        if calls.is_empty() {
            return true;
        }
        sites.extend(calls);
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTHING: u32 = 0xBF80_0000;

    /// Three functions of 4 words each: the library's at 256, `__assert_fail` at 272 and a kernel at 288.
    fn outlives(words: &[(u32, u32)]) -> bool {
        let word_at = |at| words.iter().find(|word| word.0 == at).map_or(NOTHING, |word| word.1);
        let text: Vec<_> = (256..320).step_by(4).flat_map(|at| word_at(at).to_le_bytes()).collect();
        let names = [("__ockl_hostcall_internal", 256), ("__assert_fail", 272), ("kernel", 288)];
        outlives_host_calls(256, &text, &names.map(|(name, at)| Function { name, addresses: at..at + 16 }))
    }

    fn call(at: u32, callee: u32) -> (u32, u32) {
        (at, callee.wrapping_sub(at - 4))
    }

    #[test]
    fn only_assertions_are_harmless() {
        let library = (260, WAKE_HOST[0]);
        assert!(!outlives(&[]));
        assert!(!outlives(&[(276, WAKE_HOST[1]), call(296, 272)]));
        assert!(!outlives(&[library, call(280, 256), call(296, 272)]));
        assert!(outlives(&[library, call(280, 256), call(296, 256)]));
        assert!(outlives(&[(292, WAKE_HOST[0])]));
    }

    #[test]
    fn what_cannot_be_traced_is_not() {
        assert!(outlives(&[(260, WAKE_HOST[0])]));
        assert!(outlives(&[(312, WAKE_HOST[0])]));
    }
}

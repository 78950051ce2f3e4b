//! Kernels that talk to other ranks. One that ran again alone would read stale data, or hang.

use rangereplay_engine::reason::{Cause, Reason};

/// How the kernels of NCCL, RCCL, MSCCL and Meta's comms library are named. `oneRankReduce` is
/// left out, because it has no peer.
const PREFIXES: [&str; 8] = [
    "ncclDevKernel",
    "ncclSymkDevKernel",
    "ncclSymDevKernel",
    "ncclKernel",
    "rccl_main_kernel",
    "rcclGenericKernel",
    "mscclKernel",
    "meta::comms::",
];

/// Why the kernel runs once, if it is a collective. `symbol` may be mangled or not.
pub fn runs_once(symbol: &str) -> Option<Reason> {
    let name = match symbol.strip_prefix("_Z") {
        Some(mangled) if mangled.starts_with("N4meta5comms") => {
            return Some(Reason::new(Cause::Collective, "meta::comms"));
        }
        // A function's name follows its length, and an `L` if it is static.
        Some(mangled) => mangled.trim_start_matches('L').trim_start_matches(|c: char| c.is_ascii_digit()),
        None => symbol.trim_start_matches("void "),
    };
    let family = PREFIXES.iter().find(|prefix| name.starts_with(**prefix))?;
    Some(Reason::new(Cause::Collective, family.trim_end_matches(':')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn collectives_are_known_mangled_or_not() {
        for (symbol, family) in [
            ("_Z21ncclDevKernel_GenericP11ncclDevCommmP8ncclWork.kd", "ncclDevKernel"),
            ("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)", "ncclDevKernel"),
            ("_ZL19ncclKernel_SendRecvv", "ncclKernel"),
            ("_Z16rccl_main_kernelP11ncclDevCommmP8ncclWork.kd", "rccl_main_kernel"),
            ("void rcclGenericKernel<1, false>(ncclDevKernelArgsStorage<4096ul>)", "rcclGenericKernel"),
            ("void mscclKernel_Sum_half_LL<false>()", "mscclKernel"),
            ("_Z27ncclSymkDevKernel_AllGatherv", "ncclSymkDevKernel"),
            ("_ZN4meta5comms12ddaAllReduceIfEEvPT_", "meta::comms"),
            ("void meta::comms::ddaAllReduce<float>(float*)", "meta::comms"),
        ] {
            assert_eq!(runs_once(symbol), Some(Reason::new(Cause::Collective, family)), "{symbol}");
        }
    }

    #[test]
    fn other_kernels_replay() {
        for symbol in ["_Z13oneRankReduceIfEvPv", "_Z4packP15ncclKernelPlan", "_ZN4meta7compute3addEv", "saxpy", ""] {
            assert_eq!(runs_once(symbol), None, "{symbol}");
        }
    }
}

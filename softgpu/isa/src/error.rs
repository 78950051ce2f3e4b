//! Why a dispatch did not reach its end.

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum Error {
    #[error("page fault on a {} of address {address:#x}", if *.write { "write" } else { "read" })]
    PageFault { address: u64, write: bool },
    #[error("the instruction `{text}` at {pc:#x} is not implemented")]
    Unimplemented { pc: u64, text: String },
    /// `s_trap`, which is how a failed `assert` or an `abort` ends a kernel.
    #[error("the kernel raised trap {code} at {pc:#x}")]
    Trap { pc: u64, code: u32 },
    #[error("the dispatch is invalid: {0}")]
    InvalidDispatch(String),
    #[error("cannot load ROCm's disassembler: {0}")]
    Disassembler(String),
    /// The stop flag was set.
    #[error("the kernel was stopped")]
    Stopped,
}

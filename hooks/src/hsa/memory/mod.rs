//! Which memory is the program's, and who else can touch it.
//!
//! HIP's kernarg pools and staging buffers come from the same calls, pools and flags as
//! `hipMalloc` does. Rolling one back would wreck another thread's launch, and missing one of the
//! program's would change its result. So all of them go into the [`Ledger`], and only evidence that
//! a block is the program's puts it in the engine's inventory:
//! - HIP was not the caller, or it is a variable or a virtual memory mapping;
//! - a HIP allocator returned it;
//! - it is device memory that was copied or filled;
//! - HIP itself lists it, which covers allocators that were reached by `dlsym`.

pub mod allocation;
mod ledger;
pub mod sharing;
pub mod virtual_memory;

pub use ledger::{Block, Ledger, Place};

use super::abi::{amd_signal_t, hsa_signal_t};
use rangereplay_engine::address::Address;

/// Where a signal keeps its value, which a program may hand to kernels as memory.
pub fn signal_value(signal: hsa_signal_t) -> Address {
    Address(signal.handle).plus(std::mem::offset_of!(amd_signal_t, __bindgen_anon_1) as u64)
}

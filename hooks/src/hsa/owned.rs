//! Signals and host memory of our own, given back when dropped.

use super::abi::*;
use super::api::{call, checked};
use rangereplay_engine::address::Address;
use rangereplay_engine::gpu::{GpuResult, Pinned};
use std::ffi::c_void;
use std::ptr;

/// `HSA_AMD_SIGNAL_AMD_GPU_ONLY`: it raises no interrupt, and takes none of the driver's few events.
const POLLED: u64 = 1;

pub struct Signal(hsa_signal_t);

impl Signal {
    pub fn new() -> GpuResult<Self> {
        let mut signal = hsa_signal_t::default();
        // SAFETY: there are no consumers to list.
        unsafe { checked!(amd.hsa_amd_signal_create_fn(0, 0, ptr::null(), POLLED, &raw mut signal)) }?;
        Ok(Self(signal))
    }

    /// Counts one more packet that must end before the signal is done, and gives the handle for it.
    pub fn arm(&self) -> hsa_signal_t {
        // SAFETY: the signal is ours.
        unsafe { call!(core.hsa_signal_add_screlease_fn(self.0, 1)) };
        self.0
    }

    pub fn is_done(&self) -> bool {
        // SAFETY: the signal is ours.
        unsafe { call!(core.hsa_signal_load_scacquire_fn(self.0)) <= 0 }
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        // SAFETY: the signal is ours, and its queue is idle or destroyed.
        unsafe { call!(core.hsa_signal_destroy_fn(self.0)) };
    }
}

/// Host memory that one agent sees at the same address.
pub struct HostBuffer {
    start: *mut c_void,
    bytes: usize,
}

// SAFETY: it owns its memory.
unsafe impl Send for HostBuffer {}

impl HostBuffer {
    pub fn new(pool: hsa_amd_memory_pool_t, flags: u32, agent: hsa_agent_t, bytes: usize) -> GpuResult<Self> {
        let mut start = ptr::null_mut();
        // SAFETY: the pointers are to locals, and then to the new allocation.
        unsafe {
            checked!(amd.hsa_amd_memory_pool_allocate_fn(pool, bytes.max(1), flags, &raw mut start))?;
            let buffer = Self { start, bytes };
            checked!(amd.hsa_amd_agents_allow_access_fn(1, &raw const agent, ptr::null(), start))?;
            Ok(buffer)
        }
    }
}

impl Pinned for HostBuffer {
    fn address(&self) -> Address {
        Address(self.start as u64)
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it owns this many bytes, which the driver has zeroed.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.bytes) }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours.
        unsafe { call!(amd.hsa_amd_memory_pool_free_fn(self.start)) };
    }
}

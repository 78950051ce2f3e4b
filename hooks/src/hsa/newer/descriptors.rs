//! ROCm 7's calls that take descriptors: `hsa_amd_queue_create` and `hsa_amd_memory_async_batch_copy`.
//!
//! The layouts are those of version 1 in its `hsa_ext_amd.h`, which is newer than our bindings.

use super::{BATCH_COPY, QUEUE_CREATE, end_profile, theirs};
use crate::hip;
use crate::hsa::abi::*;
use crate::hsa::api::{self, call};
use crate::hsa::queue::{self, ErrorCallback};
use crate::hsa::runtime::{self, Runtime};
use rangereplay_engine::reason::Cause;
use std::ffi::c_void;
use std::ptr;

const VERSION: u16 = 1;
const COMPUTE_ENGINE: u8 = 0;
const PACKET_BYTES: u32 = 64;

/// `hsa_amd_queue_create_desc_t`, with the parameters of a compute queue.
#[repr(C)]
pub struct QueueDescriptor {
    version: u16,
    placement: u16,
    engine: u8,
    ring_bytes: u32,
    priority: hsa_amd_queue_priority_t,
    callback: ErrorCallback,
    callback_data: *mut c_void,
    queue: *mut hsa_queue_t,
    cu_mask: *const u32,
    kind: hsa_queue_type32_t,
    scratch_bytes: u32,
    cu_mask_bits: u32,
    reserved: [u32; 9],
}

/// `hsa_amd_memory_copy_op_t`.
#[repr(C)]
pub struct CopyDescriptor {
    version: u16,
    completion: hsa_signal_t,
    operands: [u64; 14],
}

const _: () = assert!(size_of::<QueueDescriptor>() == 96 && size_of::<CopyDescriptor>() == 128);

type QueueCreate = unsafe extern "C" fn(hsa_agent_t, *mut QueueDescriptor, u32) -> hsa_status_t;
type BatchCopy = unsafe extern "C" fn(*const CopyDescriptor, u32, u32, *const hsa_signal_t) -> hsa_status_t;

impl QueueDescriptor {
    /// Puts a queue that we watch in place of the one that the runtime made. Its ring is then in
    /// host memory, wherever it was asked for.
    ///
    /// # Safety
    /// The runtime has just accepted this descriptor, and made its queue.
    unsafe fn replace_queue(&mut self, agent: hsa_agent_t) -> hsa_status_t {
        let (packets, mut made) = (self.ring_bytes / PACKET_BYTES, ptr::null_mut());
        // SAFETY: the caller's promise. Nobody else has either queue yet.
        unsafe {
            call!(core.hsa_queue_destroy_fn(self.queue));
            let Self { kind, callback, callback_data, scratch_bytes, .. } = *self;
            let mut status =
                queue::create(agent, packets, kind, callback, callback_data, scratch_bytes, u32::MAX, &raw mut made);
            if status == HSA_STATUS_SUCCESS && self.priority != HSA_AMD_QUEUE_PRIORITY_NORMAL {
                status = call!(amd.hsa_amd_queue_set_priority_fn(made, self.priority));
            }
            if status == HSA_STATUS_SUCCESS && self.cu_mask_bits != 0 {
                // The runtime has accepted this mask once, so all that it can say is that it is reduced.
                call!(amd.hsa_amd_queue_cu_set_mask_fn(made, self.cu_mask_bits, self.cu_mask));
            }
            self.queue = made;
            status
        }
    }
}

pub unsafe extern "C" fn queue_create(agent: hsa_agent_t, list: *mut QueueDescriptor, count: u32) -> hsa_status_t {
    // SAFETY: the program's own list and call. A descriptor is read only if those before it have this layout.
    unsafe {
        let descriptors = || (0..count as usize).filter(|_| !list.is_null()).map(|number| list.add(number));
        // The program writes a copy engine's ring itself, and nothing can be put in between.
        if !descriptors().all(|each| (*each).version == VERSION && (*each).engine == COMPUTE_ENGINE) {
            end_profile("hsa_amd_queue_create, with another engine than compute or a newer descriptor");
        }
        let is_watched = runtime::hook(|runtime| !runtime.engine.is_finished() && runtime.node(agent).is_some());
        if is_watched != Some(true) {
            return theirs::<QueueCreate>(QUEUE_CREATE)(agent, list, count);
        }
        descriptors().for_each(|each| (*each).queue = ptr::null_mut());
        let mut first = theirs::<QueueCreate>(QUEUE_CREATE)(agent, list, count);
        for descriptor in descriptors().filter(|&each| !(*each).queue.is_null()) {
            let status = (*descriptor).replace_queue(agent);
            first = if first == HSA_STATUS_SUCCESS { status } else { first };
        }
        first
    }
}

/// Its operations may swap, follow pointers, and wait for or write words of their own, so it runs once.
pub unsafe extern "C" fn batch_copy(
    list: *const CopyDescriptor,
    count: u32,
    waits: u32,
    after: *const hsa_signal_t,
) -> hsa_status_t {
    const CALL: &str = "hsa_amd_memory_async_batch_copy";
    // SAFETY: the program's own call.
    let make_call = || unsafe { theirs::<BatchCopy>(BATCH_COPY)(list, count, waits, after) };
    // SAFETY: the program's own list. Every version opens with its number.
    if unsafe { list.as_ref() }.is_some_and(|first| count > 0 && first.version != VERSION) {
        end_profile(CALL);
        return make_call();
    }
    runtime::around(make_call, |runtime: &Runtime, make_call| {
        let (ids, agents): (Vec<_>, Vec<_>) = runtime.nodes.iter().map(|node| (node.id, node.agent)).unzip();
        // SAFETY: as above.
        let copies = unsafe { api::array(list, count as usize) };
        let signals =
            || copies.iter().map(|copy| copy.completion).filter(|signal| signal.handle != 0 && !ids.is_empty());
        let _ticket = runtime.engine.run_once(&agents, hip::reason(Cause::UnknownCall, CALL));
        signals().for_each(|signal| runtime.promises.copy(signal, &ids));
        if make_call() != HSA_STATUS_SUCCESS {
            signals().for_each(|signal| runtime.promises.copy_was_refused(signal));
        }
    })
}

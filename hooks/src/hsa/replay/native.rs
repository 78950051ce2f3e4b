//! What `Launch::native` holds: the rest of what it takes to launch a kernel from another queue.

use super::batch::Batch;
use crate::hsa::abi::{hsa_kernel_dispatch_packet_t, hsa_signal_t};
use crate::hsa::packet::{Packet, Scope};
use rangereplay_engine::address::Address;
use rangereplay_engine::gpu::{GpuError, GpuResult};
use rangereplay_engine::operation::Launch;
use serde::{Deserialize, Serialize};
use std::ffi::c_void;

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Native {
    pub kernel_object: u64,
    /// The packet's `setup` field, which holds its number of dimensions.
    pub setup: u16,
    /// Where the arguments hold the address of the queue.
    pub queue_pointer: Option<usize>,
    pub attachment: Option<Attachment>,
}

/// Bytes that an argument points to, and that HIP keeps in a kernarg pool which it soon reuses.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub pointer: usize,
    pub bytes: Vec<u8>,
}

impl Native {
    pub fn encode(&self) -> Vec<u8> {
        rmp_serde::to_vec(self).expect("plain data")
    }

    pub fn decode(launch: &Launch) -> GpuResult<Self> {
        rmp_serde::from_slice(&launch.native).map_err(|error| GpuError::Failed(format!("not an HSA launch: {error}")))
    }

    pub fn footprint(&self, launch: &Launch) -> usize {
        let attached = self.attachment.as_ref().map_or(0, |attachment| attachment.bytes.len());
        Batch::footprint(launch.arguments.len()) + Batch::footprint(attached)
    }

    /// Places the arguments in the batch, pointed at its own queue and attachment.
    pub fn packet(&self, launch: &Launch, batch: &mut Batch, lane: usize, completion_signal: hsa_signal_t) -> Packet {
        let queue = self.queue_pointer.map(|pointer| (pointer, batch.queue_address(lane)));
        let attached =
            self.attachment.as_ref().map(|attachment| (attachment.pointer, batch.place(&attachment.bytes).0));
        let (kernarg, arguments) = batch.place(&launch.arguments);
        for (pointer, Address(address)) in queue.into_iter().chain(attached) {
            arguments[pointer..][..8].copy_from_slice(&address.to_le_bytes());
        }
        let [grid_size_x, grid_size_y, grid_size_z] = launch.grid.map(|size| size.try_into().expect("from a packet"));
        let [workgroup_size_x, workgroup_size_y, workgroup_size_z] =
            launch.workgroup.map(|size| size.try_into().expect("from a packet"));
        let fields = hsa_kernel_dispatch_packet_t {
            setup: self.setup,
            workgroup_size_x,
            workgroup_size_y,
            workgroup_size_z,
            grid_size_x,
            grid_size_y,
            grid_size_z,
            private_segment_size: launch.scratch_bytes,
            group_segment_size: launch.shared_bytes,
            kernel_object: self.kernel_object,
            kernarg_address: kernarg.0 as *mut c_void,
            completion_signal,
            ..Default::default()
        };
        // As HIP launches kernels. A wider fence would empty the caches that are being counted.
        Packet::dispatch(fields, Scope::Agent)
    }
}

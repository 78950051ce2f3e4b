//! The engine's own kernels, loaded on one agent for the life of the runtime.

use super::batch::Batch;
use super::compile;
use crate::hsa::abi::*;
use crate::hsa::api::{self, call, checked};
use crate::hsa::packet::{Packet, Scope};
use crate::hsa::topology;
use rangereplay_engine::gpu::{GpuError, GpuResult, LANES, OwnKernel};
use std::ffi::{CString, c_void};
use std::ptr;

pub struct OwnKernels {
    /// For each of [`OwnKernel::ALL`]: its kernel object, and its group and private segment sizes.
    kernels: Vec<(u64, u32, u32)>,
}

impl OwnKernels {
    /// What one launch's arguments take of a batch.
    pub const FOOTPRINT: usize = 256;

    pub fn load(agent: hsa_agent_t) -> GpuResult<Self> {
        let executable =
            load_executable(agent, compile::own_kernels(&topology::isa_name(agent)).map_err(GpuError::Failed)?)?;
        let find = |kernel: OwnKernel| {
            let name = CString::new(format!("{}.kd", kernel.symbol())).ok()?;
            let mut symbol = hsa_executable_symbol_t::default();
            // SAFETY: the pointers are to locals.
            unsafe {
                checked!(core.hsa_executable_get_symbol_by_name_fn(
                    executable,
                    name.as_ptr(),
                    &raw const agent,
                    &raw mut symbol
                ))
            }
            .ok()?;
            let get = |which| {
                // SAFETY: `number` gives room for these attributes.
                api::number(|value| unsafe { call!(core.hsa_executable_symbol_get_info_fn(symbol, which, value)) })
            };
            Some((
                get(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT)?,
                get(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE)?.try_into().ok()?,
                get(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE)?.try_into().ok()?,
            ))
        };
        let found = OwnKernel::ALL
            .map(|kernel| find(kernel).ok_or_else(|| GpuError::Failed(format!("{} was not loaded", kernel.symbol()))));
        Ok(Self { kernels: found.into_iter().collect::<GpuResult<_>>()? })
    }

    pub fn packet(&self, kernel: OwnKernel, workgroups: u32, arguments: [u64; 4], batch: &mut Batch) -> Packet {
        let (kernel_object, group_segment_size, private_segment_size) = self.kernels[kernel as usize];
        let fields = hsa_kernel_dispatch_packet_t {
            setup: 1,
            workgroup_size_x: LANES.try_into().expect("a workgroup is small"),
            workgroup_size_y: 1,
            workgroup_size_z: 1,
            grid_size_x: workgroups.checked_mul(LANES).expect("a job covers 64 KiB"),
            grid_size_y: 1,
            grid_size_z: 1,
            private_segment_size,
            group_segment_size,
            kernel_object,
            kernarg_address: batch.place(arguments.map(u64::to_le_bytes).as_flattened()).0.0 as *mut c_void,
            ..Default::default()
        };
        Packet::dispatch(fields, Scope::System)
    }
}

/// Loads a code object for the life of the runtime.
pub fn load_executable(agent: hsa_agent_t, image: Vec<u8>) -> GpuResult<hsa_executable_t> {
    // The runtime may look at a code object for as long as it is loaded.
    let image = image.leak();
    let (mut reader, mut executable) = Default::default();
    let (profile, rounding) = (HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT);
    // SAFETY: each handle comes from a call before, and no call takes options.
    unsafe {
        checked!(core.hsa_code_object_reader_create_from_memory_fn(
            image.as_ptr().cast(),
            image.len(),
            &raw mut reader
        ))?;
        checked!(core.hsa_executable_create_alt_fn(profile, rounding, ptr::null(), &raw mut executable))?;
        checked!(core.hsa_executable_load_agent_code_object_fn(
            executable,
            agent,
            reader,
            ptr::null(),
            ptr::null_mut()
        ))?;
        checked!(core.hsa_executable_freeze_fn(executable, ptr::null()))?;
    }
    Ok(executable)
}

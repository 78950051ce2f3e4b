//! Puts a capture's memory and code on an AMD GPU.

use super::abi::*;
use super::api::checked;
use super::code::{self, CodeObject, KernelCode, Role};
use super::device::Device;
use super::replay::{Native, load_executable};
use rangereplay_engine::address::{Span, index};
use rangereplay_engine::capture::Placement;
use rangereplay_engine::capture::run::{Loader, Module, Signature};
use rangereplay_engine::gpu::{AgentInfo, Gpu, GpuError, GpuResult};
use rangereplay_engine::operation::Launch;
use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

pub struct DeviceLoader(pub Arc<Device>);

impl Loader for DeviceLoader {
    fn info(&self) -> &AgentInfo {
        self.0.info()
    }

    fn gpu(&self) -> Arc<dyn Gpu> {
        self.0.clone()
    }

    fn reserve(&self, span: Span) -> GpuResult<bool> {
        let mut start = std::ptr::null_mut();
        // SAFETY: the pointer is to a local. If the addresses are taken, the runtime gives others.
        unsafe { checked!(amd.hsa_amd_vmem_address_reserve_fn(&raw mut start, index(span.bytes), span.start.0, 0)) }?;
        Ok(start as u64 == span.start.0)
    }

    fn map(&self, span: Span) -> GpuResult<()> {
        let (start, bytes, pool) = (span.start.0 as *mut c_void, index(span.bytes), self.0.own_pool()?);
        let access =
            hsa_amd_memory_access_desc_t { permissions: HSA_ACCESS_PERMISSION_RW, agent_handle: self.0.handle() };
        let mut memory = hsa_amd_vmem_alloc_handle_t::default();
        // SAFETY: the addresses are reserved for this, and the mapping keeps the memory alive.
        unsafe {
            checked!(amd.hsa_amd_vmem_handle_create_fn(pool, bytes, MEMORY_TYPE_PINNED, 0, &raw mut memory))?;
            checked!(amd.hsa_amd_vmem_map_fn(start, bytes, 0, memory, 0))?;
            checked!(amd.hsa_amd_vmem_set_access_fn(start, bytes, &raw const access, 1))?;
            checked!(amd.hsa_amd_vmem_handle_release_fn(memory))
        }
    }

    fn unmap(&self, span: Span) -> GpuResult<()> {
        // SAFETY: the runtime refuses anything but a whole mapping.
        unsafe { checked!(amd.hsa_amd_vmem_unmap_fn(span.start.0 as *mut c_void, index(span.bytes))) }
    }

    fn load(&self, image: Vec<u8>) -> GpuResult<Box<dyn Module>> {
        let architecture = &self.info().architecture;
        let image = unbundled(&image, architecture).unwrap_or(&image).to_vec();
        let object = CodeObject::parse(&image, architecture).map_err(|error| {
            GpuError::Failed(format!("{error}; make one for {architecture} with hipcc --cuda-device-only"))
        })?;
        let loaded = code::loaded_objects(load_executable(self.0.handle(), image)?).and_then(|mut all| all.pop());
        let loaded =
            loaded.ok_or_else(|| GpuError::Failed("the runtime does not say where it loaded some code".into()))?;
        let placement = loaded.placement(&object);
        let kernels = object.kernels.into_iter().map(|kernel| (kernel.symbol.clone(), kernel)).collect();
        Ok(Box::new(Loaded { placement, delta: loaded.delta, kernels, calls_host: object.calls_host }))
    }
}

/// The code object for `architecture`, if `file` is the compiler's bundle of several.
fn unbundled<'a>(file: &'a [u8], architecture: &str) -> Option<&'a [u8]> {
    let mut rest = file.strip_prefix(BUNDLE_MAGIC)?;
    let number = |rest: &mut &[u8]| Some(index(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)));
    for _ in 0..number(&mut rest)? {
        let (offset, bytes, name_bytes) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
        if rest.split_off(..name_bytes)?.split(|byte| b"-:".contains(byte)).any(|part| part == architecture.as_bytes())
        {
            return file.get(offset..)?.get(..bytes);
        }
    }
    None
}

struct Loaded {
    placement: Placement,
    delta: u64,
    calls_host: bool,
    kernels: HashMap<String, KernelCode>,
}

impl Module for Loaded {
    fn placement(&self) -> &Placement {
        &self.placement
    }

    fn signature(&self, symbol: &str) -> GpuResult<Option<Signature>> {
        let Some(kernel) = self.kernels.get(symbol) else { return Ok(None) };
        if code::service(kernel, self.calls_host).is_some() {
            return Err(GpuError::Failed(format!("{symbol} uses printf, assert or the device heap, which need HIP")));
        }
        let own = kernel.arguments.iter().filter(|argument| !argument.is_hidden());
        let parameters = own.map(|argument| argument.offset..argument.offset + argument.bytes).collect();
        Ok(Some(Signature { resources: kernel.resources, parameters }))
    }

    fn bind(&self, launch: &mut Launch) -> GpuResult<()> {
        let malformed = || GpuError::Failed("a launch does not fit an AQL packet".into());
        let kernel = self.kernels.get(&launch.kernel.info.symbol).ok_or_else(malformed)?;
        let mut native = Native::decode(launch)?;
        native.kernel_object = kernel.descriptor.wrapping_add(self.delta);
        native.queue_pointer = kernel.arguments.iter().find(|it| it.role == Role::QueuePointer).map(|it| it.offset);
        launch.scratch_bytes = launch.scratch_bytes.max(kernel.scratch_bytes);
        launch.arguments.resize(kernel.resources.argument_bytes as usize, 0);
        native.attachment.take_if(|attachment| attachment.pointer.saturating_add(8) > launch.arguments.len());
        fill_hidden(kernel, launch, native.setup).ok_or_else(malformed)?;
        launch.native = native.encode();
        Ok(())
    }
}

/// A rebuilt kernel may read its launch's shape where the original did not. From code object version 5
/// on, the hidden arguments hold it at fixed places, and start with a 4-byte one.
fn fill_hidden(kernel: &KernelCode, launch: &mut Launch, dimensions: u16) -> Option<()> {
    let first = kernel.arguments.iter().find(|argument| argument.is_hidden()).filter(|first| first.bytes == 4);
    let dynamic_shared_bytes = launch.shared_bytes - kernel.resources.static_shared_bytes;
    let mut put = |place: usize, value: &[u8]| {
        let offset = first.map(|first| first.offset + place);
        if let Some(listed) = kernel.arguments.iter().find(|it| Some(it.offset) == offset && it.bytes == value.len()) {
            launch.arguments[listed.offset..][..listed.bytes].copy_from_slice(value);
        }
    };
    for axis in 0..3 {
        let (grid, workgroup) = (u32::try_from(launch.grid[axis]).ok()?, u16::try_from(launch.workgroup[axis]).ok()?);
        put(4 * axis, &(grid / u32::from(workgroup)).to_le_bytes());
        put(12 + 2 * axis, &workgroup.to_le_bytes());
        put(18 + 2 * axis, &(grid % u32::from(workgroup)).to_le_bytes()[..2]);
    }
    put(64, &dimensions.to_le_bytes());
    put(120, &dynamic_shared_bytes.to_le_bytes());
    Some(())
}

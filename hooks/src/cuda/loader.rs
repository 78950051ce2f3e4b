//! Puts a capture's memory and code on a CUDA device.

use super::abi::*;
use super::code::signature_of;
use super::cubin::Cubin;
use super::gpu::CudaGpu;
use super::images;
use super::libraries::{call, query, status};
use rangereplay_engine::address::{Span, index};
use rangereplay_engine::capture::Placement;
use rangereplay_engine::capture::run::{Loader, Module, Signature};
use rangereplay_engine::gpu::{AgentInfo, Gpu, GpuError, GpuResult};
use rangereplay_engine::operation::Launch;
use std::ffi::CString;
use std::sync::Arc;

/// What a program can set on a kernel. In a portable launch their values take the place of its handle.
const SETTABLE: [CUfunction_attribute; 7] = [
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
    CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
];

fn malformed() -> GpuError {
    GpuError::Failed("a launch is not a CUDA launch".into())
}

/// An attribute that this GPU lacks is 0.
fn attribute(function: CUfunction, name: CUfunction_attribute) -> i32 {
    query!(cuFuncGetAttribute(_, name, function)).unwrap_or(0)
}

pub fn portable(launch: &Launch) -> GpuResult<Vec<u8>> {
    let (handle, launch_attributes) = launch.native.split_first_chunk().ok_or_else(malformed)?;
    let values = SETTABLE.map(|name| attribute(usize::from_le_bytes(*handle) as CUfunction, name).to_le_bytes());
    Ok([values.as_flattened(), launch_attributes].concat())
}

impl Loader for CudaGpu {
    fn info(&self) -> &AgentInfo {
        Gpu::info(self)
    }

    fn gpu(&self) -> Arc<dyn Gpu> {
        Arc::new(self.clone())
    }

    fn reserve(&self, span: Span) -> GpuResult<bool> {
        Ok(query!(cuMemAddressReserve(_, index(span.bytes), 0, span.start.0, 0)) == Ok(span.start.0))
    }

    fn map(&self, span: Span) -> GpuResult<()> {
        let (start, bytes) = (span.start.0, index(span.bytes));
        let location = CUmemLocation { type_: CU_MEM_LOCATION_TYPE_DEVICE, id: self.ordinal };
        let properties = CUmemAllocationProp { type_: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() };
        let access = CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        self.enter(|| {
            let memory = query!(cuMemCreate(_, bytes, &raw const properties, 0))?;
            // The mapping keeps the memory alive.
            call!(cuMemMap(start, bytes, 0, memory, 0)).and(call!(cuMemRelease(memory)))?;
            call!(cuMemSetAccess(start, bytes, &raw const access, 1))
        })
    }

    fn unmap(&self, span: Span) -> GpuResult<()> {
        self.enter(|| call!(cuMemUnmap(span.start.0, index(span.bytes))))
    }

    fn load(&self, image: Vec<u8>) -> GpuResult<Box<dyn Module>> {
        let unreadable = || GpuError::Failed("it is not a cubin; make one with nvcc -cubin".into());
        let cubin = Cubin::parse(&image).ok_or_else(unreadable)?;
        // The driver may read each kernel only when it is first used.
        let image = image.leak();
        self.enter(|| {
            let handle = query!(cuModuleLoadData(_, image.as_ptr().cast()))?;
            Ok(Box::new(Loaded { gpu: self.clone(), handle, placement: images::placement(&cubin, handle) }) as _)
        })
    }
}

struct Loaded {
    gpu: CudaGpu,
    handle: CUmodule,
    placement: Placement,
}

impl Loaded {
    fn function(&self, symbol: &str) -> GpuResult<Option<CUfunction>> {
        let (name, mut function) = (CString::new(symbol).unwrap_or_default(), std::ptr::null_mut());
        match status!(cuModuleGetFunction(&raw mut function, self.handle, name.as_ptr())) {
            CUDA_ERROR_NOT_FOUND => Ok(None),
            result => super::libraries::check("cuModuleGetFunction", result).map(|()| Some(function)),
        }
    }
}

impl Module for Loaded {
    fn placement(&self) -> &Placement {
        &self.placement
    }

    fn signature(&self, symbol: &str) -> GpuResult<Option<Signature>> {
        self.gpu.enter(|| self.function(symbol)?.map(signature_of).transpose())
    }

    fn bind(&self, launch: &mut Launch) -> GpuResult<()> {
        self.gpu.enter(|| {
            let function = self.function(&launch.kernel.info.symbol)?.ok_or_else(malformed)?;
            let (values, launch_attributes) =
                launch.native.split_at_checked(4 * SETTABLE.len()).ok_or_else(malformed)?;
            let dynamic_bytes = launch.shared_bytes - launch.kernel.info.resources.static_shared_bytes;
            for (name, value) in SETTABLE.into_iter().zip(values.as_chunks().0) {
                let (wanted, present) = match (i32::from_le_bytes(*value), attribute(function, name)) {
                    // A rebuilt kernel with more static shared memory cannot be allowed as much as the original.
                    (_, present) if name == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                        (present.max(dynamic_bytes.cast_signed()), present)
                    }
                    both => both,
                };
                // One that the kernel was compiled with cannot be set, even to the same value.
                if wanted != present {
                    call!(cuFuncSetAttribute(function, name, wanted))?;
                }
            }
            launch.scratch_bytes = attribute(function, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES).unsigned_abs();
            launch.native = [&(function as usize).to_le_bytes()[..], launch_attributes].concat();
            Ok(())
        })
    }
}

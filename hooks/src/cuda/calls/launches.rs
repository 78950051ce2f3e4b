//! Kernel launches: how one is recorded, and how it is made again.

use super::{read, slice, submit, virtual_memory};
use crate::cuda::abi::*;
use crate::cuda::callbacks::{Call, Pending};
use crate::cuda::code::Function;
use crate::cuda::devices::Device;
use crate::cuda::libraries::call;
use crate::host_memory::read_host;
use rangereplay_engine::address::Address;
use rangereplay_engine::gpu::GpuResult;
use rangereplay_engine::operation::{Launch, Request};
use rangereplay_engine::reason::{Cause, Reason};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

/// The attributes that shape a kernel's execution. The others tie it to the program's events and
/// streams, which a replay must leave alone.
pub const REPLAYED_ATTRIBUTES: [CUlaunchAttributeID; 7] = [
    CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
    CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
    CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
    CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
];

/// [`Launch::native`] is the function's handle, then for each attribute its id and its value. No
/// replayed value is longer than this.
const VALUE_BYTES: usize = 32;

/// A launch as any of the driver's calls or graph nodes gives it.
pub struct Given {
    pub function: CUfunction,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub parameters: *mut *mut c_void,
    pub extra: *mut *mut c_void,
}

/// Takes the fields that those structures all name alike.
macro_rules! given {
    ($shape:expr, $function:expr, $parameters:expr, $extra:expr) => {
        $crate::cuda::calls::launches::Given {
            function: $function,
            grid: [$shape.gridDimX, $shape.gridDimY, $shape.gridDimZ],
            block: [$shape.blockDimX, $shape.blockDimY, $shape.blockDimZ],
            dynamic_shared_bytes: $shape.sharedMemBytes,
            parameters: $parameters,
            extra: $extra,
        }
    };
}
pub(super) use given;

#[derive(Clone)]
pub struct Recorded {
    function: Arc<Function>,
    pub launch: Launch,
}

pub fn plain(call: &Call, p: &cuLaunchKernel_params) -> Option<Pending> {
    launch(call, p.hStream, &given!(p, p.f, p.kernelParams, p.extra), &[])
}

pub fn extended(call: &Call, p: &cuLaunchKernelEx_params) -> Option<Pending> {
    let config = read(p.config)?;
    // SAFETY: the program's call gives this many attributes.
    let attributes = unsafe { slice(config.attrs, config.numAttrs as usize) };
    launch(call, config.hStream, &given!(config, p.f, p.kernelParams, p.extra), attributes)
}

pub fn cooperative(call: &Call, p: &cuLaunchCooperativeKernel_params) -> Option<Pending> {
    let mut attribute = CUlaunchAttribute { id: CU_LAUNCH_ATTRIBUTE_COOPERATIVE, ..Default::default() };
    attribute.value.cooperative = 1;
    launch(call, p.hStream, &given!(p, p.f, p.kernelParams, null_mut()), &[attribute])
}

fn launch(call: &Call, stream: CUstream, given: &Given, attributes: &[CUlaunchAttribute]) -> Option<Pending> {
    let (device, stream) = call.target(stream)?;
    if device.agent.holds_memory() {
        device.make_room_for(given.function);
    }
    let pending = submit(call, device, stream, || match record(device, given, encode(attributes)) {
        Ok(recorded) => recorded.requests(device).collect(),
        Err(reason) => vec![Request::Once(reason)],
    });
    Some(pending.launching(given.function))
}

pub fn encode(attributes: &[CUlaunchAttribute]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for attribute in attributes.iter().filter(|attribute| REPLAYED_ATTRIBUTES.contains(&attribute.id)) {
        bytes.extend(attribute.id.to_le_bytes());
        // SAFETY: `pad` spans the whole union, and C leaves no byte of it unreadable.
        bytes.extend(
            unsafe { attribute.value.pad }.map(i8::cast_unsigned).first_chunk::<VALUE_BYTES>().into_iter().flatten(),
        );
    }
    bytes
}

pub fn record(device: &Device, given: &Given, attributes: Vec<u8>) -> Result<Recorded, Reason> {
    let function = device.function(given.function)?;
    let launch = Launch {
        kernel: function.kernel.clone(),
        grid: std::array::from_fn(|axis| u64::from(given.grid[axis]) * u64::from(given.block[axis])),
        workgroup: given.block,
        shared_bytes: given.dynamic_shared_bytes.saturating_add(function.kernel.info.resources.static_shared_bytes),
        scratch_bytes: function.scratch_bytes,
        arguments: arguments(&function, given)
            .ok_or_else(|| Reason::new(Cause::UnknownKernel, "its arguments could not be read"))?,
        native: [&function.handle.to_le_bytes()[..], &attributes].concat(),
    };
    Ok(Recorded { function, launch })
}

fn arguments(function: &Function, given: &Given) -> Option<Vec<u8>> {
    if given.parameters.is_null() && !given.extra.is_null() {
        return packed_arguments(given.extra);
    }
    let mut block = vec![0; function.parameters.last().map_or(0, |last| last.end)];
    // SAFETY: the program gives a pointer to each of the kernel's parameters.
    let values = unsafe { slice(given.parameters, function.parameters.len()) };
    for (number, place) in function.parameters.iter().enumerate() {
        let value = values.get(number).filter(|value| !value.is_null())?;
        // SAFETY: as above, and the driver says how large each is.
        block[place.clone()].copy_from_slice(unsafe { slice(value.cast::<u8>(), place.len()) });
    }
    Some(block)
}

/// `extra` is pairs of a key and a value, ending at a zero key.
fn packed_arguments(extra: *mut *mut c_void) -> Option<Vec<u8>> {
    let (mut start, mut bytes) = (null_mut(), 0);
    for pair in (0..).map(|number| extra.wrapping_add(2 * number)) {
        match u32::try_from(read(pair)? as usize).ok()? {
            CU_LAUNCH_PARAM_END_AS_INT => break,
            CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT => start = read(pair.wrapping_add(1))?,
            CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT => bytes = read(read(pair.wrapping_add(1))?.cast::<usize>())?,
            _ => return None,
        }
    }
    // SAFETY: the program gives a buffer of the size that it states.
    Some(unsafe { slice(start.cast::<u8>(), bytes) }.to_vec())
}

impl Recorded {
    /// The attributes, as [`encode`] gave them.
    pub fn attributes(&self) -> Vec<u8> {
        self.launch.native[size_of::<usize>()..].to_vec()
    }

    pub fn requests(self, device: &Device) -> impl Iterator<Item = Request> {
        let stray = self
            .stray_pointer(device)
            .map(|pointer| Reason::new(Cause::UntrackedMemory, format!("it is given {pointer:?}")));
        [Request::Launch(self.launch)].into_iter().chain(stray.map(Request::Once))
    }

    /// A parameter that points to memory which the GPU can write and we have not seen allocated.
    fn stray_pointer(&self, device: &Device) -> Option<Address> {
        let words = self
            .function
            .parameters
            .iter()
            .filter_map(|place| self.launch.arguments.get(place.clone())?.try_into().ok());
        let is_tracked = |word: u64| device.engine.inventory().find(Address(word)).is_some();
        let is_reachable = |word: u64| {
            super::memory::kind_of(device.engine, word).is_some() && !virtual_memory::is_mapped(word)
                || device.gpu.reaches_pageable_memory && read_host(Address(word), &mut [0]).is_ok()
        };
        let mut pointers = words.map(u64::from_le_bytes).filter(|word| (1 << 32..1 << 48).contains(word));
        // An end pointer lies just past its allocation.
        pointers.find(|&word| !is_tracked(word) && !is_tracked(word - 1) && is_reachable(word)).map(Address)
    }
}

pub fn again(launch: &Launch, stream: CUstream) -> GpuResult<()> {
    let (handle, encoded) = launch.native.split_first_chunk().expect("`record` put it there");
    let decode = |bytes: &[u8; 4 + VALUE_BYTES]| {
        let (id, value) = bytes.split_first_chunk().expect("an id and a value");
        let mut attribute = CUlaunchAttribute { id: u32::from_le_bytes(*id), ..Default::default() };
        attribute.value.pad = std::array::from_fn(|at| value.get(at).map_or(0, |byte| byte.cast_signed()));
        attribute
    };
    let mut attributes: Vec<_> = encoded.as_chunks().0.iter().map(decode).collect();
    let blocks = |axis: usize| u32::try_from(launch.grid[axis] / u64::from(launch.workgroup[axis].max(1))).unwrap_or(0);
    let config = CUlaunchConfig {
        gridDimX: blocks(0),
        gridDimY: blocks(1),
        gridDimZ: blocks(2),
        blockDimX: launch.workgroup[0],
        blockDimY: launch.workgroup[1],
        blockDimZ: launch.workgroup[2],
        sharedMemBytes: launch.shared_bytes - launch.kernel.info.resources.static_shared_bytes,
        hStream: stream,
        attrs: attributes.as_mut_ptr(),
        numAttrs: attributes.len().try_into().unwrap_or(0),
    };
    let mut bytes = launch.arguments.len();
    let mut buffer = [
        CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as *mut c_void,
        launch.arguments.as_ptr().cast_mut().cast(),
        CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as *mut c_void,
        (&raw mut bytes).cast(),
        CU_LAUNCH_PARAM_END_AS_INT as *mut c_void,
    ];
    let extra = if launch.arguments.is_empty() { null_mut() } else { buffer.as_mut_ptr() };
    call!(cuLaunchKernelEx(&raw const config, usize::from_le_bytes(*handle) as CUfunction, null_mut(), extra))
}

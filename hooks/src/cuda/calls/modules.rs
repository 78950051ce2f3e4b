//! Unloading code, asking for its variables, and changing a kernel's attributes.

use crate::cuda::abi::*;
use crate::cuda::callbacks::{Call, Pending};
use crate::cuda::devices::{self, Device};
use crate::cuda::libraries::query;
use parking_lot::Mutex;
use rangereplay_engine::reason::{Cause, Reason};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

fn code_change(call: &Call) -> Reason {
    Reason::new(Cause::CodeChange, call.name())
}

pub fn unload_module(call: &Call, p: &cuModuleUnload_params) -> Option<Pending> {
    unload(call, devices::all().into_iter().map(|device| (device, p.hmod)).collect())
}

pub fn unload_library(call: &Call, p: &cuLibraryUnload_params) -> Option<Pending> {
    let users = devices::all().into_iter().filter(|device| device.knows_any_module());
    unload(call, users.filter_map(|device| Some((device, module_of(device, p.library)?))).collect())
}

fn module_of(device: &Device, library: CUlibrary) -> Option<CUmodule> {
    device.gpu.enter(|| query!(cuLibraryGetModule(_, library))).ok()
}

fn unload(call: &Call, mut modules: Vec<(&'static Device, CUmodule)>) -> Option<Pending> {
    modules.retain(|&(device, module)| device.knows_module(module));
    let agents: Vec<_> = modules.iter().map(|(device, _)| device.agent).collect();
    let ticket = call.engine.run_once(&agents, code_change(call));
    modules.into_iter().for_each(|(device, module)| device.forget_module(module));
    Some(Pending::holding(ticket))
}

pub fn get_module_variable(call: &Call, p: &cuModuleGetGlobal_v2_params) -> Option<Pending> {
    let module = p.hmod;
    get_variable(call, p.name, move |_| Some(module))
}

pub fn get_library_variable(call: &Call, p: &cuLibraryGetGlobal_params) -> Option<Pending> {
    let library = p.library;
    get_variable(call, p.name, move |device| module_of(device, library))
}

fn get_variable(
    call: &Call,
    name: *const c_char,
    module: impl FnOnce(&Device) -> Option<CUmodule> + 'static,
) -> Option<Pending> {
    let device = call.device()?;
    Some(Pending::default().on_success(move || {
        if let Some(module) = module(device) {
            // SAFETY: the call has succeeded with this name, and has not returned yet.
            device.track_variable(module, unsafe { CStr::from_ptr(name) });
        }
    }))
}

pub fn set_function_attribute(call: &Call, p: &cuFuncSetAttribute_params) -> Option<Pending> {
    set_attribute(
        call,
        call.device()?,
        p.attrib,
        p.value,
        || query!(cuFuncGetAttribute(_, p.attrib, p.hfunc)).ok(),
        p.hfunc as usize,
    )
}

pub fn set_kernel_attribute(call: &Call, p: &cuKernelSetAttribute_params) -> Option<Pending> {
    let old = || query!(cuKernelGetAttribute(_, p.attrib, p.kernel, p.dev)).ok();
    set_attribute(call, devices::of_ordinal(call.engine, p.dev)?, p.attrib, p.val, old, p.kernel as usize)
}

/// No call reads this setting back, so the last one is remembered.
pub fn set_cache(call: &Call, p: &cuFuncSetCacheConfig_params) -> Option<Pending> {
    static LAST: Mutex<BTreeMap<usize, CUfunc_cache>> = Mutex::new(BTreeMap::new());
    let (device, handle) = (call.device()?, p.hfunc as usize);
    let changes = LAST.lock().insert(handle, p.config).unwrap_or(CU_FUNC_CACHE_PREFER_NONE) != p.config;
    (changes && device.has_launched(handle)).then(|| Pending::holding(device.agent.end_segment(&code_change(call))))
}

/// A replay runs with a kernel's last attributes, so a change that could affect a recorded launch
/// ends the segment. Libraries mostly set the same value before each launch.
fn set_attribute(
    call: &Call,
    device: &'static Device,
    attribute: CUfunction_attribute,
    new: i32,
    old: impl FnOnce() -> Option<i32>,
    handle: usize,
) -> Option<Pending> {
    let ticket = device.agent.hold();
    let only_permits =
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED];
    let is_harmless = |old: i32| new == old || new > old && only_permits.contains(&attribute);
    if !device.agent.is_recording() || !device.has_launched(handle) || old().is_some_and(is_harmless) {
        return Some(Pending::holding(ticket));
    }
    drop(ticket);
    Some(Pending::holding(device.agent.run_once(code_change(call))))
}

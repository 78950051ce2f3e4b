//! One life of the HSA runtime, from `OnLoad` to `OnUnload`.

use super::abi::*;
use super::code::Kernels;
use super::device::Device;
use super::memory::Ledger;
use super::memory::allocation::Locks;
use super::memory::virtual_memory::Physical;
use super::signal::Promises;
use super::{api, event_thread, newer, table, topology};
use crate::{guard, hip, process};
use parking_lot::Mutex;
use rangereplay_engine::agent::Agent;
use rangereplay_engine::engine::Engine;
use rangereplay_engine::gpu::{AgentId, Gpu};
use rangereplay_engine::reason::{Cause, Reason};
use std::cell::Cell;
use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Set while the runtime is loaded: its GPUs, or why it cannot be used.
static LOADED: Mutex<Option<Result<Vec<Arc<Device>>, String>>> = Mutex::new(None);

/// Set while it is also hooked.
static HOOKED: AtomicPtr<Runtime> = AtomicPtr::new(ptr::null_mut());

/// One GPU, as we and the engine know it.
pub struct Node {
    pub id: AgentId,
    pub device: Arc<Device>,
    pub agent: &'static Agent,
}

pub struct Runtime {
    pub engine: &'static Engine,
    pub nodes: Vec<Node>,
    pub ledger: Arc<Ledger>,
    pub promises: Arc<Promises>,
    pub kernels: Kernels,
    pub locks: Locks,
    pub physical: Physical,
    /// Whether kernels can use any host memory, pinned or not.
    pub pageable_access: bool,
}

impl Runtime {
    pub fn node(&self, agent: hsa_agent_t) -> Option<&Node> {
        self.nodes.iter().find(|node| node.device.handle().handle == agent.handle)
    }

    pub fn agent(&self, id: AgentId) -> &'static Agent {
        self.nodes.iter().find(|node| node.id == id).expect("ids come from nodes").agent
    }
}

/// The runtime, even while its hooks pass everything through.
#[inline]
pub fn hooked() -> Option<&'static Runtime> {
    // SAFETY: a runtime is never freed.
    unsafe { HOOKED.load(Ordering::Acquire).as_ref() }
}

/// Runs our side of a hook, unless the call is our own or nothing is being watched.
#[inline]
pub fn hook<R>(ours: impl FnOnce(&'static Runtime) -> R) -> Option<R> {
    let runtime = hooked()?;
    process::hook(|_| ours(runtime))
}

/// Makes the program's call: from `ours` if that chooses to, and otherwise after it, even if it
/// panics.
#[inline]
pub fn around<R: Copy>(theirs: impl Fn() -> R, ours: impl FnOnce(&'static Runtime, &dyn Fn() -> R)) -> R {
    let outcome = Cell::new(None);
    let make_call = || {
        let result = theirs();
        outcome.set(Some(result));
        result
    };
    hook(|runtime| ours(runtime, &make_call));
    outcome.get().unwrap_or_else(theirs)
}

/// Runs `ours` if the program's call succeeded.
pub fn after(status: hsa_status_t, ours: impl FnOnce(&'static Runtime)) -> hsa_status_t {
    if status == HSA_STATUS_SUCCESS {
        hook(ours);
    }
    status
}

pub fn devices() -> Result<Vec<Arc<Device>>, String> {
    let unloaded = || Err("the HSA runtime did not load rangereplay; another profiler may have taken its place".into());
    LOADED.lock().clone().unwrap_or_else(unloaded)
}

/// # Safety
/// The HSA runtime calls this, with its own tables.
#[unsafe(export_name = "OnLoad")]
unsafe extern "C" fn on_load(tables: &HsaApiTable, _version: u64, _failed: u64, _names: *const *const c_char) -> bool {
    hip::find_functions();
    let mut loaded = LOADED.lock();
    // Saving tables that are hooked already would have each hook call itself.
    if loaded.is_some() {
        return false;
    }
    let (ledger, promises) = (Arc::<Ledger>::default(), Arc::<Promises>::default());
    let devices = guard::contain(|| {
        // SAFETY: the caller's promise.
        unsafe { api::save(tables) }?;
        let gpus = topology::agents(HSA_DEVICE_TYPE_GPU).into_iter();
        Ok(gpus.map(|gpu| Device::new(gpu, ledger.clone(), promises.clone())).collect())
    });
    let devices = loaded.insert(devices.flatten());
    process::report_if_late();
    process::hook(|engine| {
        // SAFETY: the caller's promise.
        let devices = devices.clone().and_then(|devices| unsafe { newer::install(tables.amd_ext_) }.map(|()| devices));
        let devices = match devices {
            Ok(devices) => devices,
            Err(why) => return engine.problem(why),
        };
        let add = |device: &Arc<Device>| Node {
            id: device.info().id,
            device: device.clone(),
            agent: engine.add_agent(device.clone()),
        };
        // SAFETY: `number` gives room for the attribute.
        let xnack = api::number(|value| unsafe {
            api::call!(core.hsa_system_get_info_fn(HSA_AMD_SYSTEM_INFO_XNACK_ENABLED, value))
        });
        let (nodes, (kernels, locks, physical)) = (devices.iter().map(add).collect(), Default::default());
        let runtime =
            Runtime { engine, nodes, ledger, promises, kernels, locks, physical, pageable_access: xnack == Some(1) };
        HOOKED.store(Box::into_raw(Box::new(runtime)), Ordering::Release);
        // SAFETY: the caller's promise.
        unsafe { table::install(tables) };
        super::fault::watch();
    });
    true
}

/// The last `hsa_shut_down` calls this while the GPUs still work. The runtime then resets its
/// tables, and a later `hsa_init` loads us afresh.
#[unsafe(export_name = "OnUnload")]
extern "C" fn on_unload() {
    event_thread::await_backlog();
    hook(|runtime| {
        let reason = Reason::new(Cause::MemoryChange, "hsa_shut_down");
        runtime.nodes.iter().for_each(|node| drop(node.agent.vacate(&reason)));
        runtime.ledger.forget_all(runtime.engine, &reason.detail);
    });
    // SAFETY: a runtime is never freed.
    let hooked = unsafe { HOOKED.swap(ptr::null_mut(), Ordering::AcqRel).as_ref() };
    // This part is also needed at exit, when hooks no longer run.
    let _ = guard::contain(|| {
        hooked.inspect(|runtime| runtime.physical.unmap_all());
        LOADED.lock().take().into_iter().flatten().flatten().for_each(|device| device.close());
    });
}

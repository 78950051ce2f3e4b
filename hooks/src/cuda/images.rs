//! The cubins that a capture needs, and which module each became. Nothing is kept unless capturing.
//!
//! CUPTI shows a cubin without naming its module. One that is shown during a call that returns a
//! module is that module's. Libraries load theirs on demand, so any other module is given the newest
//! cubin that defines its kernel and has no module yet.

use super::abi::CUmodule;
use super::callbacks::{Call, Pending};
use super::calls::memory;
use super::cubin::Cubin;
use super::libraries::call;
use parking_lot::Mutex;
use rangereplay_engine::address::Span;
use rangereplay_engine::capture::{Code, Placement, Variable};
use rangereplay_engine::engine::Engine;
use rangereplay_engine::settings::Job;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

struct Image {
    bytes: Arc<[u8]>,
    cubin: Arc<Cubin>,
    /// Each module that it became, with its code once a kernel has been launched.
    modules: BTreeMap<usize, Option<Arc<Code>>>,
}

/// By CUPTI's module id, which rises.
static IMAGES: Mutex<BTreeMap<u32, Image>> = Mutex::new(BTreeMap::new());

thread_local! {
    static JUST_LOADED: Cell<Option<u32>> = const { Cell::new(None) };
}

pub fn add(engine: &Engine, id: u32, bytes: &[u8]) {
    if matches!(engine.settings().job, Job::Capture(_))
        && let Some(cubin) = Cubin::parse(bytes)
    {
        IMAGES.lock().entry(id).or_insert_with(|| Image {
            bytes: bytes.into(),
            cubin: cubin.into(),
            modules: BTreeMap::new(),
        });
        JUST_LOADED.set(Some(id));
    }
}

pub fn forget(id: u32) {
    IMAGES.lock().remove(&id);
}

/// For a call that loads a module, and writes its handle through `module`.
pub fn load_module(call: &Call, module: *mut CUmodule) -> Option<Pending> {
    JUST_LOADED.set(None);
    Some(memory::make_room(call)?.on_success(move || {
        let mut images = IMAGES.lock();
        if let Some(image) = JUST_LOADED.take().and_then(|id| images.get_mut(&id)) {
            // SAFETY: the call has just written there.
            image.modules.insert(unsafe { *module } as usize, None);
        }
    }))
}

pub fn code_of(symbol: &str, module: CUmodule) -> Option<Arc<Code>> {
    let key = module as usize;
    let (id, bytes, cubin) = {
        let images = IMAGES.lock();
        let candidates = images.iter().filter(|(_, image)| image.cubin.functions.contains_key(symbol));
        let (&id, image) =
            candidates.max_by_key(|&(id, image)| (image.modules.contains_key(&key), image.modules.is_empty(), id))?;
        if let Some(Some(code)) = image.modules.get(&key) {
            return Some(code.clone());
        }
        (id, image.bytes.clone(), image.cubin.clone())
    };
    // The driver may call back with another cubin, so the lock is not held.
    let code = Arc::new(Code { image: bytes, placement: placement(&cubin, module) });
    Some(IMAGES.lock().get_mut(&id)?.modules.entry(key).or_default().get_or_insert(code).clone())
}

pub fn placement(cubin: &Cubin, module: CUmodule) -> Placement {
    let variables = cubin.variables.iter().filter_map(|name| {
        let (mut start, mut bytes) = (0, 0);
        call!(cuModuleGetGlobal_v2(&raw mut start, &raw mut bytes, module, name.as_ptr())).ok()?;
        Some(Variable { name: name.to_string_lossy().into(), span: Span::new(start, bytes as u64) })
    });
    Placement { extent: None, variables: variables.collect() }
}

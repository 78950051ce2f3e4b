//! What the program's driver calls mean to the engine.
//!
//! A handler runs before its call, and returns what to hold and do until the call returns, or `None`
//! if there is nothing. Pointers among a call's parameters are the program's own, and are valid
//! until then; the ones that the driver writes through are read only after it has succeeded.

pub mod capture;
pub mod contexts;
pub mod copies;
mod graph_nodes;
pub mod graphs;
pub mod launches;
pub mod memory;
pub mod modules;
pub mod virtual_memory;

use super::abi::CUstream;
use super::callbacks::{Call, Pending};
use super::devices::{self, Device};
use rangereplay_engine::operation::{Request, Work};

/// Submits work to a stream. `describe` runs only if someone is watching.
fn submit(call: &Call, device: &'static Device, stream: CUstream, describe: impl FnOnce() -> Vec<Request>) -> Pending {
    let work = || {
        let queue = device.queue(stream);
        device.fence_legacy_stream(stream);
        describe()
            .into_iter()
            .chain(device.obstacle().map(Request::Once))
            .map(|request| Work { queue, request })
            .collect()
    };
    Pending::submitting(device.agent.submit(call.name(), work), device, stream)
}

pub fn once_in_stream(call: &Call, stream: CUstream) -> Option<Pending> {
    let (device, stream) = call.target(stream)?;
    Some(Pending::submitting(device.agent.run_once(call.reason()), device, stream))
}

/// For a call whose parameters are not known, and so neither is its device.
pub fn once_anywhere(call: &Call) -> Option<Pending> {
    call.device();
    Some(Pending::holding(call.engine.run_once(&devices::agents(), call.reason())))
}

/// For a call after which earlier work is known to come before later work.
pub fn fence(call: &Call) -> Option<Pending> {
    let agent = call.device()?.agent;
    agent.is_recording().then(|| Pending::default().on_success(|| agent.fence()))
}

/// # Safety
/// `items` is null or points to `count` of them.
unsafe fn slice<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}

/// Reads through one of a call's pointers. A null one makes the call fail, and gives `None` here.
fn read<T: Copy>(parameter: *const T) -> Option<T> {
    // SAFETY: see the top of this module.
    unsafe { parameter.as_ref() }.copied()
}

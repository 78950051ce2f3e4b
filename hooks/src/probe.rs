//! Answers the command's questions about agents and counters, before it starts the program.

use crate::guard;
use rangereplay_engine::gpu::Gpu;
use rangereplay_engine::probe::{AbsentBackEnd, Function, Reply, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ffi::{CStr, CString, c_char};
use std::sync::Arc;

/// Starts a vendor's runtime and gives its GPUs, or says why there are none.
type Discover = fn() -> Result<Vec<Arc<dyn Gpu>>, String>;

const BACK_ENDS: &[(&str, Discover)] = &[("ROCm", crate::hsa::discover), ("CUDA", crate::cuda::discover)];

const _: Function = rangereplay_probe;

/// # Safety
/// `request` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn rangereplay_probe(request: *const c_char) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { exchange(request, answer) }
}

/// Takes a request as JSON, and gives the reply likewise, or null.
///
/// # Safety
/// `request` is a C string.
pub unsafe fn exchange<Q: DeserializeOwned, A: Serialize>(
    request: *const c_char,
    answer: fn(&Q) -> A,
) -> *const c_char {
    // SAFETY: the caller's promise.
    let request = unsafe { CStr::from_ptr(request) };
    let reply = guard::contain(|| {
        let reply = answer(&serde_json::from_slice(request.to_bytes()).ok()?);
        CString::new(serde_json::to_vec(&reply).ok()?).ok()
    });
    reply.ok().flatten().map_or(std::ptr::null(), |reply| reply.into_raw())
}

fn answer(request: &Request) -> Reply {
    let mut reply = Reply::default();
    for &(name, discover) in BACK_ENDS {
        let found = guard::contain(|| Ok(discover()?.iter().map(|gpu| request.ask(gpu)).collect::<Vec<_>>()));
        match found.flatten() {
            Ok(agents) if !agents.is_empty() => reply.agents.extend(agents),
            Ok(_) => reply.absent.push(AbsentBackEnd { name: name.into(), why: "its runtime lists no GPU".into() }),
            Err(why) => reply.absent.push(AbsentBackEnd { name: name.into(), why }),
        }
    }
    reply
}

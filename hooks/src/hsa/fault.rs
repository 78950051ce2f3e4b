//! Says so if a GPU fault comes from a replay, and not from the program's own run of its kernels.

use super::abi::*;
use super::api::call;
use rangereplay_engine::handshake::HANDSHAKE;
use std::ffi::c_void;
use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;

const MESSAGE: &str = "rangereplay: the fault came from a replay. A kernel may depend on what a pass does not repeat: \
    a CPU store into GPU memory, or a result that varies. Try --replay-mode kernel, without --per range";

pub fn watch() {
    unsafe extern "C" fn on_event(event: *const hsa_amd_event_s, _: *mut c_void) -> hsa_status_t {
        // SAFETY: the runtime lends the event for the call.
        if unsafe { (*event).event_type } == HSA_AMD_GPU_MEMORY_FAULT_EVENT && HANDSHAKE.pass.load(SeqCst) != 0 {
            let _ = writeln!(std::io::stderr(), "{MESSAGE}");
        }
        // Unhandled, so the runtime goes on as it would without us.
        HSA_STATUS_ERROR
    }
    // SAFETY: the function takes no data, and this library is never unloaded.
    unsafe { call!(amd.hsa_amd_register_system_event_handler_fn(Some(on_event), std::ptr::null_mut())) };
}

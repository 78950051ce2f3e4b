//! The CUDA back end.
//!
//! The driver loads us through `CUDA_INJECTION64_PATH`, and CUPTI then reports each driver call,
//! however the program reached it: a static cudart and `cuGetProcAddress` are seen too. A callback
//! cannot replace a call, only run before and after it.
//!
//! | module | job |
//! | --- | --- |
//! | `callbacks`, `table` | which calls are heard, and what is done for each |
//! | `calls` | translate launches, copies, memory, graphs and captures for the engine |
//! | `devices`, `code`, `cubin` | what is known of contexts, kernels and module variables |
//! | `gpu`, `workspace`, `execute` | the engine's `Gpu`: our memory, streams and replays |
//! | `counters` | the range profiler |

mod abi;
mod callbacks;
mod calls;
mod code;
mod counters;
mod cubin;
mod devices;
mod execute;
mod gpu;
mod libraries;
mod table;
mod workspace;

use crate::process;
use libraries::{call, query};
use rangereplay_engine::gpu::Gpu;
use std::ffi::c_int;
use std::sync::Arc;
pub use table::HOOKS;

/// Called by the driver from inside `cuInit`, where none of its functions may be called yet.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    process::hook(|engine| {
        if let Err(problem) = callbacks::subscribe() {
            engine.problem(problem);
        }
    });
    // Anything else would fail the program's own `cuInit`.
    1
}

pub fn discover() -> Result<Vec<Arc<dyn Gpu>>, String> {
    libraries::load_driver()?;
    let list = || {
        call!(cuInit(0))?;
        let open = |ordinal| Ok(Arc::new(gpu::CudaGpu::standalone(ordinal)?) as Arc<dyn Gpu>);
        (0..query!(cuDeviceGetCount(_))?).map(open).collect::<Result<_, rangereplay_engine::gpu::GpuError>>()
    };
    list().map_err(|error| error.to_string())
}

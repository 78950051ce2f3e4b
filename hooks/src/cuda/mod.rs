//! The CUDA back end.
//!
//! The driver loads us through `CUDA_INJECTION64_PATH`, and CUPTI then reports each driver call,
//! however the program reached it: a static cudart and `cuGetProcAddress` are seen too. A callback
//! cannot replace a call, only run before and after it.
//!
//! | module | job |
//! | --- | --- |
//! | `callbacks`, `table` | which calls are heard, and what is done for each |
//! | `unwatched` | a short path round the table, outside ranges |
//! | `calls` | translate launches, copies, memory, graphs and captures for the engine |
//! | `devices`, `code`, `cubin` | what is known of contexts, kernels and module variables |
//! | `gpu`, `workspace`, `execute` | the engine's `Gpu`: our memory, streams and replays |
//! | `counters` | the range profiler |
//! | `images`, `loader` | the code that a capture keeps, and running a capture |

mod abi;
mod callbacks;
mod calls;
mod code;
mod counters;
mod cubin;
mod devices;
mod execute;
mod gpu;
mod images;
mod libraries;
mod loader;
mod table;
mod unwatched;
mod workspace;

use crate::process;
use crate::run::Held;
pub use callbacks::holds_ticket;
use libraries::{call, query};
use rangereplay_engine::capture::run::Loader;
use rangereplay_engine::gpu::{Gpu, GpuResult};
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
    Ok(start()?.into_iter().map(|gpu| Arc::new(gpu) as _).collect())
}

pub fn loaders(held: Vec<Held>) -> Result<Vec<Box<dyn Loader>>, String> {
    libraries::load_driver()?;
    // `cuInit` notes which addresses are taken, and the driver never gives those out.
    drop(held);
    Ok(start()?.into_iter().map(|gpu| Box::new(gpu) as _).collect())
}

/// Starts the driver with no program, and gives its GPUs.
fn start() -> Result<Vec<gpu::CudaGpu>, String> {
    libraries::load_driver()?;
    let list = || {
        call!(cuInit(0))?;
        (0..query!(cuDeviceGetCount(_))?).map(gpu::CudaGpu::standalone).collect::<GpuResult<_>>()
    };
    list().map_err(|error| error.to_string())
}

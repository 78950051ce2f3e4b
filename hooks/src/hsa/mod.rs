//! The AMD back end. The HSA runtime loads us through `HSA_TOOLS_LIB`, and [`table`] hooks it.
//!
//! What the GPU is asked to do is learnt here and nowhere else, because a program can reach HIP in
//! ways that preloading does not see. [`crate::hip`] only adds meaning.
//!
//! - [`queue`] and [`copy`] see work, hold it at the gate, and can wait for it to end.
//! - [`memory`] and [`code`] keep the inventory and know the kernels.
//! - [`device`] is the engine's view of one GPU, over [`replay`] and [`counters`].
//! - [`loader`] puts a capture on one.
//!
//! All of it has run on the real runtimes over the software GPU, and none of it on AMD hardware.

mod abi;
mod api;
pub mod code;
mod copy;
mod counted;
mod counters;
mod device;
mod event_thread;
mod fault;
mod image;
mod library;
mod loader;
pub mod memory;
mod newer;
mod owned;
mod packet;
mod queue;
mod replay;
pub mod runtime;
mod signal;
pub mod table;
mod topology;
mod wait;

use rangereplay_engine::capture::run::Loader;
use rangereplay_engine::gpu::Gpu;
use std::sync::Arc;

pub fn discover() -> Result<Vec<Arc<dyn Gpu>>, String> {
    Ok(start()?.into_iter().map(|device| device as _).collect())
}

pub fn loaders(_held_while_starting: Vec<crate::run::Held>) -> Result<Vec<Box<dyn Loader>>, String> {
    Ok(start()?.into_iter().map(|device| Box::new(loader::DeviceLoader(device)) as _).collect())
}

/// Starts the HSA runtime, and gives its GPUs.
fn start() -> Result<Vec<Arc<device::Device>>, String> {
    let library = library::open("libhsa-runtime64", &[1])?;
    // SAFETY: this is the function's signature.
    let status =
        unsafe { library.get::<unsafe extern "C" fn() -> u32>("hsa_init").map_err(|error| error.to_string())?() };
    if status != abi::HSA_STATUS_SUCCESS {
        return Err(format!("hsa_init gave status {status:#x}; check that /dev/kfd exists and that you may open it"));
    }
    runtime::devices()
}

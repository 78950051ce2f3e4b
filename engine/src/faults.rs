//! Switches that turn a safeguard off or make a GPU call fail, so that tests can show what follows.

use crate::gpu::{GpuError, GpuResult};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct Faults {
    pub no_restore: bool,
    pub no_gate: bool,
    /// Processes treat their simulated GPUs as one that they share.
    pub shared_gpu: bool,
    /// Which of the snapshot's allocations and launches fails, from 1.
    failing_call: Option<u64>,
    calls: AtomicU64,
}

pub static FAULTS: LazyLock<Faults> = LazyLock::new(|| {
    let fault = std::env::var("RANGEREPLAY_FAULT").unwrap_or_default();
    Faults {
        no_restore: fault == "no-restore",
        no_gate: fault == "no-gate",
        shared_gpu: fault == "shared-gpu",
        failing_call: fault.strip_prefix("fail=").and_then(|number| number.parse().ok()),
        calls: AtomicU64::new(0),
    }
});

impl Faults {
    pub fn next_call(&self) -> GpuResult<()> {
        match self.failing_call {
            Some(failing) if self.calls.fetch_add(1, Relaxed) + 1 == failing => {
                eprintln!("rangereplay: RANGEREPLAY_FAULT fails call {failing}");
                Err(GpuError::Failed("injected fault".into()))
            }
            _ => Ok(()),
        }
    }
}

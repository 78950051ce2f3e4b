//! The limit on an agent's VRAM.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Budget(Arc<AtomicU64>);

/// Bytes taken from a budget, which go back when this is dropped.
pub struct Charge {
    available: Arc<AtomicU64>,
    bytes: u64,
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(AtomicU64::new(bytes)))
    }

    pub fn available(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn charge(&self, bytes: u64) -> Option<Charge> {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).ok()?;
        Some(Charge { available: Arc::clone(&self.0), bytes })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.available.fetch_add(self.bytes, Relaxed);
    }
}

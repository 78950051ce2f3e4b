//! Bounded waits that leave the processor to others.

use rangereplay_engine::gpu::{GpuError, GpuResult};
use std::thread;
use std::time::{Duration, Instant};

/// The runtime's own blocking wait spins for 200 µs first.
const SPIN: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self { start: Instant::now(), limit }
    }

    pub fn wait(self, mut done: impl FnMut() -> bool) -> GpuResult<()> {
        let began = Instant::now();
        while !done() {
            let now = Instant::now();
            if now - self.start > self.limit {
                return Err(GpuError::Timeout(self.limit));
            }
            match now - began {
                waited if waited < SPIN => thread::yield_now(),
                // Oversleeping then costs a small share of the wait, however long that is.
                waited => thread::sleep(LONGEST_SLEEP.min(waited / 16)),
            }
        }
        Ok(())
    }
}

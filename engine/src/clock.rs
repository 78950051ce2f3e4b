//! The one clock of every timestamp: nanoseconds of `CLOCK_BOOTTIME`, as in rocprofv3.

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |time| nanoseconds(time.into()))
}

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
}

impl Interval {
    pub fn since(start: u64) -> Self {
        Self { start, end: now() }
    }

    pub fn nanoseconds(self) -> u64 {
        self.end.saturating_sub(self.start)
    }
}

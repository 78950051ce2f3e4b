//! Atomics that let a test program overlap its work with a replay, and prove that it did.

use std::sync::atomic::AtomicU64;

#[repr(C)]
#[derive(Debug)]
pub struct Handshake {
    /// 1. Later versions only add fields.
    pub version: u32,
    pub size: u32,
    /// How many agents are being replayed now.
    pub window_open: AtomicU64,
    /// The pass that began last, from 1, or 0 once its window has ended.
    pub pass: AtomicU64,
    /// How many ranges have ended.
    pub range_closed: AtomicU64,
    /// How many calls have come to a closed gate.
    pub launches_started: AtomicU64,
    /// How many threads are waiting at a gate now.
    pub waiters: AtomicU64,
}

pub static HANDSHAKE: Handshake = Handshake {
    version: 1,
    size: 48,
    window_open: AtomicU64::new(0),
    pass: AtomicU64::new(0),
    range_closed: AtomicU64::new(0),
    launches_started: AtomicU64::new(0),
    waiters: AtomicU64::new(0),
};

const _: () = assert!(size_of::<Handshake>() == 48);

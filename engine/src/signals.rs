//! Keeps the program's signal handlers from running in the middle of our work.
//!
//! A handler may save GPU memory and exit. On a thread that holds a window or waits for one, it
//! would see that memory rolled back, so there it runs once the hooked call is about to return.

use crate::window::in_callback;
use nix::sys::signal::Signal::{self, SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::cell::Cell;

/// Those by which a user, a scheduler or a timer asks a program to stop or to save its work.
pub const REQUESTS: [Signal; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGXCPU];

thread_local! {
    /// The signals that we have blocked on this thread, as bits by their place in [`REQUESTS`].
    static DEFERRED: Cell<Option<u8>> = const { Cell::new(None) };
}

fn set_of(bits: u8) -> SigSet {
    (0..).zip(REQUESTS).filter(|(place, _)| bits >> place & 1 == 1).map(|(_, signal)| signal).collect()
}

fn bits_of(has: impl Fn(Signal) -> bool) -> u8 {
    (0..).zip(REQUESTS).map(|(place, signal)| u8::from(has(signal)) << place).sum()
}

/// A signal with no handler is left to end the program at once.
fn caught() -> u8 {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
    bits_of(|signal| mask.is_none_or(|mask| mask >> (signal as i32 - 1) & 1 == 1))
}

/// Lasts until [`resume`].
pub fn defer() {
    if DEFERRED.get().is_none() {
        let caught = caught();
        let before = set_of(caught).thread_swap_mask(SigmaskHow::SIG_BLOCK);
        DEFERRED.set(before.map(|before| caught & !bits_of(|signal| before.contains(signal))).ok());
    }
}

/// For a thread that is going back to the program. A tool's callback is still inside a window.
#[inline]
pub fn resume() {
    if DEFERRED.get().is_some() && !in_callback() {
        unblock();
    }
}

#[cold]
fn unblock() {
    let _ = set_of(DEFERRED.take().unwrap_or(0)).thread_unblock();
}

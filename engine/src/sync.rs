//! The primitives of the gate. Its model check builds the same source on shuttle's instead.

pub use parking_lot::{Condvar, Mutex, MutexGuard};
use std::cell::Cell;
pub use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });

/// A number for the calling thread, never 0. It stays valid inside exit handlers.
pub fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    }
    NUMBER.get()
}

/// Makes the gate take the calling thread for another.
pub fn take_number(number: usize) {
    NUMBER.set(number);
}

pub fn wait<'a, T>(condvar: &Condvar, mut guard: MutexGuard<'a, T>, limit: Duration) -> MutexGuard<'a, T> {
    condvar.wait_for(&mut guard, limit);
    guard
}

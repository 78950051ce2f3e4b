//! The primitives of the gate. Its model check builds the same source on shuttle's instead.

pub use parking_lot::{Condvar, Mutex, MutexGuard};
pub use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// A number for the calling thread, never 0. It stays valid inside exit handlers.
pub fn thread_number() -> usize {
    use std::cell::Cell;
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    }
    NUMBER.get()
}

pub fn wait<'a, T>(condvar: &Condvar, mut guard: MutexGuard<'a, T>, limit: Duration) -> MutexGuard<'a, T> {
    condvar.wait_for(&mut guard, limit);
    guard
}

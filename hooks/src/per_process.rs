//! Global state that a forked child does not inherit.
//!
//! The parent's may be locked by a thread that the child lacks, and speaks of the parent's engine.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

/// How many forks lie between this process and the one that loaded us.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A value that each process makes at its first use, and never frees.
pub struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Sync + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline]
    pub fn get(&self) -> &'static T {
        self.peek().unwrap_or_else(|| self.make())
    }

    /// Neither allocates nor locks.
    #[inline]
    pub fn peek(&self) -> Option<&'static T> {
        Self::if_current(self.0.load(Acquire))
    }

    #[inline]
    fn if_current(stored: *mut (u32, T)) -> Option<&'static T> {
        // SAFETY: what is stored is null or a leaked box.
        let (generation, value) = unsafe { stored.as_ref() }?;
        (*generation == GENERATION.load(Relaxed)).then_some(value)
    }

    #[cold]
    fn make(&self) -> &'static T {
        watch_for_forks();
        loop {
            let stored = self.0.load(Acquire);
            if let Some(value) = Self::if_current(stored) {
                return value;
            }
            let fresh = Box::into_raw(Box::new((GENERATION.load(Relaxed), T::default())));
            if self.0.compare_exchange(stored, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another thread won, so nobody has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// Threads that race here each register the handler, which is harmless. Making one wait for
/// another would not be: a child could inherit the wait.
fn watch_for_forks() {
    static WATCHING: AtomicBool = AtomicBool::new(false);

    extern "C" fn in_child() {
        crate::process::forked();
        crate::signals::forked();
        GENERATION.fetch_add(1, Relaxed);
    }

    if !WATCHING.load(Acquire) {
        // SAFETY: the handler only touches atomics and thread-locals.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        WATCHING.store(true, Release);
    }
}

//! Threads of our own, inside someone else's program.

use crate::{sync, window};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::io;
use std::thread::{Builder, JoinHandle};

/// Starts a thread that takes none of the program's signals.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    without_signals(|| Builder::new().name("rangereplay".into()).spawn(work))
}

/// Runs `spawn` with every signal blocked. New threads inherit that, so the program's signals keep
/// going to the program's threads.
pub fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let spawned = spawn();
    if let Ok(before) = before {
        // Setting a mask that the system gave us cannot fail.
        let _ = before.thread_set_mask();
    }
    spawned
}

/// The thread that holds a window, for a client that hands its callbacks to another thread.
pub struct Lender(usize);

impl Lender {
    pub fn this_thread() -> Self {
        Self(sync::thread_number())
    }

    /// From now on, work of the calling thread is a callback's: it takes a lent window at once.
    pub fn stand_in(self) {
        sync::take_number(self.0);
        window::stay_in_callback();
    }
}

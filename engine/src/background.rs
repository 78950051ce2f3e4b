//! Threads of our own, inside someone else's program.

use nix::sys::signal::{SigSet, SigmaskHow};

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

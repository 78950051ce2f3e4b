//! Calling a tool's code.

use crate::guard;
use std::cell::Cell;
use std::ffi::{CString, c_void};

thread_local! {
    static RUNNING: Cell<bool> = const { Cell::new(false) };
    static IN_OUR_CALL: Cell<bool> = const { Cell::new(false) };
}

/// A pointer that a tool gave us to hand back.
#[derive(Clone, Copy)]
pub struct Data(pub *mut c_void);

// SAFETY: we never follow it, and the interface tells tools that callbacks come on any thread.
unsafe impl Send for Data {}
// SAFETY: as for `Send`.
unsafe impl Sync for Data {}

/// Whether this thread is inside one of a tool's callbacks.
pub fn is_running() -> bool {
    RUNNING.get()
}

/// Runs a call that the program made to us, and not to a GPU runtime.
pub fn in_our_call<R>(ours: impl FnOnce() -> R) -> R {
    let outer = IN_OUR_CALL.replace(true);
    let result = ours();
    IN_OUR_CALL.set(outer);
    result
}

/// Whether this thread is sure to hold no lock of a GPU runtime.
pub fn is_outside_the_runtime() -> bool {
    IN_OUR_CALL.get() && !is_running()
}

/// `theirs` must not unwind, as no C function does.
pub fn run<R>(theirs: impl FnOnce() -> R) -> R {
    let was_running = RUNNING.replace(true);
    let result = guard::outside(theirs);
    RUNNING.set(was_running);
    result
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

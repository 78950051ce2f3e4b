//! The runtime's one event thread, which must not wait for a window.
//!
//! Queues wait for this thread to run callbacks, and a window waits for the queues. But this is
//! where HIP drops its last reference to memory or code that the program has already freed. So
//! such calls return at once, and a thread of ours makes them, in order.

use super::abi::*;
use super::api::call;
use super::runtime;
use super::wait::Deadline;
use crate::per_process::PerProcess;
use crate::process;
use parking_lot::Mutex;
use rangereplay_engine::{background, in_callback};
use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

/// Once profiling has ended no window opens, so the calls that are left take no longer than this.
const AT_EXIT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Backlog {
    calls: VecDeque<Box<dyn FnOnce() -> hsa_status_t + Send>>,
    /// Whether our thread is making them. It ends when none is left.
    is_served: bool,
}

static BACKLOG: PerProcess<Mutex<Backlog>> = PerProcess::new();

thread_local!(static IS_EVENT_THREAD: Cell<bool> = const { Cell::new(false) });

/// Marks the thread, before it runs any handler that is registered later.
pub fn find() {
    extern "C" fn mark(_: *mut c_void) {
        IS_EVENT_THREAD.set(true);
    }
    // SAFETY: the function takes no data, and this library is never unloaded.
    unsafe { call!(amd.hsa_amd_async_function_fn(Some(mark), ptr::null_mut())) };
}

/// Makes a hooked call that gives something back to the runtime: now, or later if this is the
/// event thread. Its status is then lost, so `is_valid` must vouch for its arguments.
pub fn giving_back(
    is_valid: impl FnOnce(&runtime::Runtime) -> bool,
    hooked_call: impl FnOnce() -> hsa_status_t + Send + 'static,
) -> hsa_status_t {
    if IS_EVENT_THREAD.get() && runtime::hook(is_valid) == Some(true) {
        let mut backlog = BACKLOG.get().lock();
        if backlog.is_served || background::spawn(serve).is_ok() {
            backlog.is_served = true;
            backlog.calls.push_back(Box::new(hooked_call));
            return HSA_STATUS_SUCCESS;
        }
    }
    hooked_call()
}

fn serve() {
    let next = || {
        let mut backlog = BACKLOG.get().lock();
        backlog.is_served = !backlog.calls.is_empty();
        backlog.calls.pop_front()
    };
    std::iter::from_fn(next).for_each(|call| _ = call());
}

/// Makes a call after those that are left, which the event thread does not wait for.
pub fn in_order(hooked_call: impl FnOnce() -> hsa_status_t + Send + 'static) -> hsa_status_t {
    if !IS_EVENT_THREAD.get() {
        await_backlog();
    }
    giving_back(|_| has_backlog(), hooked_call)
}

fn has_backlog() -> bool {
    BACKLOG.peek().is_some_and(|backlog| backlog.lock().is_served)
}

/// For a call that may need what was given back. Hold no ticket.
pub fn await_backlog() {
    // The backlog may be waiting for the window that a tool's callback runs in.
    if has_backlog() && !in_callback() {
        // If this is the event thread, a drain that waits for it has to time out first.
        let limit = process::engine().map_or(AT_EXIT, |engine| engine.settings().wait_limit * 3);
        let _ = Deadline::after(limit).wait(|| !has_backlog());
    }
}

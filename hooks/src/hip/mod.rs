//! What we know of HIP, above the HSA calls and packets that it is seen by.
//!
//! Nothing here decides whether work is seen: `dlsym` and `hipGetProcAddress` go round our exports.

mod blit;
mod graphs;
mod listing;
pub mod table;

pub use blit::{Blit, GRID_SYNC_BYTES, PATTERN_BYTES, decode_copy};
pub use graphs::is_own_callback;
pub use listing::{is_being_asked, lists};

use crate::interpose::is_within;
use crate::{signals, stack};
use rangereplay_engine::reason::{Cause, Reason};
use std::cell::Cell;

pub const LIBRARY: &str = "libamdhip64";

thread_local! {
    static CURRENT_CALL: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// The HIP call that this thread is in, if it came through one of our exports.
pub fn current_call() -> Option<&'static str> {
    CURRENT_CALL.get()
}

/// Whether this thread is in any HIP call, and so may hold HIP's locks. It allocates nothing.
pub fn is_on_stack() -> bool {
    stack::any(|frame| is_within(frame.address, &[LIBRARY]))
}

/// For when HIP starts. A first look-up takes the loader's lock, which a library's constructor may
/// later hold while it waits for the thread that calls.
pub fn find_functions() {
    table::find_functions();
    graphs::find_functions();
    listing::find_functions();
}

/// A reason that names the HIP call if it is known, and otherwise what was seen of it.
pub fn reason(cause: Cause, seen: &str) -> Reason {
    Reason::new(cause, current_call().unwrap_or(seen))
}

fn within<R>(call: &'static str, theirs: impl FnOnce() -> R) -> R {
    let outer = CURRENT_CALL.replace(Some(call));
    let result = theirs();
    CURRENT_CALL.set(outer);
    signals::deliver_after_hip();
    result
}

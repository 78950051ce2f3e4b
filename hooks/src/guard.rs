//! Keeps our own calls to a runtime out of our hooks, and our panics out of the program.

use crate::signals;
use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running our code, so that a hook must pass its call straight through.
#[inline]
pub fn is_inside() -> bool {
    INSIDE.get()
}

/// Puts this thread's mark back when dropped.
struct Mark(bool);

impl Drop for Mark {
    #[inline]
    fn drop(&mut self) {
        INSIDE.set(self.0);
        if !self.0 {
            signals::deliver_kept();
        }
    }
}

/// Runs `ours` unseen by the hooks, whether or not this thread was inside already.
#[inline]
pub fn inside<R>(ours: impl FnOnce() -> R) -> R {
    let _mark = Mark(INSIDE.replace(true));
    ours()
}

/// Runs the program's code, such as a tool's callback, with the hooks watching again.
pub fn outside<R>(theirs: impl FnOnce() -> R) -> R {
    let _mark = Mark(INSIDE.replace(false));
    theirs()
}

/// As [`inside`], and gives a panic's message as the error.
#[inline]
pub fn contain<R>(ours: impl FnOnce() -> R) -> Result<R, String> {
    inside(|| catch_unwind(AssertUnwindSafe(ours))).map_err(|panic| message(&*panic))
}

#[cold]
fn message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("a panic with no message").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_out_is_watched_and_returns_inside() {
        inside(|| {
            outside(|| assert!(!is_inside()));
            assert!(is_inside());
        });
        assert!(!is_inside());
    }

    #[test]
    fn a_panic_becomes_its_message_and_leaves_no_mark() {
        let pass = 3;
        assert_eq!(contain::<()>(|| outside(|| panic!("pass {pass}"))), Err("pass 3".into()));
        assert!(!is_inside());
    }
}

//! Walks this thread's stack. Unlike the C library's `backtrace`, it loads nothing and allocates
//! nothing, so it serves in a signal handler and beside a library's constructor.

use std::ffi::{c_int, c_void};

pub struct Frame {
    /// Where it will go on. That may lie just past the end of its function.
    pub address: u64,
    /// Whether a signal stopped it, and not a call of its own.
    pub is_interrupted: bool,
}

type Visit<'a> = &'a mut dyn FnMut(Frame) -> bool;

unsafe extern "C" {
    fn _Unwind_Backtrace(each: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, interrupted: *mut c_int) -> usize;
}

/// Innermost first, until one passes.
pub fn any(mut test: impl FnMut(Frame) -> bool) -> bool {
    unsafe extern "C" fn each(frame: *mut c_void, visit: *mut c_void) -> c_int {
        const STOP: c_int = 4;
        let mut interrupted = 0;
        // SAFETY: the unwinder passes a live frame, and our own pointer.
        let stops = unsafe {
            let address = _Unwind_GetIPInfo(frame, &raw mut interrupted) as u64;
            (*visit.cast::<Visit>())(Frame { address, is_interrupted: interrupted != 0 })
        };
        if stops { STOP } else { 0 }
    }

    let mut found = false;
    let mut visit: Visit = &mut |frame| {
        found = test(frame);
        found
    };
    // SAFETY: `visit` outlives the walk, which only reads the stack, and has the type that `each` expects.
    unsafe { _Unwind_Backtrace(each, (&raw mut visit).cast()) };
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    #[test]
    fn a_signal_marks_the_frame_that_it_interrupted() {
        static SEEN: AtomicBool = AtomicBool::new(false);
        extern "C" fn handler(_: c_int) {
            SEEN.store(any(|frame| frame.is_interrupted), SeqCst);
        }
        assert!(!any(|frame| frame.is_interrupted));
        // SAFETY: no other test uses this signal.
        unsafe {
            libc::signal(libc::SIGWINCH, handler as *const () as usize);
            libc::raise(libc::SIGWINCH);
        }
        assert!(SEEN.load(SeqCst));
    }
}

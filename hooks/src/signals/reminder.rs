//! A timer that interrupts this thread again in a moment. All of it is safe in a signal handler.

use libc::{SYS_timer_create, SYS_timer_delete, SYS_timer_settime, syscall};
use std::ffi::c_int;
use std::{mem, ptr};

const DELAY_NS: i64 = 50_000;

/// The kernel's id for the timer. The C library's own timer calls may allocate.
pub struct Reminder(c_int);

impl Reminder {
    /// `None` if the process may have no more timers.
    pub fn set(signal: c_int) -> Option<Self> {
        let mut timer: c_int = 0;
        // SAFETY: zeros are valid for both structures, and the pointers are to locals.
        unsafe {
            let (mut event, mut time): (libc::sigevent, libc::itimerspec) = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
            event.sigev_notify_thread_id = nix::unistd::gettid().as_raw();
            time.it_value.tv_nsec = DELAY_NS;
            (syscall(SYS_timer_create, libc::CLOCK_MONOTONIC, &raw const event, &raw mut timer) == 0).then(|| {
                syscall(SYS_timer_settime, timer, 0, &raw const time, ptr::null::<libc::itimerspec>());
                Self(timer)
            })
        }
    }
}

impl Drop for Reminder {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { syscall(SYS_timer_delete, self.0) };
    }
}

//! Threads that the program cannot disturb.
//!
//! They block every signal. They are plain POSIX threads, because those of `std` take the dynamic
//! loader's lock as they start, and a library's constructor may hold it while it waits for a kernel.

use std::ffi::{CStr, c_void};
use std::ptr;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};

pub struct Thread(libc::pthread_t);

impl Thread {
    /// A panic in `body` aborts the process, which would otherwise wait for its work forever.
    pub fn spawn<F: FnOnce() + Send + 'static>(name: &CStr, body: F) -> Result<Self, Errno> {
        extern "C" fn start<F: FnOnce()>(body: *mut c_void) -> *mut c_void {
            // SAFETY: `spawn` gave this box to this thread alone.
            (unsafe { Box::from_raw(body.cast::<F>()) })();
            ptr::null_mut()
        }

        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let (body, mut thread) = (Box::into_raw(Box::new(body)), 0);
        // SAFETY: the box goes to the new thread, or is taken back if there is none.
        let result = unsafe {
            match libc::pthread_create(&raw mut thread, ptr::null(), start::<F>, body.cast()) {
                0 => {
                    libc::pthread_setname_np(thread, name.as_ptr());
                    Ok(Self(thread))
                }
                error => {
                    drop(Box::from_raw(body));
                    Err(Errno::from_raw(error))
                }
            }
        };
        mask.thread_set_mask()?;
        result
    }

    pub fn join(self) {
        // SAFETY: the thread is joinable, and this consumes its only handle.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::signal::Signal;

    use super::*;

    #[test]
    fn the_new_thread_blocks_signals_and_its_creator_still_takes_them() {
        let blocks = || SigSet::thread_get_mask().unwrap().contains(Signal::SIGUSR1);
        let (sender, receiver) = std::sync::mpsc::channel();
        Thread::spawn(c"test", move || sender.send(blocks()).unwrap()).unwrap().join();
        assert_eq!((receiver.try_recv(), blocks()), (Ok(true), false));
    }
}

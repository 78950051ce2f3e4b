//! The libc and libdrm functions that this library stands in front of.
//!
//! These run in every process that inherits `LD_PRELOAD`, at any time. A call that is not for the
//! GPU takes no lock, allocates nothing, and goes on to the real function.

/// Defines exports. A body gives `Some(result)`, or `None` to hand the call to the next library.
/// `else` is the result if there is no such library.
macro_rules! interpose {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block else $missing:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
            static NEXT: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());

            let answer = || -> Option<$result> { $body };
            if let Some(result) = answer() {
                return result;
            }
            let mut next = NEXT.load(Relaxed);
            if next.is_null() {
                // SAFETY: the name ends in a NUL.
                next = unsafe { libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()) };
                NEXT.store(next, Relaxed);
            }
            if next.is_null() {
                return $missing;
            }
            // SAFETY: it is the function that the caller meant to call, with the same arguments.
            unsafe {
                std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C" fn($($type),*) -> $result>(next)($($argument),*)
            }
        }
    )*};
}

mod drm;
mod files;

fn error_number(error: &std::io::Error) -> std::ffi::c_int {
    error.raw_os_error().unwrap_or(libc::EINVAL)
}

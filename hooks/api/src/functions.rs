//! The library's functions, as found in this process. The library checks its exports against these.

use crate::abi::{ContextId, CounterCallback, RangeCallback, Status, TraceCallback};
use std::ffi::{CString, c_char, c_void};

macro_rules! functions {
    ($($name:ident: $signature:ty,)*) => {
        pub struct Functions {
            $(pub $name: $signature,)*
        }

        impl Functions {
            pub(crate) fn find() -> Option<Self> {
                // SAFETY: each symbol has the signature that is listed for it.
                Some(unsafe {
                    Self { $($name: std::mem::transmute::<*mut c_void, $signature>(lookup(stringify!($name))?),)* }
                })
            }
        }
    };
}

functions! {
    begin: unsafe extern "C" fn(u64, *const c_char) -> Status,
    end: extern "C" fn() -> Status,
    subscribe: unsafe extern "C" fn(RangeCallback, *mut c_void, *mut ContextId) -> Status,
    create_counter_context:
        unsafe extern "C" fn(*const *const c_char, u64, CounterCallback, *mut c_void, *mut ContextId) -> Status,
    create_trace_context: unsafe extern "C" fn(TraceCallback, *mut c_void, *mut ContextId) -> Status,
    start_context: extern "C" fn(ContextId) -> Status,
    stop_context: extern "C" fn(ContextId) -> Status,
    context_is_started: unsafe extern "C" fn(ContextId, *mut bool) -> Status,
}

fn lookup(name: &str) -> Option<*mut c_void> {
    let symbol = CString::new(format!("rangereplay_{name}")).ok()?;
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) };
    (!address.is_null()).then_some(address)
}

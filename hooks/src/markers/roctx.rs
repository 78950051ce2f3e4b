//! ROCTx, and HIP's profiler switch. Each call also goes on to the real library, for other tools,
//! and the program gets that library's answer.

use super::{Family, Key, ThreadKey, close, open, profiler_start, profiler_stop, text, unique_id};
use crate::interpose::{Next, symbol};
use std::cell::Cell;
use std::ffi::{c_char, c_int};

const ROCTX: &[&str] = &["librocprofiler-sdk-roctx", "libroctx64"];
const HIP: &[&str] = &["libamdhip64"];

/// What HIP itself answers to its profiler switch.
const HIP_ERROR_NOT_SUPPORTED: c_int = 801;

/// The real function's result, if it is loaded.
macro_rules! forward {
    ($libraries:expr, $name:ident($($argument:ident: $kind:ty),*) -> $result:ty) => {{
        // SAFETY: each use repeats the signature of the export that it stands in.
        static NEXT: Next<unsafe extern "C" fn($($kind),*) -> $result> = unsafe { Next::new(symbol!($name), $libraries) };
        // SAFETY: the caller's own arguments.
        NEXT.get().map(|real| unsafe { real($($argument),*) })
    }};
}

thread_local! {
    /// For a program that found these functions with no ROCTx loaded.
    static DEPTH: Cell<c_int> = const { Cell::new(0) };
}

fn stack() -> Key {
    Key::Stack(Family::Roctx, ThreadKey::current())
}

/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangePushA(name: *const c_char) -> c_int {
    let level = forward!(ROCTX, roctxRangePushA(name: *const c_char) -> c_int);
    // SAFETY: the caller's promise.
    open(stack(), || unsafe { text(name) });
    level.unwrap_or(DEPTH.replace(DEPTH.get().saturating_add(1)))
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePop() -> c_int {
    close(stack());
    let level = DEPTH.get() - 1;
    DEPTH.set(level.max(0));
    forward!(ROCTX, roctxRangePop() -> c_int).unwrap_or(level)
}

/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangeStartA(name: *const c_char) -> u64 {
    // An id of ours stays clear of those of a library that is loaded later.
    let id = forward!(ROCTX, roctxRangeStartA(name: *const c_char) -> u64).unwrap_or_else(|| (1 << 48) + unique_id());
    // SAFETY: the caller's promise.
    open(Key::Id(Family::Roctx, id), || unsafe { text(name) });
    id
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(id: u64) {
    close(Key::Id(Family::Roctx, id));
    forward!(ROCTX, roctxRangeStop(id: u64) -> ());
}

/// A range holds the work of every thread, so `thread` is only passed on.
#[unsafe(no_mangle)]
extern "C" fn roctxProfilerResume(thread: u64) -> c_int {
    let status = forward!(ROCTX, roctxProfilerResume(thread: u64) -> c_int);
    profiler_start("roctxProfilerResume");
    status.unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn roctxProfilerPause(thread: u64) -> c_int {
    profiler_stop();
    forward!(ROCTX, roctxProfilerPause(thread: u64) -> c_int).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn hipProfilerStart() -> c_int {
    let status = forward!(HIP, hipProfilerStart() -> c_int);
    profiler_start("hipProfilerStart");
    status.unwrap_or(HIP_ERROR_NOT_SUPPORTED)
}

#[unsafe(no_mangle)]
extern "C" fn hipProfilerStop() -> c_int {
    profiler_stop();
    forward!(HIP, hipProfilerStop() -> c_int).unwrap_or(HIP_ERROR_NOT_SUPPORTED)
}

//! The markers by which a program names its ranges, and which of them are open.
//!
//! Each family pairs its own ends, so one family's stray end cannot close another's range. An end
//! with no beginning does nothing. A forked child starts with no range open.

mod nvtx;
mod roctx;

use crate::per_process::PerProcess;
use crate::process;
use parking_lot::Mutex;
use rangereplay_engine::engine::Engine;
use rangereplay_engine::results::RangeId;
use std::borrow::Cow;
use std::cell::Cell;
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Where a range waits for its end.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// Pushed and popped on one thread.
    Stack(Family, ThreadKey),
    /// Started and stopped by id, from any thread.
    Id(Family, u64),
    /// Between a profiler's start and stop, or resume and pause.
    Profiler,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    Roctx,
    /// With the address of its domain.
    Nvtx(usize),
    /// `rangereplay_begin`.
    Api,
    /// `rocprofiler_range_replay_begin`.
    Rocprofiler,
}

/// Unlike a thread's id, it is never used again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ThreadKey(u64);

impl ThreadKey {
    pub(crate) fn current() -> Self {
        thread_local! {
            static KEY: Cell<u64> = const { Cell::new(0) };
        }
        if KEY.get() == 0 {
            KEY.set(unique_id());
        }
        Self(KEY.get())
    }
}

/// Never 0.
fn unique_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

#[derive(Default)]
struct Open {
    /// Innermost last. `None` holds the place of a range that the engine did not select.
    ranges: Mutex<HashMap<Key, Vec<Option<RangeId>>>>,
    profiling: AtomicBool,
}

static OPEN: PerProcess<Open> = PerProcess::new();

/// Opens a range. `name` is asked for only if we are profiling.
fn open<'a>(key: Key, name: impl FnOnce() -> Cow<'a, str>) {
    process::hook(|engine| open_in(engine, key, &name()));
}

fn close(key: Key) {
    process::hook(|engine| close_in(engine, key));
}

/// Opens the profiler's range, unless it is open already. It may be called from inside a hook.
pub fn profiler_start(name: &str) {
    process::with_engine(|engine| {
        if !OPEN.get().profiling.swap(true, Relaxed) {
            open_in(engine, Key::Profiler, name);
        }
    });
}

pub fn profiler_stop() {
    process::with_engine(|engine| OPEN.get().profiling.swap(false, Relaxed) && close_in(engine, Key::Profiler));
}

pub(crate) fn open_in(engine: &Engine, key: Key, name: &str) {
    let range = engine.begin_range(name, None);
    OPEN.get().ranges.lock().entry(key).or_default().push(range);
}

/// Ends the newest range of `key`, and waits for its replay. False if there is none.
pub(crate) fn close_in(engine: &Engine, key: Key) -> bool {
    let Some(range) = take_newest(key) else { return false };
    if let Some(id) = range {
        engine.end_range(id);
    }
    true
}

pub(crate) fn is_open(key: Key) -> bool {
    OPEN.get().ranges.lock().contains_key(&key)
}

fn take_newest(key: Key) -> Option<Option<RangeId>> {
    let mut ranges = OPEN.get().ranges.lock();
    let Entry::Occupied(mut stack) = ranges.entry(key) else { return None };
    let range = stack.get_mut().pop();
    if stack.get().is_empty() {
        stack.remove();
    }
    range
}

/// # Safety
/// `name` is null or a C string that lives for `'a`.
pub(crate) unsafe fn text<'a>(name: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller's promise.
    if name.is_null() { "".into() } else { unsafe { CStr::from_ptr(name) }.to_string_lossy() }
}

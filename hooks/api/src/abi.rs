//! The types of the C interface. `rangereplay.h` is generated from them, comments included.

use std::ffi::{c_char, c_int, c_void};

/// The result of a call. Each has the number of its like in `rocprofiler_status_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Status {
    Success = 0,
    /// The process was not started by the rangereplay command, or is no longer profiled.
    Unavailable = 1,
    ContextNotFound = 2,
    /// The call is not allowed in this callback, or outside one.
    ContextError = 9,
    ContextNotStarted = 11,
    AlreadySubscribed = 14,
    InvalidArgument = 18,
    TooManyContexts = 28,
}

/// A subscription, a set of counters or a kernel trace. It lasts as long as the process.
pub type ContextId = u64;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Once, inside the call that begins the range.
    Config = 1,
    /// Around each pass from 1 on.
    Pass = 2,
    /// Once, when the range has ended, whatever became of it.
    Close = 3,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Enter = 1,
    Exit = 2,
}

/// What became of a range. The first three have rocprofiler's numbers.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every dispatch was replayed.
    Replayed = 0,
    NoDispatch = 1,
    /// The tool opted out.
    NoPassCount = 2,
    /// Some dispatches were replayed, and the others ran once.
    Partial = 100,
    /// Every dispatch ran once.
    Declined = 101,
}

/// How many passes there are, the program's own run included. 1 opts out, and 0 is open-ended.
pub type PassCountCallback = Option<unsafe extern "C" fn(range_id: u64, user_data: *mut c_void) -> u64>;

/// Asked after each pass from 1 on. 0 stops.
pub type ContinueCallback =
    Option<unsafe extern "C" fn(range_id: u64, current_pass: u64, total_passes: u64, user_data: *mut c_void) -> c_int>;

/// Starts or stops a context for the rest of this replay. Valid only inside PASS enter.
pub type Toggle = Option<extern "C" fn(context: ContextId) -> Status>;

/// What a subscriber is told. Its strings are valid until the callback returns.
#[repr(C)]
pub struct RangeData {
    /// The size of this struct, which later versions only add to.
    pub size: u64,
    /// As given when the range began.
    pub range_id: u64,
    /// Set by the tool at CONFIG enter. Left null, it opts out.
    pub pass_count_cb: PassCountCallback,
    /// Set by the tool at CONFIG enter, if it wants it.
    pub replay_continue_cb: ContinueCallback,
    /// At PASS: from 1.
    pub current_pass: u64,
    /// From CONFIG exit on: 0 if open-ended.
    pub total_passes: u64,
    pub replay_local_start_context_cb: Toggle,
    pub replay_local_stop_context_cb: Toggle,
    /// At PASS: the agent that replays. At CLOSE: the last that did, or 0.
    pub agent_id: u64,
    /// At PASS: those of this segment. At CLOSE: those of the whole range.
    pub dispatch_count: u64,
    /// At CLOSE.
    pub status: Outcome,
    /// At CLOSE: the allocations that some pass left different from the program's own run.
    pub divergence_count: u64,
    /// Set by the tool at CONFIG enter, and given to every later callback of the range.
    pub user_data: *mut c_void,
    pub name: *const c_char,
    /// At CLOSE: why the range was split or some of it ran once. Otherwise empty.
    pub reason: *const c_char,
    /// At PASS: the segment of the range, from 0. At CLOSE: how many had passes.
    pub segment: u64,
}

/// One execution of one dispatch. Its strings are valid until the callback returns.
#[repr(C)]
pub struct DispatchRecord {
    /// The size of this struct, which later versions only add to.
    pub size: u64,
    pub range_id: u64,
    pub agent_id: u64,
    /// From 1, and the same in every pass.
    pub dispatch_id: u64,
    /// From 0.
    pub pass: u64,
    /// Demangled.
    pub kernel_name: *const c_char,
    /// In work-items.
    pub grid: [u64; 3],
    pub workgroup: [u32; 3],
}

pub type RangeCallback =
    Option<unsafe extern "C" fn(operation: Operation, phase: Phase, range: *mut RangeData, tool_data: *mut c_void)>;

/// One counter of one dispatch in one pass, summed over its dimensions.
pub type CounterCallback = Option<
    unsafe extern "C" fn(dispatch: *const DispatchRecord, counter: *const c_char, value: f64, tool_data: *mut c_void),
>;

/// One dispatch in one pass, in nanoseconds of `CLOCK_BOOTTIME`.
pub type TraceCallback =
    Option<unsafe extern "C" fn(dispatch: *const DispatchRecord, start: u64, end: u64, tool_data: *mut c_void)>;

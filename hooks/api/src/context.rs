//! Contexts: the things that a tool starts and stops.

use crate::abi::{ContextId, DispatchRecord, Status};
use crate::{Result, c_string, check, library, text};
use std::ffi::{c_char, c_void};

/// A subscription, a set of counters or a kernel trace. It is made stopped, and is never destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context(pub(crate) ContextId);

/// One execution of one dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dispatch<'a> {
    pub range_id: u64,
    pub agent_id: u64,
    /// From 1, and the same in every pass.
    pub id: u64,
    /// From 0.
    pub pass: u64,
    pub kernel: &'a str,
    /// In work-items.
    pub grid: [u64; 3],
    pub workgroup: [u32; 3],
}

impl Context {
    /// `record` gets each counter's name and value, for each dispatch of each pass.
    pub fn counters<F: Fn(&Dispatch, &str, f64) + Send + Sync + 'static>(names: &[&str], record: F) -> Result<Self> {
        unsafe extern "C" fn call<F: Fn(&Dispatch, &str, f64)>(
            dispatch: *const DispatchRecord,
            counter: *const c_char,
            value: f64,
            record: *mut c_void,
        ) {
            // SAFETY: the library gives a valid record and name, and the pointer that it was given.
            unsafe { (*record.cast::<F>())(&Dispatch::new(&*dispatch), text(counter), value) }
        }

        let create = library()?.create_counter_context;
        let names = names.iter().map(|name| c_string(name)).collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the names outlive the call, and `call` takes the data for an `F`, which it is.
        Self::create(record, |data, id| unsafe {
            create(pointers.as_ptr(), names.len() as u64, Some(call::<F>), data, id)
        })
    }

    /// `record` gets the start and end of each dispatch of each pass, in nanoseconds of `CLOCK_BOOTTIME`.
    pub fn trace<F: Fn(&Dispatch, u64, u64) + Send + Sync + 'static>(record: F) -> Result<Self> {
        unsafe extern "C" fn call<F: Fn(&Dispatch, u64, u64)>(
            dispatch: *const DispatchRecord,
            start: u64,
            end: u64,
            record: *mut c_void,
        ) {
            // SAFETY: the library gives a valid record, and the pointer that it was given.
            unsafe { (*record.cast::<F>())(&Dispatch::new(&*dispatch), start, end) }
        }

        let create = library()?.create_trace_context;
        // SAFETY: `call` takes the data for an `F`, which it is.
        Self::create(record, |data, id| unsafe { create(Some(call::<F>), data, id) })
    }

    pub fn start(self) -> Result<Self> {
        check((library()?.start_context)(self.0)).map(|()| self)
    }

    pub fn stop(self) -> Result<Self> {
        check((library()?.stop_context)(self.0)).map(|()| self)
    }

    /// Its global state, which a [`crate::Pass`] never changes.
    pub fn is_started(self) -> Result<bool> {
        let mut started = false;
        // SAFETY: the pointer is to a local.
        check(unsafe { (library()?.context_is_started)(self.0, &raw mut started) }).map(|()| started)
    }

    /// Gives `data` to the library for good, if `create` succeeds.
    pub(crate) fn create<T>(data: T, create: impl FnOnce(*mut c_void, *mut ContextId) -> Status) -> Result<Self> {
        let (data, mut id) = (Box::into_raw(Box::new(data)), 0);
        // SAFETY: the library keeps nothing of a call that fails.
        check(create(data.cast(), &raw mut id)).inspect_err(|_| drop(unsafe { Box::from_raw(data) }))?;
        Ok(Self(id))
    }
}

impl<'a> Dispatch<'a> {
    /// # Safety
    /// The record is the library's.
    unsafe fn new(record: &'a DispatchRecord) -> Self {
        Self {
            range_id: record.range_id,
            agent_id: record.agent_id,
            id: record.dispatch_id,
            pass: record.pass,
            // SAFETY: the name lives as long as its record.
            kernel: unsafe { text(record.kernel_name) },
            grid: record.grid,
            workgroup: record.workgroup,
        }
    }
}

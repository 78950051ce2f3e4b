//! The subscriber, which decides how often each range is replayed.

use crate::abi::{Operation, Outcome, Phase, RangeData, Toggle};
use crate::{Context, Error, Result, check, library, text};
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;

/// Its methods may be called on any of the program's threads, and on several at once.
pub trait Tool: Send + Sync + Sized + 'static {
    /// Called as a range begins.
    fn configure(&self, range_id: u64) -> Passes;

    /// Called before each pass from 1 on.
    fn before_pass(&self, _pass: &Pass) {}

    /// Called once the records of a pass from 1 on have arrived. `false` makes it the last.
    fn after_pass(&self, _range_id: u64, _pass: u64) -> bool {
        true
    }

    /// Called once for each range, whatever became of it.
    fn close(&self, _summary: &Summary) {}

    /// Makes this the process's one tool. Ranges can begin once the context is started.
    fn subscribe(self) -> Result<Context> {
        let subscribe = library()?.subscribe;
        // SAFETY: `on_range` takes the data for a `Self`, which it is.
        Context::create(self, |data, id| unsafe { subscribe(Some(on_range::<Self>), data, id) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passes {
    /// At most this many, counting the program's own run. Fewer than 2 opts out.
    UpTo(u64),
    /// Until [`Tool::after_pass`] says to stop.
    OpenEnded,
}

/// A pass that is about to run.
#[derive(Debug)]
pub struct Pass {
    pub range_id: u64,
    pub agent_id: u64,
    /// The segment of the range, from 0. Each has its own passes.
    pub segment: u64,
    /// From 1.
    pub number: u64,
    pub dispatches: u64,
    start: Toggle,
    stop: Toggle,
    /// The toggles work on the callback's thread only.
    thread: PhantomData<*const ()>,
}

impl Pass {
    /// Undoes [`Pass::stop`]. It cannot start a context that is stopped globally.
    pub fn start(&self, context: Context) -> Result<()> {
        check(self.start.ok_or(Error::InCallback)?(context.0))
    }

    /// Leaves the context out of this pass and the later ones of this replay.
    pub fn stop(&self, context: Context) -> Result<()> {
        check(self.stop.ok_or(Error::InCallback)?(context.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary<'a> {
    pub range_id: u64,
    pub name: &'a str,
    pub outcome: Outcome,
    /// Why the range was split or some of it ran once. Otherwise empty.
    pub reason: &'a str,
    pub dispatches: u64,
    /// The allocations that some pass left different from the program's own run.
    pub divergences: u64,
}

unsafe extern "C" fn on_range<T: Tool>(operation: Operation, phase: Phase, range: *mut RangeData, tool: *mut c_void) {
    // SAFETY: the library gives its own data for the call, and the pointer that it was given.
    let (range, this) = unsafe { (&mut *range, &*tool.cast::<T>()) };
    match (operation, phase) {
        (Operation::Config, Phase::Enter) => {
            range.user_data = tool;
            range.pass_count_cb = Some(pass_count::<T>);
            range.replay_continue_cb = Some(should_continue::<T>);
        }
        (Operation::Pass, Phase::Enter) => this.before_pass(&Pass {
            range_id: range.range_id,
            agent_id: range.agent_id,
            segment: range.segment,
            number: range.current_pass,
            dispatches: range.dispatch_count,
            start: range.replay_local_start_context_cb,
            stop: range.replay_local_stop_context_cb,
            thread: PhantomData,
        }),
        (Operation::Close, Phase::Enter) => {
            // SAFETY: both strings live until this callback returns.
            let (name, reason) = unsafe { (text(range.name), text(range.reason)) };
            this.close(&Summary {
                range_id: range.range_id,
                name,
                outcome: range.status,
                reason,
                dispatches: range.dispatch_count,
                divergences: range.divergence_count,
            });
        }
        (_, Phase::Exit) => {}
    }
}

unsafe extern "C" fn pass_count<T: Tool>(range_id: u64, tool: *mut c_void) -> u64 {
    // SAFETY: `on_range` set the user data to the tool.
    match unsafe { &*tool.cast::<T>() }.configure(range_id) {
        Passes::UpTo(count) => count.max(1),
        Passes::OpenEnded => 0,
    }
}

unsafe extern "C" fn should_continue<T: Tool>(range_id: u64, pass: u64, _total: u64, tool: *mut c_void) -> c_int {
    // SAFETY: `on_range` set the user data to the tool.
    unsafe { &*tool.cast::<T>() }.after_pass(range_id, pass).into()
}

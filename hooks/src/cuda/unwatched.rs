//! A short path for the calls that programs make by the thousand, while nobody is watching.
//!
//! Their rows in the table would then do nothing but hold the gate. The program runs so much between
//! two calls that a path costs what its cache lines and pages do, so this one goes round the table.

use super::abi::cupti::*;
use super::abi::*;
use super::code;
use super::devices::{self, Device};
use crate::{guard, process};
use rangereplay_engine::gate::Pass;
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;

thread_local! {
    /// Between a call's two callbacks. It has no destructor, so that it outlives exit handlers.
    static HELD: Cell<ManuallyDrop<Option<Pass<'static>>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

/// The stream that a call submits to, and the kernel that it launches.
pub type Submission = (CUstream, Option<CUfunction>);

/// Its argument must point to the parameters of its call.
type Reader = unsafe fn(*const c_void) -> Option<Submission>;

macro_rules! common_calls {
    ($($($id:ident)|+ => |$p:ident: $parameters:ty| $submission:expr,)*) => {
        /// `None` for a call that has no short path.
        #[inline]
        #[allow(non_upper_case_globals, reason = "they are the driver's names")]
        pub fn reader(id: CUpti_CallbackId) -> Option<Reader> {
            match id {
                $($($id)|+ => Some(|parameters| {
                    // SAFETY: the caller's promise. Where calls share a line, the fields that it reads lie alike.
                    unsafe { parameters.cast::<$parameters>().as_ref().and_then(|$p| $submission) }
                }),)*
                _ => None,
            }
        }
    };
}

common_calls! {
    CBID_cuLaunchKernel | CBID_cuLaunchKernel_ptsz => |p: cuLaunchKernel_params| Some((p.hStream, Some(p.f))),
    CBID_cuLaunchKernelEx | CBID_cuLaunchKernelEx_ptsz =>
        |p: cuLaunchKernelEx_params| Some((p.config.as_ref()?.hStream, Some(p.f))),
    CBID_cuMemcpyHtoDAsync_v2 | CBID_cuMemcpyDtoHAsync_v2 | CBID_cuMemcpyDtoDAsync_v2 =>
        |p: cuMemcpyDtoDAsync_v2_params| Some((p.hStream, None)),
    CBID_cuMemsetD8Async => |p: cuMemsetD8Async_params| Some((p.hStream, None)),
    CBID_cuKernelSetAttribute | CBID_cuFuncSetAttribute => |_p: c_void| None,
}

#[inline]
pub fn holds_pass() -> bool {
    let held = HELD.take();
    let holds = held.is_some();
    HELD.set(held);
    holds
}

/// Whether the call has been let through. If so, [`leave`] follows it. Hold no ticket.
#[inline]
pub fn enter(id: CUpti_CallbackId, context: CUcontext) -> bool {
    let is_plain = reader(id).is_some() && !guard::is_inside() && !process::is_passing_through();
    let device = devices::sole(context).filter(|device| is_plain && !needs_submission(device));
    // A closed gate is woken under a lock, which a signal handler's own call would want too.
    device.is_some_and(|device| {
        guard::inside(|| {
            HELD.set(ManuallyDrop::new(device.agent.enter_unwatched()));
            holds_pass()
        })
    })
}

/// Whether it may matter what the call that has just run has submitted. Another thread may have
/// begun a capture meanwhile, or a launch may have loaded its module.
#[inline]
pub fn missed_submission(context: CUcontext) -> bool {
    devices::sole(context).is_none_or(needs_submission)
}

#[inline]
fn needs_submission(device: &Device) -> bool {
    code::heap_is_called() || device.gpu.is_capturing()
}

#[inline]
pub fn leave() {
    guard::inside(|| drop(ManuallyDrop::into_inner(HELD.take())));
}

//! CUPTI's callbacks, routed to the rows of the table.

use super::abi::cupti::*;
use super::abi::{CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS, CUcontext, CUfunction, CUresult, CUstream};
use super::devices::{self, Device};
use super::libraries::{call, check_cupti, load_cupti, text};
use super::table::{self, Row};
use super::{calls, code, images, unwatched};
use crate::{guard, process};
use rangereplay_engine::agent::Ticket;
use rangereplay_engine::engine::Engine;
use rangereplay_engine::reason::Reason;
use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

/// Well above the driver's callback ids. CUPTI has no call that counts them.
const MAX_CALLBACK_ID: u32 = 2000;

pub const LEGACY_STREAM: CUstream = 1 as CUstream;
pub const PER_THREAD_STREAM: CUstream = 2 as CUstream;

struct Route {
    row: Row,
    /// In this variant of the call, the null stream is the calling thread's own.
    per_thread: bool,
}

/// By callback id.
static ROUTES: OnceLock<Vec<Option<Route>>> = OnceLock::new();

fn route(id: CUpti_CallbackId) -> Option<&'static Route> {
    ROUTES.get()?.get(id as usize)?.as_ref()
}

thread_local! {
    /// Between a call's two callbacks. It has no destructor, so that it outlives exit handlers.
    static PENDING: RefCell<ManuallyDrop<Option<Pending>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Whether this thread is between the two callbacks of a call.
#[inline]
pub fn holds_ticket() -> bool {
    unwatched::holds_pass() || PENDING.with(|pending| pending.try_borrow().map_or(true, |pending| pending.is_some()))
}

/// A driver call that is about to run.
pub struct Call {
    pub engine: &'static Engine,
    pub row: &'static Row,
    context: CUcontext,
    per_thread: bool,
}

impl Call {
    fn new(engine: &'static Engine, id: CUpti_CallbackId, context: CUcontext) -> Option<Self> {
        route(id).map(|Route { row, per_thread }| Self { engine, row, context, per_thread: *per_thread })
    }

    pub fn name(&self) -> &'static str {
        self.row.hook.name
    }

    pub fn reason(&self) -> Reason {
        self.row.hook.reason()
    }

    /// The device of the current context.
    pub fn device(&self) -> Option<&'static Device> {
        devices::of_context(self.engine, self.context)
    }

    /// A handle that means the same in our own calls as it did in the program's.
    pub fn stream(&self, given: CUstream) -> CUstream {
        match (given.is_null(), self.per_thread) {
            (false, _) => given,
            (true, false) => LEGACY_STREAM,
            (true, true) => PER_THREAD_STREAM,
        }
    }

    /// Where work on this stream runs. `None` if it does not run now, but is captured into a graph.
    pub fn target(&self, given: CUstream) -> Option<(&'static Device, CUstream)> {
        self.locate(given).filter(|&(device, stream)| !(device.gpu.is_capturing() && is_captured(stream)))
    }

    pub fn locate(&self, given: CUstream) -> Option<(&'static Device, CUstream)> {
        let stream = self.stream(given);
        let mut context = self.context;
        if stream > PER_THREAD_STREAM && (context.is_null() || devices::has_many_contexts()) {
            call!(cuStreamGetCtx(stream, &raw mut context)).ok()?;
        }
        Some((devices::of_context(self.engine, context)?, stream))
    }
}

pub fn is_captured(stream: CUstream) -> bool {
    let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
    call!(cuStreamIsCapturing(stream, &raw mut status)).is_ok() && status != CU_STREAM_CAPTURE_STATUS_NONE
}

/// What is held while the driver runs a call, and done once it has.
#[derive(Default)]
pub struct Pending {
    ticket: Ticket,
    submits_to: Option<(&'static Device, CUstream)>,
    launches: Option<CUfunction>,
    on_success: Option<Box<dyn FnOnce()>>,
    at_last: Option<Box<dyn FnOnce(bool)>>,
}

impl Pending {
    pub fn holding(ticket: Ticket) -> Self {
        Self { ticket, ..Self::default() }
    }

    pub fn submitting(ticket: Ticket, device: &'static Device, stream: CUstream) -> Self {
        Self { submits_to: Some((device, stream)), ..Self::holding(ticket) }
    }

    pub fn launching(self, function: CUfunction) -> Self {
        Self { launches: Some(function), ..self }
    }

    /// Runs with the ticket still held.
    pub fn on_success(self, action: impl FnOnce() + 'static) -> Self {
        Self { on_success: Some(Box::new(action)), ..self }
    }

    /// Runs with no ticket held, and is told whether the call succeeded.
    pub fn at_last(self, action: impl FnOnce(bool) + 'static) -> Self {
        Self { at_last: Some(Box::new(action)), ..self }
    }

    fn finish(self, succeeded: bool) {
        if succeeded {
            if let Some((device, stream)) = self.submits_to {
                note_submission(device, stream, self.launches);
            }
            self.on_success.into_iter().for_each(|action| action());
            self.ticket.commit();
        } else {
            drop(self.ticket);
        }
        self.at_last.into_iter().for_each(|action| action(succeeded));
    }
}

/// What must be known of all work, even outside any range.
fn note_submission(device: &Device, stream: CUstream, launched: Option<CUfunction>) {
    calls::capture::note_submission(device, stream);
    // Looking a kernel up notices whether it uses the heap. By now its module has been loaded.
    if let Some(function) = launched.filter(|_| code::heap_is_called()) {
        drop(device.function(function));
    }
}

/// Only the calls in the table are subscribed to: most of a framework's driver calls are queries.
/// They stay on for good. A call that began unheard could land in a window, and one that is
/// switched off while it runs gets no second callback, and so would keep its ticket.
pub fn subscribe() -> Result<(), String> {
    let cupti = load_cupti()?;
    let name_of = |id| {
        let mut name = null();
        // SAFETY: CUPTI gives a static string, or leaves the pointer null.
        unsafe {
            cupti.cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &raw mut name);
            text(name)
        }
    };
    let find = |id| {
        let name = name_of(id);
        let base = name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds"));
        Some(Route { row: table::find(base.unwrap_or(&name))?, per_thread: base.is_some() })
    };
    let routes = ROUTES.get_or_init(|| (0..MAX_CALLBACK_ID).map(find).collect());

    let mut subscriber = null_mut();
    // SAFETY: the callback has the type that CUPTI expects, and this library is never unloaded.
    check_cupti("cuptiSubscribe", unsafe { cupti.cuptiSubscribe(&raw mut subscriber, Some(on_callback), null_mut()) })?;
    let calls = (0..).zip(routes).filter(|(_, route)| route.is_some()).map(|(id, _)| (CUPTI_CB_DOMAIN_DRIVER_API, id));
    let resources = [
        CUPTI_CBID_RESOURCE_MODULE_LOADED,
        CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING,
        CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
    ];
    calls.chain(resources.map(|id| (CUPTI_CB_DOMAIN_RESOURCE, id))).try_for_each(|(domain, id)| {
        // SAFETY: the subscriber is the one that was just made.
        check_cupti("cuptiEnableCallback", unsafe { cupti.cuptiEnableCallback(1, subscriber, domain, id) })
    })
}

unsafe extern "C" fn on_callback(
    _: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: each domain has its own type of data, which is valid until the callback returns.
    unsafe {
        match domain {
            CUPTI_CB_DOMAIN_DRIVER_API => on_driver_call(id, &*data.cast()),
            CUPTI_CB_DOMAIN_RESOURCE => on_resource(id, &*data.cast()),
            _ => {}
        }
    }
}

/// What a call's first callback tells its second.
const NOTHING_HELD: u64 = 0;
const UNWATCHED: u64 = 1;
const HANDLED: u64 = 2;

/// Only the short path is in line here.
///
/// # Safety
/// For this and the functions below: `data` is CUPTI's, for the callback `id` that is in progress.
#[inline]
unsafe fn on_driver_call(id: CUpti_CallbackId, data: &CUpti_CallbackData) {
    // SAFETY: the caller's promise. CUPTI keeps this word from a call's first callback to its second.
    unsafe {
        let kept = &mut *data.correlationData;
        if data.callbackSite == CUPTI_API_ENTER {
            // The driver's calls to itself need no second ticket.
            *kept = if holds_ticket() {
                NOTHING_HELD
            } else if unwatched::enter(id, data.context) {
                UNWATCHED
            } else {
                before(id, data)
            };
        } else if *kept == UNWATCHED {
            if unwatched::missed_submission(data.context) {
                after_unwatched(id, data);
            }
            unwatched::leave();
        } else if *kept == HANDLED {
            after(data);
        }
    }
}

#[inline(never)]
unsafe fn before(id: CUpti_CallbackId, data: &CUpti_CallbackData) -> u64 {
    let handle = |engine| {
        let call = Call::new(engine, id, data.context)?;
        // SAFETY: the row was found by this callback's name, so these are its parameters.
        let pending = unsafe { (call.row.handler)(&call, data.functionParams) }?;
        PENDING.set(ManuallyDrop::new(Some(pending)));
        Some(HANDLED)
    };
    let kept = process::hook(handle);
    if kept.is_none() && !guard::is_inside() && route(id).is_some_and(|route| route.row.hook.name.contains("Launch")) {
        process::report_if_late();
    }
    kept.flatten().unwrap_or(NOTHING_HELD)
}

#[inline(never)]
unsafe fn after(data: &CUpti_CallbackData) {
    if !guard::is_inside()
        && let Some(pending) = PENDING.with_borrow_mut(|pending| pending.take())
    {
        // SAFETY: this is the call's second callback.
        process::hook(|_| pending.finish(unsafe { succeeded(data) }));
    }
}

#[cold]
unsafe fn after_unwatched(id: CUpti_CallbackId, data: &CUpti_CallbackData) {
    process::hook(|engine| {
        // SAFETY: this is the call's second callback, and the reader is the one for its parameters.
        let (stream, launched) = unsafe { unwatched::reader(id).filter(|_| succeeded(data))?(data.functionParams) }?;
        let (device, stream) = Call::new(engine, id, data.context)?.target(stream)?;
        note_submission(device, stream, launched);
        Some(())
    });
}

unsafe fn succeeded(data: &CUpti_CallbackData) -> bool {
    // SAFETY: every driver call returns a `CUresult`.
    unsafe { *data.functionReturnValue.cast::<CUresult>() == CUDA_SUCCESS }
}

#[cold]
unsafe fn on_resource(id: CUpti_CallbackId, data: &CUpti_ResourceData) {
    // Not `hook`: a module may be loaded by a call of our own, and must still be known.
    // SAFETY: the caller's promise.
    process::with_engine(|engine| unsafe { note_resource(engine, id, data) });
}

unsafe fn note_resource(engine: &Engine, id: CUpti_CallbackId, data: &CUpti_ResourceData) {
    if id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING {
        return devices::forget_context(data.context);
    }
    // SAFETY: the other callbacks that were enabled describe a module.
    let module = unsafe { &*data.resourceDescriptor.cast::<CUpti_ModuleResourceData>() };
    if id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING {
        code::forget_cubin(module.moduleId);
        images::forget(module.moduleId);
    } else if !module.pCubin.is_null() {
        // SAFETY: CUPTI lends the cubin for the length of the callback.
        let cubin = unsafe { std::slice::from_raw_parts(module.pCubin.cast(), module.cubinSize) };
        code::add_cubin(module.moduleId, cubin);
        images::add(engine, module.moduleId, cubin);
    }
}

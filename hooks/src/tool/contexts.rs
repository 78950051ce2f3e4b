//! A tool's contexts, and whether each is on: globally, and for one replay.
//!
//! The list takes no lock, so a tool that has set itself up still works in a forked child.

use super::callback::Data;
use parking_lot::Mutex;
use rangereplay_api::abi::{ContextId, DispatchRecord, Operation, Phase, RangeData, Status};
use rangereplay_engine::address::index;
use rangereplay_engine::counting::{CounterRequest, Plan};
use rangereplay_engine::gpu::{AgentId, Gpu};
use rangereplay_engine::reason::{Cause, Reason};
use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

/// The header states this limit.
const MAX_CONTEXTS: usize = 256;

static CONTEXTS: [OnceLock<Box<Context>>; MAX_CONTEXTS] = [const { OnceLock::new() }; MAX_CONTEXTS];
static LAST_ID: AtomicU64 = AtomicU64::new(0);
static SUBSCRIBED: AtomicBool = AtomicBool::new(false);

pub struct Context {
    service: Service,
    started: AtomicBool,
}

pub enum Service {
    Ranges(Subscriber),
    Counters(Counters),
    Trace(Trace),
}

#[derive(Clone, Copy)]
pub struct Subscriber {
    pub callback: unsafe extern "C" fn(Operation, Phase, *mut RangeData, *mut c_void),
    pub data: Data,
}

pub struct Trace {
    pub callback: unsafe extern "C" fn(*const DispatchRecord, u64, u64, *mut c_void),
    pub data: Data,
}

pub struct Counters {
    pub callback: unsafe extern "C" fn(*const DispatchRecord, *const c_char, f64, *mut c_void),
    pub data: Data,
    pub names: Vec<String>,
    pub plans: Mutex<HashMap<AgentId, Arc<dyn Plan>>>,
}

impl Counters {
    /// Names are judged here, because a tool sets itself up before any agent is known.
    pub fn plan(&self, gpu: &dyn Gpu) -> Result<Arc<dyn Plan>, Reason> {
        let agent = gpu.info().id;
        if let Some(plan) = self.plans.lock().get(&agent) {
            return Ok(plan.clone());
        }
        let request = CounterRequest { groups: vec![self.names.clone()], ..CounterRequest::default() };
        let plan = gpu.plan(&request).map_err(|error| Reason::new(Cause::NoCounters, error.to_string()))?;
        self.plans.lock().insert(agent, plan.clone());
        Ok(plan)
    }
}

impl Context {
    pub fn is_started(&self) -> bool {
        self.started.load(SeqCst)
    }

    pub fn set_started(&self, started: bool) {
        self.started.store(started, SeqCst);
    }
}

pub fn create(service: Service) -> Result<ContextId, Status> {
    let subscribes = matches!(service, Service::Ranges(_));
    if subscribes && SUBSCRIBED.swap(true, SeqCst) {
        return Err(Status::AlreadySubscribed);
    }
    let id = LAST_ID.fetch_add(1, SeqCst) + 1;
    let Some(slot) = CONTEXTS.get(index(id - 1)) else {
        SUBSCRIBED.fetch_and(!subscribes, SeqCst);
        return Err(Status::TooManyContexts);
    };
    slot.get_or_init(|| Box::new(Context { service, started: false.into() }));
    Ok(id)
}

pub fn find(id: ContextId) -> Result<&'static Context, Status> {
    let slot = id.checked_sub(1).and_then(|position| CONTEXTS.get(index(position)));
    slot.and_then(OnceLock::get).map(|context| &**context).ok_or(Status::ContextNotFound)
}

fn all() -> impl Iterator<Item = (usize, &'static Context)> {
    let made = CONTEXTS.iter().take(index(LAST_ID.load(SeqCst)));
    made.enumerate().filter_map(|(position, slot)| Some((position, &**slot.get()?)))
}

pub fn subscriber() -> Option<(&'static Context, Subscriber)> {
    all().find_map(|(_, context)| match context.service {
        Service::Ranges(subscriber) => Some((context, subscriber)),
        _ => None,
    })
}

/// The contexts that a tool has stopped for one replay.
#[derive(Clone, Copy)]
pub struct Toggles([bool; MAX_CONTEXTS]);

thread_local! {
    /// Set only inside PASS enter.
    static EDITING: Cell<Option<Toggles>> = const { Cell::new(None) };
}

impl Toggles {
    pub fn new() -> Self {
        Self([false; MAX_CONTEXTS])
    }

    /// The counters and traces that are on.
    pub fn services(&self) -> impl Iterator<Item = &'static Service> {
        let on = all().filter(|&(position, context)| context.is_started() && !self.0[position]);
        on.map(|(_, context)| &context.service).filter(|service| !matches!(service, Service::Ranges(_)))
    }

    /// Runs `callback`, in which [`start_locally`] and [`stop_locally`] work, and gives what they left.
    pub fn edit(self, callback: impl FnOnce()) -> Self {
        let outer = EDITING.replace(Some(self));
        callback();
        EDITING.replace(outer).unwrap_or(self)
    }
}

pub extern "C" fn start_locally(context: ContextId) -> Status {
    toggle(context, false).err().unwrap_or(Status::Success)
}

pub extern "C" fn stop_locally(context: ContextId) -> Status {
    toggle(context, true).err().unwrap_or(Status::Success)
}

fn toggle(id: ContextId, stopped: bool) -> Result<(), Status> {
    let mut toggles = EDITING.get().ok_or(Status::ContextError)?;
    let context = find(id)?;
    if matches!(context.service, Service::Ranges(_)) {
        return Err(Status::InvalidArgument);
    }
    if !stopped && !context.is_started() {
        return Err(Status::ContextNotStarted);
    }
    toggles.0[index(id - 1)] = stopped;
    EDITING.set(Some(toggles));
    Ok(())
}

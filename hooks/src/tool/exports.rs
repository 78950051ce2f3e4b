//! The functions of the C interface. `rangereplay.h` is generated from them, comments included.

use super::callback::Data;
use super::contexts::{self, Counters, Service, Subscriber, Trace};
use super::{begin, end};
use crate::markers::{Family, text};
use crate::process;
use rangereplay_api::abi::{ContextId, CounterCallback, RangeCallback, Status, TraceCallback};
use rangereplay_api::functions::Functions;
use rangereplay_engine::address::index;
use rangereplay_engine::handshake::{HANDSHAKE, Handshake};
use std::ffi::{c_char, c_void};

/// Holds the Rust interface to these signatures.
const _: Functions = Functions {
    begin: rangereplay_begin,
    end: rangereplay_end,
    subscribe: rangereplay_subscribe,
    create_counter_context: rangereplay_create_counter_context,
    create_trace_context: rangereplay_create_trace_context,
    start_context: rangereplay_start_context,
    stop_context: rangereplay_stop_context,
    context_is_started: rangereplay_context_is_started,
};

/// Begins a range on this thread. A null `name` names it by `range_id`, in decimal.
///
/// With a subscriber, ranges do not nest. With none, this is a marker like ROCTx's push.
#[unsafe(no_mangle)]
unsafe extern "C" fn rangereplay_begin(range_id: u64, name: *const c_char) -> Status {
    // SAFETY: the caller gives null or a C string.
    let name = if name.is_null() { range_id.to_string().into() } else { unsafe { text(name) } };
    begin(Family::Api, range_id, &name)
}

/// Ends this thread's newest range, and returns after its passes and its CLOSE.
///
/// A range that could not be replayed is still a success here.
#[unsafe(no_mangle)]
extern "C" fn rangereplay_end() -> Status {
    end(Family::Api)
}

/// cbindgen:ignore
#[unsafe(no_mangle)]
extern "C" fn rocprofiler_range_replay_begin(range_id: u64) -> Status {
    begin(Family::Rocprofiler, range_id, &range_id.to_string())
}

/// cbindgen:ignore
#[unsafe(no_mangle)]
extern "C" fn rocprofiler_range_replay_end() -> Status {
    end(Family::Rocprofiler)
}

/// Makes the caller this process's one subscriber. Ranges can begin once `*context` is started.
///
/// Every context is made stopped. A process can have 256.
#[unsafe(no_mangle)]
unsafe extern "C" fn rangereplay_subscribe(
    callback: RangeCallback,
    tool_data: *mut c_void,
    context: *mut ContextId,
) -> Status {
    let service = callback.map(|callback| Service::Ranges(Subscriber { callback, data: Data(tool_data) }));
    // SAFETY: the caller gives null or a place for the id.
    create(service, unsafe { context.as_mut() })
}

/// Makes a context that counts these `count` names, AMD's or NVIDIA's, in each pass.
///
/// A name that an agent lacks declines that agent's segments, and CLOSE says which.
#[unsafe(no_mangle)]
unsafe extern "C" fn rangereplay_create_counter_context(
    names: *const *const c_char,
    count: u64,
    callback: CounterCallback,
    tool_data: *mut c_void,
    context: *mut ContextId,
) -> Status {
    if names.is_null() || count == 0 {
        return Status::InvalidArgument;
    }
    // SAFETY: the caller gives `count` pointers, each null or a C string.
    let name = |position| unsafe { text(*names.add(position)) };
    let names: Vec<String> = (0..index(count)).map(name).map(String::from).collect();
    let service = callback.filter(|_| !names.iter().any(String::is_empty)).map(|callback| {
        Service::Counters(Counters { callback, data: Data(tool_data), names, plans: Default::default() })
    });
    // SAFETY: the caller gives null or a place for the id.
    create(service, unsafe { context.as_mut() })
}

/// Makes a context that times each dispatch in each pass.
#[unsafe(no_mangle)]
unsafe extern "C" fn rangereplay_create_trace_context(
    callback: TraceCallback,
    tool_data: *mut c_void,
    context: *mut ContextId,
) -> Status {
    let service = callback.map(|callback| Service::Trace(Trace { callback, data: Data(tool_data) }));
    // SAFETY: the caller gives null or a place for the id.
    create(service, unsafe { context.as_mut() })
}

/// Starts a context for the whole process.
#[unsafe(no_mangle)]
extern "C" fn rangereplay_start_context(context: ContextId) -> Status {
    status(contexts::find(context).map(|context| context.set_started(true)))
}

/// Stops a context for the whole process. A range that is open still gets its passes and its CLOSE.
#[unsafe(no_mangle)]
extern "C" fn rangereplay_stop_context(context: ContextId) -> Status {
    status(contexts::find(context).map(|context| context.set_started(false)))
}

/// Gives a context's state for the whole process, which a toggle inside a pass never changes.
#[unsafe(no_mangle)]
unsafe extern "C" fn rangereplay_context_is_started(context: ContextId, started: *mut bool) -> Status {
    if started.is_null() {
        return Status::InvalidArgument;
    }
    // SAFETY: the caller gives a place for the answer.
    status(contexts::find(context).map(|context| unsafe { started.write(context.is_started()) }))
}

/// Gives the block by which a test overlaps its work with a replay. Read its fields atomically.
#[unsafe(no_mangle)]
extern "C" fn rangereplay_get_handshake() -> *const Handshake {
    &raw const HANDSHAKE
}

fn create(service: Option<Service>, id: Option<&mut ContextId>) -> Status {
    let (Some(service), Some(id)) = (service, id) else { return Status::InvalidArgument };
    let created = process::with_engine(|_| contexts::create(service)).unwrap_or(Err(Status::Unavailable));
    status(created.map(|created| *id = created))
}

fn status(result: Result<(), Status>) -> Status {
    result.err().unwrap_or(Status::Success)
}

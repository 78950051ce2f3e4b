//! Copies and fills that the HSA runtime does itself, on engines and queues that we do not see.

use super::abi::*;
use super::api::{self, call};
use super::memory::Place;
use super::runtime::{self, Runtime};
use crate::hip;
use rangereplay_engine::address::Address;
use rangereplay_engine::gpu::AgentId;
use rangereplay_engine::operation::{Copy, Extent, Fill, Pitched, QueueId, Request, Work};
use rangereplay_engine::reason::{Cause, Reason};
use std::ffi::c_void;

/// These belong to no queue, so they are fenced on both sides.
const NO_QUEUE: QueueId = QueueId::MAX;

/// Which agents a copy concerns, and what it means for them.
pub enum Route {
    Within(AgentId, Request),
    Across(Vec<AgentId>),
}

impl Route {
    /// `acting` is the GPU that does the copy. With none, a copy within the host has no route.
    pub fn of_copy(runtime: &Runtime, copy: Copy, acting: Option<AgentId>) -> Option<Self> {
        let [from, to] = [copy.from, copy.to].map(|end| runtime.ledger.place_of_data(runtime.engine, end.start));
        let mut agents: Vec<_> = [from.agent(), to.agent(), acting].into_iter().flatten().collect();
        agents.sort_unstable();
        agents.dedup();
        let request = match (from, to) {
            (Place::Imported, _) | (_, Place::Imported) => Request::Once(Reason::new(Cause::SharedMemory, "a copy")),
            (_, Place::Host) => Request::Download(copy),
            (Place::Host, _) => Request::Upload(copy),
            _ => Request::Copy(copy),
        };
        match agents[..] {
            [] => None,
            [agent] => Some(Self::Within(agent, request)),
            _ => Some(Self::Across(agents)),
        }
    }

    fn agents(&self) -> Vec<AgentId> {
        match self {
            Self::Within(agent, _) => vec![*agent],
            Self::Across(agents) => agents.clone(),
        }
    }

    /// Makes the call, which says whether it succeeded, while holding the tickets.
    pub fn submit(self, runtime: &Runtime, call: &'static str, queue: QueueId, theirs: impl FnOnce() -> bool) {
        let call = hip::current_call().unwrap_or(call);
        match self {
            Self::Within(agent, request) => {
                let ticket = runtime.agent(agent).submit(call, || vec![Work { queue, request }]);
                if theirs() {
                    ticket.commit();
                }
            }
            Self::Across(agents) => {
                let agents: Vec<_> = agents.into_iter().map(|id| runtime.agent(id)).collect();
                let _tickets = runtime.engine.run_once(&agents, Reason::new(Cause::PeerMemory, call));
                theirs();
            }
        }
    }

    fn submit_fenced(self, runtime: &Runtime, call: &'static str, theirs: impl FnOnce() -> bool) {
        let agents = self.agents();
        let fence = || agents.iter().for_each(|&id| runtime.agent(id).fence());
        fence();
        self.submit(runtime, call, NO_QUEUE, theirs);
        fence();
    }
}

/// What the entry points for asynchronous copies have in common.
struct Asynchronous<'a> {
    call: &'static str,
    copy: Copy,
    /// The first GPU among them does the copy.
    agents: [hsa_agent_t; 2],
    after: &'a [hsa_signal_t],
    completion: hsa_signal_t,
}

impl Asynchronous<'_> {
    fn submit(self, theirs: impl Fn() -> hsa_status_t) -> hsa_status_t {
        // The runtime refuses these, or does nothing and leaves the signal as it is.
        if self.copy.extent.bytes() == 0 || self.completion.handle == 0 {
            return theirs();
        }
        runtime::around(theirs, |runtime, theirs| {
            let acting = self.agents.into_iter().find_map(|agent| runtime.node(agent)).map(|node| node.id);
            let Some(mut route) = Route::of_copy(runtime, self.copy, acting) else { return };
            if let Route::Within(agent, request) = &mut route
                && let Some(reason) = runtime.promises.outside_wait(*agent, self.after)
            {
                *request = Request::Once(reason);
            }
            let agents = route.agents();
            route.submit_fenced(runtime, self.call, || {
                runtime.promises.copy(self.completion, &agents);
                let accepted = theirs() == HSA_STATUS_SUCCESS;
                if !accepted {
                    runtime.promises.copy_was_refused(self.completion);
                }
                accepted
            });
        })
    }
}

fn linear(to: *mut c_void, from: *const c_void, bytes: usize) -> Copy {
    Copy::linear(Address(from as u64), Address(to as u64), bytes as u64)
}

pub unsafe extern "C" fn async_copy(
    to: *mut c_void,
    to_agent: hsa_agent_t,
    from: *const c_void,
    from_agent: hsa_agent_t,
    bytes: usize,
    count: u32,
    after: *const hsa_signal_t,
    completion: hsa_signal_t,
) -> hsa_status_t {
    let (call, copy, agents) = ("hsa_amd_memory_async_copy", linear(to, from, bytes), [from_agent, to_agent]);
    // SAFETY: the program's own arguments and call.
    unsafe {
        Asynchronous { call, copy, agents, after: api::array(after, count as usize), completion }.submit(|| {
            call!(amd.hsa_amd_memory_async_copy_fn(to, to_agent, from, from_agent, bytes, count, after, completion))
        })
    }
}

pub unsafe extern "C" fn async_copy_on_engine(
    to: *mut c_void,
    to_agent: hsa_agent_t,
    from: *const c_void,
    from_agent: hsa_agent_t,
    bytes: usize,
    count: u32,
    after: *const hsa_signal_t,
    completion: hsa_signal_t,
    engine: hsa_amd_sdma_engine_id_t,
    force: bool,
) -> hsa_status_t {
    let (call, copy, agents) = ("hsa_amd_memory_async_copy_on_engine", linear(to, from, bytes), [from_agent, to_agent]);
    // SAFETY: the program's own arguments and call.
    unsafe {
        Asynchronous { call, copy, agents, after: api::array(after, count as usize), completion }.submit(|| {
            call!(amd.hsa_amd_memory_async_copy_on_engine_fn(
                to, to_agent, from, from_agent, bytes, count, after, completion, engine, force
            ))
        })
    }
}

fn pitched(memory: &hsa_pitched_ptr_t, offset: &hsa_dim3_t) -> Pitched {
    let (row, slice) = (memory.pitch as u64, memory.slice as u64);
    let start = Address(memory.base as u64).plus(offset.x.into());
    Pitched {
        start: start.plus(row.saturating_mul(offset.y.into())).plus(slice.saturating_mul(offset.z.into())),
        row,
        slice,
    }
}

pub unsafe extern "C" fn async_copy_rect(
    to: *const hsa_pitched_ptr_t,
    to_offset: *const hsa_dim3_t,
    from: *const hsa_pitched_ptr_t,
    from_offset: *const hsa_dim3_t,
    size: *const hsa_dim3_t,
    agent: hsa_agent_t,
    direction: hsa_amd_copy_direction_t,
    count: u32,
    after: *const hsa_signal_t,
    completion: hsa_signal_t,
) -> hsa_status_t {
    // SAFETY: the program's own arguments and call. The runtime refuses null pointers.
    unsafe {
        let theirs = || {
            call!(amd.hsa_amd_memory_async_copy_rect_fn(
                to,
                to_offset,
                from,
                from_offset,
                size,
                agent,
                direction,
                count,
                after,
                completion
            ))
        };
        let describe = || {
            let extent = size.as_ref().map(|size| Extent {
                width: size.x.into(),
                height: size.y.into(),
                depth: size.z.into(),
            })?;
            Some(Copy {
                from: pitched(from.as_ref()?, from_offset.as_ref()?),
                to: pitched(to.as_ref()?, to_offset.as_ref()?),
                extent,
            })
        };
        let Some(copy) = describe() else { return theirs() };
        let (call, after) = ("hsa_amd_memory_async_copy_rect", api::array(after, count as usize));
        Asynchronous { call, copy, agents: [agent; 2], after, completion }.submit(theirs)
    }
}

pub unsafe extern "C" fn copy(to: *mut c_void, from: *const c_void, bytes: usize) -> hsa_status_t {
    let watch = |runtime: &Runtime, theirs: &dyn Fn() -> hsa_status_t| {
        if let Some(route) = Route::of_copy(runtime, linear(to, from, bytes), None).filter(|_| bytes > 0) {
            route.submit_fenced(runtime, "hsa_memory_copy", || theirs() == HSA_STATUS_SUCCESS);
        }
    };
    // SAFETY: the program's own call.
    runtime::around(|| unsafe { call!(core.hsa_memory_copy_fn(to, from, bytes)) }, watch)
}

pub unsafe extern "C" fn fill(to: *mut c_void, value: u32, words: usize) -> hsa_status_t {
    let watch = |runtime: &Runtime, theirs: &dyn Fn() -> hsa_status_t| {
        let (start, extent) = (Address(to as u64), Extent::linear((words as u64).saturating_mul(4)));
        // A fill of host memory ends before it returns, like a store by the host.
        if let Some(agent) = runtime.ledger.place_of_data(runtime.engine, start).agent().filter(|_| words > 0) {
            let fill = Request::Fill(Fill { to: Pitched::packed(start, extent), extent, value, value_bytes: 4 });
            Route::Within(agent, fill).submit_fenced(runtime, "hsa_amd_memory_fill", || theirs() == HSA_STATUS_SUCCESS);
        }
    };
    // SAFETY: the program's own call.
    runtime::around(|| unsafe { call!(amd.hsa_amd_memory_fill_fn(to, value, words)) }, watch)
}

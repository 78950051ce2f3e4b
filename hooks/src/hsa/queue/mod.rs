//! The program's queues. Each is an intercept queue, whose packets pass through [`intercept`] on
//! their way to a hardware queue.
//!
//! The runtime holds an intercept queue's lock for as long as a thread waits at our gate, and
//! threads share queues. So a drain goes round that lock, with a barrier put straight into the
//! hardware queue. The program's packets are never changed.

mod submit;

use super::abi::*;
use super::api::{self, call};
use super::event_thread;
use super::library::Caller;
use super::owned::Signal;
use super::packet::{Packet, Ring, Scope};
use super::runtime::{self, Node, Runtime};
use super::wait::Deadline;
use crate::process;
use parking_lot::{Mutex, RwLock};
use rangereplay_engine::gpu::GpuResult;
use rangereplay_engine::operation::QueueId;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// For a packet, the runtime's own retry barrier, and a drain's barriers.
const SPARE_SLOTS: u64 = 4;

/// How long a launch waits for room, or for another thread to finish writing an earlier packet.
const PATIENCE: Duration = Duration::from_secs(2);

pub type ErrorCallback = Option<unsafe extern "C" fn(hsa_status_t, *mut hsa_queue_t, *mut c_void)>;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// An agent has one cooperative queue, which the runtime lends out and later deletes. Destroying
/// an intercept queue around it would delete it twice, so each agent's is made once and kept.
static COOPERATIVE: Mutex<Vec<(u64, Ring)>> = Mutex::new(Vec::new());

thread_local! {
    /// The doorbell and the index of the last packet that this thread passed on.
    static PASSED: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

pub struct Queue {
    id: QueueId,
    node: &'static Node,
    maker: Caller,
    /// What the program writes to.
    front: Ring,
    /// Known from the first packet on.
    hardware: OnceLock<Ring>,
    /// Packets handed to the runtime; those of them in the hardware queue; those that a drain covers.
    passed: AtomicU64,
    landed: AtomicU64,
    drained: AtomicU64,
    idle: Signal,
    /// Its grids synchronise through hardware that our private queues do not have.
    uses_wave_sync: AtomicBool,
}

impl Queue {
    fn is_backed_up(&self) -> bool {
        self.landed.load(Acquire) != self.passed.load(Acquire)
    }

    /// Waits where the program would have without us. If the hardware queue overflowed, the
    /// runtime's one event thread would pass later packets on, and could be held at the gate.
    fn await_room(&self) {
        if let Some(hardware) = self.hardware.get().filter(|hardware| hardware.free_slots() < SPARE_SLOTS) {
            let _ = Deadline::after(PATIENCE).wait(|| hardware.free_slots() >= SPARE_SLOTS);
        }
    }

    fn begin_drain(&self, deadline: Deadline) -> GpuResult<()> {
        let passed = self.passed.load(Acquire);
        if passed == self.drained.load(Relaxed) {
            return Ok(());
        }
        deadline.wait(|| self.landed.load(Acquire) >= passed)?;
        let hardware = self.hardware.get().expect("set before a packet lands");
        deadline.wait(|| hardware.free_slots() > 2)?;
        hardware.ring_doorbell(hardware.push(Packet::barrier(&[], self.idle.arm(), Scope::System)));
        self.drained.store(passed, Relaxed);
        Ok(())
    }
}

/// One agent's.
#[derive(Default)]
pub struct Queues(RwLock<Vec<Arc<Queue>>>);

impl Queues {
    pub fn drain(&self, deadline: Deadline) -> GpuResult<()> {
        // A queue cannot be destroyed while the list is locked, and one may need to be made or
        // destroyed for the work to end.
        self.0.read().iter().try_for_each(|queue| queue.begin_drain(deadline))?;
        deadline.wait(|| self.have_answered())
    }

    /// Whether every drain's barrier has been reached.
    pub fn have_answered(&self) -> bool {
        self.0.read().iter().all(|queue| queue.idle.is_done())
    }

    /// For when the runtime ends, and takes its remaining queues with it.
    pub fn forget(&self) {
        self.0.write().clear();
        COOPERATIVE.lock().clear();
    }
}

unsafe extern "C" fn intercept(
    packets: *const c_void,
    count: u64,
    index: u64,
    data: *mut c_void,
    writer: hsa_amd_queue_intercept_packet_writer,
) {
    // SAFETY: the runtime gives whole packets, and our queue, which is kept until its own is gone.
    let (queue, packets) = unsafe {
        (&*data.cast::<Queue>(), api::array(packets.cast::<Packet>(), rangereplay_engine::address::index(count)))
    };
    let Some(writer) = writer else { return };
    for &packet in packets {
        let pass_on = || {
            queue.passed.fetch_add(1, Release);
            let both = [packet, Packet::marker(Some(land), data as u64)];
            // SAFETY: these are two packets.
            unsafe { writer(both.as_ptr().cast(), 2) };
        };
        let mut is_seen = false;
        runtime::around(pass_on, |runtime, pass_on| {
            is_seen = true;
            queue.await_room();
            submit::packet(runtime, queue, packet, pass_on);
            if queue.passed.load(Relaxed) == 1 {
                process::finish_at_exit();
            }
        });
        if !is_seen && runtime::hooked().is_some_and(|runtime| submit::is_programs_kernel(runtime, packet)) {
            process::report_if_late();
        }
    }
    PASSED.set((queue.front.fields().doorbell_signal.handle, index));
}

unsafe extern "C" fn land(marker: *const amd_aql_intercept_marker_t, hardware: *mut hsa_queue_t, _index: u64) {
    // SAFETY: it is our own marker, and the hardware queue lives as long as the one in front of it.
    let (queue, hardware) = unsafe { (&*((*marker).user_data[0] as *const Queue), Ring::new(hardware)) };
    queue.hardware.get_or_init(|| hardware);
    queue.landed.fetch_add(1, Release);
}

/// Makes a store, and says whether it was a doorbell that brought its packet through [`intercept`].
#[inline]
pub fn passes_packet(signal: hsa_signal_t, index: hsa_signal_value_t, store: impl Fn()) -> bool {
    PASSED.set((0, 0));
    store();
    let (doorbell, passed) = PASSED.get();
    doorbell == signal.handle && passed.cast_signed() >= index
}

/// If `signal` is a doorbell, waits until its packet has come through [`intercept`].
///
/// A packet stays in the ring while another thread is still writing an earlier one. Its own thread
/// must not go on meanwhile, or we would see that thread's next copy or marker first.
pub fn await_packet(signal: hsa_signal_t, index: hsa_signal_value_t, store: impl Fn()) {
    let rung = |node: &Node| {
        let queues = node.device.queues.0.read();
        queues.iter().find(|queue| queue.front.fields().doorbell_signal.handle == signal.handle).cloned()
    };
    let Some(queue) = runtime::hook(|runtime| runtime.nodes.iter().find_map(rung)).flatten() else { return };
    let end = index.cast_unsigned().saturating_add(1).min(queue.front.write_index());
    let _ = Deadline::after(PATIENCE).wait(|| {
        // Ringing again waits for the queue's lock, in case the other thread is at the gate.
        store();
        queue.front.read_index() >= end || queue.is_backed_up()
    });
}

/// # Safety
/// `front` is a new intercept queue.
unsafe fn watch(runtime: &Runtime, node: &'static Node, front: *mut hsa_queue_t) {
    let register = || {
        let queue = Arc::new(Queue {
            id: NEXT_ID.fetch_add(1, Relaxed),
            node,
            maker: Caller::of_this_call(),
            // SAFETY: it leaves the list before it is destroyed.
            front: unsafe { Ring::new(front) },
            hardware: OnceLock::new(),
            passed: AtomicU64::new(0),
            landed: AtomicU64::new(0),
            drained: AtomicU64::new(0),
            idle: Signal::new()?,
            uses_wave_sync: AtomicBool::new(false),
        });
        let data = Arc::as_ptr(&queue).cast_mut().cast();
        // SAFETY: the list keeps `data` alive.
        unsafe { api::checked!(amd.hsa_amd_queue_intercept_register_fn(front, Some(intercept), data)) }?;
        node.device.queues.0.write().push(queue);
        GpuResult::Ok(())
    };
    event_thread::find();
    if let Err(error) = register() {
        // A replay could undo what an unseen queue writes.
        runtime.engine.give_up(format!("a queue cannot be watched, so nothing more is replayed: {error}"));
    }
}

pub unsafe extern "C" fn intercept_create(
    agent: hsa_agent_t,
    size: u32,
    kind: hsa_queue_type32_t,
    callback: ErrorCallback,
    data: *mut c_void,
    private: u32,
    group: u32,
    queue: *mut *mut hsa_queue_t,
) -> hsa_status_t {
    // SAFETY: the caller's own call, which gives a queue if it succeeds.
    unsafe {
        let status =
            call!(amd.hsa_amd_queue_intercept_create_fn(agent, size, kind, callback, data, private, group, queue));
        runtime::after(status, |runtime| runtime.node(agent).into_iter().for_each(|node| watch(runtime, node, *queue)))
    }
}

pub unsafe extern "C" fn create(
    agent: hsa_agent_t,
    size: u32,
    kind: hsa_queue_type32_t,
    callback: ErrorCallback,
    data: *mut c_void,
    private: u32,
    group: u32,
    queue: *mut *mut hsa_queue_t,
) -> hsa_status_t {
    // After our exit handler, a queue is not watched, so its kernels could not be reported later.
    process::report_if_late();
    let is_watched = !queue.is_null() && runtime::hook(|runtime| runtime.node(agent).is_some()) == Some(true);
    // SAFETY: the program's own arguments, for a call with the same contract.
    unsafe {
        if !is_watched {
            return call!(core.hsa_queue_create_fn(agent, size, kind, callback, data, private, group, queue));
        }
        if kind != HSA_QUEUE_TYPE_COOPERATIVE {
            return intercept_create(agent, size, kind, callback, data, private, group, queue);
        }
        let mut kept = COOPERATIVE.lock();
        if let Some((_, ring)) = kept.iter().find(|(owner, _)| *owner == agent.handle) {
            *queue = ring.raw();
            return HSA_STATUS_SUCCESS;
        }
        let status = intercept_create(agent, size, kind, callback, data, private, group, queue);
        kept.extend((status == HSA_STATUS_SUCCESS).then(|| (agent.handle, Ring::new(*queue))));
        status
    }
}

pub unsafe extern "C" fn destroy(front: *mut hsa_queue_t) -> hsa_status_t {
    // SAFETY: the program gives a queue, or null.
    let is_cooperative = unsafe { front.as_ref() }.is_some_and(|queue| queue.type_ == HSA_QUEUE_TYPE_COOPERATIVE);
    if is_cooperative && COOPERATIVE.lock().iter().any(|(_, ring)| ring.raw() == front) {
        return HSA_STATUS_SUCCESS;
    }
    let unlist = |runtime: &Runtime, theirs: &dyn Fn() -> hsa_status_t| {
        let take = |node: &Node| node.device.queues.0.write().extract_if(.., |queue| queue.front.raw() == front).next();
        let _kept_until_destroyed = runtime.nodes.iter().find_map(take);
        theirs();
    };
    // SAFETY: the program's own call.
    runtime::around(|| unsafe { call!(core.hsa_queue_destroy_fn(front)) }, unlist)
}

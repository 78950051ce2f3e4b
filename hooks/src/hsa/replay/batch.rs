//! Private queues, filled a batch at a time. All that a batch uses is reused once it has ended.

use crate::hsa::abi::*;
use crate::hsa::api::{self, call, checked};
use crate::hsa::owned::{HostBuffer, Signal};
use crate::hsa::packet::{NO_SIGNAL, Packet, Ring, Scope};
use crate::hsa::wait::Deadline;
use rangereplay_engine::address::Address;
use rangereplay_engine::background;
use rangereplay_engine::gpu::{GpuError, GpuResult, Pinned};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::JoinHandle;

const RING_PACKETS: u32 = 4096;

/// Half of a ring, because its read index may lag behind the signal that ends a batch.
const BATCH_PACKETS: usize = RING_PACKETS as usize / 2;

/// Enough for any kernel's arguments.
const ALIGNMENT: usize = 256;

/// One queue that no hook sees.
struct Lane {
    ring: Ring,
    /// The last packet of this batch.
    last: Option<u64>,
    /// Set by the runtime when it stops the queue.
    error: Box<AtomicU32>,
}

impl Lane {
    fn new(agent: hsa_agent_t) -> GpuResult<Self> {
        unsafe extern "C" fn note_error(status: hsa_status_t, _: *mut hsa_queue_t, error: *mut c_void) {
            // SAFETY: the lane outlives its queue.
            unsafe { &*error.cast::<AtomicU32>() }.store(status, Ordering::Relaxed);
        }
        let error = Box::new(AtomicU32::new(HSA_STATUS_SUCCESS));
        let (data, mut queue) = (error.as_ptr().cast(), ptr::null_mut());
        // SAFETY: the lane owns the queue from here on.
        unsafe {
            let (kind, unknown) = (HSA_QUEUE_TYPE_MULTI, u32::MAX);
            checked!(core.hsa_queue_create_fn(
                agent,
                RING_PACKETS,
                kind,
                Some(note_error),
                data,
                unknown,
                unknown,
                &raw mut queue
            ))?;
            let lane = Self { ring: Ring::new(queue), last: None, error };
            checked!(amd.hsa_amd_profiling_set_profiler_enabled_fn(queue, 1))?;
            Ok(lane)
        }
    }

    fn error(&self) -> Option<hsa_status_t> {
        Some(self.error.load(Ordering::Relaxed)).filter(|&status| status != HSA_STATUS_SUCCESS)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        // SAFETY: the queue is ours. The driver stops whatever still runs on it.
        unsafe { call!(core.hsa_queue_destroy_fn(self.ring.raw())) };
    }
}

/// Dropping it stops its work, but first waits for the runtime's event thread.
pub struct Batch {
    // The queues go first, so that nothing can use the rest.
    lanes: Vec<Lane>,
    agent: hsa_agent_t,
    packets: usize,
    /// Arguments, and whatever else the packets read.
    arena: HostBuffer,
    arena_used: usize,
    signals: Vec<Signal>,
    signals_used: usize,
    ended: Signal,
}

impl Batch {
    pub fn new(agent: hsa_agent_t, arena: HostBuffer) -> GpuResult<Self> {
        let (lanes, signals, ended) = (vec![Lane::new(agent)?], Vec::new(), Signal::new()?);
        Ok(Self { lanes, agent, packets: 0, arena, arena_used: 0, signals, signals_used: 0, ended })
    }

    /// Makes sure that lanes from 0 to `count - 1` exist.
    pub fn widen(&mut self, count: usize) -> GpuResult<()> {
        while self.lanes.len() < count {
            self.lanes.push(Lane::new(self.agent)?);
        }
        Ok(())
    }

    /// Stops its work now, and drops it on another thread. The runtime's event thread may be
    /// waiting at the gate for this very replay to end.
    pub fn abandon(self) -> Option<JoinHandle<()>> {
        for lane in &self.lanes {
            // SAFETY: the queue is ours, and is only destroyed after this.
            unsafe { call!(core.hsa_queue_inactivate_fn(lane.ring.raw())) };
        }
        background::spawn(|| drop(self)).ok()
    }

    pub fn queue_address(&self, lane: usize) -> Address {
        Address(self.lanes[lane].ring.raw() as u64)
    }

    /// What [`Self::place`] takes from the arena.
    pub fn footprint(bytes: usize) -> usize {
        bytes.next_multiple_of(ALIGNMENT)
    }

    pub fn has_room(&mut self, packets: usize, footprint: usize) -> bool {
        self.packets + packets <= BATCH_PACKETS && self.arena_used + footprint <= self.arena.bytes().len()
    }

    /// Puts `bytes` where the GPU can read them until the batch ends.
    pub fn place(&mut self, bytes: &[u8]) -> (Address, &mut [u8]) {
        let address = self.arena.address().plus(self.arena_used as u64);
        let placed = &mut self.arena.bytes()[self.arena_used..][..bytes.len()];
        placed.copy_from_slice(bytes);
        self.arena_used += Self::footprint(bytes.len());
        (address, placed)
    }

    /// A completion signal for one packet. It keeps that packet's times until the next batch.
    pub fn signal(&mut self) -> GpuResult<hsa_signal_t> {
        if self.signals_used == self.signals.len() {
            self.signals.push(Signal::new()?);
        }
        self.signals_used += 1;
        Ok(self.signals[self.signals_used - 1].arm())
    }

    pub fn push(&mut self, lane: usize, packet: Packet) {
        let lane = &mut self.lanes[lane];
        if lane.last.is_none() {
            // The host has written the arena, and perhaps more, since this queue last looked.
            lane.ring.push(Packet::barrier(&[], NO_SIGNAL, Scope::System));
        }
        lane.last = Some(lane.ring.push(packet));
        self.packets += 1;
    }

    /// Runs the batch to its end, after which the host sees all that it wrote.
    pub fn run(&mut self, deadline: Deadline) -> GpuResult<()> {
        let mut doorbells = Vec::new();
        for lane in &mut self.lanes {
            if lane.last.take().is_some() {
                doorbells.push((lane.ring, lane.ring.push(Packet::barrier(&[], self.ended.arm(), Scope::System))));
            }
        }
        doorbells.into_iter().for_each(|(ring, last)| ring.ring_doorbell(last));
        let error = || self.lanes.iter().find_map(Lane::error);
        deadline.wait(|| self.ended.is_done() || error().is_some())?;
        if let Some(status) = error() {
            return Err(GpuError::Failed(format!("the replay queue stopped: {}", api::describe(status))));
        }
        (self.packets, self.arena_used, self.signals_used) = (0, 0, 0);
        Ok(())
    }
}

//! AQL packets, and the rings that hold them.

use super::abi::*;
use super::api::call;
use super::counted::RawPacket;
use std::mem::transmute;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering, fence};

pub const NO_SIGNAL: hsa_signal_t = hsa_signal_t { handle: 0 };

const BARRIER_BIT: u32 = 1 << HSA_PACKET_HEADER_BARRIER;
const MARKER_FORMAT: u8 = 0xFE;

#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Packet(RawPacket);

pub enum Contents {
    Dispatch(hsa_kernel_dispatch_packet_t),
    /// A barrier-AND or a barrier-OR.
    Barrier(hsa_barrier_and_packet_t),
    BarrierValue(hsa_amd_barrier_value_packet_t),
    /// Another tool's marker, which never reaches the GPU.
    Marker,
    Unknown,
}

/// How far a packet's acquire and release fences reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Agent,
    System,
}

/// The header of a packet that starts once all before it in its queue have ended.
fn header(kind: hsa_packet_type_t, scope: Scope) -> u16 {
    let scope = if scope == Scope::System { HSA_FENCE_SCOPE_SYSTEM } else { HSA_FENCE_SCOPE_AGENT };
    let fences = scope << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE | scope << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
    u16::try_from(kind | BARRIER_BIT | fences).expect("a header has 13 bits")
}

impl Packet {
    pub fn dispatch(mut fields: hsa_kernel_dispatch_packet_t, scope: Scope) -> Self {
        fields.header = header(HSA_PACKET_TYPE_KERNEL_DISPATCH, scope);
        // SAFETY: a packet is 64 bytes with no padding.
        unsafe { transmute(fields) }
    }

    /// Waits for up to five signals to reach zero.
    pub fn barrier(after: &[hsa_signal_t], completion_signal: hsa_signal_t, scope: Scope) -> Self {
        let header = header(HSA_PACKET_TYPE_BARRIER_AND, scope);
        let mut fields = hsa_barrier_and_packet_t { header, completion_signal, ..Default::default() };
        fields.dep_signal[..after.len()].copy_from_slice(after);
        // SAFETY: a packet is 64 bytes with no padding.
        unsafe { transmute(fields) }
    }

    /// Finishes one of aqlprofile's packets, which come with no header and no completion signal.
    pub fn vendor(mut raw: RawPacket) -> Self {
        let header = u16::try_from(HSA_PACKET_TYPE_VENDOR_SPECIFIC | BARRIER_BIT).expect("a header has 13 bits");
        raw[..2].copy_from_slice(&header.to_le_bytes());
        raw[56..].fill(0);
        Self(raw)
    }

    /// Has an intercept queue call back once the packets before it are in the hardware queue.
    pub fn marker(callback: amd_intercept_marker_handler, data: u64) -> Self {
        let user_data = [data, 0, 0, 0, 0, 0];
        // SAFETY: a packet is 64 bytes with no padding.
        unsafe {
            transmute(amd_aql_intercept_marker_t {
                header: 0,
                format: MARKER_FORMAT,
                reserved: [0; 5],
                callback,
                user_data,
            })
        }
    }

    pub fn contents(self) -> Contents {
        // SAFETY: every kind of packet is 64 bytes of numbers.
        unsafe {
            match (u32::from(self.0[0]), self.0[2]) {
                (HSA_PACKET_TYPE_KERNEL_DISPATCH, _) => {
                    Contents::Dispatch(transmute::<Self, hsa_kernel_dispatch_packet_t>(self))
                }
                (HSA_PACKET_TYPE_BARRIER_AND | HSA_PACKET_TYPE_BARRIER_OR, _) => {
                    Contents::Barrier(transmute::<Self, hsa_barrier_and_packet_t>(self))
                }
                (HSA_PACKET_TYPE_VENDOR_SPECIFIC, MARKER_FORMAT) => Contents::Marker,
                (HSA_PACKET_TYPE_VENDOR_SPECIFIC, format) if u32::from(format) == HSA_AMD_PACKET_TYPE_BARRIER_VALUE => {
                    Contents::BarrierValue(transmute::<Self, hsa_amd_barrier_value_packet_t>(self))
                }
                _ => Contents::Unknown,
            }
        }
    }
}

/// A queue that is alive.
#[derive(Clone, Copy)]
pub struct Ring(*mut hsa_queue_t);

// SAFETY: any thread may use a queue.
unsafe impl Send for Ring {}
// SAFETY: its indices are atomic, and each slot has one writer.
unsafe impl Sync for Ring {}

impl Ring {
    /// # Safety
    /// The queue outlives every use of the result.
    pub unsafe fn new(queue: *mut hsa_queue_t) -> Self {
        Self(queue)
    }

    pub fn raw(self) -> *mut hsa_queue_t {
        self.0
    }

    pub fn fields(self) -> hsa_queue_t {
        // SAFETY: the queue is alive.
        unsafe { *self.0 }
    }

    /// The index of the first packet that has not been taken.
    pub fn read_index(self) -> u64 {
        // SAFETY: the queue is alive.
        unsafe { call!(core.hsa_queue_load_read_index_scacquire_fn(self.0)) }
    }

    pub fn write_index(self) -> u64 {
        // SAFETY: the queue is alive.
        unsafe { call!(core.hsa_queue_load_write_index_relaxed_fn(self.0)) }
    }

    pub fn free_slots(self) -> u64 {
        let read = self.read_index();
        u64::from(self.fields().size).saturating_sub(self.write_index().saturating_sub(read))
    }

    /// Adds a packet, for which there must be room, and gives its index for the doorbell.
    pub fn push(self, packet: Packet) -> u64 {
        let hsa_queue_t { base_address, size, .. } = self.fields();
        let (first_word, rest) = packet.0.split_first_chunk::<4>().expect("a packet is longer");
        // SAFETY: the slot is inside the ring and reserved for us. Its first word makes it valid.
        unsafe {
            let index = call!(core.hsa_queue_add_write_index_scacq_screl_fn(self.0, 1));
            let slot = base_address.cast::<Packet>().add(rangereplay_engine::address::index(index % u64::from(size)));
            ptr::copy_nonoverlapping(rest.as_ptr(), slot.cast::<u8>().add(4), rest.len());
            // A ring in device memory is write-combined, which a release store does not order.
            fence(Ordering::SeqCst);
            AtomicU32::from_ptr(slot.cast()).store(u32::from_le_bytes(*first_word), Ordering::Release);
            index
        }
    }

    pub fn ring_doorbell(self, index: u64) {
        // SAFETY: the queue is alive, and so is its doorbell.
        unsafe { call!(core.hsa_signal_store_screlease_fn(self.fields().doorbell_signal, index.cast_signed())) }
    }
}

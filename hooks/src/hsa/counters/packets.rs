//! The packets that start, read and stop one list of events, and the memory behind them.

use super::abi::{self, Event, Handle, Status};
use super::library::Registered;
use crate::guard;
use crate::hsa::counted::RawPacket;
use rangereplay_engine::gpu::{GpuError, GpuResult, Pinned};
use std::ffi::c_void;
use std::ptr::{self, NonNull};

/// Gives zeroed memory that outlives the [`Packets`] made with it.
pub type Allocator<'a> = &'a mut dyn FnMut(usize) -> GpuResult<NonNull<u8>>;

pub struct Packets {
    agent: Registered,
    handle: Handle,
    pub before: [RawPacket; 1],
    pub after: [RawPacket; 2],
}

struct Allocation<'a> {
    allocator: Allocator<'a>,
    failure: Option<GpuError>,
}

impl Packets {
    /// # Safety
    /// The memory from `allocator` has the size asked for, and stays valid until `self` is dropped.
    pub unsafe fn new(agent: Registered, events: &[Event], allocator: Allocator) -> GpuResult<Self> {
        let refused = |status| GpuError::Failed(format!("aqlprofile cannot count these events: status {status:#x}"));
        let event_count = events.len().try_into().map_err(|_| refused(abi::ERROR))?;
        let profile = abi::Profile { agent: agent.handle, events: events.as_ptr(), event_count };
        let mut allocation = Allocation { allocator, failure: None };
        let mut handle = Handle::default();
        let mut packets = abi::Packets { start: [0; 64], stop: [0; 64], read: [0; 64] };
        let user = ptr::from_mut(&mut allocation).cast();
        // SAFETY: the pointers are valid for the call. Afterwards only `free` sees `user`, and ignores it.
        let status = unsafe {
            (agent.functions.pmc_create_packets)(&mut handle, &mut packets, profile, allocate, free, copy, user)
        };
        if status != abi::SUCCESS {
            return Err(allocation.failure.unwrap_or_else(|| refused(status)));
        }
        Ok(Self { agent, handle, before: [packets.start], after: [packets.read, packets.stop] })
    }

    /// Visits what the read packet last stored. The order is the same each time: die by die, event
    /// by event, and then the event's samples on that die.
    ///
    /// aqlprofile also numbers the samples, but wrongly when several events span several dies.
    pub fn for_each_sample<F: FnMut(Event, u64)>(&self, mut visit: F) -> GpuResult<()> {
        unsafe extern "C" fn on_sample<F: FnMut(Event, u64)>(
            event: Event,
            _: u64,
            value: u64,
            user: *mut c_void,
        ) -> Status {
            // SAFETY: `user` is the `visit` below.
            let visit = unsafe { &mut *user.cast::<F>() };
            guard::contain(|| visit(event, value)).map_or(abi::ERROR, |()| abi::SUCCESS)
        }
        let user = ptr::from_mut(&mut visit).cast();
        // SAFETY: the handle and its memory are live, and `user` is what `on_sample` takes it for.
        match unsafe { (self.agent.functions.pmc_iterate_data)(self.handle, on_sample::<F>, user) } {
            abi::SUCCESS => Ok(()),
            status => Err(GpuError::Failed(format!("aqlprofile cannot read the counters: status {status:#x}"))),
        }
    }
}

impl Drop for Packets {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.agent.functions.pmc_delete_packets)(self.handle) }
    }
}

unsafe extern "C" fn allocate(memory: *mut *mut c_void, bytes: u64, _flags: u32, user: *mut c_void) -> Status {
    // SAFETY: `user` is the `Allocation` of the call in progress.
    let allocation = unsafe { &mut *user.cast::<Allocation>() };
    let allocated = guard::contain(|| (allocation.allocator)(bytes.try_into().map_err(|_| GpuError::OutOfMemory)?));
    match allocated.map_err(GpuError::Failed).flatten() {
        Ok(start) => {
            // SAFETY: aqlprofile passes a place for the result.
            unsafe { memory.write(start.as_ptr().cast()) };
            abi::SUCCESS
        }
        Err(error) => {
            allocation.failure = Some(error);
            abi::ERROR
        }
    }
}

/// The memory belongs to the allocator.
unsafe extern "C" fn free(_memory: *mut c_void, _user: *mut c_void) {}

unsafe extern "C" fn copy(to: *mut c_void, from: *const c_void, bytes: usize, _user: *mut c_void) -> Status {
    if bytes > 0 {
        // SAFETY: aqlprofile copies its commands into memory from `allocate`, which the host can write.
        unsafe { ptr::copy_nonoverlapping(from.cast::<u8>(), to.cast(), bytes) };
    }
    abi::SUCCESS
}

/// Cuts small buffers out of large ones, since each allocation is a call to the driver.
#[derive(Default)]
pub struct Arena {
    chunks: Vec<Box<dyn Pinned>>,
    /// Of the last chunk.
    used: usize,
}

impl Arena {
    const CHUNK_BYTES: usize = 256 << 10;
    /// What aqlprofile aligns its own command buffers to.
    const ALIGNMENT: usize = 256;

    /// The memory is valid until the arena is dropped.
    pub fn take(&mut self, bytes: usize, pin: impl Fn(usize) -> GpuResult<Box<dyn Pinned>>) -> GpuResult<NonNull<u8>> {
        let bytes = bytes.next_multiple_of(Self::ALIGNMENT);
        if self.chunks.last_mut().is_none_or(|chunk| chunk.bytes().len() - self.used < bytes) {
            self.chunks.push(pin(bytes.max(Self::CHUNK_BYTES))?);
            self.used = 0;
        }
        let chunk = self.chunks.last_mut().expect("a chunk with room is there");
        let start = NonNull::from(&mut chunk.bytes()[self.used..]).cast();
        self.used += bytes;
        Ok(start)
    }
}

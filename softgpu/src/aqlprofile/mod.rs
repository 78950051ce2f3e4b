//! What the profiler calls of aqlprofile's second interface, for machines without that library.
//!
//! Names, layouts, limits and sample order are aqlprofile's, so that one client serves both.
//! Pointer arguments are valid by that interface's contract. Export nothing more: the real library
//! calls some of its own exports, and would get ours.

mod plan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use self::plan::{Plan, block_of, engines, indirect_buffer, instances};
use crate::counters::blocks::{BLOCKS, Scope};
use crate::shape::Shape;

const INFO_BLOCK_COUNTERS: u32 = 4;
const INFO_BLOCK_ID: u32 = 5;
/// Device and host access, in uncached and in coherent memory.
const RESULTS_FLAGS: u32 = 0xb;
const COMMANDS_FLAGS: u32 = 0x13;

/// An agent's handle is its position here.
static AGENTS: Mutex<Vec<Shape>> = Mutex::new(Vec::new());
static SESSIONS: Mutex<BTreeMap<u64, Arc<Session>>> = Mutex::new(BTreeMap::new());

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Status(u32);

impl Status {
    const SUCCESS: Self = Self(0);
    const BREAK: Self = Self(1);
    const ERROR: Self = Self(0x1000);
    const INVALID_ARGUMENT: Self = Self(0x1001);

    fn of(body: impl FnOnce() -> Result<(), Self>) -> Self {
        body().err().unwrap_or(Self::SUCCESS)
    }

    fn check(self) -> Result<(), Self> {
        if self == Self::SUCCESS { Ok(()) } else { Err(self) }
    }
}

#[repr(C)]
struct AgentInfo {
    architecture: *const c_char,
    xccs: u32,
    engines: u32,
    compute_units: u32,
    arrays_per_engine: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Event {
    instance: u32,
    id: u32,
    /// 0 for a plain count, 1 or 2 to accumulate an SQ level at low or high resolution.
    accumulation: u32,
    block: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Profile {
    agent: u64,
    events: *const Event,
    count: u32,
}

#[repr(C)]
struct BlockQuery {
    name: *const c_char,
    id: u32,
    instances: u32,
}

/// The caller fills in the header and the completion signal.
#[repr(C)]
#[derive(Default)]
struct Packet {
    header: u16,
    format: u16,
    jump: [u32; 4],
    words_left: u32,
    reserved: [u32; 8],
    completion_signal: u64,
}

#[repr(C)]
#[derive(Default)]
struct Packets {
    start: Packet,
    stop: Packet,
    read: Packet,
}

type Allocate = unsafe extern "C" fn(*mut *mut c_void, u64, u32, *mut c_void) -> Status;
type Free = unsafe extern "C" fn(*mut c_void, *mut c_void);
type CopyBytes = unsafe extern "C" fn(*mut c_void, *const c_void, usize, *mut c_void) -> Status;
type OnSample = unsafe extern "C" fn(Event, u64, u64, *mut c_void) -> Status;
type OnCoordinate = unsafe extern "C" fn(c_int, c_int, u32, u32, *const c_char, *mut c_void) -> Status;

struct Session {
    plan: Plan,
    results: Allocation,
    _commands: Allocation,
}

/// Memory from the caller's allocator.
struct Allocation {
    address: usize,
    free: Free,
    user: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the caller gave this function for this memory.
        unsafe { (self.free)(self.address as *mut c_void, self.user as *mut c_void) }
    }
}

fn shape_of(agent: u64) -> Result<Shape, Status> {
    let index = usize::try_from(agent).or(Err(Status::ERROR))?;
    AGENTS.lock().unwrap().get(index).copied().ok_or(Status::ERROR)
}

impl Profile {
    /// # Safety
    /// `events` is null or holds `count` events.
    unsafe fn events<'a>(self) -> &'a [Event] {
        if self.events.is_null() {
            return &[];
        }
        // SAFETY: promised by the caller.
        unsafe { slice::from_raw_parts(self.events, self.count as usize) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_register_agent(agent: &mut u64, info: Option<&AgentInfo>) -> Status {
    let Some(info) = info.filter(|info| !info.architecture.is_null()) else {
        return Status::INVALID_ARGUMENT;
    };
    // SAFETY: the name is a C string.
    let known = unsafe { CStr::from_ptr(info.architecture) }.to_bytes().starts_with(b"gfx942");
    if !known || !(1..=8).contains(&info.xccs) || !(info.xccs..=info.xccs * 16).contains(&info.engines) {
        return Status::ERROR;
    }
    let mut agents = AGENTS.lock().unwrap();
    *agent = agents.len() as u64;
    agents.push(Shape {
        compute_units: info.compute_units,
        xccs: info.xccs,
        engines_per_xcc: info.engines / info.xccs,
    });
    Status::SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_get_pmc_info(profile: Option<&Profile>, attribute: u32, value: *mut c_void) -> Status {
    Status::of(|| {
        let profile = profile.ok_or(Status::ERROR)?;
        let shape = shape_of(profile.agent)?;
        match attribute {
            INFO_BLOCK_COUNTERS => {
                // SAFETY: the profile is valid.
                let block = block_of(unsafe { profile.events() }.first().ok_or(Status::ERROR)?)?;
                let slots = u32::try_from(block.slots.len()).or(Err(Status::ERROR))?;
                // SAFETY: this attribute's value is a `u32`.
                unsafe { value.cast::<u32>().write(slots) };
            }
            INFO_BLOCK_ID => {
                // SAFETY: this attribute's value is a query, whose name is a C string.
                let (name, query) = unsafe {
                    let query = &mut *value.cast::<BlockQuery>();
                    (CStr::from_ptr(query.name), query)
                };
                let block =
                    BLOCKS.iter().find(|block| block.name.as_bytes() == name.to_bytes()).ok_or(Status::ERROR)?;
                (query.id, query.instances) = (block.id as u32, instances(block, shape));
            }
            _ => return Err(Status::INVALID_ARGUMENT),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_pmc_create_packets(
    handle: &mut u64,
    packets: &mut Packets,
    profile: Profile,
    allocate: Allocate,
    free: Free,
    copy: CopyBytes,
    user: *mut c_void,
) -> Status {
    let allocation = |size: usize, flags| {
        let mut address = ptr::null_mut();
        // SAFETY: the caller gave this function for this purpose.
        unsafe { allocate(&raw mut address, size as u64, flags, user) }.check()?;
        Ok(Allocation { address: address as usize, free, user: user as usize })
    };
    Status::of(|| {
        // SAFETY: the profile is valid.
        let plan = Plan::new(shape_of(profile.agent)?, unsafe { profile.events() })?;
        let results = allocation(8 * plan.samples().count(), RESULTS_FLAGS)?;
        let programs = [plan.start(), plan.stop(), plan.read(results.address as u64)];
        let words = programs.concat();
        let commands = allocation(4 * words.len(), COMMANDS_FLAGS)?;
        // SAFETY: both sides hold that many bytes.
        unsafe { copy(commands.address as *mut c_void, words.as_ptr().cast(), 4 * words.len(), user) }.check()?;
        let mut address = commands.address as u64;
        for (packet, program) in [&mut packets.start, &mut packets.stop, &mut packets.read].into_iter().zip(programs) {
            let length = u32::try_from(program.len()).or(Err(Status::ERROR))?;
            (packet.format, packet.words_left, packet.reserved) = (1, 10, [0; 8]);
            packet.jump = indirect_buffer(address, length);
            address += 4 * u64::from(length);
        }
        let session = Arc::new(Session { plan, results, _commands: commands });
        *handle = Arc::as_ptr(&session) as u64;
        SESSIONS.lock().unwrap().insert(*handle, session);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn aqlprofile_pmc_delete_packets(handle: u64) {
    let session = SESSIONS.lock().unwrap().remove(&handle);
    // The caller's deallocator runs here, outside the lock.
    drop(session);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_pmc_iterate_data(handle: u64, callback: OnSample, user: *mut c_void) -> Status {
    let Some(session) = SESSIONS.lock().unwrap().get(&handle).cloned() else {
        return Status::INVALID_ARGUMENT;
    };
    let values = session.results.address as *const u64;
    for (position, (event, sample)) in session.plan.samples().enumerate() {
        let Some(event) = event else { continue };
        // SAFETY: the results hold one value for each sample, and the callback is the caller's.
        match unsafe { callback(event, sample, values.add(position).read_unaligned(), user) } {
            Status::SUCCESS => {}
            Status::BREAK => break,
            failure => return failure,
        }
    }
    Status::SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_iterate_event_coord(
    agent: u64,
    event: Event,
    sample: u64,
    callback: OnCoordinate,
    user: *mut c_void,
) -> Status {
    Status::of(|| {
        let (shape, block) = (shape_of(agent)?, block_of(&Event { instance: 0, ..event })?);
        // From the slowest to the fastest changing.
        let dimensions = [
            (shape.xccs > 1).then_some((0, c"XCD", shape.xccs)),
            Some((5, c"INSTANCE", instances(block, shape))),
            (block.scope != Scope::Xcc).then_some((2, c"SE", engines(block, shape))),
        ];
        let mut stride: u64 = dimensions.iter().flatten().map(|&(_, _, extent)| u64::from(extent)).product();
        for (position, (id, name, extent)) in (0..).zip(dimensions.into_iter().flatten()) {
            stride /= u64::from(extent);
            let coordinate = u32::try_from(sample / stride % u64::from(extent)).or(Err(Status::ERROR))?;
            // SAFETY: the callback is the caller's.
            unsafe { callback(position, id, extent, coordinate, name.as_ptr(), user) };
        }
        Ok(())
    })
}

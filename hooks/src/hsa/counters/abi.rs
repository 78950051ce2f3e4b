//! The part of aqlprofile's version 2 interface that counts events. No package that the toolchain
//! fetches has its header, so it is declared by hand.

use crate::hsa::counted::RawPacket;
use std::ffi::{c_char, c_int, c_void};

pub type Status = u32;
pub const SUCCESS: Status = 0;
pub const ERROR: Status = 0x1000;

/// Takes a `u32`, and gives the slots of the block of the profile's first event.
pub const INFO_BLOCK_COUNTERS: u32 = 4;
/// Takes a [`BlockQuery`].
pub const INFO_BLOCK_ID: u32 = 5;

pub const ACCUMULATE_LOW: u32 = 1;
pub const ACCUMULATE_HIGH: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Handle(pub u64);

#[repr(C)]
pub struct AgentInfo {
    pub architecture: *const c_char,
    pub xccs: u32,
    pub shader_engines: u32,
    pub compute_units: u32,
    pub arrays_per_engine: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Event {
    pub instance: u32,
    pub number: u32,
    pub flags: u32,
    pub block: u32,
}

#[repr(C)]
pub struct Profile {
    pub agent: Handle,
    pub events: *const Event,
    pub event_count: u32,
}

#[repr(C, align(8))]
pub struct Packets {
    pub start: RawPacket,
    pub stop: RawPacket,
    pub read: RawPacket,
}

#[repr(C)]
pub struct BlockQuery {
    pub name: *const c_char,
    pub id: u32,
    pub instances: u32,
}

pub type Allocate = unsafe extern "C" fn(memory: *mut *mut c_void, bytes: u64, flags: u32, user: *mut c_void) -> Status;
pub type Free = unsafe extern "C" fn(memory: *mut c_void, user: *mut c_void);
pub type CopyBytes =
    unsafe extern "C" fn(to: *mut c_void, from: *const c_void, bytes: usize, user: *mut c_void) -> Status;
pub type OnSample = unsafe extern "C" fn(event: Event, sample: u64, value: u64, user: *mut c_void) -> Status;
pub type OnDimension = unsafe extern "C" fn(
    position: c_int,
    id: c_int,
    extent: c_int,
    coordinate: c_int,
    name: *const c_char,
    user: *mut c_void,
) -> Status;

#[derive(Clone, Copy, Debug)]
pub struct Functions {
    pub register_agent: unsafe extern "C" fn(*mut Handle, *const AgentInfo) -> Status,
    pub get_pmc_info: unsafe extern "C" fn(*const Profile, u32, *mut c_void) -> Status,
    pub iterate_event_coord: unsafe extern "C" fn(Handle, Event, u64, OnDimension, *mut c_void) -> Status,
    pub pmc_create_packets:
        unsafe extern "C" fn(*mut Handle, *mut Packets, Profile, Allocate, Free, CopyBytes, *mut c_void) -> Status,
    pub pmc_iterate_data: unsafe extern "C" fn(Handle, OnSample, *mut c_void) -> Status,
    pub pmc_delete_packets: unsafe extern "C" fn(Handle),
}

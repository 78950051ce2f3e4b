//! The HSA runtime's functions as they were before we hooked them.

use super::abi::*;
use rangereplay_engine::gpu::{GpuError, GpuResult};
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

pub struct Api {
    pub core: CoreApiTable,
    pub amd: AmdExtTable,
    pub image: ImageExtTable,
}

static SAVED: AtomicPtr<Api> = AtomicPtr::new(ptr::null_mut());

/// Calls an entry of the saved tables, as in `call!(core.hsa_queue_destroy_fn(queue))`.
macro_rules! call {
    ($table:ident.$entry:ident($($argument:expr),* $(,)?)) => {
        $crate::hsa::api::saved().$table.$entry.expect(stringify!($entry))($($argument),*)
    };
}

/// As [`call`], with the status as a result.
macro_rules! checked {
    ($table:ident.$entry:ident($($argument:expr),* $(,)?)) => {
        $crate::hsa::api::check(stringify!($entry), $crate::hsa::api::call!($table.$entry($($argument),*)))
    };
}

pub(crate) use {call, checked};

/// # Safety
/// `tables` is what the runtime gave to `OnLoad`.
pub unsafe fn save(tables: &HsaApiTable) -> Result<(), String> {
    if tables.version.major_id != HSA_API_TABLE_MAJOR_VERSION {
        return Err(format!("this ROCm has API table version {}, which is not supported", tables.version.major_id));
    }
    // SAFETY: the caller's promise.
    let api = unsafe { Api { core: read(tables.core_), amd: read(tables.amd_ext_), image: read(tables.image_ext_) } };
    if api.amd.hsa_amd_vmem_map_fn.is_none() {
        return Err("this ROCm is older than 6.0, which is not supported".into());
    }
    SAVED.store(Box::into_raw(Box::new(api)), Ordering::Release);
    Ok(())
}

/// A table opens with its version, whose minor number is its size. Entries past that stay `None`.
unsafe fn read<Table: Default>(theirs: *const Table) -> Table {
    let mut ours = Table::default();
    // SAFETY: no more is copied than either side has, and any bytes are a valid table.
    unsafe {
        if let Some(version) = theirs.cast::<ApiTableVersion>().as_ref() {
            let bytes = size_of::<Table>().min(version.minor_id as usize);
            ptr::copy_nonoverlapping(theirs.cast::<u8>(), (&raw mut ours).cast(), bytes);
        }
    }
    ours
}

#[inline]
pub fn saved() -> &'static Api {
    // SAFETY: a saved table is never freed.
    unsafe { SAVED.load(Ordering::Acquire).as_ref() }.expect("OnLoad comes first")
}

pub fn check(entry: &str, status: hsa_status_t) -> GpuResult<()> {
    match status {
        HSA_STATUS_SUCCESS => Ok(()),
        HSA_STATUS_ERROR_OUT_OF_RESOURCES => Err(GpuError::OutOfMemory),
        _ => Err(GpuError::Failed(format!("{}: {}", entry.trim_end_matches("_fn"), describe(status)))),
    }
}

pub fn describe(status: hsa_status_t) -> String {
    let mut text = ptr::null();
    // SAFETY: on success the runtime gives a string constant.
    unsafe {
        match call!(core.hsa_status_string_fn(status, &raw mut text)) {
            HSA_STATUS_SUCCESS => CStr::from_ptr(text).to_string_lossy().into_owned(),
            _ => format!("status {status:#x}"),
        }
    }
}

/// The value that `get` writes, for an attribute that is a number or a handle of up to 64 bits.
pub fn number(get: impl FnOnce(*mut c_void) -> hsa_status_t) -> Option<u64> {
    // Narrower attributes fill the low bytes.
    let mut value = 0u64;
    (get((&raw mut value).cast()) == HSA_STATUS_SUCCESS).then_some(value)
}

/// The text that `get` writes, for an attribute of up to 255 characters.
pub fn text(get: impl FnOnce(*mut c_void) -> hsa_status_t) -> String {
    let mut bytes = [0u8; 256];
    get(bytes.as_mut_ptr().cast());
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().trim().into()
}

pub type Visitor<Item> = Option<unsafe extern "C" fn(Item, *mut c_void) -> hsa_status_t>;

/// All that one of the runtime's `iterate` functions visits.
pub fn list<Item>(iterate: impl FnOnce(Visitor<Item>, *mut c_void) -> hsa_status_t) -> Vec<Item> {
    let mut items = Vec::new();
    iterate(Some(push::<Item>), (&raw mut items).cast());
    items
}

/// # Safety
/// `items` points to a `Vec<Item>`.
pub unsafe extern "C" fn push<Item>(item: Item, items: *mut c_void) -> hsa_status_t {
    // SAFETY: the caller's promise.
    unsafe { &mut *items.cast::<Vec<Item>>() }.push(item);
    HSA_STATUS_SUCCESS
}

/// A C array, which may be null if it is empty.
///
/// # Safety
/// Unless it is null, `first` points to `count` items.
pub unsafe fn array<'a, Item>(first: *const Item, count: usize) -> &'a [Item] {
    // SAFETY: the caller's promise.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

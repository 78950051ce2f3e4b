//! The device files and the topology, behind the libc calls that ROCr uses for them.
//!
//! `open` and `ioctl` are variadic. On x86-64 their last argument arrives like a fixed one.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;

use libc::{DIR, FILE, dirent};
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::error_number;
use crate::driver::Driver;
use crate::topology;

/// This thread's listing of the topology's nodes. A real stream lends it an address.
#[derive(Clone, Copy)]
struct Listing {
    stream: *mut DIR,
    next: usize,
    count: usize,
}

// SAFETY: all zeros is a valid `dirent`.
const BLANK_ENTRY: dirent = unsafe { std::mem::zeroed() };

thread_local! {
    static LISTING: Cell<Option<Listing>> = const { Cell::new(None) };
    static ENTRY: UnsafeCell<dirent> = const { UnsafeCell::new(BLANK_ENTRY) };
}

interpose! {
    fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
        // SAFETY: the caller passes a C string.
        let result = match unsafe { below(path, "/dev/") }? {
            "kfd" => Driver::start().inspect_err(|error| crate::report(error)).and_then(Driver::open),
            other => {
                let minor: u32 = other.strip_prefix("dri/renderD")?.parse().ok()?;
                Driver::current()?.open_render_node(minor.wrapping_sub(topology::FIRST_RENDER_MINOR) as usize)
            }
        };
        Some(or_errno(result, -1))
    } else -1;

    fn ioctl(descriptor: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
        let request = u32::try_from(request & 0xffff_ffff).ok().filter(|request| request.to_le_bytes()[1] == b'K')?;
        let driver = Driver::current().filter(|driver| driver.owns(descriptor))?;
        // SAFETY: the caller follows the kernel's interface.
        Some(or_errno(unsafe { driver.ioctl(request, argument) }.map(|()| 0), -1))
    } else -1;

    fn fopen(path: *const c_char, mode: *const c_char) -> *mut FILE {
        // SAFETY: the caller passes a C string.
        let path = unsafe { below(path, topology::ROOT) }?;
        let text = topology::file(&Driver::current()?.config, path);
        Some(or_errno(text.ok_or(Errno::ENOENT.into()).and_then(|text| stream_of(&text)), null_mut()))
    } else null_mut();

    fn opendir(path: *const c_char) -> *mut DIR {
        // SAFETY: the caller passes a C string.
        unsafe { below(path, topology::ROOT) }.filter(|&rest| rest == "nodes")?;
        let count = Driver::current()?.agents.len() + 1;
        // SAFETY: the path is a C string.
        let stream = unsafe { opendir(c"/".as_ptr()) };
        LISTING.set((!stream.is_null()).then_some(Listing { stream, next: 0, count }));
        Some(stream)
    } else null_mut();

    fn readdir(stream: *mut DIR) -> *mut dirent {
        let listing = LISTING.get().filter(|listing| listing.stream == stream)?;
        if listing.next == listing.count {
            return Some(null_mut());
        }
        LISTING.set(Some(Listing { next: listing.next + 1, ..listing }));
        // SAFETY: the entry is this thread's, and its last reader gave it up by calling again.
        let entry = unsafe { &mut *ENTRY.with(UnsafeCell::get) };
        entry.d_type = libc::DT_DIR;
        for (to, from) in entry.d_name.iter_mut().zip(format!("{}\0", listing.next).bytes()) {
            *to = from.cast_signed();
        }
        Some(entry)
    } else null_mut();

    fn closedir(stream: *mut DIR) -> c_int {
        LISTING.set(LISTING.get().filter(|listing| listing.stream != stream));
        None
    } else -1;
}

/// What follows `folder` in `path`.
///
/// # Safety
/// `path` is null or a C string.
unsafe fn below<'a>(path: *const c_char, folder: &str) -> Option<&'a str> {
    if path.is_null() {
        return None;
    }
    // SAFETY: promised by the caller.
    let rest = unsafe { CStr::from_ptr(path) }.to_bytes().strip_prefix(folder.as_bytes())?;
    str::from_utf8(rest).ok()
}

fn stream_of(text: &str) -> io::Result<*mut FILE> {
    let file = File::from(memfd_create("rangereplay-topology", MFdFlags::MFD_CLOEXEC)?);
    file.write_all_at(text.as_bytes(), 0)?;
    // SAFETY: the descriptor is open, and the mode is a C string.
    let stream = unsafe { libc::fdopen(file.as_raw_fd(), c"r".as_ptr()) };
    if stream.is_null() {
        return Err(io::Error::last_os_error());
    }
    // The stream owns the descriptor from here on.
    let _ = file.into_raw_fd();
    Ok(stream)
}

fn or_errno<T>(result: io::Result<T>, failure: T) -> T {
    result.unwrap_or_else(|error| {
        Errno::set_raw(error_number(&error));
        failure
    })
}

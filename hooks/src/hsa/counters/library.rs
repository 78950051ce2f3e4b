//! Finds aqlprofile, and registers agents with it.
//!
//! aqlprofile caches what it knows of an agent under a field that registration leaves
//! uninitialised, so a second agent can be given the first one's shape. That does no harm between
//! identical agents. Each further shape therefore gets a private copy of the library.

use super::abi::{self, Functions, Handle};
use crate::hsa::counted::Shape;
use crate::hsa::library::{loaded_path, rocm_folders};
use libloading::os::unix::Library;
use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;
use rangereplay_engine::counting::CounterError;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};

const NAMES: [&str; 2] = ["libhsa-amd-aqlprofile64.so.1", "libhsa-amd-aqlprofile64.so"];

/// A shape of agent, and the aqlprofile that knows it.
#[derive(Clone, Copy, Debug)]
pub struct Registered {
    pub functions: Functions,
    pub handle: Handle,
    pub shape: Shape,
}

/// With its architecture. aqlprofile cannot forget an agent, so these last as long as the process.
static REGISTERED: Mutex<Vec<(String, Registered)>> = Mutex::new(Vec::new());

pub fn register(architecture: &str, shape: Shape) -> Result<Registered, CounterError> {
    let mut registered = REGISTERED.lock();
    if let Some((_, known)) = registered.iter().find(|(name, known)| name == architecture && known.shape == shape) {
        return Ok(*known);
    }
    let refused = || CounterError::Unavailable(format!("aqlprofile does not support this {architecture}: {shape:?}"));
    let Shape { xccs, shader_engines, compute_units, arrays_per_engine } = shape;
    // aqlprofile divides by these without a check.
    if xccs == 0 || shader_engines < xccs || arrays_per_engine == 0 {
        return Err(refused());
    }
    let functions = load(!registered.is_empty())?;
    let name = CString::new(architecture).map_err(|_| refused())?;
    let info = abi::AgentInfo { architecture: name.as_ptr(), xccs, shader_engines, compute_units, arrays_per_engine };
    let mut handle = Handle::default();
    // SAFETY: both pointers are valid for the call, which copies the name.
    if unsafe { (functions.register_agent)(&mut handle, &info) } != abi::SUCCESS {
        return Err(refused());
    }
    let agent = Registered { functions, handle, shape };
    registered.push((architecture.into(), agent));
    Ok(agent)
}

fn load(private: bool) -> Result<Functions, CounterError> {
    let in_folders = rocm_folders().flat_map(|folder| NAMES.map(|name| folder.join(name)));
    let installed = in_folders.chain(NAMES.map(PathBuf::from)).find_map(|path| open(&path));
    match installed {
        Some(_) if private => load_copy().map_err(|error| {
            CounterError::Unavailable(format!(
                "GPUs of different shapes each need a copy of aqlprofile, and one could not be loaded ({error}); \
                 choose GPUs of one shape with ROCR_VISIBLE_DEVICES"
            ))
        }),
        Some(functions) => Ok(functions),
        // The software GPU is preloaded, and exports the same functions.
        None => resolve(Library::this()).ok_or_else(|| {
            CounterError::Unavailable(format!(
                "{} of ROCm 6.2 or later was not found: install hsa-amd-aqlprofile, or set ROCM_PATH",
                NAMES[1]
            ))
        }),
    }
}

fn load_copy() -> io::Result<Functions> {
    let original = loaded_path("libhsa-amd-aqlprofile64").ok_or(io::ErrorKind::NotFound)?;
    let mut copy = File::from(memfd_create("aqlprofile", MFdFlags::MFD_CLOEXEC)?);
    io::copy(&mut File::open(original)?, &mut copy)?;
    // The loader knows a library by its path, so the descriptor's number must never be reused.
    let path = format!("/proc/self/fd/{}", copy.into_raw_fd());
    open(Path::new(&path)).ok_or_else(|| io::Error::other("the loader refused it"))
}

fn open(path: &Path) -> Option<Functions> {
    // SAFETY: aqlprofile's constructors only read the environment.
    resolve(unsafe { Library::new(path) }.ok()?)
}

fn resolve(library: Library) -> Option<Functions> {
    // SAFETY: each field has the type of the function that it is named after.
    let functions = unsafe {
        Functions {
            register_agent: *library.get("aqlprofile_register_agent").ok()?,
            get_pmc_info: *library.get("aqlprofile_get_pmc_info").ok()?,
            iterate_event_coord: *library.get("aqlprofile_iterate_event_coord").ok()?,
            pmc_create_packets: *library.get("aqlprofile_pmc_create_packets").ok()?,
            pmc_iterate_data: *library.get("aqlprofile_pmc_iterate_data").ok()?,
            pmc_delete_packets: *library.get("aqlprofile_pmc_delete_packets").ok()?,
        }
    };
    // The functions are called until the process ends.
    std::mem::forget(library);
    Some(functions)
}

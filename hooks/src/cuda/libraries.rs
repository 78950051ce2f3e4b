//! The driver and CUPTI, loaded at run time, and checked calls to them.

use super::abi::cupti::{self, CUptiResult, Cupti};
use super::abi::{CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, CUresult, Driver};
use crate::interpose::find_library;
use rangereplay_engine::gpu::{GpuError, GpuResult};
use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null;
use std::sync::OnceLock;

/// The command names the folder in which it found CUPTI here.
const CUPTI_FOLDER_VARIABLE: &str = "RANGEREPLAY_CUPTI_FOLDER";

pub fn load_driver() -> Result<&'static Driver, String> {
    static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
    // SAFETY: this is the library that the bindings describe.
    let load = || unsafe { Driver::new("libcuda.so.1") };
    let explain = |error| format!("no NVIDIA driver for CUDA 12.6 or later ({})", with_cause(&error));
    DRIVER.get_or_init(|| load().map_err(explain)).as_ref().map_err(String::clone)
}

/// Only for code that runs after [`load_driver`] has succeeded, as every callback does.
pub fn driver() -> &'static Driver {
    load_driver().expect("loaded before anything was subscribed")
}

pub fn load_cupti() -> Result<&'static Cupti, String> {
    static CUPTI: OnceLock<Result<Cupti, String>> = OnceLock::new();
    CUPTI.get_or_init(find_cupti).as_ref().map_err(String::clone)
}

pub fn cupti() -> &'static Cupti {
    load_cupti().expect("loaded before anything was subscribed or planned")
}

/// Two copies of CUPTI in one process conflict, so one that the program has loaded comes first.
fn find_cupti() -> Result<Cupti, String> {
    load_driver()?;
    let loaded = |name| {
        find_library(|found| found.is_one_of(&[name]).then(|| OsStr::from_bytes(found.path.to_bytes()).to_owned()))
    };
    let candidates: Vec<OsString> = match loaded("libcupti") {
        Some(path) => vec![path],
        None => {
            let beside_runtime = loaded("libcudart").and_then(|path| Some(Path::new(&path).parent()?.into()));
            let folders = [beside_runtime, std::env::var_os(CUPTI_FOLDER_VARIABLE), Some(OsString::new())];
            // A CUPTI that is newer than the driver does not work.
            let newest = query!(cuDriverGetVersion(_)).map_or(12, |version| version / 1000);
            let names = |folder: OsString| {
                (12..=newest).rev().map(move |major| Path::new(&folder).join(format!("libcupti.so.{major}")))
            };
            folders.into_iter().flatten().flat_map(names).map(OsString::from).collect()
        }
    };
    let mut cause = String::new();
    for path in candidates {
        // SAFETY: this is the library that the bindings describe.
        match unsafe { Cupti::new(path) } {
            Ok(cupti) => return Ok(cupti),
            Err(error) => cause = with_cause(&error),
        }
    }
    Err(format!("CUPTI from CUDA 12.6 or later is needed ({cause}); set CUDA_HOME, or `pip install nvidia-cuda-cupti`"))
}

fn with_cause(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into() }
}

pub fn check(function: &str, result: CUresult) -> GpuResult<()> {
    match result {
        CUDA_SUCCESS => Ok(()),
        CUDA_ERROR_OUT_OF_MEMORY => Err(GpuError::OutOfMemory),
        _ => {
            let mut name = null();
            // SAFETY: the driver gives a static string, or leaves the pointer null.
            let name = unsafe {
                driver().cuGetErrorName(result, &raw mut name);
                text(name)
            };
            Err(GpuError::Failed(format!("{function} gave {name}")))
        }
    }
}

pub fn check_cupti(function: &str, result: CUptiResult) -> Result<(), String> {
    let remedy = match result {
        cupti::CUPTI_SUCCESS => return Ok(()),
        cupti::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES | cupti::CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES => {
            return Err(NO_PERMISSION.into());
        }
        cupti::CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => {
            "; another tool in this process holds CUPTI (torch.profiler, ncu or nsys), so run without it"
        }
        cupti::CUPTI_ERROR_HARDWARE_BUSY => {
            "; another profiler holds the counters (ncu, or DCGM: `dcgmi profile --pause`). `rangereplay verify` needs none"
        }
        _ => "",
    };
    let mut name = null();
    // SAFETY: CUPTI gives a static string, or leaves the pointer null.
    let name = unsafe {
        cupti().cuptiGetResultString(result, &raw mut name);
        text(name)
    };
    Err(format!("{function} gave {name}{remedy}"))
}

pub const NO_PERMISSION: &str = "no permission to read NVIDIA's counters (ERR_NVGPUCTRPERM); run as root or with \
    CAP_SYS_ADMIN, or load the driver with NVreg_RestrictProfilingToAdminUsers=0. `rangereplay verify` needs none";

/// A checked driver call. Its pointers must be valid for it; the driver checks handles itself.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::libraries::check(stringify!($function), $crate::cuda::libraries::status!($function($($argument),*)))
    };
}

/// As [`call`], but gives the driver's own code, for calls whose failure is an answer.
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let driver = $crate::cuda::libraries::driver();
        // SAFETY: callers pass pointers to their own locals, or on from the program's call in progress.
        unsafe { driver.$function($($argument),*) }
    }};
}

/// As [`call`], and gives what the driver writes through the first argument, written `_`.
macro_rules! query {
    ($function:ident(_ $(, $argument:expr)* $(,)?)) => {{
        let mut answer = Default::default();
        $crate::cuda::libraries::call!($function(&raw mut answer $(, $argument)*)).map(|()| answer)
    }};
}

pub(super) use {call, query, status};

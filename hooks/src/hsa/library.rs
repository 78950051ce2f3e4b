//! Finds ROCm's libraries, and tells which of them made a call.

use crate::interpose::find_library;
use libloading::Library;
use libloading::os::unix;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The file of a library that this process has loaded.
pub fn loaded_path(name: &str) -> Option<PathBuf> {
    find_library(|library| library.is_one_of(&[name]).then(|| OsStr::from_bytes(library.path.to_bytes()).into()))
}

/// The folders that may hold ROCm's libraries: the loaded runtime's, then the installation's.
/// They differ under a Python package that brings its own runtime and nothing else.
pub fn rocm_folders() -> impl Iterator<Item = PathBuf> {
    let runtime = loaded_path("libhsa-runtime64").and_then(|path| Some(path.canonicalize().ok()?.parent()?.to_owned()));
    let named = std::env::var_os("ROCM_PATH").map(PathBuf::from).filter(|path| path.is_absolute());
    runtime.into_iter().chain([named.unwrap_or_else(|| "/opt/rocm".into()).join("lib")])
}

/// One of the versions of a library: the one in use, else from beside the HSA runtime, the usual
/// search path, or a ROCm installation. It stays loaded.
pub fn open(name: &str, versions: &[u32]) -> Result<Library, String> {
    let mut folders: Vec<_> = rocm_folders().collect();
    folders.insert(folders.len() - 1, PathBuf::new());
    let files = folders
        .iter()
        .flat_map(|folder| versions.iter().map(move |version| folder.join(format!("{name}.so.{version}"))));
    let flags = libc::RTLD_LAZY | libc::RTLD_LOCAL | libc::RTLD_NODELETE;
    // SAFETY: ROCm's libraries are made to be loaded at run time.
    let found = loaded_path(name)
        .into_iter()
        .chain(files)
        .find_map(|path| unsafe { unix::Library::open(Some(path), flags) }.ok());
    found
        .map(Library::from)
        .ok_or_else(|| format!("{name} was not found; install ROCm, or set ROCM_PATH to its folder"))
}

/// Who is calling the HSA runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The program, or a library that leaves all memory to it.
    Program,
    Hip,
    /// It has kernarg pools as HIP does, and no way to tell them from the program's buffers.
    OpenCl,
}

impl Caller {
    /// Looks at several frames, because other tools may stand between the caller and us.
    pub fn of_this_call() -> Self {
        let mut frames = [std::ptr::null_mut(); 32];
        // SAFETY: there is room for that many frames.
        let count = unsafe { libc::backtrace(frames.as_mut_ptr(), 32) };
        let frames = &frames[..count.try_into().unwrap_or(0)];
        let caller = find_library(|library| {
            let runtimes = [(crate::hip::LIBRARY, Self::Hip), ("libamdocl64", Self::OpenCl)];
            let (_, caller) = runtimes.into_iter().find(|&(name, _)| library.is_one_of(&[name]))?;
            frames.iter().any(|&frame| library.contains(frame as u64)).then_some(caller)
        });
        caller.unwrap_or(Self::Program)
    }
}

//! The disassembler in comgr, ROCm's code object manager. Its interface is the same in every
//! release, whichever LLVM is behind it.

use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{fs, ptr};

use libloading::Library;

use crate::Error;

const TARGET: &CStr = c"amdgcn-amd-amdhsa--gfx942";

type ReadMemory = unsafe extern "C" fn(u64, *mut u8, u64, *mut c_void) -> u64;
type PrintInstruction = unsafe extern "C" fn(*const c_char, *mut c_void);
type PrintAddress = extern "C" fn(u64, *mut c_void);
type Create = unsafe extern "C" fn(*const c_char, ReadMemory, PrintInstruction, PrintAddress, *mut u64) -> u32;
type Disassemble = unsafe extern "C" fn(u64, u64, *mut c_void, *mut u64) -> u32;

struct Comgr {
    _library: Library,
    disassemble: Disassemble,
    handle: u64,
}

/// The user data of comgr's callbacks.
struct Request {
    code: Vec<u8>,
    text: String,
}

/// Loads the disassembler now, which otherwise happens at the first dispatch.
///
/// Call it on one of the program's threads. A library's constructor may wait for a kernel while it
/// holds the dynamic loader's lock, and a queue's thread could then never load anything.
pub fn load_disassembler() -> Result<(), Error> {
    comgr().map(drop)
}

fn comgr() -> Result<&'static Mutex<Comgr>, Error> {
    static COMGR: LazyLock<Result<Mutex<Comgr>, String>> = LazyLock::new(|| load().map(Mutex::new));
    COMGR.as_ref().map_err(|reason| Error::Disassembler(reason.clone()))
}

/// The text and the size in bytes of the instruction that `words` start with.
pub fn disassemble(words: &[u32]) -> Result<(String, u64), Error> {
    let comgr = comgr()?.lock().unwrap_or_else(PoisonError::into_inner);
    let code = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut request = Request { code, text: String::new() };
    let mut size = 0;
    // SAFETY: the handle is live and locked, and the request outlives the callbacks.
    let status = unsafe { (comgr.disassemble)(comgr.handle, 0, (&raw mut request).cast(), &mut size) };
    Ok(if status == 0 { (request.text, size) } else { (format!(".long {:#010x}", words[0]), 4) })
}

fn load() -> Result<Comgr, String> {
    let path = locate().ok_or("libamd_comgr is neither loaded nor beside libhsa-runtime64")?;
    let failed = |error: libloading::Error| format!("{}: {error}", path.display());
    // SAFETY: this is the comgr of the ROCm in use, and the types are those of `amd_comgr.h`.
    unsafe {
        let library = Library::new(&path).map_err(failed)?;
        let create = *library.get::<Create>("amd_comgr_create_disassembly_info").map_err(failed)?;
        let disassemble = *library.get("amd_comgr_disassemble_instruction").map_err(failed)?;
        let mut handle = 0;
        match create(TARGET.as_ptr(), read_memory, print_instruction, print_address, &mut handle) {
            0 => Ok(Comgr { _library: library, disassemble, handle }),
            status => Err(format!("{} refused gfx942 with status {status}", path.display())),
        }
    }
}

/// HIP loads comgr itself. A plain HSA program does not, but has it beside the runtime.
fn locate() -> Option<PathBuf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let is =
        |path: &Path, library: &str| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(library));
    let mapped = |library| {
        let mut paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
        paths.find(|path| is(path, library))
    };
    mapped("libamd_comgr.so").map(PathBuf::from).or_else(|| {
        let folder = fs::read_dir(mapped("libhsa-runtime64.so")?.parent()?).ok()?;
        folder.flatten().map(|entry| entry.path()).find(|path| is(path, "libamd_comgr.so"))
    })
}

unsafe extern "C" fn read_memory(from: u64, to: *mut u8, size: u64, request: *mut c_void) -> u64 {
    // SAFETY: comgr passes on the request that `disassemble` gave it, and room for `size` bytes.
    unsafe {
        let request = &*request.cast::<Request>();
        let code = request.code.get(from as usize..).unwrap_or_default();
        let count = code.len().min(size as usize);
        ptr::copy_nonoverlapping(code.as_ptr(), to, count);
        count as u64
    }
}

unsafe extern "C" fn print_instruction(text: *const c_char, request: *mut c_void) {
    // SAFETY: comgr passes on the request that `disassemble` gave it, and a C string.
    let (request, text) = unsafe { (&mut *request.cast::<Request>(), CStr::from_ptr(text)) };
    request.text = without_comments(text.to_string_lossy().trim());
}

/// A newer LLVM remarks on operands that it would not have chosen, though the hardware runs them.
fn without_comments(text: &str) -> String {
    text.split("/*").map(|part| part.split_once("*/").map_or(part, |(_, code)| code)).collect()
}

extern "C" fn print_address(_: u64, _: *mut c_void) {}

#[cfg(test)]
mod tests {
    #[test]
    fn remarks_on_operands_are_dropped() {
        let text = "v_readfirstlane_b32 m0/*Invalid register, operand has 'SReg_32_XM0' register class*/, v0";
        assert_eq!(super::without_comments(text), "v_readfirstlane_b32 m0, v0");
    }
}

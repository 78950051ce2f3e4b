//! Which library a launch comes from, and which call of the program, by a walk of this thread's stack.
//!
//! Names come from each library's own table of exports. `dladdr` would wait for a `dlopen` whose
//! constructors may be waiting for us.

use crate::host_memory::read_host;
use crate::interpose::{Library, find_library};
use crate::stack;
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};
use parking_lot::Mutex;
use rangereplay_engine::address::{Address, Span};
use rangereplay_engine::kernel_names::demangle;
use rangereplay_engine::results::Caller;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_FRAMES: usize = 256;

const RUNTIMES: [&str; 7] =
    ["libamdhip64", "libamdocl64", "libhsa-runtime64", "librocprofiler-sdk", "libcuda", "libcudart", "libcupti"];
/// These start threads and call functions back, on anyone's behalf.
const SYSTEM: [&str; 7] = ["librangereplay", "libc", "libpthread", "libstdc++", "libgomp", "libomp", "ld-linux"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    System,
    Runtime,
    Library,
    /// What it calls directly is a binding, which the program's author never sees.
    Interpreter,
    Program,
}

#[derive(Debug)]
struct Frame {
    role: Role,
    file: String,
    /// The export by which the stack entered this frame's library, if that is here.
    entry: Option<String>,
}

/// `call` names the launch if the stack does not.
pub fn of_this_thread(call: &str) -> Caller {
    let mut returns = Vec::new();
    stack::any(|frame| {
        returns.push(frame.address);
        returns.len() == MAX_FRAMES
    });
    // A return address may lie just past the end of its function.
    let places: Vec<_> =
        returns.into_iter().filter_map(|address| Some((address, Place::of(address.wrapping_sub(1))?))).collect();
    let frame = |(depth, (_, place)): (usize, &(u64, Place))| {
        let outer = places.get(depth + 1).filter(|(_, outer)| outer.path != place.path);
        // A function that ends by jumping to another has left the stack, but its caller still names it.
        let called = |address| Place::of(call_target(address)?).filter(|target| target.path == place.path)?.export();
        let named = outer.filter(|_| matches!(place.role, Role::Library | Role::Runtime));
        Frame {
            role: place.role,
            file: place.path.file_name().unwrap_or_default().to_string_lossy().into(),
            entry: named.and_then(|&(address, _)| called(address).or_else(|| place.export())),
        }
    };
    judge(places.iter().enumerate().map(frame).collect(), call)
}

/// `frames` are innermost first.
fn judge(mut frames: Vec<Frame>, call: &str) -> Caller {
    let own = frames.iter().position(|frame| matches!(frame.role, Role::Program | Role::Interpreter));
    frames.truncate(own.map_or(frames.len(), |own| own + 1));
    let entries =
        |role| frames.iter().rev().filter(move |frame| frame.role == role).filter_map(|frame| frame.entry.as_deref());
    let direct = match &frames[..] {
        [.., Frame { role: Role::Library, entry, .. }, Frame { role: Role::Program, .. }] => entry.as_deref(),
        _ => None,
    };
    // Beneath an interpreter, or on a library's own thread, C names are the interfaces.
    let is_plain = |name: &&str| !name.starts_with('_');
    let api =
        direct.or_else(|| entries(Role::Library).find(is_plain)).or_else(|| entries(Role::Runtime).find(is_plain));
    let source = frames.iter().find(|frame| !matches!(frame.role, Role::System | Role::Runtime));
    let name = demangle(api.unwrap_or(call));
    Caller {
        source: source.map_or("unknown", |frame| &frame.file).into(),
        parent_api: name.rsplit_once('(').map_or(&*name, |(function, _)| function).into(),
    }
}

struct Place {
    path: PathBuf,
    role: Role,
    offset: Address,
}

impl Place {
    fn of(address: u64) -> Option<Self> {
        find_library(|library| library.contains(address).then(|| Self::within(library, address)))
    }

    fn within(library: &Library, address: u64) -> Self {
        let is_main = library.path.is_empty();
        let path = if is_main {
            std::env::current_exe().unwrap_or_default()
        } else {
            OsStr::from_bytes(library.path.to_bytes()).into()
        };
        let file = path.file_name().unwrap_or_default().as_bytes();
        let role = match () {
            () if file.starts_with(b"python") || file.starts_with(b"libpython") => Role::Interpreter,
            // Through libffi, a script calls a library's own interface.
            () if is_main || library.is_one_of(&["libffi"]) => Role::Program,
            () if library.is_one_of(&RUNTIMES) => Role::Runtime,
            () if library.is_one_of(&SYSTEM) => Role::System,
            () => Role::Library,
        };
        Self { path, role, offset: Address(address.wrapping_sub(library.base)) }
    }

    /// The exported function that this is in.
    fn export(&self) -> Option<String> {
        static EXPORTS: Mutex<BTreeMap<PathBuf, Vec<(Span, String)>>> = Mutex::new(BTreeMap::new());
        let mut known = EXPORTS.lock();
        let exports = known.entry(self.path.clone()).or_insert_with(|| exports_of(&self.path).unwrap_or_default());
        let (span, name) = exports[..exports.partition_point(|(span, _)| span.start <= self.offset)].last()?;
        span.contains(self.offset).then(|| name.clone())
    }
}

fn exports_of(path: &Path) -> Option<Vec<(Span, String)>> {
    // SAFETY: the process has this file mapped already, and fails as soon as we would if it is cut.
    let bytes = unsafe { Mmap::map(&File::open(path).ok()?) }.ok()?;
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).ok()?;
    let functions = file.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
    let mut exports: Vec<_> = functions
        .filter_map(|symbol| Some((Span::new(symbol.address(), symbol.size()), symbol.name().ok()?.to_owned())))
        .collect();
    exports.sort_by_key(|(span, _)| span.start);
    Some(exports)
}

/// Where the x86-64 call that returns to `address` went, if it went through the linker's table.
fn call_target(address: u64) -> Option<u64> {
    fn read<const N: usize>(from: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        read_host(Address(from), &mut bytes).ok().map(|()| bytes)
    }
    let relative = |end: u64| Some(end.wrapping_add_signed(i32::from_le_bytes(read(end.wrapping_sub(4))?).into()));
    let slot = match read(address.wrapping_sub(6)).filter(|_| cfg!(target_arch = "x86_64"))? {
        [0xFF, 0x15] => relative(address)?,
        [_, 0xE8] => {
            // The stub's jump may follow an `endbr64` and a `bnd` prefix.
            let stub = relative(address)?;
            let jump = read::<7>(stub)?.array_windows().position(|pair| *pair == [0xFF, 0x25])?;
            relative(stub + jump as u64 + 6)?
        }
        _ => return None,
    };
    read(slot).map(u64::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(outer: &[(Role, &str, &str)]) -> [String; 2] {
        let inner = [(Role::System, "librangereplay.so", ""), (Role::Runtime, "libcudart.so", "cudaLaunchKernel")];
        let frame = |&(role, file, entry): &(Role, &str, &str)| Frame {
            role,
            file: file.into(),
            entry: (!entry.is_empty()).then(|| entry.into()),
        };
        let found = judge(inner.iter().chain(outer).map(frame).collect(), "cuLaunchKernel");
        [found.source, found.parent_api]
    }

    #[test]
    fn the_parent_is_the_outermost_call_that_the_author_knows() {
        let (lt, blas) = ((Role::Library, "lt.so", "ltMatmul"), (Role::Library, "blas.so", "gemm"));
        let (wrapper, program) = ((Role::Library, "wrapper.so", "_ZN2at2mmEi"), (Role::Program, "app", ""));
        let (python, thread) = ((Role::Interpreter, "python3", ""), (Role::System, "libc.so.6", ""));
        assert_eq!(caller(&[program]), ["app", "cudaLaunchKernel"]);
        assert_eq!(caller(&[lt, blas, program, blas]), ["lt.so", "gemm"]);
        assert_eq!(caller(&[lt, blas, wrapper, program]), ["lt.so", "at::mm"]);
        assert_eq!(caller(&[lt, blas, wrapper, python]), ["lt.so", "gemm"]);
        assert_eq!(caller(&[wrapper, thread]), ["wrapper.so", "cudaLaunchKernel"]);
    }
}

//! Finds the functions that our exports stand in front of, and the libraries that they live in.

use std::ffi::{CStr, CString, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

/// A function's name as a C string.
macro_rules! symbol {
    ($name:ident) => {
        match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
            Ok(symbol) => symbol,
            Err(_) => unreachable!(),
        }
    };
}
pub(crate) use symbol;

/// The definition of a symbol that a program would call without us. `F` is its pointer type.
pub struct Next<F> {
    symbol: &'static CStr,
    libraries: &'static [&'static str],
    found: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    /// `libraries`, such as `libamdhip64`, are searched if the symbol is not global, as under Python.
    ///
    /// # Safety
    /// `F` is the type of a pointer to this function.
    pub const unsafe fn new(symbol: &'static CStr, libraries: &'static [&'static str]) -> Self {
        assert!(size_of::<F>() == size_of::<*mut c_void>());
        Self { symbol, libraries, found: AtomicPtr::new(null_mut()), signature: PhantomData }
    }

    /// Takes no lock once it has been found. What is not loaded yet is looked for again next time.
    #[inline]
    pub fn get(&self) -> Option<F> {
        let address = NonNull::new(self.found.load(Ordering::Acquire)).or_else(|| self.find())?;
        // SAFETY: `new` was promised that the symbol is an `F`.
        Some(unsafe { std::mem::transmute_copy(&address) })
    }

    #[cold]
    fn find(&self) -> Option<NonNull<c_void>> {
        let address = lookup(libc::RTLD_NEXT, self.symbol).or_else(|| {
            let path = find_library(|library| library.is_one_of(self.libraries).then(|| CString::from(library.path)))?;
            // SAFETY: this loads nothing. The handle is never closed, so the address stays good.
            let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            lookup(NonNull::new(handle)?.as_ptr(), self.symbol)
        })?;
        self.found.store(address.as_ptr(), Ordering::Release);
        Some(address)
    }
}

fn lookup(handle: *mut c_void, symbol: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the handle is open or a pseudo-handle, and the name is a C string.
    let address = NonNull::new(unsafe { libc::dlsym(handle, symbol.as_ptr()) });
    if address.is_none() {
        // SAFETY: no arguments. It clears our failure, which the program must not take for its own.
        unsafe { libc::dlerror() };
    }
    address
}

pub struct Library<'a> {
    pub path: &'a CStr,
    pub base: u64,
    segments: &'a [libc::Elf64_Phdr],
}

impl Library<'_> {
    /// Whether its file has one of these names, followed by `.so` or by a wheel's `-HASH`.
    pub fn is_one_of(&self, names: &[&str]) -> bool {
        let file = self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        names.iter().any(|name| matches!(file.strip_prefix(name.as_bytes()), Some([b'.' | b'-', ..])))
    }

    pub fn contains(&self, address: u64) -> bool {
        let mut loaded = self.segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
        loaded.any(|segment| address.wrapping_sub(self.base).wrapping_sub(segment.p_vaddr) < segment.p_memsz)
    }
}

/// Whether `address` lies in a library with one of these names.
pub fn is_within(address: u64, names: &[&str]) -> bool {
    find_library(|library| library.contains(address).then(|| library.is_one_of(names))) == Some(true)
}

/// The first answer of `ask` over the loaded libraries. Unlike `dladdr`, this does not wait for a
/// `dlopen` whose constructors may be waiting for us.
pub fn find_library<R>(mut ask: impl FnMut(&Library) -> Option<R>) -> Option<R> {
    type Visit<'a> = &'a mut dyn FnMut(&Library) -> bool;

    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library that stays loaded for the call, and `visit` is ours.
        unsafe {
            let info = &*info;
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let library = Library { path: CStr::from_ptr(info.dlpi_name), base: info.dlpi_addr, segments };
            (*visit.cast::<Visit>())(&library).into()
        }
    }

    let mut answer = None;
    let mut visit: Visit = &mut |library| {
        answer = ask(library);
        answer.is_some()
    };
    // SAFETY: `visit` outlives the call, and has the type that `each` expects.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_known_by_its_whole_name() {
        let is_cuda = |path| Library { path, base: 0, segments: &[] }.is_one_of(&["libcuda"]);
        assert!(is_cuda(c"/usr/lib/libcuda.so.1"));
        assert!(is_cuda(c"torch.libs/libcuda-4f2a.so"));
        assert!(!is_cuda(c"/usr/lib/libcudart.so.13"));
        assert!(!is_cuda(c"/opt/libcuda.d/libmine.so"));
    }

    #[test]
    fn the_next_definition_lies_in_its_own_library() {
        // SAFETY: this is the signature of `getpid`.
        let next = unsafe { Next::<extern "C" fn() -> u32>::new(c"getpid", &[]) }.get().unwrap();
        assert_eq!(next(), std::process::id());
        let in_libc =
            find_library(|library| library.contains(next as usize as u64).then(|| library.is_one_of(&["libc"])));
        assert_eq!(in_libc, Some(true));
    }
}

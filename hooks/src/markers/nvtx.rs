//! NVTX. Each copy of it in a process loads `NVTX_INJECTION64_PATH`, and hands us its table of
//! functions to fill in. A range in a named domain is called `DOMAIN@NAME`, as in Nsight Compute.

use super::{Family, Key, ThreadKey, close, open, text, unique_id};
use crate::per_process::PerProcess;
use libc::wchar_t;
use parking_lot::Mutex;
use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::{c_char, c_int, c_uint, c_void};

/// `NVTX_NO_PUSH_POP_TRACKING`: what a push or a pop returns when no tool is attached.
const NO_LEVEL: c_int = -2;

/// A domain or a registered string. Null is the default domain.
type Handle = Option<&'static String>;

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    /// Gives an array of pointers to the slots that the program calls through.
    function_table:
        unsafe extern "C" fn(module: c_int, table: *mut *const *mut *const c_void, count: *mut c_uint) -> c_int,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_color_and_payload: [u32; 7],
    message_kind: i32,
    message: *const c_void,
}

/// Returns 0 to leave NVTX switched off.
///
/// # Safety
/// `export_table` is NVTX's.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(export_table: unsafe extern "C" fn(u32) -> *const Callbacks) -> c_int {
    const CALLBACKS: u32 = 1;
    const CORE: c_int = 1;
    const CORE2: c_int = 5;
    // By module and `NVTX_CBID_*`. NVTX makes the slots that we leave alone do nothing.
    let functions: [(c_int, c_uint, *const c_void); 16] = [
        (CORE, 4, start::<*const Attributes> as _),
        (CORE, 5, start::<*const c_char> as _),
        (CORE, 6, start::<*const wchar_t> as _),
        (CORE, 7, end as _),
        (CORE, 8, push::<*const Attributes> as _),
        (CORE, 9, push::<*const c_char> as _),
        (CORE, 10, push::<*const wchar_t> as _),
        (CORE, 11, pop as _),
        (CORE2, 2, start_in::<*const Attributes> as _),
        (CORE2, 3, end_in as _),
        (CORE2, 4, push_in::<*const Attributes> as _),
        (CORE2, 5, pop_in as _),
        (CORE2, 10, register::<*const c_char> as _),
        (CORE2, 11, register::<*const wchar_t> as _),
        (CORE2, 12, intern::<*const c_char> as _),
        (CORE2, 13, intern::<*const wchar_t> as _),
    ];
    // SAFETY: NVTX's tables are static, and each function has the signature of its slot.
    unsafe {
        let Some(callbacks) = export_table(CALLBACKS).as_ref() else { return 0 };
        for (module, id, function) in functions {
            let (mut table, mut count) = (std::ptr::null(), 0);
            if (callbacks.function_table)(module, &raw mut table, &raw mut count) != 0
                && id < count
                && let Some(slot) = (*table.add(id as usize)).as_mut()
            {
                *slot = function;
            }
        }
    }
    1
}

/// A name in one of NVTX's three forms: A, W and Ex.
trait Message: Copy {
    /// # Safety
    /// It is null, or valid as NVTX requires for `'a`.
    unsafe fn text<'a>(self) -> Cow<'a, str>;
}

impl Message for *const c_char {
    unsafe fn text<'a>(self) -> Cow<'a, str> {
        // SAFETY: the caller's promise.
        unsafe { text(self) }
    }
}

impl Message for *const wchar_t {
    unsafe fn text<'a>(self) -> Cow<'a, str> {
        if self.is_null() {
            return "".into();
        }
        // SAFETY: the caller's promise. A `wchar_t` is UTF-32 on Linux.
        let units = unsafe { std::slice::from_raw_parts(self.cast::<u32>(), libc::wcslen(self)) };
        units.iter().map(|&unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}

impl Message for *const Attributes {
    unsafe fn text<'a>(self) -> Cow<'a, str> {
        const ASCII: i32 = 1;
        const UNICODE: i32 = 2;
        const REGISTERED: i32 = 3;
        // SAFETY: the caller's promise. A registered string came from `intern`.
        unsafe {
            match self.as_ref().map(|attributes| (attributes.message_kind, attributes.message)) {
                Some((ASCII, message)) => message.cast::<c_char>().text(),
                Some((UNICODE, message)) => message.cast::<wchar_t>().text(),
                Some((REGISTERED, message)) => message.cast::<String>().as_ref().map_or("", String::as_str).into(),
                _ => "".into(),
            }
        }
    }
}

/// The same text always gives the same handle, so two libraries can share a domain by name.
unsafe extern "C" fn intern<M: Message>(name: M) -> Handle {
    static KNOWN: PerProcess<Mutex<HashSet<&'static String>>> = PerProcess::new();
    // SAFETY: NVTX's caller vouches for the name.
    let name = unsafe { name.text() }.into_owned();
    let mut known = KNOWN.get().lock();
    let handle = known.get(&name).copied().unwrap_or_else(|| Box::leak(Box::new(name)));
    known.insert(handle);
    Some(handle)
}

unsafe extern "C" fn register<M: Message>(_domain: Handle, name: M) -> Handle {
    // SAFETY: NVTX's caller vouches for the name.
    unsafe { intern(name) }
}

/// # Safety
/// As for [`Message::text`].
unsafe fn open_named<M: Message>(key: Key, domain: Handle, name: M) {
    open(key, || {
        // SAFETY: the caller's promise.
        let name = unsafe { name.text() };
        match domain {
            Some(domain) => format!("{domain}@{name}").into(),
            None => name,
        }
    });
}

fn stack(domain: Handle) -> Key {
    Key::Stack(Family::Nvtx(domain.map_or(0, |name| std::ptr::from_ref(name).addr())), ThreadKey::current())
}

/// Ids are unique across domains.
fn started(id: u64) -> Key {
    Key::Id(Family::Nvtx(0), id)
}

unsafe extern "C" fn push_in<M: Message>(domain: Handle, name: M) -> c_int {
    // SAFETY: NVTX's caller vouches for the name.
    unsafe { open_named(stack(domain), domain, name) };
    NO_LEVEL
}

extern "C" fn pop_in(domain: Handle) -> c_int {
    close(stack(domain));
    NO_LEVEL
}

unsafe extern "C" fn start_in<M: Message>(domain: Handle, name: M) -> u64 {
    let id = unique_id();
    // SAFETY: NVTX's caller vouches for the name.
    unsafe { open_named(started(id), domain, name) };
    id
}

extern "C" fn end_in(_domain: Handle, id: u64) {
    end(id);
}

unsafe extern "C" fn push<M: Message>(name: M) -> c_int {
    // SAFETY: NVTX's caller vouches for the name.
    unsafe { push_in(None, name) }
}

extern "C" fn pop() -> c_int {
    pop_in(None)
}

unsafe extern "C" fn start<M: Message>(name: M) -> u64 {
    // SAFETY: NVTX's caller vouches for the name.
    unsafe { start_in(None, name) }
}

extern "C" fn end(id: u64) {
    close(started(id));
}

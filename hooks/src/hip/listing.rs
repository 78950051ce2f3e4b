//! Asks HIP whether it allocated a block for the program. It lists those, and not its own pools.

use super::LIBRARY;
use crate::interpose::Next;
use rangereplay_engine::address::Span;
use std::cell::Cell;
use std::ffi::c_int;

/// `hipPointerAttribute_t`, which opens with the type of the memory. The rest has room to grow.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    memory_type: c_int,
    rest: [u64; 15],
}

const UNREGISTERED: c_int = 0;

// SAFETY: these are the functions' signatures.
static ATTRIBUTES: Next<unsafe extern "C" fn(*mut Attributes, u64) -> c_int> =
    unsafe { Next::new(c"hipPointerGetAttributes", &[LIBRARY]) };
// SAFETY: as above.
static RANGE: Next<unsafe extern "C" fn(*mut u64, *mut u64, u64) -> c_int> =
    unsafe { Next::new(c"hipMemGetAddressRange", &[LIBRARY]) };

thread_local! {
    static ASKING: Cell<bool> = const { Cell::new(false) };
}

pub fn find_functions() {
    _ = (ATTRIBUTES.get(), RANGE.get());
}

/// Whether this thread is in [`lists`], where the HSA runtime must seem to know no address.
///
/// For any address that it does know, HIP would make a stand-in allocation. Once that exists,
/// HIP 6.3 crashes or hangs at exit if it has used two GPUs.
pub fn is_being_asked() -> bool {
    ASKING.get()
}

pub fn lists(block: Span) -> bool {
    let (attributes_of, range_of) = ATTRIBUTES.get().zip(RANGE.get()).expect("HIP has pointer queries");
    let (mut attributes, mut base, mut bytes) = (Attributes::default(), 0, 0);
    ASKING.set(true);
    // SAFETY: the pointers are to locals. The first call succeeds for any address, and the second
    // for any that the first knows, so the program finds no error of ours in `hipGetLastError`.
    let is_known = unsafe {
        attributes_of(&raw mut attributes, block.start.0) == 0
            && attributes.memory_type != UNREGISTERED
            && range_of(&raw mut base, &raw mut bytes, block.start.0) == 0
    };
    ASKING.set(false);
    // Where kernels can use pageable memory, HIP may answer with its stand-in all the same. That
    // has a false base, and registered memory has none.
    is_known && (base == block.start.0 || base == 0) && (1..=block.bytes).contains(&bytes)
}

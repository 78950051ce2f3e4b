//! Asks HIP whether it allocated a block for the program. It lists those, and not its own pools.

use super::LIBRARY;
use crate::interpose::Next;
use rangereplay_engine::address::Span;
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

pub fn lists(block: Span) -> bool {
    let (attributes_of, range_of) = ATTRIBUTES.get().zip(RANGE.get()).expect("HIP has pointer queries");
    let (mut attributes, mut base, mut bytes) = (Attributes::default(), 0, 0);
    // SAFETY: the pointers are to locals. The first call succeeds for any address, and the second
    // for any that the first knows, so the program finds no error of ours in `hipGetLastError`.
    let is_known = unsafe {
        attributes_of(&raw mut attributes, block.start.0) == 0
            && attributes.memory_type != UNREGISTERED
            && range_of(&raw mut base, &raw mut bytes, block.start.0) == 0
    };
    // For all other memory of the HSA runtime, HIP answers with one stand-in that has a false base.
    // Registered memory has none.
    is_known && (base == block.start.0 || base == 0) && (1..=block.bytes).contains(&bytes)
}

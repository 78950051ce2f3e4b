//! The calls that ROCm added after 6.3.
//!
//! [`descriptors`] follows two of them. Any other that may move data, share memory or make a queue
//! ends the profile before it runs: a later replay could undo what it writes. Finished ranges are
//! kept, and the program runs on as usual.

mod descriptors;

use super::abi::{AmdExtTable, ApiTableVersion};
use super::runtime;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The next entries of the table in order, and whether each is harmless.
const KNOWN: [(&str, bool); 20] = [
    ("hsa_amd_signal_wait_all", true),
    ("hsa_amd_memory_get_preferred_copy_engine", true),
    ("hsa_amd_portable_export_dmabuf_v2", false),
    ("hsa_amd_ais_file_write", false),
    ("hsa_amd_ais_file_read", false),
    ("hsa_amd_counted_queue_acquire", false),
    ("hsa_amd_counted_queue_release", true),
    ("hsa_amd_memory_async_batch_copy", false),
    ("hsa_amd_agent_preload", true),
    ("hsa_amd_svm_discard_batch_async", false),
    ("hsa_amd_signal_get_event_id", true),
    ("hsa_amd_external_semaphore_handle_open", false),
    ("hsa_amd_external_semaphore_handle_close", true),
    ("hsa_amd_vmem_export_fabric_handle", false),
    ("hsa_amd_vmem_import_fabric_handle", false),
    ("hsa_amd_queue_create", false),
    ("hsa_amd_queue_signal_external_semaphore", false),
    ("hsa_amd_queue_wait_external_semaphore", false),
    ("hsa_amd_image_create_v2", false),
    ("hsa_amd_interop_map_buffer_with_size", false),
];

/// Places in [`KNOWN`].
const BATCH_COPY: usize = 7;
const QUEUE_CREATE: usize = 15;

/// More integer arguments than any call has. Those that a caller did not pass are read and ignored.
type Entry = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, OnStack) -> u64;

#[repr(C)]
struct OnStack([u64; 10]);

macro_rules! stand_ins {
    ($($index:literal)*) => { &[$(stand_in::<$index>),*] };
}

const STAND_INS: &[Entry] =
    stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

static THEIRS: [AtomicUsize; STAND_INS.len()] = [const { AtomicUsize::new(0) }; STAND_INS.len()];

/// # Safety
/// `F` is the type of the table's entry at `index`, which [`install`] has replaced.
unsafe fn theirs<F>(index: usize) -> F {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&THEIRS[index].load(SeqCst)) }
}

fn end_profile(call: &str) {
    static ENDING: Once = Once::new();
    runtime::hook(|runtime| {
        let problem = || format!("profiling ended at {call}, which rangereplay cannot follow; ROCm 6 does not have it");
        // A second thread must wait here too, until the last replay is over.
        ENDING.call_once_force(|_| runtime.engine.give_up(problem()));
    });
}

unsafe extern "C" fn stand_in<const INDEX: usize>(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    rest: OnStack,
) -> u64 {
    end_profile(KNOWN.get(INDEX).map_or("a call of a newer ROCm", |known| known.0));
    // SAFETY: these are the caller's own arguments.
    unsafe { theirs::<Entry>(INDEX)(a, b, c, d, e, f, rest) }
}

/// # Safety
/// `table` has as many bytes as its version says.
pub unsafe fn install(table: *mut AmdExtTable) -> Result<(), String> {
    // SAFETY: the caller's promise. All that follows the version is pointers to functions.
    let newer = unsafe {
        let bytes = ((*table.cast::<ApiTableVersion>()).minor_id as usize).saturating_sub(size_of::<AmdExtTable>());
        std::slice::from_raw_parts_mut(table.wrapping_add(1).cast::<usize>(), bytes / size_of::<usize>())
    };
    if newer.len() > STAND_INS.len() {
        return Err("this ROCm is too new for this version of rangereplay".into());
    }
    for (index, entry) in newer.iter_mut().enumerate() {
        if *entry != 0 && KNOWN.get(index).is_none_or(|&(_, is_harmless)| !is_harmless) {
            let ours = match index {
                BATCH_COPY => descriptors::batch_copy as *const () as usize,
                QUEUE_CREATE => descriptors::queue_create as *const () as usize,
                _ => STAND_INS[index] as usize,
            };
            THEIRS[index].store(std::mem::replace(entry, ours), SeqCst);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    type Nine = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;

    extern "C" fn digits(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64) -> u64 {
        [a, b, c, d, e, f, g, h, i].into_iter().fold(0, |number, digit| number * 10 + digit)
    }

    #[repr(C)]
    struct Longer<const N: usize>(AmdExtTable, [Nine; N]);

    fn installed<const N: usize>() -> Result<[Nine; N], String> {
        let mut table = Longer(AmdExtTable::default(), [digits as Nine; N]);
        table.0.version.minor_id = size_of_val(&table).try_into().unwrap();
        // SAFETY: the table has that size.
        unsafe { install((&raw mut table).cast()) }.map(|()| table.1)
    }

    #[test]
    fn newer_calls_are_caught_and_keep_their_arguments() {
        let entries = installed::<22>().unwrap();
        let is_caught = |index: usize| entries[index] as usize == STAND_INS[index] as usize;
        assert_eq!([0, 1, 2, 8, 21].map(is_caught), [false, false, true, false, true]);
        let followed = [BATCH_COPY, QUEUE_CREATE];
        assert_eq!(followed.map(|index| KNOWN[index].0), ["hsa_amd_memory_async_batch_copy", "hsa_amd_queue_create"]);
        let mut others = entries.iter().enumerate().filter(|(index, _)| !followed.contains(index));
        assert!(others.all(|(_, entry)| entry(1, 2, 3, 4, 5, 6, 7, 8, 9) == 123_456_789));
        assert!(installed::<33>().is_err());
    }
}

//! Tells HIP's own callbacks from the program's.
//!
//! HIP 6.3 ends each launch of a graph with a callback that only drops a reference, and its packet
//! is the same as a host function's. It need not end a segment if the graph is known to have none.

use super::LIBRARY;
use crate::interpose::Next;
use crate::process;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// `hipGraphNodeType`: a kernel, a copy, a fill, nothing, an event's wait and record, and copies of symbols.
/// An allocation is left out, because HIP's callback may unmap it.
const PLAIN_NODES: [c_int; 8] = [0, 1, 2, 5, 6, 7, 12, 13];
const CHILD_GRAPH: c_int = 4;

// SAFETY: these are the functions' signatures.
static NODES: Next<unsafe extern "C" fn(u64, *mut u64, *mut usize) -> c_int> =
    unsafe { Next::new(c"hipGraphGetNodes", &[LIBRARY]) };
// SAFETY: as above.
static TYPE: Next<unsafe extern "C" fn(u64, *mut c_int) -> c_int> =
    unsafe { Next::new(c"hipGraphNodeGetType", &[LIBRARY]) };
// SAFETY: as above.
static CHILD: Next<unsafe extern "C" fn(u64, *mut u64) -> c_int> =
    unsafe { Next::new(c"hipGraphChildGraphNodeGetGraph", &[LIBRARY]) };

/// The executable graphs that have only plain nodes. No update can change a node's type.
static PLAIN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

/// How many threads are in a call that may add a callback of the program's.
static ADDING_CALLBACKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IN_PLAIN_LAUNCH: Cell<bool> = const { Cell::new(false) };
}

pub fn find_functions() {
    _ = (NODES.get(), TYPE.get(), CHILD.get());
}

/// Whether a callback's packet that this thread sees now is sure to be HIP's. Threads share
/// queues, so it could also be another thread's.
pub fn is_own_callback() -> bool {
    IN_PLAIN_LAUNCH.get() && ADDING_CALLBACKS.load(SeqCst) == 0
}

/// `None` if HIP does not say.
fn is_plain(graph: u64) -> Option<bool> {
    let succeeded = |status| (status == 0).then_some(());
    let (mut count, mut kind, mut child) = (0, 0, 0);
    // SAFETY: the graph has just been instantiated, and the pointers are to locals of the sizes given.
    unsafe {
        succeeded(NODES.get()?(graph, ptr::null_mut(), &raw mut count))?;
        let mut nodes = vec![0; count];
        if count > 0 {
            succeeded(NODES.get()?(graph, nodes.as_mut_ptr(), &raw mut count))?;
        }
        for node in nodes {
            succeeded(TYPE.get()?(node, &raw mut kind))?;
            let is_plain = match kind {
                CHILD_GRAPH => succeeded(CHILD.get()?(node, &raw mut child)).and_then(|()| is_plain(child))?,
                _ => PLAIN_NODES.contains(&kind),
            };
            if !is_plain {
                return Some(false);
            }
        }
    }
    Some(true)
}

/// Makes an executable of the graph that is its second argument, and writes it through its first.
pub fn instantiates(_call: &str, [result, graph]: [u64; 2], theirs: impl FnOnce() -> c_int) -> c_int {
    let status = theirs();
    // SAFETY: the call has just written there.
    if let Some(&executable) = unsafe { (result as *const u64).as_ref().filter(|_| status == 0) } {
        process::hook(|_| match is_plain(graph) {
            Some(true) => PLAIN.lock().insert(executable),
            _ => PLAIN.lock().remove(&executable),
        });
    }
    status
}

pub fn destroys(_call: &str, [executable, _]: [u64; 2], theirs: impl FnOnce() -> c_int) -> c_int {
    process::hook(|_| PLAIN.lock().remove(&executable));
    theirs()
}

pub fn launches(call: &str, arguments @ [executable, _]: [u64; 2], theirs: impl FnOnce() -> c_int) -> c_int {
    if process::hook(|_| PLAIN.lock().contains(&executable)) != Some(true) {
        return calls_back(call, arguments, theirs);
    }
    let outer = IN_PLAIN_LAUNCH.replace(true);
    let status = theirs();
    IN_PLAIN_LAUNCH.set(outer);
    status
}

/// May have the host run a function of the program's.
pub fn calls_back(_call: &str, _arguments: [u64; 2], theirs: impl FnOnce() -> c_int) -> c_int {
    ADDING_CALLBACKS.fetch_add(1, SeqCst);
    let status = theirs();
    ADDING_CALLBACKS.fetch_sub(1, SeqCst);
    status
}

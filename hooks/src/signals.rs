//! Keeps the program's signal handlers from interrupting a replay.
//!
//! A handler may save GPU memory and exit. On a thread that is in one of our hooks, its calls would
//! pass the gate unseen and find memory rolled back. So for the length of a replay each handler has
//! a stand-in, which sends such a thread its signal again as it leaves the hook. Blocking signals
//! would not do: they would go to a runtime's threads, and new threads would inherit the mask.

use crate::{cuda, guard, hip};
use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, sigaction, siginfo_t};
use parking_lot::Mutex;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

/// Those by which a user, a scheduler or a timer asks a program to stop or to save its work. Garbage
/// collectors stop every thread with others, and a replay could then wait for a lock that one holds.
const REQUESTS: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM];

type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);

macro_rules! stand_ins {
    ($($place:literal)*) => { &[$(stand_in::<$place>),*] };
}

const STAND_INS: &[Handler] = stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// Each stand-in keeps its handler for good, in case another thread has read it back and keeps it.
static THEIRS: [OnceLock<sigaction>; STAND_INS.len()] = [const { OnceLock::new() }; STAND_INS.len()];

static REPLAYS: Mutex<usize> = Mutex::new(0);

#[derive(Clone, Copy)]
struct Kept {
    action: &'static sigaction,
    details: Option<siginfo_t>,
}

thread_local! {
    static HAS_KEPT: Cell<bool> = const { Cell::new(false) };
    static KEPT: [Cell<Option<Kept>>; REQUESTS.len()] = const { [const { Cell::new(None) }; REQUESTS.len()] };
}

unsafe extern "C-unwind" fn stand_in<const PLACE: usize>(signal: c_int, details: *mut siginfo_t, context: *mut c_void) {
    let Some(action) = THEIRS[PLACE].get() else { return };
    match REQUESTS.iter().position(|&request| request == signal).filter(|_| guard::is_inside()) {
        Some(request) => {
            // SAFETY: with this flag, the handler would have read them too.
            let details = if action.sa_flags & libc::SA_SIGINFO != 0 { unsafe { details.as_ref() } } else { None };
            KEPT.with(|kept| kept[request].set(Some(Kept { action, details: details.copied() })));
            HAS_KEPT.set(true);
        }
        // SAFETY: the program's own handler, which ignores any arguments that it does not take.
        None => unsafe { mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, details, context) },
    }
}

/// Gives the action before.
fn install(signal: c_int, action: Option<&sigaction>) -> sigaction {
    // SAFETY: zeros are a valid action, and any handler is the program's own or its stand-in.
    unsafe {
        let mut before = mem::zeroed();
        libc::sigaction(signal, action.map_or(ptr::null(), ptr::from_ref), &raw mut before);
        before
    }
}

fn replace_handlers(replacement: impl Fn(&sigaction) -> Option<usize>) {
    for signal in REQUESTS {
        let action = install(signal, None);
        if let Some(handler) = replacement(&action) {
            let before = install(signal, Some(&sigaction { sa_sigaction: handler, ..action }));
            // Another thread has just installed one of its own.
            if before.sa_sigaction != action.sa_sigaction {
                install(signal, Some(&before));
            }
        }
    }
}

fn handler_behind(action: &sigaction) -> Option<usize> {
    let place = STAND_INS.iter().position(|&ours| ours as usize == action.sa_sigaction)?;
    Some(THEIRS[place].get()?.sa_sigaction)
}

fn stand_in_for(action: &sigaction) -> Option<usize> {
    if [libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) || handler_behind(action).is_some() {
        return None;
    }
    let is_same = |known: &sigaction| (known.sa_sigaction, known.sa_flags) == (action.sa_sigaction, action.sa_flags);
    THEIRS.iter().position(|known| is_same(known.get_or_init(|| *action))).map(|place| STAND_INS[place] as usize)
}

/// The stand-ins are in place while any of these exists.
pub struct Deferral(());

impl Deferral {
    pub fn begin() -> Self {
        let mut replays = REPLAYS.lock();
        *replays += 1;
        replace_handlers(stand_in_for);
        Self(())
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        let mut replays = REPLAYS.lock();
        *replays -= 1;
        if *replays == 0 {
            replace_handlers(handler_behind);
        }
    }
}

/// For a thread that may have left our hooks.
#[inline]
pub fn deliver_kept() {
    if HAS_KEPT.get() {
        send_again();
    }
}

#[cold]
fn send_again() {
    // A handler's `exit` would wait for this thread's own ticket, or for a lock that HIP holds.
    if guard::is_inside() || cuda::holds_ticket() || hip::current_call().is_some() {
        return;
    }
    HAS_KEPT.set(false);
    for (request, signal) in REQUESTS.into_iter().enumerate() {
        let Some(Kept { action, details }) = KEPT.with(|kept| kept[request].take()) else { continue };
        // The stand-in has used up this handler's one call.
        if action.sa_flags & libc::SA_RESETHAND != 0 {
            install(signal, Some(action));
        }
        let (process, thread) = (std::process::id(), nix::unistd::gettid().as_raw());
        // SAFETY: a thread may send itself any signal, with any details.
        unsafe {
            match details {
                Some(details) => {
                    _ = libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, &raw const details)
                }
                None => _ = libc::raise(signal),
            }
        }
    }
}

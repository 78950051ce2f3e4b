//! Replays a process's last kernels as it ends, by `exit`, `quick_exit`, `_exit` or `exec`.
//!
//! The last two may be called from a signal handler or a `vfork` child, so their interposers take
//! no lock and allocate nothing until they know that they were not.

use crate::interpose::{Next, symbol};
use crate::{guard, process, stack, tool};
use rangereplay_engine::engine::Engine;
use std::ffi::{c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The engine, once the process's end has finished it, and that process.
static ENDED: OnceLock<(&'static Engine, u32)> = OnceLock::new();

unsafe extern "C" {
    fn at_quick_exit(handler: extern "C" fn()) -> c_int;
}

/// Exit handlers run last first, and the runtime must still be whole for ours. So a back end calls
/// this again at its first submission to each agent, by when the runtime has registered its own.
pub fn finish_at_exit() {
    // SAFETY: the handler lives as long as this library, which is never unloaded.
    unsafe {
        libc::atexit(at_exit);
        at_quick_exit(finish);
    }
}

/// Programs do call `exit` from a handler of Ctrl-C. That runs the runtime's own teardown, which is
/// no safer than a replay.
extern "C" fn at_exit() {
    if let Some(engine) = process::running().filter(|_| !guard::is_inside()) {
        end_profile(engine);
    }
}

extern "C" fn finish() {
    if let Some(engine) = engine_if_safe() {
        end_profile(engine);
    } else if process::running().is_some() {
        // The runtimes are about to be torn down, so the hooks must not replay after this either.
        process::pass_through();
    }
}

fn end_profile(engine: &'static Engine) {
    let _ = guard::contain(|| {
        tool::end_all(engine);
        engine.finish();
    });
    process::pass_through();
    let _ = ENDED.set((engine, std::process::id()));
}

/// For a back end that sees the program use the GPU. After our exit handler that cannot be counted,
/// since the runtime and its counter library may be partly destroyed.
#[inline]
pub fn report_if_late() {
    const LATE: &str = "the GPU was used after profiling had ended, by an exit handler, a static destructor or a \
                        thread that outlived main; those kernels have no counters, so launch them before main returns";
    static REPORTED: AtomicBool = AtomicBool::new(false);
    if let Some(&(engine, pid)) = ENDED.get()
        && !REPORTED.swap(true, Relaxed)
        && pid == std::process::id()
    {
        let _ = guard::contain(|| engine.give_up(LATE));
    }
}

/// An `exec` can fail, so the engine keeps running.
extern "C" fn before_exec() {
    if let Some(engine) = engine_if_safe() {
        let _ = guard::contain(|| engine.checkpoint(None));
    }
}

/// A replay allocates and calls the runtime, which must not happen on top of either, or of us.
fn engine_if_safe() -> Option<&'static Engine> {
    process::running().filter(|_| !guard::is_inside() && !stack::any(|frame| frame.is_interrupted))
}

type Words = *const *const c_char;

macro_rules! interpose {
    ($($before:ident: fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(#[allow(non_snake_case)]
        mod $name {
            use super::*;

            type Function = unsafe extern "C" fn($($kind),*) -> $result;
            // SAFETY: the signature is the C library's.
            pub(super) static NEXT: Next<Function> = unsafe { Next::new(symbol!($name), &[]) };

            /// # Safety
            /// As for the C library's.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
                $before();
                // SAFETY: the caller's own arguments.
                unsafe { NEXT.get().unwrap_or_else(|| std::process::abort())($($argument),*) }
            }
        })*

        fn find_functions() {
            $($name::NEXT.get();)*
        }
    };
}

interpose! {
    finish: fn _exit(status: c_int) -> !;
    finish: fn _Exit(status: c_int) -> !;
    before_exec: fn execv(path: *const c_char, arguments: Words) -> c_int;
    before_exec: fn execve(path: *const c_char, arguments: Words, environment: Words) -> c_int;
    before_exec: fn execvp(file: *const c_char, arguments: Words) -> c_int;
    before_exec: fn execvpe(file: *const c_char, arguments: Words, environment: Words) -> c_int;
    before_exec: fn fexecve(file: c_int, arguments: Words, environment: Words) -> c_int;
}

/// Rust cannot define a variadic function, so these leave the arguments where they are, and jump.
#[cfg(target_arch = "x86_64")]
macro_rules! interpose_variadic {
    ($($name:ident),*) => {
        $(mod $name {
            use super::*;

            // SAFETY: it is only jumped to, with the caller's own arguments.
            pub(super) static NEXT: Next<unsafe extern "C" fn()> = unsafe { Next::new(symbol!($name), &[]) };

            extern "C" fn prepare() -> unsafe extern "C" fn() {
                before_exec();
                NEXT.get().unwrap_or_else(|| std::process::abort())
            }

            /// # Safety
            /// As for the C library's.
            // Every argument is a pointer. Seven pushes keep them all and `al`, and align the stack.
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            unsafe extern "C" fn $name() {
                std::arch::naked_asm!(
                    ".cfi_startproc",
                    ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
                    "push \\register; .cfi_adjust_cfa_offset 8",
                    ".endr",
                    "call {prepare}",
                    "mov r11, rax",
                    ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
                    "pop \\register; .cfi_adjust_cfa_offset -8",
                    ".endr",
                    "jmp r11",
                    ".cfi_endproc",
                    prepare = sym prepare,
                )
            }
        })*

        fn find_variadic_functions() {
            $($name::NEXT.get();)*
        }
    };
}

#[cfg(target_arch = "x86_64")]
interpose_variadic!(execl, execle, execlp);

/// The library's only constructor. `dlsym` locks and allocates, so it cannot be left to the call.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        find_functions();
        #[cfg(target_arch = "x86_64")]
        find_variadic_functions();
    }
    at_load
};

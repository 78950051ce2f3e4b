//! The injected library. Its back ends translate a vendor's calls for the engine, which decides.
//!
//! It is preloaded into every process of a command's tree, so it lives by a guest's rules:
//! - Nothing runs until a GPU runtime, a marker or a tool calls in, but for a few symbol look-ups.
//! - No panic leaves an export, and no signal is handled that the program does not handle.
//! - Global state is never freed, and no thread-local has a destructor: hooks are called during
//!   and after exit.
//! - After `fork`, a flag is checked before any lock.

mod callers;
mod collective;
mod cuda;
mod exit;
mod guard;
mod hip;
mod host_memory;
mod hsa;
mod interpose;
mod markers;
mod per_process;
pub mod policy;
mod probe;
mod process;
mod run;
mod signals;
mod stack;
mod threads;
mod tool;

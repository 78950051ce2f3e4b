//! A software gfx942 beneath the real ROCm runtimes, loaded with `LD_PRELOAD`.
//!
//! ROCr reaches a GPU through a few libc and libdrm calls, which `interpose` answers from
//! `topology` and `driver`. Each queue that ROCr creates is a thread in `queue`, which reaches
//! memory only through its agent's page table in `memory`, and feeds `counters`.
//!
//! Nothing is set up until a process opens `/dev/kfd`. Locks come from `std`, because those have
//! no process-wide state for a `fork` to leave half changed.

mod abi;
mod aqlprofile;
mod config;
mod counters;
mod driver;
mod interpose;
mod memory;
mod queue;
mod shape;
mod topology;

/// Tells the user something that no error code can carry.
fn report(message: impl std::fmt::Display) {
    use std::io::Write;
    // A closed stderr must not panic the program.
    let _ = std::io::stderr().write_all(format!("rangereplay software GPU: {message}\n").as_bytes());
}

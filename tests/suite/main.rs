//! The end-to-end suite. It knows the `rangereplay` command and its output files, and nothing else.
//!
//! The same cases run as HIP on the software GPU and as CUDA on a real one. `runner::Machine` lists
//! the variables that say which.

mod cases;
pub mod runner;

use nix::sys::signal::{SigHandler, Signal, signal};
use std::process::ExitCode;

fn main() -> ExitCode {
    // A shell's background job inherits SIGINT as ignored, and so would the programs that get one.
    // SAFETY: no other thread is running, and the default disposition needs no handler.
    unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }.expect("a valid signal");
    let mut suite = runner::Suite::default();
    cases::register(&mut suite);
    suite.run()
}

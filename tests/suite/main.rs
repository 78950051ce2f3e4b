//! The end-to-end suite. It knows the `rangereplay` command and its output files, and nothing else.
//!
//! The same cases run as HIP on the software GPU and as CUDA on a real one. `runner::Machine` lists
//! the variables that say which.

mod cases;
pub mod runner;

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut suite = runner::Suite::default();
    cases::register(&mut suite);
    suite.run()
}

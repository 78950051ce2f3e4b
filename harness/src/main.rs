//! The `rangereplay` command. `cli` turns arguments into plain structs, `session` runs the program,
//! `results` exports and sums up what its processes wrote, and `analyze` turns that into figures.

mod analyze;
mod capture;
mod cli;
mod console;
mod counters;
mod doctor;
mod embedded;
mod exit;
mod input;
mod launch;
mod preflight;
mod probe;
mod progress;
mod results;
mod run;
mod runtimes;
mod session;
mod summary;

use exit::Exit;
use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run().unwrap_or_else(|error| {
        console::say(format_args!("{error:#}"));
        Exit::of(&error).into()
    })
}

//! The C interface for programs and tools that drive replay themselves. A tool's range is one more
//! [`rangereplay_engine::client::Client`] of the engine.
//!
//! No lock of ours is held while a tool's code runs, and the hooks watch what that code does.

mod callback;
mod caller;
mod contexts;
mod exports;
mod passes;
mod range;

use crate::markers::{self, Family, Key, ThreadKey};
use crate::per_process::PerProcess;
use crate::process;
use parking_lot::Mutex;
use range::OpenRange;
use rangereplay_api::abi::Status;
use rangereplay_engine::engine::Engine;
use rangereplay_engine::settings::Job;
use std::collections::HashMap;

/// A subscriber's ranges belong to a thread, and do not nest.
static OPEN: PerProcess<Mutex<HashMap<ThreadKey, OpenRange>>> = PerProcess::new();

/// With no subscriber the range is a marker of `family`.
fn begin(family: Family, id: u64, name: &str) -> Status {
    let rocprofiler = family == Family::Rocprofiler;
    let thread = ThreadKey::current();
    let marker = Key::Stack(family, thread);
    let status = process::hook(|engine| match contexts::subscriber() {
        _ if callback::is_running() => Status::ContextError,
        None if rocprofiler && engine.settings().job == Job::Nothing => Status::ContextNotFound,
        None if rocprofiler && markers::is_open(marker) => Status::InvalidArgument,
        None => {
            markers::open_in(engine, marker, name);
            Status::Success
        }
        Some((context, _)) if !context.is_started() => Status::ContextNotStarted,
        Some(_) if OPEN.get().lock().contains_key(&thread) => Status::InvalidArgument,
        Some((_, subscriber)) => {
            let range = OpenRange::begin(engine, subscriber, id, name);
            OPEN.get().lock().insert(thread, range);
            Status::Success
        }
    });
    status.unwrap_or(if rocprofiler { Status::ContextNotFound } else { Status::Unavailable })
}

fn end(family: Family) -> Status {
    let thread = ThreadKey::current();
    let status = process::hook(|engine| {
        if callback::is_running() {
            return Status::ContextError;
        }
        let range = OPEN.get().lock().remove(&thread);
        match range {
            Some(range) => range.end(engine),
            None if markers::close_in(engine, Key::Stack(family, thread)) => {}
            None => return Status::InvalidArgument,
        }
        Status::Success
    });
    status.unwrap_or(if family == Family::Rocprofiler { Status::InvalidArgument } else { Status::Unavailable })
}

/// Ends the ranges that the program leaves open as it exits, so that each still gets its CLOSE.
pub(crate) fn end_all(engine: &Engine) {
    if !callback::is_running() {
        let ranges = std::mem::take(&mut *OPEN.get().lock());
        ranges.into_values().for_each(|range| range.end(engine));
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn the_header_was_generated_from_these_sources() {
        let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
        let check =
            Command::new("sha256sum").args(["--check", "--quiet", "hooks/header.sha256"]).current_dir(root).output();
        let check = check.unwrap();
        assert!(check.status.success(), "run `scripts/bindings header`:\n{}", String::from_utf8_lossy(&check.stdout));
    }
}

//! What the command asks of each process, passed as JSON in [`VARIABLE`].

use crate::counting::CounterRequest;
use crate::filter::Iterations;
use crate::kernel_names::KernelNames;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

pub const VARIABLE: &str = "RANGEREPLAY_SETTINGS";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub job: Job,
    /// The folder for this run's result files, one for each process that uses a GPU.
    pub results: Option<PathBuf>,
    /// Select only what is inside markers.
    pub marked: bool,
    /// Select only what is inside markers whose name matches.
    pub range_regex: Option<String>,
    pub kernel_names: KernelNames,
    pub kernel_include_regex: Option<String>,
    pub kernel_exclude_regex: Option<String>,
    pub kernel_iterations: Option<Iterations>,
    pub mode: ReplayMode,
    pub per: Per,
    pub cache: CacheControl,
    /// Compare every pass with the live run.
    pub compare: bool,
    /// Walk the stack at each selected launch, to say which library and call it comes from.
    pub callers: bool,
    pub budgets: Budgets,
    /// The longest wait for the program's own GPU work.
    pub wait_limit: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            job: Job::Nothing,
            results: None,
            marked: false,
            range_regex: None,
            kernel_names: KernelNames::Demangled,
            kernel_include_regex: None,
            kernel_exclude_regex: None,
            kernel_iterations: None,
            mode: ReplayMode::Range,
            per: Per::Dispatch,
            cache: CacheControl::Flush,
            compare: true,
            callers: false,
            budgets: Budgets::default(),
            wait_limit: Duration::from_secs(30),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Job {
    /// Only a tool's ranges are replayed.
    Nothing,
    Profile(CounterRequest),
    /// Uncounted passes, and a search for the dispatch behind any divergence.
    Verify {
        passes: u32,
    },
    /// Each process writes its segments to a file in this folder.
    Capture(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplayMode {
    Range,
    Kernel,
}

/// What one row of counters covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Per {
    Dispatch,
    Range,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CacheControl {
    /// A pass starts with none of the program's data in the last-level cache.
    Flush,
    /// Nothing is flushed: a pass finds what the digest and the restore last touched.
    Keep,
}

/// The most that snapshots may take, in bytes. `None` is a safe share of what is free.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budgets {
    pub device: Option<u64>,
    pub host: Option<u64>,
    pub disk: Option<u64>,
    /// Where a snapshot spills to disk. `None` is the results folder, else the temporary folder.
    pub spill_folder: Option<PathBuf>,
}

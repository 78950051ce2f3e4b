//! Where things are, and which GPU the suite runs on.

use super::Vendor;
use parking_lot::{Condvar, Mutex};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

pub struct Machine {
    /// NVIDIA if `SUITE_NVCC` names the compiler to use.
    pub vendor: Vendor,
    /// `SUITE_ROOT`: the repository, or a copy of its test sources.
    pub root: PathBuf,
    /// `SUITE_LOGS`: gets a folder for each case, which stays until the case runs again.
    pub logs: PathBuf,
    pub(super) cache: PathBuf,
    /// `SUITE_SECONDS` after the start, whatever has yet to finish fails.
    pub(super) deadline: Option<Instant>,
    /// `SUITE_GPU_JOBS`: how many commands may run at once. Compiling takes no turn.
    turns: usize,
    turns_taken: Mutex<usize>,
    turn_ended: Condvar,
    command: OnceLock<PathBuf>,
}

pub fn machine() -> &'static Machine {
    static MACHINE: LazyLock<Machine> = LazyLock::new(Machine::from_environment);
    &MACHINE
}

fn path_from(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(|value| std::path::absolute(value).unwrap())
}

pub fn number_from(variable: &str) -> Option<u32> {
    env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a whole number")))
}

impl Machine {
    fn from_environment() -> Self {
        let user_cache = || path_from("XDG_CACHE_HOME").unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
        Self {
            vendor: if env::var_os("SUITE_NVCC").is_some() { Vendor::Nvidia } else { Vendor::Amd },
            root: path_from("SUITE_ROOT").unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")),
            logs: path_from("SUITE_LOGS").unwrap_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("suite")),
            cache: path_from("RANGEREPLAY_CACHE").unwrap_or_else(|| user_cache().join("rangereplay")),
            deadline: number_from("SUITE_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds.into())),
            turns: number_from("SUITE_GPU_JOBS").map_or(usize::MAX, |jobs| jobs.max(1) as usize),
            turns_taken: Mutex::new(0),
            turn_ended: Condvar::new(),
            command: OnceLock::new(),
        }
    }

    /// The command under test: `SUITE_COMMAND`, or else a fresh debug build.
    pub fn command(&self) -> &Path {
        self.command.get_or_init(|| {
            path_from("SUITE_COMMAND").unwrap_or_else(|| {
                let mut cargo = Command::new(env!("CARGO"));
                // What cargo sets for a test would make build scripts that watch it run again.
                for (name, _) in env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
                    cargo.env_remove(name);
                }
                let status = cargo.args(["build", "--bin", "rangereplay"]).current_dir(&self.root).status();
                assert!(status.unwrap().success(), "the command does not build");
                Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("debug").join("rangereplay")
            })
        })
    }

    pub(super) fn take_turn(&self, alone: bool) -> Turn<'_> {
        let (mut taken, wanted) = (self.turns_taken.lock(), if alone { self.turns } else { 1 });
        self.turn_ended.wait_while(&mut taken, |taken| *taken > self.turns - wanted);
        *taken += wanted;
        Turn(self, wanted)
    }
}

pub(super) struct Turn<'a>(&'a Machine, usize);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.0.turns_taken.lock() -= self.1;
        self.0.turn_ended.notify_all();
    }
}

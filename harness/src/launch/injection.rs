//! The environment that loads the hooks, and the software GPU if asked, into a process.

use crate::embedded::Prefix;
use anyhow::Result;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

const CUPTI_FOLDER: &str = "RANGEREPLAY_CUPTI_FOLDER";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SoftGpu {
    /// One for each simulated agent.
    pub compute_units: Vec<u32>,
    pub memory_bytes: Option<u64>,
    /// `large` or `small`.
    pub bar: Option<&'static str>,
}

impl SoftGpu {
    fn units(&self) -> String {
        self.compute_units.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
    }

    /// The options that ask for it, each after a space.
    pub fn options(&self) -> String {
        let memory = self.memory_bytes.map(|bytes| format!(" --softgpu-memory={bytes}")).unwrap_or_default();
        let bar = self.bar.map(|bar| format!(" --softgpu-bar={bar}")).unwrap_or_default();
        format!(" --softgpu={}{memory}{bar}", self.units())
    }

    /// The software GPU knows its own limits. This is its complaint about a setting, if `line` is
    /// one, in terms of the option.
    pub fn refusal(line: &str) -> Option<String> {
        let (variable, complaint) =
            line.strip_prefix("rangereplay software GPU: RANGEREPLAY_SOFTGPU")?.split_once(' ')?;
        Some(format!("--softgpu{} {complaint}", variable.to_ascii_lowercase().replace('_', "-")))
    }
}

pub struct Injection {
    prefix: Prefix,
    softgpu: Option<SoftGpu>,
    /// For a CUDA program that has loaded no CUPTI of its own.
    cupti_folder: Option<PathBuf>,
}

impl Injection {
    pub fn new(softgpu: Option<SoftGpu>) -> Result<Self> {
        Ok(Self { prefix: Prefix::unpack()?, softgpu, cupti_folder: None })
    }

    #[must_use]
    pub fn with_cupti_in(self, cupti_folder: Option<PathBuf>) -> Self {
        Self { cupti_folder, ..self }
    }

    pub fn prefix(&self) -> &Prefix {
        &self.prefix
    }

    pub fn simulates(&self) -> bool {
        self.softgpu.is_some()
    }

    pub fn apply(&self, command: &mut Command) {
        let hooks = self.prefix.hooks().into_os_string();
        let mut preload = hooks.clone();
        if let Some(softgpu) = &self.softgpu {
            preload.push(":");
            preload.push(self.prefix.softgpu());
            command.env("RANGEREPLAY_SOFTGPU", softgpu.units());
            command.envs(softgpu.memory_bytes.map(|bytes| ("RANGEREPLAY_SOFTGPU_MEMORY", bytes.to_string())));
            command.envs(softgpu.bar.map(|bar| ("RANGEREPLAY_SOFTGPU_BAR", bar)));
        }
        if env::var_os(CUPTI_FOLDER).is_none() {
            command.envs(self.cupti_folder.as_ref().map(|folder| (CUPTI_FOLDER, folder)));
        }
        command.envs([
            appended("LD_PRELOAD", ":", &preload),
            appended("HSA_TOOLS_LIB", " ", &hooks),
            // AddressSanitizer would otherwise abort a program that has anything preloaded.
            appended("ASAN_OPTIONS", ":", "verify_asan_link_order=0".as_ref()),
            // ROCm would otherwise give HSA to any rocprofiler-sdk tool in the program, and not load us.
            ("HSA_TOOLS_DISABLE_REGISTER", "1".into()),
            ("CUDA_INJECTION64_PATH", hooks.clone()),
            ("NVTX_INJECTION64_PATH", hooks),
        ]);
    }
}

/// The user's own entries stay, and stay first.
fn appended<'a>(variable: &'a str, separator: &str, ours: &OsStr) -> (&'a str, OsString) {
    let mut value = env::var_os(variable).unwrap_or_default();
    if !value.is_empty() {
        value.push(separator);
    }
    value.push(ours);
    (variable, value)
}

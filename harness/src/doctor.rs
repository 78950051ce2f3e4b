//! `rangereplay doctor`: what is found, what is missing, and how to fix it.

use crate::console::{bytes, count};
use crate::exit::Exit;
use crate::launch::{Injection, SoftGpu};
use crate::runtimes::{CUPTI, ROCM, Search};
use crate::{preflight, probe};
use nix::unistd::{AccessFlags, access};
use rangereplay_engine::counting::CounterRequest;
use rangereplay_engine::probe::{FoundAgent, Request};
use rangereplay_export::agent_label;
use std::env;
use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

/// Programs that hold a GPU's counters while they run, by the name that the kernel gives them.
const PROFILERS: [&str; 9] =
    ["ncu", "nsys", "nv-hostengine", "dcgm-exporter", "rocprof", "rocprofv2", "rocprofv3", "rocprof-compute", "rdcd"];

/// Variables that load another tool into a program, and what comes of that.
const TOOL_VARIABLES: [(&str, &str); 5] = [
    ("ROCP_TOOL_LIBRARIES", "a rocprofiler-sdk tool sees no kernels under rangereplay; unset it"),
    ("HSA_TOOLS_LIB", "it is loaded beside rangereplay; unset it if it uses counters"),
    ("LD_PRELOAD", "it is loaded ahead of rangereplay; unset it if it is a profiler"),
    ("CUDA_INJECTION64_PATH", "CUDA takes one tool, so rangereplay replaces it"),
    ("NVTX_INJECTION64_PATH", "NVTX takes one tool, so rangereplay replaces it"),
];

#[derive(Default)]
struct Doctor {
    faults: u64,
}

pub fn run(softgpu: Option<SoftGpu>) -> ExitCode {
    let mut doctor = Doctor::default();
    let search = Search::anywhere();
    for (name, library, variable) in [("ROCm runtime", &ROCM, "ROCM_PATH"), ("CUPTI", &CUPTI, "CUDA_HOME")] {
        match search.find(library) {
            Some(found) => doctor.good(name, found.folder.display()),
            None => doctor.note(name, format_args!("not found; if it is installed, set {variable}")),
        }
    }
    doctor.check_devices();
    doctor.check_other_tools();
    match Injection::new(softgpu) {
        Ok(injection) => doctor.check_agents(&injection, &search),
        Err(error) => doctor.fault("library", error),
    }
    let _ = writeln!(io::stdout(), "{} found", count(doctor.faults, "fault"));
    if doctor.faults == 0 { ExitCode::SUCCESS } else { Exit::Failure.into() }
}

impl Doctor {
    fn check_devices(&mut self) {
        for (device, remedy) in [
            ("/dev/kfd", "join the render and video groups, or give the container --device /dev/kfd --device /dev/dri"),
            ("/dev/nvidiactl", "join the group that owns it, or give the container --gpus all"),
        ] {
            match access(device, AccessFlags::R_OK | AccessFlags::W_OK) {
                Ok(()) => self.good("driver", device),
                Err(error) if Path::new(device).exists() => {
                    self.fault("driver", format_args!("{device}: {}; {remedy}", error.desc()));
                }
                Err(_) => {}
            }
        }
    }

    fn check_other_tools(&self) {
        for (variable, outcome) in TOOL_VARIABLES {
            if let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) {
                self.note("other tool", format_args!("{variable}={}: {outcome}", value.display()));
            }
        }
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let name = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
            if PROFILERS.contains(&name.trim_end()) {
                let (name, pid) = (name.trim_end(), process.file_name());
                let remedy = "it may hold the counters: stop it, or for DCGM run `dcgmi profile --pause`";
                self.note("other tool", format_args!("{name} is running as process {}; {remedy}", pid.display()));
            }
        }
    }

    fn check_agents(&mut self, injection: &Injection, search: &Search) {
        self.good("library", injection.prefix().path().display());
        let request = Request { plan: Some(CounterRequest::default()), self_test: true, ..Request::default() };
        match probe::ask(injection, search, &request) {
            Ok(reply) if reply.agents.is_empty() => {
                self.fault("agents", preflight::no_gpu(&reply, injection.simulates()))
            }
            Ok(reply) => reply.agents.iter().for_each(|agent| self.check_agent(agent)),
            Err(error) => self.fault("agents", format_args!("{error:#}")),
        }
    }

    fn check_agent(&mut self, FoundAgent { info, schedule, self_test, .. }: &FoundAgent) {
        let (units, memory) = (count(info.compute_units.into(), "compute unit"), bytes(info.memory_bytes));
        let simulated = if info.simulated { ", simulated" } else { "" };
        self.good(
            &agent_label(info.id),
            format_args!("{} ({}{simulated}), {units}, {memory}", info.product, info.architecture),
        );
        match self_test {
            Some(Ok(())) => self.good("  self-test", "device memory was saved, digested and restored"),
            Some(Err(why)) => self.fault(
                "  self-test",
                format_args!("{why}; check that the GPU is idle and that its runtime matches its driver"),
            ),
            None => {}
        }
        match schedule {
            Some(Ok(schedule)) => {
                let (counters, passes) =
                    (count(schedule.columns.len() as u64, "counter"), count(schedule.passes.into(), "pass"));
                self.good("  counters", format_args!("the default set is {counters} in {passes}"));
            }
            Some(Err(error)) => self.fault("  counters", error),
            None => {}
        }
    }

    fn good(&self, subject: &str, text: impl Display) {
        line("ok", subject, text);
    }

    fn note(&self, subject: &str, text: impl Display) {
        line("note", subject, text);
    }

    fn fault(&mut self, subject: &str, text: impl Display) {
        self.faults += 1;
        line("FAULT", subject, text);
    }
}

fn line(verdict: &str, subject: &str, text: impl Display) {
    let _ = writeln!(io::stdout(), "{verdict:<6}{subject:<14}{text}");
}

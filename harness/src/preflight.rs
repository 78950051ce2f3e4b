//! Refuses, before the program runs, a run that is known to collect nothing.
//!
//! The probe sees this machine, and the runtime that we take the program to use. Where that is a
//! guess, its bad news is a warning: the run itself will tell.

use crate::console;
use crate::exit::Exit;
use crate::launch::{Injection, Program};
use crate::probe;
use crate::runtimes::{ROCM, Search};
use anyhow::Result;
use rangereplay_engine::counting::CounterError;
use rangereplay_engine::probe::{Reply, Request};
use rangereplay_engine::settings::Job;
use std::path::Path;

/// A driver's device: AMD's, NVIDIA's, Tegra's and WSL's.
const DEVICES: [&str; 4] = ["/dev/kfd", "/dev/nvidiactl", "/dev/nvhost-ctrl-gpu", "/dev/dxg"];

/// These start programs on other machines, with our environment.
const SCHEDULERS: [&str; 4] = ["srun", "flux", "jsrun", "aprun"];
const MPI_LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "mpiexec.hydra", "prterun"];

pub fn check(program: &Program, injection: &Injection, job: &Job) -> Result<()> {
    let search = Search::around(program);
    let plan = if let Job::Profile(request) = job { Some(request.clone()) } else { None };
    // Whatever stopped the probe, the program may not meet it.
    let Ok(reply) = probe::ask(injection, &search, &Request { plan, ..Request::default() }) else { return Ok(()) };
    let linked = search.find(&ROCM).is_some_and(|found| found.linked);
    let runs_here = linked || !may_run_elsewhere(program);

    if reply.agents.is_empty() {
        let no_driver = !injection.simulates() && !DEVICES.iter().any(|device| Path::new(device).exists());
        if linked || no_driver && runs_here {
            return Err(Exit::NothingCollected.because(no_gpu(&reply, injection)));
        }
        return Ok(());
    }
    let Some(error) = refusal(&reply) else { return Ok(()) };
    // There is one NVIDIA driver on a machine, but there may be many ROCm runtimes.
    let same_runtime = linked || reply.agents.iter().all(|agent| agent.info.vendor != "AMD");
    match error {
        CounterError::Unknown { .. } | CounterError::Invalid(_) => Err(Exit::Usage.because(error.to_string())),
        CounterError::Unavailable(why) if same_runtime && runs_here => Err(Exit::NothingCollected.because(why)),
        CounterError::Unavailable(why) => {
            console::say(format_args!("counters may not be available: {why}"));
            Ok(())
        }
    }
}

pub fn no_gpu(reply: &Reply, injection: &Injection) -> String {
    let causes: Vec<_> = reply.absent.iter().map(|back_end| format!("{}: {}", back_end.name, back_end.why)).collect();
    let remedy = if injection.simulates() {
        "the software GPU needs a ROCm runtime: set ROCM_PATH to one, or fetch one with scripts/toolchain"
    } else {
        "add --softgpu to simulate one for a HIP program, or run `rangereplay doctor`"
    };
    format!("no GPU found ({}); {remedy}", causes.join("; "))
}

/// Why no agent can count. One that can is enough, and a mistake in the request explains most.
fn refusal(reply: &Reply) -> Option<&CounterError> {
    let errors: Option<Vec<_>> = reply.agents.iter().map(|agent| agent.schedule.as_ref()?.as_ref().err()).collect();
    errors?.into_iter().min_by_key(|error| matches!(error, CounterError::Unavailable(_)))
}

/// Any script can call a scheduler that is installed.
fn may_run_elsewhere(program: &Program) -> bool {
    let names = program.words.iter().filter_map(|word| Path::new(word).file_name()?.to_str());
    names.into_iter().any(|name| MPI_LAUNCHERS.contains(&name) || SCHEDULERS.contains(&name))
        || SCHEDULERS.iter().any(|name| Program::on_path(name.as_ref()).is_some())
}

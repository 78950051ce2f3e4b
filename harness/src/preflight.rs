//! Refuses, before the program runs, a run that is known to collect nothing.
//!
//! The probe sees this machine, and the runtime that we take the program to use. Where that is a
//! guess, its bad news is a warning: the run itself will tell.

use crate::console;
use crate::exit::Exit;
use crate::input::Mentions;
use crate::launch::{Injection, Program};
use crate::probe;
use crate::runtimes::{CUPTI, ROCM, Search};
use anyhow::Result;
use rangereplay_engine::counting::CounterError;
use rangereplay_engine::probe::{Reply, Request};
use rangereplay_engine::settings::Job;
use rangereplay_export::runs::Launched;
use std::path::Path;

/// On Linux and on WSL.
const AMD_DEVICES: [&str; 2] = ["/dev/kfd", "/dev/dxg"];

/// These start programs on other machines, with our environment.
const SCHEDULERS: [&str; 4] = ["srun", "flux", "jsrun", "aprun"];
const MPI_LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "mpiexec.hydra", "prterun"];

/// What is known of the run, apart from the probe's reply.
#[derive(Clone, Copy)]
struct Known {
    /// The program is linked with the ROCm runtime that the probe used.
    linked: bool,
    /// It cannot start its GPU work on another machine.
    runs_here: bool,
    has_amd_driver: bool,
    /// If not, the program may still have one.
    found_cupti: bool,
    simulates: bool,
    /// Other ranks may be using the counters at this moment.
    has_siblings: bool,
}

pub fn check(
    program: &Program,
    search: &Search,
    injection: &Injection,
    job: &Job,
    mentions: Option<&Mentions>,
) -> Result<()> {
    let plan = if let Job::Profile(request) = job { Some(request.clone()) } else { None };
    let reply = match probe::ask(injection, search, &Request { plan, ..Request::default() }) {
        Ok(reply) => reply,
        Err(error) if Exit::of(&error) == Exit::Usage => return Err(error),
        // Whatever stopped the probe, the program may not meet it.
        Err(_) => return Ok(()),
    };
    let linked = search.find(&ROCM).is_some_and(|found| found.linked);
    let known = Known {
        linked,
        runs_here: linked || !may_run_elsewhere(program),
        has_amd_driver: AMD_DEVICES.iter().any(|device| Path::new(device).exists()),
        found_cupti: search.find(&CUPTI).is_some(),
        simulates: injection.simulates(),
        has_siblings: Launched::from_environment().is_some(),
    };
    judge(&reply, known, mentions)?.into_iter().for_each(console::say);
    Ok(())
}

/// A refusal, or else perhaps a warning.
fn judge(reply: &Reply, known: Known, mentions: Option<&Mentions>) -> Result<Option<String>> {
    let (why, is_certain) = if reply.agents.is_empty() {
        // NVIDIA's runtime comes with its driver, but a ROCm runtime may be anywhere.
        let hidden_runtime = known.simulates || known.has_amd_driver;
        (no_gpu(reply, known.simulates), known.linked || known.runs_here && !hidden_runtime)
    } else {
        match refusal(reply) {
            None => return Ok(None),
            Some(CounterError::Unavailable(why)) => {
                let same_runtime = if reply.agents.iter().any(|agent| agent.info.vendor == "AMD") {
                    known.linked
                } else {
                    known.found_cupti
                };
                (why.clone(), known.runs_here && same_runtime && !known.has_siblings)
            }
            Some(mistake) => return Err(refuse(mistake, mentions)),
        }
    };
    match (is_certain, known.runs_here) {
        (true, _) => Err(Exit::NothingCollected.because(why)),
        (false, true) => Ok(Some(format!("this run may collect nothing: {why}"))),
        (false, false) => Ok(None),
    }
}

pub fn refuse(error: &CounterError, mentions: Option<&Mentions>) -> anyhow::Error {
    match (error, mentions) {
        (CounterError::Unavailable(why), _) => Exit::NothingCollected.because(why),
        (CounterError::Unknown { name, .. }, Some(mentions)) => mentions.refuse(name, error),
        _ => Exit::Usage.because(error.to_string()),
    }
}

pub fn no_gpu(reply: &Reply, simulates: bool) -> String {
    let causes: Vec<_> = reply.absent.iter().map(|back_end| format!("{}: {}", back_end.name, back_end.why)).collect();
    let remedy = if simulates {
        "the software GPU needs a ROCm runtime: set ROCM_PATH to one, or fetch one with scripts/toolchain"
    } else {
        "on a machine with none, --softgpu simulates one for HIP programs"
    };
    format!("no GPU found ({}); {remedy}", causes.join("; "))
}

/// Why no agent can count. One that can is enough.
fn refusal(reply: &Reply) -> Option<&CounterError> {
    let errors: Option<Vec<_>> = reply.agents.iter().map(|agent| agent.schedule.as_ref()?.as_ref().err()).collect();
    most_telling(errors?)
}

/// A mistake in the request explains most.
pub fn most_telling(errors: Vec<&CounterError>) -> Option<&CounterError> {
    errors.into_iter().min_by_key(|error| matches!(error, CounterError::Unavailable(_)))
}

/// Any script can call a scheduler that is installed.
fn may_run_elsewhere(program: &Program) -> bool {
    let names = program.words.iter().filter_map(|word| Path::new(word).file_name()?.to_str());
    names.into_iter().any(|name| MPI_LAUNCHERS.contains(&name) || SCHEDULERS.contains(&name))
        || SCHEDULERS.iter().any(|name| Program::on_path(name.as_ref()).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangereplay_engine::counting::Schedule;
    use rangereplay_engine::gpu::AgentInfo;
    use rangereplay_engine::probe::FoundAgent;

    const HERE: Known = Known {
        linked: false,
        runs_here: true,
        has_amd_driver: false,
        found_cupti: true,
        simulates: false,
        has_siblings: false,
    };
    const LINKED: Known = Known { linked: true, has_amd_driver: true, ..HERE };

    /// Whether it warns, or how it refuses.
    fn outcome(vendor: &str, schedules: &[Result<Schedule, CounterError>], known: Known) -> Result<bool, Exit> {
        let agent = |schedule: &Result<_, _>| FoundAgent {
            info: AgentInfo { vendor: vendor.into(), ..AgentInfo::default() },
            counters: None,
            schedule: Some(schedule.clone()),
            self_test: None,
        };
        let reply = Reply { agents: schedules.iter().map(agent).collect(), absent: Vec::new() };
        judge(&reply, known, None).map(|warning| warning.is_some()).map_err(|error| Exit::of(&error))
    }

    #[test]
    fn no_gpu_stops_only_a_run_that_cannot_find_one() {
        assert_eq!(outcome("", &[], HERE), Err(Exit::NothingCollected));
        assert_eq!(outcome("", &[], LINKED), Err(Exit::NothingCollected));
        assert_eq!(outcome("", &[], Known { simulates: true, ..HERE }), Ok(true));
        assert_eq!(outcome("", &[], Known { has_amd_driver: true, ..HERE }), Ok(true));
        assert_eq!(outcome("", &[], Known { runs_here: false, ..HERE }), Ok(false));
    }

    #[test]
    fn no_permission_stops_a_run_unless_another_runtime_or_agent_may_count() {
        let denied = || Err(CounterError::Unavailable("no permission".into()));
        assert_eq!(outcome("NVIDIA", &[denied()], HERE), Err(Exit::NothingCollected));
        assert_eq!(outcome("NVIDIA", &[denied()], Known { found_cupti: false, ..HERE }), Ok(true));
        assert_eq!(outcome("AMD", &[denied()], LINKED), Err(Exit::NothingCollected));
        assert_eq!(outcome("AMD", &[denied()], HERE), Ok(true));
        assert_eq!(outcome("AMD", &[denied()], Known { has_siblings: true, ..LINKED }), Ok(true));
        assert_eq!(outcome("AMD", &[denied(), Ok(Schedule::default())], LINKED), Ok(false));
        assert_eq!(
            outcome("AMD", &[denied(), Err(CounterError::Invalid("no such set".into()))], HERE),
            Err(Exit::Usage)
        );
    }
}

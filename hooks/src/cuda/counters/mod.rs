//! Counters through CUPTI's range profiler.
//!
//! Each group of a request is one CUPTI configuration, which CUPTI spreads over as many passes as
//! it needs. It gives one value for each metric, already summed or averaged over the chip.

mod collection;
mod metrics;
mod sets;

use super::gpu::CudaGpu;
use super::libraries::{NO_PERMISSION, load_cupti};
use crate::process;
pub use collection::Session;
use metrics::{Chip, Configuration};
use rangereplay_engine::counting::{Collection, Column, Counter, CounterError, CounterRequest, Plan, Schedule};
use rangereplay_engine::gpu::GpuResult;
use rangereplay_engine::operation::Operation;
use rangereplay_engine::settings::Per;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};

/// Measures a kernel without the gaps that events around it include.
const DURATION: &str = "gpu__time_duration.sum";

/// Calls CUPTI with a parameter structure, and gives that back with its outputs filled in. The size
/// stated runs to the last field named, so that an older CUPTI that lacks later ones accepts it.
macro_rules! profiler {
    ($function:ident($parameters:ident { $($field:ident: $value:expr),* $(,)? } ..= $last:ident)) => {{
        let mut parameters = $parameters { $($field: $value,)* ..Default::default() };
        parameters.structSize = std::mem::offset_of!($parameters, $last) + size_of_val(&parameters.$last);
        // SAFETY: the structure states its size, and callers keep what it points to alive for the call.
        let result = unsafe { $crate::cuda::libraries::cupti().$function(&raw mut parameters) };
        $crate::cuda::libraries::check_cupti(stringify!($function), result).map(|()| parameters)
    }};
}
use profiler;

struct Group {
    configuration: Arc<Configuration>,
    /// How many of its metrics were asked for. The duration may follow them.
    columns: usize,
    duration: Option<usize>,
}

struct CudaPlan {
    gpu: CudaGpu,
    groups: Vec<Group>,
    schedule: Schedule,
    found_busy: AtomicBool,
    first_finish: Once,
}

/// CUPTI makes its static objects at their first use, and they are destroyed at exit in reverse
/// order. A replay at exit needs them, so our handler is registered again once they exist.
fn finish_before_cupti() {
    process::finish_at_exit();
}

fn open_chip(gpu: &CudaGpu) -> Result<Chip, CounterError> {
    load_cupti().and_then(|_| Chip::new(gpu.ordinal)).map_err(CounterError::Unavailable)
}

pub fn list(gpu: &CudaGpu) -> Result<Vec<Counter>, CounterError> {
    open_chip(gpu)?.list().map_err(CounterError::Unavailable)
}

pub fn plan(gpu: &CudaGpu, request: &CounterRequest) -> Result<Arc<dyn Plan>, CounterError> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    if !may_count(&read("/proc/driver/nvidia/params"), &read("/proc/self/status")) {
        return Err(CounterError::Unavailable(NO_PERMISSION.into()));
    }
    let chip = open_chip(gpu)?;
    let mut wanted = Vec::new();
    for names in &request.groups {
        wanted.push(names.iter().map(|name| chip.find(name)).collect::<Result<Vec<_>, _>>()?);
    }
    let default = (request.groups.is_empty() && request.sets.is_empty()).then_some("default");
    for set in request.sets.iter().map(String::as_str).chain(default) {
        // Not every chip has every unit.
        wanted.push(sets::find(set)?.filter_map(|name| chip.find(name).ok()).collect());
    }

    let (mut groups, mut schedule) = (Vec::new(), Schedule::default());
    for (number, counters) in (0..).zip(wanted) {
        let mut names = Vec::new();
        for counter in counters {
            if !names.contains(&counter.name) {
                names.push(counter.name.clone());
                schedule.columns.push(Column { counter, group: number, passes: Vec::new() });
            }
        }
        let group = configure(&chip, names).map_err(CounterError::Invalid)?;
        if group.configuration.passes == 1 {
            let own = schedule.columns.iter_mut().filter(|column| column.group == number);
            own.for_each(|column| column.passes = vec![schedule.passes]);
        }
        schedule.passes += group.configuration.passes;
        groups.push(group);
    }
    finish_before_cupti();
    Ok(Arc::new(CudaPlan { gpu: gpu.clone(), groups, schedule, found_busy: false.into(), first_finish: Once::new() }))
}

/// The duration is added where it costs no pass.
fn configure(chip: &Chip, mut names: Vec<String>) -> Result<Group, String> {
    let (columns, mut configuration) = (names.len(), chip.configure(&names)?);
    let mut duration = names.iter().position(|name| name == DURATION);
    if duration.is_none() {
        names.push(DURATION.into());
        if let Some(timed) = chip.configure(&names).ok().filter(|timed| timed.passes == configuration.passes) {
            (configuration, duration) = (timed, Some(columns));
        }
    }
    Ok(Group { configuration: Arc::new(configuration), columns, duration })
}

/// Finds out without reserving the counters, which another process may be using.
fn may_count(driver_parameters: &str, process_status: &str) -> bool {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    const CAP_PERFMON: u64 = 1 << 38;
    let field =
        |text: &str, name| text.lines().find_map(|line| u64::from_str_radix(line.strip_prefix(name)?.trim(), 16).ok());
    field(driver_parameters, "RmProfilingAdminOnly:") != Some(1)
        || field(process_status, "CapEff:").is_none_or(|capabilities| capabilities & (CAP_SYS_ADMIN | CAP_PERFMON) != 0)
}

impl Plan for CudaPlan {
    fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    fn times_dispatches(&self) -> bool {
        false
    }

    fn start<'a>(&'a self, operations: &'a [Operation], per: Per) -> GpuResult<Box<dyn Collection + 'a>> {
        Ok(Box::new(collection::Collecting::new(self, operations, per)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restricted_counters_need_a_capability() {
        let (open, restricted) = ("RmProfilingAdminOnly: 0\n", "ModifyDeviceFiles: 1\nRmProfilingAdminOnly: 1\n");
        let (user, container_root) = ("CapEff:\t0000000000000000\n", "CapEff:\t00000000a80425fb\n");
        assert!(may_count(open, user) && may_count("", user));
        assert!(!may_count(restricted, user) && !may_count(restricted, container_root));
        assert!(may_count(restricted, "CapEff:\t000001ffffffffff\n"));
    }
}

//! The pass loop of a tool's range, which runs for each of its segments.

use super::callback::{self, c_string};
use super::caller::Caller;
use super::contexts::{Counters, Service, Toggles, Trace};
use super::range::ToolRange;
use rangereplay_api::abi::{DispatchRecord, Operation, Phase, RangeData};
use rangereplay_engine::client::Client;
use rangereplay_engine::clock::Interval;
use rangereplay_engine::counting::Plan;
use rangereplay_engine::operation;
use rangereplay_engine::reason::Reason;
use rangereplay_engine::replay::Replay;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub struct Driver {
    pub range: Arc<ToolRange>,
    /// The longest wait for a callback on another thread.
    pub limit: Duration,
}

impl Client for Driver {
    fn drive(&self, replay: &mut Replay<'_>) -> Result<(), Reason> {
        let mut caller = Caller::choose(self.limit)?;
        let outcome = run_passes(&Arc::new(Segment::new(self.range.clone(), replay)), replay, &mut caller);
        self.range.late.lock().extend(caller.finish());
        outcome
    }
}

fn run_passes(segment: &Arc<Segment>, replay: &mut Replay<'_>, caller: &mut Caller) -> Result<(), Reason> {
    let mut toggles = Toggles::new();

    // The program's own run is never counted. A silent replay stands in for it as pass 0.
    if toggles.services().next().is_some() {
        let (this, records) = (segment.clone(), measure(replay, &toggles)?);
        caller.call_out(replay, move || this.deliver(0, &records)).1?;
    }
    for pass in 1.. {
        let this = segment.clone();
        let (edited, entered) = caller.call_out(replay, move || toggles.edit(|| this.tell(Phase::Enter, pass)));
        toggles = edited.unwrap_or(toggles);
        let records = entered.and_then(|()| measure(replay, &toggles));

        // Every enter has its exit, even if the pass between them failed.
        let (this, failure) = (segment.clone(), records.as_ref().err().cloned());
        let (again, exited) = caller.call_out(replay, move || {
            records.iter().for_each(|records| this.deliver(pass, records));
            this.tell(Phase::Exit, pass);
            records.is_ok() && this.range.continues_after(pass)
        });
        failure.map_or(Ok(()), Err)?;
        // The last callback may cost us the window, which is no longer needed.
        if again == Some(false) {
            break;
        }
        exited?;
    }
    Ok(())
}

/// What one context gets of one pass.
enum Records {
    /// A row of values for each dispatch.
    Counters(&'static Counters, Arc<dyn Plan>, Vec<f64>),
    Trace(&'static Trace, Vec<Interval>),
}

/// Executes the segment as often as the contexts that are on need, and at least once.
fn measure(replay: &mut Replay<'_>, toggles: &Toggles) -> Result<Vec<Records>, Reason> {
    let (mut records, mut traces) = (Vec::new(), Vec::new());
    for service in toggles.services() {
        match service {
            Service::Counters(counters) => {
                let plan = counters.plan(&**replay.gpu())?;
                let values = replay.collect(&*plan)?.values;
                records.push(Records::Counters(counters, plan, values));
            }
            Service::Trace(trace) => traces.push(trace),
            Service::Ranges(_) => {}
        }
    }
    // Counting slows a kernel down, so a trace has an execution of its own.
    if records.is_empty() || !traces.is_empty() {
        let times = replay.run()?;
        records.extend(traces.into_iter().map(|trace| Records::Trace(trace, times.clone())));
    }
    Ok(records)
}

struct Segment {
    range: Arc<ToolRange>,
    number: u64,
    agent: u64,
    dispatches: Vec<Dispatch>,
}

struct Dispatch {
    id: u64,
    kernel_name: CString,
    grid: [u64; 3],
    workgroup: [u32; 3],
}

impl Segment {
    fn new(range: Arc<ToolRange>, replay: &Replay<'_>) -> Self {
        let agent = replay.gpu().info().id.into();
        range.last_agent.store(agent, SeqCst);
        let selected = replay.operations().iter().filter_map(operation::Operation::selected);
        let dispatches = selected.map(|(launch, selection)| Dispatch {
            id: selection.id,
            kernel_name: c_string(&launch.kernel.info.name),
            grid: launch.grid,
            workgroup: launch.workgroup,
        });
        Self { number: range.segments.fetch_add(1, SeqCst), range, agent, dispatches: dispatches.collect() }
    }

    fn tell(&self, phase: Phase, pass: u64) {
        let mut data = RangeData {
            current_pass: pass,
            agent_id: self.agent,
            dispatch_count: self.dispatches.len() as u64,
            segment: self.number,
            ..self.range.data()
        };
        self.range.tell(Operation::Pass, phase, &mut data);
    }

    fn deliver(&self, pass: u64, all: &[Records]) {
        for records in all {
            match records {
                Records::Counters(counters, plan, values) => self.deliver_counters(pass, counters, &**plan, values),
                Records::Trace(trace, times) => self.deliver_times(pass, trace, times),
            }
        }
    }

    fn deliver_counters(&self, pass: u64, Counters { callback, data, .. }: &Counters, plan: &dyn Plan, values: &[f64]) {
        let counters = plan.schedule().columns.iter().map(|column| &column.counter);
        let counters: Vec<_> = counters.map(|counter| (c_string(&counter.name), counter.samples())).collect();
        let mut values = values.iter();
        for record in self.records(pass) {
            for (name, samples) in &counters {
                let value = values.by_ref().take(*samples).sum();
                // SAFETY: the tool gave this callback for these arguments, which outlive the call.
                callback::run(|| unsafe { callback(&raw const record, name.as_ptr(), value, data.0) });
            }
        }
    }

    fn deliver_times(&self, pass: u64, Trace { callback, data }: &Trace, times: &[Interval]) {
        for (record, time) in self.records(pass).zip(times) {
            // SAFETY: the tool gave this callback for these arguments, which outlive the call.
            callback::run(|| unsafe { callback(&raw const record, time.start, time.end, data.0) });
        }
    }

    fn records(&self, pass: u64) -> impl Iterator<Item = DispatchRecord> {
        self.dispatches.iter().map(move |dispatch| DispatchRecord {
            size: size_of::<DispatchRecord>() as u64,
            range_id: self.range.id,
            agent_id: self.agent,
            dispatch_id: dispatch.id,
            pass,
            kernel_name: dispatch.kernel_name.as_ptr(),
            grid: dispatch.grid,
            workgroup: dispatch.workgroup,
        })
    }
}

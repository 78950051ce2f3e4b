//! The pass loop of a tool's range, which runs for each of its segments.

use super::callback::{self, c_string};
use super::contexts::{Counters, Service, Toggles, Trace};
use super::range::ToolRange;
use rangereplay_api::abi::{DispatchRecord, Operation, Phase, RangeData};
use rangereplay_engine::client::Client;
use rangereplay_engine::clock::Interval;
use rangereplay_engine::counting::Plan;
use rangereplay_engine::operation::{self, Launch};
use rangereplay_engine::reason::Reason;
use rangereplay_engine::replay::Replay;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

impl Client for ToolRange {
    fn drive(&self, replay: &mut Replay<'_>) -> Result<(), Reason> {
        let segment = Segment::new(self, replay);
        let mut toggles = Toggles::new();

        // The program's own run is never counted. A silent replay stands in for it as pass 0.
        if toggles.services().next().is_some() {
            let records = measure(replay, &toggles)?;
            replay.call_out(|| segment.deliver(0, &records))?;
        }
        for pass in 1.. {
            let entered = replay.call_out(|| toggles.edit(|| segment.tell(Phase::Enter, pass)));
            let records = entered.and_then(|()| measure(replay, &toggles));
            let mut again = false;
            // Every enter has its exit, even if the pass between them failed.
            let exited = replay.call_out(|| {
                records.iter().for_each(|records| segment.deliver(pass, records));
                segment.tell(Phase::Exit, pass);
                again = records.is_ok() && self.continues_after(pass);
            });
            records?;
            // The last callback may cost us the window, which is no longer needed.
            if !again {
                break;
            }
            exited?;
        }
        Ok(())
    }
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

struct Segment<'a> {
    range: &'a ToolRange,
    number: u64,
    agent: u64,
    /// Each with its id and its kernel's name.
    dispatches: Vec<(u64, CString, &'a Launch)>,
}

impl<'a> Segment<'a> {
    fn new<'r: 'a>(range: &'a ToolRange, replay: &Replay<'r>) -> Self {
        let agent = replay.gpu().info().id.into();
        range.last_agent.store(agent, SeqCst);
        let selected = replay.operations().iter().filter_map(operation::Operation::selected);
        let dispatches = selected.map(|(launch, selection)| (selection.id, c_string(&launch.kernel.info.name), launch));
        Self { range, number: range.segments.fetch_add(1, SeqCst), agent, dispatches: dispatches.collect() }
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
        self.dispatches.iter().map(move |(id, name, launch)| DispatchRecord {
            size: size_of::<DispatchRecord>() as u64,
            range_id: self.range.id,
            agent_id: self.agent,
            dispatch_id: *id,
            pass,
            kernel_name: name.as_ptr(),
            grid: launch.grid,
            workgroup: launch.workgroup,
        })
    }
}

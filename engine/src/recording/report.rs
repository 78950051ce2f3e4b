//! Tells the result file, and any tool, what became of recorded work.

use crate::agent::{Agent, Patience};
use crate::gpu::AgentId;
use crate::operation::Operation;
use crate::ranges::Labels;
use crate::reason::Reason;
use crate::results::{DispatchRecord, Record, Segment};
use std::collections::BTreeMap;

/// The record of these operations' selected dispatches, before any replay.
pub fn describe(agent: AgentId, operations: &[Operation]) -> Segment {
    let mut ranges = BTreeMap::new();
    let mut dispatches = Vec::new();
    for operation in operations {
        let Some((launch, selection)) = operation.selected() else { continue };
        for id in selection.labels.ids() {
            *ranges.entry(id).or_default() += 1;
        }
        dispatches.push(DispatchRecord {
            id: selection.id,
            kernel: launch.kernel.info.id,
            range: selection.range,
            queue: operation.queue,
            thread: selection.thread,
            grid: launch.grid,
            workgroup: launch.workgroup,
            shared_bytes: launch.shared_bytes,
            scratch_bytes: launch.scratch_bytes,
            time: None,
        });
    }
    Segment { agent, ranges: ranges.into_iter().collect(), dispatches, ..Segment::default() }
}

impl Agent {
    pub(super) fn report(&self, segment: Segment) {
        self.engine.writer.send(Record::Segment(Box::new(segment)));
    }

    pub(super) fn report_declined(&self, operations: &[Operation], reason: Reason) {
        let Some((_, first)) = operations.iter().find_map(Operation::selected) else { return };
        let record = Segment { declined: Some(reason), ..describe(self.id(), operations) };
        for tool in first.labels.tools() {
            tool.tally.lock().add(&record, record.dispatches.len() as u64);
        }
        if first.labels.chosen {
            self.report(record);
        }
    }

    pub(super) fn report_split(&self, labels: &Labels, reason: &Reason) {
        for tool in labels.tools() {
            tool.tally.lock().add_split(reason);
        }
        if labels.chosen {
            self.engine.writer.send(Record::Split {
                agent: self.id(),
                ranges: labels.ids().collect(),
                reason: reason.clone(),
            });
        }
    }

    /// Notes that something other than a selected dispatch is about to run once.
    pub(crate) fn note_once(&self, labels: &Labels, reason: &Reason) {
        if reason.cause.may_block() {
            self.limit_patience(Patience::Short);
        }
        self.report_split(labels, reason);
    }
}

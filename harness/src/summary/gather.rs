//! Sums a run's segments and ranges by name, in memory that does not grow with their number.

use super::LISTED;
use crate::console;
use rangereplay_engine::results::{Divergence, Status, Tally};
use rangereplay_export::{Outline, RangeReport, SegmentView, Visitor, agent_label};
use std::collections::HashMap;
use std::io;

#[derive(Default)]
pub struct Gathered {
    /// Each segment once, however many ranges it is in.
    pub total: Tally,
    /// The name of the first kernel of each of `total.declined`.
    pub declined_kernels: Vec<String>,
    /// The first few names, in the order that they ended.
    pub ranges: Vec<RangeLine>,
    pub other_ranges: u64,
    pub counters: Vec<String>,
    pub kernels: HashMap<String, KernelLine>,
    pub diverged_segments: u64,
    /// The first few.
    pub divergences: Vec<FoundDivergence>,
    /// Names the process being read, if there are several.
    process: String,
}

pub struct RangeLine {
    pub name: String,
    pub status: Status,
    pub times: u64,
    pub dispatches: u64,
    pub passes: u64,
    pub divergences: u64,
    pub snapshot_bytes: u64,
    pub restored_bytes: u64,
    pub window_time: u64,
}

#[derive(Default)]
pub struct KernelLine {
    pub rows: u64,
    pub time: u64,
    /// For each of the first few counters, the sum of its values and how many there were.
    pub counters: [(f64, u64); Gathered::COUNTER_COLUMNS],
}

pub struct FoundDivergence {
    /// The range, the agent and the process.
    pub place: String,
    pub divergence: Divergence,
    /// The name of the kernel of `divergence.dispatch`.
    pub kernel: Option<String>,
}

impl Gathered {
    /// As many as fit a line beside a kernel's name.
    pub const COUNTER_COLUMNS: usize = 4;

    pub fn from(outlines: &[Outline]) -> Self {
        let mut gathered = Self::default();
        for outline in outlines {
            gathered.process =
                if outlines.len() > 1 { format!(", in {}", super::name(outline)) } else { String::new() };
            outline.walk(&mut [&mut gathered]).unwrap_or_else(console::say);
        }
        gathered
    }

    fn add_rows(&mut self, view: &SegmentView) {
        for row in view.rows() {
            let line = self.kernels.entry(row.kernel.name.clone()).or_default();
            line.rows += 1;
            let time = row.dispatch.time.or_else(|| row.executions().next()?.time);
            line.time = line.time.saturating_add(time.map_or(0, |time| time.nanoseconds()));
            for (counter, value) in row.executions().flat_map(|execution| execution.totals()) {
                let known = self.counters.iter().position(|name| *name == counter.name);
                let column = known.unwrap_or(self.counters.len());
                if known.is_none() && column <= Self::COUNTER_COLUMNS {
                    self.counters.push(counter.name.clone());
                }
                if let Some((sum, values)) = line.counters.get_mut(column).filter(|_| !value.is_nan()) {
                    *sum += value;
                    *values += 1;
                }
            }
        }
    }

    fn add_divergence(&mut self, view: &SegmentView, divergence: &Divergence) {
        self.diverged_segments += 1;
        if self.divergences.len() < LISTED {
            let culprit = view.dispatches().find(|(dispatch, _)| Some(dispatch.id) == divergence.dispatch);
            let range = view.range_name(culprit.map_or(&view.segment.dispatches[0], |(dispatch, _)| dispatch).range);
            self.divergences.push(FoundDivergence {
                place: format!(
                    "range `{}` on {}{}",
                    console::short(range),
                    agent_label(view.segment.agent),
                    self.process
                ),
                divergence: divergence.clone(),
                kernel: culprit.map(|(_, kernel)| kernel.name.clone()),
            });
        }
    }
}

impl Visitor for Gathered {
    fn segment(&mut self, view: &SegmentView) -> io::Result<()> {
        self.total.add(view.segment, view.segment.dispatches.len() as u64);
        if self.declined_kernels.len() < self.total.declined.len() {
            self.declined_kernels.extend(view.dispatches().next().map(|(_, kernel)| kernel.name.clone()));
        }
        self.add_rows(view);
        view.segment.divergence.iter().for_each(|divergence| self.add_divergence(view, divergence));
        Ok(())
    }

    fn range(&mut self, range: &RangeReport) -> io::Result<()> {
        let (tally, status) = (&range.tally, range.status());
        tally.splits.iter().for_each(|reason| self.total.add_split(reason));
        let known = self.ranges.iter().position(|line| line.name == range.name && line.status == status);
        if known.is_none() && self.ranges.len() < LISTED {
            let name = range.name.clone();
            #[rustfmt::skip]
            self.ranges.push(RangeLine {
                name, status, times: 0, dispatches: 0, passes: 0, divergences: 0, snapshot_bytes: 0, restored_bytes: 0,
                window_time: 0,
            });
        } else if known.is_none() {
            self.other_ranges += 1;
            return Ok(());
        }
        let last = self.ranges.len() - 1;
        let line = &mut self.ranges[known.unwrap_or(last)];
        line.times += 1;
        line.dispatches = line.dispatches.saturating_add(tally.dispatches);
        line.passes = line.passes.max(tally.passes);
        line.divergences = line.divergences.saturating_add(tally.divergences);
        line.snapshot_bytes = line.snapshot_bytes.max(tally.cost.snapshot_bytes);
        line.restored_bytes = line.restored_bytes.saturating_add(tally.cost.restored_bytes);
        line.window_time = line.window_time.saturating_add(range.window_time);
        Ok(())
    }
}

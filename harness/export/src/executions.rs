//! A segment's values as rocprofv3 reports them: by execution, which is one row in one counter group.

use crate::Outline;
use crate::walk::OpenRanges;
use rangereplay_engine::clock::Interval;
use rangereplay_engine::counting::{Counter, Schedule};
use rangereplay_engine::results::{Caller, DispatchRecord, KernelInfo, RangeId, Segment};
use rangereplay_engine::settings::Per;
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

/// A schedule's columns, sorted into groups.
#[derive(Default)]
pub(crate) struct Layout {
    groups: Vec<Group>,
    width: usize,
}

#[derive(Default)]
struct Group {
    number: u32,
    /// The pass whose times the group's rows carry.
    pass: Option<usize>,
    /// Each counter, and where its samples lie in a row.
    counters: Vec<(Counter, Range<usize>)>,
}

impl Layout {
    pub(crate) fn new(schedule: Schedule) -> Self {
        let mut groups = BTreeMap::<u32, Group>::new();
        let mut width = 0_usize;
        for column in schedule.columns {
            let group = groups.entry(column.group).or_default();
            let samples = width..width.saturating_add(column.counter.samples());
            width = samples.end;
            group.number = column.group;
            group.pass = group.pass.or(column.passes.first().map(|&pass| pass as usize));
            group.counters.push((column.counter, samples));
        }
        groups.values_mut().for_each(|group| group.counters.sort_by_key(|(counter, _)| counter.id));
        Self { groups: groups.into_values().collect(), width }
    }
}

/// A segment with all that it refers to. The reader has checked that they agree.
pub struct SegmentView<'a> {
    pub segment: &'a Segment,
    pub(crate) outline: &'a Outline,
    pub(crate) layout: &'a Layout,
    pub(crate) ranges: &'a OpenRanges,
    pub(crate) callers: &'a HashMap<u64, Caller>,
}

/// What one row of values describes: a dispatch, or with [`Per::Range`] the whole segment. That
/// has the id of its first dispatch, the name of its range, kernel 0 and no shape.
pub struct Row<'a> {
    pub dispatch: Cow<'a, DispatchRecord>,
    pub kernel: Cow<'a, KernelInfo>,
    view: &'a SegmentView<'a>,
    index: usize,
}

pub struct Execution<'a> {
    /// `Replay_Pass`.
    pub group: u32,
    pub time: Option<Interval>,
    counters: &'a [(Counter, Range<usize>)],
    values: &'a [f64],
}

impl<'a> SegmentView<'a> {
    /// Every dispatch, whatever a row covers.
    pub fn dispatches(&self) -> impl Iterator<Item = (&'a DispatchRecord, &'a KernelInfo)> + use<'a> {
        let kernels = &self.outline.kernels;
        self.segment.dispatches.iter().map(move |dispatch| (dispatch, &kernels[&dispatch.kernel]))
    }

    /// None if the segment has no counters.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let rows = if self.segment.values.is_empty() { 0 } else { self.row_count() };
        self.dispatches().take(rows).enumerate().map(move |(index, (dispatch, kernel))| {
            if !self.per_range() {
                return Row { dispatch: Cow::Borrowed(dispatch), kernel: Cow::Borrowed(kernel), view: self, index };
            }
            let &DispatchRecord { id, range, queue, thread, .. } = dispatch;
            let dispatch = DispatchRecord { id, range, queue, thread, ..DispatchRecord::default() };
            let kernel =
                KernelInfo { agent: kernel.agent, name: self.range_name(range).into(), ..KernelInfo::default() };
            Row { dispatch: Cow::Owned(dispatch), kernel: Cow::Owned(kernel), view: self, index }
        })
    }

    /// Whether its dispatches were replayed, and why not.
    pub fn status(&self) -> (&'static str, String) {
        self.segment.declined.as_ref().map_or(("replayed", String::new()), |reason| ("declined", reason.to_string()))
    }

    /// Blank unless [`Outline::has_callers`].
    pub fn caller(&self, dispatch: &DispatchRecord) -> &'a Caller {
        static UNKNOWN: Caller = Caller { source: String::new(), parent_api: String::new() };
        self.callers.get(&dispatch.id).unwrap_or(&UNKNOWN)
    }

    pub fn range_name(&self, range: RangeId) -> &'a str {
        self.ranges.name(range)
    }

    pub fn per_range(&self) -> bool {
        self.outline.process.per == Per::Range
    }

    fn row_count(&self) -> usize {
        let dispatches = self.segment.dispatches.len();
        if self.per_range() { dispatches.min(1) } else { dispatches }
    }
}

impl Row<'_> {
    pub fn executions(&self) -> impl Iterator<Item = Execution<'_>> {
        let SegmentView { segment, layout, .. } = self.view;
        let values = &segment.values[self.index * layout.width..][..layout.width];
        layout.groups.iter().map(move |group| {
            let pass = segment.passes.get(group.pass.unwrap_or(0));
            let in_pass = pass.and_then(|pass| pass.rows.get(self.index)).copied();
            let otherwise = if self.view.per_range() { pass.map(|pass| pass.time) } else { self.dispatch.time };
            Execution { group: group.number, time: in_pass.or(otherwise), counters: &group.counters, values }
        })
    }
}

impl<'a> Execution<'a> {
    /// Each counter with one sample for each point of its dimensions.
    pub fn samples(&self) -> impl Iterator<Item = (&'a Counter, &'a [f64])> + use<'a> {
        let values = self.values;
        self.counters.iter().map(move |(counter, samples)| (counter, &values[samples.clone()]))
    }

    /// Each counter summed over its dimensions, and never over groups.
    pub fn totals(&self) -> impl Iterator<Item = (&'a Counter, f64)> + use<'a> {
        self.samples().map(|(counter, samples)| (counter, samples.iter().fold(0.0, |sum, sample| sum + sample)))
    }
}

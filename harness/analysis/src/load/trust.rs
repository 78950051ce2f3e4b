//! How far each range of a process can be trusted: its status, reasons, divergence and pass times.

use super::builder::extremes;
use crate::profile::{PassTimes, Range};
use crate::spelling::number;
use indexmap::IndexMap;
use rangereplay_engine::reason::Reason;
use rangereplay_engine::results::{Divergence, Process, RangeBegin, RangeId, Segment, Tally, UNMARKED};

/// Past this many, a range's further divergences are only counted.
const DIVERGENCES_SHOWN: usize = 4;

#[derive(Default)]
struct Account {
    name: String,
    marked: bool,
    ended: Option<u64>,
    tally: Tally,
    divergences: Vec<String>,
    diverged_segments: usize,
    /// The nanoseconds of each pass, summed over the range's segments.
    pass_times: Vec<f64>,
    whole_passes: bool,
}

pub(super) struct Ledger {
    process: usize,
    /// The index in the run of this process's first range.
    first: usize,
    started: u64,
    compared: bool,
    accounts: IndexMap<RangeId, Account>,
}

impl Ledger {
    pub fn new(index: usize, first: usize, process: &Process) -> Self {
        Self { process: index, first, started: process.started, compared: process.compared, accounts: IndexMap::new() }
    }

    fn account(&mut self, id: RangeId) -> &mut Account {
        self.accounts.entry(id).or_insert_with(|| Account { name: super::range_name(id), ..Account::default() })
    }

    /// A range's index in the run.
    pub fn index(&mut self, id: RangeId) -> usize {
        self.account(id);
        self.first + self.accounts.get_index_of(&id).expect("just inserted")
    }

    pub fn name(&mut self, id: RangeId) -> &str {
        &self.account(id).name
    }

    pub fn begin(&mut self, begin: RangeBegin) {
        let account = self.account(begin.id);
        (account.name, account.marked) = (begin.name, begin.id != UNMARKED);
    }

    pub fn end(&mut self, id: RangeId, time: u64) {
        self.account(id).ended = Some(time);
    }

    pub fn split(&mut self, ranges: &[RangeId], reason: &Reason) {
        ranges.iter().for_each(|&id| self.account(id).tally.add_split(reason));
    }

    pub fn add(&mut self, segment: &Segment) {
        // A pass that was timed dispatch by dispatch is free of the time to set up its counters.
        let whole_passes = segment.passes.iter().any(|pass| pass.rows.is_empty());
        let times = segment.passes.iter().filter(|_| segment.declined.is_none()).map(|pass| match whole_passes {
            true => pass.time.nanoseconds() as f64,
            false => pass.rows.iter().map(|row| row.nanoseconds() as f64).sum(),
        });
        let times: Vec<f64> = times.collect();
        for &(id, dispatches) in &segment.ranges {
            let account = self.account(id);
            account.tally.add(segment, dispatches);
            // Sums over different numbers of passes could not be compared.
            if account.pass_times.is_empty() || account.pass_times.len() == times.len() {
                account.pass_times.resize(times.len(), 0.0);
                account.pass_times.iter_mut().zip(&times).for_each(|(sum, time)| *sum += time);
                account.whole_passes |= whole_passes && !times.is_empty();
            }
            if let Some(divergence) = &segment.divergence {
                account.diverged_segments += 1;
                if account.divergences.len() < DIVERGENCES_SHOWN {
                    account.divergences.push(describe(divergence));
                }
            }
        }
    }

    pub fn finish(self, complete: bool) -> impl Iterator<Item = Range> {
        self.accounts.into_iter().map(move |(id, mut account)| {
            let tally = &account.tally;
            let declined = tally.declined.iter().map(|it| format!("{} not replayed: {}", it.dispatches, it.reason));
            let mut reasons: Vec<_> =
                declined.chain(tally.splits.iter().map(|reason| format!("split: {reason}"))).collect();
            let unfinished = !complete && account.ended.is_none();
            reasons.extend(unfinished.then(|| "the process was cut short before the range ended".to_owned()));
            let hidden = account.diverged_segments - account.divergences.len();
            account.divergences.extend((hidden > 0).then(|| format!("{hidden} more segments diverged")));
            let note = account.whole_passes.then_some("these times include setting up and reading the counters");
            let end = account.ended.unwrap_or(u64::MAX).saturating_sub(self.started);
            Range {
                process: self.process,
                id,
                name: account.name,
                end: account.marked.then_some(end as f64),
                status: if unfinished { "incomplete".to_owned() } else { tally.status().to_string() },
                dispatches: tally.dispatches,
                segments: tally.segments,
                passes: tally.passes,
                reasons,
                divergences: account.divergences,
                compared: self.compared,
                pass_times: extremes(account.pass_times.into_iter()).map(|times| PassTimes::new(times, note)),
            }
        })
    }
}

fn describe(divergence: &Divergence) -> String {
    let meaning = divergence.kind.describe();
    let (bytes, count) = (number(divergence.bytes as f64, "B"), divergence.allocation_count);
    let dispatch = divergence.dispatch.map(|id| format!(", first at dispatch {id}")).unwrap_or_default();
    let plural = if count == 1 { "" } else { "s" };
    format!("up to {bytes} in {count} allocation{plural} differed from the live run{dispatch}; {meaning}")
}

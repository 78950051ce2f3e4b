//! What became of a range, summed over its segments.

use super::{Cost, Segment};
use crate::reason::Reason;
use std::fmt;

/// Past this many, further reasons are kept only for causes that have none yet.
const MAX_REASONS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Every selected dispatch was replayed, in one segment or several.
    Replayed,
    Partial,
    Declined,
    Empty,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Replayed => "replayed",
            Self::Partial => "partial",
            Self::Declined => "declined",
            Self::Empty => "empty",
        })
    }
}

/// The dispatches that ran once for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declined {
    pub reason: Reason,
    pub dispatches: u64,
    pub first_dispatch: u64,
    pub first_kernel: super::KernelId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub dispatches: u64,
    pub replayed_dispatches: u64,
    pub segments: u64,
    /// The most that any segment had.
    pub passes: u64,
    /// The allocations that differed from the live run, summed over segments.
    pub divergences: u64,
    /// Summed, but for the tier and the snapshot's size, which are the largest. A segment that
    /// several ranges share counts in full for each.
    pub cost: Cost,
    pub declined: Vec<Declined>,
    /// What ran once or ended a segment without costing any dispatch its counters.
    pub splits: Vec<Reason>,
}

impl Tally {
    /// `dispatches` is how many of the segment's are in this range.
    pub fn add(&mut self, segment: &Segment, dispatches: u64) {
        let sum = |total: &mut u64, more: u64| *total = total.saturating_add(more);
        sum(&mut self.dispatches, dispatches);
        self.segments += 1;
        self.passes = self.passes.max(segment.passes.len() as u64);
        sum(&mut self.divergences, segment.divergence.as_ref().map_or(0, |divergence| divergence.allocation_count));

        let (total, cost) = (&mut self.cost, &segment.cost);
        total.tier = total.tier.max(cost.tier);
        total.flushed |= cost.flushed;
        total.snapshot_bytes = total.snapshot_bytes.max(cost.snapshot_bytes);
        sum(&mut total.written_bytes, cost.written_bytes);
        sum(&mut total.saved_bytes, cost.saved_bytes);
        sum(&mut total.hashed_bytes, cost.hashed_bytes);
        sum(&mut total.restored_bytes, cost.restored_bytes);
        sum(&mut total.drain_time, cost.drain_time);
        sum(&mut total.save_time, cost.save_time);
        sum(&mut total.restore_time, cost.restore_time);
        sum(&mut total.verify_time, cost.verify_time);
        sum(&mut total.pass_time, cost.pass_time);

        let (Some(reason), Some(first)) = (&segment.declined, segment.dispatches.first()) else {
            return sum(&mut self.replayed_dispatches, dispatches);
        };
        let full = self.declined.len() >= MAX_REASONS;
        match self.declined.iter_mut().find(|known| is_same(&known.reason, reason, full)) {
            Some(known) => sum(&mut known.dispatches, dispatches),
            None => self.declined.push(Declined {
                reason: reason.clone(),
                dispatches,
                first_dispatch: first.id,
                first_kernel: first.kernel,
            }),
        }
    }

    pub fn add_split(&mut self, reason: &Reason) {
        let full = self.splits.len() >= MAX_REASONS;
        if !self.splits.iter().any(|known| is_same(known, reason, full)) {
            self.splits.push(reason.clone());
        }
    }

    pub fn status(&self) -> Status {
        match self.replayed_dispatches {
            _ if self.dispatches == 0 => Status::Empty,
            0 => Status::Declined,
            all if all == self.dispatches => Status::Replayed,
            _ => Status::Partial,
        }
    }
}

fn is_same(known: &Reason, new: &Reason, by_cause_alone: bool) -> bool {
    known.cause == new.cause && (by_cause_alone || known.detail == new.detail)
}

//! Keeps a segment from writing more than parity can rebuild.
//!
//! Arguments say where work is likely to write. While all such chunks would fit the parity, nothing
//! is done. When they might not, digests show which really changed, and if the next work could
//! still overflow it, the memory that it names is copied before it runs. A wrong hint costs the
//! segment its counters, never the program its result.

use super::Snapshot;
use super::vault::Slot;
use crate::address::Span;
use crate::clock;
use crate::gpu::{GpuError, GpuResult};
use std::collections::HashSet;
use std::ops::Range;

#[derive(Default)]
pub struct Risk {
    /// The runs of chunks that work has named since they were last digested.
    named: HashSet<Range<usize>>,
    /// How many of those only parity holds. Overlapping runs count twice.
    at_risk: usize,
    /// Marks the chunks that only parity holds and that are known to have changed.
    changed: Vec<bool>,
    changed_count: usize,
}

/// The chunks of `runs`, in order and once each.
fn merged(runs: impl Iterator<Item = Range<usize>>) -> Vec<usize> {
    let mut runs: Vec<_> = runs.collect();
    runs.sort_unstable_by_key(|run| run.start);
    let mut chunks = Vec::new();
    for run in runs {
        chunks.extend(run.start.max(chunks.last().map_or(0, |last| last + 1))..run.end);
    }
    chunks
}

impl Snapshot {
    /// Whether the snapshot could be overwhelmed by writes.
    pub fn is_partial(&self) -> bool {
        self.parity.is_some()
    }

    fn runs(&self, writes: &[Span]) -> HashSet<Range<usize>> {
        writes.iter().flat_map(|&span| self.layout.touched_by(span)).collect()
    }

    /// The chunks that `spans` touch, in order.
    pub fn chunks_in(&self, spans: &[Span]) -> Vec<usize> {
        merged(self.runs(spans).into_iter())
    }

    fn is_at_risk(&self, chunk: usize) -> bool {
        self.layout.entry[chunk].slot == Slot::Unsaved && self.risk.changed.get(chunk) != Some(&true)
    }

    /// Takes note of `writes` if they are safe whatever the work before them wrote.
    pub fn covers(&mut self, writes: &[Span]) -> bool {
        let Some(parity) = &self.parity else { return true };
        let mut runs = self.runs(writes);
        runs.retain(|run| !self.risk.named.contains(run));
        let more = runs.iter().cloned().flatten().filter(|&chunk| self.is_at_risk(chunk)).count();
        let fits = more == 0 || self.risk.changed_count + self.risk.at_risk + more <= parity.capacity();
        if fits {
            self.risk.at_risk += more;
            self.risk.named.extend(runs);
        }
        fits
    }

    /// Makes `writes` safe, on a drained agent. False if there is no room to.
    pub fn prepare_for(&mut self, writes: &[Span]) -> GpuResult<bool> {
        if self.covers(writes) {
            return Ok(true);
        }
        let start = clock::now();
        let outcome = self.save_early(writes);
        self.cost.save_time += clock::now() - start;
        outcome
    }

    fn save_early(&mut self, writes: &[Span]) -> GpuResult<bool> {
        let runs = self.runs(writes);
        let mut next = merged(runs.iter().cloned()).into_iter().peekable();
        let checked = merged(self.risk.named.drain().chain(runs.iter().cloned()));
        self.risk.changed.resize(self.layout.chunks.len(), false);
        self.risk.at_risk = 0;

        let digests = self.digests_of(&checked)?;
        let mut wanted = Vec::new();
        for (chunk, digest) in checked.into_iter().zip(digests) {
            let (entry, is_next) = (self.layout.entry[chunk], next.next_if_eq(&chunk).is_some());
            match (digest == entry.digest, entry.slot) {
                (false, Slot::Unsaved) => {
                    self.risk.changed_count += usize::from(!std::mem::replace(&mut self.risk.changed[chunk], true));
                }
                (true, Slot::Unsaved) => wanted.extend(is_next.then_some(chunk)),
                // It was named but only read, and its room is better used for what comes next.
                (true, _) if !is_next && self.parity.as_ref().is_some_and(|parity| parity.holds(chunk)) => {
                    self.layout.release(chunk, &mut self.vault);
                }
                _ => {}
            }
        }
        if self.covers(writes) {
            return Ok(true);
        }
        let saved = self.save_entry_versions(&wanted);
        // Without room the work may still run as a segment's first, so its runs are noted anyway.
        self.risk.at_risk = if saved.is_ok() { 0 } else { wanted.len() };
        self.risk.named = runs;
        match saved {
            Err(GpuError::OutOfMemory) => Ok(false),
            other => other.map(|()| true),
        }
    }
}

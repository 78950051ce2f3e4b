//! The search for the first dispatch whose output differs, by replaying one operation at a time.

use super::Replay;
use crate::address::Span;
use crate::gpu::GpuResult;
use crate::operation::Operation;
use crate::reason::Reason;
use crate::results::DivergenceKind;
use crate::snapshot::Snapshot;

/// A race does not show in every run.
const ATTEMPTS: usize = 4;
/// How much of each differing run is read after every operation.
const WATCHED_BYTES: u64 = 4096;

impl Replay<'_> {
    pub(super) fn locate_divergence(&mut self) -> Result<Option<u64>, Reason> {
        let culprit = match self.comparison.kind() {
            None | Some(DivergenceKind::NotRestored) => None,
            Some(DivergenceKind::MissedState) => self.first_wrong_write()?,
            Some(DivergenceKind::NotReproducible | DivergenceKind::Undetermined) => match self.first_unsteady()? {
                None => self.first_wrong_write()?,
                found => found,
            },
        };
        Ok(culprit.and_then(|position| Some(self.operations[position].selected()?.1.id)))
    }

    /// The first operation after which two runs from the same state differ.
    fn first_unsteady(&mut self) -> Result<Option<usize>, Reason> {
        let mut watched = self.snapshot.written();
        watched.extend(&self.comparison.chunks);
        let mut first = Vec::new();
        self.step_through(|_, snapshot| {
            first.push(snapshot.fingerprint_of(&watched)?);
            Ok(true)
        })?;
        let mut found = None;
        for _ in 0..ATTEMPTS {
            // Later attempts can only move the answer earlier.
            self.step_through(|position, snapshot| {
                if snapshot.fingerprint_of(&watched)? != first[position] {
                    found = Some(position);
                }
                Ok(found.is_none_or(|found| position + 1 < found))
            })?;
            if found == Some(0) {
                break;
            }
        }
        Ok(found)
    }

    /// The live run's steps were not kept, so all that is known to differ is its final bytes. This
    /// is the earliest operation that was the last to write some of them.
    fn first_wrong_write(&mut self) -> Result<Option<usize>, Reason> {
        let allocations = self.comparison.allocations.clone();
        // Whole words are watched: a wrong value may share some bytes with the one that it replaced.
        let watch = |allocation: Span, &(first, end): &(u64, u64)| {
            let (first, end) = (first - first % 8, end.next_multiple_of(8).min(allocation.bytes));
            Span { start: allocation.start.plus(first), bytes: (end - first).min(WATCHED_BYTES) }
        };
        let bytes: Vec<_> =
            allocations.iter().flat_map(|found| found.offsets.iter().map(|run| watch(found.span, run))).collect();
        let read_all =
            |snapshot: &mut Snapshot| bytes.iter().map(|&run| snapshot.read(run)).collect::<GpuResult<Vec<_>>>();
        self.rewind()?;
        let mut before = read_all(self.snapshot)?;
        let mut last_writers = vec![None; bytes.len()];
        self.step_through(|position, snapshot| {
            let after = read_all(snapshot)?;
            for ((writer, old), new) in last_writers.iter_mut().zip(&before).zip(&after) {
                if old != new {
                    *writer = Some(position);
                }
            }
            before = after;
            Ok(true)
        })?;
        // If the pass left out a store altogether, the best guess is whoever was given that memory.
        let is_given = |pointer| allocations.iter().any(|found| found.span.contains(pointer));
        let names_it =
            |operation: &Operation| operation.selected().is_some_and(|(launch, _)| launch.pointers().any(is_given));
        Ok(last_writers.into_iter().flatten().min().or_else(|| self.operations.iter().position(names_it)))
    }

    /// Calls `inspect` after each operation until it returns false. The rest still run, because
    /// stopping halfway could leave more changed than parity can rebuild.
    pub(super) fn step_through(
        &mut self,
        mut inspect: impl FnMut(usize, &mut Snapshot) -> GpuResult<bool>,
    ) -> Result<(), Reason> {
        let (gpu, operations, limit) = (self.gpu(), self.operations, self.limit);
        self.rewind()?;
        for position in 0..operations.len() {
            self.check(gpu.run(&operations[position..=position], limit))?;
            let go_on = inspect(position, self.snapshot);
            if go_on != Ok(true) {
                self.check(gpu.run(&operations[position + 1..], limit))?;
                return Ok(go_on.map(drop)?);
            }
        }
        Ok(())
    }
}

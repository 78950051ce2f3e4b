//! The search for the first dispatch whose output differs, by replaying one operation at a time.

use super::Replay;
use crate::address::Span;
use crate::gpu::GpuResult;
use crate::reason::Reason;
use crate::results::DivergenceKind;
use crate::snapshot::Snapshot;

/// A race does not show in every run.
const ATTEMPTS: usize = 4;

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
        let allocations = self.comparison.allocations.iter();
        let bytes: Vec<_> = allocations
            .flat_map(|found| {
                found.offsets.iter().map(|&(first, _)| Span { start: found.span.start.plus(first), bytes: 1 })
            })
            .collect();
        let read_all =
            |snapshot: &mut Snapshot| bytes.iter().map(|&byte| snapshot.read(byte)).collect::<GpuResult<Vec<_>>>();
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
        Ok(last_writers.into_iter().flatten().min())
    }

    /// Calls `inspect` after each operation until it returns false. The rest still run, because
    /// stopping halfway could leave more changed than parity can rebuild.
    fn step_through(&mut self, mut inspect: impl FnMut(usize, &mut Snapshot) -> GpuResult<bool>) -> Result<(), Reason> {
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

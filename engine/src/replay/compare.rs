//! Each pass against the live run, and against the other passes.

use crate::gpu::GpuResult;
use crate::results::{DivergedAllocation, Divergence, DivergenceKind};
use crate::snapshot::Snapshot;
use std::collections::{BTreeSet, HashSet};

const MAX_ALLOCATIONS: usize = 8;
const MAX_RUNS: usize = 4;
/// Differing bytes that are closer than this are one run: a changed float keeps its high bytes.
const RUN_GAP: u64 = 8;

#[derive(Default)]
pub struct Comparison {
    pub not_restored: bool,
    pub dispatch: Option<u64>,
    /// Every chunk that differed in some pass.
    pub chunks: BTreeSet<usize>,
    pub allocations: Vec<DivergedAllocation>,
    passes: u32,
    first_diverged: Option<u32>,
    /// A fingerprint of each different result.
    results: HashSet<u64>,
}

impl Comparison {
    /// Compares the memory that pass `number` just left. Returns how many chunks differ.
    pub fn add(&mut self, number: u32, snapshot: &mut Snapshot) -> GpuResult<u64> {
        let diverged = snapshot.diverged();
        self.passes += 1;
        self.results.insert(snapshot.fingerprint());
        if !diverged.is_empty() && self.first_diverged.is_none() {
            self.first_diverged = Some(number);
            self.allocations = describe(&diverged, snapshot)?;
        }
        self.chunks.extend(&diverged);
        Ok(diverged.len() as u64)
    }

    pub fn kind(&self) -> Option<DivergenceKind> {
        self.first_diverged?;
        Some(match (self.results.len(), self.passes) {
            _ if self.not_restored => DivergenceKind::NotRestored,
            (2.., _) => DivergenceKind::NotReproducible,
            (_, 2..) => DivergenceKind::MissedState,
            _ => DivergenceKind::Undetermined,
        })
    }

    pub fn divergence(self, snapshot: &Snapshot) -> Option<Divergence> {
        let regions: HashSet<_> = self.chunks.iter().map(|&chunk| snapshot.region_of(chunk).generation).collect();
        Some(Divergence {
            kind: self.kind()?,
            pass: self.first_diverged?,
            allocation_count: regions.len() as u64,
            bytes: self.chunks.iter().map(|&chunk| snapshot.span_of(chunk).bytes).sum(),
            allocations: self.allocations,
            dispatch: self.dispatch,
        })
    }
}

/// Reads a few of the diverged chunks back, to say which bytes differ.
fn describe(diverged: &[usize], snapshot: &mut Snapshot) -> GpuResult<Vec<DivergedAllocation>> {
    let same_region = |a: &usize, b: &usize| snapshot.region_of(*a).generation == snapshot.region_of(*b).generation;
    let groups: Vec<_> = diverged.chunk_by(same_region).take(MAX_ALLOCATIONS).collect();
    let mut allocations = Vec::new();
    for chunks in groups {
        let region = snapshot.region_of(chunks[0]).clone();
        let mut offsets = Vec::new();
        for &chunk in chunks.iter().take(MAX_RUNS) {
            let span = snapshot.span_of(chunk);
            let (live, replayed) = (snapshot.read_exit_version(chunk)?, snapshot.read(span)?);
            // Where only parity holds the live run's bytes, the whole chunk is named.
            let differs = |at: usize| live.as_ref().is_none_or(|live| live[at] != replayed[at]);
            let base = span.start.0 - region.span.start.0;
            add_runs(&mut offsets, (0..replayed.len()).filter(|&at| differs(at)).map(|at| base + at as u64));
        }
        allocations.push(DivergedAllocation { span: region.span, origin: region.origin.clone(), offsets });
    }
    Ok(allocations)
}

fn add_runs(runs: &mut Vec<(u64, u64)>, offsets: impl Iterator<Item = u64>) {
    for offset in offsets {
        let full = runs.len() == MAX_RUNS;
        match runs.last_mut() {
            Some((_, end)) if offset < *end + RUN_GAP => *end = offset + 1,
            _ if full => return,
            _ => runs.push((offset, offset + 1)),
        }
    }
}

//! Finds the chunks that each step of a segment changes.
//!
//! Digesting all memory after each step would cost steps times memory. So a step is taken to write
//! only the allocations that it is given, unless those hold pointers. Digests then prove it: each
//! chunk is looked at again before another step may write it, and after the last step.

use super::format::Writes;
use crate::address::{Granules, Span};
use crate::gpu::GpuResult;
use crate::operation::{Action, Operation};
use crate::reason::Reason;
use crate::replay::Replay;
use crate::snapshot::{Chunk, Snapshot, Targets};

/// A launch of one of our kernels costs at least as much as digesting this many chunks.
const LAUNCH_CHUNKS: usize = 16;
/// A word counts as a pointer if it points this near to memory, which keeps the search short.
const NEAR: u64 = 1 << 30;

/// Calls `keep` with each step's position and writes. It may start over from position 0.
pub fn of_each_step(
    replay: &mut Replay<'_>,
    mut keep: impl FnMut(usize, Writes) -> Result<(), Reason>,
) -> Result<(), Reason> {
    let snapshot = replay.entry_state()?;
    let mut near = Granules::new(NEAR);
    near.add(snapshot.regions().map(|region| region.span));
    let memory = snapshot.link().targets(&near.spans).ok();
    if !watch(replay, memory, &mut keep)? {
        watch(replay, None, &mut keep)?;
    }
    Ok(())
}

/// False if a step wrote through a disguised pointer. With no `memory` to search for, none can.
fn watch(
    replay: &mut Replay<'_>,
    memory: Option<Targets>,
    keep: &mut impl FnMut(usize, Writes) -> Result<(), Reason>,
) -> Result<bool, Reason> {
    let operations = replay.operations();
    let snapshot = replay.entry_state()?;
    let (chunks, mut known): (Vec<_>, Vec<_>) = snapshot.entry_digests().into_iter().unzip();
    let watcher = Watcher { chunks, memory };
    let (mut writable, mut is_proven) = (watcher.writable_by(operations.first(), snapshot)?, true);
    replay.after_each(|position, snapshot| {
        if !is_proven {
            return Ok(());
        }
        let next = watcher.writable_by(operations.get(position + 1), snapshot)?;
        let looked_at = in_order([&writable[..], &next].concat());
        let digests = snapshot.link().digests(&watcher.select(&looked_at))?;
        let has_changed = |&(chunk, digest): &(usize, u64)| std::mem::replace(&mut known[chunk], digest) != digest;
        let changed = looked_at.into_iter().zip(digests).filter(has_changed);
        let writes: Writes = changed.map(|(chunk, digest)| (chunk, Some(digest))).collect();
        is_proven = writes.iter().all(|(chunk, _)| writable.binary_search(chunk).is_ok());
        writable = next;
        keep(position, writes)
    })?;
    Ok(is_proven)
}

struct Watcher {
    chunks: Vec<Chunk>,
    memory: Option<Targets>,
}

impl Watcher {
    /// The chunks that `operation` could write if it ran now, in order. With none, all of them.
    fn writable_by(&self, operation: Option<&Operation>, snapshot: &mut Snapshot) -> GpuResult<Vec<usize>> {
        let all = || Ok((0..self.chunks.len()).collect());
        let (Some(operation), Some(memory)) = (operation, &self.memory) else { return all() };
        let launch = match &operation.action {
            Action::Dispatch(dispatch) => &dispatch.launch,
            Action::Fill(fill) => return Ok(snapshot.chunks_in(&[fill.to.span(fill.extent)])),
            Action::Copy(copy) => return Ok(snapshot.chunks_in(&[copy.to.span(copy.extent)])),
            Action::Upload(upload) => return Ok(snapshot.chunks_in(&[upload.to.span(upload.extent)])),
        };
        let allocations: Vec<Span> = launch.pointers().filter_map(|pointer| snapshot.region_at(pointer)).collect();
        let given = snapshot.chunks_in(&allocations);
        // What is given is read three times: twice for digests, and once for pointers.
        if 3 * given.len() + LAUNCH_CHUNKS >= self.chunks.len() {
            return all();
        }
        let pointers = snapshot.link().scan(&self.select(&given), memory)?;
        if pointers.into_iter().any(|pointer| pointer != 0) { all() } else { Ok(given) }
    }

    fn select(&self, numbers: &[usize]) -> Vec<Chunk> {
        numbers.iter().map(|&number| self.chunks[number]).collect()
    }
}

fn in_order(mut numbers: Vec<usize>) -> Vec<usize> {
    // This sort merges runs that are in order already.
    numbers.sort();
    numbers.dedup();
    numbers
}

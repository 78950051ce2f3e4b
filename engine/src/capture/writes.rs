//! Finds the chunks that each step of a segment changes.
//!
//! Digesting all memory after each step would cost steps times memory. So a step is taken to write
//! only the allocations that it is given, unless those hold pointers. Digests then prove it: each
//! chunk is looked at again before another step may write it, and after the last step.

use super::format::Writes;
use crate::address::Granules;
use crate::gpu::GpuResult;
use crate::inventory::Inventory;
use crate::operation::{Action, Operation};
use crate::reason::Reason;
use crate::replay::Replay;
use crate::snapshot::{Snapshot, Targets};

/// A launch of one of our kernels costs at least as much as digesting this many chunks.
const LAUNCH_CHUNKS: usize = 16;
/// A word counts as a pointer if it points this near to memory, which keeps the search short.
const NEAR: u64 = 1 << 30;

/// Calls `keep` with each step's position and writes. It may start over from position 0.
pub fn of_each_step(
    replay: &mut Replay<'_>,
    inventory: &Inventory,
    mut keep: impl FnMut(usize, Writes) -> Result<(), Reason>,
) -> Result<(), Reason> {
    let snapshot = replay.entry_state()?;
    let mut near = Granules::new(NEAR);
    near.add(snapshot.regions().map(|region| region.span));
    let memory = snapshot.link().targets(&near.spans).ok();
    let mut watcher = Watcher { inventory, chunks: snapshot.entry_digests().len(), memory };
    if !watch(replay, &watcher, &mut keep)? {
        watcher.memory = None;
        watch(replay, &watcher, &mut keep)?;
    }
    Ok(())
}

/// False if a step wrote through a disguised pointer.
fn watch(
    replay: &mut Replay<'_>,
    watcher: &Watcher<'_>,
    keep: &mut impl FnMut(usize, Writes) -> Result<(), Reason>,
) -> Result<bool, Reason> {
    let operations = replay.operations();
    let snapshot = replay.entry_state()?;
    let mut known: Vec<_> = snapshot.entry_digests().map(|(_, digest)| digest).collect();
    let (mut writable, mut is_proven) = (watcher.writable_by(operations.first(), snapshot)?, true);
    replay.after_each(|position, snapshot| {
        if !is_proven {
            return Ok(());
        }
        let next = watcher.writable_by(operations.get(position + 1), snapshot)?;
        let looked_at = in_order([&writable[..], &next].concat());
        let digests = snapshot.digests_of(&looked_at)?;
        let has_changed = |&(chunk, digest): &(usize, u64)| std::mem::replace(&mut known[chunk], digest) != digest;
        let changed = looked_at.into_iter().zip(digests).filter(has_changed);
        let writes: Writes = changed.map(|(chunk, digest)| (chunk, Some(digest))).collect();
        is_proven = writes.iter().all(|(chunk, _)| writable.binary_search(chunk).is_ok());
        writable = next;
        keep(position, writes)
    })?;
    Ok(is_proven)
}

struct Watcher<'a> {
    inventory: &'a Inventory,
    chunks: usize,
    /// What counts as a pointer. Without it, every step is taken to write anywhere.
    memory: Option<Targets>,
}

impl Watcher<'_> {
    /// The chunks that `operation` could write if it ran now, in order. With none, all of them.
    fn writable_by(&self, operation: Option<&Operation>, snapshot: &mut Snapshot) -> GpuResult<Vec<usize>> {
        let all = || Ok((0..self.chunks).collect());
        let (Some(operation), Some(memory)) = (operation, &self.memory) else { return all() };
        let launch = match &operation.action {
            Action::Dispatch(dispatch) => &dispatch.launch,
            Action::Fill(fill) => return Ok(snapshot.chunks_in(&[fill.to.span(fill.extent)])),
            Action::Copy(copy) => return Ok(snapshot.chunks_in(&[copy.to.span(copy.extent)])),
            Action::Upload(upload) => return Ok(snapshot.chunks_in(&[upload.to.span(upload.extent)])),
        };
        let regions = self.inventory.read();
        let allocations = launch.pointers().flat_map(|pointer| regions.pointed_to(pointer));
        let allocations: Vec<_> = allocations.map(|region| region.span).collect();
        drop(regions);
        let given = snapshot.chunks_in(&allocations);
        // What is given is read three times: twice for digests, and once for pointers.
        if 3 * given.len() + LAUNCH_CHUNKS >= self.chunks {
            return all();
        }
        let chunks = snapshot.select(&given);
        let pointers = snapshot.link().scan(&chunks, memory)?;
        if pointers.into_iter().any(|pointer| pointer != 0) { all() } else { Ok(given) }
    }
}

fn in_order(mut numbers: Vec<usize>) -> Vec<usize> {
    // This sort merges runs that are in order already.
    numbers.sort();
    numbers.dedup();
    numbers
}

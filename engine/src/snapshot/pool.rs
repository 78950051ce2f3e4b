//! Hands out room for chunks from large slabs, in powers of two, and reuses what comes back.

use super::chunk::{CHUNK_BYTES, Chunk};

const SMALLEST: u64 = 256;
const CLASSES: usize = (CHUNK_BYTES / SMALLEST).ilog2() as usize + 1;

/// Positions mean nothing to the pool: they are addresses on the device, and offsets on the host.
#[derive(Default)]
pub struct Pool {
    returned: [Vec<u64>; CLASSES],
    /// What has never been handed out of the newest slab.
    next: u64,
    end: u64,
}

/// The room that a copy of `chunk` takes.
pub fn footprint(chunk: Chunk) -> u64 {
    chunk.bytes().max(SMALLEST).next_power_of_two()
}

fn class(footprint: u64) -> usize {
    (footprint / SMALLEST).ilog2() as usize
}

impl Pool {
    pub fn add_slab(&mut self, start: u64, bytes: u64) {
        (self.next, self.end) = (start, start + bytes);
    }

    pub fn take(&mut self, chunk: Chunk) -> Option<u64> {
        let bytes = footprint(chunk);
        self.returned[class(bytes)].pop().or_else(|| {
            let position = self.next;
            (position + bytes <= self.end).then(|| self.next += bytes)?;
            Some(position)
        })
    }

    pub fn give_back(&mut self, position: u64, chunk: Chunk) {
        self.returned[class(footprint(chunk))].push(position);
    }

    /// The new room that copies of `chunks` would need, and the room for whole chunks that is left.
    pub fn balance(&self, chunks: impl Iterator<Item = Chunk>) -> (u64, u64) {
        let mut wanted = [0; CLASSES];
        chunks.for_each(|chunk| wanted[class(footprint(chunk))] += 1);
        let short = |class: usize| u64::saturating_sub(wanted[class], self.returned[class].len() as u64);
        let needed: u64 = (0..CLASSES).map(|class| short(class) * (SMALLEST << class)).sum();
        let whole = (self.returned[CLASSES - 1].len() as u64).saturating_sub(wanted[CLASSES - 1]) * CHUNK_BYTES;
        let fresh = self.end - self.next;
        (needed.saturating_sub(fresh), whole + fresh.saturating_sub(needed))
    }
}

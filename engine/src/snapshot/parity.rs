//! The entry state of more memory than there is room to copy, as XOR parity.
//!
//! Each chunk belongs to one cell in each of three tables, and a cell is the XOR of its chunks at
//! entry. Where only one chunk of a cell has changed, the cell and the others give it back; that
//! may leave another cell with only one, and so on. Chunks are spread by a hash, so no pattern of
//! writes is worse than another, and about 0.8 changed chunks a cell can be rebuilt.

use super::chunk::{CHUNK_BYTES, Chunk};
use super::link::Link;
use crate::address::Address;
use crate::gpu::GpuResult;
use std::collections::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const TABLES: usize = 3;
/// With fewer, a few changed chunks too often share all their cells.
pub const MIN_CELLS: usize = TABLES * 32;

pub struct Parity {
    cells: Vec<Chunk>,
    /// The chunks of every cell, one cell after another, and where each cell's begin.
    members: Vec<usize>,
    starts: Vec<usize>,
    /// Which chunks were folded in. Those that held zeros were not.
    folded: Vec<bool>,
}

/// Rounds of chunks that can be rebuilt side by side, each with the cell to use.
pub type Rounds = Vec<Vec<(usize, usize)>>;

impl Parity {
    pub fn new(cells: &[Address]) -> Self {
        let cells = cells.iter().map(|&cell| Chunk::new(cell, CHUNK_BYTES)).collect();
        Self { cells, members: Vec::new(), starts: Vec::new(), folded: Vec::new() }
    }

    pub fn cells(&self) -> &[Chunk] {
        &self.cells
    }

    /// How many changed chunks it can be trusted to rebuild.
    pub fn capacity(&self) -> usize {
        self.cells.len() / 2
    }

    pub fn holds(&self, chunk: usize) -> bool {
        self.folded.get(chunk) == Some(&true)
    }

    fn cells_of(&self, chunk: usize) -> [usize; TABLES] {
        let columns = (self.cells.len() / TABLES) as u64;
        std::array::from_fn(|table| {
            let column = xxh3_64_with_seed(&chunk.to_le_bytes(), table as u64) % columns;
            crate::address::index(table as u64 * columns + column)
        })
    }

    fn index_members(&mut self, chunks: usize) {
        let cells: Vec<_> = (0..chunks).map(|chunk| self.cells_of(chunk)).collect();
        let mut ends = vec![0; self.cells.len() + 1];
        cells.as_flattened().iter().for_each(|&cell| ends[cell] += 1);
        (1..ends.len()).for_each(|cell| ends[cell] += ends[cell - 1]);
        self.members = vec![0; chunks * TABLES];
        for (place, &cell) in cells.as_flattened().iter().enumerate() {
            ends[cell] -= 1;
            self.members[ends[cell]] = place / TABLES;
        }
        self.starts = ends;
    }

    fn members_of(&self, cell: usize) -> impl Iterator<Item = usize> {
        self.members[self.starts[cell]..self.starts[cell + 1]].iter().copied().filter(|&chunk| self.folded[chunk])
    }

    /// Takes the present contents of the chunks marked in `folded` as the entry state.
    pub fn fold(&mut self, link: &mut Link, chunks: &[Chunk], folded: Vec<bool>) -> GpuResult<()> {
        if self.members.len() != chunks.len() * TABLES {
            self.index_members(chunks.len());
        }
        self.folded = folded;
        let sources = |cell| self.members_of(cell).map(|member| chunks[member]);
        link.xor(self.cells.iter().enumerate().map(|(cell, &place)| (place, sources(cell))))
    }

    /// How to rebuild `changed` if every other chunk is as at entry. `None` if they are too many.
    pub fn plan(&self, changed: Vec<usize>) -> Option<Rounds> {
        let mut left: Vec<_> = changed.into_iter().map(|chunk| (chunk, self.cells_of(chunk))).collect();
        let mut load = HashMap::<usize, u32>::new();
        left.iter().flat_map(|(_, cells)| cells).for_each(|&cell| *load.entry(cell).or_default() += 1);
        let mut rounds = Rounds::new();
        while !left.is_empty() {
            let mut round = Vec::new();
            left.retain(|&(chunk, cells)| {
                let alone = cells.into_iter().find(|cell| load[cell] == 1 && self.holds(chunk));
                round.extend(alone.map(|cell| (chunk, cell)));
                alone.is_none()
            });
            if round.is_empty() {
                return None;
            }
            round
                .iter()
                .flat_map(|&(chunk, _)| self.cells_of(chunk))
                .for_each(|cell| *load.entry(cell).or_default() -= 1);
            rounds.push(round);
        }
        Some(rounds)
    }

    /// The cells are only read, so this can be done again after every pass.
    pub fn rebuild(&self, link: &mut Link, chunks: &[Chunk], rounds: &Rounds) -> GpuResult<()> {
        rounds.iter().try_for_each(|round| {
            link.xor(round.iter().map(|&(chunk, cell)| {
                let others = self.members_of(cell).filter(move |&member| member != chunk).map(|member| chunks[member]);
                (chunks[chunk], others.chain([self.cells[cell]]))
            }))
        })
    }
}

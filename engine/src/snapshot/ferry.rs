//! Carries whole chunks between the GPU and ordinary host memory, many in one launch.

use super::chunk::{CHUNK_BYTES, Chunk};
use super::link::{Link, PinnedBuffer};
use crate::address::{Address, index};
use crate::gpu::GpuResult;

/// Its pinned buffer grows to the most chunks that it is given at once.
#[derive(Default)]
pub struct Ferry(Option<PinnedBuffer>);

impl Ferry {
    fn buffer(&mut self, link: &Link, chunks: usize) -> GpuResult<&mut PinnedBuffer> {
        let bytes = chunks.next_power_of_two() * index(CHUNK_BYTES);
        let large_enough = self.0.take().and_then(|mut buffer| (buffer.bytes().len() >= bytes).then_some(buffer));
        Ok(self.0.insert(large_enough.map_or_else(|| link.allocator.pinned(bytes), Ok)?))
    }

    /// `pieces` gets one for each chunk. Those that it has are reused, since fresh pages cost more than the copy.
    pub fn read(&mut self, link: &mut Link, chunks: &[Chunk], pieces: &mut Vec<Vec<u8>>) -> GpuResult<()> {
        pieces.resize(chunks.len(), Vec::new());
        if chunks.is_empty() {
            return Ok(());
        }
        let buffer = self.buffer(link, chunks.len())?;
        let jobs =
            chunks.iter().zip(seats(buffer)).map(|(chunk, seat)| (Chunk::new(seat, chunk.bytes()), chunk.start()));
        link.copy(&jobs.collect::<Vec<_>>())?;
        for ((chunk, seat), piece) in chunks.iter().zip(buffer.bytes().chunks(index(CHUNK_BYTES))).zip(pieces) {
            seat[..index(chunk.bytes())].clone_into(piece);
        }
        Ok(())
    }

    /// Fills each chunk from the piece with its number, or with zeros if it has none.
    pub fn write(&mut self, link: &mut Link, pieces: &[Vec<u8>], chunks: &[(Chunk, Option<usize>)]) -> GpuResult<()> {
        let buffer = self.buffer(link, pieces.len())?;
        for (piece, seat) in pieces.iter().zip(buffer.bytes().chunks_mut(index(CHUNK_BYTES))) {
            seat[..piece.len()].copy_from_slice(piece);
        }
        let seats: Vec<_> = seats(buffer).take(pieces.len()).collect();
        let jobs = chunks.iter().map(|&(chunk, piece)| (chunk, piece.map_or(Address(0), |piece| seats[piece])));
        link.copy(&jobs.collect::<Vec<_>>())
    }
}

fn seats(buffer: &PinnedBuffer) -> impl Iterator<Item = Address> + use<> {
    let first = buffer.address();
    (0..).map(move |number| first.plus(number * CHUNK_BYTES))
}

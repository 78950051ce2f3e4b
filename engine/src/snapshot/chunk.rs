//! Chunks: the unit in which memory is digested, saved and restored.

use crate::address::{Address, Span, index};
use crate::gpu::LANES;
use std::sync::LazyLock;
use xxhash_rust::xxh64::xxh64;

pub const CHUNK_BYTES: u64 = 65536;
const PIECE: usize = 16;
/// One XXH64 stripe for each lane. A chunk is digested as if padded with zeros to a multiple.
const STRIPES: usize = LANES as usize * 2 * PIECE;

/// An address below 2^48 and a length of 1 to 64 KiB, packed as the kernels read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk(pub u64);

impl Chunk {
    pub fn new(start: Address, bytes: u64) -> Self {
        assert!(start.0 >> 48 == 0 && (1..=CHUNK_BYTES).contains(&bytes), "{bytes} bytes at {start:?} are no chunk");
        Self(start.0 | (bytes - 1) << 48)
    }

    pub fn start(self) -> Address {
        Address(self.0 & ((1 << 48) - 1))
    }

    pub fn bytes(self) -> u64 {
        (self.0 >> 48) + 1
    }

    pub fn span(self) -> Span {
        Span { start: self.start(), bytes: self.bytes() }
    }

    pub fn cover(span: Span) -> impl Iterator<Item = Self> {
        let offsets = (0..span.bytes).step_by(index(CHUNK_BYTES));
        offsets.map(move |offset| Self::new(span.start.plus(offset), CHUNK_BYTES.min(span.bytes - offset)))
    }

    /// Its digest when it holds only zeros. Such a chunk needs no storage.
    pub fn digest_of_zeros(self) -> u64 {
        static BY_STRIPES: LazyLock<Vec<u64>> = LazyLock::new(|| {
            (0..=index(CHUNK_BYTES) / STRIPES).map(|count| digest(&vec![0; count * STRIPES])).collect()
        });
        BY_STRIPES[index(self.bytes()).div_ceil(STRIPES)]
    }
}

/// The host twin of `rangereplay_digest`: each lane's pieces through XXH64, seeded by the lane.
pub fn digest(bytes: &[u8]) -> u64 {
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().next_multiple_of(STRIPES), 0);
    let pieces = padded.as_chunks::<PIECE>().0;
    let of_lane = |lane: u32| {
        let own: Vec<_> = pieces.iter().skip(lane as usize).step_by(LANES as usize).copied().collect();
        xxh64(own.as_flattened(), lane.into())
    };
    (0..LANES).map(of_lane).fold(0, u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn structured_changes_all_change_the_digest() {
        let words: Vec<u64> = (0..8192).map(|i| f64::from(i % 7).to_bits()).collect();
        let digest_of = |words: &[u64]| digest(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
        let mut seen = HashSet::from([digest_of(&words)]);
        // The same piece, the next lane, and the same lane's next pieces.
        for distance in [1, 2, 256, 512, 4096] {
            let mut swapped = words.clone();
            swapped.swap(1, 1 + distance);
            assert!(seen.insert(digest_of(&swapped)), "swap at {distance}");
            let mut flipped = words.clone();
            flipped[1] ^= 1 << 63;
            flipped[1 + distance] ^= 1 << 63;
            assert!(seen.insert(digest_of(&flipped)), "two signs at {distance}");
            let mut zeroed = words.clone();
            zeroed[1..=distance].fill(0);
            assert!(seen.insert(digest_of(&zeroed)), "{distance} zeros");
        }
    }

    #[test]
    fn a_span_is_covered_exactly() {
        let spans: Vec<_> = Chunk::cover(Span::new(3, CHUNK_BYTES + 1)).map(Chunk::span).collect();
        assert_eq!(spans, [Span::new(3, CHUNK_BYTES), Span::new(CHUNK_BYTES + 3, 1)]);
    }
}

//! Copies, uploads and fills, as jobs for the engine's copy kernel. That keeps them in the queue
//! with the dispatches around them.

use super::batch::Batch;
use super::kernels::OwnKernels;
use crate::hsa::packet::Packet;
use rangereplay_engine::address::{Address, index};
use rangereplay_engine::gpu::OwnKernel;
use rangereplay_engine::operation::{Copy, Extent, Fill, Pitched, Upload};

/// The most that one job of the copy kernel moves.
const PIECE_BYTES: u64 = 65536;
const GROUP_PIECES: usize = 4096;
const GROUP_FOOTPRINT: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source<'a> {
    Device(Address),
    Host(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    to: Address,
    bytes: u64,
    from: Source<'a>,
}

/// The offset and the size of each piece of one row.
fn cuts(extent: Extent) -> impl Iterator<Item = (u64, u64)> {
    (0..extent.width).step_by(index(PIECE_BYTES)).map(move |at| (at, PIECE_BYTES.min(extent.width - at)))
}

fn targets(to: Pitched, extent: Extent) -> impl Iterator<Item = (Address, u64)> {
    to.rows(extent).flat_map(move |row| cuts(extent).map(move |(at, bytes)| (row.plus(at), bytes)))
}

pub fn copy_pieces(copy: Copy) -> impl Iterator<Item = Piece<'static>> {
    let pairs = targets(copy.to, copy.extent).zip(targets(copy.from, copy.extent));
    pairs.map(|((to, bytes), (from, _))| Piece { to, bytes, from: Source::Device(from) })
}

pub fn upload_pieces(upload: &Upload) -> impl Iterator<Item = Piece<'_>> {
    let mut rest = &upload.bytes[..];
    targets(upload.to, upload.extent).map(move |(to, bytes)| {
        let from = rest.split_off(..index(bytes)).expect("an upload has all its rows");
        Piece { to, bytes, from: Source::Host(from) }
    })
}

/// The bytes of a fill's longest piece.
pub fn fill_pattern(fill: Fill) -> Vec<u8> {
    let value = fill.value.to_le_bytes().into_iter().take(fill.value_bytes.into());
    value.cycle().take(index(PIECE_BYTES.min(fill.extent.width))).collect()
}

pub fn fill_pieces(fill: Fill, pattern: &[u8]) -> impl Iterator<Item = Piece<'_>> {
    targets(fill.to, fill.extent).map(|(to, bytes)| Piece { to, bytes, from: Source::Host(&pattern[..index(bytes)]) })
}

/// The pieces that one launch of the copy kernel moves.
pub struct Group<'a> {
    pieces: Vec<Piece<'a>>,
    staged: usize,
}

impl<'a> Group<'a> {
    pub fn take(from: &mut impl Iterator<Item = Piece<'a>>) -> Option<Self> {
        let mut group = Self { pieces: Vec::new(), staged: 0 };
        for piece in from {
            if let Source::Host(bytes) = piece.from {
                group.staged += Batch::footprint(bytes.len());
            }
            group.pieces.push(piece);
            if group.pieces.len() == GROUP_PIECES || group.staged >= GROUP_FOOTPRINT {
                break;
            }
        }
        (!group.pieces.is_empty()).then_some(group)
    }

    pub fn footprint(&self) -> usize {
        self.staged + Batch::footprint(self.pieces.len() * size_of::<[u64; 2]>()) + OwnKernels::FOOTPRINT
    }

    pub fn packet(&self, kernels: &OwnKernels, batch: &mut Batch) -> Packet {
        let mut jobs = Vec::new();
        for piece in &self.pieces {
            let from = match piece.from {
                Source::Device(address) => address,
                Source::Host(bytes) => batch.place(bytes).0,
            };
            let chunk = piece.to.0 | (piece.bytes - 1) << 48;
            jobs.extend([chunk, from.0].into_iter().flat_map(u64::to_le_bytes));
        }
        let workgroups = u32::try_from(self.pieces.len()).expect("a group is small");
        let jobs = batch.place(&jobs).0;
        kernels.packet(OwnKernel::Copy, workgroups, [jobs.0, 0, 0, 0], batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upload_is_cut_at_rows_and_at_the_longest_job() {
        let extent = Extent { width: PIECE_BYTES + 3, height: 2, depth: 1 };
        let bytes: Vec<u8> = (0..=250).cycle().take(index(extent.bytes())).collect();
        let upload = Upload { to: Pitched { start: Address(1), row: 1 << 20, slice: 0 }, extent, bytes };
        let (long, row) = (index(PIECE_BYTES), index(extent.width));
        let expected = [
            (1, 0..long),
            (1 + PIECE_BYTES, long..row),
            (1 + (1 << 20), row..row + long),
            (1 + (1 << 20) + PIECE_BYTES, row + long..2 * row),
        ];
        let expected = expected.map(|(to, from)| Piece {
            to: Address(to),
            bytes: from.len() as u64,
            from: Source::Host(&upload.bytes[from]),
        });
        assert!(upload_pieces(&upload).eq(expected));
    }

    #[test]
    fn groups_lose_no_piece() {
        let extent = Extent::linear(40 * PIECE_BYTES + 2);
        let fill = Fill { to: Pitched::packed(Address(0), extent), extent, value: 0x0201, value_bytes: 2 };
        let pattern = fill_pattern(fill);
        let mut pieces = fill_pieces(fill, &pattern);
        let groups: Vec<_> = std::iter::from_fn(|| Group::take(&mut pieces)).collect();
        assert_eq!(groups.iter().map(|group| group.pieces.len()).collect::<Vec<_>>(), [16, 16, 9]);
        assert_eq!(groups[2].pieces[8].from, Source::Host(&[1, 2]));
    }
}

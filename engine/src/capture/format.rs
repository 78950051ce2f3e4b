//! What a capture file holds. Fields and variants are stored by position, so any change needs a new
//! [`VERSION`].
//!
//! The file is a header, then blobs that refer to earlier blobs. A blob is a piece of data, which
//! may be compressed and is at most a chunk long, or a document, which is never compressed. So no
//! length in a file makes a reader allocate more than a chunk, or than the file's own size.

use super::Placement;
use crate::address::{Span, index};
use crate::gpu::AgentId;
use crate::operation::{Copy, Extent, Fill, Pitched, QueueId};
use crate::snapshot::CHUNK_BYTES;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub const EXTENSION: &str = "rrc";
pub const MAGIC: [u8; 8] = *b"RRCAPTUR";
pub const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 52;

/// The chunks in one [`Page`], and so the most that are in host memory at once.
pub const PAGE_CHUNKS: usize = 512;
/// The most bytes of code objects and uploads in one segment.
pub const MAX_DATA_BYTES: u64 = 2 << 30;
const ADDRESS_LIMIT: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub offset: u64,
    /// In the file. If it is less than `bytes`, this is a zstd frame.
    pub stored: u32,
    pub bytes: u32,
    /// XXH3-128 of the contents.
    pub hash: u128,
}

/// The header names the newest [`Entry`], and is rewritten once all of that segment is in the file.
pub fn header(newest: Blob) -> Vec<u8> {
    let Blob { offset, stored, bytes, hash } = newest;
    let fields: [&[u8]; 6] = [
        &MAGIC,
        &VERSION.to_le_bytes(),
        &offset.to_le_bytes(),
        &stored.to_le_bytes(),
        &bytes.to_le_bytes(),
        &hash.to_le_bytes(),
    ];
    let fields = fields.concat();
    [&fields[..], &xxh3_64(&fields).to_le_bytes()].concat()
}

/// `None` if the header is damaged.
pub fn newest_in(bytes: &[u8]) -> Option<Blob> {
    let newest = Blob {
        offset: u64::from_le_bytes(*bytes.get(12..)?.first_chunk()?),
        stored: u32::from_le_bytes(*bytes.get(20..)?.first_chunk()?),
        bytes: u32::from_le_bytes(*bytes.get(24..)?.first_chunk()?),
        hash: u128::from_le_bytes(*bytes.get(28..)?.first_chunk()?),
    };
    (header(newest) == bytes).then_some(newest)
}

/// Enough of a segment to choose it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub previous: Option<Blob>,
    pub target: Target,
    /// The ids of its selected dispatches.
    pub dispatches: Vec<u64>,
    /// A [`Segment`].
    pub segment: Blob,
}

/// The GPU that a segment ran on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub agent: AgentId,
    pub vendor: String,
    pub architecture: String,
    pub simulated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// The outermost range that was open at its first dispatch.
    pub range: Option<String>,
    /// Chunks are numbered through these in order.
    pub regions: Vec<Region>,
    /// The entry state, as [`Page`]s.
    pub pages: Vec<Blob>,
    pub modules: Vec<Module>,
    pub kernels: Vec<Kernel>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub span: Span,
    pub origin: String,
}

/// [`PAGE_CHUNKS`] chunks, or those that are left. `None` is a chunk of zeros.
pub type Page = Vec<Option<Contents>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// As the GPU computes it.
    pub digest: u64,
    pub piece: Blob,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    pub image: Vec<Blob>,
    pub placement: Placement,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub module: usize,
    pub symbol: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub queue: QueueId,
    pub fenced: bool,
    pub action: Action,
    /// Its [`Writes`].
    pub writes: Blob,
}

/// Each chunk that a step changed, and the digest that it left there. That is `None` where two
/// replays, or a replay and the live run, left different bytes.
pub type Writes = Vec<(usize, Option<u64>)>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Dispatch(Dispatch),
    Fill(Fill),
    Copy(Copy),
    Upload { to: Pitched, extent: Extent, rows: Vec<Blob> },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dispatch {
    /// Set if it was selected.
    pub id: Option<u64>,
    pub kernel: usize,
    pub grid: [u64; 3],
    pub workgroup: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub scratch_bytes: u32,
    pub arguments: Vec<u8>,
    /// From [`crate::gpu::Gpu::portable`].
    pub portable: Vec<u8>,
}

impl Segment {
    pub fn chunk_count(&self) -> usize {
        self.regions
            .iter()
            .fold(0, |count, region| count.saturating_add(index(region.span.bytes.div_ceil(CHUNK_BYTES))))
    }

    /// The bytes of its code objects and uploads.
    pub fn data_bytes(&self) -> u64 {
        let uploads = self.steps.iter().flat_map(|step| match &step.action {
            Action::Upload { rows, .. } => &rows[..],
            _ => &[],
        });
        length(self.modules.iter().flat_map(|module| &module.image).chain(uploads))
    }

    /// Whether its parts agree, so that it can be indexed and added up with no further checks.
    pub fn is_consistent(&self) -> bool {
        let mut spans: Vec<_> = self.regions.iter().map(|region| region.span).collect();
        spans.sort_by_key(|span| span.start);
        let mut placed = self.modules.iter().flat_map(|Module { placement, .. }| {
            placement.variables.iter().map(|variable| variable.span).chain(placement.extent)
        });
        spans.iter().all(|&span| span.bytes > 0 && is_addressable(span))
            && spans.array_windows().all(|[earlier, later]| earlier.end() <= later.start)
            && placed.all(is_addressable)
            && self.pages.len() == self.chunk_count().div_ceil(PAGE_CHUNKS)
            && self.data_bytes() <= MAX_DATA_BYTES
            && self.kernels.iter().all(|kernel| kernel.module < self.modules.len())
            && self.steps.iter().all(|step| self.can_do(&step.action))
    }

    fn can_do(&self, action: &Action) -> bool {
        let fits = |side: &Pitched, extent: &Extent| is_addressable(side.span(*extent));
        match action {
            Action::Dispatch(dispatch) => dispatch.kernel < self.kernels.len() && !dispatch.workgroup.contains(&0),
            Action::Fill(fill) => fits(&fill.to, &fill.extent) && [1, 2, 4].contains(&fill.value_bytes),
            Action::Copy(copy) => fits(&copy.from, &copy.extent) && fits(&copy.to, &copy.extent),
            Action::Upload { to, extent, rows } => fits(to, extent) && length(rows) == extent.bytes(),
        }
    }
}

fn is_addressable(span: Span) -> bool {
    span.end().0 <= ADDRESS_LIMIT
}

fn length<'a>(pieces: impl IntoIterator<Item = &'a Blob>) -> u64 {
    pieces.into_iter().map(|piece| u64::from(piece.bytes)).sum()
}

//! What a back end says that a call does ([`Work`]), and what a recording keeps ([`Operation`]).
//! The types that can be serialised are part of the capture format.

use crate::address::{Address, Span, words};
use crate::capture::Code;
use crate::ranges::Labels;
use crate::reason::Reason;
use crate::results::{KernelInfo, RangeId};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// A stream or hardware queue, numbered by the back end from 1.
pub type QueueId = u64;

pub struct Work {
    pub queue: QueueId,
    pub request: Request,
}

pub enum Request {
    /// A kernel that the program asked for.
    Launch(Launch),
    /// A kernel by which the runtime does a memset or a device copy. It is replayed, not counted.
    RuntimeLaunch(Launch),
    Fill(Fill),
    /// A copy within the GPUs' memory, which includes managed memory.
    Copy(Copy),
    /// A copy whose source [`crate::gpu::Gpu::read_host`] can read.
    Upload(Copy),
    /// A copy to host memory.
    Download(Copy),
    /// Cannot be replayed, and neither can anything submitted together with it.
    Once(Reason),
}

/// One kernel on one agent, from [`crate::agent::Agent::kernel`].
#[derive(Debug)]
pub struct Kernel {
    pub info: KernelInfo,
    pub traits: KernelTraits,
    pub(crate) passes_name_filters: bool,
    pub(crate) launches: AtomicU64,
}

/// What a kernel can do that its arguments do not show.
#[derive(Clone, Debug, Default)]
pub struct KernelTraits {
    /// Why no launch of it can be repeated: it prints, or is a collective.
    pub runs_once: Option<Reason>,
    /// The variables of its module.
    pub variables: Arc<[Address]>,
    /// Set only while capturing.
    pub code: Option<Arc<Code>>,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    /// In work-items.
    pub grid: [u64; 3],
    pub workgroup: [u32; 3],
    /// Static and dynamic together.
    pub shared_bytes: u32,
    /// For each work-item.
    pub scratch_bytes: u32,
    /// The argument block, as the kernel reads it.
    pub arguments: Vec<u8>,
    /// What else the back end needs to launch it again.
    pub native: Vec<u8>,
}

impl Launch {
    /// Everything that it might use as a pointer without reading memory first. In a packed
    /// structure, one can lie at any offset.
    pub(crate) fn pointers(&self) -> impl Iterator<Item = Address> {
        words(&self.arguments, 1).chain(self.kernel.traits.variables.iter().copied())
    }
}

/// `depth` slices of `height` rows of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

impl Extent {
    pub fn linear(bytes: u64) -> Self {
        Self { width: bytes, height: 1, depth: 1 }
    }

    pub fn bytes(self) -> u64 {
        self.width.saturating_mul(self.height).saturating_mul(self.depth)
    }
}

/// Where an [`Extent`] lies: its first byte, and the bytes from one row or slice to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pitched {
    pub start: Address,
    pub row: u64,
    pub slice: u64,
}

impl Pitched {
    /// With no gaps between rows.
    pub fn packed(start: Address, extent: Extent) -> Self {
        Self { start, row: extent.width, slice: extent.width.saturating_mul(extent.height) }
    }

    /// From the first byte to the last, gaps included.
    pub fn span(self, extent: Extent) -> Span {
        let slices = self.slice.saturating_mul(extent.depth.saturating_sub(1));
        let rows = self.row.saturating_mul(extent.height.saturating_sub(1));
        Span { start: self.start, bytes: slices.saturating_add(rows).saturating_add(extent.width) }
    }

    pub fn rows(self, extent: Extent) -> impl Iterator<Item = Address> {
        (0..extent.depth)
            .flat_map(move |z| (0..extent.height).map(move |y| self.start.plus(z * self.slice + y * self.row)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fill {
    pub to: Pitched,
    pub extent: Extent,
    pub value: u32,
    /// 1, 2 or 4.
    pub value_bytes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copy {
    pub from: Pitched,
    pub to: Pitched,
    pub extent: Extent,
}

impl Copy {
    pub fn linear(from: Address, to: Address, bytes: u64) -> Self {
        let extent = Extent::linear(bytes);
        Self { from: Pitched::packed(from, extent), to: Pitched::packed(to, extent), extent }
    }
}

#[derive(Clone, Debug)]
pub struct Upload {
    pub to: Pitched,
    pub extent: Extent,
    /// The rows, with no gaps.
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub launch: Launch,
    /// Set if the filters chose it. The others are replayed for their effects alone.
    pub selected: Option<Selection>,
}

#[derive(Clone, Debug)]
pub struct Selection {
    pub id: u64,
    pub thread: u32,
    /// The range that names it in the outputs.
    pub range: RangeId,
    /// Every range that was open.
    pub(crate) labels: Arc<Labels>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Dispatch(Dispatch),
    Fill(Fill),
    Copy(Copy),
    Upload(Upload),
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub queue: QueueId,
    /// All earlier operations, on every queue, end before this one or any later one starts.
    pub fenced: bool,
    pub action: Action,
}

impl Operation {
    pub fn selected(&self) -> Option<(&Launch, &Selection)> {
        match &self.action {
            Action::Dispatch(Dispatch { launch, selected: Some(selection) }) => Some((launch, selection)),
            _ => None,
        }
    }
}

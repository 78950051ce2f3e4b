//! Addresses as a GPU sees them. They have their own type so that the host cannot follow one.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address(pub u64);

impl Address {
    #[must_use]
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.saturating_add(bytes))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// A run of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: Address,
    pub bytes: u64,
}

impl Span {
    pub fn new(start: u64, bytes: u64) -> Self {
        Self { start: Address(start), bytes }
    }

    pub fn end(self) -> Address {
        self.start.plus(self.bytes)
    }

    pub fn contains(self, address: Address) -> bool {
        self.start <= address && address < self.end()
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end() && other.start < self.end()
    }
}

/// A byte count as an index. Only 64-bit hosts drive these GPUs.
pub fn index(bytes: u64) -> usize {
    usize::try_from(bytes).expect("a 64-bit host")
}

/// The eight bytes at every `stride`-th offset, each taken for an address.
pub(crate) fn words(bytes: &[u8], stride: usize) -> impl Iterator<Item = Address> {
    bytes.array_windows().step_by(stride).map(|word| Address(u64::from_le_bytes(*word)))
}

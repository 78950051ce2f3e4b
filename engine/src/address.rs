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

/// The whole granules that some spans touch.
pub(crate) struct Granules {
    size: u64,
    /// In order, with gaps between them.
    pub spans: Vec<Span>,
}

impl Granules {
    pub fn new(size: u64) -> Self {
        Self { size, spans: Vec::new() }
    }

    pub fn add(&mut self, spans: impl Iterator<Item = Span>) {
        let round = |span: Span| (span.start.0 / self.size * self.size, span.end().0.next_multiple_of(self.size));
        let mut bounds: Vec<_> = std::mem::take(&mut self.spans).into_iter().chain(spans).map(round).collect();
        bounds.sort_unstable();
        for (start, end) in bounds {
            match self.spans.last_mut() {
                Some(last) if start <= last.end().0 => last.bytes = last.bytes.max(end - last.start.0),
                _ => self.spans.push(Span::new(start, end - start)),
            }
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_that_share_or_touch_a_granule_are_mapped_as_one() {
        let mut granules = Granules::new(100);
        granules.add([Span::new(510, 1), Span::new(110, 10), Span::new(150, 51)].into_iter());
        granules.add([Span::new(300, 100)].into_iter());
        assert_eq!(granules.spans, [Span::new(100, 300), Span::new(500, 100)]);
    }
}

//! Code and its variables land at new addresses in a new process. Any aligned word that points into
//! them is taken for a pointer, and moved with them.

use crate::address::{Address, Span};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relocation {
    /// Each span and where it now starts, in order.
    moves: Vec<(Span, Address)>,
}

impl Relocation {
    pub fn new(mut moves: Vec<(Span, Address)>) -> Self {
        moves.sort_by_key(|(span, _)| span.start);
        Self { moves }
    }

    pub fn reversed(&self) -> Self {
        Self::new(self.moves.iter().map(|&(from, start)| (Span { start, ..from }, from.start)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }

    /// `None` if it stays where it is.
    #[inline]
    pub fn moved(&self, address: Address) -> Option<Address> {
        let (from, to) = self.moves[..self.moves.partition_point(|(from, _)| from.start <= address)].last()?;
        from.contains(address).then(|| to.plus(address.0 - from.start.0))
    }

    pub fn address(&self, address: Address) -> Address {
        self.moved(address).unwrap_or(address)
    }

    /// For arguments, where a pointer in a packed structure can lie at any offset.
    pub fn apply_packed(&self, mut bytes: &mut [u8]) {
        while let Some(word) = bytes.first_chunk_mut() {
            let moved = self.moved(Address(u64::from_le_bytes(*word))).inspect(|moved| *word = moved.0.to_le_bytes());
            bytes = &mut bytes[if moved.is_some() { 8 } else { 1 }..];
        }
    }

    pub fn apply(&self, bytes: &mut [u8]) {
        let (Some((first, _)), Some((last, _))) = (self.moves.first(), self.moves.last()) else { return };
        let bounds = first.start.0..last.end().0;
        for word in bytes.as_chunks_mut().0 {
            let value = u64::from_le_bytes(*word);
            if bounds.contains(&value) {
                *word = self.address(Address(value)).0.to_le_bytes();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pointers_into_what_moved_are_changed_and_they_change_back() {
        let relocation = Relocation::new(vec![(Span::new(2000, 10), Address(50)), (Span::new(1000, 10), Address(70))]);
        let bytes = |words: [u64; 6]| words.map(u64::to_le_bytes).concat();
        let mut memory = bytes([999, 1000, 1009, 1010, 2005, 2010]);
        relocation.apply(&mut memory);
        assert_eq!(memory, bytes([999, 70, 79, 1010, 55, 2010]));
        relocation.reversed().apply(&mut memory);
        assert_eq!(memory, bytes([999, 1000, 1009, 1010, 2005, 2010]));
        let mut packed = [&[1][..], &1005_u64.to_le_bytes()].concat();
        relocation.apply_packed(&mut packed);
        assert_eq!(packed, [1, 75, 0, 0, 0, 0, 0, 0, 0]);
    }
}

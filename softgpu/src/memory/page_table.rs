//! One agent's view of memory.
//!
//! The accessors hold the table's lock while they touch memory, so an unmap waits for them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, RwLock};

use nix::errno::Errno;
use rangereplay_softgpu_isa::Span;

use super::{Buffer, PAGE, to_usize};

#[derive(Default)]
pub struct PageTable(RwLock<Mappings>);

/// By first address. They never overlap.
#[derive(Default)]
struct Mappings(BTreeMap<u64, Mapping>);

pub struct Mapping {
    pub buffer: Arc<Buffer>,
    /// Where in the buffer the mapping starts.
    pub offset: u64,
    pub length: u64,
    pub writable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub address: u64,
    /// The page is there, but was written without the right to.
    pub read_only: bool,
}

impl Mappings {
    fn find(&self, address: u64) -> Option<(Span, &Arc<Buffer>)> {
        let (&base, mapping) = self.0.range(..=address).next_back()?;
        let span = Span {
            base,
            length: mapping.length,
            host: mapping.buffer.host().wrapping_add(to_usize(mapping.offset)),
            writable: mapping.writable,
        };
        (address - base < span.length).then_some((span, &mapping.buffer))
    }

    /// The host address of `address`, and how many bytes follow it there.
    fn run(&self, address: u64, write: bool) -> Result<(*mut u8, u64), Fault> {
        let (span, _) = self.find(address).ok_or(Fault { address, read_only: false })?;
        if write && !span.writable {
            return Err(Fault { address, read_only: true });
        }
        let skipped = address - span.base;
        Ok((span.host.wrapping_add(to_usize(skipped)), span.length - skipped))
    }
}

impl PageTable {
    pub fn map(&self, address: u64, mapping: Mapping) -> Result<(), Errno> {
        let Mapping { offset, length, .. } = mapping;
        let end = address.checked_add(length).ok_or(Errno::EINVAL)?;
        let inside = offset.checked_add(length).is_some_and(|end| end <= mapping.buffer.label.size);
        let mappings = &mut self.0.write().unwrap().0;
        let previous = mappings.range(..end).next_back();
        let overlaps = previous.is_some_and(|(base, other)| base + other.length > address);
        if length == 0 || !(address | offset | length).is_multiple_of(PAGE) || !inside || overlaps {
            return Err(Errno::EINVAL);
        }
        mappings.insert(address, mapping);
        Ok(())
    }

    /// Removes the mapping of `buffer` that starts at `address`, if there is one.
    pub fn unmap(&self, address: u64, buffer: &Arc<Buffer>) {
        let mappings = &mut self.0.write().unwrap().0;
        if mappings.get(&address).is_some_and(|mapping| Arc::ptr_eq(&mapping.buffer, buffer)) {
            mappings.remove(&address);
        }
    }

    /// The mapping around `address`. The span stays valid for as long as the buffer is held.
    pub fn translate(&self, address: u64) -> Option<(Span, Arc<Buffer>)> {
        let mappings = self.0.read().unwrap();
        mappings.find(address).map(|(span, buffer)| (span, Arc::clone(buffer)))
    }

    /// Like the hardware, this ignores the address bits below the size of the word.
    pub fn with_u32<T>(&self, address: u64, write: bool, access: impl FnOnce(&AtomicU32) -> T) -> Result<T, Fault> {
        let mappings = self.0.read().unwrap();
        let (host, _) = mappings.run(address & !3, write)?;
        // SAFETY: mappings are whole pages, so an aligned word is aligned and whole on the host.
        Ok(access(unsafe { AtomicU32::from_ptr(host.cast()) }))
    }

    pub fn with_u64<T>(&self, address: u64, write: bool, access: impl FnOnce(&AtomicU64) -> T) -> Result<T, Fault> {
        let mappings = self.0.read().unwrap();
        let (host, _) = mappings.run(address & !7, write)?;
        // SAFETY: as in `with_u32`.
        Ok(access(unsafe { AtomicU64::from_ptr(host.cast()) }))
    }

    pub fn load_u32(&self, address: u64) -> Result<u32, Fault> {
        self.with_u32(address, false, |word| word.load(Acquire))
    }

    pub fn load_u64(&self, address: u64) -> Result<u64, Fault> {
        self.with_u64(address, false, |word| word.load(Acquire))
    }

    pub fn store_u32(&self, address: u64, value: u32) -> Result<(), Fault> {
        self.with_u32(address, true, |word| word.store(value, Release))
    }

    pub fn store_u64(&self, address: u64, value: u64) -> Result<(), Fault> {
        self.with_u64(address, true, |word| word.store(value, Release))
    }

    pub fn load_words(&self, address: u64, words: &mut [u32]) -> Result<(), Fault> {
        let mappings = self.0.read().unwrap();
        let (mut address, mut rest) = (address & !3, words);
        while !rest.is_empty() {
            let (host, length) = mappings.run(address, false)?;
            let (now, later) = rest.split_at_mut(rest.len().min(to_usize(length / 4)));
            // SAFETY: the run holds at least this many aligned words.
            unsafe { host.cast::<u32>().copy_to(now.as_mut_ptr(), now.len()) };
            (address, rest) = (address + length, later);
        }
        Ok(())
    }

    pub fn copy(&self, to: u64, from: u64, length: u64) -> Result<(), Fault> {
        let mappings = self.0.read().unwrap();
        let mut done = 0;
        while done < length {
            let (source, readable) = mappings.run(from + done, false)?;
            let (target, writable) = mappings.run(to + done, true)?;
            let step = readable.min(writable).min(length - done);
            // SAFETY: both runs hold at least `step` bytes.
            unsafe { source.copy_to(target, to_usize(step)) };
            done += step;
        }
        Ok(())
    }
}

#[cfg(test)]
impl PageTable {
    /// A table with `pages` zeroed pages at `address`.
    pub fn with_pages(address: u64, pages: u64) -> Self {
        let label = super::Label { size: pages * PAGE, ..Default::default() };
        let buffer = super::Pool::new().unwrap().allocate(label, None).unwrap();
        let table = Self::default();
        table.map(address, Mapping { buffer, offset: 0, length: label.size, writable: true }).unwrap();
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: u64 = 0x10_0000;

    /// Maps one page of the buffer at `BASE` a second time.
    fn alias(table: &PageTable, address: u64, page: u64, writable: bool) -> Result<(), Errno> {
        let (_, buffer) = table.translate(BASE).unwrap();
        table.map(address, Mapping { buffer, offset: page * PAGE, length: PAGE, writable })
    }

    #[test]
    fn an_alias_shows_the_same_bytes_with_its_own_rights_until_it_is_unmapped() {
        let (table, address) = (PageTable::with_pages(BASE, 2), 0x90_0000);
        alias(&table, address, 1, false).unwrap();
        table.store_u64(BASE + PAGE, 77).unwrap();
        assert_eq!(table.load_u64(address), Ok(77));
        assert_eq!(table.store_u32(address, 1), Err(Fault { address, read_only: true }));
        table.unmap(address, &table.translate(BASE).unwrap().1);
        assert_eq!(table.load_u64(address), Err(Fault { address, read_only: false }));
        assert_eq!(table.load_u64(BASE + PAGE), Ok(77));
    }

    #[test]
    fn accesses_cross_mappings_and_stop_at_holes() {
        let (table, end) = (PageTable::with_pages(BASE, 2), BASE + 2 * PAGE);
        alias(&table, end, 0, true).unwrap();
        table.store_u64(BASE + 64, 2 << 32 | 1).unwrap();
        table.copy(end - 4, BASE + 64, 8).unwrap();
        let mut words = [0; 2];
        table.load_words(end - 4, &mut words).unwrap();
        assert_eq!((words, table.load_u32(BASE)), ([1, 2], Ok(2)));
        let hole = Fault { address: end + PAGE, read_only: false };
        assert_eq!(table.copy(BASE, end + PAGE - 1, 2), Err(hole));
    }

    #[test]
    fn a_mapping_is_whole_free_pages_inside_its_buffer() {
        let table = PageTable::with_pages(BASE, 2);
        assert_eq!(alias(&table, BASE + PAGE, 0, true), Err(Errno::EINVAL));
        assert_eq!(alias(&table, 8, 0, true), Err(Errno::EINVAL));
        assert_eq!(alias(&table, BASE - PAGE, 2, true), Err(Errno::EINVAL));
        assert_eq!(alias(&table, BASE - PAGE, 1, true), Ok(()));
    }
}

//! Where copies of chunks are kept: on the device while there is room, then on the host or disk.

use super::budget;
use super::chunk::{CHUNK_BYTES, Chunk};
use super::link::{DeviceBuffer, Link};
use super::pool::{Pool, footprint};
use super::spill::Spill;
use crate::address::{Address, Span, index};
use crate::gpu::{GpuError, GpuResult};
use crate::results::Tier;
use crate::settings::Settings;

/// Drivers hand out device memory in pages of this size, so a smaller slab would save nothing.
const PAGE_BYTES: u64 = 2 << 20;
/// A save to the host goes in steps, so that its budget is checked against memory really touched.
const SPILL_STEP_CHUNKS: usize = 16384;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Slot {
    #[default]
    Unsaved,
    Zeros,
    Device(Address),
    Spilled(u64),
}

pub struct Vault {
    slabs: Vec<DeviceBuffer>,
    pool: Pool,
    budget: Option<u64>,
    spill: Spill,
}

impl Vault {
    pub fn new(settings: &Settings) -> Self {
        Self { slabs: Vec::new(), pool: Pool::default(), budget: settings.budgets.device, spill: Spill::new(settings) }
    }

    pub fn tier(&self, slot: Slot) -> Tier {
        match slot {
            Slot::Unsaved => Tier::Parity,
            Slot::Zeros | Slot::Device(_) => Tier::Device,
            Slot::Spilled(position) if self.spill.is_on_disk(position) => Tier::Disk,
            Slot::Spilled(_) => Tier::Host,
        }
    }

    /// How much more device memory may be taken, in whole chunks.
    fn growth(&self, link: &Link) -> GpuResult<u64> {
        let gpu = link.allocator.gpu();
        let held = self.slabs.iter().map(|slab| slab.span.bytes).sum();
        let room = budget::device(self.budget, held, gpu.free_memory()?, gpu.info().memory_bytes);
        Ok(room - room % CHUNK_BYTES)
    }

    /// Whether copies of `chunks` fit on the device if `freed` more bytes were given back.
    pub fn fits_on_device(&self, link: &Link, chunks: impl Iterator<Item = Chunk>, freed: u64) -> GpuResult<bool> {
        let (needed, _) = self.pool.balance(chunks);
        Ok(needed <= freed || needed - freed <= self.growth(link)?)
    }

    /// The device memory that is left for whole chunks.
    pub fn device_room(&self, link: &Link) -> GpuResult<u64> {
        Ok(self.pool.balance(std::iter::empty()).1 + self.growth(link)?)
    }

    /// Frees the device slabs. No device slot may be in use.
    pub fn clear_device(&mut self) {
        self.pool = Pool::default();
        self.slabs.clear();
    }

    /// Device room for as many of `chunks` as fit, from the first on.
    pub fn take_device(&mut self, link: &Link, chunks: &[Chunk]) -> Vec<Address> {
        let mut places = Vec::with_capacity(chunks.len());
        while let Some(&chunk) = chunks.get(places.len()) {
            match self.pool.take(chunk) {
                Some(position) => places.push(Address(position)),
                None if self.grow(link, &chunks[places.len()..]).is_ok() => {}
                None => break,
            }
        }
        places
    }

    fn grow(&mut self, link: &Link, chunks: &[Chunk]) -> GpuResult<()> {
        // The end of the last slab is left behind, and may be just under a chunk.
        let wanted = self.pool.balance(chunks.iter().copied()).0 + CHUNK_BYTES;
        let bytes = wanted.next_multiple_of(PAGE_BYTES).min(self.growth(link)?);
        let slab = if bytes == 0 { Err(GpuError::OutOfMemory) } else { link.allocator.device(bytes) }?;
        self.pool.add_slab(slab.span.start.0, bytes);
        self.slabs.push(slab);
        Ok(())
    }

    pub fn release(&mut self, slot: Slot, chunk: Chunk) {
        match slot {
            Slot::Unsaved | Slot::Zeros => {}
            Slot::Device(address) => self.pool.give_back(address.0, chunk),
            Slot::Spilled(position) => self.spill.give_back(position, chunk),
        }
    }

    /// Copies what `chunks` hold now: all of them, or none.
    pub fn save(&mut self, link: &mut Link, chunks: &[Chunk]) -> GpuResult<Vec<Slot>> {
        let mut slots = Vec::with_capacity(chunks.len());
        let outcome = self.save_into(link, chunks, &mut slots);
        if outcome.is_err() {
            slots.drain(..).zip(chunks).for_each(|(slot, &chunk)| self.release(slot, chunk));
        }
        outcome.map(|()| slots)
    }

    fn save_into(&mut self, link: &mut Link, chunks: &[Chunk], slots: &mut Vec<Slot>) -> GpuResult<()> {
        let places = self.take_device(link, chunks);
        slots.extend(places.iter().copied().map(Slot::Device));
        let job = |(&place, chunk): (&Address, &Chunk)| (Chunk::new(place, chunk.bytes()), chunk.start());
        link.copy(&places.iter().zip(chunks).map(job).collect::<Vec<_>>())?;

        for step in chunks[places.len()..].chunks(SPILL_STEP_CHUNKS) {
            let mut wanted: u64 = step.iter().copied().map(footprint).sum();
            let mut jobs = Vec::with_capacity(step.len());
            for &chunk in step {
                let position = self.spill.take(chunk, wanted).ok_or(GpuError::OutOfMemory)?;
                wanted -= footprint(chunk);
                slots.push(Slot::Spilled(position));
                jobs.push((chunk, position));
            }
            self.spill.save(link, &jobs)?;
        }
        Ok(())
    }

    /// Writes each saved slot to its chunk. Unsaved ones are passed over.
    pub fn restore(&mut self, link: &mut Link, jobs: impl Iterator<Item = (Chunk, Slot)>) -> GpuResult<()> {
        let (mut direct, mut spilled) = (Vec::new(), Vec::new());
        for (chunk, slot) in jobs {
            match slot {
                Slot::Unsaved => {}
                Slot::Zeros => direct.push((chunk, Address(0))),
                Slot::Device(address) => direct.push((chunk, address)),
                Slot::Spilled(position) => spilled.push((chunk, position)),
            }
        }
        link.copy(&direct)?;
        self.spill.restore(link, &spilled)
    }

    pub fn read(&self, link: &mut Link, slot: Slot, chunk: Chunk) -> GpuResult<Option<Vec<u8>>> {
        Ok(match slot {
            Slot::Unsaved => None,
            Slot::Zeros => Some(vec![0; index(chunk.bytes())]),
            Slot::Device(start) => Some(link.read(Span { start, bytes: chunk.bytes() })?),
            Slot::Spilled(position) => Some(self.spill.bytes(position, chunk).to_vec()),
        })
    }
}

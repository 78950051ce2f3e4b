//! The registers of one wave.

use std::ops::{Index, IndexMut};

use memmap2::MmapMut;

use crate::format::Format;

pub const LANES: usize = 64;

/// The value of one vector register.
pub type Lanes = [u32; LANES];

/// A place in the vector register file: temporaries, then VGPRs, then accumulation registers.
pub type Row = u16;
pub const FIRST_VGPR: Row = 48;
pub const FIRST_AGPR: Row = FIRST_VGPR + 256;
/// A power of two, so that a mask takes the place of a bounds check.
const ROWS: usize = 1024;

/// Places in the scalar register file. Those below 128 are numbered as in the hardware.
pub mod sgpr {
    pub const FLAT_SCRATCH: u8 = 102;
    pub const VCC: u8 = 106;
    pub const M0: u8 = 124;
    pub const EXEC: u8 = 126;
    pub const SHARED_BASE: u8 = 128;
    pub const PRIVATE_BASE: u8 = 130;
    pub const SCC: u8 = 132;
    /// A pair that is never written.
    pub const ZERO: u8 = 134;
    /// A pair that lives within one instruction.
    pub const TEMPORARY: u8 = 136;
    pub const MODE: u8 = 138;
    pub const HW_ID: u8 = 139;
}

pub struct Wave {
    /// Mapped, so that only the registers that kernels use take memory. Never cleared.
    vector: MmapMut,
    /// One longer than `u8` reaches, for the upper half of a pair.
    pub scalar: [u32; 257],
    /// The private segments of the lanes, one after another.
    pub scratch: Vec<u8>,
}

impl Default for Wave {
    fn default() -> Self {
        let vector = MmapMut::map_anon(ROWS * size_of::<Lanes>()).expect("memory for registers");
        Self { vector, scalar: [0; 257], scratch: Vec::new() }
    }
}

impl Index<Row> for Wave {
    type Output = Lanes;

    #[inline(always)]
    fn index(&self, row: Row) -> &Lanes {
        // SAFETY: the mapping is page-aligned, initialised and `ROWS` rows long.
        unsafe { &*self.vector.as_ptr().cast::<Lanes>().add(usize::from(row) % ROWS) }
    }
}

impl IndexMut<Row> for Wave {
    #[inline(always)]
    fn index_mut(&mut self, row: Row) -> &mut Lanes {
        // SAFETY: as in `index`, and the wave is borrowed exclusively.
        unsafe { &mut *self.vector.as_mut_ptr().cast::<Lanes>().add(usize::from(row) % ROWS) }
    }
}

impl Wave {
    /// `N` neighbouring registers.
    #[inline(always)]
    pub fn rows_mut<const N: usize>(&mut self, first: Row) -> &mut [Lanes; N] {
        let first = usize::from(first).min(ROWS - N);
        // SAFETY: as in `index_mut`; the rows end within the mapping.
        unsafe { &mut *self.vector.as_mut_ptr().cast::<Lanes>().add(first).cast() }
    }

    #[inline(always)]
    pub fn exec(&self) -> u64 {
        self.get_scalar::<u64>(sgpr::EXEC)
    }

    #[inline(always)]
    pub fn get_scalar<F: Format>(&self, register: u8) -> F::Value {
        let index = usize::from(register);
        F::decode(u64::from(self.scalar[index]) | u64::from(self.scalar[index + 1]) << 32)
    }

    #[inline(always)]
    pub fn set_scalar<F: Format>(&mut self, register: u8, value: F::Value) {
        let (index, bits) = (usize::from(register), F::encode(value));
        self.scalar[index] = bits as u32;
        if F::TYPE.words() == 2 {
            self.scalar[index + 1] = (bits >> 32) as u32;
        }
    }

    #[inline(always)]
    pub fn get<F: Format>(&self, row: Row, lane: usize) -> F::Value {
        let high = if F::TYPE.words() == 2 { self[row + 1][lane] } else { 0 };
        F::decode(u64::from(self[row][lane]) | u64::from(high) << 32)
    }

    #[inline(always)]
    pub fn set<F: Format>(&mut self, row: Row, lane: usize, value: F::Value) {
        let bits = F::encode(value);
        self[row][lane] = bits as u32;
        if F::TYPE.words() == 2 {
            self[row + 1][lane] = (bits >> 32) as u32;
        }
    }

    /// Writes the active lanes of a register.
    #[inline(always)]
    pub fn write(&mut self, row: Row, values: &Lanes) {
        let exec = self.exec();
        let register = &mut self[row];
        if exec == u64::MAX {
            *register = *values;
        } else {
            let active = expand(exec);
            for lane in 0..LANES {
                register[lane] = values[lane] & active[lane] | register[lane] & !active[lane];
            }
        }
    }

    /// Computes all lanes, which vectorises, and keeps the results of the active ones.
    #[inline(always)]
    pub fn map_all<F: Format>(&mut self, row: Row, mut f: impl FnMut(&Self, usize) -> F::Value) {
        let (mut low, mut high) = ([0; LANES], [0; LANES]);
        for lane in 0..LANES {
            let bits = F::encode(f(self, lane));
            (low[lane], high[lane]) = (bits as u32, (bits >> 32) as u32);
        }
        self.write(row, &low);
        if F::TYPE.words() == 2 {
            self.write(row + 1, &high);
        }
    }

    /// Computes the active lanes one by one: for functions that are costly or rare.
    #[inline(always)]
    pub fn map_active<F: Format>(&mut self, row: Row, f: impl Fn(&Self, usize) -> F::Value) {
        for lane in lanes_of(self.exec()) {
            self.set::<F>(row, lane, f(self, lane));
        }
    }
}

#[inline(always)]
pub fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % LANES)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// All ones in the lanes whose bit is set. Working in 32-bit halves keeps the vectors dense.
#[inline(always)]
pub fn expand(mask: u64) -> Lanes {
    let mut lanes = [0; LANES];
    for bit in 0..32 {
        lanes[bit] = u32::from(mask as u32 & 1 << bit != 0).wrapping_neg();
        lanes[bit + 32] = u32::from((mask >> 32) as u32 & 1 << bit != 0).wrapping_neg();
    }
    lanes
}

/// The inverse of [`expand`].
#[inline(always)]
pub fn compress(lanes: &Lanes) -> u64 {
    let (mut low, mut high) = (0, 0);
    for bit in 0..32 {
        low |= lanes[bit] & 1 << bit;
        high |= lanes[bit + 32] & 1 << bit;
    }
    u64::from(low) | u64::from(high) << 32
}

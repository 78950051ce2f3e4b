//! What a workgroup executed: the input of the driver's counter model.

use std::ops::AddAssign;

/// The kind of an instruction. Each instruction has exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    AddF16,
    MulF16,
    FmaF16,
    TransF16,
    AddF32,
    MulF32,
    FmaF32,
    TransF32,
    AddF64,
    MulF64,
    FmaF64,
    TransF64,
    Int32,
    Int64,
    Convert,
    /// Vector moves, selects, comparisons and the remaining float operations.
    OtherValu,
    /// Always zero: a matrix instruction stops the kernel.
    Mfma,
    Salu,
    Smem,
    /// Flat, global and scratch loads.
    VmemRead,
    /// Flat, global and scratch stores.
    VmemWrite,
    /// Flat and global atomics.
    VmemAtomic,
    Lds,
    Branch,
    /// Waits, barriers, cache control, messages and the end of the program.
    Control,
}

impl Class {
    pub(crate) fn is_valu(self) -> bool {
        self as usize <= Self::Mfma as usize
    }
}

const CLASSES: usize = Class::Control as usize + 1;

/// Counts of one workgroup. Instructions count once a wave, whatever lanes are active.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub waves: u64,
    pub work_items: u64,
    /// The active lanes of each vector ALU instruction, summed.
    pub valu_lanes: u64,
    pub by_class: [u64; CLASSES],
    /// Runs of neighbouring lanes that read from one 64-byte line of global memory.
    pub read_requests: u64,
    /// The same for stores.
    pub write_requests: u64,
    /// One for each lane of an atomic on global memory.
    pub atomic_requests: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

impl Statistics {
    pub fn count(&self, class: Class) -> u64 {
        self.by_class[class as usize]
    }

    pub fn instructions(&self) -> u64 {
        self.by_class.iter().sum()
    }

    /// Vector ALU instructions, MFMA included.
    pub fn valu(&self) -> u64 {
        self.by_class[..=Class::Mfma as usize].iter().sum()
    }

    /// Vector memory instructions. Compilers emit only FLAT encodings for them on gfx942.
    pub fn vmem(&self) -> u64 {
        self.count(Class::VmemRead) + self.count(Class::VmemWrite) + self.count(Class::VmemAtomic)
    }
}

impl AddAssign<&Self> for Statistics {
    fn add_assign(&mut self, other: &Self) {
        self.waves += other.waves;
        self.work_items += other.work_items;
        self.valu_lanes += other.valu_lanes;
        for (sum, count) in self.by_class.iter_mut().zip(other.by_class) {
            *sum += count;
        }
        self.read_requests += other.read_requests;
        self.write_requests += other.write_requests;
        self.atomic_requests += other.atomic_requests;
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
    }
}

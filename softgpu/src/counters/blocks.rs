//! gfx942's counter blocks and their registers.

/// Says which copies of a block the following register accesses reach.
pub const GRBM_GFX_INDEX: u32 = 0xc200;
pub const ENGINE_SHIFT: u32 = 16;
pub const ALL_ARRAYS: u32 = 1 << 29;
pub const ALL_INSTANCES: u32 = 1 << 30;
pub const ALL_ENGINES: u32 = 1 << 31;
pub const BROADCAST: u32 = ALL_ARRAYS | ALL_INSTANCES | ALL_ENGINES;

pub const CP_PERFMON_CNTL: u32 = 0xd808;
pub const RESET: u32 = 0;
pub const START: u32 = 1;
pub const STOP: u32 = 2;
/// Copies the running counts to the registers that can be read.
pub const SAMPLE: u32 = 1 << 10;

/// SQ events that sum the slot before theirs: on every fourth cycle, and on every cycle.
pub const SQ_ACCUM_PREV: u32 = 1;
pub const SQ_ACCUM_PREV_HIRES: u32 = 184;

/// The values are aqlprofile's block ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    Cpc = 0,
    Cpf = 1,
    Grbm = 3,
    Spi = 5,
    Sq = 6,
    Ta = 10,
    Tca = 11,
    Tcc = 12,
    Tcp = 13,
    Td = 14,
}

/// What there is one copy of a block for, before counting its instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Xcc,
    Engine,
    /// Each engine, with an instance for each of its compute units.
    ComputeUnit,
}

#[derive(Debug)]
pub struct Block {
    pub id: Id,
    pub name: &'static str,
    pub scope: Scope,
    pub instances: u32,
    /// The bits of a select register that hold the event.
    pub event_mask: u32,
    /// The select register and the low half of the value, for each counter.
    pub slots: &'static [(u32, u32)],
}

impl Block {
    /// The register with the high half of the value whose low half is in `low`.
    pub fn high(&self, low: u32) -> u32 {
        if self.id == Id::Spi { low - 1 } else { low + 1 }
    }
}

const fn block(
    id: Id,
    name: &'static str,
    scope: Scope,
    instances: u32,
    event_mask: u32,
    slots: &'static [(u32, u32)],
) -> Block {
    Block { id, name, scope, instances, event_mask, slots }
}

#[rustfmt::skip]
pub static BLOCKS: [Block; 10] = [
    block(Id::Cpc, "CPC", Scope::Xcc, 1, 0x3ff, &[(0xd809, 0xd006), (0xd803, 0xd004)]),
    block(Id::Cpf, "CPF", Scope::Xcc, 1, 0x3ff, &[(0xd807, 0xd00a), (0xd805, 0xd008)]),
    block(Id::Grbm, "GRBM", Scope::Xcc, 1, 0x3f, &[(0xd840, 0xd040), (0xd841, 0xd043)]),
    block(Id::Spi, "SPI", Scope::Engine, 1, 0x3ff, &[
        (0xd980, 0xd181), (0xd981, 0xd183), (0xd982, 0xd185),
        (0xd983, 0xd187), (0xd988, 0xd189), (0xd989, 0xd18b),
    ]),
    block(Id::Sq, "SQ", Scope::Engine, 1, 0x1ff, &[
        (0xd9c0, 0xd1c0), (0xd9c1, 0xd1c2), (0xd9c2, 0xd1c4), (0xd9c3, 0xd1c6),
        (0xd9c4, 0xd1c8), (0xd9c5, 0xd1ca), (0xd9c6, 0xd1cc), (0xd9c7, 0xd1ce),
    ]),
    block(Id::Ta, "TA", Scope::ComputeUnit, 16, 0xff, &[(0xdac0, 0xd2c0), (0xdac2, 0xd2c2)]),
    block(Id::Tca, "TCA", Scope::Xcc, 32, 0x3ff, &[
        (0xdb90, 0xd390), (0xdb92, 0xd392), (0xdb94, 0xd394), (0xdb95, 0xd396),
    ]),
    block(Id::Tcc, "TCC", Scope::Xcc, 16, 0x3ff, &[
        (0xdb80, 0xd380), (0xdb82, 0xd382), (0xdb84, 0xd384), (0xdb85, 0xd386),
    ]),
    block(Id::Tcp, "TCP", Scope::ComputeUnit, 16, 0x3ff, &[
        (0xdb40, 0xd340), (0xdb42, 0xd342), (0xdb44, 0xd344), (0xdb45, 0xd346),
    ]),
    block(Id::Td, "TD", Scope::ComputeUnit, 16, 0xff, &[(0xdb00, 0xd300), (0xdb02, 0xd302)]),
];

//! The kernel descriptor, and the state in which it asks for waves to start.

use crate::memory::Memory;
use crate::wave::{FIRST_VGPR, LANES, Lanes, Wave, sgpr};
use crate::{Dispatch, Error};

const MAX_WORKGROUP_SIZE: u64 = 1024;
const MAX_LDS_BYTES: u32 = 64 << 10;
const LDS_GRANULE: usize = 512;
const MAX_SCRATCH_BYTES: u32 = 128 << 10;
const SCRATCH_GRANULE: usize = 16;
/// Kernels with preloaded arguments open with this much code for firmware that cannot preload.
const PRELOAD_PROLOGUE_BYTES: u64 = 256;
/// At most 31 user registers and the three workgroup ids.
const INITIAL_SGPRS: usize = 34;

/// What all workgroups of a dispatch share.
pub struct Launch<'a> {
    dispatch: &'a Dispatch,
    pub entry: u64,
    pub workgroups: u64,
    pub lds_bytes: usize,
    scratch_bytes: usize,
    workgroups_along: [u64; 3],
    user_sgprs: [u32; INITIAL_SGPRS],
    /// `COMPUTE_PGM_RSRC1` and `COMPUTE_PGM_RSRC2`.
    resources: [u32; 2],
}

/// One workgroup's place in the grid.
pub struct Placement {
    index: u64,
    id: [u32; 3],
    /// Smaller than the dispatch's workgroup size at the far edges of the grid.
    size: [u32; 3],
}

impl Placement {
    pub fn items(&self) -> usize {
        self.size.iter().product::<u32>() as usize
    }

    pub fn waves(&self) -> usize {
        self.items().div_ceil(LANES)
    }
}

impl<'a> Launch<'a> {
    pub fn new(dispatch: &'a Dispatch, memory: &mut Memory) -> Result<Self, Box<Error>> {
        let mut descriptor = [0; 16];
        memory.read_words(dispatch.kernel_object, &mut descriptor)?;
        let entry_offset = u64::from(descriptor[4]) | u64::from(descriptor[5]) << 32;
        let mut entry = dispatch.kernel_object.wrapping_add(entry_offset);
        let lds_bytes = dispatch.group_segment_size.max(descriptor[0]);
        let scratch_bytes = dispatch.private_segment_size.max(descriptor[1]);
        let items: u64 = dispatch.workgroup_size.map(u64::from).iter().product();
        check((1..=MAX_WORKGROUP_SIZE).contains(&items), "a workgroup takes 1 to 1024 work-items")?;
        check(lds_bytes <= MAX_LDS_BYTES, "a workgroup has at most 64 KiB of LDS")?;
        check(scratch_bytes <= MAX_SCRATCH_BYTES, "a work-item has at most 128 KiB of scratch")?;

        let properties = descriptor[14];
        let mut user_sgprs = [0; INITIAL_SGPRS];
        let mut used = 0;
        let requests = [
            (4, 0), // The private segment buffer, which gfx942 has no use for.
            (2, dispatch.packet_address),
            (2, dispatch.queue_address),
            (2, dispatch.kernarg_address),
            (2, dispatch.id),
            (2, 0), // The flat scratch base, likewise.
            (1, scratch_bytes.into()),
        ];
        for (bit, (words, value)) in requests.into_iter().enumerate() {
            if properties >> bit & 1 == 1 {
                user_sgprs[used..used + 2].copy_from_slice(&[value as u32, (value >> 32) as u32]);
                used += words;
            }
        }
        let preloaded = (properties >> 16 & 0x7f) as usize;
        if preloaded > 0 {
            check(used + preloaded < 32, "the kernel preloads too many arguments")?;
            let first = dispatch.kernarg_address.wrapping_add(4 * u64::from(properties >> 23));
            memory.read_words(first, &mut user_sgprs[used..used + preloaded])?;
            entry = entry.wrapping_add(PRELOAD_PROLOGUE_BYTES);
        }

        let workgroups_along =
            [0, 1, 2].map(|axis| u64::from(dispatch.grid_size[axis].div_ceil(dispatch.workgroup_size[axis].into())));
        Ok(Self {
            dispatch,
            entry,
            workgroups: workgroups_along.into_iter().fold(1, u64::saturating_mul),
            lds_bytes: (lds_bytes as usize).next_multiple_of(LDS_GRANULE),
            scratch_bytes: (scratch_bytes as usize).next_multiple_of(SCRATCH_GRANULE),
            workgroups_along,
            user_sgprs,
            resources: [descriptor[12], descriptor[13]],
        })
    }

    pub fn place(&self, index: u64) -> Placement {
        let [x, y, _] = self.workgroups_along;
        let id = [index % x, index / x % y, index / x / y].map(|id| id as u32);
        let size = [0, 1, 2].map(|axis| {
            let full = u32::from(self.dispatch.workgroup_size[axis]);
            full.min(self.dispatch.grid_size[axis] - id[axis] * full)
        });
        Placement { index, id, size }
    }

    /// Sets up wave `number` of a workgroup.
    pub fn start(&self, wave: &mut Wave, number: usize, place: &Placement, ids: &mut WorkItemIds) {
        let [rsrc1, rsrc2] = self.resources;
        wave.scalar[..INITIAL_SGPRS].copy_from_slice(&self.user_sgprs);
        let enabled_axes = (0..3).filter(|axis| rsrc2 >> (7 + axis) & 1 == 1);
        for (register, axis) in ((rsrc2 >> 1 & 31) as usize..).zip(enabled_axes) {
            wave.scalar[register] = place.id[axis];
        }
        let lanes = (place.items() - number * LANES).min(LANES);
        wave.set_scalar::<u64>(sgpr::EXEC, u64::MAX >> (LANES - lanes));
        wave.set_scalar::<u64>(sgpr::SHARED_BASE, self.dispatch.lds_aperture);
        wave.set_scalar::<u64>(sgpr::PRIVATE_BASE, self.dispatch.scratch_aperture);
        wave.set_scalar::<u32>(sgpr::MODE, rsrc1 >> 12 & 0xff);
        // Wave slot, SIMD, compute unit and shader engine, at bits 0, 4, 8 and 13.
        let unit = (place.index % u64::from(self.dispatch.compute_units.max(1))) as u32;
        let slot = number as u32;
        let hardware_id = (slot / 4) | (slot % 4) << 4 | (unit % 16) << 8 | (unit / 16 % 4) << 13;
        wave.set_scalar::<u32>(sgpr::HW_ID, hardware_id);

        // Code that asks for fewer axes relies on the bits of the others being zero.
        let axes = (rsrc2 >> 11 & 3).min(2) + 1;
        wave[FIRST_VGPR] = ids.of(place.size, axes)[number];
        wave.scratch.resize(self.scratch_bytes * LANES, 0);
    }
}

fn check(holds: bool, rule: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::InvalidDispatch(rule.into())) }
}

/// `v0` of each wave of the latest workgroup shape: x, y and z in ten bits each.
#[derive(Default)]
pub struct WorkItemIds {
    shape: ([u32; 3], u32),
    waves: Vec<Lanes>,
}

impl WorkItemIds {
    fn of(&mut self, size: [u32; 3], axes: u32) -> &[Lanes] {
        if self.shape != (size, axes) {
            self.shape = (size, axes);
            self.waves.resize(MAX_WORKGROUP_SIZE as usize / LANES, [0; LANES]);
            let ids = (0..size[2])
                .flat_map(|z| (0..size[1]).flat_map(move |y| (0..size[0]).map(move |x| x | y << 10 | z << 20)));
            for (slot, id) in self.waves.as_flattened_mut().iter_mut().zip(ids) {
                *slot = id & ((1 << (10 * axes)) - 1);
            }
        }
        &self.waves
    }
}

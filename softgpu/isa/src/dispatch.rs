//! What the driver hands to the interpreter: a dispatch, and the device that it runs on.

/// A range of GPU addresses that is contiguous in host memory.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The first GPU address.
    pub base: u64,
    pub length: u64,
    /// Where `base` lies in this process.
    pub host: *mut u8,
    pub writable: bool,
}

/// The GPU around the interpreter.
///
/// # Safety
/// A span that `translate` returns must stay valid host memory until the dispatch ends, since the
/// interpreter caches it for that long. `host` must be aligned like `base`, to 16 bytes.
pub unsafe trait Device {
    /// The mapping that holds `address`. Larger spans make for fewer calls.
    fn translate(&self, address: u64) -> Option<Span>;

    /// A wave raised the shader interrupt (`s_sendmsg`), which is how device code wakes a host
    /// thread that waits on a signal. The payload is the low 24 bits of the signal's event id.
    fn interrupt(&self, payload: u32);

    /// The 100 MHz clock that `s_memrealtime` reads.
    fn clock(&self) -> u64;
}

/// One kernel dispatch packet, and where it came from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dispatch {
    /// The address of the kernel descriptor.
    pub kernel_object: u64,
    pub kernarg_address: u64,
    /// In work-items.
    pub grid_size: [u32; 3],
    pub workgroup_size: [u16; 3],
    /// Scratch bytes of each work-item. The interpreter provides the memory.
    pub private_segment_size: u32,
    /// LDS bytes of each workgroup.
    pub group_segment_size: u32,
    pub packet_address: u64,
    /// The address of the `amd_queue_t`.
    pub queue_address: u64,
    /// The packet's index in its queue.
    pub id: u64,
    /// The base of the 4 GiB of flat addresses that mean LDS.
    pub lds_aperture: u64,
    /// The base of the 4 GiB of flat addresses that mean scratch.
    pub scratch_aperture: u64,
    /// Workgroup `n` reports that it runs on compute unit `n % compute_units`.
    pub compute_units: u32,
}

//! Small hand-written kernels on a bare device: how dispatches end, and what they count.
//!
//! What instructions compute is checked by the HIP programs in `tests/programs/isa`.

use std::cell::Cell;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rangereplay_softgpu_isa::{Class, Device, Dispatch, Error, Interpreter, Span, Statistics};

const PAGE: u64 = 4096;
/// Read-only: the kernel descriptor, and then the code.
const CODE: u64 = 0x10000;
const ENTRY: u64 = CODE + 256;
/// Two writable pages that are not neighbours on the host. `s[0:1]` points here.
const DATA: u64 = 0x20000;

static ROCM: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/toolchain");
    let output = Command::new(script).stderr(Stdio::inherit()).output().unwrap();
    let rocm = PathBuf::from(String::from_utf8(output.stdout).unwrap().trim_end());
    // Only the runtime is loaded, as in an HSA program, so comgr must be found beside it.
    // SAFETY: ROCr's initialisers do nothing before `hsa_init`.
    std::mem::forget(unsafe { libloading::Library::new(rocm.join("lib/libhsa-runtime64.so")) }.unwrap());
    rocm
});

fn assemble(source: &str) -> Vec<u8> {
    let mut assembler = Command::new(ROCM.join("bin/llvm-mc"))
        .args(["-triple=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-show-encoding"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(assembler.stdin.take().unwrap(), "{}\ns_endpgm", source.replace(';', "\n")).unwrap();
    let output = assembler.wait_with_output().unwrap();
    assert!(output.status.success());
    let listing = String::from_utf8(output.stdout).unwrap();
    let encodings = listing.lines().filter_map(|line| line.split_once("encoding: [")?.1.strip_suffix(']'));
    encodings.flat_map(|bytes| bytes.split(',')).map(|byte| u8::from_str_radix(&byte[2..], 16).unwrap()).collect()
}

#[repr(align(16))]
struct Page([Cell<u8>; 4096]);

struct Bench {
    /// The second data page, the code page and the first data page.
    pages: [Page; 3],
    stop: AtomicBool,
}

// SAFETY: the pages live as long as the bench, are aligned, and may be written through `Cell`.
unsafe impl Device for Bench {
    fn translate(&self, address: u64) -> Option<Span> {
        let base = address / PAGE * PAGE;
        let page = &self.pages[[DATA + PAGE, CODE, DATA].iter().position(|&start| start == base)?];
        Some(Span { base, length: PAGE, host: page.0.as_ptr().cast_mut().cast(), writable: base != CODE })
    }

    /// Lets a kernel have itself stopped at a known point.
    fn interrupt(&self, _: u32) {
        self.stop.store(true, Ordering::Relaxed);
    }

    fn clock(&self) -> u64 {
        0
    }
}

impl Bench {
    fn new(source: &str) -> Self {
        let pages = [(); 3].map(|()| Page([const { Cell::new(0) }; 4096]));
        let bench = Self { pages, stop: AtomicBool::new(false) };
        bench.load(source);
        bench
    }

    fn load(&self, source: &str) {
        let mut descriptor = [0u32; 64];
        descriptor[4] = 256; // The offset of the entry.
        descriptor[13] = 2 << 1 | 1 << 7; // Two user registers, then the workgroup's x.
        descriptor[14] = 1 << 3; // They hold the address of the arguments.
        let image = descriptor.into_iter().flat_map(u32::to_le_bytes).chain(assemble(source));
        self.pages[1].0.iter().zip(image).for_each(|(cell, byte)| cell.set(byte));
    }

    fn run_on(&self, interpreter: &mut Interpreter, items: u32, size: u16) -> Result<Statistics, Error> {
        let dispatch = Dispatch {
            kernel_object: CODE,
            kernarg_address: DATA,
            grid_size: [items, 1, 1],
            workgroup_size: [size, 1, 1],
            private_segment_size: 16,
            group_segment_size: 512,
            lds_aperture: 1 << 48,
            scratch_aperture: 2 << 48,
            compute_units: 1,
            ..Dispatch::default()
        };
        let mut total = Statistics::default();
        interpreter.run(&dispatch, self, &self.stop, &mut |_, statistics| total += statistics)?;
        Ok(total)
    }

    fn run(&self, items: u32, size: u16) -> Result<Statistics, Error> {
        self.run_on(&mut Interpreter::default(), items, size)
    }

    fn first_word(&self) -> u32 {
        u32::from_le_bytes([0, 1, 2, 3].map(|index| self.pages[2].0[index].get()))
    }
}

fn failure(source: &str) -> Error {
    Bench::new(source).run(64, 64).unwrap_err()
}

#[test]
fn counts_are_exact_with_partial_waves_and_workgroups() {
    let bench = Bench::new(
        "v_lshlrev_b32 v1, 2, v0; global_load_dword v2, v1, s[0:1]; v_add_f32 v2, 1.0, v2
         v_lshlrev_b32 v1, 4, v0; global_store_dword v1, v2, s[0:1]; s_mov_b32 s4, 0",
    );
    // Waves of 64, 64, 64 and 8 lanes.
    let total = bench.run(200, 128).unwrap();
    assert_eq!((total.waves, total.instructions(), total.valu(), total.vmem()), (4, 28, 12, 8));
    assert_eq!((total.count(Class::AddF32), total.count(Class::Salu)), (4, 4));
    assert_eq!((total.bytes_read, total.read_requests), (800, 13));
    assert_eq!((total.bytes_written, total.write_requests), (800, 50));
}

#[test]
fn active_lanes_follow_exec() {
    let bench = Bench::new(
        "v_cmp_gt_u32 vcc, 10, v0; s_and_saveexec_b64 s[4:5], vcc; v_mov_b32 v1, 0; v_cmpx_gt_u32 vcc, 3, v0
         v_mov_b32 v1, 1; s_mov_b64 exec, s[4:5]; v_mov_b32 v1, 2",
    );
    let total = bench.run(50, 64).unwrap();
    assert_eq!((total.work_items, total.valu_lanes), (50, 50 + 10 + 10 + 3 + 50));
}

#[test]
fn faults_name_the_first_bad_address() {
    let fault = |address, write| Error::PageFault { address, write };
    assert_eq!(failure("v_mov_b64 v[2:3], 8; flat_load_dword v1, v[2:3]"), fault(8, false));
    assert_eq!(failure("s_mov_b64 s[4:5], 0x10000; global_store_byte v0, v0, s[4:5]"), fault(CODE, true));
    let past_the_end = "v_lshlrev_b32 v1, 2, v0; v_add_u32 v1, 8002, v1; global_store_dword v1, v0, s[0:1]";
    assert_eq!(failure(past_the_end), fault(DATA + 2 * PAGE, true));
    assert_eq!(failure("scratch_load_dword v1, off, off offset:16"), fault((2 << 48) + 16, false));
    assert_eq!(failure("s_mov_b64 s[4:5], 0; s_setpc_b64 s[4:5]"), fault(0, false));
}

#[test]
fn an_access_may_span_two_mappings() {
    let bench = Bench::new(
        "v_mov_b32 v1, 0x11223344; global_store_dword v0, v1, s[0:1] offset:4094
         global_load_dword v2, v0, s[0:1] offset:4094; global_store_dword v0, v2, s[0:1]",
    );
    bench.run(1, 1).unwrap();
    assert_eq!((bench.first_word(), bench.pages[0].0[0].get()), (0x1122_3344, 0x22));
}

#[test]
fn lds_past_its_end_reads_as_zero() {
    let bench = Bench::new(
        "v_mov_b32 v1, 5; ds_write_b32 v0, v1 offset:508; ds_write_b32 v0, v1 offset:512
         ds_read2_b32 v[2:3], v0 offset0:127 offset1:128; v_add_u32 v1, v2, v3; global_store_dword v0, v1, s[0:1]",
    );
    bench.run(1, 1).unwrap();
    assert_eq!(bench.first_word(), 5);
}

#[test]
fn unknown_instructions_and_modifiers_stop_with_their_text_only_when_reached() {
    for text in ["v_mfma_f32_16x16x4_f32 a[0:3], v0, v1, a[0:3]", "v_mad_u32_u24 v0, v1, v2, v3 clamp"] {
        assert_eq!(failure(&format!("s_nop 0; {text}")), Error::Unimplemented { pc: ENTRY + 4, text: text.into() });
        assert_eq!(Bench::new(&format!("s_branch 2; {text}")).run(64, 64).unwrap().instructions(), 2);
    }
}

#[test]
fn traps_and_oversized_workgroups_are_errors() {
    assert_eq!(failure("s_trap 2"), Error::Trap { pc: ENTRY, code: 2 });
    assert!(matches!(Bench::new("").run(2048, 1025), Err(Error::InvalidDispatch(_))));
}

#[test]
fn the_stop_flag_ends_endless_kernels() {
    for endless in ["s_branch -1", "s_barrier; s_branch -2", "s_sleep 1; s_branch -2"] {
        let bench = Bench::new(&format!("s_sendmsg sendmsg(MSG_INTERRUPT); {endless}"));
        assert_eq!(bench.run(256, 128), Err(Error::Stopped));
    }
}

#[test]
fn workgroups_that_spin_for_later_ones_finish() {
    let bench = Bench::new(
        "v_mov_b32 v1, 1; global_atomic_add v0, v1, s[0:1]
         global_load_dword v2, v0, s[0:1]; v_cmp_ne_u32 vcc, 32, v2; s_cbranch_vccnz -4",
    );
    assert_eq!(bench.run(32, 1).unwrap().atomic_requests, 32);
}

#[test]
fn invalidating_picks_up_new_code_at_the_same_address() {
    let store = |value| format!("v_mov_b32 v1, {value}; global_store_dword v0, v1, s[0:1]");
    let (bench, mut interpreter) = (Bench::new(&store(1)), Interpreter::default());
    bench.run_on(&mut interpreter, 1, 1).unwrap();
    bench.load(&store(2));
    interpreter.invalidate_code();
    bench.run_on(&mut interpreter, 1, 1).unwrap();
    assert_eq!(bench.first_word(), 2);
}

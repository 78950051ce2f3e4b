//! Every formula, for both vendors.
//!
//! A metric is a ratio of two expressions. Each is worked out for every dispatch, and any set of
//! dispatches has the ratio of their sums. An expression is a sum of products of numbers, the
//! agent's constants, the facts of a dispatch, counters, and the quantities named here. Only
//! numbers and constants may divide. A term that starts with `?` is left out, with a note, if it
//! cannot be had. Of several definitions of one name, the first whose inputs were collected is used.

use crate::peaks::Vendor;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Time,
    Throughput,
    Occupancy,
    Caches,
    Mix,
    /// Amounts, divided by the normal unit.
    Work,
    Counters,
}

impl Section {
    pub fn title(self) -> &'static str {
        ["Time", "Throughput", "Occupancy", "Caches", "Instruction mix", "Work", "Counters"][self as usize]
    }
}

impl Serialize for Section {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.title())
    }
}

pub(crate) struct Metric {
    pub key: &'static str,
    pub label: &'static str,
    pub section: Section,
    pub unit: &'static str,
    /// Whether it should lie between 0 and 100.
    pub bounded: bool,
}

const fn percent(key: &'static str, label: &'static str, section: Section) -> Metric {
    Metric { key, label, section, unit: "%", bounded: true }
}

const fn amount(key: &'static str, label: &'static str, section: Section, unit: &'static str) -> Metric {
    Metric { key, label, section, unit, bounded: false }
}

/// A metric of [`Section::Work`] is the quantity of the same name, over the normal unit.
pub(crate) const METRICS: &[Metric] = &[
    amount("duration", "Duration", Section::Time, "ns"),
    amount("spread", "Spread between passes", Section::Time, "%"),
    percent("compute", "Compute, of peak", Section::Throughput),
    percent("matrix", "Matrix cores busy", Section::Throughput),
    percent("memory", "Memory, of peak", Section::Throughput),
    percent("dram", "DRAM, of peak", Section::Throughput),
    amount("bandwidth", "DRAM bandwidth", Section::Throughput, "B/s"),
    amount("flops", "Floating-point rate", Section::Throughput, "FLOP/s"),
    percent("flops_of_peak", "Floating point, of peak", Section::Throughput),
    amount("intensity", "Arithmetic intensity", Section::Throughput, "FLOP/B"),
    amount("balance", "Intensity over the ridge point", Section::Throughput, ""),
    percent("occupancy", "Occupancy", Section::Occupancy),
    amount("groups_per_unit", "Workgroups per compute unit", Section::Occupancy, ""),
    percent("lanes", "Active lanes", Section::Occupancy),
    percent("l1_hit", "L1 hit rate", Section::Caches),
    percent("l2_hit", "L2 hit rate", Section::Caches),
    percent("bank_conflicts", "Shared-memory bank conflicts", Section::Caches),
    percent("mix_vector", "Vector ALU", Section::Mix),
    percent("mix_fma", "FMA", Section::Mix),
    percent("mix_alu", "Integer and logic", Section::Mix),
    percent("mix_fp64", "FP64", Section::Mix),
    percent("mix_special", "Special function", Section::Mix),
    percent("mix_matrix", "Matrix", Section::Mix),
    percent("mix_scalar", "Scalar ALU", Section::Mix),
    percent("mix_memory", "Load and store", Section::Mix),
    percent("mix_shared", "LDS", Section::Mix),
    percent("mix_branch", "Branch", Section::Mix),
    amount("instructions", "Instructions", Section::Work, ""),
    amount("flop", "FLOP", Section::Work, "FLOP"),
    amount("bytes_read", "DRAM read", Section::Work, "B"),
    amount("bytes_written", "DRAM written", Section::Work, "B"),
    amount("waves", "Waves", Section::Work, ""),
    amount("cycles", "Cycles", Section::Work, ""),
];

/// A metric's key, numerator and denominator.
type Ratio = (&'static str, &'static str, &'static str);

/// A quantity's name and expression.
type Quantity = (&'static str, &'static str);

const RATIOS: &[Ratio] = &[
    ("duration", "time", "calls"),
    ("spread", "100 * pass_gap", "pass_mean"),
    ("memory", "100 * time_at_peak_bandwidth", "time"),
    ("dram", "100 * time_at_peak_bandwidth", "time"),
    ("bandwidth", "bytes", "seconds"),
    ("flops", "flop", "seconds"),
    ("flops_of_peak", "100 * time_at_peak_flops", "time"),
    ("intensity", "flop", "bytes"),
    ("balance", "time_at_peak_flops", "time_at_peak_bandwidth"),
    ("groups_per_unit", "workgroups", "compute_units * calls"),
];

const QUANTITIES: &[Quantity] = &[
    ("time", "recorded_time"),
    ("seconds", "time / 1e9"),
    ("waves", "launched_waves"),
    ("bytes", "bytes_read + bytes_written"),
    ("flop", "?fp64 + ?fp32 + ?fp16 + ?matrix_fp64 + ?matrix_fp32 + ?matrix_fp16 + ?matrix_bf16 + ?matrix_fp8"),
    ("time_at_peak_bandwidth", "1e9 * bytes / peak_bandwidth"),
    ("time_at_peak_flops", "1e9 * seconds_at_peak_flops"),
    (
        "seconds_at_peak_flops",
        "?fp64 / peak_fp64 + ?fp32 / peak_fp32 + ?fp16 / peak_fp16 + ?matrix_fp64 / peak_matrix_fp64 \
         + ?matrix_fp32 / peak_matrix_fp32 + ?matrix_fp16 / peak_matrix_fp16 + ?matrix_bf16 / peak_matrix_bf16 \
         + ?matrix_fp8 / peak_matrix_fp8",
    ),
];

const AMD_RATIOS: &[Ratio] = &[
    // Both count in units of four cycles, and a compute unit has four SIMDs.
    ("compute", "100 * SQ_ACTIVE_INST_VALU", "compute_units * cycles"),
    ("compute", "VALUBusy * elapsed_weight", "elapsed_weight"),
    ("matrix", "100 * SQ_VALU_MFMA_BUSY_CYCLES", "4 * compute_units * cycles"),
    ("matrix", "MfmaUtil * elapsed_weight", "elapsed_weight"),
    ("occupancy", "100 * wave_cycle_length * SQ_WAVE_CYCLES", "compute_units * waves_per_unit * cycles"),
    ("occupancy", "OccupancyPercent * elapsed_weight", "elapsed_weight"),
    ("lanes", "100 * SQ_THREAD_CYCLES_VALU", "wave_size * SQ_ACTIVE_INST_VALU"),
    ("l1_hit", "100 * TCP_TOTAL_CACHE_ACCESSES - 100 * l1_misses", "TCP_TOTAL_CACHE_ACCESSES"),
    ("l2_hit", "100 * TCC_HIT", "TCC_HIT + TCC_MISS"),
    ("l2_hit", "100 * GL2C_HIT", "GL2C_HIT + GL2C_MISS"),
    ("bank_conflicts", "100 * SQ_LDS_BANK_CONFLICT", "SQ_LDS_IDX_ACTIVE"),
    // The vector count includes matrix instructions.
    ("mix_vector", "100 * SQ_INSTS_VALU - ?100 * SQ_INSTS_MFMA", "instructions"),
    ("mix_matrix", "100 * SQ_INSTS_MFMA", "instructions"),
    ("mix_scalar", "100 * SQ_INSTS_SALU", "instructions"),
    ("mix_memory", "?100 * vector_memory_instructions + ?100 * SQ_INSTS_SMEM", "instructions"),
    ("mix_shared", "100 * SQ_INSTS_LDS", "instructions"),
    ("mix_branch", "100 * SQ_INSTS_BRANCH", "instructions"),
];

const AMD_QUANTITIES: &[Quantity] = &[
    ("waves", "SQ_WAVES"),
    ("cycles", "GRBM_GUI_ACTIVE / dies"),
    ("elapsed_weight", "cycles"),
    ("bytes_read", "1024 * FETCH_SIZE"),
    ("bytes_read", "1024 * FetchSize"),
    ("bytes_written", "1024 * WRITE_SIZE"),
    ("bytes_written", "1024 * WriteSize"),
    ("l1_misses", "TCP_TCC_READ_REQ + TCP_TCC_WRITE_REQ"),
    ("vector_memory_instructions", "SQ_INSTS_VMEM"),
    ("vector_memory_instructions", "SQ_INSTS_VMEM_RD + SQ_INSTS_VMEM_WR"),
    (
        "instructions",
        "SQ_INSTS_VALU + SQ_INSTS_SALU + ?vector_memory_instructions + ?SQ_INSTS_SMEM + ?SQ_INSTS_LDS \
         + ?SQ_INSTS_BRANCH",
    ),
    ("fp64", "wave_size * fp64_per_lane"),
    ("fp32", "wave_size * fp32_per_lane"),
    ("fp16", "wave_size * fp16_per_lane"),
    (
        "fp64_per_lane",
        "2 * SQ_INSTS_VALU_FMA_F64 + SQ_INSTS_VALU_ADD_F64 + SQ_INSTS_VALU_MUL_F64 + ?SQ_INSTS_VALU_TRANS_F64",
    ),
    (
        "fp32_per_lane",
        "2 * SQ_INSTS_VALU_FMA_F32 + SQ_INSTS_VALU_ADD_F32 + SQ_INSTS_VALU_MUL_F32 + ?SQ_INSTS_VALU_TRANS_F32",
    ),
    (
        "fp16_per_lane",
        "2 * SQ_INSTS_VALU_FMA_F16 + SQ_INSTS_VALU_ADD_F16 + SQ_INSTS_VALU_MUL_F16 + ?SQ_INSTS_VALU_TRANS_F16",
    ),
    ("matrix_fp64", "512 * SQ_INSTS_VALU_MFMA_MOPS_F64"),
    ("matrix_fp32", "512 * SQ_INSTS_VALU_MFMA_MOPS_F32"),
    ("matrix_fp16", "512 * SQ_INSTS_VALU_MFMA_MOPS_F16"),
    ("matrix_bf16", "512 * SQ_INSTS_VALU_MFMA_MOPS_BF16"),
    ("matrix_fp8", "512 * SQ_INSTS_VALU_MFMA_MOPS_F8"),
];

const NVIDIA_RATIOS: &[Ratio] = &[
    ("compute", "sm__throughput.avg.pct_of_peak_sustained_elapsed * elapsed_weight", "elapsed_weight"),
    ("matrix", "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed * elapsed_weight", "elapsed_weight"),
    ("memory", "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed * elapsed_weight", "elapsed_weight"),
    ("occupancy", "sm__warps_active.avg.pct_of_peak_sustained_active * active_weight", "active_weight"),
    ("lanes", "100 * smsp__thread_inst_executed.sum", "32 * instructions"),
    ("l1_hit", "l1tex__t_sector_hit_rate.pct * l1_weight", "l1_weight"),
    ("l2_hit", "lts__t_sector_hit_rate.pct * l2_weight", "l2_weight"),
    (
        "bank_conflicts",
        "100 * l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
        "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    ),
    ("mix_fma", "100 * sm__inst_executed_pipe_fma.sum", "instructions"),
    ("mix_alu", "100 * sm__inst_executed_pipe_alu.sum", "instructions"),
    ("mix_fp64", "100 * sm__inst_executed_pipe_fp64.sum", "instructions"),
    ("mix_special", "100 * sm__inst_executed_pipe_xu.sum", "instructions"),
    ("mix_matrix", "100 * sm__inst_executed_pipe_tensor.sum", "instructions"),
    ("mix_memory", "100 * sm__inst_executed_pipe_lsu.sum", "instructions"),
];

const NVIDIA_QUANTITIES: &[Quantity] = &[
    ("time", "gpu__time_duration.sum"),
    ("cycles", "sm__cycles_elapsed.max"),
    ("cycles", "sm__cycles_elapsed.avg"),
    ("elapsed_weight", "cycles"),
    ("active_weight", "sm__cycles_active.avg"),
    ("l1_weight", "l1tex__t_sectors.sum"),
    ("l2_weight", "lts__t_sectors.sum"),
    ("bytes", "dram__bytes.sum"),
    ("bytes_read", "dram__bytes_read.sum"),
    ("bytes_written", "dram__bytes_write.sum"),
    ("instructions", "smsp__inst_executed.sum"),
    ("instructions", "sm__inst_executed.sum"),
    (
        "fp64",
        "2 * smsp__sass_thread_inst_executed_op_dfma_pred_on.sum + smsp__sass_thread_inst_executed_op_dadd_pred_on.sum \
         + smsp__sass_thread_inst_executed_op_dmul_pred_on.sum",
    ),
    (
        "fp32",
        "2 * smsp__sass_thread_inst_executed_op_ffma_pred_on.sum + smsp__sass_thread_inst_executed_op_fadd_pred_on.sum \
         + smsp__sass_thread_inst_executed_op_fmul_pred_on.sum",
    ),
    // A half-precision instruction works on a pair of values.
    (
        "fp16",
        "4 * smsp__sass_thread_inst_executed_op_hfma_pred_on.sum \
         + 2 * smsp__sass_thread_inst_executed_op_hadd_pred_on.sum \
         + 2 * smsp__sass_thread_inst_executed_op_hmul_pred_on.sum",
    ),
    ("matrix_fp64", "sm__ops_path_tensor_src_fp64.sum"),
    ("matrix_fp32", "sm__ops_path_tensor_src_tf32_dst_fp32.sum"),
    ("matrix_fp16", "sm__ops_path_tensor_src_fp16.sum"),
    ("matrix_bf16", "sm__ops_path_tensor_src_bf16_dst_fp32.sum"),
    ("matrix_fp8", "sm__ops_path_tensor_src_fp8.sum"),
];

/// The ending of a quantity that only weights a percentage. Time stands in for one that is missing.
pub(crate) const WEIGHT: &str = "_weight";

/// The denominator that a counter which is itself a ratio was divided by, if that is known.
pub(crate) fn weight_of(counter: &str) -> Option<&'static str> {
    match counter {
        "l1tex__t_sector_hit_rate.pct" => Some("l1_weight"),
        "lts__t_sector_hit_rate.pct" => Some("l2_weight"),
        "VALUBusy" | "SALUBusy" | "MfmaUtil" | "OccupancyPercent" | "MemUnitStalled" => Some("elapsed_weight"),
        _ if counter.ends_with("_elapsed") => Some("elapsed_weight"),
        _ if counter.starts_with("sm") && counter.ends_with("_active") => Some("active_weight"),
        _ if counter.ends_with(".per_second") => Some("time"),
        _ => None,
    }
}

/// The numerators and denominators that can give a metric, best first.
pub(crate) fn ratios(vendor: Vendor, key: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let own = if vendor == Vendor::Amd { AMD_RATIOS } else { NVIDIA_RATIOS };
    own.iter().chain(RATIOS).filter(move |ratio| ratio.0 == key).map(|ratio| (ratio.1, ratio.2))
}

/// The expressions that can give a quantity, best first.
pub(crate) fn quantities(vendor: Vendor, name: &str) -> impl Iterator<Item = &'static str> {
    let own = if vendor == Vendor::Amd { AMD_QUANTITIES } else { NVIDIA_QUANTITIES };
    own.iter().chain(QUANTITIES).filter(move |quantity| quantity.0 == name).map(|quantity| quantity.1)
}

//! The counters of gfx942 that need no ROCm definitions. Each has ROCm's name and meaning, so a
//! request that works with these also works with those.

use rangereplay_engine::counters::{Definition, Source};

const ARCHITECTURES: [&str; 3] = ["gfx940", "gfx941", "gfx942"];

/// Name, event and description. A name starts with its block.
const BASIC: &[(&str, u32, &str)] = &[
    ("GRBM_COUNT", 0, "Clock cycles elapsed"),
    ("GRBM_GUI_ACTIVE", 2, "Clock cycles in which the GPU had work"),
    ("SQ_CYCLES", 2, "Clock cycles elapsed in the sequencer"),
    ("SQ_BUSY_CYCLES", 3, "Cycles in which the sequencer had a wave"),
    ("SQ_WAVES", 4, "Waves launched"),
    ("SQ_BUSY_CU_CYCLES", 13, "Time for which compute units had a wave, in fours of cycles"),
    ("SQ_ITEMS", 14, "Work-items launched"),
    ("SQ_INSTS", 25, "Instructions issued, of every kind"),
    ("SQ_INSTS_VALU", 26, "Vector arithmetic instructions issued"),
    ("SQ_INSTS_VALU_ADD_F16", 27, "Vector additions issued on 16-bit floats"),
    ("SQ_INSTS_VALU_MUL_F16", 28, "Vector multiplications issued on 16-bit floats"),
    ("SQ_INSTS_VALU_FMA_F16", 29, "Vector multiply-adds issued on 16-bit floats"),
    ("SQ_INSTS_VALU_TRANS_F16", 30, "Vector transcendental functions issued on 16-bit floats"),
    ("SQ_INSTS_VALU_ADD_F32", 31, "Vector additions issued on 32-bit floats"),
    ("SQ_INSTS_VALU_MUL_F32", 32, "Vector multiplications issued on 32-bit floats"),
    ("SQ_INSTS_VALU_FMA_F32", 33, "Vector multiply-adds issued on 32-bit floats"),
    ("SQ_INSTS_VALU_TRANS_F32", 34, "Vector transcendental functions issued on 32-bit floats"),
    ("SQ_INSTS_VALU_ADD_F64", 35, "Vector additions issued on 64-bit floats"),
    ("SQ_INSTS_VALU_MUL_F64", 36, "Vector multiplications issued on 64-bit floats"),
    ("SQ_INSTS_VALU_FMA_F64", 37, "Vector multiply-adds issued on 64-bit floats"),
    ("SQ_INSTS_VALU_TRANS_F64", 38, "Vector transcendental functions issued on 64-bit floats"),
    ("SQ_INSTS_VALU_INT32", 39, "Vector instructions issued on 32-bit integers"),
    ("SQ_INSTS_VALU_INT64", 40, "Vector instructions issued on 64-bit integers"),
    ("SQ_INSTS_VALU_CVT", 41, "Vector conversions issued"),
    ("SQ_INSTS_VALU_MFMA_MOPS_F16", 50, "Matrix operations on 16-bit floats, in units of 512"),
    ("SQ_INSTS_VALU_MFMA_MOPS_BF16", 51, "Matrix operations on bfloat16, in units of 512"),
    ("SQ_INSTS_VALU_MFMA_MOPS_F32", 52, "Matrix operations on 32-bit floats, in units of 512"),
    ("SQ_INSTS_VALU_MFMA_MOPS_F64", 53, "Matrix operations on 64-bit floats, in units of 512"),
    ("SQ_INSTS_MFMA", 56, "Matrix instructions issued"),
    ("SQ_INSTS_VMEM_WR", 57, "Vector memory stores issued"),
    ("SQ_INSTS_VMEM_RD", 58, "Vector memory loads issued"),
    ("SQ_INSTS_VMEM", 59, "Vector memory instructions issued"),
    ("SQ_INSTS_SALU", 60, "Scalar arithmetic instructions issued"),
    ("SQ_INSTS_SMEM", 61, "Scalar memory instructions issued"),
    ("SQ_INSTS_FLAT", 62, "Memory instructions issued with a flat address"),
    ("SQ_INSTS_LDS", 65, "Shared memory (LDS) instructions issued"),
    ("SQ_INSTS_BRANCH", 69, "Branches issued"),
    ("SQ_VALU_MFMA_BUSY_CYCLES", 77, "Cycles in which the matrix units worked"),
    ("SQ_WAVE_CYCLES", 79, "The lifetimes of all waves, in fours of cycles"),
    ("SQ_WAIT_INST_ANY", 93, "Time that waves waited to issue, in fours of cycles"),
    ("SQ_ACTIVE_INST_VALU", 104, "Time spent on vector arithmetic, in fours of cycles"),
    ("SQ_THREAD_CYCLES_VALU", 118, "SQ_ACTIVE_INST_VALU, counted for each active lane"),
    ("SQ_LDS_BANK_CONFLICT", 126, "Cycles that shared memory lost to bank conflicts"),
    ("SQ_LDS_IDX_ACTIVE", 131, "Cycles that shared memory spent on indexed accesses"),
    ("TA_TA_BUSY", 13, "Cycles in which the address unit worked"),
    ("TCP_TOTAL_CACHE_ACCESSES", 60, "Lines looked up in the level 1 cache"),
    ("TCP_TCC_READ_REQ", 65, "Reads that the level 1 cache passed to level 2"),
    ("TCP_TCC_WRITE_REQ", 66, "Writes that the level 1 cache passed to level 2"),
    ("TCC_REQ", 3, "Requests to the level 2 cache"),
    ("TCC_READ", 12, "Reads from the level 2 cache"),
    ("TCC_WRITE", 13, "Writes to the level 2 cache"),
    ("TCC_ATOMIC", 14, "Atomic operations in the level 2 cache"),
    ("TCC_HIT", 17, "Hits in the level 2 cache"),
    ("TCC_MISS", 19, "Misses in the level 2 cache"),
    ("TCC_EA0_WRREQ", 26, "Writes from the level 2 cache to memory"),
    ("TCC_EA0_WRREQ_64B", 27, "Writes of 64 bytes from the level 2 cache to memory"),
    ("TCC_EA0_RDREQ", 38, "Reads from memory into the level 2 cache"),
    ("TCC_EA0_RDREQ_32B", 39, "Reads of 32 bytes from memory into the level 2 cache"),
    ("TCC_BUBBLE", 56, "Reads of 128 bytes from memory into the level 2 cache"),
];

/// The prefixes of the basic counters that have a total named `NAME_sum`.
const SUMMED: [&str; 4] = ["SQ_WAVES", "TA_", "TCP_", "TCC_"];

/// Name, expression and description.
const DERIVED: &[(&str, &str, &str)] = &[
    ("CU_NUM", "simd_count/simd_per_cu", "Compute units"),
    ("SIMD_NUM", "simd_count", "SIMD units"),
    ("SE_NUM", "array_count/simd_arrays_per_engine", "Shader engines"),
    ("MAX_WAVE_SIZE", "wave_front_size", "Lanes in a wave"),
    (
        "GPU_UTIL",
        "100*reduce(GRBM_GUI_ACTIVE,max)/reduce(GRBM_COUNT,max)",
        "Percent of the time in which the GPU had work",
    ),
    (
        "OccupancyPercent",
        "100*4*reduce(SQ_WAVE_CYCLES,sum)/(32*CU_NUM*reduce(GRBM_GUI_ACTIVE,max))",
        "Waves in flight, in percent of the most that fit",
    ),
    (
        "VALUBusy",
        "100*reduce(SQ_ACTIVE_INST_VALU,sum)/(CU_NUM*reduce(GRBM_GUI_ACTIVE,max))",
        "Percent of the time in which the vector units worked",
    ),
    (
        "VALUUtilization",
        "100*reduce(SQ_THREAD_CYCLES_VALU,sum)/(MAX_WAVE_SIZE*reduce(SQ_ACTIVE_INST_VALU,sum))",
        "Percent of the lanes that were active in vector arithmetic",
    ),
    (
        "MfmaUtil",
        "100*reduce(SQ_VALU_MFMA_BUSY_CYCLES,sum)/(SIMD_NUM*reduce(GRBM_GUI_ACTIVE,max))",
        "Percent of the time in which the matrix units worked",
    ),
    (
        "LDSBankConflict",
        "100*reduce(SQ_LDS_BANK_CONFLICT,sum)/(CU_NUM*reduce(GRBM_GUI_ACTIVE,max))",
        "Percent of the time that shared memory lost to bank conflicts",
    ),
    ("FETCH_SIZE", "(64*TCC_EA0_RDREQ_sum+64*TCC_BUBBLE_sum-32*TCC_EA0_RDREQ_32B_sum)/1024", "KiB read from memory"),
    ("WRITE_SIZE", "32*(TCC_EA0_WRREQ_sum+TCC_EA0_WRREQ_64B_sum)/1024", "KiB written to memory"),
    ("FetchSize", "FETCH_SIZE", "Another name for FETCH_SIZE"),
    ("WriteSize", "WRITE_SIZE", "Another name for WRITE_SIZE"),
];

pub fn definitions(architecture: &str) -> Vec<Definition> {
    if !ARCHITECTURES.contains(&architecture) {
        return Vec::new();
    }
    let mut definitions = Vec::new();
    let mut define = |name, description, source| definitions.push(Definition { name, description, source });
    for &(name, event, description) in BASIC {
        let (block, _) = name.split_once('_').expect("a name starts with its block");
        define(name.into(), description.into(), Source::Event { block: block.into(), event });
        if SUMMED.iter().any(|prefix| name.starts_with(prefix)) {
            let total = Source::Expression(format!("reduce({name},sum)"));
            define(format!("{name}_sum"), format!("{description}, over the whole GPU"), total);
        }
    }
    for &(name, expression, description) in DERIVED {
        define(name.into(), description.into(), Source::Expression(expression.into()));
    }
    definitions
}

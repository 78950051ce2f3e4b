//! The named sets of counters, which `rangereplay analyze` and `report` know how to read.

use rangereplay_engine::counters::Catalog;
use rangereplay_engine::counting::{CounterError, CounterRequest};

const DEFAULT: &str = "default";

/// An agent takes those of a set's counters that it has. `GL2C` is the level 2 cache of RDNA.
const SETS: [(&str, &str); 4] = [
    (
        DEFAULT,
        "GRBM_GUI_ACTIVE SQ_WAVES SQ_WAVE_CYCLES SQ_ACTIVE_INST_VALU SQ_VALU_MFMA_BUSY_CYCLES
         SQ_INSTS_VALU SQ_INSTS_SALU SQ_INSTS_SMEM SQ_INSTS_VMEM SQ_INSTS_LDS SQ_INSTS_BRANCH SQ_INSTS_MFMA
         TCP_TOTAL_CACHE_ACCESSES TCP_TCC_READ_REQ TCP_TCC_WRITE_REQ TCC_HIT TCC_MISS GL2C_HIT GL2C_MISS
         FETCH_SIZE WRITE_SIZE",
    ),
    (
        "memory",
        "GRBM_GUI_ACTIVE SQ_WAVES SQ_INSTS_VMEM SQ_INSTS_LDS SQ_LDS_BANK_CONFLICT SQ_LDS_IDX_ACTIVE
         TCP_TOTAL_CACHE_ACCESSES TCP_TCC_READ_REQ TCP_TCC_WRITE_REQ TCC_HIT TCC_MISS GL2C_HIT GL2C_MISS
         FETCH_SIZE WRITE_SIZE",
    ),
    (
        "compute",
        "GRBM_GUI_ACTIVE SQ_WAVES SQ_WAVE_CYCLES SQ_ACTIVE_INST_VALU SQ_THREAD_CYCLES_VALU SQ_VALU_MFMA_BUSY_CYCLES
         SQ_INSTS_VALU SQ_INSTS_SALU SQ_INSTS_SMEM SQ_INSTS_VMEM SQ_INSTS_LDS SQ_INSTS_BRANCH SQ_INSTS_MFMA",
    ),
    (
        "roofline",
        "SQ_INSTS_VALU_ADD_F16 SQ_INSTS_VALU_MUL_F16 SQ_INSTS_VALU_FMA_F16 SQ_INSTS_VALU_TRANS_F16
         SQ_INSTS_VALU_ADD_F32 SQ_INSTS_VALU_MUL_F32 SQ_INSTS_VALU_FMA_F32 SQ_INSTS_VALU_TRANS_F32
         SQ_INSTS_VALU_ADD_F64 SQ_INSTS_VALU_MUL_F64 SQ_INSTS_VALU_FMA_F64 SQ_INSTS_VALU_TRANS_F64
         SQ_INSTS_VALU_MFMA_MOPS_F16 SQ_INSTS_VALU_MFMA_MOPS_BF16 SQ_INSTS_VALU_MFMA_MOPS_F32
         SQ_INSTS_VALU_MFMA_MOPS_F64 FETCH_SIZE WRITE_SIZE",
    ),
];

/// The request's own groups, then one for each of its sets.
pub fn groups(request: &CounterRequest, catalog: &Catalog) -> Result<Vec<Vec<String>>, CounterError> {
    if request.groups.is_empty() && request.sets.is_empty() {
        return Ok(vec![members(DEFAULT, catalog)?]);
    }
    request.groups.iter().cloned().map(Ok).chain(request.sets.iter().map(|set| members(set, catalog))).collect()
}

fn members(set: &str, catalog: &Catalog) -> Result<Vec<String>, CounterError> {
    let Some((_, names)) = SETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(set)) else {
        let known = SETS.map(|(name, _)| name).join(", ");
        return Err(CounterError::Invalid(format!("unknown set `{set}`; the sets are {known}")));
    };
    let present: Vec<_> =
        names.split_whitespace().filter(|name| catalog.counter(name).is_ok()).map(String::from).collect();
    if present.is_empty() {
        return Err(CounterError::Unavailable(format!(
            "this GPU has no counter of the set `{set}`: choose some with --pmc"
        )));
    }
    Ok(present)
}

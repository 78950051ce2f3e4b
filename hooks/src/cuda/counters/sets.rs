//! The named sets. They hold what `analyze` and `report` read.

use rangereplay_engine::counting::CounterError;

const SETS: [(&str, &str); 4] = [
    (
        "default",
        "gpu__time_duration.sum smsp__inst_executed.sum dram__bytes_read.sum dram__bytes_write.sum
         sm__cycles_elapsed.max sm__cycles_active.avg sm__warps_active.avg.pct_of_peak_sustained_active
         sm__throughput.avg.pct_of_peak_sustained_elapsed
         gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed
         lts__t_sector_hit_rate.pct lts__t_sectors.sum l1tex__t_sector_hit_rate.pct l1tex__t_sectors.sum
         sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed
         sm__inst_executed_pipe_fma.sum sm__inst_executed_pipe_alu.sum sm__inst_executed_pipe_lsu.sum",
    ),
    (
        "memory",
        "gpu__time_duration.sum sm__cycles_elapsed.max dram__bytes_read.sum dram__bytes_write.sum
         gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed
         lts__t_sector_hit_rate.pct lts__t_sectors.sum l1tex__t_sector_hit_rate.pct l1tex__t_sectors.sum
         l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    ),
    (
        "compute",
        "gpu__time_duration.sum sm__cycles_elapsed.max sm__cycles_active.avg
         smsp__inst_executed.sum smsp__thread_inst_executed.sum sm__throughput.avg.pct_of_peak_sustained_elapsed
         sm__warps_active.avg.pct_of_peak_sustained_active
         sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed
         sm__inst_executed_pipe_fma.sum sm__inst_executed_pipe_alu.sum sm__inst_executed_pipe_lsu.sum
         sm__inst_executed_pipe_fp64.sum sm__inst_executed_pipe_xu.sum sm__inst_executed_pipe_tensor.sum",
    ),
    (
        "roofline",
        "gpu__time_duration.sum dram__bytes_read.sum dram__bytes_write.sum
         smsp__sass_thread_inst_executed_op_fadd_pred_on.sum smsp__sass_thread_inst_executed_op_fmul_pred_on.sum
         smsp__sass_thread_inst_executed_op_ffma_pred_on.sum smsp__sass_thread_inst_executed_op_dadd_pred_on.sum
         smsp__sass_thread_inst_executed_op_dmul_pred_on.sum smsp__sass_thread_inst_executed_op_dfma_pred_on.sum
         smsp__sass_thread_inst_executed_op_hadd_pred_on.sum smsp__sass_thread_inst_executed_op_hmul_pred_on.sum
         smsp__sass_thread_inst_executed_op_hfma_pred_on.sum
         sm__ops_path_tensor_src_fp16.sum sm__ops_path_tensor_src_bf16_dst_fp32.sum
         sm__ops_path_tensor_src_tf32_dst_fp32.sum sm__ops_path_tensor_src_fp64.sum sm__ops_path_tensor_src_fp8.sum",
    ),
];

pub fn find(name: &str) -> Result<impl Iterator<Item = &'static str>, CounterError> {
    let unknown =
        || CounterError::Invalid(format!("unknown set `{name}`; the sets are {}", SETS.map(|set| set.0).join(", ")));
    Ok(SETS.iter().find(|set| set.0.eq_ignore_ascii_case(name)).ok_or_else(unknown)?.1.split_whitespace())
}

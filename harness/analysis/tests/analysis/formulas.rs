//! Figures against values worked out by hand, for both vendors.

use crate::made_up::{Run, amd, profile};
use crate::{assert_figures, everything, kernel};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rangereplay_analysis::{NormalUnit, Profile, Request, analyze};
use rangereplay_engine::gpu::AgentInfo;
use rangereplay_engine::reason::{Cause, Reason};
use rangereplay_engine::settings::Per;

/// 1 TB/s; 25.6 TFLOP/s in FP32, and 409.6 in BF16 on the tensor cores.
fn nvidia() -> AgentInfo {
    let (vendor, architecture) = ("NVIDIA".into(), "sm_90".into());
    AgentInfo { vendor, architecture, wave_size: 32, memory_bus_bits: 4000, properties: vec![], ..amd() }
}

/// Two dispatches of `k`, of 10 and 30 µs, from each counter's two values.
fn two_dispatches(agent: AgentInfo, counters: &[(&str, f64, f64)]) -> Profile {
    let mut run = Run::new(agent, &counters.iter().map(|it| it.0).collect::<Vec<_>>());
    let (first, second): (Vec<_>, Vec<_>) = counters.iter().map(|it| (it.1, it.2)).unzip();
    run.segment(&[("k", 10_000, &first), ("k", 30_000, &second)]);
    profile(&[run])
}

#[test]
fn amd_metrics() {
    let profile = two_dispatches(
        amd(),
        &[
            ("GRBM_GUI_ACTIVE", 20e3, 60e3),
            ("SQ_WAVES", 1000.0, 3000.0),
            ("SQ_WAVE_CYCLES", 2e6, 14e6),
            ("SQ_ACTIVE_INST_VALU", 1e5, 9e5),
            ("SQ_THREAD_CYCLES_VALU", 64e5, 416e5),
            ("SQ_VALU_MFMA_BUSY_CYCLES", 0.0, 16e5),
            ("SQ_INSTS_VALU", 100.0, 500.0),
            ("SQ_INSTS_MFMA", 0.0, 100.0),
            ("SQ_INSTS_SALU", 50.0, 100.0),
            ("SQ_INSTS_VMEM", 40.0, 60.0),
            ("SQ_INSTS_SMEM", 10.0, 10.0),
            ("SQ_INSTS_LDS", 0.0, 90.0),
            ("SQ_INSTS_BRANCH", 10.0, 30.0),
            ("TCC_HIT_sum", 90.0, 100.0),
            ("TCC_MISS", 10.0, 800.0),
            ("TCP_TOTAL_CACHE_ACCESSES", 1000.0, 1000.0),
            ("TCP_TCC_READ_REQ", 100.0, 200.0),
            ("TCP_TCC_WRITE_REQ", 50.0, 50.0),
            ("SQ_LDS_BANK_CONFLICT", 0.0, 30.0),
            ("SQ_LDS_IDX_ACTIVE", 0.0, 120.0),
            ("FETCH_SIZE", 5000.0, 15000.0),
            ("WRITE_SIZE", 1000.0, 9000.0),
            ("SQ_INSTS_VALU_FMA_F32", 1e5, 2e5),
            ("SQ_INSTS_VALU_ADD_F32", 1e5, 0.0),
            ("SQ_INSTS_VALU_MUL_F32", 0.0, 1e5),
            ("SQ_INSTS_VALU_MFMA_MOPS_F16", 0.0, 8e5),
        ],
    );
    let analysis = everything(&profile);
    // In all: 40 µs, 40,000 cycles, 30.72 MB, 51.2 MFLOP of FP32 and 409.6 MFLOP on the matrix cores.
    assert_figures(
        kernel(&analysis, "k"),
        &[
            ("duration", 20e3),
            ("spread", 40.0),
            ("compute", 25.0),
            ("matrix", 10.0),
            ("occupancy", 50.0),
            ("lanes", 75.0),
            ("groups_per_unit", 2.0),
            ("l1_hit", 80.0),
            ("l2_hit", 19.0),
            ("bank_conflicts", 25.0),
            ("bandwidth", 768e9),
            ("dram", 76.8),
            ("flops", 11.52e12),
            ("flops_of_peak", 10.0),
            ("intensity", 15.0),
            ("mix_vector", 50.0),
            ("mix_matrix", 10.0),
            ("mix_scalar", 15.0),
            ("mix_memory", 12.0),
            ("mix_shared", 9.0),
            ("mix_branch", 4.0),
        ],
    );
    assert_eq!(analysis.groups[0].verdict.text, "Bound by DRAM bandwidth: 768 GB/s is 76.8% of peak.");
    for (unit, instructions) in NormalUnit::ALL.into_iter().zip([500.0, 0.25, 0.025, 25e6]) {
        let analysis = analyze(&profile, None, &Request { unit, ..Request::default() }).unwrap();
        let expected = [("instructions", instructions), ("SQ_INSTS_VALU", 0.6 * instructions), ("l2_hit", 19.0)];
        assert_figures(&analysis.groups[0], &expected);
    }
}

const OCCUPANCY: &str = "sm__warps_active.avg.pct_of_peak_sustained_active";

#[test]
fn nvidia_percentages_are_weighted_by_their_own_denominators() {
    let profile = two_dispatches(
        nvidia(),
        &[
            ("gpu__time_duration.sum", 8e3, 32e3),
            ("sm__cycles_elapsed.max", 10e3, 40e3),
            ("sm__cycles_active.avg", 9e3, 1e3),
            ("lts__t_sectors.sum", 300.0, 100.0),
            ("l1tex__t_sectors.sum", 0.0, 100.0),
            ("sm__throughput.avg.pct_of_peak_sustained_elapsed", 50.0, 100.0),
            ("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed", 0.0, 100.0),
            ("gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed", 10.0, 20.0),
            (OCCUPANCY, 10.0, 60.0),
            ("lts__t_sector_hit_rate.pct", 100.0, 20.0),
            ("l1tex__t_sector_hit_rate.pct", 0.0, 35.0),
            ("dram__bytes_read.sum", 1e6, 5e6),
            ("dram__bytes_write.sum", 0.0, 2e6),
            ("smsp__inst_executed.sum", 800.0, 3200.0),
            ("sm__inst_executed_pipe_lsu.sum", 600.0, 400.0),
            ("smsp__sass_thread_inst_executed_op_ffma_pred_on.sum", 50e6, 0.0),
            ("smsp__sass_thread_inst_executed_op_fadd_pred_on.sum", 2e6, 0.0),
            ("smsp__sass_thread_inst_executed_op_fmul_pred_on.sum", 0.4e6, 0.0),
            ("sm__ops_path_tensor_src_bf16_dst_fp32.sum", 0.0, 8192e6),
        ],
    );
    let analysis = everything(&profile);
    let group = kernel(&analysis, "k");
    assert_figures(
        group,
        &[
            ("compute", 90.0),
            ("matrix", 80.0),
            ("memory", 18.0),
            ("occupancy", 15.0),
            (OCCUPANCY, 15.0),
            ("l2_hit", 80.0),
            ("lts__t_sector_hit_rate.pct", 80.0),
            ("l1_hit", 35.0),
            ("dram", 20.0),
            ("mix_memory", 25.0),
            ("waves", 1600.0),
            ("intensity", 1036.8),
            ("flops_of_peak", 60.0),
        ],
    );
    assert_eq!((group.figures["duration"].min, group.verdict.bound), (Some(8e3), "matrix"));
    assert!(["occupancy", "l1_hit", "l2_hit"].iter().all(|key| group.figures[*key].notes.is_empty()));
    assert!(group.figures["flops"].approximate, "the other precisions were not collected");
}

#[test]
fn a_percentage_without_its_weight_is_marked_as_an_estimate() {
    let analysis = everything(&two_dispatches(nvidia(), &[(OCCUPANCY, 10.0, 50.0)]));
    assert_figures(&analysis.groups[0], &[("occupancy", 40.0)]);
    assert_eq!(
        analysis.groups[0].figures["occupancy"].notes,
        ["weighted by time: sm__cycles_active.avg was not collected"]
    );
}

#[test]
fn a_busy_memory_system_is_put_down_to_dram_only_if_that_is_nearly_as_busy() {
    for (dram, bound) in [(88.0, "DRAM"), (70.0, "cache")] {
        let busiest = ("gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed", 92.0, 92.0);
        let profile = two_dispatches(nvidia(), &[busiest, ("dram__bytes.sum", dram * 1e5, dram * 3e5)]);
        assert_eq!(everything(&profile).overall.verdict.bound, bound);
    }
}

#[test]
fn a_unit_that_the_gpu_lacks_is_not_missed() {
    let omitted = |architecture: &str| {
        let agent = AgentInfo { architecture: architecture.into(), ..amd() };
        let analysis = everything(&two_dispatches(agent, &[("SQ_INSTS_VALU_MFMA_MOPS_F16", 1.0, 1.0)]));
        analysis.overall.figures["flop"].notes[0].clone()
    };
    assert!(omitted("gfx942").starts_with("leaves out 7 terms") && omitted("gfx908").starts_with("leaves out 5 terms"));
}

#[test]
fn what_cannot_be_had_says_why() {
    let unknown = AgentInfo { architecture: "gfx1234".into(), ..amd() };
    let counters =
        [("TCC_HIT", 0.0, 0.0), ("TCC_MISS", 0.0, 0.0), ("FETCH_SIZE", 1.0, 1.0), ("WRITE_SIZE", 1.0, f64::NAN)];
    let analysis = everything(&two_dispatches(unknown, &counters));
    let group = &analysis.groups[0];
    for (key, cause) in [
        ("l2_hit", "its denominator, TCC_HIT + TCC_MISS, is 0"),
        ("occupancy", "SQ_WAVE_CYCLES was not collected"),
        ("dram", "the peaks of gfx1234 are not known"),
    ] {
        assert_eq!((group.value(key), &group.figures[key].notes[..]), (None, &[cause.to_owned()][..]));
    }
    assert_figures(group, &[("bandwidth", 204.8e6)]);
    assert_eq!(group.figures["bandwidth"].notes, ["leaves out 1 of 2: WRITE_SIZE has no value for it"]);
    assert_eq!(group.verdict.text, "No verdict: SQ_ACTIVE_INST_VALU was not collected.");
}

#[test]
fn a_declined_dispatch_is_left_out_of_both_sums() {
    let mut run = Run::new(amd(), &["SQ_WAVES"]);
    run.segment(&[("k", 100, &[8.0])]);
    let declined = run.segment(&[("k", 0, &[]), ("collective", 0, &[])]);
    declined.dispatches.iter_mut().for_each(|dispatch| dispatch.time = None);
    declined.declined = Some(Reason::new(Cause::Collective, ""));
    let analysis = everything(&profile(&[run]));
    let (counted, uncounted) = (kernel(&analysis, "k"), kernel(&analysis, "collective"));
    assert_figures(counted, &[("SQ_WAVES", 8.0), ("duration", 100.0)]);
    assert_eq!(counted.figures["SQ_WAVES"].notes, ["leaves out 1 of 2: it was not replayed: a collective runs once"]);
    assert_eq!((counted.calls, uncounted.calls, uncounted.time), (2.0, 1.0, None));
    assert_eq!(analysis.ranges[0].range.status, "partial");
}

#[test]
fn a_ratio_across_passes_is_flagged_and_not_clamped() {
    let counters = [
        ("TCP_TOTAL_CACHE_ACCESSES", 10.0, 10.0),
        ("TCP_TCC_READ_REQ@1", 15.0, 15.0),
        ("TCP_TCC_WRITE_REQ@1", 0.0, 0.0),
    ];
    let analysis = everything(&two_dispatches(amd(), &counters));
    let figure = &analysis.groups[0].figures["l1_hit"];
    assert_eq!((figure.value, figure.flagged), (Some(-50.0), true));
    assert_eq!(figure.notes, ["outside 0 to 100%: its counters come from different passes"]);
}

#[test]
fn a_counter_in_two_groups_is_never_summed_and_a_ratio_stays_in_one() {
    let counters = [("TCC_HIT", 10.0, 10.0), ("TCC_HIT@1", 30.0, 30.0), ("TCC_MISS@1", 10.0, 10.0)];
    let analysis = everything(&two_dispatches(amd(), &counters));
    assert_figures(&analysis.groups[0], &[("TCC_HIT", 10.0), ("TCC_HIT (group 1)", 30.0), ("l2_hit", 75.0)]);
}

#[test]
fn samples_add_up_and_can_be_seen_apart() {
    let mut run = Run::new(amd(), &["TCC_HIT/2/2", "SQ_WAVES"]);
    run.segment(&[("k", 1, &[1.0, 2.0, 3.0, 4.0, 9.0]), ("k", 1, &[3.0, 2.0, 1.0, 0.0, 9.0])]);
    let profile = profile(&[run]);
    let ask = |name: &str| analyze(&profile, None, &Request { dimensions: vec![name.into()], ..Request::default() });
    let analysis = ask("tcc_hit").unwrap();
    assert_figures(&analysis.groups[0], &[("TCC_HIT", 8.0), ("SQ_WAVES", 9.0)]);
    assert_eq!(analysis.dimensions[0].samples, [Some(2.0); 4]);
    assert_eq!(
        ask("SQ_WAVES").unwrap_err().to_string(),
        "`SQ_WAVES` is not a counter with dimensions; the run has TCC_HIT"
    );
}

#[test]
fn a_row_for_a_whole_range_counts_all_its_dispatches() {
    let mut run = Run::new(amd(), &["SQ_INSTS_VALU"]);
    run.process.per = Per::Range;
    run.range("step", |run| run.segment(&[("a", 100, &[]), ("b", 100, &[])]).values = vec![3200.0]);
    let request = Request { unit: NormalUnit::PerWave, ..Request::default() };
    let analysis = analyze(&profile(&[run]), None, &request).unwrap();
    assert_eq!(kernel(&analysis, "range step (whole)").calls, 2.0);
    assert_figures(&analysis.groups[0], &[("SQ_INSTS_VALU", 2.0)]);
}

#[test]
fn each_kind_of_limit_has_its_verdict() {
    let counters = ["GRBM_GUI_ACTIVE", "SQ_ACTIVE_INST_VALU", "SQ_VALU_MFMA_BUSY_CYCLES", "FETCH_SIZE", "WRITE_SIZE"];
    let launches: [(_, _, &[f64]); 6] = [
        ("compute", 10_000, &[20e3, 9e5, 0.0, 6500.0, 0.0]),
        ("matrix", 10_000, &[20e3, 8e5, 34e5, 0.0, 0.0]),
        ("DRAM", 10_000, &[20e3, 6e5, 0.0, 9000.0, 0.0]),
        ("latency", 10_000, &[20e3, 1e5, 0.0, 100.0, 0.0]),
        ("launch", 2_000, &[4e3, 1e3, 0.0, 1.0, 0.0]),
        ("grid", 10_000, &[20e3, 1e5, 0.0, 100.0, 0.0]),
    ];
    for simulated in [false, true] {
        let mut run = Run::new(AgentInfo { simulated, ..amd() }, &counters);
        run.segment(&launches).dispatches[5].grid[0] = 256;
        for group in everything(&profile(&[run])).groups {
            assert_eq!(group.verdict.bound, if simulated { "simulated" } else { &group.name });
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_mean_lies_between_min_and_max_in_every_unit(
        rows in prop::collection::vec((0..1_000_000_u64, prop::array::uniform5(0..60_u32)), 1..20),
    ) {
        let value = |&raw: &u32| match raw { 0..6 => 0.0, 6 => f64::NAN, _ => 1.7_f64.powf(raw.into()) };
        let mut run = Run::new(amd(), &["GRBM_GUI_ACTIVE", "SQ_WAVES", "TCC_HIT", "TCC_MISS", "FETCH_SIZE"]);
        let rows: Vec<_> = rows.iter().map(|(time, raw)| (*time, raw.each_ref().map(value))).collect();
        run.segment(&rows.iter().map(|(time, values)| ("k", *time, &values[..])).collect::<Vec<_>>());
        let profile = profile(&[run]);
        for unit in NormalUnit::ALL {
            let group = analyze(&profile, None, &Request { unit, ..Request::default() }).unwrap().overall;
            for (key, figure) in &group.figures {
                prop_assert!(figure.min <= figure.value && figure.value <= figure.max, "{key}: {figure:?}");
                prop_assert!(figure.value.map_or(!figure.notes.is_empty(), f64::is_finite), "{key}: {figure:?}");
            }
            // The same ratio of sums, worked out directly.
            let per = |(time, values): &(u64, [f64; 5])| [1.0, values[1], values[0] / 2.0, *time as f64 / 1e9][unit as usize];
            let usable = || rows.iter().filter(|row| per(row) > 0.0 && !row.1[2].is_nan());
            let expected = usable().map(|row| row.1[2]).sum::<f64>() / usable().map(per).sum::<f64>();
            prop_assert!(group.value("TCC_HIT").map_or(expected.is_nan(), |it| (it - expected).abs() <= 1e-9 * expected));
        }
    }
}

//! Counters on AMD agents: planning, definitions, and each agent's own dimensions.

use crate::runner::{Case, Run, Suite, Vendor};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// 32 events of SQ, which has 8 slots, need 4 passes. The 11 of TCC, which has 4, fit those.
const SIXTY: &str = "SQ_CYCLES SQ_BUSY_CYCLES SQ_WAVES SQ_BUSY_CU_CYCLES SQ_ITEMS SQ_INSTS SQ_INSTS_VALU
    SQ_INSTS_VALU_ADD_F32 SQ_INSTS_VALU_MUL_F32 SQ_INSTS_VALU_FMA_F32 SQ_INSTS_VALU_TRANS_F32 SQ_INSTS_VALU_ADD_F64
    SQ_INSTS_VALU_MUL_F64 SQ_INSTS_VALU_FMA_F64 SQ_INSTS_VALU_INT32 SQ_INSTS_VALU_INT64 SQ_INSTS_VALU_CVT
    SQ_INSTS_MFMA SQ_INSTS_VMEM_WR SQ_INSTS_VMEM_RD SQ_INSTS_VMEM SQ_INSTS_SALU SQ_INSTS_SMEM SQ_INSTS_FLAT
    SQ_INSTS_LDS SQ_INSTS_BRANCH SQ_WAVE_CYCLES SQ_WAIT_INST_ANY SQ_ACTIVE_INST_VALU SQ_THREAD_CYCLES_VALU
    SQ_LDS_BANK_CONFLICT SQ_LDS_IDX_ACTIVE GRBM_COUNT GRBM_GUI_ACTIVE TA_TA_BUSY TCP_TOTAL_CACHE_ACCESSES
    TCP_TCC_READ_REQ TCP_TCC_WRITE_REQ TCC_REQ TCC_READ TCC_WRITE TCC_ATOMIC TCC_HIT TCC_MISS TCC_EA0_WRREQ
    TCC_EA0_RDREQ SQ_WAVES_sum TCC_HIT_sum TCC_MISS_sum TCC_REQ_sum TCP_TCC_READ_REQ_sum CU_NUM SE_NUM GPU_UTIL
    OccupancyPercent VALUBusy VALUUtilization FETCH_SIZE WRITE_SIZE FetchSize";

/// In the layout of ROCm 6.
const DEFINITIONS: &str = "
WAVES: {architectures: {gfx90a/gfx942: {block: SQ, event: 4}}}
LEVEL: {architectures: {gfx942: {block: SQ, event: 5}}}
LIFE: {architectures: {gfx942: {block: SQ, event: 79}}}
HIGH: {architectures: {gfx942: {expression: 'reduce(accumulate(LEVEL, HIGH_RES), sum) / reduce(LIFE, sum)'}}}
LOW: {architectures: {gfx942: {expression: 'reduce(accumulate(LEVEL, LOW_RES), sum) / reduce(LIFE, sum)'}}}
SECOND_DIE: {architectures: {gfx942: {expression: 'select(WAVES, [DIMENSION_XCC=[1]])'}}}
";

pub fn cases(suite: &mut Suite) {
    let mut case = |name, body: fn(&Case)| suite.case_on(Vendor::Amd, name, body);
    case("sixty-in-the-fewest-passes", sixty);
    case("each-agent-has-its-own-dimensions", |t| drop(shapes(t, &[8, 4, 304], &[])));
    case("an-installed-aqlprofile", installed_library);
    case("sixty-four-agents", |t| drop(shapes(t, &[1, 8, 12, 4].repeat(16), &[])));
    case("an-agent-that-cannot-count-stops-no-other", one_agent_refuses);
    case("definitions-come-from-the-metrics-path", metrics_path);
    case("listing-and-searching", listing);

    case("a-counter-in-two-groups-gives-two-rows", |t| {
        let run =
            t.rangereplay("profile").options("--pmc sq_waves TCC_HIT --pmc SQ_WAVES,SQ_WAVES").csv().run("mix often");
        // There are more dispatches than can be in flight at once.
        run.passes().counts_exactly(&[("mix", 70)]);
        for dispatch in run.dispatches() {
            let rows: BTreeSet<_> =
                dispatch.rows.iter().map(|it| (it.number("Replay_Pass"), it.text("Counter_Name"))).collect();
            assert_eq!((dispatch.rows.len(), rows), (3, [(0, "SQ_WAVES"), (0, "TCC_HIT"), (1, "SQ_WAVES")].into()));
        }
    });

    case("each-set-takes-two-passes", |t| {
        let run = t.rangereplay("counters").options("--set default,memory --set compute --set ROOFLINE").output();
        run.exits(0).says("in 8 passes").says("SQ_INSTS_VALU_FMA_F64");
        t.rangereplay("counters").options("--set speed").output().exits(2).says("default, memory, compute, roofline");
    });
}

/// By dispatch and counter.
fn values(run: &Run) -> BTreeMap<(u64, String), String> {
    let rows = run.dispatches().iter().flat_map(|dispatch| &dispatch.rows);
    rows.map(|it| ((it.number("Dispatch_Id"), it.text("Counter_Name").into()), it.text("Counter_Value").into()))
        .collect()
}

fn sixty(t: &Case) {
    let names: Vec<_> = SIXTY.split_whitespace().collect();
    let profile = |groups: &[&[&str]]| t.profile().pmc(groups).run("mix twice");
    let together = profile(&[&names]);
    together.passes().has_no_divergence().range("(unmarked)").has("Segment_Count", 1).has("Pass_Count", 4);
    let expected = values(&together);
    assert_eq!(expected.len(), 2 * 60);
    let distinct: BTreeSet<_> = expected.values().collect();
    assert!(distinct.len() > 40, "too few values differ to tell counters apart: {distinct:?}");

    // Each counter has passes to itself here, and three have a whole run.
    assert_eq!(values(profile(&names.chunks(1).collect::<Vec<_>>()).passes()), expected);
    for name in ["SQ_INSTS_VALU", "OccupancyPercent", "FETCH_SIZE"] {
        let alone = values(profile(&[&[name]]).passes());
        assert!(alone.len() == 2 && alone.iter().all(|(key, value)| expected[key] == *value), "{alone:?}");
    }

    let first = &together.dispatches()[0];
    let threads = first.number("Grid_Size") as f64;
    assert_eq!(first.counter("SQ_WAVES_sum"), threads / 64.0);
    assert_eq!(first.counter("FETCH_SIZE"), threads * (4.0 + 8.0) / 1024.0);
    assert_eq!(first.counter("WRITE_SIZE"), threads * 8.0 / 1024.0);
    assert_eq!(first.counter("CU_NUM"), 8.0);
}

/// The dies, and the shader engines on each, that the software GPU has for this many compute units.
fn dies_and_engines(compute_units: u64) -> (u64, u64) {
    if compute_units == 304 { (8, 4) } else { (1, compute_units.div_ceil(4)) }
}

fn shapes(t: &Case, compute_units: &[u64], variables: &[(&str, &str)]) -> Run {
    let agents: Vec<_> = compute_units.iter().map(u64::to_string).collect();
    let (agents, names) = (agents.join(","), ["SQ_WAVES", "TCC_WRITE", "CU_NUM"]);
    let list = |value: &Value| value.as_array().unwrap().clone();

    let command = |name| {
        let command = t.rangereplay(name).softgpu(&agents).pmc(&[&names]);
        variables.iter().fold(command, |command, (name, value)| command.env(name, value))
    };

    let planned = command("counters").options("--json").output();
    let planned = list(&serde_json::from_str(&planned.exits(0).stdout).unwrap());
    let mut ids = BTreeSet::new();
    for (agent, &units) in planned.iter().zip(compute_units) {
        let columns = list(&agent["schedule"]["columns"]);
        let waves = list(&columns[0]["counter"]["dimensions"]);
        assert_eq!(waves.last().unwrap()["extent"], dies_and_engines(units).1);
        ids.extend(columns.iter().map(|column| column["counter"]["id"].as_u64().unwrap()));
    }
    assert_eq!(ids.len(), names.len() * compute_units.len());

    let run = command("profile").csv().options("-f json").run("mix outer-devices");
    let used = compute_units.len().min(4);
    run.passes().counts_exactly(&[("mix", used)]);
    let json: Value = serde_json::from_slice(&fs::read(&run.files("results.json")[0]).unwrap()).unwrap();
    let counters = list(&json["rocprofiler-sdk-tool"][0]["counters"]);
    let records = list(&json["rocprofiler-sdk-tool"][0]["callback_records"]["counter_collection"]);
    assert_eq!(records.len(), used);
    for record in records {
        let launch = &record["dispatch_data"]["dispatch_info"];
        let workgroups = launch["grid_size"]["x"].as_u64().unwrap() / 128;
        let units = compute_units[usize::try_from(workgroups - 24).unwrap()];
        let (dies, engines) = dies_and_engines(units);
        let samples = |name: &str, extents: &[u64]| -> Vec<f64> {
            let counter =
                counters.iter().find(|it| it["agent_id"] == launch["agent_id"] && it["name"] == name).unwrap();
            let found: Vec<_> =
                list(&counter["dimensions"]).iter().map(|it| it["instance_size"].as_u64().unwrap()).collect();
            // A single die is not a dimension.
            assert_eq!(found, extents[usize::from(dies == 1 && !extents.is_empty())..], "{name} with {units} units");
            let records = list(&record["records"]).into_iter().filter(|it| it["counter_id"] == counter["id"]);
            records.map(|it| it["value"].as_f64().unwrap()).collect()
        };
        assert_eq!(samples("CU_NUM", &[]), [units as f64]);
        assert_eq!(samples("TCC_WRITE", &[dies, 16]).len() as u64, dies * 16);

        // Workgroups of two waves are dealt to the compute units in turn: by die, then by engine.
        let mut waves = vec![0.0; usize::try_from(dies * engines).unwrap()];
        for unit in (0..workgroups).map(|workgroup| workgroup % units) {
            waves[usize::try_from(unit % dies * engines + unit / dies % engines).unwrap()] += 2.0;
        }
        assert_eq!(samples("SQ_WAVES", &[dies, 1, engines]), waves, "with {units} units");
    }
    run
}

fn installed_library(t: &Case) {
    let library = t.build("programs/aqlprofile.hip", &["-shared", "-fPIC"]);
    fs::create_dir(t.folder.join("lib")).unwrap();
    fs::copy(library, t.folder.join("lib/libhsa-amd-aqlprofile64.so.1")).unwrap();
    // The last agent loads a copy, later than anything else has registered an exit handler.
    let run = shapes(t, &[8, 8, 4], &[("ROCM_PATH", t.folder.to_str().unwrap())]);
    assert_eq!(run.stdout.matches("aqlprofile is loaded").count(), 2);
}

fn one_agent_refuses(t: &Case) {
    fs::write(t.folder.join("extra.yaml"), DEFINITIONS).unwrap();
    let profile = t.profile().softgpu("8,80").pmc(&[&["SQ_WAVES", "SECOND_DIE"]]);
    let run = profile.options("--extra-counters extra.yaml").run("mix outer-devices");
    run.passes().counts_exactly(&[("mix", 1)]);
    assert_eq!(run.dispatches()[0].counter("SECOND_DIE"), 24.0);
    let declined: Vec<_> = run.ranges().into_iter().filter(|range| range.status() == "declined").collect();
    assert_eq!(declined.len(), 1);
    declined[0].gives_reason("index 1 of DIMENSION_XCC");
}

fn metrics_path(t: &Case) {
    fs::write(t.folder.join("counter_defs.yaml"), DEFINITIONS).unwrap();
    let profile = |names| t.profile().env("ROCPROFILER_METRICS_PATH", t.folder.to_str().unwrap()).pmc(&[names]);
    let run = profile(&["WAVES", "HIGH", "LOW"]).run("mix twice");
    run.passes().range("(unmarked)").has("Pass_Count", 2);
    assert_eq!(["WAVES", "HIGH", "LOW"].map(|name| run.dispatches()[0].counter(name)), [32.0, 4.0, 1.0]);
    profile(&["SQ_WAVES"]).run("mix twice").exits(2).says("unknown counter `SQ_WAVES`; did you mean WAVES?");
}

fn listing(t: &Case) {
    let counters = |words| t.rangereplay("counters").softgpu("8,4,8").options(words).output();
    let lines = |run: &Run, start: &str| -> Vec<String> {
        let lines = run.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        lines.filter(|line| line.starts_with(start)).collect()
    };
    let all = counters("");
    let waves = lines(all.exits(0), "SQ_WAVES SQ");
    assert_eq!((lines(&all, "Agent").len(), waves.len()), (3, 2));
    assert!(waves[0].contains("SHADER_ENGINE=2") && waves[1].contains("SHADER_ENGINE=1"), "{waves:?}");

    let found = counters("tcc hit_SUM");
    assert!(lines(found.exits(0).says("= reduce(TCC_HIT,sum)"), "SQ_").is_empty());
    counters("SQ_WAEVS").exits(1).says("did you mean SQ_WAVES");
    counters("--pmc FETCH_SIZE WRITE_SIZE").exits(0).says("2 counters in 2 passes");

    fs::write(t.folder.join("extra.yaml"), "X: {architectures: {gfx942: {expression: 2 * X}}}").unwrap();
    counters("-E extra.yaml").exits(2).says("X -> X");
}

//! Times the analysis and the page on 100,000 dispatches of 50 counters.
//!
//! `cargo bench -p rangereplay-analysis -- DIR` keeps the run and its page in `DIR`.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/analysis/browser/mod.rs"]
mod browser;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/analysis/made_up.rs"]
mod made_up;

use browser::Browser;
use made_up::{Run, amd};
use rangereplay_analysis::{Profile, Request, analyze, write_page};
use serde_json::json;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

const STEPS: usize = 200;
const DISPATCHES_IN_A_STEP: usize = 500;
const KERNELS: usize = 100;

/// The sets `default` and `roofline` and more, so that every metric has work to do.
const COUNTERS: &str = "GRBM_GUI_ACTIVE GRBM_COUNT SQ_WAVES SQ_WAVE_CYCLES SQ_BUSY_CYCLES SQ_ACTIVE_INST_VALU \
    SQ_THREAD_CYCLES_VALU SQ_VALU_MFMA_BUSY_CYCLES SQ_INSTS_VALU SQ_INSTS_SALU SQ_INSTS_SMEM SQ_INSTS_VMEM \
    SQ_INSTS_VMEM_RD SQ_INSTS_VMEM_WR SQ_INSTS_FLAT SQ_INSTS_LDS SQ_INSTS_BRANCH SQ_INSTS_MFMA SQ_WAIT_INST_ANY \
    SQ_LDS_BANK_CONFLICT SQ_LDS_IDX_ACTIVE TCC_HIT_sum TCC_MISS_sum TCC_REQ_sum TCC_READ_sum TCC_WRITE_sum \
    TCC_EA0_RDREQ_sum TCC_EA0_WRREQ_sum FETCH_SIZE WRITE_SIZE TCP_TOTAL_CACHE_ACCESSES_sum TCP_TCC_READ_REQ_sum \
    TCP_TCC_WRITE_REQ_sum SQ_INSTS_VALU_ADD_F16 SQ_INSTS_VALU_MUL_F16 SQ_INSTS_VALU_FMA_F16 SQ_INSTS_VALU_TRANS_F16 \
    SQ_INSTS_VALU_ADD_F32 SQ_INSTS_VALU_MUL_F32 SQ_INSTS_VALU_FMA_F32 SQ_INSTS_VALU_TRANS_F32 SQ_INSTS_VALU_ADD_F64 \
    SQ_INSTS_VALU_MUL_F64 SQ_INSTS_VALU_FMA_F64 SQ_INSTS_VALU_TRANS_F64 SQ_INSTS_VALU_MFMA_MOPS_F16 \
    SQ_INSTS_VALU_MFMA_MOPS_BF16 SQ_INSTS_VALU_MFMA_MOPS_F32 SQ_INSTS_VALU_MFMA_MOPS_F64 SQ_INSTS_VALU_MFMA_MOPS_F8";

const CSV_COLUMNS: &str = "Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size Kernel_Id \
    Kernel_Name Workgroup_Size LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count Counter_Name \
    Counter_Value Start_Timestamp End_Timestamp";

/// Resolves to the milliseconds from a change of a control to the frame that shows it.
const TIME_CHANGE: &str = "((name, value) => new Promise((done) => {
    const [form, start] = [document.getElementById('filters'), performance.now()];
    form.elements[name].value = value;
    form.dispatchEvent(new Event('input'));
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
}))";

fn make_run(folder: &Path) -> PathBuf {
    let counters: Vec<_> = COUNTERS.split_whitespace().collect();
    assert_eq!(counters.len(), 50);
    let name = |index| {
        format!("void library::detail::kernel_{index}<float, 4, {}>(float*)", "library::Tile<128>, ".repeat(12))
    };
    let names: Vec<_> = (0..KERNELS).map(name).collect();
    let mut state = 1_u64;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % below
    };
    let mut run = Run::new(amd(), &counters);
    for _ in 0..STEPS {
        let mut value =
            |counter: &&str| random(100_000_000) as f64 / if counter.ends_with("SIZE") { 1024.0 } else { 1.0 };
        let values: Vec<Vec<f64>> =
            (0..DISPATCHES_IN_A_STEP).map(|_| counters.iter().map(&mut value).collect()).collect();
        let launch = |(index, values): (usize, _)| {
            (names[index % KERNELS].as_str(), 2000 + random(500_000), Vec::as_slice(values))
        };
        let launches: Vec<_> = values.iter().enumerate().map(launch).collect();
        run.range("step", |run| _ = run.segment(&launches));
    }
    run.save(folder)
}

/// The same number of values in rocprofv3's layout, with names of 60 characters.
fn make_csv(path: &Path) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, "{}", CSV_COLUMNS.replace(' ', ","))?;
    for id in 1..=STEPS * DISPATCHES_IN_A_STEP {
        let name = format!("void library::detail::kernel_{}<float, 4>(float const*, int)", id % KERNELS);
        let before = format!("{id},{id},\"Agent 2\",1,4321,4321,51200,16,\"{name}\",256,0,0,32,0,32");
        let after = format!("{},{}", 1_000_000_000_000_000 + 9000 * id, 1_000_000_000_005_000 + 9000 * id);
        for counter in COUNTERS.split_whitespace() {
            writeln!(out, "{before},\"{counter}\",{}.000000,{after}", id * 131)?;
        }
    }
    out.flush()
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    println!("{what}: {} ms", start.elapsed().as_millis());
    result
}

/// The CPU time of the page's main thread so far, which holds still on a busy machine. Only Chromium gives it.
fn main_thread_milliseconds(browser: &mut Browser) -> Option<f64> {
    browser.evaluate("navigator.userAgent").as_str().filter(|agent| agent.contains("Chrome"))?;
    browser.protocol.call("Performance.enable", json!({ "timeDomain": "threadTicks" }));
    let reply = browser.protocol.call("Performance.getMetrics", json!({}));
    let metric = reply["metrics"].as_array()?.iter().find(|metric| metric["name"] == "ThreadTime")?;
    Some(1e3 * metric["value"].as_f64()?)
}

fn main() -> io::Result<()> {
    let scratch = tempfile::tempdir()?;
    let kept = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    let folder = kept.map_or(Ok(scratch.path().to_owned()), std::path::absolute)?;
    fs::create_dir_all(&folder)?;
    let (files, page) = ([make_run(&folder)], folder.join("report.html"));

    let load = || Profile::from_result_files(&files).unwrap();
    timed("analyze, all kernels", || {
        analyze(&load(), None, &Request::default()).unwrap().write_tables(false, io::sink())
    })?;
    timed("report", || write_page(&load(), None, BufWriter::new(File::create(&page)?)))?;
    println!("page size: {} MB", fs::metadata(&page)?.len() / 1_000_000);

    let csv = scratch.path().join("counter_collection.csv");
    make_csv(&csv)?;
    timed(&format!("analyze, from {} MB of CSV", fs::metadata(&csv)?.len() / 1_000_000), || {
        analyze(&Profile::from_csv(&csv).unwrap(), None, &Request::default()).unwrap().write_tables(false, io::sink())
    })?;
    fs::remove_file(csv)?;

    let mut browser = Browser::start();
    timed("page, to its first frame", || {
        browser.open(&page);
        browser.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
    });
    let filters = [("kernel", "k"), ("kernel", "kernel_1"), ("kernel", ""), ("range", "step"), ("dispatch", "1-90000")];
    for (control, value) in filters.into_iter().chain([("dispatch", ""), ("unit", "per_wave"), ("unit", "per_cycle")]) {
        let before = main_thread_milliseconds(&mut browser);
        let time = browser.evaluate(&format!("{TIME_CHANGE}({control:?}, {value:?})"));
        let used = main_thread_milliseconds(&mut browser).zip(before).map(|(after, before)| after - before);
        let used = used.map(|used| format!(", main thread {used:.0} ms")).unwrap_or_default();
        println!("page, {control} set to {value:?}: {:.0} ms{used}", time.as_f64().unwrap());
    }
    Ok(())
}

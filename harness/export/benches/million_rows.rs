//! Exports a million counter rows in each format, and prints the CPU time and the peak memory.
//!
//! `cargo bench -p rangereplay-export -- [MILLIONS]`

use nix::sys::resource::{UsageWho, getrusage};
use nix::time::{ClockId, clock_gettime};
use rangereplay_engine::clock::Interval;
use rangereplay_engine::counting::{Column, Counter, Dimension, Schedule};
use rangereplay_engine::gpu::AgentInfo;
use rangereplay_engine::results::*;
use rangereplay_engine::settings::{CacheControl, Per, ReplayMode};
use rangereplay_export::{Destination, Format, Outline, export};
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;
use std::time::Duration;

const DISPATCHES_IN_A_RANGE: u32 = 1000;
const COUNTERS: u32 = 10;
const GROUPS: u32 = 2;

fn main() -> Result<(), Box<dyn Error>> {
    let millions = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1);
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("bench.rrp");
    write_results(&file, millions * 1_000_000 / u64::from(DISPATCHES_IN_A_RANGE * COUNTERS))?;
    let cpu_time = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
    for (name, format) in Format::NAMES {
        let output = tempfile::tempdir()?;
        let mut destination = Destination::new(None, Some("bench".parse()?), None);
        destination.directory = output.path().into();
        let started = cpu_time()?;
        let outline = Outline::read(&file)?;
        export(&outline, &destination.prefixes(&[&outline.process])[0], &[format])?;
        let (time, peak) = (cpu_time()? - started, getrusage(UsageWho::RUSAGE_SELF)?.max_rss() >> 10);
        let bytes: u64 = fs::read_dir(&output)?.flatten().flat_map(|file| file.metadata()).map(|it| it.len()).sum();
        println!("{name:8} {:6.2} s {:6} MiB written, peak memory so far {peak} MiB", time.as_secs_f64(), bytes >> 20);
    }
    Ok(())
}

/// Half of the counters are counts with four samples, and half are ratios.
fn write_results(path: &Path, ranges: u64) -> io::Result<()> {
    let column = |id| {
        let dimensions = if id % 2 == 0 { vec![Dimension { name: "INSTANCE".into(), extent: 4 }] } else { Vec::new() };
        let counter = Counter { id, name: format!("SQ_INSTS_KIND_{id}"), dimensions, ..Counter::default() };
        Column { counter, group: id * GROUPS / COUNTERS, passes: vec![id * GROUPS / COUNTERS] }
    };
    let schedule = Schedule { columns: (0..COUNTERS).map(column).collect(), passes: GROUPS };
    let mut file = Encoder::new(BufWriter::new(File::create(path)?))?;
    file.write(&Record::Process(Process {
        host: "node".into(),
        pid: 123_456,
        parent_pid: 1,
        rank: None,
        command: Vec::new(),
        started: 0,
        counting: true,
        mode: ReplayMode::Range,
        per: Per::Dispatch,
        cache: CacheControl::Flush,
        compared: true,
    }))?;
    file.write(&Record::Agent(AgentInfo::default()))?;
    file.write(&Record::Schedule { agent: 0, schedule })?;
    let name = "void elementwise_kernel<4, Add<float>, Array<char*, 3>>(int, Add<float>, Array<char*, 3>)".into();
    file.write(&Record::Kernel(KernelInfo { id: 1, name, ..KernelInfo::default() }))?;
    for id in 1..=ranges {
        let time = id * 1_000_000_000_000;
        file.write(&Record::RangeBegin(RangeBegin { id, name: "step".into(), thread: 123_456, time }))?;
        file.write(&Record::Segment(segment(id, time).into()))?;
        file.write(&Record::RangeEnd { id, time: time + 1_000_000_000 })?;
    }
    file.write(&Record::End { time: 0 })?;
    file.flush()
}

fn segment(range: RangeId, start: u64) -> Segment {
    let count = u64::from(DISPATCHES_IN_A_RANGE);
    let slot = |index: u64| Interval { start: start + index * 9000, end: start + index * 9000 + 8000 };
    let dispatch = |row| DispatchRecord {
        id: range * count + row,
        kernel: 1,
        range,
        grid: [1 << 20, 1, 1],
        workgroup: [256, 1, 1],
        time: Some(slot(row)),
        ..DispatchRecord::default()
    };
    let pass = |pass| Pass { rows: (0..count).map(|row| slot(pass * count + row)).collect(), ..Pass::default() };
    let pairs = (1..=DISPATCHES_IN_A_RANGE * COUNTERS / 2).map(f64::from);
    Segment {
        ranges: vec![(range, count)],
        dispatches: (0..count).map(dispatch).collect(),
        passes: (0..GROUPS.into()).map(pass).collect(),
        values: pairs.flat_map(|n| [n * 977.0, n * 31.0, n, 0.0, n / 2999.0]).collect(),
        ..Segment::default()
    }
}

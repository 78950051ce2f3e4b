//! Made-up results for tests.

use rangereplay_engine::clock::Interval;
use rangereplay_engine::counting::{Column, Counter, Dimension, Schedule};
use rangereplay_engine::gpu::AgentInfo;
use rangereplay_engine::reason::{Cause, Reason};
use rangereplay_engine::results::*;
use rangereplay_engine::settings::{CacheControl, Per, ReplayMode};

/// All that a spreadsheet, a CSV reader, JSON or SQL could trip on.
pub const HOSTILE: &str = "=cmd|\"a\",'b'\n\\@$GUID é";

pub fn process() -> Process {
    Process {
        host: "node".into(),
        pid: 77,
        parent_pid: 1,
        rank: None,
        command: vec!["./app".into()],
        started: 100,
        counting: true,
        mode: ReplayMode::Range,
        per: Per::Dispatch,
        cache: CacheControl::Flush,
        compared: true,
    }
}

/// Range 1 has dispatches 1 and 2 in two groups, and dispatch 3 declined. Range 2 is empty.
/// Dispatch 4 is outside both. WAVES has two samples, and is in both groups.
pub fn records(process: Process) -> Vec<Record> {
    let dimensions = vec![Dimension { name: "DIMENSION_INSTANCE".into(), extent: 2 }];
    let waves = Counter { id: 9, name: "WAVES".into(), dimensions, ..Counter::default() };
    let ratio = Counter { id: 4, name: "RATIO".into(), expression: "A/B".into(), ..Counter::default() };
    let column = |counter: &Counter, group| Column { counter: counter.clone(), group, passes: vec![group] };
    let schedule = Schedule { columns: vec![column(&waves, 0), column(&waves, 1), column(&ratio, 1)], passes: 2 };
    let rows = if process.per == Per::Range { 1 } else { 2 };
    let values = [[1.0, 2.0, 1.0, 2.0, 0.5], [10.0, 20.0, 10.0, 20.0, f64::NAN]];
    let begin = |id, name: &str, time| Record::RangeBegin(RangeBegin { id, name: name.into(), thread: 78, time });
    let declined = Segment {
        declined: Some(Reason::new(Cause::Collective, "ncclAllReduce")),
        passes: Vec::new(),
        window: Interval::default(),
        ..segment(1, &[3], 400, &[])
    };
    vec![
        Record::Process(process),
        Record::Agent(AgentInfo {
            id: 2,
            architecture: "gfx942".into(),
            simulated: true,
            compute_units: 8,
            ..AgentInfo::default()
        }),
        Record::Schedule { agent: 2, schedule },
        Record::Kernel(KernelInfo { id: 5, agent: 2, name: HOSTILE.into(), ..KernelInfo::default() }),
        begin(1, HOSTILE, 200),
        Record::Segment(segment(1, &[1, 2], 300, &values[..rows]).into()),
        Record::Segment(declined.into()),
        Record::RangeEnd { id: 1, time: 500 },
        begin(2, "idle", 510),
        Record::RangeEnd { id: 2, time: 520 },
        Record::Segment(segment(UNMARKED, &[4], 600, &values[..1]).into()),
        Record::End { time: 700 },
    ]
}

fn segment(range: RangeId, ids: &[u64], start: u64, values: &[[f64; 5]]) -> Segment {
    let after = |offset, length| Interval { start: start + offset, end: start + offset + length };
    let dispatch = |(row, &id): (u64, &u64)| DispatchRecord {
        id,
        kernel: 5,
        range,
        queue: 1,
        thread: 78,
        grid: [128, 2, 1],
        workgroup: [64, 1, 1],
        time: (!values.is_empty()).then(|| after(20 + 5 * row, 4)),
        ..DispatchRecord::default()
    };
    let pass = |offset: u64| Pass {
        time: after(offset, 10),
        rows: (0..values.len() as u64).map(|row| after(offset + 5 * row, 4)).collect(),
        diverged_chunks: 0,
    };
    Segment {
        agent: 2,
        ranges: vec![(range, ids.len() as u64)],
        dispatches: (0..).zip(ids).map(dispatch).collect(),
        passes: vec![pass(20), pass(40)],
        values: values.concat(),
        live: after(0, 10),
        window: after(10, 50),
        ..Segment::default()
    }
}

pub fn encode(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes).unwrap();
    records.iter().for_each(|record| encoder.write(record).unwrap());
    encoder.flush().unwrap();
    bytes
}

//! A result file is read whole, or as far as it is sound, and never as something else.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rangereplay_engine::address::Span;
use rangereplay_engine::clock::Interval;
use rangereplay_engine::counting::{Column, Counter, Dimension, Schedule};
use rangereplay_engine::gpu::AgentInfo;
use rangereplay_engine::reason::{Cause, Reason};
use rangereplay_engine::results::*;
use rangereplay_engine::settings::{CacheControl, Per, ReplayMode};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Written by format 1 from [`records`]. It must stay readable, so it is never made again.
const FORMAT_1: &[u8] = include_bytes!("fixtures/format-1.rrp");

/// Every kind of record, with a different value in each field.
fn records() -> Vec<Record> {
    let interval = |start, end| Interval { start, end };
    let counter = Counter {
        id: 7,
        name: "SQ_WAVES".into(),
        description: "Waves.".into(),
        block: "SQ".into(),
        expression: "x".into(),
        dimensions: vec![Dimension { name: "SE".into(), extent: 2 }],
    };
    let dispatch = DispatchRecord {
        id: 11,
        kernel: 3,
        range: 1,
        queue: 12,
        thread: 13,
        grid: [1 << 33, 14, 15],
        workgroup: [64, 2, 1],
        shared_bytes: 16,
        scratch_bytes: 17,
        time: Some(interval(18, 19)),
    };
    let allocation =
        DivergedAllocation { span: Span::new(1 << 40, 4096), origin: "hipMalloc".into(), offsets: vec![(8, 12)] };
    let replayed = Segment {
        agent: 2,
        ranges: vec![(1, 1)],
        dispatches: vec![dispatch.clone()],
        declined: None,
        passes: vec![Pass { time: interval(20, 21), rows: vec![interval(22, 23)], diverged_chunks: 24 }],
        values: vec![1.5, 1e18],
        divergence: Some(Divergence {
            kind: DivergenceKind::MissedState,
            pass: 25,
            allocation_count: 26,
            bytes: 27,
            allocations: vec![allocation],
            dispatch: Some(11),
        }),
        live: interval(28, 29),
        window: interval(30, 31),
        cost: Cost {
            tier: Tier::Disk,
            flushed: true,
            snapshot_bytes: 32,
            written_bytes: 33,
            saved_bytes: 34,
            hashed_bytes: 35,
            restored_bytes: 36,
            drain_time: 37,
            save_time: 38,
            restore_time: 39,
            verify_time: 40,
            pass_time: 41,
        },
    };
    let declined = Some(Reason::new(Cause::StreamCapture, "détail"));
    let resources = KernelResources {
        vector_registers: 42,
        accumulator_registers: 43,
        scalar_registers: 44,
        static_shared_bytes: 45,
        argument_bytes: 46,
    };
    vec![
        Record::Process(Process {
            host: "node".into(),
            pid: 100,
            parent_pid: 99,
            rank: Some(4),
            command: vec!["./app".into(), "a b".into()],
            started: 5,
            counting: true,
            mode: ReplayMode::Kernel,
            per: Per::Dispatch,
            cache: CacheControl::Keep,
            compared: false,
        }),
        Record::Agent(AgentInfo {
            id: 2,
            vendor: "AMD".into(),
            architecture: "gfx942".into(),
            product: "a GPU".into(),
            uuid: "u".into(),
            simulated: true,
            compute_units: 8,
            wave_size: 64,
            max_waves_per_unit: 32,
            clock_mhz: 2100,
            memory_bytes: 1 << 32,
            memory_clock_mhz: 1300,
            memory_bus_bits: 8192,
            cache_bytes: 1 << 18,
            properties: vec![("Num_Xcc".into(), 1)],
        }),
        Record::Schedule {
            agent: 2,
            schedule: Schedule { columns: vec![Column { counter, group: 1, passes: vec![0, 2] }], passes: 3 },
        },
        Record::Kernel(KernelInfo { id: 3, agent: 2, symbol: "_Z1fv".into(), name: "f()".into(), resources }),
        Record::RangeSeen("warm-up".into()),
        Record::RangeBegin(RangeBegin { id: 1, name: "step".into(), thread: 13, time: 6 }),
        Record::Split { agent: 2, ranges: vec![1], reason: Reason::new(Cause::HostCallback, "hipLaunchHostFunc") },
        Record::Progress { agent: 2, dispatches: 1, pass: 2, passes: 3 },
        Record::Segment(Box::new(replayed)),
        Record::Segment(Box::new(Segment { agent: 2, dispatches: vec![dispatch], declined, ..Segment::default() })),
        Record::RangeEnd { id: 1, time: 50 },
        Record::Problem("none".into()),
        Record::End { time: 51 },
    ]
}

fn encode(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes).unwrap();
    records.iter().for_each(|record| encoder.write(record).unwrap());
    bytes
}

/// The records, and whether the file counts as complete.
fn read(bytes: &[u8]) -> Result<(Vec<Record>, bool), ReadError> {
    let mut reader = Reader::new(bytes);
    let records = reader.by_ref().collect::<Result<_, _>>()?;
    Ok((records, reader.is_complete()))
}

#[test]
fn format_1_opens_whole() {
    assert_eq!(read(FORMAT_1).unwrap(), (records(), true));
}

#[test]
fn a_file_cut_at_any_byte_is_incomplete_and_never_wrong() {
    let (all, bytes) = (records(), encode(&records()));
    for length in 0..bytes.len() {
        let (found, complete) = read(&bytes[..length]).unwrap();
        assert!(!complete && all.starts_with(&found), "cut at {length}");
        assert!(encode(&all[..=found.len()]).len() > length, "a whole record was lost at {length}");
    }
}

#[test]
fn a_flipped_bit_ends_the_file_there() {
    let all = records();
    for bit in 0..FORMAT_1.len() * 8 {
        let mut bytes = FORMAT_1.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        match read(&bytes) {
            Ok((found, complete)) => assert!(!complete && all.starts_with(&found), "bit {bit}"),
            Err(_) => assert!(bit < 12 * 8, "bit {bit}"),
        }
    }
}

#[test]
fn a_newer_format_and_another_file_are_named() {
    assert!(matches!(read(&[&MAGIC[..], &2u32.to_le_bytes()].concat()), Err(ReadError::Newer(2))));
    assert!(matches!(read(b"Correlation_Id,Dispatch_Id"), Err(ReadError::NotResults)));
}

#[test]
fn records_after_an_end_make_the_file_incomplete_again() {
    let mut after_a_failed_exec = records();
    after_a_failed_exec.push(Record::RangeSeen("later".into()));
    assert_eq!(read(&encode(&after_a_failed_exec)).unwrap(), (after_a_failed_exec, false));
}

fn fuzzing() -> Config {
    let cases = std::env::var("PROPTEST_CASES").ok().and_then(|cases| cases.parse().ok()).unwrap_or(3000);
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(fuzzing())]

    /// The checksums are made right again, so that the damage reaches the decoder.
    #[test]
    fn damage_behind_a_valid_checksum_never_gives_an_unusable_segment(
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>(), any::<u8>()), 1..6),
    ) {
        let mut payloads: Vec<_> = records().iter().map(|record| postcard::to_stdvec(record).unwrap()).collect();
        for (record, place, byte) in edits {
            let payload: &mut Vec<u8> = record.get_mut(&mut payloads);
            *place.get_mut(payload) = byte;
        }
        let mut bytes = encode(&[]);
        for payload in payloads {
            let checksum = xxh3_64_with_seed(&payload, bytes.len() as u64);
            bytes.extend([&u32::try_from(payload.len()).unwrap().to_le_bytes()[..], &checksum.to_le_bytes(), &payload].concat());
        }
        let mut width = 0;
        for record in read(&bytes).unwrap().0 {
            match record {
                Record::Schedule { schedule, .. } => width = schedule.width(),
                Record::Segment(segment) => {
                    prop_assert!(segment.values.is_empty() || segment.values.len().is_multiple_of(width));
                    Tally::default().add(&segment, u64::MAX);
                }
                _ => {}
            }
        }
    }
}

//! The file format: its fixture, and its reader against damaged and hostile files.

use super::format::{
    Action, Blob, Contents, Dispatch, Entry, Kernel, Module, Page, Region, Segment, Step, Target, Writes,
};
use super::reader::{ReadError, ReadResult, Reader};
use super::store::Store;
use super::{Placement, Variable};
use crate::address::{Address, Span};
use crate::operation::{Copy, Extent, Fill, Pitched};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use std::fs::File;
use std::io::{Seek, Write};

const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/capture-1.rrc");
const START: u64 = 0x7f00_0000_0000;

/// One of everything. Each document passes through `tamper`, and is then given a good checksum.
fn sample(change: impl FnOnce(&mut Segment), mut tamper: impl FnMut(&mut Vec<u8>)) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample");
    let store = Store::create(&path).unwrap();
    let mut document = |bytes: postcard::Result<Vec<u8>>| {
        let mut bytes = bytes.unwrap();
        tamper(&mut bytes);
        store.add(&bytes, false).unwrap()
    };
    let page: Page = vec![None, Some(Contents { digest: 7, piece: store.data(&[9; 1000]).unwrap()[0] })];
    let writes = document(postcard::to_stdvec::<Writes>(&vec![(0, Some(11)), (1, None)]));
    let extent = Extent::linear(4);
    let to = Pitched::packed(Address(START), extent);
    let dispatch = Dispatch {
        id: Some(3),
        kernel: 0,
        grid: [64, 2, 1],
        workgroup: [32, 1, 1],
        dynamic_shared_bytes: 128,
        scratch_bytes: 16,
        arguments: START.to_le_bytes().into(),
        portable: vec![1, 2],
    };
    let actions = [
        Action::Dispatch(dispatch),
        Action::Fill(Fill { to, extent, value: 5, value_bytes: 4 }),
        Action::Copy(Copy::linear(Address(START), Address(START + 8), 4)),
        Action::Upload { to, extent, rows: store.data(b"rows").unwrap() },
    ];
    let variables = vec![Variable { name: "total".into(), span: Span::new(4200, 4) }];
    let placement = Placement { extent: Some(Span::new(4096, 512)), variables };
    let mut segment = Segment {
        range: Some("step".into()),
        regions: vec![Region { span: Span::new(START, 65536 + 1000), origin: "hipMalloc".into() }],
        pages: vec![document(postcard::to_stdvec(&page))],
        modules: vec![Module { image: store.data(b"code").unwrap(), placement }],
        kernels: vec![Kernel { module: 0, symbol: "scale".into() }],
        steps: actions.map(|action| Step { queue: 1, fenced: true, action, writes }).into(),
    };
    change(&mut segment);
    let target = Target { agent: 1, vendor: "AMD".into(), architecture: "gfx942".into(), simulated: true };
    let mut entry =
        Entry { previous: None, target, dispatches: vec![3], segment: document(postcard::to_stdvec(&segment)) };
    entry.previous = Some(document(postcard::to_stdvec(&entry)));
    store.commit(document(postcard::to_stdvec(&entry))).unwrap();
    std::fs::read(path).unwrap()
}

/// All that a run reads, less where it lies in the file.
fn read_all(bytes: &[u8]) -> ReadResult<Vec<String>> {
    let mut file: File = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    let (reader, mut found) = (Reader::new(file)?, Vec::new());
    for entry in reader.entries()? {
        let mut segment = reader.segment(&entry)?;
        let chunks = segment.chunk_count();
        for number in 0..segment.pages.len() {
            for contents in reader.page(&segment, number, chunks)?.into_iter().flatten() {
                found.push(format!("{} {:?}", contents.digest, reader.piece(contents.piece)?));
            }
        }
        for module in &mut segment.modules {
            found.push(format!("{:?}", reader.data(&std::mem::take(&mut module.image))?));
        }
        for step in &mut segment.steps {
            found.push(format!("{:?}", reader.writes(std::mem::take(&mut step.writes), chunks)?));
            if let Action::Upload { rows, .. } = &mut step.action {
                found.push(format!("{:?}", reader.data(&std::mem::take(rows))?));
            }
        }
        segment.pages.clear();
        found.push(format!("{:?} {:?} {segment:?}", entry.target, entry.dispatches));
    }
    Ok(found)
}

#[test]
fn format_1_still_reads_as_it_was_written() {
    let found = read_all(FIXTURE).unwrap();
    assert_eq!(found, read_all(&sample(|_| {}, |_| {})).unwrap());
    assert_eq!((found.len(), &found[0]), (16, &format!("7 {:?}", [9; 1000])));
}

#[test]
fn every_cut_and_every_changed_byte_is_refused() {
    for at in 0..FIXTURE.len() {
        assert!(matches!(read_all(&FIXTURE[..at]), Err(ReadError::Cut { .. })), "cut at {at}");
        let changed = [&FIXTURE[..at], &[!FIXTURE[at]], &FIXTURE[at + 1..]].concat();
        match (at, read_all(&changed)) {
            (..8, Err(ReadError::NotCapture))
            | (8..12, Err(ReadError::Newer(_)))
            | (12.., Err(ReadError::Altered(_))) => {}
            (_, other) => panic!("byte {at}: {other:?}"),
        }
    }
}

#[test]
fn claimed_sizes_are_refused_before_anything_is_allocated() {
    let claims: [fn(&mut Segment); 7] = [
        |segment| segment.regions[0].span.bytes = 1 << 39,
        |segment| segment.regions[0].span.bytes = u64::MAX,
        |segment| segment.pages[0].bytes = u32::MAX,
        |segment| segment.pages[0] = Blob { stored: u32::MAX, bytes: u32::MAX, ..segment.pages[0] },
        |segment| segment.modules[0].image[0].bytes = 1 << 30,
        |segment| segment.modules[0].image = vec![Blob { bytes: 65536, ..segment.modules[0].image[0] }; 40_000],
        |segment| {
            if let Action::Upload { extent, .. } = &mut segment.steps[3].action {
                extent.depth = 1 << 40;
            }
        },
    ];
    for (number, claim) in claims.into_iter().enumerate() {
        let outcome = read_all(&sample(claim, |_| {}));
        assert!(matches!(outcome, Err(ReadError::Malformed(_) | ReadError::Cut { .. })), "claim {number}: {outcome:?}");
    }
}

proptest! {
    // PROPTEST_CASES makes this a long fuzzing run.
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn documents_with_good_checksums_and_any_contents_are_read_or_refused(
        victim in 0..5_usize,
        edits in prop::collection::vec((any::<Index>(), 0..3_usize, prop_oneof![
            prop::collection::vec(any::<u8>(), 0..3),
            (1..10_usize).prop_map(|length| [vec![0xff; length], vec![1]].concat()),
        ]), 1..4),
    ) {
        let mut number = 0;
        let file = sample(|_| {}, |document| {
            for (place, removed, inserted) in edits.iter().filter(|_| number == victim) {
                let start = place.index(document.len() + 1);
                document.splice(start..document.len().min(start + removed), inserted.iter().copied());
            }
            number += 1;
        });
        prop_assert!(!matches!(read_all(&file), Err(ReadError::Io(_) | ReadError::NotCapture | ReadError::Newer(_))));
    }
}

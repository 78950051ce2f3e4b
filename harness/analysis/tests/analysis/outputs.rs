//! Tables, CSV and JSON.

use crate::made_up::{Run, amd, profile};
use crate::{everything, tables};
use rangereplay_analysis::{By, Profile, Request, analyze};

const HOSTILE: &str = "=cmd|\"x\",\x1b[2J\n";

fn run() -> Profile {
    let mut run = Run::new(amd(), &["TCC_HIT", "TCC_MISS"]);
    run.segment(&[(HOSTILE, 3000, &[3.0, 1.0]), ("idle", 600, &[0.0, 0.0]), ("idle", 400, &[0.0, 0.0])]);
    profile(&[run])
}

#[test]
fn tables_explain_each_gap_and_cannot_drive_the_terminal() {
    let text = tables(&everything(&run()));
    let words = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for expected in [
        "Dispatches: 3. GPU time: 4.00 µs.",
        "1 =cmd|\"x\",\\u{1b}[2J 1 3.00 µs 75.0% 3.00 µs\n 2 idle 2 1.00 µs 25.0% 500 ns",
        "# L2 hit\n 1 75.0%\n 2 N/A[1]",
        "[1] its denominator, TCC_HIT + TCC_MISS, is 0",
        "Occupancy: N/A, as SQ_WAVE_CYCLES was not collected",
        "DRAM 1.00 TB/s, FP64 12.8 TFLOP/s",
    ] {
        assert!(words.contains(expected), "{expected} is not in {text}");
    }
    assert!(!text.contains('\x1b'));
}

#[test]
fn csv_has_exact_values_and_no_formulas() {
    let mut text = Vec::new();
    everything(&run()).write_csv(&mut text).unwrap();
    let rows: Vec<_> = csv::Reader::from_reader(&text[..]).into_records().map(Result::unwrap).collect();
    let l2: Vec<_> = rows.iter().filter(|row| &row[5] == "l2_hit").map(|row| (&row[0], &row[7], &row[12])).collect();
    assert_eq!(l2, [(&*format!("'{HOSTILE}"), "75", ""), ("idle", "", "its denominator, TCC_HIT + TCC_MISS, is 0")]);
}

#[test]
fn json_gives_the_top_dispatches() {
    let mut text = Vec::new();
    let request = Request { by: By::Dispatch, top: Some(2), ..Request::default() };
    analyze(&run(), None, &request).unwrap().write_json(&mut text).unwrap();
    assert!(text.starts_with(b"{\n  \"version\": 1,"));
    let json: serde_json::Value = serde_json::from_slice(&text).unwrap();
    let groups = json["groups"].as_array().unwrap();
    assert_eq!((groups.len(), &json["group_count"], &groups[0]["name"]), (2, &3.into(), &HOSTILE.into()));
    assert_eq!((&groups[1]["dispatch"]["id"], &groups[1]["share"]), (&2.into(), &15.0.into()));
    assert!(groups[1]["figures"]["l2_hit"]["value"].is_null());
}

//! The report: one HTML file that holds the run's columns, the bound formulas and its own code.

mod columns;

use crate::analysis::warnings;
use crate::formula::{NormalUnit, catalogue, rules};
use crate::profile::{Launch, Profile, Range, Row, Sheet};
use columns::Columns;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};
use std::io::{self, Write};

macro_rules! assets {
    ($($name:literal),*) => { concat!($(include_str!(concat!("../../page/", $name))),*) };
}

/// `@@name@@` marks where each part goes.
const SKELETON: &str = assets!("index.html");
const STYLE: &str = assets!("theme.css", "layout.css");
const SCRIPT: &str = assets!(
    "columns.js",
    "spelling.js",
    "filter.js",
    "figures.js",
    "analysis.js",
    "views/elements.js",
    "views/table.js",
    "views/summary.js",
    "views/kernels.js",
    "views/detail.js",
    "views/dimensions.js",
    "views/roofline.js",
    "views/timeline.js",
    "views/trust.js",
    "app.js"
);

/// The most samples of counters with dimensions that a page carries. Totals are never left out.
const SAMPLE_LIMIT: usize = 2_000_000;

#[derive(Serialize)]
struct Data<'a> {
    run: Described<'a>,
    baseline: Option<Described<'a>>,
    warnings: Vec<String>,
    rules: Value,
}

#[derive(Serialize)]
struct Described<'a> {
    /// These grow with the run, and as a [`Value`] each would take kilobytes.
    ranges: Vec<Judged<'a>>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Serialize)]
struct Judged<'a> {
    #[serde(flatten)]
    range: &'a Range,
    memory: &'static str,
    doubtful: bool,
}

/// Writes the page for a run, and for its baseline if it has one.
pub fn write_page(profile: &Profile, baseline: Option<&Profile>, mut out: impl Write) -> io::Result<()> {
    let mut columns = Columns::default();
    let data = Data {
        run: describe(profile, SAMPLE_LIMIT, &mut columns),
        baseline: baseline.map(|baseline| describe(baseline, 0, &mut columns)),
        warnings: warnings(profile, baseline),
        rules: json!(rules()),
    };
    // With no `<`, nothing in a name can end the element or open a comment.
    let data = serde_json::to_string(&data)?.replace('<', "\\u003c");
    for (index, piece) in SKELETON.split("@@").enumerate() {
        let text = match piece {
            _ if index % 2 == 0 => piece,
            "style" => STYLE,
            "data" => &data,
            "columns" => &columns.html,
            _ => SCRIPT,
        };
        out.write_all(text.as_bytes())?;
    }
    out.flush()
}

fn describe<'a>(profile: &'a Profile, sample_limit: usize, columns: &mut Columns) -> Described<'a> {
    let mut of_rows = |field: fn(&Row) -> f64| columns.pack(&profile.rows.iter().map(field).collect::<Vec<_>>());
    let rows = json!({
        "sheet": of_rows(|row| row.sheet as f64),
        "place": of_rows(|row| row.place as f64),
        "kernel": of_rows(|row| row.kernel as f64),
        "range": of_rows(|row| row.range as f64),
        "launch": of_rows(|row| row.launch as f64),
        "declined": of_rows(|row| row.declined.map_or(f64::NAN, |reason| reason as f64)),
        "dispatch": of_rows(|row| row.dispatch as f64),
    });
    let share = sample_limit / profile.sheets.len().max(1);
    let sheets: Vec<_> = profile.sheets.iter().map(|sheet| describe_sheet(profile, sheet, share, columns)).collect();
    let measures = |unit| catalogue(profile, unit).into_values().collect::<Vec<_>>();
    let ranges =
        profile.ranges.iter().map(|range| Judged { range, memory: range.memory(), doubtful: range.doubtful() });
    let processes = profile.processes.iter().map(|process| json!({ "rank": process.rank, "label": process.label() }));
    let rest = json!({
        "title": profile.title,
        "notes": profile.notes,
        "gpus": profile.gpus,
        "processes": processes.collect::<Vec<_>>(),
        "places": profile.places,
        "kernels": profile.kernels,
        "launches": profile.launches.iter().map(Launch::describe).collect::<Vec<_>>(),
        "reasons": profile.reasons,
        "rows": rows,
        "sheets": sheets,
        "catalogues": IndexMap::from(NormalUnit::ALL.map(|unit| (unit.name(), measures(unit)))),
    });
    Described { ranges: ranges.collect(), rest }
}

fn describe_sheet(profile: &Profile, sheet: &Sheet, sample_limit: usize, columns: &mut Columns) -> Value {
    let sampled = sampled_rows(profile, sheet, sample_limit);
    let described = sheet.columns.iter().map(|column| {
        let width = column.heading.samples();
        let samples = (!column.samples.is_empty()).then(|| {
            let points = sampled.iter().flat_map(|row| row * width..(row + 1) * width);
            columns.pack(&points.map(|at| column.samples.get(at).copied().unwrap_or(f64::NAN)).collect::<Vec<_>>())
        });
        json!({ "dimensions": column.heading.dimensions, "totals": columns.pack(&column.totals), "samples": samples })
    });
    let described: Vec<_> = described.collect();
    let sampled = columns.pack(&sampled.iter().map(|row| (sheet.rows.start + row) as f64).collect::<Vec<_>>());
    json!({ "gpu": sheet.gpu, "start": sheet.rows.start, "end": sheet.rows.end, "columns": described, "sampled": sampled })
}

/// The rows of a sheet whose samples fit the limit: all of them, or the first of every kernel.
fn sampled_rows(profile: &Profile, sheet: &Sheet, limit: usize) -> Vec<usize> {
    let sampled = sheet.columns.iter().filter(|column| !column.samples.is_empty());
    let Some(room) = limit.checked_div(sampled.map(|column| column.heading.samples()).sum()) else { return Vec::new() };
    let mut launches = vec![0_usize; profile.kernels.len()];
    let nth_launch = |(index, row): (usize, &Row)| {
        launches[row.kernel] += 1;
        (launches[row.kernel], index)
    };
    let mut rows: Vec<_> = profile.rows[sheet.rows.clone()].iter().enumerate().map(nth_launch).collect();
    rows.sort_unstable();
    let mut kept: Vec<_> = rows.into_iter().take(room).map(|(_, index)| index).collect();
    kept.sort_unstable();
    kept
}

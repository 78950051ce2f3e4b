//! The figures of a selection. `page/analysis.js` is its twin, held equal by a test.

use crate::filter::Filter;
use crate::formula::{About, Catalogue, DURATION, Figure, NormalUnit, Verdict, catalogue, judge};
use crate::peaks::Gpu;
use crate::profile::{CALLS, Launch, Profile, Range};
use crate::spelling;
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The version of the JSON that an [`Analysis`] serialises to.
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum By {
    #[default]
    Kernel,
    Dispatch,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub filter: Filter,
    pub unit: NormalUnit,
    pub by: By,
    /// How many of the longest kernels or dispatches to give. `None` is all.
    pub top: Option<usize>,
    /// Counters whose samples are wanted, dimension by dimension.
    pub dimensions: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum AnalysisError {
    #[error("{0}")]
    NoMatch(String),
    #[error("`{name}` is not a counter with dimensions; the run has {known}")]
    NoDimensions { name: String, known: String },
}

#[derive(Debug, Serialize)]
pub struct Analysis {
    pub version: u32,
    pub title: String,
    pub baseline_title: Option<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    pub normal_unit: NormalUnit,
    pub by: By,
    /// Those that ran the selected dispatches, or all if none is selected.
    pub gpus: Vec<Gpu>,
    /// What the keys of each group's `figures` mean.
    pub measures: Vec<About>,
    pub overall: Group,
    /// The longest first.
    pub groups: Vec<Group>,
    /// How many there were before the top ones were taken.
    pub group_count: usize,
    pub places: Vec<PlaceTime>,
    pub ranges: Vec<LabelledRange>,
    pub dimensions: Vec<crate::dimensions::Breakdown>,
}

/// A kernel, a dispatch or the whole selection.
#[derive(Debug, Serialize)]
pub struct Group {
    pub name: String,
    pub short_name: String,
    /// Set if it is a single dispatch.
    pub dispatch: Option<Dispatch>,
    /// Whether any of it, or of its baseline, ran on a simulated agent.
    pub simulated: bool,
    pub calls: f64,
    /// Nanoseconds. The notes of the figure `duration` apply to it.
    pub time: Option<f64>,
    /// Its percentage of the selection's time.
    pub share: Option<f64>,
    /// How far the busiest process and agent is above the mean of those that ran it, in percent.
    pub imbalance: Option<f64>,
    pub verdict: Verdict,
    pub figures: IndexMap<String, Figure>,
    pub baseline: Option<Box<Group>>,
    /// The percentage by which a call takes longer than in the baseline.
    pub change: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Dispatch {
    pub id: u64,
    pub place: String,
    pub range: String,
    pub launch: Launch,
}

#[derive(Debug, Serialize)]
pub struct PlaceTime {
    pub label: String,
    pub calls: f64,
    pub time: Option<f64>,
    /// The percentage by which its time is above the mean.
    pub excess: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct LabelledRange {
    pub process_label: String,
    #[serde(flatten)]
    pub range: Range,
}

impl Group {
    pub fn value(&self, key: &str) -> Option<f64> {
        self.figures.get(key)?.value
    }
}

/// One run's selected rows.
struct View<'a> {
    profile: &'a Profile,
    catalogue: Catalogue,
    rows: Vec<usize>,
    total: Option<f64>,
}

impl<'a> View<'a> {
    fn new(profile: &'a Profile, unit: NormalUnit, rows: Vec<usize>) -> Self {
        let catalogue = catalogue(profile, unit);
        Self { total: catalogue[DURATION].figure(profile, &rows).total, profile, catalogue, rows }
    }

    fn time(&self, rows: &[usize]) -> Option<f64> {
        self.catalogue[DURATION].figure(self.profile, rows).total
    }

    fn calls(&self, rows: &[usize]) -> f64 {
        rows.iter().fold(0.0, |calls, &row| calls + self.profile.value(row, CALLS))
    }

    fn split(&self, rows: &[usize], key: impl Fn(usize) -> usize) -> BTreeMap<usize, Vec<usize>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        rows.iter().for_each(|&row| groups.entry(key(row)).or_default().push(row));
        groups
    }

    fn by_kernel(&self) -> IndexMap<&'a str, Vec<usize>> {
        let groups = self.split(&self.rows, |row| self.profile.rows[row].kernel);
        groups.into_iter().map(|(kernel, rows)| (self.profile.kernels[kernel].name.as_str(), rows)).collect()
    }

    fn places(&self, rows: &[usize]) -> Vec<PlaceTime> {
        let place = |(place, rows): (usize, Vec<usize>)| {
            let label = self.profile.places[place].label.clone();
            PlaceTime { label, calls: self.calls(&rows), time: self.time(&rows), excess: None }
        };
        let mut places: Vec<_> = self.split(rows, |row| self.profile.rows[row].place).into_iter().map(place).collect();
        let times: Vec<_> = places.iter().filter_map(|place| place.time).collect();
        let mean = times.iter().sum::<f64>() / times.len() as f64;
        if times.len() > 1 {
            places.iter_mut().for_each(|place| place.excess = percent_above(place.time, Some(mean)));
        }
        places
    }

    fn group(&self, name: &str, short_name: &str, rows: &[usize]) -> Group {
        let profile = self.profile;
        let figure = |(key, measure): (&String, &crate::formula::Measure)| (key.clone(), measure.figure(profile, rows));
        let figures: IndexMap<_, _> = self.catalogue.iter().map(figure).collect();
        let spell = |key: &str| match figures.get(key) {
            Some(Figure { value: Some(value), .. }) => spelling::number(*value, &self.catalogue[key].about.unit),
            figure => figure.map(|figure| figure.notes.join("; ")).unwrap_or_default(),
        };
        let simulated = rows.iter().any(|&row| profile.gpus[profile.sheets[profile.rows[row].sheet].gpu].simulated);
        let dispatch = |&row: &usize| {
            let row = profile.rows[row];
            let (place, range) = (profile.places[row.place].label.clone(), profile.ranges[row.range].name.clone());
            Dispatch { id: row.dispatch, place, range, launch: profile.launches[row.launch].clone() }
        };
        let time = figures[DURATION].total;
        Group {
            name: name.to_owned(),
            short_name: short_name.to_owned(),
            dispatch: rows.first().filter(|_| rows.len() == 1).map(dispatch),
            simulated,
            calls: self.calls(rows),
            time,
            share: time.zip(self.total).map(|(time, total)| 100.0 * time / total).filter(|share| share.is_finite()),
            imbalance: self.places(rows).iter().filter_map(|place| place.excess).reduce(f64::max),
            verdict: judge(simulated, |key| figures.get(key)?.value, spell),
            figures,
            baseline: None,
            change: None,
        }
    }

    fn short_name(&self, rows: &[usize]) -> Option<&'a str> {
        rows.first().map(|&row| self.profile.kernels[self.profile.rows[row].kernel].short.as_str())
    }
}

fn percent_above(value: Option<f64>, reference: Option<f64>) -> Option<f64> {
    Some(100.0 * (value? / reference? - 1.0)).filter(|percent| percent.is_finite())
}

/// A kernel or dispatch before its figures are worked out: its rows in the run and in the baseline.
struct Candidate<'a> {
    name: &'a str,
    rows: Vec<usize>,
    baseline_rows: Vec<usize>,
}

fn candidates<'a>(view: &View<'a>, baseline: Option<&View<'a>>, by: By) -> Vec<Candidate<'a>> {
    if by == By::Dispatch {
        let name = |row: usize| view.profile.kernels[view.profile.rows[row].kernel].name.as_str();
        return view
            .rows
            .iter()
            .map(|&row| Candidate { name: name(row), rows: vec![row], baseline_rows: vec![] })
            .collect();
    }
    let mut others = baseline.map(View::by_kernel).unwrap_or_default();
    let pair = |(name, rows)| Candidate { name, rows, baseline_rows: others.swap_remove(name).unwrap_or_default() };
    let mut all: Vec<_> = view.by_kernel().into_iter().map(pair).collect();
    others.sort_by(|_, a, _, b| a.cmp(b));
    all.extend(others.into_iter().map(|(name, baseline_rows)| Candidate { name, rows: vec![], baseline_rows }));
    all
}

pub fn analyze(profile: &Profile, baseline: Option<&Profile>, request: &Request) -> Result<Analysis, AnalysisError> {
    let runs: Vec<_> = [Some(profile), baseline].into_iter().flatten().collect();
    let selection = request.filter.select(profile, &runs);
    let view = View::new(profile, request.unit, selection.rows);
    let other = baseline.map(|baseline| View::new(baseline, request.unit, request.filter.select(baseline, &runs).rows));
    if view.rows.is_empty() && other.as_ref().is_none_or(|other| other.rows.is_empty()) && !profile.rows.is_empty() {
        return Err(AnalysisError::NoMatch(request.filter.explain_no_match(profile)));
    }

    let compared = |name: &str, short_name: &str, rows: &[usize], baseline_rows: &[usize]| {
        let mut group = view.group(name, short_name, rows);
        let before = other.as_ref().filter(|_| !baseline_rows.is_empty());
        group.baseline = before.map(|other| Box::new(other.group(name, short_name, baseline_rows)));
        group.simulated |= group.baseline.as_ref().is_some_and(|it| it.simulated);
        group.change = percent_above(group.value(DURATION), group.baseline.as_ref().and_then(|it| it.value(DURATION)));
        group
    };
    let ranked = candidates(&view, other.as_ref(), request.by).into_iter().map(|candidate| {
        let time = view.time(&candidate.rows).or_else(|| other.as_ref()?.time(&candidate.baseline_rows));
        (time.unwrap_or(-1.0), candidate)
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let groups = ranked.iter().take(request.top.unwrap_or(usize::MAX)).map(|(_, it)| {
        let short_name = view.short_name(&it.rows).or_else(|| other.as_ref()?.short_name(&it.baseline_rows));
        compared(it.name, short_name.unwrap_or_default(), &it.rows, &it.baseline_rows)
    });

    let used: BTreeSet<_> = view.rows.iter().map(|&row| profile.sheets[profile.rows[row].sheet].gpu).collect();
    let gpus = profile.gpus.iter().enumerate().filter(|(index, _)| used.is_empty() || used.contains(index));
    let ranges = profile.ranges.iter().zip(selection.ranges).filter(|(_, selected)| *selected);
    let labelled =
        |range: &Range| LabelledRange { process_label: profile.processes[range.process].label(), range: range.clone() };
    Ok(Analysis {
        version: VERSION,
        title: profile.title.clone(),
        baseline_title: baseline.map(|baseline| baseline.title.clone()),
        notes: profile.notes.clone(),
        warnings: warnings(profile, baseline),
        normal_unit: request.unit,
        by: request.by,
        gpus: gpus.map(|(_, gpu)| gpu.clone()).collect(),
        measures: view.catalogue.values().map(|measure| measure.about.clone()).collect(),
        overall: compared("All selected", "All selected", &view.rows, other.as_ref().map_or(&[], |other| &other.rows)),
        groups: groups.collect(),
        group_count: ranked.len(),
        places: view.places(&view.rows),
        ranges: ranges.map(|(range, _)| labelled(range)).collect(),
        dimensions: crate::dimensions::break_down(profile, &view.catalogue, &view.rows, &request.dimensions)?,
    })
}

/// What is doubtful about the run, its baseline, or comparing the two.
pub(crate) fn warnings(profile: &Profile, baseline: Option<&Profile>) -> Vec<String> {
    let mut warnings = profile.warnings.clone();
    if let Some(baseline) = baseline {
        warnings.extend(baseline.warnings.iter().map(|warning| format!("Baseline: {warning}")));
        let other_gpus = baseline.gpus.iter().filter(|gpu| profile.gpus.iter().all(|own| own.label != gpu.label));
        warnings.extend(other_gpus.map(|gpu| format!("The baseline ran on another GPU: {}.", gpu.label)));
    }
    warnings
}

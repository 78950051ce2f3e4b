//! A run in memory: one row for each dispatch, and its counters in columns.
//!
//! Rows are grouped into sheets. The rows of a sheet come from the same model of GPU and have the
//! same counters, so a formula is bound once for each sheet, not once for each row.

use crate::peaks::Gpu;
use rangereplay_engine::counting::Dimension;
use serde::Serialize;

#[derive(Debug)]
pub struct Profile {
    /// The profiled command, or the path that was opened if that is not known.
    pub title: String,
    /// How the run was collected and read.
    pub notes: Vec<String>,
    /// What makes the run incomplete or doubtful as a whole.
    pub warnings: Vec<String>,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) processes: Vec<Process>,
    pub(crate) places: Vec<Place>,
    pub(crate) kernels: Vec<Kernel>,
    /// Each process's ranges lie together, in the order that they began.
    pub(crate) ranges: Vec<Range>,
    pub(crate) launches: Vec<Launch>,
    /// Why rows have no counters.
    pub(crate) reasons: Vec<String>,
    pub(crate) sheets: Vec<Sheet>,
    pub(crate) rows: Vec<Row>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Process {
    pub pid: u32,
    pub rank: Option<u32>,
}

impl Process {
    pub fn label(&self) -> String {
        self.rank.map_or_else(|| format!("pid {}", self.pid), |rank| format!("rank {rank}"))
    }
}

/// One process's use of one agent: the unit between which imbalance is measured.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Place {
    pub process: usize,
    pub agent: u32,
    pub gpu: usize,
    pub label: String,
}

/// Kernels of one name are one kernel, whichever process or agent ran them.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Kernel {
    pub name: String,
    pub symbol: String,
    /// Unique in the run.
    pub short: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Range {
    pub process: usize,
    pub id: u64,
    pub name: String,
    /// The time of its closing marker, on a clock of its process. A range lies inside each earlier
    /// range that ends no sooner. `None` for one that neither holds nor lies in another.
    pub end: Option<f64>,
    pub status: String,
    pub dispatches: u64,
    pub segments: u64,
    pub passes: u64,
    pub reasons: Vec<String>,
    pub divergences: Vec<String>,
    /// Whether passes were compared with the live run.
    pub compared: bool,
    pub pass_times: Option<PassTimes>,
}

impl Range {
    /// What its passes left in memory, beside the live run.
    pub fn memory(&self) -> &'static str {
        match (self.divergences.is_empty(), self.compared && self.passes > 0) {
            (false, _) => "diverged",
            (true, true) => "identical",
            (true, false) => "not compared",
        }
    }

    /// Whether its numbers need a second look.
    pub fn doubtful(&self) -> bool {
        !self.divergences.is_empty() || !matches!(self.status.as_str(), "replayed" | "empty")
    }
}

/// How long the passes of a range's segments took, in nanoseconds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PassTimes {
    pub shortest: f64,
    pub longest: f64,
    /// The difference, as a percentage of the mean.
    pub spread: f64,
    /// Set if these are more than the dispatches' own times.
    pub note: Option<&'static str>,
}

impl PassTimes {
    pub(crate) fn new((shortest, longest, mean): (f64, f64, f64), note: Option<&'static str>) -> Self {
        Self { shortest, longest, spread: 100.0 * (longest - shortest) / mean, note }
    }
}

/// How a dispatch was launched. Few are distinct, so rows share them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Launch {
    /// In work-items.
    pub grid: [u64; 3],
    pub workgroup: [u32; 3],
    pub vector_registers: u32,
    pub scalar_registers: u32,
    pub shared_bytes: u32,
    pub scratch_bytes: u32,
}

impl Launch {
    pub(crate) fn workgroups(&self) -> f64 {
        let along = |(&items, size): (&u64, u32)| items.div_ceil(size.max(1).into()) as f64;
        self.grid.iter().zip(self.workgroup).map(along).product()
    }

    pub(crate) fn waves(&self, wave_size: u32) -> f64 {
        let items: f64 = self.workgroup.iter().map(|&size| f64::from(size)).product();
        self.workgroups() * (items / f64::from(wave_size)).ceil()
    }

    /// Empty if the grid is not known. What is 0 is left out.
    pub(crate) fn describe(&self) -> String {
        let extent = |sizes: [u64; 3]| {
            let used = sizes.iter().rposition(|&size| size > 1).unwrap_or(0);
            sizes[..=used].iter().map(u64::to_string).collect::<Vec<_>>().join("×")
        };
        let (grid, workgroup) = (extent(self.grid), extent(self.workgroup.map(u64::from)));
        let resources = [
            (self.vector_registers, "vector registers"),
            (self.scalar_registers, "scalar registers"),
            (self.shared_bytes, "B shared"),
            (self.scratch_bytes, "B scratch"),
        ];
        let used = resources.iter().filter(|it| it.0 > 0).map(|(amount, what)| format!(", {amount} {what}"));
        match self.grid[0] {
            0 => String::new(),
            _ => format!("{grid} work-items in groups of {workgroup}{}", used.collect::<String>()),
        }
    }
}

/// A dispatch, or with `--per range` a whole segment. Its fields index the tables of [`Profile`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Row {
    pub sheet: usize,
    pub place: usize,
    pub kernel: usize,
    /// The innermost one.
    pub range: usize,
    pub launch: usize,
    pub declined: Option<usize>,
    pub dispatch: u64,
}

#[derive(Debug)]
pub(crate) struct Sheet {
    pub gpu: usize,
    /// Its rows in [`Profile::rows`].
    pub rows: std::ops::Range<usize>,
    /// The [`FACTS`], then the counters.
    pub columns: Vec<Column>,
}

/// The columns that every sheet has, and why a row may lack each.
pub(crate) const FACTS: [(&str, &str); 6] = [
    ("calls", ""),
    ("recorded_time", "it was not timed"),
    ("workgroups", "its grid is not known"),
    ("launched_waves", "its grid or the size of a wave is not known"),
    ("pass_gap", "fewer than two passes timed it"),
    ("pass_mean", "fewer than two passes timed it"),
];

/// The place of `calls` among the [`FACTS`].
pub(crate) const CALLS: usize = 0;

#[derive(Debug, Default)]
pub(crate) struct Column {
    pub heading: Heading,
    /// One for each row: the sum of its samples, or their mean if they do not add. NaN if missing.
    pub totals: Vec<f64>,
    /// Each row's samples in turn. Empty if a row has only one.
    pub samples: Vec<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Heading {
    pub name: String,
    pub description: String,
    /// The counter group. A counter asked for in two groups has two columns.
    pub group: u32,
    /// The passes that it was read in; empty if not known.
    pub passes: Vec<u32>,
    /// False for a percentage or a rate, whose sum over dispatches means nothing.
    pub additive: bool,
    pub dimensions: Vec<Dimension>,
}

impl Heading {
    pub fn samples(&self) -> usize {
        self.dimensions.iter().fold(1, |count, dimension| count.saturating_mul(dimension.extent as usize))
    }
}

impl Profile {
    /// A row's value in a column of its own sheet.
    pub(crate) fn value(&self, row: usize, column: usize) -> f64 {
        let sheet = &self.sheets[self.rows[row].sheet];
        sheet.columns[column].totals[row - sheet.rows.start]
    }
}

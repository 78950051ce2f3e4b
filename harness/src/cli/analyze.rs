//! The arguments of `analyze` and `report`.

use super::options::choice;
use crate::analyze::{self, Format, Runs};
use crate::exit::Exit;
use anyhow::Result;
use clap::{Args, ValueHint};
use rangereplay_analysis::{By, Filter, Ids, NormalUnit, Request};
use std::path::PathBuf;
use std::process::ExitCode;

const TOP_IN_TABLES: usize = 10;

#[derive(Args)]
struct RunArguments {
    /// An output directory (its newest run is read), one run's folder, a result file, or rocprofv3's CSV output
    #[arg(value_name = "DIR", default_value = ".", value_hint = ValueHint::AnyPath)]
    results: PathBuf,
    /// Another run to compare with, kernel by kernel
    #[arg(long, value_name = "DIR", value_hint = ValueHint::AnyPath)]
    baseline: Option<PathBuf>,
}

#[derive(Args)]
pub struct Analyze {
    #[command(flatten)]
    runs: RunArguments,
    /// What amounts of work are divided by: per_kernel, per_wave, per_cycle or per_second
    #[arg(short = 'n', long, value_name = "UNIT", default_value = "per_kernel")]
    normal_unit: NormalUnit,
    /// A row for each kernel or for each dispatch
    #[arg(long, value_name = "WHAT", default_value = "kernel", ignore_case = true, value_parser = choice(&[("kernel", By::Kernel), ("dispatch", By::Dispatch)]))]
    by: By,
    /// How many of the longest to show; 0 is all [default: 10 in tables, all in CSV and JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Show every metric and counter of each row, as is done when there is only one
    #[arg(long)]
    detail: bool,
    /// Show a counter for each shader engine, cache channel or other instance. Repeatable
    #[arg(long, value_name = "COUNTER")]
    dimensions: Vec<String>,
    /// What to print
    #[arg(short = 'f', long, visible_alias = "output-format", default_value = "table", ignore_case = true, value_parser = choice(&[("table", Format::Table), ("csv", Format::Csv), ("json", Format::Json)]))]
    format: Format,
    #[command(flatten)]
    filter: FilterArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Filters (each is repeatable; an empty one selects everything)")]
struct FilterArguments {
    /// A kernel's exact name, or else part of a name or a regular expression, in any letter case
    #[arg(short, long, value_name = "NAME")]
    kernel: Vec<String>,
    /// The same for a range, or its id. Ranges inside it are selected too
    #[arg(long, value_name = "NAME")]
    range: Vec<String>,
    /// Dispatch ids, such as 3 or 1,10-20
    #[arg(long, value_name = "IDS")]
    dispatch: Vec<Ids>,
    /// Agent ids
    #[arg(long, value_name = "IDS")]
    agent: Vec<Ids>,
    /// Ranks
    #[arg(long, value_name = "IDS")]
    rank: Vec<Ids>,
}

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    runs: RunArguments,
    /// The page to write
    #[arg(short, long, value_name = "FILE.html", default_value = "rangereplay-report.html", value_hint = ValueHint::FilePath)]
    output: PathBuf,
}

impl RunArguments {
    fn open(&self) -> Result<Runs> {
        Runs::open(&self.results, self.baseline.as_deref())
    }
}

impl Analyze {
    pub fn run(self) -> Result<ExitCode> {
        if self.by == By::Dispatch && self.runs.baseline.is_some() {
            return Err(Exit::Usage.because("--baseline compares kernels; leave out --by dispatch"));
        }
        if self.format == Format::Csv && !self.dimensions.is_empty() {
            return Err(Exit::Usage.because("the CSV has no dimensions; use -f json or -f table"));
        }
        let filter = Filter {
            kernels: self.filter.kernel,
            ranges: self.filter.range,
            dispatches: self.filter.dispatch.into_iter().collect(),
            agents: self.filter.agent.into_iter().collect(),
            ranks: self.filter.rank.into_iter().collect(),
        };
        let top = self.top.or((self.format == Format::Table).then_some(TOP_IN_TABLES)).filter(|&top| top > 0);
        let request = Request { filter, unit: self.normal_unit, by: self.by, top, dimensions: self.dimensions };
        analyze::print(&self.runs.open()?, &request, self.format, self.detail)
    }
}

impl Report {
    pub fn run(self) -> Result<ExitCode> {
        analyze::report(&self.runs.open()?, &self.output)
    }
}

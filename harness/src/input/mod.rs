//! rocprofv3's input files, for `-i`: a list of jobs, each with counter groups and options.

mod node;
mod structured;
mod text;

use crate::console;
use crate::exit::Exit;
use anyhow::Result;
use encoding_rs::UTF_8;
use rangereplay_engine::filter::Iterations;
use rangereplay_export::{Format, Pattern};
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_BYTES: usize = 1 << 20;

/// Each is a further run of the program.
const MAX_RUNS: usize = 100;

/// Something that a file says, and the line that says it. Only the value counts in a comparison.
#[derive(Clone, Debug)]
pub struct Said<T> {
    pub value: T,
    pub line: u64,
}

impl<T: PartialEq> PartialEq for Said<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// What one run of the program collects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// Each has at least one name.
    pub groups: Vec<Vec<Said<String>>>,
    pub options: JobOptions,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobOptions {
    pub kernel_include_regex: Option<Said<String>>,
    pub kernel_exclude_regex: Option<Said<String>>,
    pub kernel_iteration_range: Option<Said<Iterations>>,
    pub truncate_kernels: bool,
    pub mangled_kernels: bool,
    pub output_directory: Option<Said<Pattern>>,
    pub output_file: Option<Said<Pattern>>,
    pub output_format: Option<Said<Vec<Format>>>,
    pub extra_counters: Option<Said<PathBuf>>,
}

/// Why a file is refused, or a line of it ignored.
#[derive(Debug, PartialEq, Eq)]
struct Fault {
    line: Option<u64>,
    cause: String,
}

impl Fault {
    fn of_file(cause: impl Display) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    fn on(line: u64, cause: impl Display) -> Self {
        Self { line: Some(line), cause: cause.to_string() }
    }

    fn message(&self, file: &Path) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {}", file.display(), self.cause)
    }
}

/// A usage error about a line of an input file.
pub fn refuse(file: &Path, line: u64, cause: impl Display) -> anyhow::Error {
    Exit::Usage.because(Fault::on(line, cause).message(file))
}

/// The counter names of an input file, so that an unknown one can be pointed at.
#[derive(Clone, Debug)]
pub struct Mentions {
    pub file: PathBuf,
    pub names: Vec<Said<String>>,
}

impl Mentions {
    pub fn refuse(&self, name: &str, cause: impl Display) -> anyhow::Error {
        match self.names.iter().find(|said| said.value == name) {
            Some(said) => refuse(&self.file, said.line, cause),
            None => Exit::Usage.because(cause.to_string()),
        }
    }
}

/// One job for each run of the program: those that differ only in their counters become one.
pub fn read(file: &Path) -> Result<Vec<Job>> {
    read_jobs(file).and_then(combine).map_err(|fault| Exit::Usage.because(fault.message(file)))
}

fn read_jobs(file: &Path) -> Result<Vec<Job>, Fault> {
    match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("txt") => text::parse(&contents(file)?, |fault| console::say(fault.message(file))).map(|job| vec![job]),
        Some("yaml" | "yml" | "json") => structured::parse(&contents(file)?),
        _ => Err(Fault::of_file("an input file's name ends in .txt, .yaml, .yml or .json")),
    }
}

fn contents(file: &Path) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(Fault::of_file)?;
    if bytes.len() > MAX_BYTES {
        return Err(Fault::of_file(format_args!("an input file may have {}", console::bytes(MAX_BYTES as u64))));
    }
    match UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(Fault::of_file("it is not Unicode text; save it as UTF-8")),
    }
}

fn combine(jobs: Vec<Job>) -> Result<Vec<Job>, Fault> {
    let mut runs: Vec<Job> = Vec::new();
    for job in jobs {
        match runs.iter_mut().find(|run| run.options == job.options) {
            Some(run) => run.groups.extend(job.groups),
            None => runs.push(job),
        }
        if runs.len() > MAX_RUNS {
            return Err(Fault::of_file(format_args!("its jobs need more than {MAX_RUNS} runs of the program")));
        }
    }
    Ok(runs)
}

/// The items of a list, however it was separated.
fn words(text: &str, line: u64) -> impl Iterator<Item = Said<String>> {
    let words = text.split(|c: char| c.is_whitespace() || c == ',' || c == ';').filter(|word| !word.is_empty());
    words.map(move |word| Said { value: word.into(), line })
}

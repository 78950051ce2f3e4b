//! One running case: its folder, its programs and its commands.

use super::{Invocation, Range, Vendor, compile::compile, machine, table};
use std::cell::Cell;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Case {
    pub vendor: Vendor,
    /// Empty at the start. Commands run in it, and the Nth leaves its output in `N/`.
    pub folder: PathBuf,
    commands: Cell<u32>,
}

impl Case {
    pub(super) fn new(folder: PathBuf) -> Self {
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        fs::create_dir_all(&folder).unwrap();
        Self { vendor: machine().vendor, folder, commands: Cell::new(0) }
    }

    /// `tests/programs/NAME.hip`, compiled.
    #[track_caller]
    pub fn program(&self, name: &str) -> String {
        self.build(&format!("programs/{name}.hip"), &[])
    }

    /// A source under `tests/`, compiled with more flags, such as `-shared` and `-fPIC`.
    #[track_caller]
    pub fn build(&self, source: &str, flags: &[&str]) -> String {
        compile(Path::new(&self.source(source)), flags).to_str().unwrap().into()
    }

    /// The full path of a file under `tests/`.
    pub fn source(&self, path: &str) -> String {
        machine().root.join("tests").join(path).to_str().unwrap().into()
    }

    /// `rangereplay profile` with the first two of the vendor's counter groups, writing CSV.
    pub fn profile(&self) -> Invocation<'_> {
        self.rangereplay("profile").groups(2).csv()
    }

    /// `rangereplay verify`, writing CSV.
    pub fn verify(&self) -> Invocation<'_> {
        self.rangereplay("verify").csv()
    }

    /// `rangereplay exec`, which replays nothing unless the program asks.
    pub fn exec(&self) -> Invocation<'_> {
        self.rangereplay("exec")
    }

    /// A subcommand with no options but the one that chooses the GPU.
    pub fn rangereplay(&self, subcommand: &str) -> Invocation<'_> {
        let invocation = self.command(machine().command().to_str().unwrap()).args(&[subcommand]);
        if self.vendor == Vendor::Amd { invocation.softgpu("8") } else { invocation }
    }

    /// Any other command, with the same time limit and logs.
    pub fn command(&self, program: &str) -> Invocation<'_> {
        Invocation::new(self, program)
    }

    pub(super) fn next_folder(&self) -> PathBuf {
        self.commands.set(self.commands.get() + 1);
        self.last_folder()
    }

    fn last_folder(&self) -> PathBuf {
        self.folder.join(self.commands.get().to_string())
    }

    /// The last command and the end of what it wrote, in a few lines.
    pub(super) fn diagnosis(&self) -> String {
        let folder = self.last_folder();
        let mut text = String::new();
        for (name, most) in [("command", 1), ("status", 1), ("stdout", 3), ("stderr", 10)] {
            let content = fs::read(folder.join(name)).unwrap_or_default();
            let mut content = String::from_utf8_lossy(&content).into_owned();
            for long in [&*folder, &*machine().cache, machine().command().parent().unwrap()] {
                content = content.replace(long.to_str().unwrap(), "…");
            }
            let lines: Vec<_> = content.lines().filter(|line| line.chars().any(char::is_alphanumeric)).collect();
            for line in &lines[lines.len().saturating_sub(most)..] {
                writeln!(text, "  {name}: {line:.300}").unwrap();
            }
        }
        let rows = table::find(&folder, "ranges.csv").into_iter().filter_map(|file| table::read(&file).ok());
        let mut ranges: Vec<_> = rows.flatten().map(Range).collect();
        ranges.sort_by_key(|range| range.status() == "replayed" && range.divergence() == 0);
        for range in ranges.iter().take(3) {
            writeln!(text, "  {:.400}", range.brief()).unwrap();
        }
        text + &format!("  logs: {}", folder.display())
    }
}

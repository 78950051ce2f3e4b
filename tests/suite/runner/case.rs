//! One running case: its folder, its programs and its commands.

use super::{Invocation, Vendor, compile::compile, machine, table};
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
        let files = [("command", 1), ("status", 1), ("stdout", 4), ("stderr", 12)]
            .map(|(name, lines)| (folder.join(name), lines));
        let ranges = table::find(&folder, "ranges.csv").into_iter().take(2).map(|file| (file, 4));
        let mut text = String::new();
        for (file, most) in files.into_iter().chain(ranges) {
            let label = file.extension().or(file.file_name()).unwrap().to_string_lossy().replace("csv", "ranges");
            let content = fs::read(&file).unwrap_or_default();
            let content = String::from_utf8_lossy(&content);
            let lines: Vec<_> = content.lines().filter(|line| line.chars().any(char::is_alphanumeric)).collect();
            for line in &lines[lines.len().saturating_sub(most)..] {
                writeln!(text, "  {label}: {line:.600}").unwrap();
            }
        }
        text + &format!("  logs: {}", self.folder.display())
    }
}

//! What is shown while the program runs, learnt by following its result files.

use crate::console::{self, count};
use indicatif::{ProgressBar, ProgressStyle};
use rangereplay_engine::results::{Reader, Record};
use rangereplay_engine::settings::{Job, Settings};
use rangereplay_export::runs::{self, Launched};
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const HINT: &str = "the program has markers, but every dispatch is selected; \
    --marked selects only those inside markers, and --range REGEX only those inside some";

/// A result file of this size takes about a second to export.
const SLOW_EXPORT_BYTES: u64 = 16 << 20;

/// Signals wait while we read, so a file that grows faster is left for the next turn.
const READING_TIME: Duration = Duration::from_millis(50);

/// Between short replays the program may print, so these get a line now and then instead of a bar.
const QUIET_TIME: Duration = Duration::from_secs(10);

pub struct Progress<'a> {
    folder: &'a Path,
    readers: BTreeMap<PathBuf, Reader>,
    hint_due: bool,
    terminal: bool,
    /// Drawn only during a long replay, when the program is held and is unlikely to print.
    bar: Option<ProgressBar>,
    dispatches_done: u64,
    /// When progress was last shown.
    shown: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(folder: &'a Path, settings: &Settings) -> Self {
        // Ranks share a terminal, so one speaks for all.
        let speaks = Launched::from_environment().is_none_or(|launched| launched.rank == 0);
        Self {
            folder,
            readers: BTreeMap::new(),
            hint_due: speaks && !settings.marked && settings.job != Job::Nothing,
            terminal: speaks && io::stderr().is_terminal(),
            bar: None,
            dispatches_done: 0,
            shown: Instant::now(),
        }
    }

    pub fn update(&mut self) {
        if !self.hint_due && !self.terminal {
            return;
        }
        let mut readers = std::mem::take(&mut self.readers);
        for path in runs::files_of(self.folder).unwrap_or_default() {
            if !readers.contains_key(&path) {
                readers.extend(Reader::open(&path).ok().map(|reader| (path, reader)));
            }
        }
        let started = Instant::now();
        for reader in readers.values_mut() {
            reader
                .flatten()
                .take_while(|record| {
                    self.note(record);
                    started.elapsed() < READING_TIME
                })
                .for_each(drop);
        }
        self.readers = readers;
        self.bar.iter().for_each(ProgressBar::tick);
    }

    /// A short program may end before the first look.
    pub fn finish(mut self) {
        self.terminal = false;
        self.update();
        self.clear();
    }

    fn note(&mut self, record: &Record) {
        match record {
            Record::RangeBegin(_) if self.hint_due => {
                self.hint_due = false;
                self.clear();
                console::say(HINT);
            }
            &Record::Progress { dispatches, pass, passes, .. } if self.terminal => {
                self.shown = Instant::now();
                let bar = self.bar.get_or_insert_with(|| {
                    let bar = ProgressBar::new(0).with_message(count(dispatches, "dispatch"));
                    styled(bar, "rangereplay: replaying {msg} [{bar:24}] pass {pos} of {len}")
                });
                bar.update(|state| {
                    state.set_len(passes.max(pass).into());
                    state.set_pos(pass.into());
                });
            }
            Record::Segment(segment) => {
                self.dispatches_done += segment.dispatches.len() as u64;
                self.clear();
                if self.terminal && self.shown.elapsed() >= QUIET_TIME {
                    self.shown = Instant::now();
                    console::say(format_args!("{} so far", count(self.dispatches_done, "dispatch")));
                }
            }
            _ => {}
        }
    }

    fn clear(&mut self) {
        self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// A spinner, if the file is large.
pub fn exporting(file: &Path) -> ProgressBar {
    if !file.metadata().is_ok_and(|metadata| metadata.len() >= SLOW_EXPORT_BYTES) {
        return ProgressBar::hidden();
    }
    let spinner = styled(ProgressBar::new_spinner(), "rangereplay: exporting {spinner} {elapsed}");
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    bar.with_style(ProgressStyle::with_template(template).expect("a fixed template").progress_chars("=> "))
}

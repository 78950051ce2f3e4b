//! What a finished command left, and assertions about it.

use super::{Row, machine, table};
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

pub struct Run {
    /// The exit status, or minus the signal that killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// What `-d` named.
    pub results: PathBuf,
    groups: Vec<Vec<String>>,
    dispatches: OnceCell<Vec<Dispatch>>,
}

/// The rows of `counter_collection.csv` that share a process and a `Dispatch_Id`.
#[derive(Debug)]
pub struct Dispatch {
    pub id: u64,
    /// Without its return type and parameters.
    pub kernel: String,
    pub rows: Vec<Row>,
}

/// A row of `ranges.csv`.
#[derive(Debug)]
pub struct Range(pub Row);

impl Run {
    pub(super) fn new(status: i32, stdout: String, stderr: String, results: PathBuf, groups: Vec<Vec<String>>) -> Self {
        Self { status, stdout, stderr, results, groups, dispatches: OnceCell::new() }
    }

    /// The program found its own result right, and the command exited with 0.
    #[track_caller]
    pub fn passes(&self) -> &Self {
        self.program_passes().exits(0)
    }

    /// The program found its own result right.
    #[track_caller]
    pub fn program_passes(&self) -> &Self {
        assert!(!self.stdout.lines().any(|line| line.starts_with("FAIL")), "the program's result is wrong");
        assert!(self.stdout.lines().any(|line| line.starts_with("PASS")), "no PASS; exit status {}", self.status);
        self
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert!(self.status == status, "exit status {}, not {status}", self.status);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "the output lacks {text:?}");
        self
    }

    /// What follows `label` on a line that the program printed.
    #[track_caller]
    pub fn printed(&self, label: &str) -> &str {
        let Some(rest) = self.stdout.lines().find_map(|line| line.strip_prefix(label)) else {
            panic!("the program did not print {label:?}")
        };
        rest.trim()
    }

    /// The result files whose names end in `suffix`.
    pub fn files(&self, suffix: &str) -> Vec<PathBuf> {
        table::find(&self.results, suffix)
    }

    /// The rows of all those files.
    pub fn rows(&self, suffix: &str) -> Vec<Row> {
        let read = |file: PathBuf| table::read(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        self.files(suffix).into_iter().flat_map(read).collect()
    }

    pub fn ranges(&self) -> Vec<Range> {
        self.rows("ranges.csv").into_iter().map(Range).collect()
    }

    pub fn ranges_named(&self, name: &str) -> Vec<Range> {
        self.ranges().into_iter().filter(|range| range.name() == name).collect()
    }

    /// The only row of that name.
    #[track_caller]
    pub fn range(&self, name: &str) -> Range {
        let mut ranges = self.ranges_named(name);
        assert!(ranges.len() == 1, "ranges.csv has {} rows named {name:?}", ranges.len());
        ranges.remove(0)
    }

    /// Those that have counters, by process and id.
    pub fn dispatches(&self) -> &[Dispatch] {
        self.dispatches.get_or_init(|| {
            let mut by_id = BTreeMap::<_, Vec<Row>>::new();
            for row in self.rows("counter_collection.csv") {
                by_id.entry((row.number("Process_Id"), row.number("Dispatch_Id"))).or_default().push(row);
            }
            let dispatch = |((_, id), rows): ((u64, u64), Vec<Row>)| {
                let name = rows[0].text("Kernel_Name");
                let kernel = name.strip_prefix("void ").unwrap_or(name).split('(').next().unwrap().into();
                Dispatch { id, kernel, rows }
            };
            by_id.into_iter().map(dispatch).collect()
        })
    }

    pub fn dispatches_of(&self, kernel: &str) -> Vec<&Dispatch> {
        self.dispatches().iter().filter(|dispatch| dispatch.kernel == kernel).collect()
    }

    /// These dispatches have counters, no others do, and all are complete and right. No pass diverged.
    #[track_caller]
    pub fn counts_exactly(&self, launches: &[(&str, usize)]) -> &Self {
        let mut counted = BTreeMap::new();
        for dispatch in self.dispatches() {
            *counted.entry(dispatch.kernel.as_str()).or_default() += 1;
        }
        let expected: BTreeMap<_, _> = launches.iter().copied().collect();
        assert!(counted == expected, "counted {counted:?}, not {expected:?}");
        self.has_sound_counters().has_no_divergence()
    }

    /// Nothing was declined, something was counted, and all counters are complete and right.
    #[track_caller]
    pub fn counts_everything(&self) -> &Self {
        for range in self.ranges() {
            assert!(matches!(range.status(), "replayed" | "empty"), "not all was replayed: {}", range.brief());
        }
        assert!(!self.dispatches().is_empty(), "nothing was counted");
        self.has_sound_counters()
    }

    /// Each counted dispatch has each group once, in its own pass, and the waves that its shape implies.
    #[track_caller]
    pub fn has_sound_counters(&self) -> &Self {
        let vendor = machine().vendor;
        let groups = (0..).zip(&self.groups);
        let mut asked: Vec<_> =
            groups.flat_map(|(pass, group)| group.iter().map(move |name| (pass, &**name))).collect();
        asked.sort_unstable();
        for dispatch in self.dispatches() {
            let label = format!("dispatch {} ({:.60})", dispatch.id, dispatch.kernel);
            let mut found: Vec<_> =
                dispatch.rows.iter().map(|row| (row.number("Replay_Pass"), row.text("Counter_Name"))).collect();
            found.sort_unstable();
            assert!(asked.is_empty() || found == asked, "{label} has {found:?}, not {asked:?}");
            for row in &dispatch.rows {
                let (name, value) = (row.text("Counter_Name"), row.value("Counter_Value"));
                if name == vendor.waves() {
                    let (grid, workgroup) = (row.number("Grid_Size"), row.number("Workgroup_Size"));
                    let waves = grid.div_ceil(workgroup) * workgroup.div_ceil(vendor.lanes());
                    assert!(value == waves as f64, "{label} has {value} waves, not {waves}");
                }
                assert!(name != vendor.instructions() || value > 0.0, "{label} has no instructions");
            }
        }
        self
    }

    /// `kernel` has no counters. The summary and the range's rows name it, and give the reason.
    #[track_caller]
    pub fn ran_once(&self, range: &str, kernel: &str, reason: &str) -> &Self {
        assert!(self.dispatches_of(kernel).is_empty(), "{kernel} was replayed");
        let rows = self.ranges_named(range);
        assert!(!rows.is_empty(), "ranges.csv has no range {range:?}");
        for row in rows {
            row.gives_reason(reason).gives_reason(kernel);
        }
        self.says(reason).says(kernel)
    }

    #[track_caller]
    pub fn has_no_divergence(&self) -> &Self {
        for range in self.ranges() {
            assert!(range.divergence() == 0, "a pass diverged: {}", range.brief());
        }
        self
    }
}

impl Dispatch {
    #[track_caller]
    pub fn counter(&self, name: &str) -> f64 {
        let Some(row) = self.rows.iter().find(|row| row.text("Counter_Name") == name) else {
            panic!("dispatch {} has no {name}", self.id)
        };
        row.value("Counter_Value")
    }

    /// A column that is the same in all its rows.
    #[track_caller]
    pub fn number(&self, column: &str) -> u64 {
        self.rows[0].number(column)
    }
}

impl Range {
    pub fn name(&self) -> &str {
        self.0.text("Range_Name")
    }

    pub fn status(&self) -> &str {
        self.0.text("Status")
    }

    pub fn reason(&self) -> &str {
        self.0.text("Reason")
    }

    pub fn divergence(&self) -> u64 {
        self.number("Divergence_Count")
    }

    #[track_caller]
    pub fn number(&self, column: &str) -> u64 {
        self.0.number(column)
    }

    /// All of this many dispatches were replayed, and no pass diverged.
    #[track_caller]
    pub fn is_replayed(&self, dispatches: u64) -> &Self {
        self.is("replayed").has("Dispatch_Count", dispatches).has("Divergence_Count", 0)
    }

    #[track_caller]
    pub fn is(&self, status: &str) -> &Self {
        assert!(self.status() == status, "not {status}: {}", self.brief());
        self
    }

    #[track_caller]
    pub fn has(&self, column: &str, number: u64) -> &Self {
        assert!(self.number(column) == number, "{column} is {}, not {number}: {}", self.number(column), self.brief());
        self
    }

    #[track_caller]
    pub fn gives_reason(&self, text: &str) -> &Self {
        assert!(self.reason().contains(text), "the reason lacks {text:?}: {}", self.brief());
        self
    }

    pub(super) fn brief(&self) -> String {
        let counts = ["Dispatch", "Declined", "Segment", "Pass", "Divergence"];
        let counts = counts.map(|name| format!("{name} {}", self.0.text(&format!("{name}_Count")))).join(", ");
        format!("range {:?} is {} ({counts}), reason {:?}", self.name(), self.status(), self.reason())
    }
}

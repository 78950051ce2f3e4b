//! The tables of `rangereplay analyze`.

use super::document::Document;
use crate::analysis::{Analysis, By, Group, LabelledRange};
use crate::dimensions::Breakdown;
use crate::formula::{About, DURATION, Section};
use crate::spelling::{change, number};
use indexmap::IndexMap;

/// The most ranges that are listed. The doubtful ones come first.
const RANGES_SHOWN: usize = 20;

/// The metrics of the main table, and their titles.
const SUMMARY: [(&str, &str); 8] = [
    ("compute", "Compute"),
    ("matrix", "Matrix"),
    ("memory", "Memory"),
    ("bandwidth", "DRAM"),
    ("dram", "of peak"),
    ("occupancy", "Occupancy"),
    ("l1_hit", "L1 hit"),
    ("l2_hit", "L2 hit"),
];

struct Report<'a> {
    analysis: &'a Analysis,
    document: Document,
}

pub(super) fn render(analysis: &Analysis, detail: bool) -> String {
    let mut report = Report { analysis, document: Document::default() };
    report.opening();
    if !analysis.groups.is_empty() {
        report.times();
        report.comparison();
        if detail || analysis.groups.len() == 1 {
            analysis.groups.iter().for_each(|group| report.detail(group));
        } else {
            report.metrics("Throughput, occupancy and caches", &SUMMARY);
            report.section("Instruction mix", Section::Mix);
            report.section(&format!("Work, {}", analysis.normal_unit.name()), Section::Work);
        }
    }
    report.roofline();
    analysis.dimensions.iter().for_each(|breakdown| report.dimensions(breakdown));
    report.places();
    report.ranges();
    report.document.finish()
}

fn optional(value: Option<f64>, spell: impl Fn(f64) -> String) -> String {
    value.map_or("-".to_owned(), spell)
}

impl<'a> Report<'a> {
    fn about(&self, key: &str) -> Option<&'a About> {
        self.analysis.measures.iter().find(|about| about.key == key)
    }

    fn cell(&mut self, group: &Group, key: &str) -> String {
        match self.about(key).zip(group.figures.get(key)) {
            Some((about, figure)) => self.document.annotated(figure.value, &about.unit, figure),
            None => "-".to_owned(),
        }
    }

    fn time(&mut self, group: &Group) -> String {
        self.document.annotated(group.time, "ns", &group.figures[DURATION])
    }

    /// A table with a row for each group, numbered as in the first table.
    fn per_group(&mut self, titles: &[&str], mut cells: impl FnMut(&mut Self, &Group) -> Vec<String>) {
        let analysis = self.analysis;
        let row = |(index, group): (usize, &Group)| [vec![(index + 1).to_string()], cells(self, group)].concat();
        let rows = analysis.groups.iter().enumerate().map(row).collect();
        self.document.table(&[&["#"], titles].concat(), rows);
    }

    fn opening(&mut self) {
        let analysis = self.analysis;
        self.document.line(&analysis.title);
        analysis.gpus.iter().for_each(|gpu| self.document.line(&format!("on {}", gpu.label)));
        let (calls, time) = (number(analysis.overall.calls, ""), self.time(&analysis.overall));
        self.document.line(&format!("Dispatches: {calls}. GPU time: {time}."));
        analysis.notes.iter().for_each(|note| self.document.line(note));
        analysis.warnings.iter().for_each(|warning| self.document.line(&format!("WARNING: {warning}")));
    }

    fn times(&mut self) {
        let analysis = self.analysis;
        let (shown, count) = (analysis.groups.len(), analysis.group_count);
        let what = if analysis.by == By::Kernel { "Kernels" } else { "Dispatches" };
        let cut =
            if shown < count { format!(": the top {shown} of {count} (--top 0 shows all)") } else { String::new() };
        self.document.heading(&format!("{what} by time{cut}"));
        let imbalance = analysis.by == By::Kernel && analysis.places.len() > 1;
        let titles = match analysis.by {
            By::Kernel if imbalance => &["<Kernel", "Calls", "Time", "Share", "Mean", "Imbalance"][..],
            By::Kernel => &["<Kernel", "Calls", "Time", "Share", "Mean"],
            By::Dispatch => &["<Kernel", "Dispatch", "Time", "Share", "<Where", "<Range"],
        };
        self.per_group(titles, |report, group| {
            let (time, share) = (report.time(group), optional(group.share, |share| number(share, "%")));
            let name = group.short_name.clone();
            match group.dispatch.as_ref().filter(|_| analysis.by == By::Dispatch) {
                Some(it) => vec![name, it.id.to_string(), time, share, it.place.clone(), it.range.clone()],
                None => [name, number(group.calls, ""), time, share, report.cell(group, DURATION)]
                    .into_iter()
                    .chain(imbalance.then(|| optional(group.imbalance, change)))
                    .collect(),
            }
        });
        self.document.heading("What bounds each");
        self.per_group(&["<Bound", "<Why"], |_, group| {
            vec![group.verdict.bound.to_owned(), group.verdict.text.clone()]
        });
    }

    fn comparison(&mut self) {
        let Some(title) = &self.analysis.baseline_title else { return };
        self.document.heading(&format!("Against the baseline: {title}"));
        let titles =
            ["Calls before", "now", "Time before", "now", "Mean before", "now", "Change", "<Bound before", "<now"];
        self.per_group(&titles, |report, group| {
            let runs = [group.baseline.as_deref(), Some(group).filter(|group| group.calls > 0.0)];
            let mut pair = |cell: &dyn Fn(&mut Self, &Group) -> String| {
                runs.map(|run| run.map_or("-".to_owned(), |run| cell(report, run))).to_vec()
            };
            let outcome = match runs {
                [None, _] => "new".to_owned(),
                [_, None] => "gone".to_owned(),
                _ => optional(group.change, change),
            };
            [
                pair(&|_, run| number(run.calls, "")),
                pair(&Self::time),
                pair(&|report, run| report.cell(run, DURATION)),
                vec![outcome],
                pair(&|_, run| run.verdict.bound.to_owned()),
            ]
            .concat()
        });
    }

    fn section(&mut self, heading: &str, section: Section) {
        let measures = self.analysis.measures.iter().filter(|about| about.section == section);
        self.metrics(heading, &measures.map(|about| (about.key.as_str(), about.label.as_str())).collect::<Vec<_>>());
    }

    /// A metric that no group has gets a line with its cause, in place of a column of N/A.
    fn metrics(&mut self, heading: &str, metrics: &[(&str, &str)]) {
        let analysis = self.analysis;
        self.document.heading(heading);
        let has_value = |(key, _): &&(&str, &str)| analysis.groups.iter().any(|group| group.value(key).is_some());
        let (present, absent): (Vec<_>, Vec<_>) = metrics.iter().partition(has_value);
        if !present.is_empty() {
            let titles: Vec<_> = present.iter().map(|metric: &&(&str, &str)| metric.1).collect();
            self.per_group(&titles, |report, group| present.iter().map(|(key, _)| report.cell(group, key)).collect());
        }
        let mut causes: IndexMap<String, Vec<&str>> = IndexMap::new();
        for about in absent.iter().filter_map(|(key, _)| self.about(key)) {
            causes.entry(analysis.overall.figures[&about.key].notes.join("; ")).or_default().push(&about.label);
        }
        causes
            .iter()
            .for_each(|(cause, labels)| self.document.line(&format!("  {}: N/A, as {cause}", labels.join("; "))));
    }

    fn detail(&mut self, group: &Group) {
        let analysis = self.analysis;
        self.document.heading(&group.name);
        if let Some(dispatch) = &group.dispatch {
            self.document.line(&format!("  Dispatch {} on {}, in {}", dispatch.id, dispatch.place, dispatch.range));
            let launch = &dispatch.launch;
            if launch.grid[0] > 0 {
                self.document.line(&format!("  {}", launch.describe()));
            }
        }
        let mut rows = Vec::new();
        for section in analysis.measures.chunk_by(|a, b| a.section == b.section) {
            for (index, about) in section.iter().enumerate() {
                let figure = &group.figures[&about.key];
                let title = if index == 0 { about.section.title() } else { "" };
                let extreme = |value| optional(value, |value| number(value, &about.unit));
                let mean = self.cell(group, &about.key);
                let mut row =
                    vec![title.to_owned(), about.label.clone(), extreme(figure.min), mean, extreme(figure.max)];
                row.extend(group.baseline.as_ref().map(|baseline| self.cell(baseline, &about.key)));
                rows.push(row);
            }
        }
        let unit = format!("<Work and counters are {}", analysis.normal_unit.name());
        let titles = ["<", &unit, "Min", "Mean", "Max", "Baseline"];
        self.document.table(&titles[..if group.baseline.is_some() { 6 } else { 5 }], rows);
    }

    fn roofline(&mut self) {
        self.metrics("Roofline", &[("intensity", "Intensity"), ("flops", "Rate"), ("flops_of_peak", "of peak")]);
        if !self.analysis.groups.is_empty() && self.analysis.overall.value("flop").is_none() {
            self.document.line("  Profile with --set roofline.");
        }
        for gpu in &self.analysis.gpus {
            let compute = gpu.ceilings.iter().map(|it| format!("{} {}", it.label, number(it.peak, "FLOP/s")));
            let memory = gpu.bandwidth.map(|peak| format!("DRAM {}", number(peak, "B/s")));
            let unknown = gpu.unknown.iter().map(|cause| format!("N/A, as {cause}"));
            let ceilings: Vec<_> = memory.into_iter().chain(compute).chain(unknown).collect();
            self.document.line(&format!("  Ceilings of {}:", gpu.label));
            ceilings.chunks(4).for_each(|line| self.document.line(&format!("    {}", line.join(", "))));
        }
    }

    /// The last dimension runs across, and the others down.
    fn dimensions(&mut self, breakdown: &Breakdown) {
        let Some((across, down)) = breakdown.dimensions.split_last() else { return };
        self.document.heading(&format!("{} on {}: the mean of a dispatch", breakdown.counter, breakdown.gpu));
        let mut titles: Vec<_> = down.iter().map(|dimension| dimension.name.clone()).collect();
        titles.extend((0..across.extent).map(|at| if at == 0 { format!("{} 0", across.name) } else { at.to_string() }));
        let rows = breakdown.samples.chunks(across.extent as usize).enumerate().map(|(mut index, samples)| {
            let mut row = Vec::new();
            for dimension in down.iter().rev() {
                row.insert(0, (index % dimension.extent as usize).to_string());
                index /= dimension.extent as usize;
            }
            row.extend(samples.iter().map(|sample| optional(*sample, |sample| number(sample, ""))));
            row
        });
        self.document.table(&titles.iter().map(String::as_str).collect::<Vec<_>>(), rows.collect());
    }

    fn places(&mut self) {
        let analysis = self.analysis;
        if analysis.places.len() < 2 {
            return;
        }
        let imbalance = optional(analysis.overall.imbalance, change);
        self.document.heading(&format!("Processes and agents: the busiest is {imbalance} from the mean"));
        let rows = analysis.places.iter().map(|place| {
            let time = optional(place.time, |time| number(time, "ns"));
            vec![place.label.clone(), number(place.calls, ""), time, optional(place.excess, change)]
        });
        self.document.table(&["<Where", "Calls", "Time", "From the mean"], rows.collect());
    }

    fn ranges(&mut self) {
        let mut ranges: Vec<_> = self.analysis.ranges.iter().collect();
        if ranges.is_empty() {
            return;
        }
        let mut statuses: IndexMap<&str, usize> = IndexMap::new();
        ranges.iter().for_each(|it| *statuses.entry(&it.range.status).or_default() += 1);
        statuses.insert("diverged", ranges.iter().filter(|it| !it.range.divergences.is_empty()).count());
        let counts: Vec<_> = statuses.iter().map(|(status, count)| format!("{count} {status}")).collect();
        self.document.heading(&format!("Trust in each range: {}", counts.join(", ")));
        if ranges.len() > RANGES_SHOWN {
            ranges.sort_by_key(|it| !it.range.doubtful());
        }
        let rows = ranges.iter().take(RANGES_SHOWN).map(|range| self.range(range)).collect();
        let titles = [
            "<Process",
            "Id",
            "<Range",
            "<Status",
            "Dispatches",
            "Segments",
            "Passes",
            "<Memory",
            "Pass times",
            "Spread",
        ];
        self.document.table(&titles, rows);
        if ranges.len() > RANGES_SHOWN {
            self.document.line(&format!("  {} more: use --range, or -f json", ranges.len() - RANGES_SHOWN));
        }
    }

    fn range(&mut self, LabelledRange { process_label, range }: &LabelledRange) -> Vec<String> {
        let mut noted = |text: &str, notes: &[String]| self.document.noted(text, notes);
        let status = noted(&range.status, &range.reasons);
        let memory = noted(range.memory(), &range.divergences);
        let (times, spread) = match &range.pass_times {
            Some(times) => (
                format!("{} to {}", number(times.shortest, "ns"), number(times.longest, "ns")),
                noted(&number(times.spread, "%"), times.note.map(str::to_owned).as_slice()),
            ),
            None => ("-".to_owned(), noted("N/A", &["fewer than two passes timed it".to_owned()])),
        };
        let [dispatches, segments, passes] =
            [range.dispatches, range.segments, range.passes].map(|it| number(it as f64, ""));
        let (process, id, name) = (process_label.clone(), range.id.to_string(), range.name.clone());
        vec![process, id, name, status, dispatches, segments, passes, memory, times, spread]
    }
}

//! Collects the rows of any source into a [`Profile`].

use crate::names::shorten;
use crate::peaks::Gpu;
use crate::profile::{Column, FACTS, Heading, Kernel, Launch, Place, Process, Profile, Range, Row, Sheet};
use indexmap::{IndexMap, IndexSet};
use rangereplay_engine::gpu::AgentInfo;
use std::collections::HashSet;

/// What is known of a row besides its counters. NaN is unknown.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    pub calls: f64,
    pub nanoseconds: f64,
    pub workgroups: f64,
    pub waves: f64,
}

impl Facts {
    pub fn of_dispatch(launch: &Launch, wave_size: u32, nanoseconds: Option<u64>) -> Self {
        let sized = launch.grid[0] > 0 && launch.workgroup[0] > 0;
        Self {
            calls: 1.0,
            nanoseconds: nanoseconds.map_or(f64::NAN, |time| time as f64),
            workgroups: if sized { launch.workgroups() } else { f64::NAN },
            waves: if sized && wave_size > 0 { launch.waves(wave_size) } else { f64::NAN },
        }
    }
}

/// The shortest, the longest and the mean of at least two durations.
pub(super) fn extremes(durations: impl Iterator<Item = f64>) -> Option<(f64, f64, f64)> {
    let (mut shortest, mut longest, mut sum, mut count) = (f64::INFINITY, 0.0_f64, 0.0, 0.0);
    for duration in durations {
        (shortest, longest, sum, count) = (shortest.min(duration), longest.max(duration), sum + duration, count + 1.0);
    }
    (count > 1.0 && sum > 0.0).then(|| (shortest, longest, sum / count))
}

#[derive(Default)]
pub(super) struct Builder {
    pub notes: IndexSet<String>,
    pub warnings: IndexSet<String>,
    pub processes: Vec<Process>,
    pub ranges: Vec<Range>,
    gpus: Vec<Gpu>,
    /// The GPU of each process and agent.
    places: IndexMap<(usize, u32), usize>,
    /// The symbol of each name.
    kernels: IndexMap<String, String>,
    launches: IndexSet<Launch>,
    reasons: IndexSet<String>,
    sheets: Vec<(Sheet, Vec<Row>)>,
}

impl Builder {
    pub fn is_empty(&self) -> bool {
        self.sheets.is_empty()
    }

    pub fn cut_short(&mut self, process: usize) {
        let label = self.processes[process].label();
        self.warnings.insert(format!("Incomplete: {label} was cut short or still runs, so its later work is missing."));
    }

    pub fn gpu(&mut self, agent: &AgentInfo) -> usize {
        let gpu = Gpu::new(agent);
        self.gpus.iter().position(|known| *known == gpu).unwrap_or_else(|| {
            self.gpus.push(gpu);
            self.gpus.len() - 1
        })
    }

    pub fn place(&mut self, process: usize, agent: &AgentInfo) -> usize {
        let gpu = self.gpu(agent);
        self.places.insert_full((process, agent.id), gpu).0
    }

    pub fn kernel(&mut self, name: &str, symbol: &str) -> usize {
        let known = self.kernels.get_index_of(name);
        known.unwrap_or_else(|| self.kernels.insert_full(name.to_owned(), symbol.to_owned()).0)
    }

    pub fn launch(&mut self, launch: Launch) -> usize {
        self.launches.insert_full(launch).0
    }

    pub fn reason(&mut self, text: String) -> usize {
        self.reasons.insert_full(text).0
    }

    /// The sheet for rows of `place` that have these counters.
    pub fn sheet(&mut self, place: usize, counters: &[Heading]) -> usize {
        let gpu = self.places[place];
        let fits = |sheet: &Sheet| {
            sheet.gpu == gpu && sheet.columns[FACTS.len()..].iter().map(|column| &column.heading).eq(counters)
        };
        self.sheets.iter().position(|(sheet, _)| fits(sheet)).unwrap_or_else(|| {
            let facts = FACTS.iter().map(|fact| Heading { name: fact.0.to_owned(), ..Heading::default() });
            let columns = facts.chain(counters.iter().cloned()).map(|heading| Column { heading, ..Column::default() });
            self.sheets.push((Sheet { gpu, rows: 0..0, columns: columns.collect() }, Vec::new()));
            self.sheets.len() - 1
        })
    }

    /// `passes` are the row's durations in each pass. `values` are the samples of each counter in
    /// turn, or are empty.
    pub fn push(&mut self, row: Row, facts: Facts, passes: impl Iterator<Item = f64>, mut values: &[f64]) {
        let (sheet, rows) = &mut self.sheets[row.sheet];
        rows.push(row);
        let (shortest, longest, mean) = extremes(passes).unwrap_or((f64::NAN, f64::NAN, f64::NAN));
        let facts = [facts.calls, facts.nanoseconds, facts.workgroups, facts.waves, longest - shortest, mean];
        let (fact_columns, counters) = sheet.columns.split_at_mut(FACTS.len());
        fact_columns.iter_mut().zip(facts).for_each(|(column, fact)| column.totals.push(fact));
        for column in counters {
            let count = column.heading.samples();
            let Some((samples, rest)) = values.split_at_checked(count).filter(|_| count > 0) else {
                column.totals.push(f64::NAN);
                continue;
            };
            values = rest;
            let sum: f64 = samples.iter().sum();
            column.totals.push(if column.heading.additive { sum } else { sum / count as f64 });
            if count > 1 {
                // Earlier rows that had no values are filled in only now that some row has them.
                column.samples.resize((column.totals.len() - 1) * count, f64::NAN);
                column.samples.extend_from_slice(samples);
            }
        }
    }

    pub fn finish(mut self, title: String) -> Profile {
        let short = shorten(&self.kernels.keys().map(String::as_str).collect::<Vec<_>>());
        let kernels = self.kernels.into_iter().zip(short).map(|((name, symbol), short)| Kernel { name, symbol, short });
        let (mut sheets, mut rows) = (Vec::new(), Vec::new());
        for (sheet, own) in self.sheets {
            sheets.push(Sheet { rows: rows.len()..rows.len() + own.len(), ..sheet });
            rows.extend(own);
        }
        let (processes, agents): (HashSet<_>, HashSet<_>) = self.places.keys().copied().unzip();
        let place = |(&(process, agent), &gpu): (&(usize, u32), &usize)| {
            let label = match (processes.len() > 1, agents.len() > 1) {
                (true, true) => format!("{}, agent {agent}", self.processes[process].label()),
                (true, false) => self.processes[process].label(),
                (false, _) => format!("agent {agent}"),
            };
            Place { process, agent, gpu, label }
        };
        if self.gpus.iter().any(|gpu| gpu.simulated) {
            self.notes
                .insert("A simulated agent's times, cycles and cache counts are not those of any GPU.".to_owned());
        }
        Profile {
            title,
            places: self.places.iter().map(place).collect(),
            notes: self.notes.into_iter().collect(),
            warnings: self.warnings.into_iter().collect(),
            gpus: self.gpus,
            processes: self.processes,
            kernels: kernels.collect(),
            ranges: self.ranges,
            launches: self.launches.into_iter().collect(),
            reasons: self.reasons.into_iter().collect(),
            sheets,
            rows,
        }
    }
}

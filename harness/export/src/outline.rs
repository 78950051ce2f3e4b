//! A first reading of a result file, for what every format must know before its first row.

use crate::{Error, Result};
use rangereplay_engine::counting::Counter;
use rangereplay_engine::gpu::{AgentId, AgentInfo};
use rangereplay_engine::results::{KernelId, KernelInfo, Process, Reader, Record};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// One process's results, less all that grows with the length of the run.
#[derive(Debug)]
pub struct Outline {
    pub path: PathBuf,
    pub process: Process,
    pub agents: BTreeMap<AgentId, AgentInfo>,
    pub counters: BTreeMap<(AgentId, u32), Counter>,
    pub kernels: BTreeMap<KernelId, KernelInfo>,
    /// The names of the markers that were not selected.
    pub ranges_seen: Vec<String>,
    /// Whether any was.
    pub has_ranges: bool,
    /// Whether each dispatch comes with its caller.
    pub has_callers: bool,
    /// The name of its capture file.
    pub capture: Option<String>,
    pub problems: Vec<String>,
    /// False if the process was killed, its disk filled, or it is still running.
    pub complete: bool,
    /// The latest time in the file.
    pub last_time: u64,
    /// Later readings stop here, in case the file is still growing.
    pub(crate) records: usize,
}

impl Outline {
    pub fn read(path: &Path) -> Result<Self> {
        let mut records = records(path)?;
        let Some(Record::Process(process)) = records.next().transpose()? else {
            return Err(Error::Blank(path.into()));
        };
        let mut outline = Self {
            path: path.into(),
            last_time: process.started,
            process,
            agents: BTreeMap::new(),
            counters: BTreeMap::new(),
            kernels: BTreeMap::new(),
            ranges_seen: Vec::new(),
            has_ranges: false,
            has_callers: false,
            capture: None,
            problems: Vec::new(),
            complete: false,
            records: 1,
        };
        for record in records {
            outline.note(record?);
        }
        Ok(outline)
    }

    pub fn simulated(&self) -> bool {
        self.agents.values().any(|agent| agent.simulated)
    }

    fn note(&mut self, record: Record) {
        self.records += 1;
        self.complete = matches!(record, Record::End { .. });
        match record {
            Record::Agent(agent) => drop(self.agents.insert(agent.id, agent)),
            Record::Kernel(kernel) => drop(self.kernels.insert(kernel.id, kernel)),
            Record::Schedule { agent, schedule } => {
                let counters = schedule.columns.into_iter().map(|column| ((agent, column.counter.id), column.counter));
                self.counters.extend(counters);
            }
            Record::RangeSeen(name) => self.ranges_seen.push(name),
            Record::Caller { .. } => self.has_callers = true,
            Record::Capture(name) => self.capture = Some(name),
            Record::Problem(problem) => self.problems.push(problem),
            Record::RangeBegin(begin) => {
                self.has_ranges = true;
                self.saw(begin.time);
            }
            Record::RangeEnd { time, .. } | Record::End { time } => self.saw(time),
            Record::Segment(segment) => self.saw(segment.live.end.max(segment.window.end)),
            Record::Process(_) | Record::Split { .. } | Record::Progress { .. } => {}
        }
    }

    fn saw(&mut self, time: u64) {
        self.last_time = self.last_time.max(time);
    }
}

pub(crate) fn records(path: &Path) -> Result<impl Iterator<Item = Result<Record>>> {
    let reader = Reader::open(path).map_err(Error::reading(path))?;
    Ok(reader.map(|record| record.map_err(|error| Error::Read { path: path.into(), error })))
}

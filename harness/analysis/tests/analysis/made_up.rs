//! Result files with chosen values.

use rangereplay_analysis::Profile;
use rangereplay_engine::clock::Interval;
use rangereplay_engine::counting::{Column, Counter, Dimension, Schedule};
use rangereplay_engine::gpu::AgentInfo;
use rangereplay_engine::results::{
    DispatchRecord, Encoder, KernelInfo, Pass, Process, RangeBegin, Record, Segment, UNMARKED,
};
use rangereplay_engine::settings::{CacheControl, Per, ReplayMode};
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

/// Round numbers: 1 TB/s, and 25.6 TFLOP/s in FP32.
pub fn amd() -> AgentInfo {
    AgentInfo {
        id: 2,
        vendor: "AMD".into(),
        architecture: "gfx942".into(),
        product: "made-up AMD GPU".into(),
        compute_units: 100,
        wave_size: 64,
        max_waves_per_unit: 32,
        clock_mhz: 1000,
        memory_clock_mhz: 1000,
        memory_bus_bits: 2000,
        properties: vec![("Num_Xcc".into(), 2)],
        ..AgentInfo::default()
    }
}

/// `NAME@1` is in group and pass 1. `NAME/2/4` has dimensions of those extents.
fn column(text: &str) -> Column {
    let (text, group) = text.split_once('@').map_or((text, 0), |(text, group)| (text, group.parse().unwrap()));
    let mut pieces = text.split('/');
    let name = pieces.next().unwrap().to_owned();
    let dimension = |(extent, name): (&str, &str)| Dimension { name: name.into(), extent: extent.parse().unwrap() };
    let dimensions = pieces.zip(["DIMENSION_XCC", "DIMENSION_INSTANCE"]).map(dimension).collect();
    Column { counter: Counter { name, dimensions, ..Counter::default() }, group, passes: vec![group] }
}

/// A kernel's name, its nanoseconds, and its counters' samples.
pub type Launch<'a> = (&'a str, u64, &'a [f64]);

/// One process.
pub struct Run {
    pub process: Process,
    pub records: Vec<Record>,
    agent: u32,
    kernels: Vec<String>,
    open: Vec<u64>,
    dispatches: u64,
}

impl Run {
    pub fn new(agent: AgentInfo, counters: &[&str]) -> Self {
        let process = Process {
            host: "host".into(),
            pid: 100,
            parent_pid: 1,
            rank: None,
            command: vec!["./app".into(), "--steps=2".into()],
            started: 0,
            counting: true,
            mode: ReplayMode::Range,
            per: Per::Dispatch,
            cache: CacheControl::Keep,
            compared: true,
        };
        let mut run = Self { process, records: vec![], agent: 0, kernels: vec![], open: vec![], dispatches: 0 };
        run.use_agent(agent, counters);
        run
    }

    pub fn use_agent(&mut self, agent: AgentInfo, counters: &[&str]) {
        self.agent = agent.id;
        let schedule = Schedule { columns: counters.iter().map(|text| column(text)).collect(), passes: 2 };
        self.records.extend([Record::Agent(agent), Record::Schedule { agent: self.agent, schedule }]);
    }

    pub fn range(&mut self, name: &str, inside: impl FnOnce(&mut Self)) {
        let id = self.records.iter().filter(|record| matches!(record, Record::RangeBegin(_))).count() as u64 + 1;
        let time = self.records.len() as u64;
        self.records.push(Record::RangeBegin(RangeBegin { id, name: name.into(), thread: 1, time }));
        self.open.push(id);
        inside(self);
        self.open.pop();
        self.records.push(Record::RangeEnd { id, time: self.records.len() as u64 });
    }

    /// Each dispatch has 200 workgroups of 256, and takes half as long again in the second pass.
    pub fn segment(&mut self, launches: &[Launch]) -> &mut Segment {
        let ranges = if self.open.is_empty() { vec![UNMARKED] } else { self.open.clone() };
        let mut segment = Segment { agent: self.agent, passes: vec![Pass::default(); 2], ..Segment::default() };
        segment.ranges = ranges.iter().map(|&id| (id, launches.len() as u64)).collect();
        for &(name, nanoseconds, values) in launches {
            self.dispatches += 1;
            let time = Interval { start: 1000, end: 1000 + nanoseconds };
            segment.dispatches.push(DispatchRecord {
                id: self.dispatches,
                kernel: self.kernel(name),
                range: ranges[ranges.len() - 1],
                grid: [200 * 256, 1, 1],
                workgroup: [256, 1, 1],
                time: Some(time),
                ..DispatchRecord::default()
            });
            segment.passes[0].rows.push(time);
            segment.passes[1].rows.push(Interval { end: time.end + nanoseconds / 2, ..time });
            segment.values.extend(values);
        }
        self.records.push(Record::Segment(Box::new(segment)));
        let Some(Record::Segment(segment)) = self.records.last_mut() else { unreachable!() };
        segment
    }

    fn kernel(&mut self, name: &str) -> u64 {
        let known = self.kernels.iter().position(|known| known == name);
        let id = known.unwrap_or(self.kernels.len()) as u64 + 1;
        if known.is_none() {
            self.kernels.push(name.into());
            let (name, symbol) = (name.into(), format!("_Z{id}"));
            self.records.push(Record::Kernel(KernelInfo { id, name, symbol, ..KernelInfo::default() }));
        }
        id
    }

    pub fn save(&self, folder: &Path) -> PathBuf {
        let path = folder.join(format!("host-{}.rrp", self.process.pid));
        let mut encoder = Encoder::new(BufWriter::new(File::create(&path).unwrap())).unwrap();
        let (first, last) = (Record::Process(self.process.clone()), Record::End { time: 0 });
        [&first].into_iter().chain(&self.records).chain([&last]).for_each(|record| encoder.write(record).unwrap());
        encoder.flush().unwrap();
        path
    }
}

pub fn profile(processes: &[Run]) -> Profile {
    let folder = tempfile::tempdir().unwrap();
    Profile::from_result_files(&processes.iter().map(|run| run.save(folder.path())).collect::<Vec<_>>()).unwrap()
}

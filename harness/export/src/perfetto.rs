//! A Perfetto trace of ranges, live runs, windows, passes and kernels.

use crate::fields::{self, Field, agent_label};
use crate::publish::Stage;
use crate::{Outline, RangeReport, SegmentView, Visitor};
use prost::Message;
use rangereplay_engine::clock::Interval;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use xxhash_rust::xxh3::xxh3_64;

const FILE: &str = "results.pftrace";

pub(crate) struct Perfetto<'a> {
    outline: &'a Outline,
    file: BufWriter<File>,
    /// Slices on one track must nest, and ranges need not. So a name has as many tracks as it
    /// needs, each with the time from which it is free, and the viewer shows them as one.
    lanes: HashMap<String, Vec<u64>>,
}

impl<'a> Perfetto<'a> {
    pub(crate) fn create(outline: &'a Outline, stage: &mut Stage) -> io::Result<Self> {
        let process = &outline.process;
        let mut name = process.command.first().cloned().unwrap_or_default();
        name.extend(process.rank.map(|rank| format!(", rank {rank}")));
        name.extend((!outline.complete).then_some(" (incomplete: the process was cut short)"));
        let mut trace = Self { outline, file: stage.create(FILE)?, lanes: HashMap::new() };
        let process =
            Some(ProcessDescriptor { pid: process.pid, cmdline: process.command.clone(), process_name: name });
        trace.declare(TrackDescriptor { uuid: trace.uuid("", 0), process, ..TrackDescriptor::default() })?;
        for problem in &outline.problems {
            trace.slice(
                "Problems",
                problem,
                Interval { start: outline.process.started, end: outline.last_time },
                Vec::new(),
            )?;
        }
        Ok(trace)
    }

    fn slice(&mut self, track: &str, name: &str, time: Interval, notes: Vec<DebugAnnotation>) -> io::Result<()> {
        let end = time.end.max(time.start);
        let lanes = self.lanes.entry(track.into()).or_default();
        let free = lanes.iter().position(|&free_from| free_from <= time.start);
        let lane = free.unwrap_or(lanes.len());
        lanes.resize(lanes.len().max(lane + 1), 0);
        lanes[lane] = end;
        let track_uuid = self.uuid(track, lane);
        if free.is_none() {
            let parent_uuid = Some(self.uuid("", 0));
            self.declare(TrackDescriptor { uuid: track_uuid, name: Some(track.into()), process: None, parent_uuid })?;
        }
        let begin = TrackEvent { debug_annotations: notes, kind: SLICE_BEGIN, track_uuid, name: Some(name.into()) };
        for (timestamp, event) in
            [(time.start, begin), (end, TrackEvent { kind: SLICE_END, track_uuid, ..TrackEvent::default() })]
        {
            self.write(TracePacket { timestamp: Some(timestamp), track_event: Some(event), ..TracePacket::default() })?;
        }
        Ok(())
    }

    /// Traces of several processes can be joined end to end, so no two may share a track.
    fn uuid(&self, track: &str, lane: usize) -> u64 {
        xxh3_64(format!("{} {} {track} {lane}", self.outline.process.host, self.outline.process.pid).as_bytes())
    }

    fn declare(&mut self, track: TrackDescriptor) -> io::Result<()> {
        self.write(TracePacket { track_descriptor: Some(track), ..TracePacket::default() })
    }

    fn write(&mut self, packet: TracePacket) -> io::Result<()> {
        let packet = TracePacket { trusted_packet_sequence_id: self.outline.process.pid.max(1), ..packet };
        self.file.write_all(&Trace { packet: Some(packet) }.encode_to_vec())
    }
}

impl Visitor for Perfetto<'_> {
    fn segment(&mut self, view: &SegmentView) -> io::Result<()> {
        let (segment, (status, reason)) = (view.segment, view.status());
        let simulated = if self.outline.agents[&segment.agent].simulated { " (simulated)" } else { "" };
        let [live, windows, passes, kernels] = ["live runs", "windows", "passes", "kernels"]
            .map(|what| format!("{}{simulated} {what}", agent_label(segment.agent)));

        let name = if reason.is_empty() { "live run".into() } else { format!("live run, not replayed: {reason}") };
        let dispatches = segment.dispatches.len() as u64;
        let notes =
            annotate([("Dispatch_Count", dispatches.into()), ("Status", status.into()), ("Reason", reason.into())]);
        self.slice(&live, &name, segment.live, notes)?;
        if segment.window.nanoseconds() > 0 {
            self.slice(&windows, "window", segment.window, Vec::new())?;
        }
        for (number, pass) in segment.passes.iter().enumerate() {
            let notes = annotate([("Diverged_Chunks", pass.diverged_chunks.into())]);
            self.slice(&passes, &format!("pass {number}"), pass.time, notes)?;
        }
        if view.per_range() || segment.values.is_empty() {
            for (dispatch, kernel) in view.dispatches() {
                let Some(time) = dispatch.time else { continue };
                self.slice(&kernels, &kernel.name, time, annotate([("Dispatch_Id", dispatch.id.into())]))?;
            }
        }
        // Group by group, which is the order in time, so that they share a lane.
        let rows: Vec<_> = view.rows().collect();
        let mut executions: Vec<_> = rows.iter().flat_map(|row| row.executions().map(move |it| (row, it))).collect();
        executions.sort_by_key(|(_, execution)| execution.time.map(|time| time.start));
        for (row, execution) in executions {
            let mut notes =
                annotate([("Dispatch_Id", row.dispatch.id.into()), ("Replay_Pass", execution.group.into())]);
            notes.extend(execution.totals().map(|(counter, value)| DebugAnnotation {
                name: counter.name.clone(),
                double_value: Some(value),
                ..DebugAnnotation::default()
            }));
            let untimed = Interval { start: segment.window.end, end: segment.window.end };
            self.slice(&kernels, &row.kernel.name, execution.time.unwrap_or(untimed), notes)?;
        }
        Ok(())
    }

    fn range(&mut self, range: &RangeReport) -> io::Result<()> {
        self.slice("Ranges", &range.name, range.time, annotate(fields::range(self.outline, range)))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn annotate(fields: impl IntoIterator<Item = (&'static str, Field)>) -> Vec<DebugAnnotation> {
    let annotation = |(name, field): (&str, Field)| {
        let named = DebugAnnotation { name: name.into(), ..DebugAnnotation::default() };
        match field {
            Field::Text(text) => Some(DebugAnnotation { string_value: Some(text), ..named }),
            Field::Number(number) => Some(DebugAnnotation { uint_value: Some(number), ..named }),
            Field::Absent => None,
        }
    };
    fields.into_iter().filter_map(annotation).collect()
}

// The fields that we use of Perfetto's messages. Its default clock is ours, CLOCK_BOOTTIME.

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;

/// The field is repeated, so one trace after another is one longer trace.
#[derive(Message)]
struct Trace {
    #[prost(message, optional, tag = "1")]
    packet: Option<TracePacket>,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
    #[prost(message, optional, tag = "3")]
    process: Option<ProcessDescriptor>,
    #[prost(uint64, optional, tag = "5")]
    parent_uuid: Option<u64>,
}

#[derive(Message)]
struct ProcessDescriptor {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(string, repeated, tag = "2")]
    cmdline: Vec<String>,
    #[prost(string, tag = "6")]
    process_name: String,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, optional, tag = "23")]
    name: Option<String>,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(uint64, optional, tag = "3")]
    uint_value: Option<u64>,
    #[prost(double, optional, tag = "5")]
    double_value: Option<f64>,
    #[prost(string, optional, tag = "6")]
    string_value: Option<String>,
    #[prost(string, tag = "10")]
    name: String,
}

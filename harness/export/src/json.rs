//! rocprofv3's JSON, with `replay_pass` on each counter record. What it has no place for is under
//! the key `rangereplay`.

use crate::publish::Stage;
use crate::{Outline, RangeReport, SegmentView, Visitor, fields};
use rangereplay_engine::clock::Interval;
use rangereplay_engine::counting::Counter;
use rangereplay_engine::gpu::{AgentId, AgentInfo};
use rangereplay_engine::kernel_names::{KernelNames, demangle};
use rangereplay_engine::results::{DispatchRecord, KernelInfo};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

const FILE: &str = "results.json";

/// The version of what is under `rangereplay`.
const VERSION: u32 = 1;
const GPU: u32 = 2;
/// `ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH` and `ROCPROFILER_KERNEL_DISPATCH_COMPLETE`.
const KERNEL_DISPATCH: (u32, u32) = (11, 2);
/// More than any counter has instances, or any program kernels. A damaged file must not make us list billions.
const MOST_ENTRIES: usize = 1 << 17;

/// Three arrays grow with the run. The largest goes straight to the file, and the others follow it.
pub(crate) struct Json<'a> {
    outline: &'a Outline,
    counters: Array,
    dispatches: Array,
    ranges: Array,
}

struct Array {
    file: BufWriter<File>,
    started: bool,
}

impl Array {
    fn next(&mut self) -> io::Result<&mut BufWriter<File>> {
        self.file.write_all(if std::mem::replace(&mut self.started, true) { b",\n" } else { b"\n" })?;
        Ok(&mut self.file)
    }

    fn copy_to(&mut self, target: &mut impl Write) -> io::Result<u64> {
        self.file.rewind()?;
        io::copy(self.file.get_mut(), target)
    }
}

impl<'a> Json<'a> {
    pub(crate) fn create(outline: &'a Outline, stage: &mut Stage) -> io::Result<Self> {
        let mut file = stage.create(FILE)?;
        file.write_all(br#"{"rocprofiler-sdk-tool":[{"#)?;
        for (key, value) in description(outline) {
            writeln!(file, "\"{key}\":{value},")?;
        }
        file.write_all(br#""callback_records":{"counter_collection":["#)?;
        let array = |file| Array { file, started: false };
        Ok(Self {
            outline,
            counters: array(file),
            dispatches: array(stage.scratch()?),
            ranges: array(stage.scratch()?),
        })
    }
}

impl Visitor for Json<'_> {
    fn segment(&mut self, view: &SegmentView) -> io::Result<()> {
        let (agent, (status, reason)) = (view.segment.agent, view.status());
        let reason = Value::from(reason);
        for (dispatch, _) in view.dispatches() {
            let ((kind, operation), shared) = (KERNEL_DISPATCH, shared_members(view, dispatch));
            let data = dispatch_data(agent, dispatch, dispatch.time);
            write!(
                self.dispatches.next()?,
                r#"{{"kind":{kind},"operation":{operation},{shared},{data},"status":"{status}","reason":{reason}}}"#
            )?;
        }
        for row in view.rows() {
            let shared = shared_members(view, &row.dispatch);
            for execution in row.executions() {
                let (file, data) = (self.counters.next()?, dispatch_data(agent, &row.dispatch, execution.time));
                write!(file, r#"{{{shared},"replay_pass":{},"dispatch_data":{{{data}}},"records":["#, execution.group)?;
                let samples =
                    execution.samples().flat_map(|(counter, samples)| samples.iter().map(|it| (counter.id, it)));
                for (index, (id, sample)) in samples.enumerate() {
                    write!(file, r#"{}{{"counter_id":{{"handle":{id}}},"value":"#, if index == 0 { "" } else { "," })?;
                    serde_json::to_writer(&mut *file, sample)?;
                    file.write_all(b"}")?;
                }
                file.write_all(b"]}")?;
            }
        }
        Ok(())
    }

    fn range(&mut self, range: &RangeReport) -> io::Result<()> {
        write!(self.ranges.next()?, "{}", fields::to_json(fields::range(self.outline, range)))
    }

    fn finish(&mut self) -> io::Result<()> {
        let Outline { process, complete, problems, .. } = self.outline;
        let file = &mut self.counters.file;
        file.write_all(b"]},\n\"buffer_records\":{\"kernel_dispatch\":[")?;
        self.dispatches.copy_to(file)?;
        let (simulated, rank, problems) = (self.outline.simulated(), json!(process.rank), json!(problems));
        write!(file, r#"]}},"rangereplay":{{"version":{VERSION},"complete":{complete},"simulated":{simulated},"#)?;
        write!(file, r#""rank":{rank},"problems":{problems},"ranges":["#)?;
        self.ranges.copy_to(file)?;
        file.write_all(b"]}}]}\n")?;
        file.flush()
    }
}

fn shared_members(view: &SegmentView, dispatch: &DispatchRecord) -> String {
    let caller = view.outline.has_callers.then(|| view.caller(dispatch));
    let caller = caller
        .map(|it| format!(r#","source":{},"parent_api":{}"#, json!(it.source), json!(it.parent_api)))
        .unwrap_or_default();
    format!(r#""thread_id":{},"stream_id":{{"handle":0}},"range_id":{}{caller}"#, dispatch.thread, dispatch.range)
}

/// The members that a traced dispatch and a counted one have in common.
fn dispatch_data(agent: AgentId, dispatch: &DispatchRecord, time: Option<Interval>) -> String {
    let DispatchRecord { id, kernel, queue, shared_bytes, scratch_bytes, .. } = dispatch;
    let size = |[x, y, z]: [u64; 3]| format!(r#"{{"x":{x},"y":{y},"z":{z}}}"#);
    let (workgroup, grid) = (size(dispatch.workgroup.map(u64::from)), size(dispatch.grid));
    let (start, end) = (json!(time.map(|time| time.start)), json!(time.map(|time| time.end)));
    format!(
        "\"size\":0,\"correlation_id\":{{\"internal\":{id},\"external\":0}},\"start_timestamp\":{start},\
         \"end_timestamp\":{end},\"dispatch_info\":{{\"size\":0,\"agent_id\":{{\"handle\":{agent}}},\
         \"queue_id\":{{\"handle\":{queue}}},\"kernel_id\":{kernel},\"dispatch_id\":{id},\
         \"private_segment_size\":{scratch_bytes},\"group_segment_size\":{shared_bytes},\
         \"workgroup_size\":{workgroup},\"grid_size\":{grid}}}"
    )
}

fn description(outline: &Outline) -> [(&'static str, Value); 8] {
    let process = &outline.process;
    let metadata = json!({
        "pid": process.pid, "ppid": process.parent_pid, "command": process.command,
        "init_time": process.started, "fini_time": outline.last_time, "node": {"hostname": process.host},
    });
    // Scripts index this array by kernel id, so an unused id has an empty entry, as 0 has in rocprofv3.
    let (mut symbols, unused) = (Vec::new(), KernelInfo::default());
    for kernel in outline.kernels.values() {
        let index = usize::try_from(kernel.id).unwrap_or(0).min(MOST_ENTRIES);
        symbols.resize_with(index.max(symbols.len()), || kernel_symbol(&unused));
        symbols.push(kernel_symbol(kernel));
    }
    [
        ("metadata", metadata),
        ("agents", outline.agents.values().map(|info| agent(outline, info)).collect()),
        ("counters", outline.counters.iter().map(|(&(agent, _), it)| counter(agent, it)).collect()),
        ("kernel_symbols", symbols.into()),
        ("strings", json!({})),
        ("code_objects", json!([])),
        ("host_functions", json!([])),
        ("summary", json!([])),
    ]
}

fn agent(outline: &Outline, info: &AgentInfo) -> Value {
    let mut agent = fields::to_json(fields::agent(outline, info));
    agent["id"] = json!({"handle": info.id});
    agent["type"] = GPU.into();
    agent
}

fn counter(agent: AgentId, counter: &Counter) -> Value {
    let dimensions = counter.dimensions.iter().enumerate();
    let dimensions = dimensions.map(|(id, it)| json!({"id": id, "name": it.name, "instance_size": it.extent}));
    let instance = |instance: usize| {
        let mut stride = counter.samples();
        let coordinates = counter.dimensions.iter().map(|dimension| {
            stride = (stride / dimension.extent as usize).max(1);
            json!({"dimension_name": dimension.name, "index": instance / stride % dimension.extent as usize})
        });
        json!({"instance_id": instance, "counter_id": counter.id, "dimensions": coordinates.collect::<Value>()})
    };
    json!({
        "id": {"handle": counter.id}, "agent_id": {"handle": agent}, "name": counter.name,
        "description": counter.description, "block": counter.block, "expression": counter.expression,
        "is_constant": 0, "is_derived": u8::from(!counter.expression.is_empty()),
        "dimensions": dimensions.collect::<Value>(),
        "instances": (0..counter.samples().min(MOST_ENTRIES)).map(instance).collect::<Value>(),
    })
}

fn kernel_symbol(kernel: &KernelInfo) -> Value {
    let resources = kernel.resources;
    json!({
        "kernel_id": kernel.id, "kernel_name": kernel.symbol, "demangled_kernel_name": demangle(&kernel.symbol),
        "truncated_kernel_name": KernelNames::Truncated.of(&kernel.symbol),
        "formatted_kernel_name": kernel.name, "kernarg_segment_size": resources.argument_bytes,
        "group_segment_size": resources.static_shared_bytes, "sgpr_count": resources.scalar_registers,
        "arch_vgpr_count": resources.vector_registers, "accum_vgpr_count": resources.accumulator_registers,
    })
}

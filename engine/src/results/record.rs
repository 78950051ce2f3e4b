//! The records of a result file. Fields and variants are stored by position, so any change but a
//! new last variant needs a new format version.
//!
//! A record comes after every record that it refers to.

use crate::address::Span;
use crate::clock::Interval;
use crate::counting::Schedule;
use crate::gpu::{AgentId, AgentInfo};
use crate::reason::Reason;
use crate::settings::{CacheControl, Per, ReplayMode};
use serde::{Deserialize, Serialize};

/// Counted from 1 in each process.
pub type RangeId = u64;

/// The range of the work outside every marker, when a whole program is profiled.
pub const UNMARKED: RangeId = 0;

/// Counted from 1 in each process. The same code on two agents is two kernels.
pub type KernelId = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Always first.
    Process(Process),
    Agent(AgentInfo),
    /// The meaning of the values in this agent's segments.
    Schedule {
        agent: AgentId,
        schedule: Schedule,
    },
    /// A kernel that was launched where the filters could see it, selected or not.
    Kernel(KernelInfo),
    /// The name of a marker that was not selected, once for each name.
    RangeSeen(String),
    RangeBegin(RangeBegin),
    /// All of the range's segments have been written.
    RangeEnd {
        id: RangeId,
        time: u64,
    },
    /// Something other than a dispatch ran once in these ranges, or ended a segment early.
    Split {
        agent: AgentId,
        ranges: Vec<RangeId>,
        reason: Reason,
    },
    /// A long replay has finished `pass` of `passes`.
    Progress {
        agent: AgentId,
        dispatches: u64,
        pass: u32,
        passes: u32,
    },
    Segment(Box<Segment>),
    /// Something that cost the whole process its profile, with the remedy.
    Problem(String),
    /// Nothing is missing so far. If it is not the last record, the process was cut short.
    End {
        time: u64,
    },
    /// Who launched a selected dispatch, if that was asked for. It comes before the dispatch's segment.
    Caller {
        dispatch: u64,
        caller: Caller,
    },
    /// The name of the process's file in the capture's folder.
    Capture(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// The file name of the library, or the program, that made the launch.
    pub source: String,
    /// The outermost library call that the program made, or the launch call itself.
    pub parent_api: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub host: String,
    pub pid: u32,
    pub parent_pid: u32,
    /// From the launcher's environment: MPI, Slurm or torchrun.
    pub rank: Option<u32>,
    pub command: Vec<String>,
    pub started: u64,
    /// Whether counters were asked for. `verify` asks for none.
    pub counting: bool,
    pub mode: ReplayMode,
    pub per: Per,
    pub cache: CacheControl,
    /// Whether passes were compared with the live run.
    pub compared: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelInfo {
    pub id: KernelId,
    pub agent: AgentId,
    /// As in the code object, without `.kd`.
    pub symbol: String,
    /// Demangled, unless the settings ask for another form. Filters match this.
    pub name: String,
    pub resources: KernelResources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelResources {
    pub vector_registers: u32,
    pub accumulator_registers: u32,
    pub scalar_registers: u32,
    pub static_shared_bytes: u32,
    pub argument_bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeBegin {
    pub id: RangeId,
    pub name: String,
    pub thread: u32,
    pub time: u64,
}

/// Selected dispatches that were replayed together, or that ran once for one reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub agent: AgentId,
    /// Each range that was open for some of the dispatches, and for how many.
    pub ranges: Vec<(RangeId, u64)>,
    pub dispatches: Vec<DispatchRecord>,
    /// Why the dispatches have no counters, or were not verified.
    pub declined: Option<Reason>,
    /// The passes that were asked for, in order. Rehearsals and searches are not among them.
    pub passes: Vec<Pass>,
    /// Rows of the agent's [`Schedule::width`]: one for each dispatch, or one in all with
    /// [`Per::Range`]. Empty if declined or not counting.
    pub values: Vec<f64>,
    pub divergence: Option<Divergence>,
    /// From the first submission to the end of the program's own execution.
    pub live: Interval,
    /// While the replay held the agent.
    pub window: Interval,
    pub cost: Cost,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DispatchRecord {
    /// Counted from 1 in each process, over the dispatches that the filters judged.
    pub id: u64,
    pub kernel: KernelId,
    /// The innermost range that its thread had open, else the newest open one.
    pub range: RangeId,
    pub queue: u64,
    pub thread: u32,
    /// In work-items.
    pub grid: [u64; 3],
    pub workgroup: [u32; 3],
    pub shared_bytes: u32,
    pub scratch_bytes: u32,
    /// Its execution in one replay, if it was timed alone.
    pub time: Option<Interval>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    pub time: Interval,
    /// One for each row, or none if this pass was not timed row by row.
    pub rows: Vec<Interval>,
    /// The chunks of memory that it left different from the live run.
    pub diverged_chunks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Divergence {
    pub kind: DivergenceKind,
    /// The first pass that differed from the live run, from 0.
    pub pass: u32,
    /// How many allocations differed in any pass: `Divergence_Count`.
    pub allocation_count: u64,
    /// The size of the chunks that differed in any pass.
    pub bytes: u64,
    /// The first few of those allocations.
    pub allocations: Vec<DivergedAllocation>,
    /// The first dispatch whose output differs. Only `verify` searches for it.
    pub dispatch: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DivergenceKind {
    /// The passes differ among themselves, as with float atomics or a clock.
    NotReproducible,
    /// The passes agree, but not with the live run.
    MissedState,
    /// One pass cannot tell these apart.
    Undetermined,
    /// A pass did not start from the entry state.
    NotRestored,
}

impl DivergenceKind {
    pub fn describe(self) -> &'static str {
        match self {
            Self::NotReproducible => {
                "not reproducible: the passes also differ among themselves, as with float atomics, a race or a clock"
            }
            Self::MissedState => {
                "missed state: the passes agree with one another, so the live run read something that the replay did not have"
            }
            Self::Undetermined => "it takes two passes to tell whether the work is reproducible",
            Self::NotRestored => "not restored: the digest check found that a pass did not start from the entry state",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DivergedAllocation {
    pub span: Span,
    /// The call that made it, or the variable's name.
    pub origin: String,
    /// The first few runs of differing bytes, as offsets from its start: first, and one past last.
    pub offsets: Vec<(u64, u64)>,
}

/// Where the entry state was kept, from quickest to slowest. A segment names the slowest it used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tier {
    #[default]
    None,
    Device,
    Parity,
    Host,
    Disk,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub tier: Tier,
    /// Whether the cache was flushed before each pass.
    pub flushed: bool,
    /// The memory that the snapshot covers.
    pub snapshot_bytes: u64,
    /// The chunks that the live run changed.
    pub written_bytes: u64,
    pub saved_bytes: u64,
    pub hashed_bytes: u64,
    pub restored_bytes: u64,
    /// Nanoseconds waiting for the program's work.
    pub drain_time: u64,
    /// Nanoseconds keeping the entry and exit states.
    pub save_time: u64,
    pub restore_time: u64,
    /// Nanoseconds digesting after passes.
    pub verify_time: u64,
    /// Nanoseconds executing passes, and setting up and reading their counters.
    pub pass_time: u64,
}

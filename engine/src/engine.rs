//! One process's engine: its agents, memory, ranges and result file.
//!
//! Locks are taken in this order: gates by agent id, an agent's recorder, then any one of the
//! inventory, the ranges and the list of agents, then the writer. No lock but a lent gate is held
//! while a tool's code runs.

use crate::address::Span;
use crate::agent::{Agent, Ticket};
use crate::capture::Recording;
use crate::client::Client;
use crate::clock;
use crate::filter::Filters;
use crate::gpu::{AgentId, Gpu};
use crate::handshake::HANDSHAKE;
use crate::inventory::{Inventory, Kind};
use crate::ranges::Ranges;
use crate::reason::{Cause, Reason};
use crate::results::{Caller, RangeId, Record, Tally, Writer};
use crate::settings::Settings;
use crate::window::Window;
use parking_lot::{Mutex, RwLock};
use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// What the engine needs to know of the process around it.
pub trait Host: Send + Sync {
    /// Whether nothing but the calling thread can touch the program's host memory: no other thread
    /// of its own, and no network adapter, other rank or asynchronous I/O. If in doubt, false.
    fn alone(&self) -> bool;

    /// Whether the program's code on this thread was called by a GPU runtime, whose work waits for it.
    fn in_host_callback(&self) -> bool;

    /// Who is making the launch that this thread is in. `call` is the back end's name for it.
    fn caller(&self, call: &str) -> Caller;

    /// Until the result is dropped, no signal handler of the program's interrupts a hooked call.
    fn defer_signals(&self) -> Box<dyn Any>;
}

pub struct Engine {
    pub(crate) settings: Settings,
    pub(crate) filters: Filters,
    pub(crate) ranges: Ranges,
    pub(crate) writer: Arc<Writer>,
    pub(crate) host: Box<dyn Host>,
    pub(crate) last_dispatch: AtomicU64,
    pub(crate) last_kernel: AtomicU64,
    pub(crate) capture: Mutex<Option<Recording>>,
    inventory: Inventory,
    agents: RwLock<Vec<&'static Agent>>,
    has_agents: AtomicBool,
    /// Pairs with peer access, both ways round.
    links: RwLock<BTreeSet<(AgentId, AgentId)>>,
}

impl Engine {
    /// The engine is never freed: hooks are still called after the last exit handler.
    pub fn new(settings: Settings, host: Box<dyn Host>) -> Result<&'static Self, regex::Error> {
        let writer = Arc::new(Writer::new(&settings));
        Ok(Box::leak(Box::new(Self {
            filters: Filters::new(&settings)?,
            ranges: Ranges::new(&settings, writer.clone()),
            settings,
            writer,
            host,
            last_dispatch: AtomicU64::new(0),
            last_kernel: AtomicU64::new(0),
            capture: Mutex::default(),
            inventory: Inventory::default(),
            agents: RwLock::default(),
            has_agents: AtomicBool::new(false),
            links: RwLock::default(),
        })))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub fn add_agent(&'static self, gpu: Arc<dyn Gpu>) -> &'static Agent {
        self.has_agents.store(true, SeqCst);
        self.writer.open();
        self.writer.send(Record::Agent(gpu.info().clone()));
        let agent = Box::leak(Box::new(Agent::new(self, gpu)));
        let mut agents = self.agents.write();
        // A runtime that is shut down and started again gives its GPUs anew.
        agents.retain(|old| old.id() != agent.id());
        agents.push(agent);
        agent
    }

    /// Takes no lock, so it can be asked after a fork.
    pub fn has_agents(&self) -> bool {
        self.has_agents.load(SeqCst)
    }

    pub fn agents(&self) -> Vec<&'static Agent> {
        self.agents.read().clone()
    }

    /// `None` if nobody wants this range.
    pub fn begin_range(&self, name: &str, client: Option<Arc<dyn Client>>) -> Option<RangeId> {
        let has_tool = client.is_some();
        let opened = self.ranges.begin(name, self.filters.selects_range(name), thread_id(), client)?;
        if opened.splits {
            self.settle_at_marker(has_tool);
            // If the process dies in this range, the results must say that it had begun.
            self.writer.flush();
        }
        Some(opened.id)
    }

    /// Returns once an outermost range has been replayed and is on disk. A range with a client
    /// gives what became of its dispatches.
    pub fn end_range(&self, id: RangeId) -> Option<Tally> {
        let (range, splits) = self.ranges.end(id)?;
        if splits {
            self.settle_at_marker(range.tool.is_some());
        }
        let tally = range.tool.as_ref().map(|tool| {
            // Another thread may still be in a segment of this range, if a callback cost it the window.
            let start = Instant::now();
            while Arc::strong_count(&range) > 1 && start.elapsed() < self.settings.wait_limit {
                std::thread::sleep(Duration::from_micros(100));
            }
            tool.tally.lock().clone()
        });
        drop(range);
        if splits {
            self.writer.flush();
        }
        HANDSHAKE.range_closed.fetch_add(1, SeqCst);
        tally
    }

    /// Whether anyone wants the work that is submitted now.
    pub fn is_watched(&self) -> bool {
        self.ranges.is_watched()
    }

    pub fn is_finished(&self) -> bool {
        self.ranges.is_finished()
    }

    /// A tool gets its answer before the end of its range returns, so its ranges cannot wait.
    fn settle_at_marker(&self, for_tool: bool) {
        // A window may be draining the very work that waits for this thread. The next launch ends the segment.
        if !for_tool && self.host.in_host_callback() {
            return;
        }
        for agent in self.agents().into_iter().filter(|agent| for_tool || !agent.postponed.load(SeqCst)) {
            drop(Window::quiesce(&[agent], None));
        }
    }

    /// Ends and replays every agent's segment.
    pub fn settle(&self, reason: impl Into<Option<Reason>>) {
        let reason = reason.into();
        for agent in self.agents() {
            // Even an idle agent's gate is taken: a thread may be about to open a segment there.
            drop(Window::quiesce(&[agent], reason.as_ref()));
        }
    }

    /// Replays what is left and completes the result file. Later work passes through.
    pub fn finish(&self) {
        if self.ranges.finish() {
            self.checkpoint(None);
        } else {
            // A file is whole only if nothing follows its last `End`.
            self.complete_file();
        }
    }

    /// Reports why nothing is counted from now on, and finishes.
    pub fn give_up(&self, problem: impl Into<String>) {
        self.problem(problem);
        self.finish();
    }

    /// Leaves the result file complete in case the process ends now, as it may at an `exec`.
    pub fn checkpoint(&self, reason: impl Into<Option<Reason>>) {
        self.settle(reason);
        self.agents().into_iter().for_each(Agent::end_turn);
        self.complete_file();
    }

    fn complete_file(&self) {
        self.writer.send(Record::End { time: clock::now() });
        self.writer.flush();
    }

    /// Reports something that costs this process its profile, with the remedy.
    pub fn problem(&self, text: impl Into<String>) {
        self.writer.open();
        self.writer.send(Record::Problem(text.into()));
    }

    /// For a call that touches several agents and is not replayed.
    pub fn run_once(&self, agents: &[&'static Agent], reason: Reason) -> Ticket {
        Ticket::run_once(agents, &reason)
    }

    /// For a call that frees, unmaps or unloads `span`, which is untracked at once.
    pub fn freeing(&self, call: &str, span: Span) -> Ticket {
        let regions = self.inventory.overlapping(span);
        let mut owners = self.agents();
        owners.retain(|agent| regions.iter().any(|region| region.kind == Kind::Device(agent.id())));
        let ticket = Ticket::between_segments(&owners, &Reason::new(Cause::MemoryChange, call));
        self.inventory.untrack(span);
        ticket
    }

    /// From now on, kernels of either agent may touch the other's memory. Hold no ticket.
    pub fn link(&self, a: &'static Agent, b: &'static Agent) {
        if a.id() != b.id() && !self.links.read().contains(&(a.id(), b.id())) {
            let _ticket = Ticket::between_segments(&[a, b], &Reason::new(Cause::PeerMemory, "peer access"));
            self.links.write().extend([(a.id(), b.id()), (b.id(), a.id())]);
        }
    }

    pub(crate) fn peers(&self, agent: AgentId) -> Vec<&'static Agent> {
        if self.links.read().is_empty() {
            return Vec::new();
        }
        let linked: Vec<_> = self.links.read().range((agent, 0)..=(agent, AgentId::MAX)).map(|link| link.1).collect();
        self.agents.read().iter().copied().filter(|other| linked.contains(&other.id())).collect()
    }
}

pub(crate) fn thread_id() -> u32 {
    nix::unistd::gettid().as_raw().unsigned_abs()
}

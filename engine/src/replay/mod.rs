//! Passes over one segment, as a [`crate::client::Client`] asks for them.
//!
//! Every pass starts from the entry state, shown by digest, and is compared with the live run.

mod compare;
mod inspect;
mod job;
mod locate;

use crate::agent::Agent;
use crate::clock::{self, Interval};
use crate::counting::{Plan, Readings};
use crate::faults::FAULTS;
use crate::gpu::{Gpu, GpuError, GpuResult};
use crate::handshake::HANDSHAKE;
use crate::operation::Operation;
use crate::reason::{Cause, Reason};
use crate::results::{Pass, Record, Segment};
use crate::settings::{CacheControl, Per};
use crate::snapshot::{RestoreError, Snapshot};
use crate::window::Window;
use compare::Comparison;
pub(crate) use job::JobClient;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// How often, at most, a long replay reports its progress, in nanoseconds.
const PROGRESS_INTERVAL: u64 = 250_000_000;
/// How many times a stuck pass is given the exit state before the program has to be stopped.
const RESCUES: u32 = 50;

pub struct Replay<'a> {
    agent: &'static Agent,
    window: &'a Window,
    operations: &'a [Operation],
    snapshot: &'a mut Snapshot,
    /// Past this, an uncounted pass is taken to be stuck.
    limit: Duration,
    passes: Vec<Pass>,
    comparison: Comparison,
    /// Each selected dispatch's time, from the first execution that gave them.
    times: Vec<Interval>,
    values: Vec<f64>,
    rehearsed: bool,
    /// Set once nothing more may be replayed.
    failure: Option<Reason>,
    stuck_row: Option<usize>,
    last_progress: u64,
}

impl<'a> Replay<'a> {
    pub(crate) fn new(
        agent: &'static Agent,
        window: &'a Window,
        operations: &'a [Operation],
        snapshot: &'a mut Snapshot,
        live: Interval,
    ) -> Self {
        // Work that overlapped in the live run now runs in turn, so it may take several times longer.
        let limit = agent.engine.settings.wait_limit / 10 + Duration::from_nanos(live.nanoseconds()) * 8;
        Self {
            agent,
            window,
            operations,
            snapshot,
            limit,
            passes: Vec::new(),
            comparison: Comparison::default(),
            times: Vec::new(),
            values: Vec::new(),
            rehearsed: false,
            failure: (!window.is_held()).then(|| Reason::new(Cause::Reentered, "")),
            stuck_row: None,
            last_progress: clock::now(),
        }
    }

    pub fn gpu(&self) -> &'a Arc<dyn Gpu> {
        &self.agent.gpu
    }

    /// The segment. Rows of times and counters follow its selected dispatches.
    pub fn operations(&self) -> &'a [Operation] {
        self.operations
    }

    /// One pass with no counters. Returns the time of each selected dispatch.
    pub fn run(&mut self) -> Result<Vec<Interval>, Reason> {
        let (gpu, operations, limit) = (self.gpu(), self.operations, self.limit);
        let (times, time) = self.execute(|| gpu.run(operations, limit))?;
        self.rehearsed = true;
        self.keep_times(&times);
        self.record_pass(time, times.clone())?;
        Ok(times)
    }

    /// As many passes as `plan` needs, with one row for each selected dispatch.
    pub fn collect(&mut self, plan: &dyn Plan) -> Result<Readings, Reason> {
        self.collect_per(plan, Per::Dispatch)
    }

    fn collect_per(&mut self, plan: &dyn Plan, per: Per) -> Result<Readings, Reason> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if per == Per::Dispatch && (!plan.times_dispatches() || self.has_overlap()) {
            self.rehearse()?;
        }
        if self.agent.postponed.load(SeqCst) {
            return Err(Reason::new(Cause::StreamCapture, ""));
        }
        let _turn = self.agent.take_turn()?;

        let unavailable = |error: GpuError| Reason::new(Cause::NoCounters, error.to_string());
        let start = clock::now();
        let mut collection = plan.start(self.operations, per).map_err(unavailable)?;
        self.snapshot.cost.pass_time += clock::now() - start;
        let limit = self.limit + self.agent.engine.settings.wait_limit;
        for done in 1.. {
            let (pass, time) = self.execute(|| collection.pass(limit))?;
            if per == Per::Dispatch {
                self.keep_times(&pass.times);
            }
            self.record_pass(time, pass.times)?;
            self.report_progress(done, plan.schedule().passes);
            if pass.last {
                break;
            }
        }
        let start = clock::now();
        let readings = collection.finish().map_err(unavailable)?;
        self.snapshot.cost.pass_time += clock::now() - start;

        let rows = if per == Per::Range { 1 } else { self.operations.iter().filter_map(Operation::selected).count() };
        if readings.values.len() != rows * plan.schedule().width() {
            return Err(Reason::new(Cause::NoCounters, "some dispatches were not counted"));
        }
        for (time, duration) in self.times.iter_mut().zip(readings.durations.iter().flatten()) {
            time.end = time.start + duration;
        }
        Ok(readings)
    }

    /// Runs a tool's code with the program's own memory in place. If that code submits work, or
    /// keeps other threads waiting past the limit, the window is given up and no pass can follow.
    pub fn call_out<T>(&mut self, callback: impl FnOnce() -> T) -> Result<T, Reason> {
        self.put_back();
        let result = self.window.lend(callback);
        if !self.window.is_held() {
            self.failure.get_or_insert(Reason::new(Cause::Reentered, ""));
        } else if self.snapshot.host_changed_anything() {
            self.failure.get_or_insert(Reason::new(Cause::Reentered, "it wrote pinned or managed memory"));
        }
        self.failure.clone().map_or(Ok(result), Err)
    }

    /// Whether work on two queues could run at once, and so might depend on that.
    fn has_overlap(&self) -> bool {
        self.operations.array_windows().any(|[earlier, later]| earlier.queue != later.queue)
    }

    /// An uncounted pass, which times the dispatches and shows that they end when run in turn. A
    /// pass that sticks while counters are running could not be helped.
    fn rehearse(&mut self) -> Result<(), Reason> {
        if !std::mem::replace(&mut self.rehearsed, true) {
            let (gpu, operations, limit) = (self.gpu(), self.operations, self.limit);
            let (times, _) = self.execute(|| gpu.run(operations, limit))?;
            self.keep_times(&times);
        }
        Ok(())
    }

    fn keep_times(&mut self, times: &[Interval]) {
        if self.times.is_empty() {
            self.times = times.to_vec();
        }
    }

    /// Restores the entry state, runs `pass`, and digests what it left.
    fn execute<T>(&mut self, pass: impl FnOnce() -> GpuResult<T>) -> Result<(T, Interval), Reason> {
        self.rewind()?;
        HANDSHAKE.pass.store(self.passes.len() as u64 + 1, SeqCst);
        let start = clock::now();
        let outcome = pass();
        let time = Interval::since(start);
        self.snapshot.cost.pass_time += time.nanoseconds();
        let output = self.check(outcome)?;
        self.snapshot.observe().map_err(|error| self.fail(error.into()))?;
        Ok((output, time))
    }

    fn rewind(&mut self) -> Result<(), Reason> {
        self.failure.clone().map_or(Ok(()), Err)?;
        match self.snapshot.restore_entry() {
            Ok(()) => {}
            Err(RestoreError::Gpu(error)) => return Err(self.fail(error.into())),
            Err(RestoreError::Mismatch) => {
                self.comparison.not_restored = true;
                if !FAULTS.no_restore {
                    return Err(self.fail(Reason::new(Cause::NotRestored, "")));
                }
            }
        }
        if self.agent.engine.settings.cache == CacheControl::Flush {
            self.snapshot.flush_cache().map_err(|error| self.fail(error.into()))?;
        }
        self.snapshot.disturb();
        Ok(())
    }

    /// After a failed submission, makes sure that none of it is still running.
    fn check<T>(&mut self, outcome: GpuResult<T>) -> Result<T, Reason> {
        outcome.map_err(|error| {
            self.rescue();
            if let GpuError::Stuck(row) = error {
                self.stuck_row = Some(row);
            }
            self.fail(match error {
                GpuError::Timeout(_) => Reason::new(Cause::WaitsOnOthers, ""),
                other => other.into(),
            })
        })
    }

    /// The live run ended, so what a stuck kernel waits for is most likely in the exit state.
    fn rescue(&mut self) {
        let gpu = self.gpu();
        let mut outcome = gpu.recover(self.limit);
        for _ in 0..RESCUES {
            if !matches!(outcome, Err(GpuError::Timeout(_))) {
                break;
            }
            // If this fails, so will the wait, and that is what is reported.
            let _ = self.snapshot.write_exit_versions();
            outcome = gpu.recover(self.agent.engine.settings.wait_limit / RESCUES);
        }
        if let Err(error) = outcome {
            stop_program(&format!("a replayed kernel could not be ended ({error})"));
        }
    }

    fn fail(&mut self, reason: Reason) -> Reason {
        self.failure.get_or_insert(reason).clone()
    }

    fn record_pass(&mut self, time: Interval, rows: Vec<Interval>) -> Result<(), Reason> {
        let mut diverged_chunks = 0;
        if self.agent.engine.settings.compare {
            let number = u32::try_from(self.passes.len()).unwrap_or(u32::MAX);
            diverged_chunks = self.comparison.add(number, self.snapshot).map_err(|error| self.fail(error.into()))?;
        }
        self.passes.push(Pass { time, rows, diverged_chunks });
        Ok(())
    }

    fn report_progress(&mut self, pass: u32, passes: u32) {
        if clock::now() - self.last_progress >= PROGRESS_INTERVAL {
            self.last_progress = clock::now();
            let dispatches = self.operations.iter().filter_map(Operation::selected).count() as u64;
            self.agent.engine.writer.send(Record::Progress { agent: self.agent.id(), dispatches, pass, passes });
        }
    }

    fn put_back(&mut self) {
        if let Err(error) = self.snapshot.restore_exit() {
            stop_program(&error.to_string());
        }
    }

    /// The selected dispatch at which a pass stuck, if one did.
    pub(crate) fn stuck_row(&self) -> Option<usize> {
        self.stuck_row
    }

    /// Gives the program its memory back, and fills in what the passes found.
    pub(crate) fn finish(mut self, outcome: Result<(), Reason>, record: &mut Segment) {
        self.put_back();
        let not_restored = self.comparison.not_restored.then(|| Reason::new(Cause::NotRestored, ""));
        record.declined = outcome.err().or(not_restored);
        record.divergence = self.comparison.divergence(self.snapshot);
        record.cost = self.snapshot.cost;
        record.passes = self.passes;
        if record.declined.is_none() {
            record.values = self.values;
            for (dispatch, time) in record.dispatches.iter_mut().zip(self.times) {
                dispatch.time = Some(time);
            }
        }
    }
}

/// The one thing worse than stopping the program is letting it go on with the wrong memory.
fn stop_program(why: &str) -> ! {
    use std::io::Write;
    let _ =
        writeln!(std::io::stderr(), "rangereplay: stopping the program, whose GPU memory cannot be put back: {why}");
    std::process::abort()
}

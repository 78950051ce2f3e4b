//! A subscriber's range, from CONFIG to CLOSE.

use super::callback::{self, Data, c_string};
use super::contexts::{Subscriber, start_locally, stop_locally};
use super::passes::Driver;
use parking_lot::Mutex;
use rangereplay_api::abi::{ContinueCallback, Operation, Outcome, Phase, RangeData};
use rangereplay_engine::client::Client;
use rangereplay_engine::engine::Engine;
use rangereplay_engine::reason::{Cause, Reason};
use rangereplay_engine::results::{RangeId, Status, Tally};
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::Receiver;

/// What the tool asked for at CONFIG.
pub struct ToolRange {
    pub id: u64,
    name: CString,
    subscriber: Subscriber,
    user_data: Data,
    /// The program's own run included. 0 is open-ended.
    passes: u64,
    should_continue: ContinueCallback,
    pub segments: AtomicU64,
    pub last_agent: AtomicU64,
    /// Callbacks that their segment stopped waiting for. CLOSE comes after them.
    pub late: Mutex<Vec<Receiver<()>>>,
}

pub struct OpenRange {
    tool: Arc<ToolRange>,
    /// `None` if nobody wants the range, or the engine takes no more.
    engine_id: Option<RangeId>,
}

impl OpenRange {
    pub fn begin(engine: &Engine, subscriber: Subscriber, id: u64, name: &str) -> Self {
        let tool = Arc::new(ToolRange::configure(subscriber, id, name));
        // A range that the tool does not want is still a marker for the command.
        let driver =
            || Arc::new(Driver { range: tool.clone(), limit: engine.settings().wait_limit }) as Arc<dyn Client>;
        let client = tool.wants_replay().then(driver);
        Self { engine_id: callback::in_our_call(|| engine.begin_range(name, client)), tool }
    }

    pub fn end(self, engine: &Engine) {
        let Self { tool, engine_id } = self;
        let tally = engine_id.and_then(|id| callback::in_our_call(|| engine.end_range(id)));
        let late = std::mem::take(&mut *tool.late.lock());
        for callbacks in late {
            let _ = callbacks.recv_timeout(engine.settings().wait_limit);
        }
        let (status, reason) = match &tally {
            Some(tally) => (outcome(tally), reasons(tally)),
            None if tool.wants_replay() => {
                (Outcome::Declined, "too many ranges are open, or the process is ending".into())
            }
            None => (Outcome::NoPassCount, Reason::new(Cause::NotRequested, "").to_string()),
        };
        let (tally, reason) = (tally.unwrap_or_default(), c_string(&reason));
        for phase in [Phase::Enter, Phase::Exit] {
            let mut data = RangeData {
                agent_id: tool.last_agent.load(SeqCst),
                dispatch_count: tally.dispatches,
                status,
                divergence_count: tally.divergences,
                reason: reason.as_ptr(),
                segment: tool.segments.load(SeqCst),
                ..tool.data()
            };
            tool.tell(Operation::Close, phase, &mut data);
        }
    }
}

impl ToolRange {
    fn configure(subscriber: Subscriber, id: u64, name: &str) -> Self {
        let mut range = Self {
            id,
            name: c_string(name),
            subscriber,
            user_data: Data(std::ptr::null_mut()),
            passes: 1,
            should_continue: None,
            segments: 0.into(),
            last_agent: 0.into(),
            late: Mutex::default(),
        };
        let mut asked = range.data();
        range.tell(Operation::Config, Phase::Enter, &mut asked);
        range.user_data = Data(asked.user_data);
        range.should_continue = asked.replay_continue_cb;
        // SAFETY: the tool set this callback for these arguments.
        let count = asked.pass_count_cb.map(|count| callback::run(|| unsafe { count(id, asked.user_data) }));
        // With nothing to stop it, an open-ended replay would never end.
        range.passes = count.filter(|&count| count > 0 || range.should_continue.is_some()).unwrap_or(1);
        range.tell(Operation::Config, Phase::Exit, &mut range.data());
        range
    }

    fn wants_replay(&self) -> bool {
        self.passes != 1
    }

    /// What every callback of this range is told.
    pub fn data(&self) -> RangeData {
        RangeData {
            size: size_of::<RangeData>() as u64,
            range_id: self.id,
            pass_count_cb: None,
            replay_continue_cb: None,
            current_pass: 0,
            total_passes: self.passes,
            replay_local_start_context_cb: Some(start_locally),
            replay_local_stop_context_cb: Some(stop_locally),
            agent_id: 0,
            dispatch_count: 0,
            status: Outcome::NoDispatch,
            divergence_count: 0,
            user_data: self.user_data.0,
            name: self.name.as_ptr(),
            reason: c"".as_ptr(),
            segment: 0,
        }
    }

    pub fn tell(&self, operation: Operation, phase: Phase, data: &mut RangeData) {
        let Subscriber { callback, data: tool_data } = self.subscriber;
        // SAFETY: the tool gave this callback for these arguments, and `data` outlives the call.
        callback::run(|| unsafe { callback(operation, phase, data, tool_data.0) });
    }

    /// Whether another pass follows `pass`. The tool is asked after the last one too.
    pub fn continues_after(&self, pass: u64) -> bool {
        let wanted = self.should_continue.is_none_or(|ask| {
            // SAFETY: the tool set this callback for these arguments.
            callback::run(|| unsafe { ask(self.id, pass, self.passes, self.user_data.0) }) != 0
        });
        wanted && pass + 1 != self.passes
    }
}

fn outcome(tally: &Tally) -> Outcome {
    match tally.status() {
        Status::Replayed => Outcome::Replayed,
        Status::Partial => Outcome::Partial,
        Status::Declined => Outcome::Declined,
        Status::Empty => Outcome::NoDispatch,
    }
}

/// What cost dispatches their replay comes first.
fn reasons(tally: &Tally) -> String {
    let declined = || tally.declined.iter().map(|declined| &declined.reason);
    let splits = tally.splits.iter().filter(|split| declined().all(|reason| reason != *split));
    declined().chain(splits).map(Reason::to_string).collect::<Vec<_>>().join("; ")
}

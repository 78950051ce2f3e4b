//! Other processes on the same GPU.
//!
//! - They take turns to count, or each would count the other's passes. Where reserving the counters
//!   is slow, a process keeps its turn between segments until someone else wants it.
//! - A snapshot's memory is given back when another process's allocation needs it, and once it has
//!   lain unused for a while, since not every process runs under us.
//!
//! A simulated GPU belongs to one process, so none of this applies to it.

mod claim;

use crate::agent::Agent;
use crate::background;
use crate::faults::FAULTS;
use crate::reason::{Cause, Reason};
use crate::window::Window;
use claim::Claim;
use parking_lot::Mutex;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

const WATCH: Duration = Duration::from_millis(20);
/// Making a snapshot anew costs little beside a pause this long.
const IDLE: Duration = Duration::from_secs(10);
/// Most segments end by themselves within this, so a neighbour waits as long before one is split.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Neighbours {
    turn: Mutex<Option<Claim>>,
    memory: Mutex<Option<Claim>>,
    /// Holds nothing. It stays open because every allocation looks at it.
    others_memory: OnceLock<Option<Claim>>,
    /// Whether a segment is using the snapshot, if there is one, and since when that has been so.
    usage: Mutex<Option<(bool, Instant)>>,
    watcher: OnceLock<()>,
}

fn is_wanted(claim: &Mutex<Option<Claim>>) -> bool {
    claim.lock().as_ref().is_some_and(Claim::is_wanted)
}

/// Lasts for one collection.
pub struct Turn(&'static Agent);

impl Drop for Turn {
    fn drop(&mut self) {
        if !self.0.gpu.keeps_counters() {
            self.0.hand_over();
        }
    }
}

impl Agent {
    fn claim(&self, what: &str) -> Option<Claim> {
        let info = self.gpu.info();
        (!info.simulated || FAULTS.shared_gpu).then(|| Claim::open(&info.uuid, what))?
    }

    pub(crate) fn take_turn(&'static self) -> Result<Turn, Reason> {
        if is_wanted(&self.neighbours.turn) {
            self.hand_over();
        }
        let has_turn = self.neighbours.turn.lock().is_some();
        if let Some(claim) = (!has_turn).then(|| self.claim("counters")).flatten() {
            if !claim.take_alone(self.engine.settings.wait_limit * 20, || false) {
                return Err(Reason::new(Cause::NoCounters, "another process kept counting on this GPU"));
            }
            *self.neighbours.turn.lock() = Some(claim);
        }
        Ok(Turn(self))
    }

    pub(crate) fn end_turn(&'static self) {
        let has_turn = self.neighbours.turn.lock().is_some();
        if has_turn && let Ok(_window) = Window::take(&[self]) {
            self.hand_over();
        }
    }

    /// Needs the window.
    fn hand_over(&self) {
        self.gpu.release_counters();
        if !self.gpu.keeps_counters() {
            *self.neighbours.turn.lock() = None;
        }
    }

    /// Says that there is a snapshot, and whether a segment is using it.
    pub(crate) fn claim_memory(&'static self, in_use: bool) {
        self.holds_memory.store(true, SeqCst);
        *self.neighbours.usage.lock() = Some((in_use, Instant::now()));
        let mut memory = self.neighbours.memory.lock();
        if memory.is_none() {
            *memory = self.claim("memory").inspect(Claim::share);
        }
        if memory.is_some() {
            self.neighbours.watcher.get_or_init(|| {
                // Without it, requests are still answered at this process's next segment or exit.
                let _ = background::spawn(|| self.watch());
            });
        }
    }

    /// The snapshot is gone.
    pub(crate) fn disclaim_memory(&self) {
        self.holds_memory.store(false, SeqCst);
        *self.neighbours.usage.lock() = None;
        *self.neighbours.memory.lock() = None;
        self.hand_over();
    }

    /// Waits, within the limit, until `has_room` or no other process has a snapshot to give back.
    pub(crate) fn ask_neighbours_for_room(&self, has_room: impl Fn() -> bool) {
        let others = self.neighbours.others_memory.get_or_init(|| self.claim("memory"));
        if !self.holds_memory()
            && others.as_ref().is_some_and(Claim::is_held)
            && !has_room()
            && let Some(claim) = self.claim("memory")
        {
            claim.take_alone(self.engine.settings.wait_limit * 20, has_room);
        }
    }

    fn should_give_way(&self) -> bool {
        let usage = *self.neighbours.usage.lock();
        match usage {
            Some((true, since)) => since.elapsed() > GRACE && is_wanted(&self.neighbours.memory),
            Some((false, since)) => since.elapsed() > IDLE || is_wanted(&self.neighbours.memory),
            None => false,
        }
    }

    fn watch(&'static self) {
        let reason = Reason::new(Cause::NoRoom, "another process needed the memory");
        while !self.engine.ranges.is_finished() {
            if self.should_give_way() {
                // A segment may have opened while this thread waited for the window.
                if let Ok(window) = Window::take(&[self])
                    && self.should_give_way()
                    && self.settle(&window, Some(&reason))
                {
                    self.free_snapshot();
                }
            } else if is_wanted(&self.neighbours.turn) {
                self.end_turn();
            }
            std::thread::sleep(WATCH);
        }
    }
}

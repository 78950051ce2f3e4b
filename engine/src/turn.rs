//! Processes that share a GPU take turns to count on it, or each would count the other's passes.
//!
//! The turn is a lock on one file, and those who want it share a lock on another. Where reserving
//! the counters is slow, a process keeps its turn between segments until someone else wants it.

use crate::agent::Agent;
use crate::background::without_signals;
use crate::reason::{Cause, Reason};
use crate::window::Window;
use nix::fcntl::OFlag;
use parking_lot::Mutex;
use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Once;
use std::thread::sleep;
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64;

const RETRY: Duration = Duration::from_millis(3);
const WATCH: Duration = Duration::from_millis(20);

pub struct Turn {
    held: Mutex<Option<Lock>>,
    watcher: Once,
}

impl Default for Turn {
    fn default() -> Self {
        Self { held: Mutex::new(None), watcher: Once::new() }
    }
}

struct Lock {
    turn: File,
    wanted: File,
}

impl Lock {
    /// `Ok(None)` if there is nowhere to put a lock, and an error if the limit passes.
    fn take(gpu_uuid: &str, limit: Duration) -> Result<Option<Self>, Reason> {
        let (Some(turn), Some(wanted)) = (open(gpu_uuid, "turn"), open(gpu_uuid, "wanted")) else { return Ok(None) };
        let (lock, start) = (Self { turn, wanted }, Instant::now());
        // Those who were waiting go first.
        let mut polite = lock.is_wanted();
        while std::mem::take(&mut polite) || matches!(lock.turn.try_lock(), Err(TryLockError::WouldBlock)) {
            if start.elapsed() >= limit {
                return Err(Reason::new(Cause::NoCounters, "another process kept counting on this GPU"));
            }
            let _ = lock.wanted.try_lock_shared();
            sleep(RETRY);
        }
        let _ = lock.wanted.unlock();
        Ok(Some(lock))
    }

    fn is_wanted(&self) -> bool {
        let wanted = matches!(self.wanted.try_lock(), Err(TryLockError::WouldBlock));
        let _ = self.wanted.unlock();
        wanted
    }
}

/// Closing is not enough: a forked child may have the files open too.
impl Drop for Lock {
    fn drop(&mut self) {
        let _ = (self.turn.unlock(), self.wanted.unlock());
    }
}

fn open(gpu_uuid: &str, role: &str) -> Option<File> {
    // Not TMPDIR: launchers give each rank its own.
    let path = format!("/tmp/rangereplay-{:016x}.{role}", xxh3_64(gpu_uuid.as_bytes()));
    // Another user's file can be locked too, but only opened for reading.
    let _ = OpenOptions::new().write(true).create_new(true).open(&path);
    OpenOptions::new().read(true).custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits()).open(&path).ok()
}

/// Lasts for one collection.
pub struct Counting(&'static Agent);

impl Agent {
    pub(crate) fn take_turn(&'static self) -> Result<Counting, Reason> {
        let info = self.gpu.info();
        if self.turn_is_wanted() {
            self.hand_over();
        }
        // A simulated GPU belongs to one process.
        if !info.simulated && self.turn.held.lock().is_none() {
            let lock = Lock::take(&info.uuid, self.engine.settings.wait_limit * 20)?;
            *self.turn.held.lock() = lock;
        }
        Ok(Counting(self))
    }

    pub(crate) fn end_turn(&'static self) {
        if self.turn.held.lock().is_some()
            && let Ok(_window) = Window::take(&[self])
        {
            self.hand_over();
        }
    }

    fn turn_is_wanted(&self) -> bool {
        self.turn.held.lock().as_ref().is_some_and(Lock::is_wanted)
    }

    /// Needs the window.
    fn hand_over(&self) {
        self.gpu.release_counters();
        if !self.gpu.keeps_counters() {
            *self.turn.held.lock() = None;
        }
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        let agent = self.0;
        if !agent.gpu.keeps_counters() {
            return agent.hand_over();
        }
        agent.turn.watcher.call_once(|| {
            let watch = move || {
                loop {
                    sleep(WATCH);
                    if agent.turn_is_wanted() {
                        agent.end_turn();
                    }
                }
            };
            // Without it, the turn is still handed over at this process's next segment or exit.
            let _ = without_signals(|| std::thread::Builder::new().name("rangereplay-turn".into()).spawn(watch));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(20);

    #[test]
    fn a_holder_sees_who_waits_and_hands_over() {
        let first = Lock::take("a test's GPU", LONG).unwrap().unwrap();
        assert!(!first.is_wanted());
        assert!(Lock::take("a test's GPU", RETRY).is_err());
        assert!(Lock::take("a test's other GPU", RETRY).unwrap().is_some());
        let second = std::thread::spawn(|| Lock::take("a test's GPU", LONG).unwrap().is_some());
        while !first.is_wanted() {
            assert!(!second.is_finished());
            sleep(RETRY);
        }
        drop(first);
        assert!(second.join().unwrap());
    }
}

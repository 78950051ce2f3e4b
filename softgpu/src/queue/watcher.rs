//! Sleeping until memory changes.
//!
//! Doorbells and signals change by plain stores, which wake nobody. So that idle queues cost
//! nothing, they all sleep, and one thread polls for them: often just after work, then rarely.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_micros(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(4);
/// A pause is this fraction of the time since the last work, which bounds the delay that it adds.
const IDLE_FRACTION: u32 = 16;

#[derive(Default)]
pub struct Watcher {
    state: Mutex<State>,
    new_work: Condvar,
}

#[derive(Default)]
struct State {
    started: bool,
    sleepers: Vec<Sleeper>,
    last_work: Option<Instant>,
    in_long_pause: bool,
}

struct Sleeper {
    ready: Box<dyn Fn() -> bool + Send>,
    thread: Thread,
    woken: Arc<AtomicBool>,
}

impl State {
    fn wake_ready(&mut self) {
        for sleeper in self.sleepers.extract_if(.., |sleeper| (sleeper.ready)()) {
            sleeper.woken.store(true, Release);
            sleeper.thread.unpark();
        }
    }
}

impl Watcher {
    pub fn start(&'static self) -> io::Result<()> {
        let mut state = self.state.lock().unwrap();
        if !state.started {
            super::Thread::spawn(c"softgpu-watch", || self.watch())?;
            state.started = true;
        }
        Ok(())
    }

    /// Sleeps until some poll has found `ready` true.
    pub fn sleep(&self, ready: impl Fn() -> bool + Send + 'static) {
        let woken = Arc::new(AtomicBool::new(false));
        {
            let mut state = self.state.lock().unwrap();
            if ready() {
                return;
            }
            state.sleepers.push(Sleeper {
                ready: Box::new(ready),
                thread: thread::current(),
                woken: Arc::clone(&woken),
            });
            state.last_work = Some(Instant::now());
            if std::mem::take(&mut state.in_long_pause) {
                self.new_work.notify_one();
            }
        }
        while !woken.load(Acquire) {
            thread::park();
        }
    }

    /// Looks now. For callers that know of a change.
    pub fn poll(&self) {
        self.state.lock().unwrap().wake_ready();
    }

    /// How many threads sleep with no reason to wake.
    #[cfg(test)]
    pub fn blocked(&self) -> usize {
        let mut state = self.state.lock().unwrap();
        state.wake_ready();
        state.sleepers.len()
    }

    fn watch(&self) {
        let mut state = self.state.lock().unwrap();
        loop {
            state.wake_ready();
            let idle = state.last_work.map_or(Duration::ZERO, |time| time.elapsed());
            let pause = (idle / IDLE_FRACTION).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            state.in_long_pause = pause > 4 * SHORTEST_PAUSE || state.sleepers.is_empty();
            state = if state.sleepers.is_empty() {
                self.new_work.wait(state).unwrap()
            } else {
                self.new_work.wait_timeout(state, pause).unwrap().0
            };
        }
    }
}

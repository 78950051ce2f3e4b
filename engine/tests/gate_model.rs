//! Model-checks the gate's own source: shuttle runs it under thousands of seeded schedules. Its
//! waits never time out there, so a lost wake-up shows as a deadlock.

#[path = "../src/gate.rs"]
mod gate;
use rangereplay_engine::handshake;

mod sync {
    pub use shuttle::sync::atomic::{AtomicBool, AtomicUsize};
    pub use shuttle::sync::{Condvar, MutexGuard};

    pub struct Mutex<T>(shuttle::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(shuttle::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    /// Odd threads share one lane of the gate, and even ones another.
    pub fn thread_number() -> usize {
        let id = usize::from(shuttle::thread::current().id());
        id * 16 + id % 2
    }

    pub fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>, _: std::time::Duration) -> MutexGuard<'a, T> {
        condvar.wait(guard).unwrap()
    }
}

use gate::Gate;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use shuttle::{Config, FailurePersistence, Runner, thread};
use std::sync::Arc;
use std::time::Duration;

const SCHEDULES: usize = 1500;

fn check(model: fn()) {
    let mut config = Config::new();
    config.failure_persistence = FailurePersistence::None;
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(model);
    Runner::new(PctScheduler::new_from_seed(2, 4, SCHEDULES), config).run(model);
}

/// One word of device memory, and the gate in front of it.
struct Agent {
    gate: Gate,
    word: AtomicUsize,
}

impl Agent {
    fn new(enforced: bool) -> Arc<Self> {
        Arc::new(Self { gate: Gate::new(Duration::from_secs(3600), enforced), word: AtomicUsize::new(0) })
    }

    fn submit(&self) {
        let _pass = self.gate.enter();
        self.work();
    }

    fn work(&self) {
        assert!(self.word.fetch_add(1, SeqCst) < 100, "a submission saw rolled-back memory");
    }

    fn roll_back_and_forth(&self) {
        let exit = self.word.swap(1000, SeqCst);
        assert!(exit < 100, "two windows at once");
        self.word.store(exit, SeqCst);
    }

    fn replay(&self) {
        let _hold = self.gate.hold().unwrap();
        self.roll_back_and_forth();
    }
}

/// Runs each of `threads`, and gives the number of submissions that survive.
fn run(agent: &Arc<Agent>, threads: &[fn(&Agent)]) -> usize {
    let spawn = |&work: &fn(&Agent)| {
        let agent = agent.clone();
        thread::spawn(move || work(&agent))
    };
    threads.iter().map(spawn).collect::<Vec<_>>().into_iter().for_each(|thread| thread.join().unwrap());
    agent.word.load(SeqCst)
}

fn submitters_and_windows(enforced: bool) {
    let twice: fn(&Agent) = |agent| (0..2).for_each(|_| agent.submit());
    assert_eq!(run(&Agent::new(enforced), &[twice, twice, twice, Agent::replay, Agent::replay]), 6);
}

#[test]
fn no_submission_overlaps_a_window() {
    check(|| submitters_and_windows(true));
}

#[test]
fn nor_does_one_that_only_tries_the_gate() {
    check(|| {
        let tries_first: fn(&Agent) = |agent| match agent.gate.try_enter() {
            Some(_pass) => agent.work(),
            None => agent.submit(),
        };
        assert_eq!(run(&Agent::new(true), &[tries_first, tries_first, Agent::replay, Agent::replay]), 2);
    });
}

#[test]
fn the_model_notices_a_gate_that_is_not_enforced() {
    assert!(std::panic::catch_unwind(|| check(|| submitters_and_windows(false))).is_err());
}

#[test]
fn no_window_slips_in_when_a_hold_becomes_a_pass() {
    check(|| {
        let open_then_submit: fn(&Agent) = |agent| {
            let hold = agent.gate.hold().unwrap();
            let before = agent.word.load(SeqCst);
            let _pass = hold.into_pass();
            assert_eq!(agent.word.fetch_add(1, SeqCst), before);
        };
        assert_eq!(run(&Agent::new(true), &[open_then_submit, open_then_submit, Agent::replay]), 2);
    });
}

#[test]
fn a_callback_that_submits_takes_the_window_back() {
    check(|| {
        let call_out: fn(&Agent) = |agent| {
            let hold = agent.gate.hold().unwrap();
            hold.lend();
            assert!(hold.reclaim());
            agent.roll_back_and_forth();
            hold.lend();
            agent.submit();
            assert!(!hold.reclaim());
        };
        assert_eq!(run(&Agent::new(true), &[call_out, Agent::submit, Agent::replay, call_out]), 3);
    });
}

#[test]
fn a_thread_that_waited_out_one_window_goes_before_the_next() {
    check(|| {
        let agent = Agent::new(true);
        let first = agent.gate.hold().unwrap();
        let waiter = agent.clone();
        let waiter = thread::spawn(move || waiter.submit());
        while agent.gate.waiting() == 0 {
            thread::yield_now();
        }
        drop(first);
        let _second = agent.gate.hold().unwrap();
        assert_eq!(agent.word.load(SeqCst), 1);
        waiter.join().unwrap();
    });
}

#[test]
fn threads_that_never_pause_do_not_starve_a_window() {
    check(|| {
        let until_replayed: fn(&Agent) = |agent| {
            while agent.word.load(SeqCst) == 0 {
                let _pass = agent.gate.enter();
                thread::yield_now();
            }
        };
        let replay: fn(&Agent) = |agent| {
            let _hold = agent.gate.hold().unwrap();
            agent.word.store(1, SeqCst);
        };
        assert_eq!(run(&Agent::new(true), &[until_replayed, until_replayed, replay]), 1);
    });
}

//! The gate of one agent: any number of submitting threads, or one window.
//!
//! - While a [`Hold`] exists, no [`Pass`] does.
//! - It is fair both ways. Holds are granted in order of arrival and stop new passes at once, and
//!   the threads that waited out one hold all get in before the next.
//! - An open gate costs two uncontended atomic operations: threads count themselves on separate
//!   cache lines.
//! - A hold can be lent while a tool's code runs. It is taken back if that code comes to the gate
//!   itself, or keeps others waiting too long, so no callback can deadlock the program.

use crate::handshake::HANDSHAKE;
use crate::sync::{AtomicBool, AtomicUsize, Condvar, Mutex, MutexGuard, thread_number, wait};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

const LANES: usize = 16;

#[repr(align(128))]
#[derive(Default)]
struct Lane(AtomicUsize);

pub struct Gate {
    closed: AtomicBool,
    inside: [Lane; LANES],
    state: Mutex<State>,
    changed: Condvar,
    /// The longest that a hold waits for passes to end, and that others wait for a loan.
    limit: Duration,
    /// Off only to show that the tests notice.
    enforced: bool,
}

#[derive(Default)]
struct State {
    held: bool,
    /// The turn of the hold that is in force, or comes next.
    turn: u64,
    next_turn: u64,
    waiting: [usize; LANES],
    loan: Option<Loan>,
    /// The last hold timed out. The thread inside is likely to stay, so the next waits much less.
    blocked: bool,
}

#[derive(Clone, Copy)]
struct Loan {
    thread: usize,
    since: Instant,
}

/// A thread's leave to submit.
pub struct Pass<'a> {
    gate: &'a Gate,
    lane: usize,
}

pub struct Hold<'a> {
    gate: &'a Gate,
    turn: u64,
}

#[inline]
fn own_lane() -> usize {
    thread_number() % LANES
}

impl Gate {
    pub fn new(limit: Duration, enforced: bool) -> Self {
        Self {
            closed: AtomicBool::new(false),
            inside: Default::default(),
            state: Mutex::new(State::default()),
            changed: Condvar::new(),
            limit,
            enforced,
        }
    }

    #[inline]
    pub fn enter(&self) -> Pass<'_> {
        self.try_enter().unwrap_or_else(|| self.enter_after_hold())
    }

    /// `None` if [`Gate::enter`] would wait.
    #[inline]
    pub fn try_enter(&self) -> Option<Pass<'_>> {
        let pass = self.admit();
        // Either this load sees the gate closed, or the closing thread sees the count.
        (!self.closed.load(SeqCst)).then_some(pass)
    }

    #[inline]
    fn admit(&self) -> Pass<'_> {
        let lane = own_lane();
        self.inside[lane].0.fetch_add(1, SeqCst);
        Pass { gate: self, lane }
    }

    #[cold]
    fn enter_after_hold(&self) -> Pass<'_> {
        HANDSHAKE.launches_started.fetch_add(1, Relaxed);
        let mut state = self.state.lock();
        if !state.held || !self.enforced {
            return self.admit();
        }
        let lane = own_lane();
        // The end of the hold counts this thread in, so that the next hold cannot overtake it.
        state.waiting[lane] += 1;
        let next = state.turn + 1;
        drop(self.await_turn(state, next));
        Pass { gate: self, lane }
    }

    /// `None` if some thread stayed inside for the whole limit.
    pub fn hold(&self) -> Option<Hold<'_>> {
        let mut state = self.state.lock();
        let turn = state.next_turn;
        state.next_turn += 1;
        state = self.await_turn(state, turn);
        state.held = true;
        self.closed.store(true, SeqCst);
        let (start, limit) = (Instant::now(), if state.blocked { self.limit / 100 } else { self.limit });
        state.blocked = true;
        while self.inside.iter().any(|lane| lane.0.load(SeqCst) != 0) {
            let Some(left) = limit.checked_sub(start.elapsed()) else {
                self.release(&mut state);
                return None;
            };
            state = wait(&self.changed, state, left);
        }
        state.blocked = false;
        Some(Hold { gate: self, turn })
    }

    /// Bounded because every hold is: its own waits have limits, and a loan is taken back.
    fn await_turn<'a>(&self, mut state: MutexGuard<'a, State>, turn: u64) -> MutexGuard<'a, State> {
        while state.turn < turn {
            let left = match state.loan {
                Some(loan) if loan.thread == thread_number() => None,
                Some(loan) => self.limit.checked_sub(loan.since.elapsed()),
                None => Some(self.limit),
            };
            match left {
                Some(left) => {
                    HANDSHAKE.waiters.fetch_add(1, Relaxed);
                    state = wait(&self.changed, state, left);
                    HANDSHAKE.waiters.fetch_sub(1, Relaxed);
                }
                None => self.release(&mut state),
            }
        }
        state
    }

    fn release(&self, state: &mut State) {
        for (lane, waiting) in self.inside.iter().zip(&mut state.waiting) {
            if *waiting != 0 {
                lane.0.fetch_add(std::mem::take(waiting), SeqCst);
            }
        }
        state.held = false;
        state.loan = None;
        state.turn += 1;
        self.closed.store(false, SeqCst);
        self.changed.notify_all();
    }

    #[cfg(test)]
    #[allow(dead_code, reason = "the model check builds this file too, and uses it")]
    pub fn waiting(&self) -> usize {
        self.state.lock().waiting.iter().sum()
    }

    #[cold]
    fn wake_holder(&self) {
        let _state = self.state.lock();
        self.changed.notify_all();
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        self.gate.inside[self.lane].0.fetch_sub(1, SeqCst);
        if self.gate.closed.load(SeqCst) {
            self.gate.wake_holder();
        }
    }
}

impl<'a> Hold<'a> {
    /// Lets others take the hold away until [`Hold::reclaim`].
    pub fn lend(&self) {
        let mut state = self.gate.state.lock();
        if state.turn == self.turn {
            state.loan = Some(Loan { thread: thread_number(), since: Instant::now() });
        }
    }

    /// Ends any loan, and tells whether the hold is still in force.
    pub fn reclaim(&self) -> bool {
        let mut state = self.gate.state.lock();
        let in_force = state.turn == self.turn;
        if in_force {
            state.loan = None;
        }
        in_force
    }

    /// Trades a hold in force for a pass, with no other hold in between.
    pub fn into_pass(self) -> Pass<'a> {
        self.gate.admit()
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        if state.turn == self.turn {
            self.gate.release(&mut state);
        }
    }
}

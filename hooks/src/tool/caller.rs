//! Which thread runs the callbacks of a segment's passes.
//!
//! A segment that ends before its range does is replayed inside a call of the GPU runtime, under
//! that runtime's locks. A callback that launched work there would wait for its own thread, or go
//! unseen. So it runs on a deputy thread, which can be left behind if it does not come back.

use super::callback;
use crate::{guard, threads};
use rangereplay_engine::background::{Lender, without_signals};
use rangereplay_engine::reason::{Cause, Reason};
use rangereplay_engine::replay::Replay;
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

pub enum Caller {
    ThisThread,
    Deputy(Deputy),
}

pub struct Deputy {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    thread: JoinHandle<()>,
    ended: Receiver<()>,
    limit: Duration,
    /// It has outstayed the limit. It still gets its callbacks, in order, but is not waited for.
    is_late: bool,
}

/// What a callback gave if it came back in time, and whether a pass can follow it.
pub type Answer<T> = (Option<T>, Result<(), Reason>);

impl Caller {
    pub fn choose(limit: Duration) -> Result<Self, Reason> {
        if callback::is_outside_the_runtime() {
            return Ok(Self::ThisThread);
        }
        let ((jobs, queue), (alive, ended)) = (channel::<Box<dyn FnOnce() + Send>>(), channel());
        let lender = Lender::this_thread();
        let work = move || {
            let _alive = alive;
            lender.stand_in();
            // A panic of ours shows as a callback that gives no answer.
            queue.iter().for_each(|job| drop(guard::contain(job)));
        };
        let thread = without_signals(|| std::thread::Builder::new().name("rangereplay-tool".into()).spawn(work));
        let thread = thread.map_err(|error| Reason::new(Cause::InternalError, format!("no thread: {error}")))?;
        threads::count_as_the_programs(thread.as_pthread_t());
        Ok(Self::Deputy(Deputy { jobs, thread, ended, limit, is_late: false }))
    }

    pub fn call_out<T: Send + 'static>(
        &mut self,
        replay: &mut Replay<'_>,
        theirs: impl FnOnce() -> T + Send + 'static,
    ) -> Answer<T> {
        let mut answer = None;
        let held = replay.call_out(|| {
            answer = match self {
                Self::ThisThread => Some(theirs()),
                Self::Deputy(deputy) => deputy.run(theirs),
            }
        });
        let in_time = if answer.is_some() { Ok(()) } else { Err(Reason::new(Cause::Reentered, "it did not return")) };
        (answer, held.and(in_time))
    }

    /// If callbacks are still to run, gives a channel that disconnects after the last.
    pub fn finish(self) -> Option<Receiver<()>> {
        let Self::Deputy(Deputy { jobs, thread, ended, is_late, .. }) = self else { return None };
        drop(jobs);
        if !is_late {
            let _ = thread.join();
        }
        is_late.then_some(ended)
    }
}

impl Deputy {
    fn run<T: Send + 'static>(&mut self, theirs: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (reply, answer) = channel();
        self.jobs.send(Box::new(move || drop(reply.send(theirs())))).ok()?;
        let answer = if self.is_late { None } else { answer.recv_timeout(self.limit).ok() };
        self.is_late = answer.is_none();
        answer
    }
}

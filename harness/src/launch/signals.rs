//! Signals meant for the program reach it once, and do not stop us from exporting.
//!
//! The program shares our process group, so it has its own copy of what a terminal, `timeout` or a
//! launcher sends to the group. What is sent to our pid alone must be passed on. The kernel does
//! not say which of the two a signal was, so a third process in the group, the witness, reports
//! the signals that it gets.

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// The hidden subcommand that runs [`witness`].
pub const WITNESS: &str = "signal-witness";

const RELAYED: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

/// How far apart in time two reports of one signal to the group may be, on a busy machine.
const GRACE: Duration = Duration::from_millis(250);

/// Whether we ignore each of these. An ignored SIGCHLD would discard our children's exit statuses,
/// and the other two would end us over a write that failed.
const OUR_DISPOSITIONS: [(Signal, bool); 3] =
    [(Signal::SIGCHLD, false), (Signal::SIGPIPE, true), (Signal::SIGXFSZ, true)];

/// Whether each was ignored when we started.
static WAS_IGNORED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Runs before `main`, because Rust's start-up changes SIGPIPE without saying what it was.
#[used]
#[unsafe(link_section = ".init_array")]
static SET_DISPOSITIONS: extern "C" fn() = {
    extern "C" fn set() {
        for ((signal, ignored), was) in OUR_DISPOSITIONS.into_iter().zip(&WAS_IGNORED) {
            was.store(set_ignored(signal, ignored) == Ok(true), Ordering::Relaxed);
        }
    }
    set
};

/// The signal state that the program would have had without us.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: SigSet,
}

impl Inherited {
    /// Take it before a [`Relay`] starts.
    pub fn now() -> nix::Result<Self> {
        Ok(Self { mask: SigSet::thread_get_mask()? })
    }

    pub fn restore(self) -> nix::Result<()> {
        for ((signal, _), was) in OUR_DISPOSITIONS.into_iter().zip(&WAS_IGNORED) {
            set_ignored(signal, was.load(Ordering::Relaxed))?;
        }
        self.mask.thread_set_mask()
    }
}

/// Start it while this is the only thread: another would take the signals that it blocks.
pub struct Relay {
    signals: SignalFd,
    witness: Child,
    /// What the witness has reported, and when we heard.
    witnessed: Vec<(u8, Instant)>,
}

impl Relay {
    pub fn start() -> io::Result<Self> {
        let mut watched = SigSet::from_iter(RELAYED);
        watched.add(Signal::SIGCHLD);
        watched.thread_block()?;
        let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        // Our name is kept off its command line, or `pkill -f rangereplay` would pass for a signal
        // to the group. It inherits the blocked mask, so it misses nothing while it starts.
        let mut witness = Command::new("/proc/self/exe");
        witness.arg0("-").arg(WITNESS).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        // SAFETY: the closure makes only system calls that are safe between fork and exec.
        unsafe {
            witness.pre_exec(move || {
                watched.thread_block()?;
                Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
            })
        };
        Ok(Self { signals, witness: witness.spawn()?, witnessed: Vec::new() })
    }

    /// Waits for a signal or for `limit`, and passes on what the program has not had.
    pub fn wait(&mut self, program: Pid, limit: Duration) {
        readable(&self.signals, limit);
        while self.hear_witness(Duration::ZERO) {}
        let arrived = Instant::now();
        self.witnessed.retain(|&(_, heard)| arrived - heard < GRACE);
        while let Ok(Some(info)) = self.signals.read_signal() {
            let Some(signal) = RELAYED.into_iter().find(|&signal| signal as u32 == info.ssi_signo) else { continue };
            let own_doing = info.ssi_pid.cast_signed() == program.as_raw();
            let in_our_group = getpgid(Some(program)) == Ok(getpgrp());
            if !(own_doing || in_our_group && self.went_to_the_group(signal)) {
                let _ = kill(program, signal);
            }
        }
    }

    fn went_to_the_group(&mut self, signal: Signal) -> bool {
        let deadline = Instant::now() + GRACE;
        while !self.witnessed.iter().any(|&(number, _)| number == signal as u8) {
            if !self.hear_witness(deadline.saturating_duration_since(Instant::now())) {
                return false;
            }
        }
        true
    }

    fn hear_witness(&mut self, limit: Duration) -> bool {
        let reports = self.witness.stdout.as_mut().expect("it was piped");
        let mut number = [0];
        let heard = readable(reports, limit) && reports.read_exact(&mut number).is_ok();
        self.witnessed.extend(heard.then(|| (number[0], Instant::now())));
        heard
    }
}

impl Drop for Relay {
    /// A launcher's signals stay blocked while we export. A fresh Ctrl-C stops that.
    fn drop(&mut self) {
        let _ = self.witness.kill();
        let _ = self.witness.wait();
        while let Ok(Some(_)) = self.signals.read_signal() {}
        let _ = SigSet::from(Signal::SIGINT).thread_unblock();
    }
}

/// Writes the number of each signal that it gets to stdout, as one byte.
pub fn witness() -> io::Result<()> {
    let mut reports = io::stdout();
    loop {
        reports.write_all(&[SigSet::from_iter(RELAYED).wait()? as u8])?;
        reports.flush()?;
    }
}

fn readable(file: &impl AsFd, limit: Duration) -> bool {
    let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
    poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], limit) == Ok(1)
}

/// Returns whether it was ignored before.
fn set_ignored(which: Signal, ignored: bool) -> nix::Result<bool> {
    // SAFETY: neither disposition runs any code.
    let before = unsafe { signal(which, if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl }) }?;
    Ok(matches!(before, SigHandler::SigIgn))
}

//! Something of a GPU's that a process holds, and that other processes can ask it to give up.
//!
//! Holders lock one file, and one of those who want it locks another. The system drops a lock
//! when its process ends, however it ends.

use nix::fcntl::OFlag;
use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::thread::sleep;
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64;

const RETRY: Duration = Duration::from_millis(3);

pub struct Claim {
    held: File,
    wanted: File,
}

fn was_refused(file: &File, attempt: Result<(), TryLockError>) -> bool {
    let _ = file.unlock();
    matches!(attempt, Err(TryLockError::WouldBlock))
}

impl Claim {
    /// Holds nothing yet. `None` if there is nowhere to put the files.
    pub fn open(gpu_uuid: &str, what: &str) -> Option<Self> {
        let open = |role: &str| {
            // Not TMPDIR: launchers give each rank its own.
            let path = format!("/tmp/rangereplay-{:016x}.{what}-{role}", xxh3_64(gpu_uuid.as_bytes()));
            // Another user's file can be locked too, but only opened for reading.
            let _ = OpenOptions::new().write(true).create_new(true).open(&path);
            OpenOptions::new().read(true).custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits()).open(&path).ok()
        };
        Some(Self { held: open("held")?, wanted: open("wanted")? })
    }

    /// Asks the holders to give way until this is the only one. False if the limit passes, or if
    /// `give_up` says that it is no longer needed.
    pub fn take_alone(&self, limit: Duration, give_up: impl Fn() -> bool) -> bool {
        let start = Instant::now();
        // Those who were waiting go first.
        let mut polite = self.is_wanted();
        let taken = loop {
            if !std::mem::take(&mut polite) && !matches!(self.held.try_lock(), Err(TryLockError::WouldBlock)) {
                break true;
            }
            if start.elapsed() >= limit || give_up() {
                break false;
            }
            let _ = self.wanted.try_lock();
            sleep(RETRY);
        };
        let _ = self.wanted.unlock();
        taken
    }

    /// Holds it beside any others. Someone may have it alone for a moment.
    pub fn share(&self) {
        for _ in 0..100 {
            match self.held.try_lock_shared() {
                Err(TryLockError::WouldBlock) => sleep(RETRY),
                _ => return,
            }
        }
    }

    /// Asks with a shared lock, so that two who ask at once do not take each other for a request.
    pub fn is_wanted(&self) -> bool {
        was_refused(&self.wanted, self.wanted.try_lock_shared())
    }

    /// Only for a claim that holds nothing itself.
    pub fn is_held(&self) -> bool {
        was_refused(&self.held, self.held.try_lock())
    }
}

/// Closing is not enough: a forked child may have the files open too.
impl Drop for Claim {
    fn drop(&mut self) {
        let _ = (self.held.unlock(), self.wanted.unlock());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(20);

    #[test]
    fn holders_see_who_waits_and_give_way() {
        let open = |gpu| Claim::open(gpu, "test").unwrap();
        let holders = [open("one GPU"), open("one GPU")];
        holders.iter().for_each(Claim::share);
        assert!(open("one GPU").is_held() && !holders[0].is_wanted());
        assert!(!open("one GPU").take_alone(RETRY, || false));
        assert!(!open("one GPU").take_alone(LONG, || true));
        assert!(open("another GPU").take_alone(RETRY, || false));

        std::thread::scope(|scope| {
            for holder in &holders {
                scope.spawn(|| assert!(!(0..20_000).any(|_| holder.is_wanted())));
            }
        });

        let waiter = std::thread::spawn(move || open("one GPU").take_alone(LONG, || false));
        while !holders.iter().all(Claim::is_wanted) {
            assert!(!waiter.is_finished());
            sleep(RETRY);
        }
        drop(holders);
        assert!(waiter.join().unwrap());
    }
}

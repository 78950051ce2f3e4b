//! Processes that share a GPU take turns to count on it, or each would count the other's passes.

use nix::fcntl::{Flock, FlockArg, OFlag};
use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64;

pub struct Turn(#[expect(dead_code, reason = "held until dropped")] Option<Flock<File>>);

/// `None` if another process kept its turn for the whole limit.
pub fn take(gpu_uuid: &str, limit: Duration) -> Option<Turn> {
    // Not TMPDIR: launchers give each rank its own.
    let path = format!("/tmp/rangereplay-{:016x}.lock", xxh3_64(gpu_uuid.as_bytes()));
    let flags = (OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits();
    // Another user's file can be locked too, but only opened for reading.
    let _ = OpenOptions::new().write(true).create_new(true).open(&path);
    let Ok(mut file) = OpenOptions::new().read(true).custom_flags(flags).open(&path) else {
        return Some(Turn(None));
    };
    let start = Instant::now();
    loop {
        match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(lock) => return Some(Turn(Some(lock))),
            Err((_, error)) if error != nix::errno::Errno::EWOULDBLOCK => return Some(Turn(None)),
            Err(_) if start.elapsed() >= limit => return None,
            Err((unlocked, _)) => file = unlocked,
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_turn_at_a_time_on_each_gpu() {
        let short = Duration::from_millis(5);
        let first = take("a test's GPU", Duration::from_secs(10)).unwrap();
        assert!(take("a test's GPU", short).is_none());
        assert!(take("a test's other GPU", short).is_some());
        drop(first);
        assert!(take("a test's GPU", Duration::from_secs(10)).is_some());
    }
}

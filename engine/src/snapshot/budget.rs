//! How much more the snapshot may take of each kind of storage, given what it holds already.

use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use std::fs::read_to_string;
use std::path::Path;

/// Up to the user's budget, and always leaving some for the driver and the counters' own buffers.
pub fn device(budget: Option<u64>, held: u64, free: u64, total: u64) -> u64 {
    let reserve = (total / 64).min((free + held) / 2);
    free.saturating_sub(reserve).min(budget.map_or(u64::MAX, |budget| budget.saturating_sub(held)))
}

/// By default half of what the process could still have. A budget may ask for more, but not for so
/// much that the kernel would have to kill something.
pub fn host(budget: Option<u64>, held: u64) -> u64 {
    share(budget, held, available_memory(Path::new("/")))
}

pub fn disk(budget: Option<u64>, held: u64, folder: &Path) -> u64 {
    match statfs(folder) {
        // A file there would be host memory, outside the host's budget.
        Ok(system) if system.filesystem_type() == TMPFS_MAGIC && budget.is_none() => 0,
        Ok(system) => share(budget, held, system.blocks_available().saturating_mul(system.block_size().unsigned_abs())),
        Err(_) => 0,
    }
}

fn share(budget: Option<u64>, held: u64, available: u64) -> u64 {
    let within_reach = available.saturating_add(held);
    budget.map_or(within_reach / 2, |budget| budget.min(within_reach / 10 * 9)).saturating_sub(held)
}

/// The least that the machine and each enclosing control group have left.
fn available_memory(root: &Path) -> u64 {
    let read = |path: &Path| read_to_string(path).unwrap_or_default();
    let field = |text: &str, name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    let mut least = field(&read(&root.join("proc/meminfo")), "MemAvailable:").unwrap_or(0).saturating_mul(1024);
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let (mount, limits, usage, cache): (_, &[_], _, _) = match line.split(':').nth(1) {
            Some("") => ("sys/fs/cgroup", &["memory.max", "memory.high"], "memory.current", "inactive_file "),
            Some(controllers) if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"], "memory.usage_in_bytes", "total_inactive_file ")
            }
            _ => continue,
        };
        let group = line.splitn(3, ':').nth(2).unwrap_or_default().trim_start_matches('/');
        for folder in Path::new(group).ancestors().map(|group| root.join(mount).join(group)) {
            let number = |file: &str| field(&read(&folder.join(file)), "");
            let reclaimable = field(&read(&folder.join("memory.stat")), cache).unwrap_or(0);
            let used = number(usage).unwrap_or(0).saturating_sub(reclaimable);
            least = limits
                .iter()
                .filter_map(|file| number(file))
                .map(|limit| limit.saturating_sub(used))
                .fold(least, u64::min);
        }
    }
    least
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n")].iter().chain(files) {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        available_memory(root.path())
    }

    #[test]
    fn the_tightest_control_group_counts() {
        assert_eq!(available_with(&[]), 8000 * 1024);
        let version_2 = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "5000\n"),
            ("sys/fs/cgroup/job/memory.current", "3000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 2000\ninactive_file 500\n"),
        ];
        assert_eq!(available_with(&version_2), 2500);
        let version_1_in_a_container = [
            ("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
        ];
        assert_eq!(available_with(&version_1_in_a_container), 3000);
    }

    #[test]
    fn a_budget_cannot_take_all_that_is_left() {
        assert_eq!(share(None, 100, 900), 400);
        assert_eq!(share(Some(300), 100, 900), 200);
        assert_eq!(share(Some(5000), 100, 900), 800);
        assert_eq!(device(None, 0, 1000, 6400), 900);
        assert_eq!(device(Some(0), 0, 1000, 6400), 0);
    }
}

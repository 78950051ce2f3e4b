//! Hashing and compression on several threads.

use crate::background::without_signals;
use crossbeam_channel::unbounded;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};

/// More would only wait for the disk.
const MAX_THREADS: usize = 16;
/// Fewer do not pay for starting a thread.
const ITEMS_PER_THREAD: usize = 16;

/// The calling thread works too, and never waits for a helper to start: none can while a `dlopen`
/// is running the constructor that brought us here.
pub fn map<T: Send + 'static, R: Send + 'static>(
    items: Vec<T>,
    work: impl Fn(T) -> R + Send + Sync + 'static,
) -> Vec<R> {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    let (count, work) = (items.len(), Arc::new(work));
    let ((post, jobs), (report, results)) = (unbounded(), unbounded());
    items.into_iter().enumerate().for_each(|job| drop(post.send(job)));
    let worker = move || jobs.try_iter().for_each(|(place, item)| drop(report.send((place, work(item)))));
    for _ in 1..MAX_THREADS.min(*CORES).min(count / ITEMS_PER_THREAD) {
        // With no helper it only takes longer.
        let _ = without_signals(|| std::thread::Builder::new().name("rangereplay".into()).spawn(worker.clone()));
    }
    worker();
    drop(worker);
    let mut results: Vec<_> = results.iter().take(count).collect();
    assert_eq!(results.len(), count, "a helper thread panicked");
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

//! Threads for the host's share of large copies, and for a capture's hashing and compression.

use crate::background::without_signals;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::num::NonZero;
use std::sync::LazyLock;

/// More would only wait for memory or the disk.
const MAX_THREADS: usize = 16;

/// Started at its first use. With no threads to be had, the work only takes longer.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    // The calling thread needs a core to poll the GPU.
    let threads = if cores > 4 { MAX_THREADS.min(cores - 1) } else { cores };
    without_signals(|| ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "rangereplay".into()).build().ok())
});

fn pool_for(items: usize) -> Option<&'static ThreadPool> {
    /// Each item is a chunk's worth of work, and fewer do not pay for waking the threads.
    const FEWEST: usize = 32;
    if items < FEWEST { None } else { POOL.as_ref() }
}

pub fn map<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
    match pool_for(items.len()) {
        Some(pool) => pool.install(|| items.into_par_iter().map(work).collect()),
        None => items.into_iter().map(work).collect(),
    }
}

/// Does `work` on each item, while the calling thread does `own_work`.
pub fn beside<T: Send, R>(items: Vec<T>, work: impl Fn(T) + Send + Sync, own_work: impl FnOnce() -> R) -> R {
    let Some(pool) = pool_for(items.len()) else {
        items.into_iter().for_each(work);
        return own_work();
    };
    pool.in_place_scope(|scope| {
        scope.spawn(|_| items.into_par_iter().for_each(work));
        own_work()
    })
}

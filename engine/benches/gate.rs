//! What the gate adds to a launch outside a window: `cargo bench -p rangereplay-engine --bench gate`.

#![allow(dead_code, reason = "only the open gate is timed")]

#[path = "../src/gate.rs"]
mod gate;
#[path = "../src/sync.rs"]
mod sync;
use rangereplay_engine::handshake;

use nix::time::{ClockId, clock_gettime};
use std::hint::black_box;
use std::time::Duration;

const LAUNCHES: u32 = 20_000_000;

fn main() {
    let gate = gate::Gate::new(Duration::from_secs(1), true);
    // A thread's own CPU time includes waiting for a contended cache line, but not for a core.
    let cpu_time = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("a Linux clock"));
    let launch_all = || {
        let start = cpu_time();
        (0..LAUNCHES).for_each(|_| drop(black_box(gate.enter())));
        (cpu_time() - start).as_secs_f64() * 1e9 / f64::from(LAUNCHES)
    };
    for threads in [1, 2, 8] {
        let slowest = std::thread::scope(|scope| {
            let all: Vec<_> = (0..threads).map(|_| scope.spawn(launch_all)).collect();
            all.into_iter().map(|thread| thread.join().expect("it cannot panic")).fold(0.0, f64::max)
        });
        println!("{threads} threads: {slowest:.1} ns a launch");
    }
}

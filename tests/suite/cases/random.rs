//! Seeded random work against a host model. `scripts/stress` runs these cases for longer.

use crate::runner::{Run, Suite, Vendor, number_from};

const SEEDS_PER_PROCESS: u32 = 4;

fn first_seed() -> u32 {
    number_from("SUITE_SEED").unwrap_or(1)
}

fn digests(run: &Run) -> Vec<&str> {
    run.stdout.lines().filter(|line| line.starts_with("seed ")).collect()
}

#[track_caller]
fn printed_count(run: &Run, label: &str) -> usize {
    run.printed(label).parse().unwrap()
}

pub fn programs(suite: &mut Suite) {
    let ways = [
        ("--marked", "marked launches"),
        ("", "launches"),
        ("--marked --replay-mode kernel", "marked launches"),
        ("--device-budget 0", "launches"),
    ];
    let end = first_seed() + number_from("SUITE_PROGRAMS").unwrap_or(4 * SEEDS_PER_PROCESS);
    for (first, (options, selected)) in
        (first_seed()..end).step_by(SEEDS_PER_PROCESS as usize).zip(ways.into_iter().cycle())
    {
        let count = SEEDS_PER_PROCESS.min(end - first);
        suite.case(&format!("seeds-{first}-to-{}", first + count - 1), move |t| {
            let line = format!("random {first} {count}");
            let plain = t.exec().run(&line);
            plain.passes();
            // On a real GPU, each of its many segments may wait for other cases' turns on the counters.
            let replayed = t.profile().groups(1).options(options).seconds(150).run(&line);
            replayed.passes().counts_everything().has_no_divergence();
            assert_eq!(digests(&replayed), digests(&plain));
            assert_eq!(replayed.dispatches().len(), printed_count(&replayed, selected));
        });
    }
}

pub fn stress(suite: &mut Suite) {
    let ranges = number_from("SUITE_RANGES").unwrap_or(100);
    let line = move || format!("stress {} {ranges}", first_seed());
    let limit = 60 + u64::from(ranges) / 4;

    // Between ranges nothing is recorded, so work keeps crossing the start and end of a recording.
    suite.case("marked", move |t| {
        let run = t.verify().all_agents().marked().options("--passes 2").seconds(limit).run(&line());
        run.passes().has_no_divergence();
        assert!(printed_count(&run, "overlaps") > 0, "no thread submitted work while a range was ending");
        let mut ids: Vec<_> = run.ranges().iter().map(|range| range.is("replayed").number("Range_Id")).collect();
        ids.sort_unstable();
        ids.dedup();
        assert_eq!(ids.len(), ranges as usize);
    });

    // Every launch is selected, so one that slips past the recording shows in the count.
    suite.case("whole-program", move |t| {
        // On a real GPU, starting the counters for each of so many segments would take minutes.
        let command = if t.vendor == Vendor::Amd { t.profile().groups(1) } else { t.verify().options("--passes 1") };
        let run = command.all_agents().seconds(limit).run(&line());
        run.passes().has_sound_counters().has_no_divergence();
        let trace = run.rows("kernel_trace.csv");
        assert_eq!(trace.len(), printed_count(&run, "launches"));
        for row in trace {
            assert_eq!(row.text("Status"), "replayed", "{row:?}");
        }
    });
}

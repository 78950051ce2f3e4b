//! Kernel filters, in both replay modes. The program has four rounds of three dependent kernels.

use crate::runner::{Case, Invocation, Run, Suite};

const BETA: &str = "solver::beta<unsigned int>";

fn profile<'a>(t: &'a Case, mode: &str) -> Invocation<'a> {
    t.profile().args(&["--replay-mode", mode])
}

/// Round r has r workgroups.
fn rounds(run: &Run, kernel: &str) -> Vec<u64> {
    run.dispatches_of(kernel).iter().map(|dispatch| dispatch.number("Grid_Size") / 64).collect()
}

pub fn cases(suite: &mut Suite) {
    for mode in ["range", "kernel"] {
        suite.case(&format!("{mode}-include"), move |t| {
            let run = profile(t, mode).options("--kernel-include-regex lph").run("filters");
            run.passes().counts_exactly(&[("alpha", 4), ("alpha_prime", 4)]);
            run.range("rounds").is_replayed(8);
        });

        suite.case(&format!("{mode}-include-then-exclude"), move |t| {
            let filters = "--kernel-include-regex prime|solver::beta<unsigned --kernel-exclude-regex ^alpha";
            profile(t, mode).options(filters).run("filters").passes().counts_exactly(&[(BETA, 4)]);
        });

        suite.case(&format!("{mode}-iterations"), move |t| {
            let filters = r"--kernel-include-regex ^alpha\( --kernel-iteration-range 2-3";
            let run = profile(t, mode).options(filters).run("filters");
            run.passes().counts_exactly(&[("alpha", 2)]);
            assert_eq!(rounds(&run, "alpha"), [2, 3]);
            run.range("rounds").is_replayed(2);
        });

        suite.case(&format!("{mode}-iterations-count-each-kernel"), move |t| {
            let run = profile(t, mode).options("--kernel-iteration-range [1, [4-9]]").run("filters");
            run.passes().counts_exactly(&[("alpha", 2), ("alpha_prime", 2), (BETA, 2)]);
            assert_eq!(rounds(&run, BETA), [1, 4]);
        });
    }

    suite.case("results-and-filters-have-truncated-or-mangled-names", |t| {
        let names = |run: Run| -> Vec<String> {
            run.passes().dispatches().iter().map(|it| it.rows[0].text("Kernel_Name").into()).collect()
        };
        let job = "jobs:\n- {truncate_kernels: true, kernel_include_regex: ^beta$}\n";
        std::fs::write(t.folder.join("job.yaml"), job).unwrap();
        assert_eq!(names(t.profile().options("-i job.yaml").run("filters")), ["beta"; 4]);
        assert_eq!(names(t.profile().options("-T --kernel-include-regex ^alpha$").run("filters")), ["alpha"; 4]);
        let mangled = names(t.profile().options("-T off -M true --kernel-include-regex 4beta").run("filters"));
        assert!(mangled.len() == 4 && mangled[0].starts_with("_ZN6solver4betaIj"), "{mangled:?}");
    });

    suite.case("no-match-lists-the-kernels-seen", |t| {
        let run = t.profile().options("--kernel-include-regex gamma").run("filters");
        run.program_passes().exits(4).says("alpha_prime").says("solver::beta");
        run.range("rounds").is("empty").has("Snapshot_Bytes", 0);
    });

    suite.case("iterations-past-the-last-launch", |t| {
        let run = t.profile().options("--kernel-iteration-range 5").run("filters");
        run.program_passes().exits(4).says("--kernel-iteration-range").says("alpha");
    });

    suite.case("a-bad-filter-stops-the-run-before-it-starts", |t| {
        for filter in ["iteration-range 3-2", "iteration-range 0", "iteration-range 1:3", "include-regex ("] {
            let run = t.profile().options(&format!("--kernel-{filter}")).run("filters");
            run.exits(2).says(filter.split(' ').next().unwrap());
            assert_eq!(run.stdout, "");
        }
    });
}

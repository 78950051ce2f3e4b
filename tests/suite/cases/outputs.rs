//! The exported files: their readers, and their names among many processes and many runs.

use super::command::bare;
use crate::runner::{Case, Run, Suite, Vendor, machine};
use std::fs;

/// The folder of the commands in `tests/requirements.txt`.
fn python_tools(t: &Case) -> String {
    let script = machine().root.join("scripts/python-tools");
    t.command(script.to_str().unwrap()).seconds(600).output().exits(0).stdout.trim().into()
}

fn names(run: &Run, suffix: &str) -> Vec<String> {
    run.files(suffix).iter().map(|file| file.file_name().unwrap().to_string_lossy().replace(suffix, "")).collect()
}

pub fn cases(suite: &mut Suite) {
    // The readers are fetched, which a GPU machine may be unable to do.
    suite.case_on(Vendor::Amd, "pandas-sqlite-and-perfetto-read-the-same-values", |t| {
        let run = t.profile().groups(3).marked().options("-o x -f json").run("chain direct");
        let results = run.passes().results.to_str().unwrap();
        bare(t).args(&["export", results]).options("-o x -f rocpd,pftrace csv").output().exits(0);
        let python = t.command(&format!("{}/python3", python_tools(t)));
        python
            .args(&[&t.source("programs/read_formats.py"), &format!("{results}/x")])
            .output()
            .passes()
            .says("PASS 12");
    });

    suite.case("a-name-stays-text", |t| {
        let run = t.profile().marked().run("lifetime hostile-name");
        run.passes().range("'=1+1,\"é\"\n\x1b[2J").is_replayed(3);
        assert!(!run.stderr.contains('\x1b'));
    });

    suite.case("a-second-run-takes-the-names-and-the-first-can-be-exported-again", |t| {
        let profile = |mode| t.rangereplay("profile").groups(1).marked().options("-d 1/out -o x").run(mode);
        let first = profile("chain direct");
        profile("chain indirect").passes().says("in place of an earlier run's");
        assert_eq!(names(&first, "_counter_collection.csv"), ["x"]);
        assert!(fs::read_to_string(first.results.join("x_counter_collection.csv")).unwrap().contains("step_indirect"));
        let export = |from: &str| bare(t).args(&["export", from]).csv().output();
        export("1/out").counts_exactly(&[("step_indirect", 3)]);
        export("1/out/rangereplay-runs/run-0001").counts_exactly(&[("step", 3)]);
    });

    suite.case("four-forked-workers-under-one-name", |t| {
        let run = t.profile().marked().options("-o x").run("lifetime forks-workers");
        run.passes().counts_exactly(&[("step", 12)]);
        assert_eq!((run.files("counter_collection.csv").len(), run.ranges_named("worker").len()), (4, 4));
    });

    for inside in [false, true] {
        let name =
            if inside { "four-mpi-ranks-with-the-command-inside" } else { "four-mpi-ranks-with-the-command-outside" };
        suite.case_on(Vendor::Amd, name, move |t| {
            let tools = python_tools(t);
            let flags =
                [format!("-I{tools}/../include"), format!("-L{tools}/../lib"), format!("-Wl,-rpath,{tools}/../lib")];
            let program = t.build("programs/ranks.hip", &[&flags[0], &flags[1], &flags[2], "-lmpi"]);
            let (mpirun, command) = (format!("{tools}/mpirun"), machine().command().to_str().unwrap());
            let run = if inside {
                let profile = t.command(&mpirun).args(&["-n", "4", command, "profile"]).softgpu("8").groups(2).csv();
                profile.options("-o x").run_command(&[&program])
            } else {
                t.profile().options("-o x").run_command(&[&mpirun, "-n", "4", &program])
            };
            run.passes().counts_exactly(&[("step", 12)]);
            assert_eq!(run.stdout.matches("PASS").count(), 4);
            assert_eq!(names(&run, "_counter_collection.csv"), ["x_rank0", "x_rank1", "x_rank2", "x_rank3"]);
            for row in run.rows("counter_collection.csv") {
                assert_eq!(row.number("Grid_Size"), 64 * (row.number("Rank") + 1));
            }
            for range in run.ranges() {
                range.is_replayed(3).has("Process_Complete", 1);
            }
            let again = bare(t).args(&["export", run.results.to_str().unwrap()]).csv().output();
            again.exits(0).counts_exactly(&[("step", 12)]);
        });
    }
}

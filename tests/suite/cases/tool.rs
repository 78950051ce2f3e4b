//! Programs that drive replay through the C interface. Each checks what its callbacks are told.

use crate::runner::{Case, Invocation, Run, Suite, Vendor, machine};

#[track_caller]
fn run_app(t: &Case, invocation: Invocation, folder: &str, arguments: &str) -> Run {
    let app = t.build(&format!("{folder}/app.hip"), &[]);
    invocation.run_command(&[&*app].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

pub fn concurrency(suite: &mut Suite) {
    const FOLDER: &str = "range-replay-concurrency";
    for mode in ["graph-launch", "plain-launch", "copy-in", "small-copy-in", "copy-out", "small-copy-out", "free"] {
        suite.case(mode, move |t| {
            run_app(t, t.exec(), FOLDER, mode).passes();
        });
    }

    let harm_done = [
        ("graph-launch", "fetch(counter) is"),
        ("plain-launch", "fetch(counter) is"),
        ("copy-in", "arrived is"),
        ("copy-out-until-caught", "stale_reads is"),
        ("free", "freed_in_window is"),
    ];
    for (mode, harm) in harm_done {
        suite.case(&format!("{mode}-without-the-gate"), move |t| {
            let run = run_app(t, t.exec().env("RANGEREPLAY_FAULT", "no-gate"), FOLDER, mode);
            // A write that lands between a restore and its digest is noticed by the engine first.
            if run.stderr.contains("memory does not match its digests") {
                run.exits(-6).says("stopping the program");
            } else {
                run.exits(1).says(harm);
            }
        });
    }
}

pub fn local_context(suite: &mut Suite) {
    const ALL: &str = "12 records, of passes 0 1 2 3";
    const FIRST: &str = "3 records, of passes 0";
    const RESTARTED: &str = "9 records, of passes 0 2 3";
    let toggles = [
        ("counters-all-passes", "counters 0 0", ALL, ALL),
        ("counters-stop-after-0", "counters 1 0", FIRST, ALL),
        ("counters-stop-then-restart", "counters 1 2", RESTARTED, ALL),
        ("trace-stop-after-0", "trace 1 0", ALL, FIRST),
        ("trace-stop-then-restart", "trace 1 2", ALL, RESTARTED),
    ];
    for (name, arguments, counters, trace) in toggles {
        suite.case(name, move |t| {
            let run = run_app(t, t.exec(), "range-replay-local-context", arguments);
            assert_eq!((run.passes().printed("counters:"), run.printed("trace:")), (counters, trace));
        });
    }
}

pub fn protocol(suite: &mut Suite) {
    let self_checking = [
        "open-ended",
        "early-exit",
        "opt-out",
        "empty",
        "misuse",
        "unknown-counter",
        "split",
        "divergence",
        "launching-callback",
        "many-threads",
        "closed-while-another-thread-replays",
        "forked",
    ];
    for mode in self_checking {
        suite.case(mode, move |t| {
            t.exec().run(&format!("tool {mode}")).passes();
        });
    }

    suite.case("launching-callback-at-a-split", |t| {
        t.exec().options("--wait-limit 2").run("tool launching-callback-at-a-split").passes();
    });

    suite.case("order", |t| {
        assert_eq!(
            t.exec().run("tool order").passes().printed("order:"),
            "config( count config) live record0 pass( record1 pass) 1/3? pass( record2 pass) 2/3? close( close)"
        );
    });

    suite.case("close-comes-at-exit", |t| {
        assert_eq!(t.exec().run("tool left-open").passes().printed("closed:"), "outcome 0, 3 dispatches, 2 passes");
    });

    suite.case("beside-the-command", |t| {
        let run = t.profile().marked().run("tool beside-the-command");
        run.passes().counts_exactly(&[("step", 3)]).range("three").is_replayed(3);
    });

    suite.case("ranges-are-markers-with-no-subscriber", |t| {
        let run = t.profile().marked().run("tool markers");
        run.passes().counts_exactly(&[("step", 3)]);
        for (name, dispatches) in [("outer", 2), ("2", 1), ("300", 1)] {
            run.range(name).is_replayed(dispatches);
        }
    });

    // A GPU machine has no docs and no cargo.
    suite.case_on(Vendor::Amd, "the-manuals-example", |t| {
        let page = std::fs::read_to_string(machine().root.join("docs/c-api.md")).unwrap();
        let source = page.split("```c\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
        std::fs::write(t.folder.join("tool.c"), source).unwrap();
        let include = format!("-I{}/hooks/include", machine().root.display());
        t.command("cc")
            .options("-std=c99 -Wall -Werror -shared -fPIC tool.c -o tool.so -ldl")
            .args(&[&include])
            .output()
            .exits(0);
        let run = t.exec().env("LD_PRELOAD", t.folder.join("tool.so").to_str().unwrap()).run("tool no-tool");
        run.passes()
            .says("pass 0, dispatch 1: SQ_WAVES = 1")
            .says("pass 2, dispatch 3: SQ_WAVES = 3")
            .says("three: outcome 0");
    });

    suite.case_on(Vendor::Amd, "the-rust-example", |t| {
        let manifest = machine().root.join("hooks/api/Cargo.toml");
        // A folder of its own, because the cargo that runs this test may hold the lock of the usual one.
        let target = machine().logs.with_file_name("api-example");
        let build = t.command(env!("CARGO")).options("build --example one_counter_a_pass").seconds(300);
        let paths = ["--manifest-path", manifest.to_str().unwrap(), "--target-dir", target.to_str().unwrap()];
        build.args(&paths).output().exits(0);
        let tool = target.join("debug/examples/libone_counter_a_pass.so");
        let exec = t.exec().env("LD_PRELOAD", tool.to_str().unwrap()).env("COUNTERS", "SQ_INSTS_VALU SQ_WAVES");
        let run = exec.run("tool no-tool");
        run.passes().says("three: Replayed, 3 dispatches, 0 divergences").says("pass 1 of step");
        let waves = run.stdout.lines().filter_map(|line| line.strip_prefix("pass 2 of step")?.split(": ").nth(1));
        assert_eq!(waves.collect::<Vec<_>>(), ["SQ_WAVES = 1", "SQ_WAVES = 2", "SQ_WAVES = 3"]);
    });
}

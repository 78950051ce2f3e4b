//! Three dependent kernels in place, wherever their state lives.

use crate::runner::Suite;

pub fn cases(suite: &mut Suite) {
    let states = [
        ("direct", "step"),
        ("indirect", "step_indirect"),
        ("in-struct", "step_in_struct"),
        ("split-pointer", "step_split_pointer"),
        ("variable", "step_variable"),
        ("static-local", "step_static_local"),
    ];
    for (state, kernel) in states {
        suite.case(state, move |t| {
            let run = t.profile().groups(4).marked().run(&format!("chain {state}"));
            run.passes().counts_exactly(&[(kernel, 3)]);
            let range = run.range("chain");
            range.is_replayed(3).has("Segment_Count", 1).has("Pass_Count", 4);
            assert_eq!(range.reason(), "");
            assert!(range.number("Restored_Bytes") > 0);
            // Launch k has k workgroups of 128 threads.
            for (k, dispatch) in (1..).zip(run.dispatches()) {
                assert_eq!(dispatch.counter(t.vendor.waves()), (k * 128 / t.vendor.lanes()) as f64);
                assert_eq!(dispatch.number("Range_Id"), range.number("Range_Id"));
                assert_eq!(dispatch.id, run.dispatches()[0].id + k - 1);
                assert!(dispatch.id > 0);
            }
        });
    }

    for state in ["direct", "indirect", "variable"] {
        suite.case(&format!("{state}-without-restore"), move |t| {
            let profile = t.profile().groups(4).marked().env("RANGEREPLAY_FAULT", "no-restore");
            let run = profile.run(&format!("chain {state}"));
            run.exits(1).says("FAIL").says("digest");
            assert!(run.range("chain").divergence() > 0);
        });
    }

    suite.case("kernel-mode", |t| {
        let run = t.profile().marked().options("--replay-mode kernel").run("chain direct");
        run.passes().counts_exactly(&[("step", 3)]);
        run.range("chain").is_replayed(3).has("Segment_Count", 3);
    });

    suite.case("a-counter-in-every-group-is-never-summed", |t| {
        let [waves, instructions] = [t.vendor.waves(), t.vendor.instructions()];
        let run = t.profile().pmc(&[&[waves], &[waves, instructions], &[waves]]).marked().run("chain direct");
        run.passes().counts_exactly(&[("step", 3)]);
    });

    suite.case("exec-replays-nothing", |t| {
        // With restore off, a single pass would change the result.
        t.exec().env("RANGEREPLAY_FAULT", "no-restore").run("chain direct").passes();
    });
}

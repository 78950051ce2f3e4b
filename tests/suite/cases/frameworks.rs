//! Real frameworks. Each program checks its own result, and every kernel that it marks must be counted.

use crate::runner::{Case, Run, Suite, Vendor};

fn profile(t: &Case, script: &str, mode: &str, variables: &[(&str, &str)]) -> Run {
    let profile = variables.iter().fold(t.profile(), |profile, (name, value)| profile.env(name, value));
    let script = t.source(&format!("frameworks/{script}.py"));
    profile.options("--range ^work$").seconds(150).run_command(&["python3", &script, mode])
}

#[track_caller]
fn counts_at_least(run: &Run, dispatches: usize) {
    run.passes().counts_everything();
    run.range("work").is("replayed").has("Dispatch_Count", run.dispatches().len() as u64);
    assert!(run.dispatches().len() >= dispatches, "only {} dispatches", run.dispatches().len());
}

pub fn cases(suite: &mut Suite) {
    for (mode, dispatches) in [("training", 20), ("graph-decode", 24), ("compiled", 4)] {
        suite.case_on(Vendor::Nvidia, &format!("pytorch-{mode}"), move |t| {
            counts_at_least(&profile(t, "with_pytorch", mode, &[]), dispatches);
        });
    }

    suite.case_on(Vendor::Nvidia, "pytorch-expandable-segments", |t| {
        let setting = ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True");
        counts_at_least(&profile(t, "with_pytorch", "training", &[setting]), 20);
    });

    // Only one of the two can have CUPTI. If it is PyTorch, the run must say so.
    suite.case_on(Vendor::Nvidia, "pytorch-with-its-own-profiler", |t| {
        let run = profile(t, "with_pytorch", "own-profiler", &[]);
        if run.dispatches().is_empty() {
            run.program_passes().exits(4).says("CUPTI");
        } else {
            counts_at_least(&run, 6);
        }
    });

    suite.case_on(Vendor::Nvidia, "cupy", |t| counts_at_least(&profile(t, "with_cupy", "", &[]), 9));

    suite.case_on(Vendor::Nvidia, "jax", |t| {
        // By default JAX takes three quarters of the GPU, which the other cases share.
        let run = profile(t, "with_jax", "", &[("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.05")]);
        counts_at_least(&run, 6);
    });
}

//! NVTX in each of its forms, on either vendor's GPU, and what marker calls give back.

use crate::runner::{Case, Suite, Vendor, machine};

/// CUDA comes with NVTX's headers. For HIP they are among the Python tools.
fn program(t: &Case) -> String {
    if t.vendor == Vendor::Nvidia {
        return t.program("marker-forms");
    }
    let tools = t.command(machine().root.join("scripts/python-tools").to_str().unwrap()).seconds(300).output();
    let python = t.command(&format!("{}/python3", tools.exits(0).stdout.trim()));
    let package = python.args(&["-c", "import nvidia; print(nvidia.__path__[0])"]).output();
    t.build("programs/marker-forms.hip", &[&format!("-I{}/cu13/include", package.exits(0).stdout.trim())])
}

pub fn cases(suite: &mut Suite) {
    suite.case("nvtx", |t| {
        let run = t.profile().marked().run_command(&[&program(t), "nvtx"]);
        run.passes().counts_exactly(&[("step", 10)]).range("library@two steps").is_replayed(2);
        let one_step =
            ["push A", "push W é😀", "push Ex", "", "start A", "start W", "start Ex", "outlived", "library@started"];
        for name in one_step {
            run.range(name).is_replayed(1);
        }
    });

    suite.case("pause-and-resume", |t| {
        let run = t.profile().marked().run_command(&[&program(t), "pause-and-resume"]);
        run.passes().counts_exactly(&[("step", 2)]).range("roctxProfilerResume").is_replayed(2);
    });

    suite.case("results-are-as-without-us", |t| {
        let program = program(t);
        let with_us = t.profile().run_command(&[&program, "results"]);
        // `exec` is the only way to the software GPU, so ours are taken out of what it sets.
        let script = r#"unset HSA_TOOLS_LIB NVTX_INJECTION64_PATH CUDA_INJECTION64_PATH
            LD_PRELOAD=${LD_PRELOAD##*/librangereplay.so} exec "$0" results"#;
        let without_us = t.exec().run_command(&["sh", "-c", script, &program]);
        assert_eq!(with_us.program_passes().printed("results:"), without_us.passes().printed("results:"));
    });
}

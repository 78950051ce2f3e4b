//! The software GPU's driver behaves as the runtimes expect of a real one.

use crate::runner::{Suite, Vendor};

const SMALL_MEMORY: &str = "67108864";
/// Killed by `SIGABRT`.
const ABORTED: i32 = -6;

pub fn cases(suite: &mut Suite) {
    suite.case_on(Vendor::Amd, "agents-follow-the-environment", |t| {
        let exec = t.exec().softgpu("304,4").env("RANGEREPLAY_SOFTGPU_MEMORY", SMALL_MEMORY);
        let run = exec.env("RANGEREPLAY_SOFTGPU_BAR", "small").run("softgpu describe");
        assert_eq!(run.printed("device 0:"), "rangereplay software GPU, 304 CUs, 64 MiB, large BAR 0");
        assert_eq!(run.printed("device 1:"), "rangereplay software GPU, 4 CUs, 64 MiB, large BAR 0");
    });

    for mode in ["exhaust", "peer", "aliases", "share", "overlap"] {
        suite.case_on(Vendor::Amd, mode, move |t| {
            let exec = t.exec().all_agents().env("RANGEREPLAY_SOFTGPU_MEMORY", SMALL_MEMORY);
            exec.run(&format!("softgpu {mode}")).passes();
        });
    }

    for (mode, node) in [("freed", 1), ("hole", 1), ("stranger", 2)] {
        suite.case_on(Vendor::Amd, &format!("{mode}-faults"), move |t| {
            let run = t.exec().all_agents().run(&format!("softgpu {mode}"));
            run.exits(ABORTED).says(&format!("Memory access fault by GPU node-{node}"));
            run.says(&format!("on address {}", run.printed("touching")));
        });
    }

    suite.case_on(Vendor::Amd, "a-failed-assertion-is-a-queue-error", |t| {
        t.exec().run("softgpu assertion").exits(ABORTED).says("HSA_STATUS_ERROR_EXCEPTION");
    });

    suite.case_on(Vendor::Amd, "a-constructor-can-wait-for-a-kernel", |t| {
        let library = t.build("programs/softgpu.hip", &["-shared", "-fPIC", "-DLIBRARY"]);
        t.exec().env("LIBRARY", &library).run("softgpu constructor").passes();
    });
}

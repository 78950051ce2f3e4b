//! The manual's commands work as printed, and committed files that a script makes are up to date.

use crate::runner::{Suite, Vendor, machine};
use std::fs::read_to_string;
use std::os::unix::fs::symlink;

pub fn cases(suite: &mut Suite) {
    suite.case_on(Vendor::Amd, "tutorial", |t| {
        let page = read_to_string(t.source("../docs/tutorial.md")).unwrap();
        let commands: String = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        for folder in ["scripts", "examples"] {
            symlink(machine().root.join(folder), t.folder.join(folder)).unwrap();
        }
        let script = format!("PATH=\"$(dirname \"$0\"):$PATH\"\n{commands}");
        let run =
            t.command("bash").args(&["-ec", &script, machine().command().to_str().unwrap()]).seconds(180).output();
        run.exits(0).says("replayed 17 of 17 dispatches").says("replayed 2 of 2 dispatches");
        assert_eq!(run.stdout.matches("the plate holds 1000.00").count(), 4);
        assert!(read_to_string(t.folder.join("heat.html")).unwrap().contains("sum_blocks"));
    });

    // It needs the ROCm toolchain's clang, which the GPU machine lacks.
    suite.case_on(Vendor::Amd, "ptx", |t| {
        let fresh = t.folder.join("kernels.ptx");
        let script = t.command(&t.source("../scripts/bindings")).env("PTX_OUTPUT", fresh.to_str().unwrap());
        script.args(&["ptx"]).output().exits(0);
        let committed = read_to_string(t.source("../hooks/src/cuda/abi/kernels.ptx")).unwrap();
        assert!(committed == read_to_string(fresh).unwrap(), "run scripts/bindings ptx");
    });
}

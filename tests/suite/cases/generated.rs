//! Committed files that a script makes are up to date.

use crate::runner::{Suite, Vendor};
use std::fs::read_to_string;

pub fn cases(suite: &mut Suite) {
    // It needs the ROCm toolchain's clang, which the GPU machine lacks.
    suite.case_on(Vendor::Amd, "ptx", |t| {
        let fresh = t.folder.join("kernels.ptx");
        let script = t.command(&t.source("../scripts/bindings")).env("PTX_OUTPUT", fresh.to_str().unwrap());
        script.args(&["ptx"]).output().exits(0);
        let committed = read_to_string(t.source("../hooks/src/cuda/abi/kernels.ptx")).unwrap();
        assert!(committed == read_to_string(fresh).unwrap(), "run scripts/bindings ptx");
    });
}

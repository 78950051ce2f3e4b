//! The software GPU runs what clang emits: each program compares its kernels with host code.

use crate::runner::{Suite, Vendor, machine};
use std::fs;

pub fn cases(suite: &mut Suite) {
    let folder = fs::read_dir(machine().root.join("tests/programs/isa"));
    let files = folder.into_iter().flatten().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = files.filter_map(|file| Some(file.strip_suffix(".hip")?.into())).collect();
    names.sort();
    for name in names {
        let program = format!("isa/{name}");
        suite.case_on(Vendor::Amd, &name, move |t| {
            t.exec().run(&program).passes();
        });
    }
}

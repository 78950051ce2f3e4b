//! Compiles test programs for this machine's GPU, into a cache keyed by what went into them.

use super::{Vendor, machine};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use xxhash_rust::xxh3::Xxh3;

const INCLUDE_FOLDERS: [&str; 2] = ["tests/programs", "hooks/include"];

#[track_caller]
pub(super) fn compile(source: &Path, flags: &[&str]) -> PathBuf {
    let folder = machine().cache.join("test-programs").join(fingerprint(source, flags));
    let program = folder.join(source.file_stem().unwrap());
    fs::create_dir_all(&folder).unwrap();
    // Other cases, and other checkouts, may want the same program right now.
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !program.exists() {
        let partial = folder.join("partial");
        let mut compiler = compiler(source, flags);
        let output = compiler.arg("-o").arg(&partial).output();
        let output = output.unwrap_or_else(|error| panic!("cannot start {compiler:?}: {error}"));
        assert!(output.status.success(), "{compiler:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
        fs::rename(partial, &program).unwrap();
    }
    program
}

fn compiler(source: &Path, flags: &[&str]) -> Command {
    let root = &machine().root;
    let mut compiler;
    match machine().vendor {
        Vendor::Amd => {
            compiler = Command::new(root.join("scripts/hipcc"));
            compiler.arg(source).args(flags);
        }
        Vendor::Nvidia => {
            compiler = Command::new(std::env::var_os("SUITE_NVCC").unwrap());
            let architecture = std::env::var("SUITE_CUDA_ARCH").unwrap_or_else(|_| "native".into());
            compiler.args(["-std=c++17", "-O2", "-cudart", "static", "-x", "cu", "-arch", &architecture]).arg(source);
            for flag in flags {
                match *flag {
                    "-fPIC" | "-rdynamic" => compiler.args(["-Xcompiler", flag]),
                    "-lhiprtc" => compiler.arg("-lnvrtc"),
                    _ => compiler.arg(flag),
                };
            }
            compiler.args(["-lcuda", "-ldl", "-lpthread"]);
        }
    }
    for folder in INCLUDE_FOLDERS {
        compiler.arg("-I").arg(root.join(folder));
    }
    compiler
}

#[track_caller]
fn fingerprint(source: &Path, flags: &[&str]) -> String {
    let mut texts = BTreeMap::new();
    read_with_includes(source, &mut texts);
    let mut hasher = Xxh3::new();
    hasher.update(format!("{:?} {flags:?}", machine().vendor).as_bytes());
    texts.values().for_each(|text| hasher.update(text.as_bytes()));
    match machine().vendor {
        Vendor::Amd => {
            for script in ["scripts/hipcc", "scripts/toolchain"] {
                hasher.update(&fs::read(machine().root.join(script)).unwrap());
            }
        }
        Vendor::Nvidia => {
            let choice = ["SUITE_NVCC", "SUITE_CUDA_ARCH"].map(std::env::var_os);
            hasher.update(format!("{choice:?}").as_bytes());
        }
    }
    format!("{:016x}", hasher.digest())
}

#[track_caller]
fn read_with_includes(file: &Path, texts: &mut BTreeMap<PathBuf, String>) {
    if texts.contains_key(file) {
        return;
    }
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("cannot read {}: {error}", file.display()));
    texts.insert(file.into(), text.clone());
    for name in text.lines().filter_map(|line| line.strip_prefix("#include ")?.split(['"', '<', '>']).nth(1)) {
        let shared = INCLUDE_FOLDERS.map(|folder| machine().root.join(folder).join(name));
        if let Some(header) = [file.with_file_name(name)].into_iter().chain(shared).find(|path| path.is_file()) {
            read_with_includes(&header.canonicalize().unwrap(), texts);
        }
    }
}

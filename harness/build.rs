//! Builds the injected libraries, so that the command can carry them: `cargo install` copies only
//! binaries, and stable cargo cannot depend on a cdylib.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use xxhash_rust::xxh3::Xxh3;

/// Each package, the file that it makes, and the variable that gives the command that file's path.
const LIBRARIES: [(&str, &str, &str); 2] = [
    ("rangereplay-hooks", "librangereplay.so", "EMBEDDED_HOOKS"),
    ("rangereplay-softgpu", "librangereplay_softgpu.so", "EMBEDDED_SOFTGPU"),
];
const SOURCES: [&str; 6] = ["Cargo.toml", "Cargo.lock", "engine", "hooks", "softgpu", "harness/package"];
const TEXTS: [&str; 3] =
    ["hooks/include/rangereplay.h", "harness/package/rangereplay.pc", "harness/package/rangereplay-config.cmake"];
const SKIP: &str = "RANGEREPLAY_SKIP_EMBED";

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    println!("cargo::rerun-if-env-changed={SKIP}");
    let folder = if env::var_os(SKIP).is_some() {
        placeholders(out)
    } else if only_checking() {
        // A build shares this output with a check. A file that never exists makes it run again.
        println!("cargo::rerun-if-changed={}", out.join("never").display());
        placeholders(out)
    } else {
        for source in SOURCES {
            println!("cargo::rerun-if-changed={}", workspace.join(source).display());
        }
        build(&workspace, &out)
    };

    let mut digest = Xxh3::new();
    for (_, file, variable) in LIBRARIES {
        digest.update(&read(&folder.join(file)));
        println!("cargo::rustc-env={variable}={}", folder.join(file).display());
    }
    for text in TEXTS {
        digest.update(&read(&workspace.join(text)));
    }
    println!("cargo::rustc-env=EMBEDDED_DIGEST={:016x}", digest.digest());
}

fn build(workspace: &Path, out: &Path) -> PathBuf {
    // OUT_DIR is PROFILE/build/PACKAGE-HASH/out. The hash varies with the features that cargo
    // picks, and all its values can share one build.
    let target_folder = out.ancestors().nth(3).unwrap_or(out).join("embedded");
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.current_dir(workspace).args(["build", "--target", &target]).arg("--target-dir").arg(&target_folder);
    // A build folder shared with the outer cargo would wait for ever on its lock.
    cargo.env("CARGO_BUILD_BUILD_DIR", &target_folder);
    if profile == "release" {
        // As one unit, the path of a hooked call touches fewer pages, and the program's next call finds none cached.
        cargo.args([
            "--release",
            "--config",
            "profile.release.lto=true",
            "--config",
            "profile.release.codegen-units=1",
        ]);
    }
    for (package, ..) in LIBRARIES {
        cargo.args(["--package", package]);
    }
    assert!(cargo.status().expect("cargo starts").success(), "the injected libraries did not build");
    target_folder.join(target).join(profile)
}

fn placeholders(out: PathBuf) -> PathBuf {
    for (_, file, _) in LIBRARIES {
        fs::write(out.join(file), []).expect("OUT_DIR is writable");
    }
    out
}

/// Cargo tells a build script nothing of what it was asked to do, but it is the script's parent.
/// Clippy runs `cargo check`.
fn only_checking() -> bool {
    let command = fs::read(format!("/proc/{}/cmdline", std::os::unix::process::parent_id())).unwrap_or_default();
    let subcommand = command.split(|&byte| byte == 0).skip(1).find(|word| !word.starts_with(b"-"));
    matches!(subcommand, Some(b"check" | b"c" | b"doc"))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn read(path: &Path) -> Vec<u8> {
    fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

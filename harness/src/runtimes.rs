//! Finding the GPU libraries that a program will load, so that the probe can load the same ones.

use crate::embedded::{cache, folder_in};
use crate::launch::Program;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct Library {
    /// What its file names start with, whatever the version.
    stem: &'static str,
    /// Variables that name an installation, then the usual installations.
    variables: &'static [&'static str],
    prefixes: &'static [&'static str],
    /// Its folders in an installation.
    folders: &'static [&'static str],
    /// Its folders in Python's `site-packages`.
    wheels: &'static [&'static str],
}

pub const ROCM: Library = Library {
    stem: "libhsa-runtime64.so",
    variables: &["ROCM_PATH", "HIP_PATH", "CONDA_PREFIX"],
    prefixes: &["/opt/rocm", "/usr"],
    folders: &["lib", "lib64", "lib/x86_64-linux-gnu"],
    wheels: &["_rocm_sdk_core/lib", "torch/lib"],
};

pub const CUPTI: Library = Library {
    stem: "libcupti.so",
    variables: &["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"],
    prefixes: &["/usr/local/cuda", "/opt/cuda", "/usr"],
    folders: &["extras/CUPTI/lib64", "lib64", "lib", "lib/x86_64-linux-gnu"],
    wheels: &["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"],
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub folder: PathBuf,
    /// The program is linked with it. Otherwise it is a guess.
    pub linked: bool,
}

/// What can be told of a program from outside.
#[derive(Default)]
pub struct Search {
    linked: Vec<PathBuf>,
    /// The libraries of the programs among its arguments, which a launcher or `env` would start.
    linked_by_arguments: Vec<PathBuf>,
    /// The Python installation or environment that it may be part of.
    own_prefix: Option<PathBuf>,
}

impl Search {
    pub fn around(program: &Program) -> Self {
        let arguments = program.words[1..].iter().map(Path::new);
        let first_program = arguments.filter(|path| path.is_file()).map(linked).find(|libraries| !libraries.is_empty());
        Self {
            linked: linked(&program.path),
            linked_by_arguments: first_program.unwrap_or_default(),
            own_prefix: prefix_of(&program.path),
        }
    }

    /// With no program, the Python on PATH stands for it.
    pub fn anywhere() -> Self {
        Self { own_prefix: Program::on_path("python3".as_ref()).and_then(|path| prefix_of(&path)), ..Self::default() }
    }

    pub fn find(&self, library: &Library) -> Option<Found> {
        let folder_among = |paths: &[PathBuf]| Some(paths.iter().find(|path| library.is(path))?.parent()?.to_owned());
        if let Some(folder) = folder_among(&self.linked) {
            return Some(Found { folder, linked: true });
        }
        let folder = folder_among(&self.linked_by_arguments).or_else(|| {
            self.usual_folders(library).into_iter().find(|folder| entries(folder).any(|path| library.is(&path)))
        })?;
        Some(Found { folder, linked: false })
    }

    /// A wheel's copy comes first, because PyTorch loads that whatever else is installed.
    fn usual_folders(&self, library: &Library) -> Vec<PathBuf> {
        let home = folder_in("HOME").map(|home| home.join(".local"));
        let pythons = [self.own_prefix.clone(), folder_in("VIRTUAL_ENV"), folder_in("CONDA_PREFIX"), home];
        let packages = pythons.into_iter().flatten().flat_map(|prefix| site_packages(&prefix));
        let mut folders: Vec<_> =
            packages.flat_map(|site| library.wheels.iter().map(move |wheel| site.join(wheel))).collect();

        folders.extend(std::env::split_paths(&std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default()));
        let prefixes = (library.variables.iter().filter_map(|variable| folder_in(variable)))
            .chain(library.prefixes.iter().map(PathBuf::from))
            .chain(self.own_prefix.clone())
            .chain(cache().map(|cache| cache.join("rocm")));
        folders.extend(prefixes.flat_map(|prefix| library.folders.iter().map(move |folder| prefix.join(folder))));
        folders
    }
}

impl Library {
    fn is(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_bytes().starts_with(self.stem.as_bytes()))
    }
}

/// Links are not followed: a virtual environment's Python is a link out of it.
fn prefix_of(program: &Path) -> Option<PathBuf> {
    Some(std::path::absolute(program).ok()?.parent()?.parent()?.to_owned())
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let is_python = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"python3"));
    let pythons = entries(&prefix.join("lib")).chain(entries(&prefix.join("local/lib"))).filter(is_python);
    pythons.flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The libraries that the dynamic linker resolves for a file: none for a script or for data.
fn linked(file: &Path) -> Vec<PathBuf> {
    let Ok(file) = fs::canonicalize(file) else { return Vec::new() };
    let mut magic = [0; 4];
    if fs::File::open(&file).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut magic)).is_err()
        || magic != *b"\x7fELF"
    {
        return Vec::new();
    }
    let listing = Command::new("ldd").arg(file).stdin(Stdio::null()).output().map(|output| output.stdout);
    listing.unwrap_or_default().split(|&byte| byte == b'\n').filter_map(resolved_path).collect()
}

/// The path in a line such as `libm.so.6 => /lib/libm.so.6 (0x7f00)`.
fn resolved_path(line: &[u8]) -> Option<PathBuf> {
    let start = line.windows(4).position(|window| window == b" => ")? + 4;
    let end = line.windows(4).rposition(|window| window == b" (0x")?;
    Some(OsStr::from_bytes(line.get(start..end)?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_linkers_listing_keeps_spaces_and_skips_what_is_missing() {
        assert_eq!(
            resolved_path(b"\tliba.so => /my libs (old)/liba.so (0x7f00)"),
            Some("/my libs (old)/liba.so".into())
        );
        assert_eq!(resolved_path(b"\tliba.so => not found"), None);
        assert_eq!(resolved_path(b"\tlinux-vdso.so.1 (0x7ffd)"), None);
    }

    #[test]
    fn a_linked_runtime_wins_and_a_wheel_is_found_beside_its_python() {
        let environment = tempfile::tempdir().unwrap();
        let site = environment.path().join("lib/python3.12/site-packages");
        for file in ["torch/lib/libhsa-runtime64.so", "nvidia/cuda_cupti/lib/libcupti.so.12"] {
            fs::create_dir_all(site.join(file).parent().unwrap()).unwrap();
            fs::write(site.join(file), []).unwrap();
        }
        let mut search = Search { own_prefix: prefix_of(&environment.path().join("bin/python")), ..Search::default() };
        assert_eq!(search.find(&ROCM), Some(Found { folder: site.join("torch/lib"), linked: false }));
        assert_eq!(search.find(&CUPTI), Some(Found { folder: site.join("nvidia/cuda_cupti/lib"), linked: false }));
        search.linked = vec!["/lib/libc.so.6".into(), "/own/libhsa-runtime64.so.1".into()];
        assert_eq!(search.find(&ROCM), Some(Found { folder: "/own".into(), linked: true }));
    }
}

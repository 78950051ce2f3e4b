//! The libraries and the header that the command carries, and the folder that they are unpacked in.

use anyhow::{Context, Result, bail, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const HOOKS: &str = "lib/librangereplay.so";
const SOFTGPU: &str = "lib/librangereplay_softgpu.so";

static FILES: [(&str, &[u8]); 5] = [
    (HOOKS, include_bytes!(env!("EMBEDDED_HOOKS"))),
    (SOFTGPU, include_bytes!(env!("EMBEDDED_SOFTGPU"))),
    ("include/rangereplay.h", include_bytes!("../../hooks/include/rangereplay.h")),
    (
        "lib/pkgconfig/rangereplay.pc",
        concat!(include_str!("../package/rangereplay.pc"), "Version: ", env!("CARGO_PKG_VERSION"), "\n").as_bytes(),
    ),
    ("lib/cmake/rangereplay/rangereplay-config.cmake", include_bytes!("../package/rangereplay-config.cmake")),
];

/// What the dynamic linker and ROCr take for a separator, an escape or a variable in a list of
/// libraries. `LD_PRELOAD` has no way to quote them.
const RESERVED: &[u8] = b" \t\n:;$\"\\";

/// A folder that holds the unpacked files, laid out as an installation.
pub struct Prefix(PathBuf);

impl Prefix {
    /// Named after its content, so that two versions never meet. Once unpacked it costs a few `stat`s.
    pub fn unpack() -> Result<Self> {
        ensure!(!FILES[0].1.is_empty(), "this build has no libraries; build it without RANGEREPLAY_SKIP_EMBED");
        let mut refusals = Vec::new();
        for place in places() {
            match unpack_in(&place) {
                Ok(prefix) => return Ok(Self(prefix)),
                Err(error) => refusals.push(format!("{}: {error:#}", place.display())),
            }
        }
        bail!("nowhere to unpack the library ({}); set RANGEREPLAY_CACHE to a folder of yours", refusals.join("; "))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn hooks(&self) -> PathBuf {
        self.0.join(HOOKS)
    }

    pub fn softgpu(&self) -> PathBuf {
        self.0.join(SOFTGPU)
    }
}

/// The user's cache, which `scripts/toolchain` shares.
pub fn cache() -> Option<PathBuf> {
    folder_in("RANGEREPLAY_CACHE").or_else(|| {
        let caches = folder_in("XDG_CACHE_HOME").or_else(|| Some(folder_in("HOME")?.join(".cache")))?;
        Some(caches.join("rangereplay"))
    })
}

/// The folder that an environment variable names. An empty value is none.
pub fn folder_in(variable: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(variable)?).ok()
}

/// The home comes first because a cluster's nodes share it.
fn places() -> impl Iterator<Item = PathBuf> {
    let temporary = folder_in("TMPDIR").into_iter().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    let own_name = format!("rangereplay-{}", geteuid());
    cache().map(|cache| cache.join("libraries")).into_iter().chain(temporary.map(move |folder| folder.join(&own_name)))
}

fn unpack_in(place: &Path) -> Result<PathBuf> {
    let reserved = place.as_os_str().as_bytes().iter().find(|byte| RESERVED.contains(byte));
    if let Some(&byte) = reserved {
        bail!("LD_PRELOAD cannot hold a path with {:?}", char::from(byte));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(place)?;
    // Whoever can write here chooses the code that the program runs.
    let metadata = fs::symlink_metadata(place)?;
    ensure!(metadata.is_dir() && metadata.uid() == geteuid().as_raw(), "it is not a folder of yours");
    ensure!(metadata.mode() & 0o022 == 0, "others can write to it");
    ensure!(!statvfs(place)?.flags().contains(FsFlags::ST_NOEXEC), "it is mounted noexec");

    let prefix = place.join(concat!(env!("CARGO_PKG_VERSION"), "-", env!("EMBEDDED_DIGEST")));
    for (name, content) in FILES {
        let path = prefix.join(name);
        if !fs::metadata(&path).is_ok_and(|metadata| metadata.len() == content.len() as u64) {
            write_atomically(&path, content)?;
        }
    }
    Ok(prefix)
}

/// Writes all the files into a folder of the user's choice, such as `~/.local`.
pub fn install(prefix: &Path) -> Result<()> {
    FILES.iter().try_for_each(|(name, content)| {
        let path = prefix.join(name);
        write_atomically(&path, content).with_context(|| format!("cannot write {}", path.display()))
    })
}

/// Many ranks may unpack at once, and a running program may have the old file mapped.
fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    let folder = path.parent().expect("each file has a folder");
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(folder)?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

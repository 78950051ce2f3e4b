//! Gives exported files their names. A file appears whole, and never replaces another process's.
//!
//! All the files of a process share one prefix. If it is taken, `_2`, `_3` and so on are tried. A
//! hidden file beside them says whose they are, so that exporting again replaces them.

use crate::{csv, json, perfetto, rocpd};
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const NAMES: [&str; 7] =
    [csv::COUNTERS, csv::KERNELS, csv::AGENTS, csv::RANGES, json::FILE, rocpd::FILE, perfetto::FILE];
const BUFFER_BYTES: usize = 256 << 10;

/// A hidden folder beside the files' final place.
pub(crate) struct Stage {
    folder: TempDir,
    /// The last part of the prefix.
    stem: String,
    names: Vec<&'static str>,
}

#[derive(Debug)]
pub struct Published {
    /// Each file is this, an underscore and one of the names.
    pub prefix: PathBuf,
    pub names: Vec<&'static str>,
    /// Another process's files had the prefix that was asked for.
    pub renamed: bool,
}

impl Stage {
    pub(crate) fn new(folder: &Path, stem: String) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        Ok(Self { folder: TempDir::with_prefix_in(".rangereplay-", folder)?, stem, names: Vec::new() })
    }

    pub(crate) fn path(&mut self, name: &'static str) -> PathBuf {
        self.names.push(name);
        self.folder.path().join(name)
    }

    pub(crate) fn create(&mut self, name: &'static str) -> io::Result<BufWriter<File>> {
        Ok(BufWriter::with_capacity(BUFFER_BYTES, File::create(self.path(name))?))
    }

    pub(crate) fn scratch(&self) -> io::Result<BufWriter<File>> {
        Ok(BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(&self.folder)?))
    }

    /// `owner` is the same in every export of one process's results, and in no other.
    pub(crate) fn publish(self, folder: &Path, owner: &str) -> io::Result<Published> {
        let mut attempt = 1_u64;
        loop {
            let stem = if attempt == 1 { self.stem.clone() } else { format!("{}_{attempt}", self.stem) };
            let place = |name: &str| folder.join(format!("{stem}_{name}"));
            let note = folder.join(format!(".{stem}.owner"));
            let ours = fs::read(&note).is_ok_and(|text| text == owner.as_bytes());
            if ours || claim(&NAMES.map(place), &self.names.iter().map(|name| place(name)).collect::<Vec<_>>())? {
                fs::write(note, owner)?;
                self.names.iter().try_for_each(|name| fs::rename(self.folder.path().join(name), place(name)))?;
                return Ok(Published { prefix: folder.join(&stem), names: self.names, renamed: attempt > 1 });
            }
            attempt += 1;
        }
    }
}

/// Takes the `wanted` names, as empty files, if none of `all` exists. Of two that race, each
/// creates before it checks again, so at most one wins.
fn claim(all: &[PathBuf], wanted: &[PathBuf]) -> io::Result<bool> {
    let exists = |path: &PathBuf| fs::symlink_metadata(path).is_ok();
    if all.iter().any(exists) {
        return Ok(false);
    }
    let mut taken = 0;
    let made = wanted.iter().try_for_each(|path| File::create_new(path).map(|_| taken += 1));
    if made.is_ok() && !all.iter().any(|path| !wanted.contains(path) && exists(path)) {
        return Ok(true);
    }
    wanted[..taken].iter().try_for_each(fs::remove_file)?;
    made.map(|()| false)
        .or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(false) } else { Err(error) })
}

//! `rangereplay capture`: the capture's folder, and the launch log that is written beside it.

use crate::console::{self, count, quoted};
use crate::exit::Exit;
use crate::launch::{Program, SoftGpu};
use anyhow::{Context, Result};
use rangereplay_engine::capture::EXTENSION;
use rangereplay_engine::reason::Reason;
use rangereplay_engine::results::{RangeId, UNMARKED};
use rangereplay_export::runs::Launched;
use rangereplay_export::{Outline, RangeReport, SegmentView, Visitor};
use std::collections::HashMap;
use std::fmt::Write as _;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const LOG: &str = "launches.log";

/// The capture files in a folder, one for each process.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
    files.sort();
    Ok(files)
}

/// Gives its absolute path. The ranks of one job share a folder; two captures may not.
pub fn create_folder(folder: &Path) -> Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| {
        tempfile::tempfile_in(folder)?;
        Ok((fs::canonicalize(folder)?, files_in(folder)?))
    });
    let refuse = |why: &str| Err(Exit::Usage.because(format!("{} {why}; choose another -o", folder.display())));
    match made {
        Err(error) => refuse(&format!("cannot be written ({error})")),
        Ok((path, _)) if path.to_str().is_none_or(|text| text.contains(char::is_control)) => {
            refuse("has a path that cannot be written on one line of the launch log")
        }
        Ok((_, files)) if !files.is_empty() && Launched::from_environment().is_none() => {
            refuse("holds a capture already")
        }
        Ok((path, _)) => Ok(path),
    }
}

pub fn write_log(folder: &Path, outlines: &[Outline], softgpu: Option<&SoftGpu>) -> Result<()> {
    let (path, alone) = (folder.join(LOG), Launched::from_environment().is_none());
    let files: Vec<_> = outlines.iter().filter_map(|outline| Some(folder.join(outline.capture.as_ref()?))).collect();
    let write = || {
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(&path)?;
        if alone {
            file.set_len(0)?;
        }
        let mut lines = 0;
        for outline in outlines {
            let own = outline.capture.as_ref().filter(|_| !alone || files.len() > 1).map(|name| folder.join(name));
            let mut splits = Splits::default();
            outline.walk(&mut [&mut splits])?;
            let mut log = Log {
                file: &file,
                command: format!("{} run {}", own_name()?, quoted(own.as_deref().unwrap_or(folder))),
                options: softgpu.map(SoftGpu::options).unwrap_or_default(),
                splits,
                lines: 0,
            };
            outline.walk(&mut [&mut log])?;
            lines += log.lines;
        }
        io::Result::Ok(lines)
    };
    let lines = write().with_context(|| format!("cannot write {}", path.display()))?;
    if !files.is_empty() {
        let bytes = files.iter().filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum();
        console::say(format_args!(
            "wrote {} in {}, and {} in its {LOG}",
            console::bytes(bytes),
            folder.display(),
            count(lines, "line")
        ));
        let whole = if alone && files.len() == 1 { folder } else { &files[0] };
        console::add(format_args!(
            "to run it: rangereplay run {}{}",
            quoted(whole),
            softgpu.map(SoftGpu::options).unwrap_or_default()
        ));
    }
    Ok(())
}

/// What a shell in any folder would have to be given to start this very command.
fn own_name() -> io::Result<String> {
    let (name, own) = ("rangereplay", std::env::current_exe()?);
    let found = Program::on_path(name.as_ref()).filter(|path| path.is_absolute());
    Ok(if found.and_then(|path| fs::canonicalize(path).ok()).as_ref() == Some(&own) {
        name.into()
    } else {
        quoted(&own)
    })
}

/// Why each range could not be kept in one piece. That is known only at its end.
#[derive(Default)]
struct Splits(HashMap<RangeId, Reason>);

impl Visitor for Splits {
    fn segment(&mut self, _: &SegmentView) -> io::Result<()> {
        Ok(())
    }

    fn range(&mut self, range: &RangeReport) -> io::Result<()> {
        let mut reasons = range.tally.splits.iter().chain(range.tally.declined.iter().map(|declined| &declined.reason));
        self.0.extend(reasons.next().filter(|_| range.id != UNMARKED).map(|reason| (range.id, reason.clone())));
        Ok(())
    }
}

struct Log<'a> {
    file: &'a File,
    command: String,
    options: String,
    splits: Splits,
    lines: u64,
}

impl Visitor for Log<'_> {
    fn segment(&mut self, view: &SegmentView) -> io::Result<()> {
        let mut text = String::new();
        for (dispatch, kernel) in view.dispatches() {
            let fallback = match (&view.segment.declined, self.splits.0.get(&dispatch.range)) {
                (Some(reason), _) => refused("kernel", reason),
                (None, Some(reason)) => refused("range", reason),
                (None, None) => "none".into(),
            };
            let range = if dispatch.range == UNMARKED { "none" } else { view.range_name(dispatch.range) };
            let caller = view.caller(dispatch);
            let fields = [
                ("kernel", &*kernel.symbol),
                ("source", &caller.source),
                ("parent_api", &caller.parent_api),
                ("range", range),
                ("grid", &dispatch.grid.map(|size| size.to_string()).join("x")),
                ("fallback_from", &fallback),
            ];
            let fields = fields.map(|(name, value)| format!("{name}={}", escaped(value))).join(" ");
            let _ = writeln!(text, "{} --dispatch {}{} # {fields}", self.command, dispatch.id, self.options);
            self.lines += 1;
        }
        // In one write, so that ranks do not break one another's lines.
        self.file.write_all(text.as_bytes())
    }

    fn range(&mut self, _: &RangeReport) -> io::Result<()> {
        Ok(())
    }
}

fn refused(replay: &str, reason: &Reason) -> String {
    let separator = if reason.detail.is_empty() { "" } else { ":" };
    format!("{replay}:{:?}{separator}{}", reason.cause, reason.detail)
}

/// One word that means nothing to a shell, even to one that takes no comments at its prompt.
fn escaped(text: &str) -> String {
    let escape = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"_.,:/+-".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_keeps_a_character_that_a_shell_or_cut_acts_on() {
        assert_eq!(escaped("libcublas.so.12"), "libcublas.so.12");
        assert_eq!(escaped("a b\n$(c);'é'=%#"), "a%20b%0A%24%28c%29%3B%27%C3%A9%27%3D%25%23");
    }
}

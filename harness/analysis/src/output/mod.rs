//! An [`Analysis`] as tables, CSV or JSON.

mod document;
mod spreadsheet;
mod terminal;

use crate::analysis::Analysis;
use std::io::{self, Write};

impl Analysis {
    /// Tables for a terminal. With `detail`, or a single group, every figure of each group follows.
    pub fn write_tables(&self, detail: bool, mut out: impl Write) -> io::Result<()> {
        out.write_all(terminal::render(self, detail).as_bytes())
    }

    /// A row for each figure of each group.
    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        spreadsheet::write(self, out)
    }

    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut out, self)?;
        writeln!(out)
    }
}

//! What the command tells the user. All of it goes to stderr: stdout is the program's.

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use rangereplay_analysis::printable;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

/// The most characters of a name that a table or a list shows. Templated kernels run to thousands.
const NAME_WIDTH: usize = 60;

/// One line. A closed stderr is no reason to lose the results, so errors are dropped.
pub fn say(message: impl Display) {
    write(&format!("rangereplay: {}\n", printable(&message.to_string())));
}

/// A line that belongs to the one before it.
pub fn add(message: impl Display) {
    write(&format!("  {}\n", printable(&message.to_string())));
}

/// The first `text_columns` are set left, and the rest are numbers.
pub fn table(header: &[&str], text_columns: usize, rows: impl IntoIterator<Item = Vec<String>>) {
    write(&table_text(header, text_columns, rows));
}

pub fn table_text(header: &[&str], text_columns: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(text_columns).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.lines().map(|line| format!(" {}\n", line.trim_end())).collect()
}

/// In one write, so that ranks do not break one another's lines.
fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn short(name: &str) -> String {
    match name.char_indices().nth(NAME_WIDTH) {
        Some((end, _)) => printable(&name[..end]) + "...",
        None => printable(name),
    }
}

/// A path as it would be typed in a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+,:@%".contains(c));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Such as `1 pass` or `3 passes`.
pub fn count(number: u64, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with(['s', 'h']) => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

pub fn bytes(number: u64) -> String {
    ByteSize(number).display().iec().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_drive_the_terminal_or_flood_it() {
        assert_eq!(short("a\x1b[2J\nb"), "a\\u{1b}[2J\\nb");
        assert_eq!(short(&"é".repeat(61)), "é".repeat(60) + "...");
        assert_eq!(short(&"é".repeat(60)), "é".repeat(60));
    }
}

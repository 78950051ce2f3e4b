//! Headed tables of text, whose cells may refer to shared footnotes.

use crate::formula::Figure;
use crate::spelling::{number, printable};
use comfy_table::{CellAlignment, Table, presets};
use indexmap::IndexSet;

#[derive(Default)]
pub(super) struct Document {
    text: String,
    footnotes: IndexSet<String>,
}

impl Document {
    pub fn line(&mut self, line: &str) {
        self.text += &printable(line);
        self.text.push('\n');
    }

    pub fn heading(&mut self, heading: &str) {
        self.line("");
        self.line(heading);
    }

    /// A column whose title starts with `<` is aligned left, as text is.
    pub fn table(&mut self, titles: &[&str], rows: Vec<Vec<String>>) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(titles.iter().map(|title| printable(title.trim_start_matches('<'))));
        table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
        for (column, title) in table.column_iter_mut().zip(titles) {
            column.set_padding((2, 0));
            column.set_cell_alignment(if title.starts_with('<') { CellAlignment::Left } else { CellAlignment::Right });
        }
        table.lines().for_each(|line| self.text += &format!("{}\n", line.trim_end()));
    }

    /// `text`, then the number of each of `notes`.
    pub fn noted(&mut self, text: &str, notes: &[String]) -> String {
        let mark = |note: &String| format!("[{}]", self.footnotes.insert_full(note.clone()).0 + 1);
        text.to_owned() + &notes.iter().map(mark).collect::<String>()
    }

    /// `value` is the figure's own, or one that shares its notes.
    pub fn annotated(&mut self, value: Option<f64>, unit: &str, figure: &Figure) -> String {
        let sign = if figure.flagged {
            "!"
        } else if figure.approximate {
            "~"
        } else {
            ""
        };
        self.noted(&value.map_or("N/A".to_owned(), |value| format!("{sign}{}", number(value, unit))), &figure.notes)
    }

    pub fn finish(mut self) -> String {
        if !self.footnotes.is_empty() {
            self.heading("Notes (~ approximate, ! out of bounds)");
        }
        for (index, note) in std::mem::take(&mut self.footnotes).iter().enumerate() {
            self.line(&format!("  [{}] {note}", index + 1));
        }
        self.text
    }
}

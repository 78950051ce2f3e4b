//! The CSV files of a run.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub struct Row {
    header: Arc<csv::StringRecord>,
    cells: csv::StringRecord,
}

impl Row {
    #[track_caller]
    pub fn text(&self, column: &str) -> &str {
        let Some(index) = self.header.iter().position(|name| name == column) else {
            panic!("no column {column} in {:?}", self.header)
        };
        &self.cells[index]
    }

    #[track_caller]
    pub fn number(&self, column: &str) -> u64 {
        let Ok(number) = self.text(column).parse() else { panic!("{column} is not a whole number in {self:?}") };
        number
    }

    #[track_caller]
    pub fn value(&self, column: &str) -> f64 {
        let Ok(value) = self.text(column).parse() else { panic!("{column} is not a number in {self:?}") };
        value
    }
}

impl std::fmt::Debug for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.header.iter().zip(&self.cells).collect::<BTreeMap<_, _>>().fmt(f)
    }
}

/// The files below `folder` whose names end in `suffix`, in order.
pub(super) fn find(folder: &Path, suffix: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(find(&path, suffix));
        } else if path.to_string_lossy().ends_with(suffix) {
            files.push(path);
        }
    }
    files.sort();
    files
}

pub(super) fn read(file: &Path) -> csv::Result<Vec<Row>> {
    let mut reader = csv::Reader::from_path(file)?;
    let header = Arc::new(reader.headers()?.clone());
    reader.into_records().map(|cells| Ok(Row { header: header.clone(), cells: cells? })).collect()
}

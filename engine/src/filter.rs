//! Which dispatches and ranges are selected.

use crate::settings::Settings;
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// Which launches of each kernel are selected, counting from 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Iterations(Vec<(u64, u64)>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum IterationsError {
    #[error("no iteration given; write N or A-B, such as 2-3")]
    Empty,
    #[error("`{0}` is not N or A-B with whole numbers, such as 2-3")]
    Malformed(String),
    #[error("`{0}` is reversed; put the smaller number first")]
    Reversed(String),
    #[error("`{0}` includes 0, but launches are counted from 1")]
    Zero(String),
}

impl FromStr for Iterations {
    type Err = IterationsError;

    /// As in rocprofv3, brackets, commas and spaces only separate the pieces.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pieces = text.split(|c: char| c.is_whitespace() || "[],".contains(c));
        let runs: Vec<_> = pieces.filter(|piece| !piece.is_empty()).map(parse_run).collect::<Result<_, _>>()?;
        if runs.is_empty() { Err(IterationsError::Empty) } else { Ok(Self(runs)) }
    }
}

fn parse_run(piece: &str) -> Result<(u64, u64), IterationsError> {
    let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first > last => Err(IterationsError::Reversed(piece.into())),
        (Ok(0), Ok(_)) => Err(IterationsError::Zero(piece.into())),
        (Ok(first), Ok(last)) => Ok((first, last)),
        _ => Err(IterationsError::Malformed(piece.into())),
    }
}

impl Iterations {
    pub fn contains(&self, launch: u64) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&launch))
    }
}

/// The filters of [`Settings`], compiled. Patterns match anywhere in a name.
pub struct Filters {
    range: Option<Regex>,
    include: Option<Regex>,
    exclude: Option<Regex>,
    iterations: Option<Iterations>,
}

impl Filters {
    pub fn new(settings: &Settings) -> Result<Self, regex::Error> {
        let compile = |pattern: &Option<String>| pattern.as_deref().map(Regex::new).transpose();
        Ok(Self {
            range: compile(&settings.range_regex)?,
            include: compile(&settings.kernel_include_regex)?,
            exclude: compile(&settings.kernel_exclude_regex)?,
            iterations: settings.kernel_iterations.clone(),
        })
    }

    pub fn selects_range(&self, name: &str) -> bool {
        self.range.as_ref().is_none_or(|pattern| pattern.is_match(name))
    }

    pub fn selects_kernel(&self, name: &str) -> bool {
        self.include.as_ref().is_none_or(|pattern| pattern.is_match(name))
            && !self.exclude.as_ref().is_some_and(|pattern| pattern.is_match(name))
    }

    pub fn selects_every_launch(&self) -> bool {
        self.include.is_none() && self.exclude.is_none() && self.iterations.is_none()
    }

    pub fn selects_launch(&self, launch: u64) -> bool {
        self.iterations.as_ref().is_none_or(|iterations| iterations.contains(launch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(text: &str) -> Vec<u64> {
        let iterations: Iterations = text.parse().unwrap();
        (0..16).filter(|&launch| iterations.contains(launch)).collect()
    }

    #[test]
    fn every_rocprofv3_spelling_parses() {
        assert_eq!(selected("2-3"), [2, 3]);
        assert_eq!(selected("[2-3]"), [2, 3]);
        assert_eq!(selected("1 2"), [1, 2]);
        assert_eq!(selected("[1-2],[3-4]"), [1, 2, 3, 4]);
        assert_eq!(selected("[1, 2, [5-8]]"), [1, 2, 5, 6, 7, 8]);
        assert_eq!(selected("[11-14], [4-5]"), [4, 5, 11, 12, 13, 14]);
        assert_eq!(selected("[[3-6], 1, 13]"), [1, 3, 4, 5, 6, 13]);
        assert_eq!(selected("15-99999999999999"), [15]);
    }

    #[test]
    fn reversed_and_malformed_ranges_are_refused() {
        let error = |text: &str| text.parse::<Iterations>().unwrap_err();
        assert_eq!(error("3-2"), IterationsError::Reversed("3-2".into()));
        assert_eq!(error("0"), IterationsError::Zero("0".into()));
        assert_eq!(error("[]"), IterationsError::Empty);
        for text in ["3-", "-3", "1-2-3", "2 - 3", "1:3", "1-2x", "x"] {
            assert!(matches!(error(text), IterationsError::Malformed(_)), "{text}");
        }
    }
}

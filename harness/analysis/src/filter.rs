//! Which rows are selected. `page/filter.js` is its twin, held equal by a test.

use crate::profile::{Profile, Range};
use crate::spelling::some_of;
use regex::{Regex, RegexBuilder};
use serde::Serialize;
use std::collections::BTreeSet;
use std::str::FromStr;

/// A row is selected if it passes every list. An empty list passes everything.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Filter {
    /// Each is a kernel's exact name, short name or symbol, or else a piece of a name or a pattern.
    pub kernels: Vec<String>,
    /// Likewise for ranges, or a range's id. A range selects those inside it too.
    pub ranges: Vec<String>,
    pub dispatches: Ids,
    pub agents: Ids,
    pub ranks: Ids,
}

/// Whole numbers, written as `3`, `2-5` or `1,4 7-9`. None means all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Ids(Vec<(u64, u64)>);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a number or a rising range, such as 3 or 2-5")]
pub struct IdsError(String);

impl FromStr for Ids {
    type Err = IdsError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let run = |piece: &str| {
            let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
            match (first.parse(), last.parse()) {
                (Ok(first), Ok(last)) if first <= last => Ok((first, last)),
                _ => Err(IdsError(piece.to_owned())),
            }
        };
        let pieces = text.split(|c: char| c.is_whitespace() || "[],;".contains(c));
        pieces.filter(|piece| !piece.is_empty()).map(run).collect::<Result<_, _>>().map(Self)
    }
}

impl FromIterator<Ids> for Ids {
    fn from_iter<T: IntoIterator<Item = Ids>>(lists: T) -> Self {
        Self(lists.into_iter().flat_map(|list| list.0).collect())
    }
}

impl Ids {
    fn admits(&self, id: Option<u64>) -> bool {
        self.0.is_empty() || id.is_some_and(|id| self.0.iter().any(|&(first, last)| (first..=last).contains(&id)))
    }
}

enum Pattern {
    Exact(String),
    /// The text in lower case, and what it means as a regular expression if it is one.
    Loose(String, Option<Regex>),
}

struct Patterns(Vec<Pattern>);

impl Patterns {
    fn new(texts: &[String], is_a_name: impl Fn(&str) -> bool) -> Self {
        let pattern = |text: &str| match is_a_name(text) {
            true => Pattern::Exact(text.to_owned()),
            false => Pattern::Loose(text.to_lowercase(), RegexBuilder::new(text).case_insensitive(true).build().ok()),
        };
        Self(texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty()).map(pattern).collect())
    }

    fn admit(&self, names: &[&str]) -> bool {
        let matches = |pattern: &Pattern, name: &str| match pattern {
            Pattern::Exact(text) => name.trim() == text,
            Pattern::Loose(text, regex) => {
                name.to_lowercase().contains(text) || regex.as_ref().is_some_and(|regex| regex.is_match(name))
            }
        };
        self.0.is_empty() || self.0.iter().any(|pattern| names.iter().any(|name| matches(pattern, name)))
    }
}

pub(crate) struct Selection {
    /// In ascending order.
    pub rows: Vec<usize>,
    /// Whether each range passes the filters by range and rank.
    pub ranges: Vec<bool>,
}

impl Filter {
    /// `runs` are all the runs being compared: a name is exact if any of them has it.
    pub(crate) fn select(&self, profile: &Profile, runs: &[&Profile]) -> Selection {
        let kernels = self.kernel_mask(profile, runs);
        let ranked = |process: usize| self.ranks.admits(profile.processes[process].rank.map(u64::from));
        let mut ranges = self.range_mask(profile, runs);
        profile.ranges.iter().zip(&mut ranges).for_each(|(range, selected)| *selected &= ranked(range.process));
        let agents: Vec<_> = profile.places.iter().map(|place| self.agents.admits(Some(place.agent.into()))).collect();
        let rows = profile.rows.iter().enumerate().filter(|(_, row)| {
            kernels[row.kernel] && ranges[row.range] && agents[row.place] && self.dispatches.admits(Some(row.dispatch))
        });
        Selection { rows: rows.map(|(index, _)| index).collect(), ranges }
    }

    fn kernel_mask(&self, profile: &Profile, runs: &[&Profile]) -> Vec<bool> {
        let all = || runs.iter().flat_map(|run| &run.kernels);
        let patterns = Patterns::new(&self.kernels, |text| {
            all().any(|kernel| [&kernel.name, &kernel.short, &kernel.symbol].iter().any(|name| name.trim() == text))
        });
        // A short name depends on the other kernels of its run, so it stands for the full name.
        let matching = all().filter(|kernel| patterns.admit(&[&kernel.name, &kernel.short, &kernel.symbol]));
        let names: BTreeSet<_> = matching.map(|kernel| &kernel.name).collect();
        profile.kernels.iter().map(|kernel| names.contains(&kernel.name)).collect()
    }

    fn range_mask(&self, profile: &Profile, runs: &[&Profile]) -> Vec<bool> {
        let patterns = Patterns::new(&self.ranges, |text| {
            text.bytes().all(|byte| byte.is_ascii_digit())
                || runs.iter().flat_map(|run| &run.ranges).any(|range| range.name.trim() == text)
        });
        // The process, and the latest end, of the matching ranges so far.
        let mut reach = (usize::MAX, f64::NEG_INFINITY);
        let select = |range: &Range| {
            if reach.0 != range.process {
                reach = (range.process, f64::NEG_INFINITY);
            }
            let matches = patterns.admit(&[&range.name, &range.id.to_string()]);
            if let Some(end) = range.end.filter(|_| matches) {
                reach.1 = reach.1.max(end);
            }
            matches || range.end.is_some_and(|end| end <= reach.1)
        };
        profile.ranges.iter().map(select).collect()
    }

    /// Names a filter that alone selects nothing, with the values that would select something.
    pub(crate) fn explain_no_match(&self, profile: &Profile) -> String {
        let fails = |filter: Self| filter.select(profile, &[profile]).rows.is_empty();
        let none = Self::default;
        if fails(Self { kernels: self.kernels.clone(), ..none() }) {
            let names = profile.kernels.iter().map(|kernel| kernel.short.clone());
            format!("--kernel matches no kernel; the run has {}", some_of(names))
        } else if fails(Self { ranges: self.ranges.clone(), ..none() }) {
            let names = profile.rows.iter().map(|row| &profile.ranges[row.range].name).collect::<BTreeSet<_>>();
            format!("--range matches no range with dispatches; the run has {}", some_of(names.into_iter().cloned()))
        } else if fails(Self { dispatches: self.dispatches.clone(), ..none() }) {
            format!(
                "--dispatch matches no dispatch; the run has {}",
                runs_of(profile.rows.iter().map(|row| row.dispatch))
            )
        } else if fails(Self { agents: self.agents.clone(), ..none() }) {
            let agents = profile.places.iter().map(|place| place.agent.into());
            format!("--agent matches no agent; the run has {}", runs_of(agents))
        } else if fails(Self { ranks: self.ranks.clone(), ..none() }) {
            let ranks = profile.processes.iter().filter_map(|process| process.rank.map(u64::from));
            format!("--rank matches no rank; the run has {}", runs_of(ranks))
        } else {
            "each filter matches some dispatches, but none matches them all".to_owned()
        }
    }
}

fn runs_of(ids: impl Iterator<Item = u64>) -> String {
    let ids: Vec<_> = ids.collect::<BTreeSet<_>>().into_iter().collect();
    let spell = |run: &[u64]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    some_of(ids.chunk_by(|a, b| a + 1 == *b).map(spell))
}

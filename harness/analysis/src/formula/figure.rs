//! A measure's value over a set of rows. `page/figures.js` is its twin, held equal by a test.

use super::Measure;
use super::binding::Term;
use crate::profile::{Profile, Sheet};
use serde::Serialize;

/// Rounding alone does not put a value out of bounds.
const SLACK: f64 = 1e-9;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Figure {
    /// The ratio of sums. `None` is N/A, and `notes` has its cause.
    pub value: Option<f64>,
    /// The least and the greatest of any one dispatch.
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// The sum of the numerators.
    #[serde(skip)]
    pub total: Option<f64>,
    /// The value is beyond its bounds. It is never clamped.
    pub flagged: bool,
    /// The value is an estimate, or leaves something out.
    pub approximate: bool,
    pub notes: Vec<String>,
}

impl Figure {
    pub(crate) fn missing(cause: &str) -> Self {
        Self { notes: vec![cause.to_owned()], ..Self::default() }
    }
}

fn evaluate(terms: &[Term], sheet: &Sheet, row: usize) -> f64 {
    let at = row - sheet.rows.start;
    let product =
        |term: &Term| term.columns.iter().fold(term.factor, |so_far, &c| so_far * sheet.columns[c].totals[at]);
    terms.iter().fold(0.0, |sum, term| sum + product(term))
}

impl Measure {
    /// A row's numerator and denominator, or NaN.
    fn parts(&self, profile: &Profile, row: usize) -> (f64, f64) {
        let index = profile.rows[row].sheet;
        let sheet = &profile.sheets[index];
        self.bindings[index].as_ref().map_or((f64::NAN, f64::NAN), |binding| {
            (evaluate(&binding.numerator, sheet, row), evaluate(&binding.denominator, sheet, row))
        })
    }

    /// Why a row has no value.
    fn cause<'a>(&'a self, profile: &'a Profile, row: usize) -> &'a str {
        match (profile.rows[row].declined, &self.bindings[profile.rows[row].sheet]) {
            (Some(reason), _) => &profile.reasons[reason],
            (None, Err(cause)) => cause,
            (None, Ok(binding)) if self.parts(profile, row).1 == 0.0 => &binding.zero,
            (None, Ok(binding)) => {
                let gap = binding.gaps.iter().find(|&(&column, _)| !profile.value(row, column).is_finite());
                gap.map_or("its denominator is negative", |(_, cause)| cause)
            }
        }
    }

    /// `rows` are in ascending order, so that equal sets give equal sums to the last bit.
    pub fn figure(&self, profile: &Profile, rows: &[usize]) -> Figure {
        let (mut above, mut below, mut min, mut max) = (0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY);
        let (mut counted, mut left_out, mut first_left_out) = (0, 0, None);
        let mut sheets = Vec::new();
        for &row in rows {
            let (numerator, denominator) = self.parts(profile, row);
            let ratio = numerator / denominator;
            if denominator > 0.0 && ratio.is_finite() {
                (above, below) = (above + numerator, below + denominator);
                (min, max) = (min.min(ratio), max.max(ratio));
                counted += 1;
                if sheets.last() != Some(&profile.rows[row].sheet) {
                    sheets.push(profile.rows[row].sheet);
                }
            } else if denominator != 0.0 || numerator > 0.0 {
                // Nothing over nothing would have changed neither sum, so it is not missed.
                left_out += 1;
                first_left_out.get_or_insert(row);
            }
        }
        let cause =
            first_left_out.or(rows.first().copied().filter(|_| counted == 0)).map(|row| self.cause(profile, row));
        if counted == 0 {
            return Figure::missing(cause.unwrap_or("no dispatch is selected"));
        }

        // The ratio of sums is a weighted mean of the ratios, so only rounding can take it past them.
        let value = f64::clamp(above / below, min, max);
        let beyond = |value: f64| self.about.bounded && !(-SLACK..=100.0 + SLACK).contains(&value);
        let bindings = || sheets.iter().filter_map(|&sheet| self.bindings[sheet].as_ref().ok());
        let mut notes: Vec<String> = [
            cause.map(|cause| format!("leaves out {left_out} of {}: {cause}", rows.len())),
            bindings().find_map(|binding| binding.omitted.clone()),
            bindings().find_map(|binding| binding.estimated.clone()).filter(|_| counted > 1),
        ]
        .into_iter()
        .flatten()
        .collect();
        let approximate = !notes.is_empty();
        if let Some(binding) = bindings().next().filter(|_| beyond(min) || beyond(max)) {
            notes.insert(0, format!("{}{}", if beyond(value) { "" } else { "a dispatch is " }, binding.outside));
        }
        let (min, max, total) = (Some(min), Some(max), Some(above));
        Figure { value: Some(value), min, max, total, flagged: beyond(value), approximate, notes }
    }
}

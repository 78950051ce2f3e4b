//! Resolves a formula against one sheet, down to numbers and columns.
//!
//! The result is plain data, which is all that the page is given: it knows no formula.

use super::definitions::{WEIGHT, quantities};
use crate::peaks::Gpu;
use crate::profile::{FACTS, Heading, Sheet};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// `factor` times the product of a row's values in `columns`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Term {
    pub factor: f64,
    pub columns: Vec<usize>,
}

/// A ratio over one sheet's columns, with all that may have to be said about its value.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Binding {
    pub numerator: Vec<Term>,
    pub denominator: Vec<Term>,
    pub formula: String,
    /// The terms that were left out.
    pub omitted: Option<String>,
    /// Why the value for several dispatches is an estimate.
    pub estimated: Option<String>,
    /// Each input's column, and what to say of a row that has no value there.
    pub gaps: BTreeMap<usize, String>,
    /// For a row whose denominator is zero.
    pub zero: String,
    /// For a value beyond its bounds.
    pub outside: &'static str,
}

#[derive(Clone, Default)]
struct Sum {
    terms: Vec<Term>,
    text: String,
    /// Whether `text` needs brackets to be a factor.
    compound: bool,
    /// What each term that was left out lacked.
    omitted: Vec<String>,
    /// What a weight lacked, for which time stands in.
    unweighted: Option<String>,
}

impl Sum {
    fn single(factor: f64, columns: Vec<usize>, text: &str) -> Self {
        Self { terms: vec![Term { factor, columns }], text: text.to_owned(), ..Self::default() }
    }

    fn as_factor(&self) -> String {
        if self.compound { format!("({})", self.text) } else { self.text.clone() }
    }

    fn inherit_notes(&mut self, other: Self) {
        self.omitted.extend(other.omitted);
        self.unweighted = self.unweighted.take().or(other.unweighted);
    }
}

/// What an expression needed and did not find.
enum Lack {
    Counter(String),
    /// With the reason that it is not known.
    Constant(String),
}

impl Lack {
    fn cause(&self) -> String {
        match self {
            Self::Counter(name) => format!("{name} was not collected"),
            Self::Constant(cause) => cause.clone(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Binder<'a> {
    sheet: &'a Sheet,
    gpu: &'a Gpu,
    /// The group to take a counter from, if it is in several.
    group: Option<u32>,
}

impl<'a> Binder<'a> {
    pub fn new(sheet: &'a Sheet, gpu: &'a Gpu) -> Self {
        Self { sheet, gpu, group: None }
    }

    /// Takes the inputs from as few counter groups as it can. An error is the cause of the N/A.
    pub fn ratio(self, numerator: &str, denominator: &str) -> Result<Binding, String> {
        let mut best = self.bind(numerator, denominator).map_err(|lack| lack.cause())?;
        for group in self.distinct(FACTS.len()..self.sheet.columns.len(), |heading| heading.group) {
            if let Ok(binding) = (Self { group: Some(group), ..self }).bind(numerator, denominator)
                && self.groups_in(&binding) < self.groups_in(&best)
            {
                best = binding;
            }
        }
        Ok(best)
    }

    /// One counter's column over `per`, or if it is itself a ratio, its mean weighted by `per`.
    pub fn counter(self, column: usize, per: &str) -> Result<Binding, String> {
        let heading = &self.sheet.columns[column].heading;
        let denominator = Self { group: Some(heading.group), ..self }.sum(per).map_err(|lack| lack.cause())?;
        let mut numerator = Sum::single(1.0, vec![column], &heading.name);
        if !heading.additive {
            numerator = multiply(numerator, denominator.clone(), false);
        }
        Ok(self.finish(numerator, denominator))
    }

    fn bind(self, numerator: &str, denominator: &str) -> Result<Binding, Lack> {
        Ok(self.finish(self.sum(numerator)?, self.sum(denominator)?))
    }

    fn finish(self, mut numerator: Sum, denominator: Sum) -> Binding {
        let formula = format!("Σ({}) / Σ({})", numerator.text, denominator.text);
        let zero = format!("its denominator, {}, is 0", denominator.text);
        let denominator_terms = denominator.terms.clone();
        numerator.inherit_notes(denominator);
        let inputs = || numerator.terms.iter().chain(&denominator_terms).flat_map(|term| term.columns.iter().copied());
        let passes = self.distinct(inputs(), |heading| (heading.group, heading.passes.clone()));
        let gap = |column: usize| match FACTS.get(column) {
            Some((_, cause)) => (column, (*cause).to_owned()),
            None => (column, format!("{} has no value for it", self.sheet.columns[column].heading.name)),
        };
        let gaps = inputs().map(gap).collect();
        numerator.omitted.sort();
        numerator.omitted.dedup();
        Binding {
            formula,
            zero,
            omitted: match &numerator.omitted[..] {
                [] => None,
                [only] => Some(format!("leaves out a term: {only}")),
                [first, rest @ ..] => Some(format!("leaves out {} terms: {first}, for one", rest.len() + 1)),
            },
            estimated: numerator.unweighted.as_ref().map(|cause| format!("weighted by time: {cause}")),
            gaps,
            outside: if passes.len() > 1 || passes.iter().any(|(_, passes)| passes.len() > 1) {
                "outside 0 to 100%: its counters come from different passes"
            } else {
                "outside 0 to 100%: its inputs disagree, as those from different passes can"
            },
            numerator: numerator.terms,
            denominator: denominator_terms,
        }
    }

    fn groups_in(self, binding: &Binding) -> usize {
        let terms = binding.numerator.iter().chain(&binding.denominator);
        self.distinct(terms.flat_map(|term| term.columns.iter().copied()), |heading| heading.group).len()
    }

    /// The different values of `key` over those of `columns` that are counters.
    fn distinct<K: Ord>(self, columns: impl Iterator<Item = usize>, key: impl Fn(&Heading) -> K) -> BTreeSet<K> {
        columns.filter(|&column| column >= FACTS.len()).map(|column| key(&self.sheet.columns[column].heading)).collect()
    }

    fn sum(self, expression: &str) -> Result<Sum, Lack> {
        let mut total = Sum::default();
        let mut lacks = Vec::new();
        let pieces = expression.split(" + ").flat_map(|piece| piece.split(" - ").enumerate());
        for (subtracted, piece) in pieces.map(|(index, piece)| (index > 0, piece)) {
            if piece.strip_prefix('?').and_then(|term| term.split(' ').next()).is_some_and(|it| self.gpu.cannot_do(it))
            {
                continue;
            }
            let mut product = match self.product(piece.trim_start_matches('?')) {
                Ok(product) => product,
                Err(lack) if piece.starts_with('?') => {
                    lacks.push(lack);
                    continue;
                }
                Err(lack) => return Err(lack),
            };
            let sign = if subtracted { -1.0 } else { 1.0 };
            total.compound = product.compound || !total.terms.is_empty();
            if !total.terms.is_empty() {
                total.text += if subtracted { " − " } else { " + " };
            }
            total.text += &if subtracted { product.as_factor() } else { product.text.clone() };
            total.terms.extend(product.terms.drain(..).map(|term| Term { factor: sign * term.factor, ..term }));
            total.inherit_notes(product);
        }
        if total.terms.is_empty() {
            // A missing constant is reached only once the counters are there, so it says more.
            let telling = lacks.iter().position(|lack| matches!(lack, Lack::Constant(_))).unwrap_or(0);
            return Err(lacks.swap_remove(telling));
        }
        total.omitted.extend(lacks.iter().map(Lack::cause));
        Ok(total)
    }

    fn product(self, expression: &str) -> Result<Sum, Lack> {
        let mut words = expression.split(' ');
        let mut product = self.name(words.next().unwrap_or_default())?;
        while let (Some(operator), Some(name)) = (words.next(), words.next()) {
            product = multiply(product, self.name(name)?, operator == "/");
        }
        Ok(product)
    }

    fn name(self, name: &str) -> Result<Sum, Lack> {
        if let Ok(number) = name.parse() {
            return Ok(Sum::single(number, vec![], name));
        }
        if let Some(constant) = self.gpu.constant(name) {
            return Ok(Sum::single(constant.clone().map_err(Lack::Constant)?, vec![], name));
        }
        let mut first_lack = None;
        for expression in quantities(self.gpu.vendor, name) {
            match self.sum(expression) {
                Ok(sum) => return Ok(sum),
                Err(lack) => first_lack = first_lack.or(Some(lack)),
            }
        }
        match first_lack {
            Some(lack) if name.ends_with(WEIGHT) => Ok(Sum { unweighted: Some(lack.cause()), ..self.name("time")? }),
            Some(lack) => Err(lack),
            None => self.column(name).ok_or_else(|| Lack::Counter(name.to_owned())),
        }
    }

    /// `NAME_sum` is ROCm's name for the sum of a counter's samples, which is what a column holds.
    fn column(self, name: &str) -> Option<Sum> {
        let named = self.sheet.columns.iter().map(|column| &column.heading).enumerate();
        let (index, heading) = named
            .filter(|(_, heading)| heading.name.strip_suffix("_sum").unwrap_or(&heading.name) == name)
            .min_by_key(|(_, heading)| Some(heading.group) != self.group)?;
        Some(Sum::single(1.0, vec![index], &heading.name))
    }
}

fn multiply(left: Sum, right: Sum, divide: bool) -> Sum {
    debug_assert!(!divide || matches!(&right.terms[..], [term] if term.columns.is_empty()), "{}", right.text);
    let pair = |a: &Term, b: &Term| Term {
        factor: if divide { a.factor / b.factor } else { a.factor * b.factor },
        columns: [&a.columns[..], &b.columns].concat(),
    };
    let mut product = Sum {
        terms: left.terms.iter().flat_map(|a| right.terms.iter().map(move |b| pair(a, b))).collect(),
        text: format!("{} {} {}", left.as_factor(), if divide { '/' } else { '×' }, right.as_factor()),
        ..Sum::default()
    };
    product.inherit_notes(left);
    product.inherit_notes(right);
    product
}

//! A counter's expression, compiled for one agent into steps over one array of samples.
//!
//! Names, dimensions and index arithmetic are all settled here, once, so that evaluating a row
//! cannot fail and allocates nothing.

use super::catalog::{Catalog, Event, Source};
use super::expression::{self, Choice, Operator, Reduction, Resolution, SyntaxError, Term};
use crate::counting::Dimension;
use std::collections::HashMap;
use std::ops::Range;

/// How many derived counters may stand on one another.
const MAX_DEPTH: usize = 32;
const MAX_STEPS: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub(super) enum FormulaError {
    #[error("in `{0}`, {1}")]
    Syntax(String, SyntaxError),
    #[error("`{0}` is not defined for this GPU")]
    Undefined(String),
    #[error("this GPU has no block `{0}`")]
    NoBlock(String),
    #[error("it is defined in terms of itself: {0}")]
    Cycle(String),
    #[error("its definitions are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("it takes more than {MAX_STEPS} operations")]
    TooLarge,
    #[error("`{0}` is not a basic counter of a block that can accumulate")]
    CannotAccumulate(String),
    #[error("`{0}` is not a dimension; there are {1}")]
    UnknownDimension(String, String),
    #[error("it selects index {index} of {dimension}, which ends at {last} on this GPU")]
    OutOfRange { dimension: String, index: u32, last: u32 },
    #[error("it combines values of different dimensions, [{0}] and [{1}]; reduce them first")]
    Mismatch(String, String),
}

type Compiled<T> = Result<T, FormulaError>;

/// A step's result: where its samples are, and how they are laid out.
#[derive(Clone, Debug)]
struct Value {
    samples: Range<usize>,
    dimensions: Vec<Dimension>,
}

#[derive(Debug)]
enum Step {
    /// The formula's event of this index.
    Read(usize),
    Number(f64),
    Binary(Operator, Range<usize>, Range<usize>),
    /// Each sample of the result is made from the next equal share of these samples.
    Reduce(Reduction, Vec<usize>),
}

#[derive(Debug)]
pub(super) struct Formula {
    /// What it reads from the hardware, each once.
    pub events: Vec<Event>,
    steps: Vec<(Step, Range<usize>)>,
    result: Value,
}

impl Formula {
    pub fn compile(catalog: &Catalog, name: &str) -> Compiled<Self> {
        let mut compiler =
            Compiler { catalog, events: Vec::new(), steps: Vec::new(), known: HashMap::new(), open: Vec::new() };
        let result = compiler.name(name)?;
        Ok(Self { events: compiler.events, steps: compiler.steps, result })
    }

    pub fn dimensions(&self) -> &[Dimension] {
        &self.result.dimensions
    }

    /// `read` gives the samples of the event with an index. `scratch` is only there to be reused.
    pub fn evaluate<'a, 's>(&self, read: impl Fn(usize) -> &'a [f64], scratch: &'s mut Vec<f64>) -> &'s [f64] {
        scratch.resize(scratch.len().max(end_of(&self.steps)), 0.0);
        for (step, samples) in &self.steps {
            let (earlier, results) = scratch[..samples.end].split_at_mut(samples.start);
            match step {
                Step::Read(event) => results.copy_from_slice(read(*event)),
                Step::Number(number) => results.fill(*number),
                Step::Binary(operator, left, right) => {
                    // A single sample goes with every sample of the other side.
                    let pairs = earlier[left.clone()].iter().cycle().zip(earlier[right.clone()].iter().cycle());
                    for (result, (&left, &right)) in results.iter_mut().zip(pairs) {
                        *result = apply(*operator, left, right);
                    }
                }
                Step::Reduce(reduction, sources) => {
                    for (result, share) in results.iter_mut().zip(sources.chunks(sources.len() / samples.len())) {
                        *result = reduce(*reduction, share.iter().map(|&source| earlier[source]));
                    }
                }
            }
        }
        &scratch[self.result.samples.clone()]
    }
}

fn end_of(steps: &[(Step, Range<usize>)]) -> usize {
    steps.last().map_or(0, |(_, samples)| samples.end)
}

fn apply(operator: Operator, left: f64, right: f64) -> f64 {
    match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide if right == 0.0 => f64::NAN,
        Operator::Divide => left / right,
    }
}

/// An undefined sample makes the result undefined, which `f64::min` and `f64::max` would hide.
fn reduce(reduction: Reduction, samples: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = samples.len() as f64;
    match reduction {
        Reduction::Sum => samples.sum(),
        Reduction::Mean => samples.sum::<f64>() / count,
        Reduction::Min => samples.fold(f64::INFINITY, |min, next| if next < min || next.is_nan() { next } else { min }),
        Reduction::Max => {
            samples.fold(f64::NEG_INFINITY, |max, next| if next > max || next.is_nan() { next } else { max })
        }
    }
}

struct Compiler<'a> {
    catalog: &'a Catalog,
    events: Vec<Event>,
    steps: Vec<(Step, Range<usize>)>,
    /// Each name is compiled once, or doubling definitions would grow exponentially.
    known: HashMap<&'a str, Value>,
    /// The derived counters being compiled, outermost first.
    open: Vec<&'a str>,
}

impl<'a> Compiler<'a> {
    fn name(&mut self, name: &'a str) -> Compiled<Value> {
        if let Some(value) = self.known.get(name) {
            return Ok(value.clone());
        }
        let value = match self.catalog.source(name) {
            Some(Source::Event { block, event }) => self.read(block, *event, None)?,
            Some(Source::Expression(text)) => self.derived(name, text)?,
            None => {
                let constant = self.catalog.hardware.constants.get(name);
                self.push(Step::Number(*constant.ok_or_else(|| FormulaError::Undefined(name.into()))?), Vec::new())?
            }
        };
        self.known.insert(name, value.clone());
        Ok(value)
    }

    fn derived(&mut self, name: &'a str, text: &'a str) -> Compiled<Value> {
        if let Some(start) = self.open.iter().position(|&open| open == name) {
            return Err(FormulaError::Cycle(format!("{} -> {name}", self.open[start..].join(" -> "))));
        }
        if self.open.len() == MAX_DEPTH {
            return Err(FormulaError::TooDeep);
        }
        self.open.push(name);
        let mut stack = Vec::new();
        let pop = |stack: &mut Vec<Value>| stack.pop().expect("the parser puts operands before their operator");
        for term in expression::parse(text).map_err(|error| FormulaError::Syntax(name.into(), error))? {
            let value = match term {
                Term::Number(number) => self.push(Step::Number(number), Vec::new()),
                Term::Name(name) | Term::Accumulate(name, None) => self.name(name),
                Term::Accumulate(name, Some(resolution)) => self.accumulate(name, resolution),
                Term::Binary(operator) => {
                    let right = pop(&mut stack);
                    self.binary(operator, pop(&mut stack), right)
                }
                Term::Reduce(reduction, over) => self.reduce(reduction, &pop(&mut stack), &over),
                Term::Select(choices) => self.select(&pop(&mut stack), &choices),
            };
            stack.push(value?);
        }
        self.open.pop();
        Ok(pop(&mut stack))
    }

    fn read(&mut self, block: &str, number: u32, accumulated: Option<Resolution>) -> Compiled<Value> {
        let found = self.catalog.hardware.blocks.get(block).ok_or_else(|| FormulaError::NoBlock(block.into()))?;
        let event = Event { block: block.into(), number, accumulated };
        let index = self.events.iter().position(|known| *known == event).unwrap_or_else(|| {
            self.events.push(event);
            self.events.len() - 1
        });
        self.push(Step::Read(index), found.dimensions.clone())
    }

    fn accumulate(&mut self, name: &str, resolution: Resolution) -> Compiled<Value> {
        let blocks = &self.catalog.hardware.blocks;
        match self.catalog.source(name) {
            None => Err(FormulaError::Undefined(name.into())),
            Some(Source::Event { block, event })
                if blocks.get(block).is_none_or(|block| block.accumulates && block.slots >= 2) =>
            {
                self.read(block, *event, Some(resolution))
            }
            Some(_) => Err(FormulaError::CannotAccumulate(name.into())),
        }
    }

    fn binary(&mut self, operator: Operator, left: Value, right: Value) -> Compiled<Value> {
        let varying = |value: &Value| -> Vec<String> {
            let varying = value.dimensions.iter().filter(|dimension| dimension.extent > 1);
            varying.map(|dimension| format!("{}={}", dimension.name, dimension.extent)).collect()
        };
        let (ours, theirs) = (varying(&left), varying(&right));
        if !ours.is_empty() && !theirs.is_empty() && ours != theirs {
            return Err(FormulaError::Mismatch(ours.join(", "), theirs.join(", ")));
        }
        let size = |value: &Value| (value.samples.len(), value.dimensions.len());
        let dimensions = if size(&left) >= size(&right) { left.dimensions } else { right.dimensions };
        self.push(Step::Binary(operator, left.samples, right.samples), dimensions)
    }

    fn reduce(&mut self, reduction: Reduction, value: &Value, over: &[&str]) -> Compiled<Value> {
        over.iter().try_for_each(|name| self.check_dimension(name))?;
        let (reduced, kept): (Vec<_>, Vec<_>) =
            axes(value).into_iter().partition(|axis| over.is_empty() || over.contains(&axis.name));
        let sources = positions(value.samples.start, kept.iter().chain(&reduced));
        self.push(Step::Reduce(reduction, sources), kept.iter().map(Axis::dimension).collect())
    }

    fn select(&mut self, value: &Value, choices: &[Choice]) -> Compiled<Value> {
        let mut axes = axes(value);
        for (name, ranges) in choices {
            self.check_dimension(name)?;
            // A GPU with one die may not name that dimension: it then has just index 0.
            let axis = axes.iter_mut().find(|axis| axis.name == *name);
            let last = axis.as_ref().map_or(0, |axis| axis.dimension().extent - 1);
            if let Some(range) = ranges.iter().find(|range| *range.end() > last) {
                return Err(FormulaError::OutOfRange { dimension: (*name).into(), index: *range.end(), last });
            }
            if let Some(axis) = axis {
                let chosen = (0..).zip(&axis.offsets).filter(|(index, _)| ranges.iter().any(|r| r.contains(index)));
                axis.offsets = chosen.map(|(_, &offset)| offset).collect();
            }
        }
        let sources = positions(value.samples.start, &axes);
        self.push(Step::Reduce(Reduction::Sum, sources), axes.iter().map(Axis::dimension).collect())
    }

    fn check_dimension(&self, name: &str) -> Compiled<()> {
        let known = &self.catalog.hardware.dimension_names;
        if known.iter().any(|known| known == name) {
            return Ok(());
        }
        Err(FormulaError::UnknownDimension(name.into(), known.join(", ")))
    }

    fn push(&mut self, step: Step, dimensions: Vec<Dimension>) -> Compiled<Value> {
        if self.steps.len() == MAX_STEPS {
            return Err(FormulaError::TooLarge);
        }
        let start = end_of(&self.steps);
        let samples = start..start + sample_count(&dimensions);
        self.steps.push((step, samples.clone()));
        Ok(Value { samples, dimensions })
    }
}

pub(super) fn sample_count(dimensions: &[Dimension]) -> usize {
    dimensions.iter().map(|dimension| dimension.extent as usize).product()
}

/// A dimension, as the distance of each of its indices from a value's first sample.
struct Axis<'a> {
    name: &'a str,
    offsets: Vec<usize>,
}

impl Axis<'_> {
    fn dimension(&self) -> Dimension {
        let extent = self.offsets.len().try_into().expect("an axis is no longer than the dimension it came from");
        Dimension { name: self.name.into(), extent }
    }
}

fn axes(value: &Value) -> Vec<Axis<'_>> {
    let dimensions = value.dimensions.iter().enumerate();
    dimensions
        .map(|(place, dimension)| {
            let stride = sample_count(&value.dimensions[place + 1..]);
            Axis { name: &dimension.name, offsets: (0..dimension.extent as usize).map(|at| at * stride).collect() }
        })
        .collect()
}

/// Every point of `axes`, the last varying fastest.
fn positions<'a>(start: usize, axes: impl IntoIterator<Item = &'a Axis<'a>>) -> Vec<usize> {
    axes.into_iter().fold(vec![start], |outer, axis| {
        outer.iter().flat_map(|base| axis.offsets.iter().map(move |offset| base + offset)).collect()
    })
}

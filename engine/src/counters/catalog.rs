//! One agent's counters: their definitions, and the hardware that they are read from.

use super::expression::{Resolution, is_name};
use super::formula::{Formula, sample_count};
use super::names::{find_name, near_matches};
use crate::counting::{Counter, CounterError, Dimension};
use crate::gpu::AgentId;
use std::collections::BTreeMap;

/// A counter's id is its agent's id above this many bits of its place among the names.
const INDEX_BITS: u32 = 14;
const MAX_DEFINITIONS: usize = 1 << INDEX_BITS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub name: String,
    pub description: String,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Event { block: String, event: u32 },
    Expression(String),
}

/// What one slot of a block is set to count.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Event {
    pub block: String,
    pub number: u32,
    /// Set if the slot adds up the slot before it, which counts the same event plainly.
    pub accumulated: Option<Resolution>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// How many events it counts at once.
    pub slots: u32,
    pub accumulates: bool,
    /// Those of each of its events.
    pub dimensions: Vec<Dimension>,
}

impl Block {
    pub fn samples(&self) -> usize {
        sample_count(&self.dimensions)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Hardware {
    pub agent: AgentId,
    pub blocks: BTreeMap<String, Block>,
    /// The agent's properties that an expression may name.
    pub constants: BTreeMap<String, f64>,
    /// The dimensions that an expression may name, whether or not this agent has them.
    pub dimension_names: Vec<String>,
}

#[derive(Debug)]
pub struct Catalog {
    /// Sorted by name.
    definitions: Vec<Definition>,
    pub(super) hardware: Hardware,
}

impl Catalog {
    /// Of two definitions with one name, the later counts.
    pub fn new(
        definitions: impl IntoIterator<Item = Definition>,
        mut hardware: Hardware,
    ) -> Result<Self, CounterError> {
        let by_name: BTreeMap<_, _> = definitions.into_iter().map(|it| (it.name.clone(), it)).collect();
        if by_name.len() > MAX_DEFINITIONS {
            return Err(CounterError::Invalid(format!("more than {MAX_DEFINITIONS} counters are defined")));
        }
        if let Some(name) = by_name.keys().find(|name| !is_name(name)) {
            let rule = "use letters, digits and `_`, and start with no digit";
            return Err(CounterError::Invalid(format!("{name:?} cannot be a counter's name: {rule}")));
        }
        hardware.blocks.retain(|_, block| block.slots > 0 && block.samples() > 0);
        Ok(Self { definitions: by_name.into_values().collect(), hardware })
    }

    /// Those that this agent can count, by name.
    pub fn counters(&self) -> Vec<Counter> {
        (0..self.definitions.len()).filter_map(|index| Some(self.compile_at(index).ok()?.0)).collect()
    }

    /// The counter that a user means by `name`, or why this agent cannot count it.
    pub fn counter(&self, name: &str) -> Result<Counter, CounterError> {
        Ok(self.compile(name)?.0)
    }

    pub(super) fn compile(&self, name: &str) -> Result<(Counter, Formula), CounterError> {
        let names = || self.definitions.iter().map(|definition| definition.name.as_str());
        let index = self.index(name).or_else(|| self.index(find_name(name, names())?));
        self.compile_at(
            index.ok_or_else(|| CounterError::Unknown { name: name.into(), near: near_matches(name, names()) })?,
        )
    }

    pub(super) fn source(&self, name: &str) -> Option<&Source> {
        Some(&self.definitions[self.index(name)?].source)
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.definitions.binary_search_by(|definition| definition.name.as_str().cmp(name)).ok()
    }

    fn compile_at(&self, index: usize) -> Result<(Counter, Formula), CounterError> {
        let Definition { name, description, source } = &self.definitions[index];
        let formula = Formula::compile(self, name)
            .map_err(|error| CounterError::Invalid(format!("counter `{name}` cannot be collected: {error}")))?;
        let (block, expression) = match source {
            Source::Event { block, .. } => (block.clone(), String::new()),
            Source::Expression(text) => (String::new(), text.clone()),
        };
        let counter = Counter {
            id: self.hardware.agent << INDEX_BITS | u32::try_from(index).expect("definitions are limited in number"),
            name: name.clone(),
            description: description.clone(),
            block,
            expression,
            dimensions: formula.dimensions().to_vec(),
        };
        Ok((counter, formula))
    }
}

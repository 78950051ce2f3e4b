//! A request made ready for one agent: the events of each pass, and how values come from them.

use super::catalog::{Catalog, Event};
use super::formula::Formula;
use super::packing::Problem;
use crate::counting::{Column, Counter, CounterError, Schedule};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const MAX_PASSES: u32 = 4096;

#[derive(Debug, Default)]
pub struct Program {
    schedule: Schedule,
    passes: Vec<Pass>,
    /// One for each column.
    recipes: Vec<Recipe>,
}

#[derive(Debug)]
struct Pass {
    events: Vec<Event>,
    /// The samples in one row: those of each event in turn.
    width: usize,
}

#[derive(Debug)]
struct Recipe {
    formula: Formula,
    /// For each of the formula's events, its pass and its place in a row of that pass.
    inputs: Vec<(usize, Range<usize>)>,
}

impl Program {
    /// Each group gets passes of its own, as few as it can.
    pub fn new(catalog: &Catalog, groups: &[Vec<String>]) -> Result<Self, CounterError> {
        let mut program = Self::default();
        for names in groups {
            let mut seen = BTreeSet::new();
            let mut counters = Vec::new();
            for name in names {
                let (counter, formula) = catalog.compile(name)?;
                if seen.insert(counter.id) {
                    counters.push((counter, formula));
                }
            }
            program.add_group(catalog, counters)?;
        }
        Ok(program)
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The events of each pass. A pass has none if its counters are all constants.
    pub fn passes(&self) -> impl Iterator<Item = &[Event]> {
        self.passes.iter().map(|pass| pass.events.as_slice())
    }

    /// Makes `rows` rows of [`Schedule::width`] values. `samples` has as many rows for each pass,
    /// a row being the samples of each of the pass's events in turn.
    pub fn evaluate(&self, samples: &[Vec<f64>], rows: usize) -> Vec<f64> {
        let mut values = Vec::with_capacity(rows * self.schedule.width());
        let mut scratch = Vec::new();
        for row in 0..rows {
            for recipe in &self.recipes {
                let read = |event: usize| {
                    let (pass, place) = &recipe.inputs[event];
                    &samples[*pass][row * self.passes[*pass].width..][place.clone()]
                };
                values.extend_from_slice(recipe.formula.evaluate(read, &mut scratch));
            }
        }
        values
    }

    fn add_group(&mut self, catalog: &Catalog, counters: Vec<(Counter, Formula)>) -> Result<(), CounterError> {
        let first = self.passes.len();
        let mut places = Vec::new();
        for events in pack(catalog, counters.iter().map(|(_, formula)| formula)) {
            let mut width = 0;
            let place = |event: &Event| {
                let start = width;
                width += catalog.hardware.blocks[&event.block].samples();
                (event.clone(), start..width)
            };
            places.push(events.iter().map(place).collect::<BTreeMap<_, _>>());
            self.passes.push(Pass { events, width });
        }
        self.schedule.passes = pass_number(self.passes.len())?;

        for (counter, formula) in counters {
            let whole = places.iter().position(|pass| formula.events.iter().all(|event| pass.contains_key(event)));
            let locate = |event| {
                let pass = whole.or_else(|| places.iter().position(|pass| pass.contains_key(event)));
                let pass = pass.expect("packing places every event");
                (first + pass, places[pass][event].clone())
            };
            let inputs: Vec<_> = formula.events.iter().map(locate).collect();
            let passes: BTreeSet<_> = inputs.iter().map(|&(pass, _)| pass).chain(whole.map(|it| first + it)).collect();
            let passes = passes.into_iter().map(pass_number).collect::<Result<Vec<_>, _>>()?;
            self.schedule.columns.push(Column { counter, group: passes[0], passes });
            self.recipes.push(Recipe { formula, inputs });
        }
        Ok(())
    }
}

fn pass_number(pass: usize) -> Result<u32, CounterError> {
    let number = u32::try_from(pass).ok().filter(|&number| number <= MAX_PASSES);
    number.ok_or_else(|| CounterError::Invalid(format!("the counters need more than {MAX_PASSES} passes")))
}

/// What an event takes a slot of.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Block(String),
    /// The one slot after a plain event's, from which it can be added up. Two resolutions of one
    /// event therefore never share a pass.
    SlotAfter(Event),
}

/// The events of each pass, for one group.
fn pack<'a>(catalog: &Catalog, formulas: impl Iterator<Item = &'a Formula>) -> Vec<Vec<Event>> {
    let mut problem = Problem::default();
    let mut resources = BTreeMap::new();
    let mut indices = BTreeMap::new();
    // By index. An accumulated event's claim on `Resource::SlotAfter` is `None`.
    let mut events = Vec::new();
    let mut claim = |problem: &mut Problem, resource: Resource, event: &Event| {
        *indices.entry((resource.clone(), event.clone())).or_insert_with(|| {
            let (slots, counted) = match &resource {
                Resource::Block(name) => (catalog.hardware.blocks[name].slots as usize, Some(event.clone())),
                Resource::SlotAfter(_) => (1, None),
            };
            problem.blocks.push(*resources.entry(resource).or_insert_with(|| {
                problem.slots.push(slots);
                problem.slots.len() - 1
            }));
            events.push(counted);
            events.len() - 1
        })
    };
    for formula in formulas {
        let mut inputs = BTreeSet::new();
        for event in &formula.events {
            let block = Resource::Block(event.block.clone());
            let mut claims = BTreeSet::from([claim(&mut problem, block.clone(), event)]);
            if event.accumulated.is_some() {
                let plain = Event { accumulated: None, ..event.clone() };
                claims.insert(claim(&mut problem, block, &plain));
                claims.insert(claim(&mut problem, Resource::SlotAfter(plain), event));
                problem.required.insert(claims.clone());
            }
            inputs.extend(claims);
        }
        if formula.events.len() > 1 {
            problem.preferred.insert(inputs);
        }
    }
    let in_order = |pass: BTreeSet<usize>| {
        let mut pass: Vec<_> = pass.into_iter().filter_map(|index| events[index].clone()).collect();
        pass.sort();
        pass
    };
    problem.solve().into_iter().map(in_order).collect()
}

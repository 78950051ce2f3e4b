//! Counters as the engine sees them: a request, the plan that one agent makes of it, and the
//! collection of that plan over one segment.

use crate::clock::Interval;
use crate::gpu::GpuResult;
use crate::operation::Operation;
use crate::settings::Per;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

/// With no groups and no sets, it asks for the set named `default`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterRequest {
    /// One for each `--pmc`. A group is split only if it does not fit one pass.
    pub groups: Vec<Vec<String>>,
    /// Named sets, each of which is one more group.
    pub sets: Vec<String>,
    pub extra_definitions: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimension {
    pub name: String,
    pub extent: u32,
}

/// One counter of one agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    /// Unique on its agent.
    pub id: u32,
    pub name: String,
    pub description: String,
    /// The hardware block, or empty for a derived counter.
    pub block: String,
    /// The formula, or empty for a basic counter.
    pub expression: String,
    /// A value has one sample for each point, the last dimension varying fastest.
    pub dimensions: Vec<Dimension>,
}

impl Counter {
    pub fn samples(&self) -> usize {
        self.dimensions.iter().fold(1, |count, dimension| count.saturating_mul(dimension.extent as usize))
    }
}

/// A counter's place in a plan. A counter asked for in two groups has two columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub counter: Counter,
    /// `Replay_Pass`: the counter group, from 0.
    pub group: u32,
    /// The executions of the segment, from 0, that its inputs come from; empty if not known.
    pub passes: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub columns: Vec<Column>,
    /// How many times a segment is executed to fill them.
    pub passes: u32,
}

impl Schedule {
    /// The values in one row: the samples of each column in turn.
    pub fn width(&self) -> usize {
        self.columns.iter().fold(0, |width, column| width.saturating_add(column.counter.samples()))
    }
}

/// Each message is one line, with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum CounterError {
    #[error("unknown counter `{name}`; {}", suggestion(near))]
    Unknown { name: String, near: Vec<String> },
    /// The request itself is wrong: an unknown set, a bad definition.
    #[error("{0}")]
    Invalid(String),
    /// This agent cannot count now: no library, no permission, another profiler.
    #[error("{0}")]
    Unavailable(String),
}

fn suggestion(near: &[String]) -> String {
    match near {
        [] => "`rangereplay counters` lists those that exist".into(),
        _ => format!("did you mean {}?", near.join(", ")),
    }
}

pub trait Plan: Send + Sync {
    fn schedule(&self) -> &Schedule;

    /// Whether counted passes also time each dispatch. If not, an uncounted pass does.
    fn times_dispatches(&self) -> bool;

    fn start<'a>(&'a self, operations: &'a [Operation], per: Per) -> GpuResult<Box<dyn Collection + 'a>>;
}

/// The engine restores memory before each pass. Dropping a collection at any point is safe.
pub trait Collection {
    /// Executes the operations once, as [`crate::gpu::Gpu::run`] does, counting the next pass.
    /// With [`Per::Range`], queues overlap as far as [`Operation::fenced`] allows.
    fn pass(&mut self, limit: Duration) -> GpuResult<CountedPass>;

    fn finish(self: Box<Self>) -> GpuResult<Readings>;
}

pub struct CountedPass {
    /// One for each row, or none.
    pub times: Vec<Interval>,
    pub last: bool,
}

/// One row for each selected dispatch, or a single row with [`Per::Range`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readings {
    /// Rows of [`Schedule::width`] values. NaN is a value that its formula leaves undefined.
    pub values: Vec<f64>,
    /// Each row's nanoseconds, where the counters measure that better than a pass's times do.
    pub durations: Option<Vec<u64>>,
}

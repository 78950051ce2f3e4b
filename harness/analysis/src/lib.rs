//! Turns counters into figures, for the terminal and for an offline page.
//!
//! `load` reads a run into a [`Profile`]. `formula` binds each metric to the run's columns as a
//! ratio of two sums of products. [`analyze`] adds those up over the rows that a [`Filter`] selects,
//! and `output` prints the result. [`write_page`] hands the same columns and bound ratios to the
//! scripts in `page/`, which add them up in the same order and so get the same figures.

mod analysis;
mod dimensions;
mod filter;
mod formula;
mod load;
mod names;
mod output;
mod page;
mod peaks;
mod profile;
mod spelling;

pub use analysis::{Analysis, AnalysisError, By, Group, Request, analyze};
pub use filter::{Filter, Ids};
pub use formula::{Figure, NormalUnit};
pub use load::LoadError;
pub use page::write_page;
pub use profile::Profile;
pub use spelling::{number, printable};

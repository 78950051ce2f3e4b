//! From counter names to values, for hardware that counts numbered events in blocks of slots.
//!
//! A [`Catalog`] holds one agent's definitions. It turns a request into a [`Program`]: the events
//! to count in each pass, and the formulas that make the requested values out of them.

mod catalog;
mod expression;
mod formula;
mod names;
mod packing;
mod program;

pub use catalog::{Block, Catalog, Definition, Event, Hardware, Source};
pub use expression::Resolution;
pub use names::{find_name, near_matches};
pub use program::Program;

//! What a case is written with:
//!
//! ```ignore
//! suite.case("chain", |t| {
//!     let run = t.profile().marked().run("chain direct"); // tests/programs/chain.hip, one argument
//!     run.passes().counts_exactly(&[("step", 3)]);
//!     run.range("chain").is_replayed(3);
//! });
//! ```
//!
//! A case fails by panicking. The runner then shows the last command that it ran, and what came of it.

mod case;
mod compile;
mod invocation;
mod machine;
mod run;
mod suite;
mod table;
mod vendor;

pub use case::Case;
pub use invocation::{Invocation, Running};
pub use machine::{Machine, machine, number_from};
pub use run::{Dispatch, Range, Run};
pub use suite::Suite;
pub use table::Row;
pub use vendor::Vendor;

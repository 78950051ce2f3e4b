//! The result file: what one process found, appended as it goes.

mod record;

pub use record::*;

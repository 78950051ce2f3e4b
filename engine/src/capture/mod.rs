//! Segments on disk, and running them with no program. `docs/capture.md` describes both.
//!
//! | module | job |
//! | --- | --- |
//! | `format`, `store`, `reader` | the file |
//! | `record`, `writes` | the client that writes each segment, and what each step changes |
//! | [`run`] | memory and code put back in a new process, checked, and handed to the engine |

mod format;
mod reader;
mod record;
pub mod run;
mod store;
#[cfg(test)]
mod tests;
mod writes;

use crate::address::Span;
pub use format::EXTENSION;
pub(crate) use record::Recording;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A code object as one process has loaded it. Back ends keep these only while capturing.
#[derive(Debug)]
pub struct Code {
    pub image: Arc<[u8]>,
    pub placement: Placement,
}

/// Where a loader put a code object. No runtime lets us choose that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// All of it, code and constants included, if it is loaded in one piece.
    pub extent: Option<Span>,
    /// In an order that is the same for each load.
    pub variables: Vec<Variable>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub span: Span,
}

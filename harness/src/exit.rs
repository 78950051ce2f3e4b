//! The statuses that the command exits with when it does not pass on the program's.

use std::process::ExitCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failure = 1,
    Usage = 2,
    Diverged = 3,
    NothingCollected = 4,
    /// As in a shell.
    CannotExecute = 126,
    NotFound = 127,
}

impl Exit {
    /// An error that exits with this status. The message is one line, with the remedy.
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Refusal { exit: self, message: message.into() }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Refusal>().map_or(Self::Failure, |refusal| refusal.exit)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    exit: Exit,
    message: String,
}

//! Marks ranges and drives their replay, in a program that runs under `rangereplay`.
//!
//! This crate holds no engine. It calls the library that the command has injected, and without that
//! every call gives [`Error::Unavailable`]. A panic in a callback aborts the process.
//!
//! ```
//! let step = rangereplay_api::Range::begin(1, "step");
//! // Launch kernels here.
//! # assert_eq!(step.as_ref().err(), Some(&rangereplay_api::Error::Unavailable));
//! drop(step);
//! ```

pub mod abi;
mod context;
#[doc(hidden)]
pub mod functions;
mod tool;

pub use abi::Outcome;
pub use context::{Context, Dispatch};
pub use tool::{Pass, Passes, Summary, Tool};

use abi::Status;
use functions::Functions;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("this process is not profiled; start it with `rangereplay exec -- COMMAND`")]
    Unavailable,
    #[error("there is no such context")]
    ContextNotFound,
    #[error("this call is not allowed inside this callback")]
    InCallback,
    #[error("the context is not started")]
    ContextNotStarted,
    #[error("another tool has subscribed")]
    AlreadySubscribed,
    #[error("a name is missing or holds a NUL, the context is of the wrong kind, or this thread has a range open")]
    InvalidArgument,
    #[error("there are too many contexts")]
    TooManyContexts,
}

pub type Result<T> = std::result::Result<T, Error>;

/// An open range, which belongs to its thread. Dropping it ends it, and waits for its replay.
#[must_use]
#[derive(Debug)]
pub struct Range(PhantomData<*const ()>);

impl Range {
    /// The range is the subscribed [`Tool`]'s, or a plain marker if there is none.
    pub fn begin(id: u64, name: &str) -> Result<Self> {
        let begin = library()?.begin;
        // SAFETY: the name is a C string that outlives the call.
        check(unsafe { begin(id, c_string(name)?.as_ptr()) })?;
        Ok(Self(PhantomData))
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // This fails only where the range is over already: after a fork, or at exit.
        let _ = library().map(|library| (library.end)());
    }
}

fn library() -> Result<&'static Functions> {
    static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(Functions::find);
    FUNCTIONS.as_ref().ok_or(Error::Unavailable)
}

fn check(status: Status) -> Result<()> {
    Err(match status {
        Status::Success => return Ok(()),
        Status::Unavailable => Error::Unavailable,
        Status::ContextNotFound => Error::ContextNotFound,
        Status::ContextError => Error::InCallback,
        Status::ContextNotStarted => Error::ContextNotStarted,
        Status::AlreadySubscribed => Error::AlreadySubscribed,
        Status::InvalidArgument => Error::InvalidArgument,
        Status::TooManyContexts => Error::TooManyContexts,
    })
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::InvalidArgument)
}

/// # Safety
/// `text` is one of the library's strings, which are UTF-8, and lives for `'a`.
unsafe fn text<'a>(text: *const c_char) -> &'a str {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default()
}

//! What the command asks the hooks before a run, and what they answer.
//!
//! The command starts itself with the program's environment and calls [`SYMBOL`] there, so that the
//! answer comes from the runtimes that the program will get, and a runtime's crash is not its own.

use crate::counting::{Counter, CounterError, CounterRequest, Schedule};
use crate::gpu::{AgentInfo, Gpu};
use crate::snapshot::self_test;
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, c_char};
use std::sync::Arc;

/// The hooks' export, of type [`Function`].
pub const SYMBOL: &CStr = c"rangereplay_probe";

/// Takes a [`Request`] and gives a [`Reply`], both as JSON. The reply lives until the process ends,
/// and is null if the request could not be read.
pub type Function = unsafe extern "C" fn(request: *const c_char) -> *const c_char;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The counters to plan on each agent.
    pub plan: Option<CounterRequest>,
    /// Whether to list all that each agent can count, with the extra definitions of `plan`.
    pub list: bool,
    /// Whether to save, digest and restore some memory on each agent.
    pub self_test: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub agents: Vec<FoundAgent>,
    pub absent: Vec<AbsentBackEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundAgent {
    pub info: AgentInfo,
    /// Set if [`Request::list`] was.
    pub counters: Option<Result<Vec<Counter>, CounterError>>,
    /// Set if [`Request::plan`] was.
    pub schedule: Option<Result<Schedule, CounterError>>,
    /// Set if [`Request::self_test`] was.
    pub self_test: Option<Result<(), String>>,
}

/// A back end that found no GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AbsentBackEnd {
    /// `ROCm` or `CUDA`.
    pub name: String,
    pub why: String,
}

impl Request {
    pub fn ask(&self, gpu: &Arc<dyn Gpu>) -> FoundAgent {
        FoundAgent {
            info: gpu.info().clone(),
            counters: self.list.then(|| gpu.counters(&self.plan.clone().unwrap_or_default())),
            schedule: self.plan.as_ref().map(|request| gpu.plan(request).map(|plan| plan.schedule().clone())),
            self_test: self.self_test.then(|| self_test(gpu.clone()).map_err(|error| error.to_string())),
        }
    }
}

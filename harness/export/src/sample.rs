//! Made-up results for tests.

use rangereplay_engine::results::Process;
use rangereplay_engine::settings::{CacheControl, Per, ReplayMode};

pub fn process() -> Process {
    Process {
        host: "node".into(),
        pid: 77,
        parent_pid: 1,
        rank: None,
        command: vec!["./app".into()],
        started: 100,
        counting: true,
        mode: ReplayMode::Range,
        per: Per::Dispatch,
        cache: CacheControl::Flush,
        compared: true,
    }
}

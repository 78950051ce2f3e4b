//! The rows of a back end's table of hooked calls.

use rangereplay_engine::reason::{Cause, Reason};

/// Every hooked call, by the interface that it belongs to.
pub const TABLES: &[(&str, &[Hook])] =
    &[("HIP", crate::hip::table::HOOKS), ("HSA", crate::hsa::table::HOOKS), ("CUDA", crate::cuda::HOOKS)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Its work joins the recording, and is replayed.
    Record,
    /// It changes what we know of memory, code or queues.
    Track,
    /// It only waits while a replay holds the agent.
    Wait,
    /// It ends the segment, and runs once.
    Split(Cause),
    /// It is watched, and never held up.
    Pass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook {
    /// The vendor's name for the call.
    pub name: &'static str,
    pub policy: Policy,
    /// Why, where the policy does not explain itself.
    pub note: &'static str,
}

impl Hook {
    pub const fn new(name: &'static str, policy: Policy, note: &'static str) -> Self {
        Self { name, policy, note }
    }

    /// What the results say when this call runs once.
    pub fn reason(&self) -> Reason {
        let cause = if let Policy::Split(cause) = self.policy { cause } else { Cause::UnknownCall };
        Reason::new(cause, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fmt::Write;

    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/hooked-calls.md");
    const UPDATE: &str = "UPDATE_DOCS";

    fn tables() -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        for (interface, hooks) in TABLES {
            writeln!(text, "\n## {interface}\n\n| call | policy | note |\n| --- | --- | --- |")?;
            for hook in *hooks {
                let (policy, default_note) = match hook.policy {
                    Policy::Record => ("record", ""),
                    Policy::Track => ("track", ""),
                    Policy::Wait => ("wait", ""),
                    Policy::Split(cause) => ("split", cause.describe()),
                    Policy::Pass => ("pass", ""),
                };
                let note = if hook.note.is_empty() { default_note } else { hook.note };
                writeln!(text, "| `{}` | {policy} | {note} |", hook.name)?;
            }
        }
        Ok(text)
    }

    #[test]
    fn the_manual_lists_every_hook() {
        let page = std::fs::read_to_string(PAGE).unwrap();
        let current = page.split("\n## ").next().unwrap().to_owned() + &tables().unwrap();
        if std::env::var_os(UPDATE).is_some() {
            std::fs::write(PAGE, current).unwrap();
        } else {
            assert!(page == current, "docs/hooked-calls.md is out of date; run this test with {UPDATE}=1");
        }
    }
}

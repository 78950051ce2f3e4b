//! The machine to simulate, as the environment describes it.

use crate::shape::{MAX_COMPUTE_UNITS, Shape};

const MAX_AGENTS: usize = 64;
const MIN_MEMORY: u64 = 16 << 20;
const MAX_MEMORY: u64 = 1 << 40;

#[derive(Debug, PartialEq, Eq)]
pub struct Config {
    pub agents: Vec<Shape>,
    /// Bytes of VRAM on each agent.
    pub memory: u64,
    /// Whether the CPU can reach VRAM.
    pub large_bar: bool,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Error {
    #[error(
        "RANGEREPLAY_SOFTGPU is {0:?}; it takes 1 to {MAX_AGENTS} compute unit counts from 1 to \
         {MAX_COMPUTE_UNITS}, such as 8,4"
    )]
    Agents(String),
    #[error(
        "RANGEREPLAY_SOFTGPU_MEMORY is {0:?}; it takes a number of bytes from {MIN_MEMORY} to \
         {MAX_MEMORY}"
    )]
    Memory(String),
    #[error("RANGEREPLAY_SOFTGPU_BAR is {0:?}; it takes large or small")]
    Bar(String),
}

impl Config {
    pub fn from_environment() -> Result<Self, Error> {
        let variable = |name, default: &str| match std::env::var_os(name) {
            Some(value) if !value.is_empty() => value.to_string_lossy().into_owned(),
            _ => default.to_owned(),
        };
        Self::parse(
            &variable("RANGEREPLAY_SOFTGPU", "8,4"),
            &variable("RANGEREPLAY_SOFTGPU_MEMORY", "4294967296"),
            &variable("RANGEREPLAY_SOFTGPU_BAR", "large"),
        )
    }

    pub fn parse(agents: &str, memory: &str, bar: &str) -> Result<Self, Error> {
        let shape = |count: &str| {
            let count = count.trim().parse().ok()?;
            (1..=MAX_COMPUTE_UNITS).contains(&count).then(|| Shape::new(count))
        };
        let shapes: Option<Vec<_>> = agents.split(',').map(shape).collect();
        let bytes = memory.trim().parse().ok();
        Ok(Self {
            agents: shapes.filter(|shapes| shapes.len() <= MAX_AGENTS).ok_or_else(|| Error::Agents(agents.into()))?,
            memory: bytes
                .filter(|bytes| (MIN_MEMORY..=MAX_MEMORY).contains(bytes))
                .ok_or_else(|| Error::Memory(memory.into()))?,
            large_bar: match bar.trim().to_ascii_lowercase().as_str() {
                "large" => true,
                "small" => false,
                _ => return Err(Error::Bar(bar.into())),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: &str = "1073741824";

    #[test]
    fn spaces_and_letter_case_do_not_matter() {
        let expected = Config { agents: vec![Shape::new(8), Shape::new(304)], memory: 1 << 30, large_bar: false };
        assert_eq!(Config::parse("8, 304\r", " 1073741824", "Small"), Ok(expected));
    }

    #[test]
    fn values_past_the_limits_are_refused_by_name() {
        assert!(Config::parse(&["1"; 64].join(","), GIB, "large").is_ok());
        for agents in ["0", "321", "8,", "8;4", "-1", &["1"; 65].join(",")] {
            assert_eq!(Config::parse(agents, GIB, "large"), Err(Error::Agents(agents.into())));
        }
        for memory in ["0", "4G", "1099511627777"] {
            assert_eq!(Config::parse("8", memory, "large"), Err(Error::Memory(memory.into())));
        }
        assert_eq!(Config::parse("8", GIB, "big"), Err(Error::Bar("big".into())));
    }
}

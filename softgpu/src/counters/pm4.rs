//! The command processor's PM4 packets, as far as ROCr and counter collection use them.

use super::Monitor;
use crate::memory::{Fault, PageTable};

const NOP: u32 = 0x10;
pub const PRED_EXEC: u32 = 0x23;
pub const INDIRECT_BUFFER: u32 = 0x3f;
pub const COPY_DATA: u32 = 0x40;
pub const EVENT_WRITE: u32 = 0x46;
pub const ACQUIRE_MEM: u32 = 0x58;
pub const SET_SH_REG: u32 = 0x76;
pub const SET_UCONFIG_REG: u32 = 0x79;

pub const UCONFIG_BASE: u32 = 0xc000;
pub const COMPUTE_PERFCOUNT_ENABLE: u32 = 0x20b;
// What COPY_DATA reads and writes. The same numbers serve for source and destination, but for 5.
pub const REGISTER: u32 = 0;
const PRIVILEGED_REGISTER: u32 = 4;
const FROM_IMMEDIATE: u32 = 5;
pub const TO_MEMORY: u32 = 5;
const COPY_64_BITS: u32 = 1 << 16;
const INVALIDATE_INSTRUCTIONS: u32 = 1 << 29;
/// The hardware follows indirect buffers this deep.
const MAX_DEPTH: u32 = 2;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Error {
    #[error("a PM4 packet touched {:#x}, which is not mapped for it", .0.address)]
    Fault(Fault),
    #[error("the PM4 packet {0:#010x} is cut short or not supported")]
    Unsupported(u32),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub invalidated_code: bool,
    /// The queue's new `COMPUTE_PERFCOUNT_ENABLE`.
    pub counted: Option<bool>,
}

/// The header of a packet with `payload` more words.
pub fn header(opcode: u32, payload: u32) -> u32 {
    3 << 30 | (payload - 1) << 16 | opcode << 8
}

/// Joins the two words in which packets carry 64 bits.
pub fn address(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

pub fn execute(commands: &[u32], memory: &PageTable, monitor: &mut Monitor) -> Result<Effects, Error> {
    let mut executor = Executor { memory, monitor, effects: Effects::default() };
    executor.run(commands, 0, 0)?;
    Ok(executor.effects)
}

struct Executor<'a> {
    memory: &'a PageTable,
    monitor: &'a mut Monitor,
    effects: Effects,
}

impl Executor<'_> {
    /// `xcc` is the XCC that register reads come from.
    fn run(&mut self, mut commands: &[u32], mut xcc: u32, depth: u32) -> Result<(), Error> {
        let default_xcc = xcc;
        // The number of words left at which the current predicate ends.
        let mut predicate_end = 0;
        while let Some((&header, rest)) = commands.split_first() {
            if commands.len() <= predicate_end {
                xcc = default_xcc;
            }
            let unsupported = || Error::Unsupported(header);
            let (payload, rest) =
                rest.split_at_checked((header >> 16 & 0x3fff) as usize + 1).ok_or_else(unsupported)?;
            commands = rest;
            match (header >> 8 & 0xff, payload) {
                _ if header >> 30 != 3 => return Err(unsupported()),
                (INDIRECT_BUFFER, &[low, high, size]) if depth < MAX_DEPTH => {
                    let mut buffer = vec![0; (size & 0xf_ffff) as usize];
                    self.memory.load_words(address(low, high & 0xffff), &mut buffer).map_err(Error::Fault)?;
                    self.run(&buffer, xcc, depth + 1)?;
                }
                (PRED_EXEC, &[word]) => {
                    xcc = (word >> 24).trailing_zeros();
                    predicate_end = commands.len().saturating_sub((word & 0x3fff) as usize);
                }
                (SET_UCONFIG_REG, [offset, values @ ..]) => {
                    for (register, &value) in (UCONFIG_BASE + (offset & 0xffff)..).zip(values) {
                        self.monitor.write(register, value);
                    }
                }
                (COPY_DATA, &[control, source, _, low, high]) if control & COPY_64_BITS == 0 => {
                    let value = match control & 0xf {
                        REGISTER | PRIVILEGED_REGISTER => self.monitor.read(source, xcc),
                        FROM_IMMEDIATE => source,
                        _ => return Err(unsupported()),
                    };
                    match control >> 8 & 0xf {
                        REGISTER | PRIVILEGED_REGISTER => self.monitor.write(low, value),
                        TO_MEMORY => self.memory.store_u32(address(low, high), value).map_err(Error::Fault)?,
                        _ => return Err(unsupported()),
                    }
                }
                // A code load flushes all addresses. A counter read flushes only its results.
                (ACQUIRE_MEM, &[control, size, ..]) => {
                    self.effects.invalidated_code |= control & INVALIDATE_INSTRUCTIONS != 0 && size == u32::MAX;
                }
                (SET_SH_REG, &[COMPUTE_PERFCOUNT_ENABLE, value]) => self.effects.counted = Some(value & 1 != 0),
                // Packets run one after another, so there is never anything to wait for.
                (NOP | EVENT_WRITE | SET_SH_REG, _) => {}
                _ => return Err(unsupported()),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape::Shape;

    fn run(commands: &[u32], memory: &PageTable) -> Result<Effects, Error> {
        execute(commands, memory, &mut Monitor::new(Shape::new(8)))
    }

    #[test]
    fn only_a_flush_of_all_addresses_drops_decoded_code() {
        let flush = |size| [header(ACQUIRE_MEM, 6), INVALIDATE_INSTRUCTIONS, size, 0, 0, 0, 0];
        let invalidates = |size| run(&flush(size), &PageTable::default()).unwrap().invalidated_code;
        assert_eq!([u32::MAX, 1].map(invalidates), [true, false]);
    }

    #[test]
    fn broken_streams_end_in_an_error() {
        let memory = PageTable::with_pages(0x1000, 1);
        let jump = [header(INDIRECT_BUFFER, 3), 0x1000, 0, 4];
        for (address, word) in (0x1000..).step_by(4).zip(jump) {
            memory.store_u32(address, word).unwrap();
        }
        assert_eq!(run(&jump, &memory), Err(Error::Unsupported(jump[0])));
        assert_eq!(run(&jump[..3], &memory), Err(Error::Unsupported(jump[0])));
        assert_eq!(run(&[0, 0], &memory), Err(Error::Unsupported(0)));
        let fault = Fault { address: 0x1000, read_only: false };
        assert_eq!(run(&jump, &PageTable::default()), Err(Error::Fault(fault)));
    }
}

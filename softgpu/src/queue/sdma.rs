//! The copy engine (SDMA 4), for the packets that ROCr writes.
//!
//! Its indices count bytes, and no packet crosses the end of the ring. Counts are stored less one.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::{Halt, Queue, SILENT};
use crate::counters::pm4::address;
use crate::driver::ticks;
use crate::memory::{Fault, PageTable};

// The opcode, with the sub-opcode above it.
const NOP: u32 = 0;
const COPY_LINEAR: u32 = 1;
const COPY_RECTANGLE: u32 = 1 | 4 << 8;
const FENCE: u32 = 5;
const TRAP: u32 = 6;
const POLL: u32 = 8;
const ATOMIC: u32 = 10;
const FILL: u32 = 11;
const TIMESTAMP: u32 = 13 | 2 << 8;

const POLL_MEMORY_UNTIL_EQUAL: u32 = 0xb;
const ATOMIC_ADD_64: u32 = 47;

pub fn run(queue: &Arc<Queue>) -> Result<Infallible, Halt> {
    let (memory, layout) = (&queue.agent.memory, &queue.layout);
    let mut index = 0;
    loop {
        queue.wait(move |queue| {
            let written = queue.doorbell.load(Acquire);
            Ok(written != SILENT && written > index)
        })?;
        index += 4 * execute(queue, layout.ring_base_address + index % u64::from(layout.ring_size))?;
        memory.store_u64(layout.read_pointer_address, index)?;
    }
}

fn words<const N: usize>(memory: &PageTable, packet: u64) -> Result<[u32; N], Fault> {
    let mut words = [0; N];
    memory.load_words(packet, &mut words).map(|()| words)
}

/// Returns the packet's length in words.
fn execute(queue: &Arc<Queue>, packet: u64) -> Result<u64, Halt> {
    let memory = &queue.agent.memory;
    let header = memory.load_u32(packet)?;
    Ok(match header & 0xffff {
        NOP => 1 + bits(header, 16, 14),
        COPY_LINEAR => {
            let [_, count, _, from_low, from_high, to_low, to_high] = words(memory, packet)?;
            memory.copy(address(to_low, to_high), address(from_low, from_high), bits(count, 0, 30) + 1)?;
            7
        }
        COPY_RECTANGLE => {
            copy_rectangle(memory, words(memory, packet)?)?;
            13
        }
        FILL => {
            let [_, low, high, value, count] = words(memory, packet)?;
            for word in 0..=bits(count, 0, 22) / 4 {
                memory.store_u32(address(low, high) + 4 * word, value)?;
            }
            5
        }
        FENCE => {
            let [_, low, high, value] = words(memory, packet)?;
            memory.store_u32(address(low, high), value)?;
            4
        }
        TRAP => {
            let [_, event] = words(memory, packet)?;
            queue.driver.events.interrupt(event);
            2
        }
        POLL if header >> 28 == POLL_MEMORY_UNTIL_EQUAL => {
            let [_, low, high, value, mask] = words(memory, packet)?;
            queue.wait(move |queue| Ok(queue.agent.memory.load_u32(address(low, high))? & mask == value))?;
            6
        }
        // With no condition, it flushes the host data path, which has no cache here.
        POLL if header >> 28 == 0 => 6,
        ATOMIC if header >> 25 == ATOMIC_ADD_64 => {
            let [_, low, high, value_low, value_high] = words(memory, packet)?;
            memory.with_u64(address(low, high), true, |word| word.fetch_add(address(value_low, value_high), AcqRel))?;
            queue.driver.queues.watcher.poll();
            8
        }
        TIMESTAMP => {
            let [_, low, high] = words(memory, packet)?;
            memory.store_u64(address(low, high), ticks())?;
            3
        }
        _ => return Err(Halt::bad_packet(format_args!("the SDMA packet {header:#010x} is not supported"))),
    })
}

fn bits(word: u32, first: u32, count: u32) -> u64 {
    u64::from(word >> first) & ((1 << count) - 1)
}

/// Offsets, pitches and the width count elements of a size that the header gives.
fn copy_rectangle(memory: &PageTable, packet: [u32; 13]) -> Result<(), Fault> {
    let element = 1 << (packet[0] >> 29);
    let row = |side: &[u32], y: u64, z: u64| {
        let (pitch, slice) = (bits(side[3], 13, 19) + 1, bits(side[4], 0, 28) + 1);
        let (x, y, z) = (bits(side[2], 0, 14), y + bits(side[2], 16, 14), z + bits(side[3], 0, 11));
        address(side[0], side[1]) + (x + y * pitch + z * slice) * element
    };
    let width = (bits(packet[11], 0, 14) + 1) * element;
    for z in 0..=bits(packet[12], 0, 11) {
        for y in 0..=bits(packet[11], 16, 14) {
            memory.copy(row(&packet[6..11], y, z), row(&packet[1..6], y, z), width)?;
        }
    }
    Ok(())
}

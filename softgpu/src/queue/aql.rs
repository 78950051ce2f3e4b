//! The packet processor of a compute queue.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::mem::{offset_of, transmute};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rangereplay_softgpu_isa::{self as isa, Interpreter, Span};

use super::{Halt, Queue, SILENT};
use crate::abi::hsa::{self, amd_queue_t, amd_signal_t};
use crate::abi::kfd;
use crate::counters::{Work, pm4};
use crate::driver::{LDS_APERTURE, SCRATCH_APERTURE, ticks};
use crate::memory::{Buffer, Fault, to_usize};

const PACKET_BYTES: u64 = 64;
const FORMAT_PM4: u32 = 1;
const FORMAT_BARRIER_VALUE: u32 = 2;
/// The bit of `amd_queue_t::queue_properties` that asks for timestamps.
const PROFILING: u32 = 1 << 3;
const SIGNAL_VALUE: u64 = offset_of!(amd_signal_t, __bindgen_anon_1) as u64;

type Packet = [u32; 16];

struct Processor<'a> {
    queue: &'a Arc<Queue>,
    /// The address of the `amd_queue_t`.
    descriptor: u64,
    interpreter: Interpreter,
    code_epoch: u64,
    /// Whether this queue has asked for its waves to be counted.
    counted: bool,
}

pub fn run(queue: &Arc<Queue>) -> Result<Infallible, Halt> {
    let (memory, layout) = (&queue.agent.memory, &queue.layout);
    let mut processor = Processor {
        queue,
        descriptor: layout.read_pointer_address.wrapping_sub(offset_of!(amd_queue_t, read_dispatch_id) as u64),
        interpreter: Interpreter::default(),
        code_epoch: 0,
        counted: false,
    };
    let (mut index, mut announced, mut last_ring) = (0, 0, SILENT);
    loop {
        while index >= announced {
            queue.wait(move |queue| Ok(queue.doorbell.load(Acquire) != last_ring))?;
            // Producers may ring out of order and hide each other's values from a poll, so any
            // ring announces all that has been reserved.
            last_ring = queue.doorbell.load(Acquire);
            announced = memory.load_u64(layout.write_pointer_address)?;
        }
        let slot = layout.ring_base_address + index * PACKET_BYTES % u64::from(layout.ring_size);
        queue.wait(move |queue| Ok(queue.agent.memory.load_u32(slot)? & 0xff != hsa::HSA_PACKET_TYPE_INVALID))?;
        let mut packet = Packet::default();
        memory.load_words(slot, &mut packet)?;
        let start = ticks();
        processor.execute(packet, slot, index)?;
        index += 1;
        memory.store_u32(slot, hsa::HSA_PACKET_TYPE_INVALID)?;
        memory.store_u64(layout.read_pointer_address, index)?;
        processor.complete(pm4::address(packet[14], packet[15]), start)?;
    }
}

impl Processor<'_> {
    fn execute(&mut self, packet: Packet, slot: u64, index: u64) -> Result<(), Halt> {
        match (packet[0] & 0xff, packet[0] >> 16 & 0xff) {
            (hsa::HSA_PACKET_TYPE_KERNEL_DISPATCH, _) => {
                // SAFETY: any bits are a valid packet.
                self.dispatch(&unsafe { transmute::<Packet, hsa::hsa_kernel_dispatch_packet_t>(packet) }, slot, index)
            }
            (kind @ (hsa::HSA_PACKET_TYPE_BARRIER_AND | hsa::HSA_PACKET_TYPE_BARRIER_OR), _) => {
                // SAFETY: any bits are a valid packet, and both barriers have this layout.
                let barrier = unsafe { transmute::<Packet, hsa::hsa_barrier_and_packet_t>(packet) };
                let signals = barrier.dep_signal.map(|signal| signal.handle);
                if kind == hsa::HSA_PACKET_TYPE_BARRIER_OR {
                    return self.wait_for_any(signals);
                }
                signals.into_iter().try_for_each(|signal| self.wait_for_any([signal]))
            }
            (hsa::HSA_PACKET_TYPE_VENDOR_SPECIFIC, FORMAT_BARRIER_VALUE) => {
                // SAFETY: any bits are a valid packet.
                self.wait_for_value(unsafe { transmute::<Packet, hsa::hsa_amd_barrier_value_packet_t>(packet) })
            }
            (hsa::HSA_PACKET_TYPE_VENDOR_SPECIFIC, FORMAT_PM4) => self.run_pm4(&packet[1..5]),
            _ => Err(Halt::bad_packet(format_args!("the AQL packet {:#010x} is not supported", packet[0]))),
        }
    }

    /// Waits until one of the signals is 0. Null handles do not count.
    fn wait_for_any<const N: usize>(&self, signals: [u64; N]) -> Result<(), Halt> {
        if signals == [0; N] {
            return Ok(());
        }
        self.queue.wait(move |queue| {
            let mut signals = signals.iter().filter(|&&signal| signal != 0);
            signals.try_fold(false, |done, signal| Ok(done || queue.agent.memory.load_u64(signal + SIGNAL_VALUE)? == 0))
        })
    }

    fn wait_for_value(&self, barrier: hsa::hsa_amd_barrier_value_packet_t) -> Result<(), Halt> {
        let holds = match barrier.cond {
            _ if barrier.signal.handle == 0 => return Ok(()),
            hsa::HSA_SIGNAL_CONDITION_EQ => i64::eq,
            hsa::HSA_SIGNAL_CONDITION_NE => i64::ne,
            hsa::HSA_SIGNAL_CONDITION_LT => i64::lt,
            hsa::HSA_SIGNAL_CONDITION_GTE => i64::ge,
            other => return Err(Halt::bad_packet(format_args!("a barrier has the unknown condition {other}"))),
        };
        self.queue.wait(move |queue| {
            let value = queue.agent.memory.load_u64(barrier.signal.handle + SIGNAL_VALUE)?.cast_signed();
            Ok(holds(&(value & barrier.mask), &barrier.value))
        })
    }

    fn run_pm4(&mut self, commands: &[u32]) -> Result<(), Halt> {
        let agent = self.queue.agent;
        match pm4::execute(commands, &agent.memory, &mut agent.monitor.lock().unwrap()) {
            Ok(effects) => {
                agent.code_epoch.fetch_add(effects.invalidated_code.into(), Release);
                self.counted = effects.counted.unwrap_or(self.counted);
                Ok(())
            }
            Err(pm4::Error::Fault(fault)) => Err(fault.into()),
            Err(error) => Err(Halt::bad_packet(error)),
        }
    }

    fn dispatch(&mut self, packet: &hsa::hsa_kernel_dispatch_packet_t, slot: u64, index: u64) -> Result<(), Halt> {
        let agent = self.queue.agent;
        let code_epoch = agent.code_epoch.load(Acquire);
        if std::mem::replace(&mut self.code_epoch, code_epoch) != code_epoch {
            self.interpreter.invalidate_code();
        }
        let dispatch = isa::Dispatch {
            kernel_object: packet.kernel_object,
            kernarg_address: packet.kernarg_address as u64,
            grid_size: [packet.grid_size_x, packet.grid_size_y, packet.grid_size_z],
            workgroup_size: [packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z],
            private_segment_size: packet.private_segment_size,
            group_segment_size: packet.group_segment_size,
            packet_address: slot,
            queue_address: self.descriptor,
            id: index,
            lds_aperture: LDS_APERTURE,
            scratch_aperture: SCRATCH_APERTURE,
            compute_units: agent.shape.compute_units,
        };
        let counting = self.counted && agent.monitor.lock().unwrap().is_running();
        let mut by_unit = vec![Work::default(); if counting { dispatch.compute_units as usize } else { 0 }];
        let device = Device { queue: self.queue, in_use: RefCell::default() };
        self.interpreter
            .run(&dispatch, &device, &self.queue.stop, &mut |workgroup, statistics| {
                if counting {
                    by_unit[to_usize(workgroup % u64::from(dispatch.compute_units))].add_workgroup(statistics);
                }
            })
            .map_err(|error| self.halt_for(error))?;
        if counting {
            agent.monitor.lock().unwrap().count_dispatch(&by_unit);
        }
        Ok(())
    }

    fn halt_for(&self, error: isa::Error) -> Halt {
        let code = match error {
            isa::Error::Stopped => return Halt::Destroyed,
            isa::Error::PageFault { address, write } => {
                let mapping = self.queue.agent.memory.translate(address);
                let read_only = write && mapping.is_some_and(|(span, _)| !span.writable);
                return Fault { address, read_only }.into();
            }
            isa::Error::Trap { .. } => kfd::EC_QUEUE_WAVE_ABORT,
            isa::Error::InvalidDispatch(_) => kfd::EC_QUEUE_PACKET_DISPATCH_DIM_INVALID,
            _ => kfd::EC_QUEUE_WAVE_ILLEGAL_INSTRUCTION,
        };
        Halt::Exception { code, message: error.to_string() }
    }

    fn complete(&self, signal: u64, start: u64) -> Result<(), Fault> {
        if signal == 0 {
            return Ok(());
        }
        let (memory, driver) = (&self.queue.agent.memory, self.queue.driver);
        let field = |offset: usize| signal + offset as u64;
        if memory.load_u32(self.descriptor + offset_of!(amd_queue_t, queue_properties) as u64)? & PROFILING != 0 {
            memory.store_u64(field(offset_of!(amd_signal_t, start_ts)), start)?;
            memory.store_u64(field(offset_of!(amd_signal_t, end_ts)), ticks().max(start + 1))?;
        }
        // Once its value has changed, the signal may be freed.
        let mailbox = memory.load_u64(field(offset_of!(amd_signal_t, event_mailbox_ptr)))?;
        let event = memory.load_u32(field(offset_of!(amd_signal_t, event_id)))?;
        memory.with_u64(signal + SIGNAL_VALUE, true, |value| value.fetch_sub(1, AcqRel))?;
        if mailbox != 0 {
            driver.events.interrupt(event);
        }
        driver.queues.watcher.poll();
        Ok(())
    }
}

/// The agent as one dispatch sees it.
struct Device<'a> {
    queue: &'a Queue,
    /// Keeps what the kernel touches alive, should the program free it early.
    in_use: RefCell<HashMap<*const Buffer, Arc<Buffer>>>,
}

// SAFETY: a span is whole pages of a buffer, which `in_use` holds until the dispatch ends. Pages
// borrowed from the program are the program's to keep while its kernel runs.
unsafe impl isa::Device for Device<'_> {
    fn translate(&self, address: u64) -> Option<Span> {
        let (span, buffer) = self.queue.agent.memory.translate(address)?;
        self.in_use.borrow_mut().insert(Arc::as_ptr(&buffer), buffer);
        Some(span)
    }

    fn interrupt(&self, payload: u32) {
        self.queue.driver.events.interrupt(payload);
        self.queue.driver.queues.watcher.poll();
    }

    fn clock(&self) -> u64 {
        ticks()
    }
}

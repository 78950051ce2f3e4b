//! Says what each of the program's packets does, and passes it on while holding a ticket.

use super::Queue;
use crate::hip::{self, Blit};
use crate::hsa::abi::*;
use crate::hsa::api;
use crate::hsa::code::{LoadedKernel, Role};
use crate::hsa::copy::Route;
use crate::hsa::library::Caller;
use crate::hsa::packet::{Contents, Packet};
use crate::hsa::replay::{Attachment, Native};
use crate::hsa::runtime::Runtime;
use crate::hsa::signal;
use rangereplay_engine::address::Address;
use rangereplay_engine::operation::{Launch, Request, Work};
use rangereplay_engine::reason::{Cause, Reason};
use std::sync::atomic::Ordering::Relaxed;

const CALL: &str = "a kernel dispatch";

pub fn packet(runtime: &Runtime, queue: &Queue, packet: Packet, pass_on: &dyn Fn()) {
    let node = queue.node;
    let (completion, once) = match packet.contents() {
        Contents::Dispatch(packet) => return Dispatch::new(runtime, queue, packet).submit(pass_on),
        Contents::Barrier(packet) => {
            (packet.completion_signal, runtime.promises.outside_wait(node.id, &packet.dep_signal))
        }
        // HIP waits for earlier work with "less than 1", and for a stream's value in other ways.
        Contents::BarrierValue(packet) if packet.signal.handle == 0 || packet.cond == HSA_SIGNAL_CONDITION_LT => {
            (packet.completion_signal, runtime.promises.outside_wait(node.id, &[packet.signal]))
        }
        Contents::BarrierValue(packet) => {
            (packet.completion_signal, Some(hip::reason(Cause::StreamMemoryOperation, "a wait for a value")))
        }
        Contents::Marker => return pass_on(),
        Contents::Unknown => (hsa_signal_t::default(), Some(Reason::new(Cause::UnknownCall, "a vendor's packet"))),
    };
    // HIP holds a stream for a host function with a signal that the host counts down once more.
    let calls_back = signal::value(completion) > 1 && !hip::is_own_callback();
    let once = once.or_else(|| calls_back.then(|| hip::reason(Cause::HostCallback, "a host function")));
    runtime.promises.packet(completion, node.id);
    node.agent.fence();
    let _ticket = once.map(|reason| node.agent.run_once(reason));
    pass_on();
}

pub fn is_programs_kernel(runtime: &Runtime, packet: Packet) -> bool {
    matches!(packet.contents(), Contents::Dispatch(packet) if !runtime.kernels.is_blit(packet.kernel_object))
}

struct Dispatch<'a> {
    runtime: &'a Runtime,
    queue: &'a Queue,
    packet: hsa_kernel_dispatch_packet_t,
    kernel: std::sync::Arc<LoadedKernel>,
}

impl<'a> Dispatch<'a> {
    fn new(runtime: &'a Runtime, queue: &'a Queue, packet: hsa_kernel_dispatch_packet_t) -> Self {
        Self { runtime, queue, packet, kernel: runtime.kernels.find(packet.kernel_object) }
    }

    fn submit(&self, pass_on: &dyn Fn()) {
        let (runtime, node) = (self.runtime, self.queue.node);
        runtime.promises.packet(self.packet.completion_signal, node.id);
        if let Some(blit) = self.kernel.blit {
            self.submit_blit(blit, pass_on);
        } else {
            runtime.ledger.ask_hip(runtime.engine);
            if self.queue.maker == Caller::Program {
                runtime.ledger.expose_to_host(
                    runtime.engine,
                    "kernel arguments",
                    Address(self.packet.kernarg_address as u64),
                );
            }
            self.record(Request::Launch, pass_on);
        }
        // The host or another queue can wait for this signal with no barrier that we would see.
        if self.packet.completion_signal.handle != 0 {
            node.agent.fence();
        }
    }

    /// One of HIP's own kernels, which stands for something else that the program asked for.
    fn submit_blit(&self, blit: Blit, pass_on: &dyn Fn()) {
        let (runtime, node) = (self.runtime, self.queue.node);
        let (block, arguments) = (self.arguments(), &self.kernel.code.arguments[..]);
        let claim = |address| runtime.ledger.claim(runtime.engine, address, None);
        let reason = match blit {
            Blit::Copy => match hip::decode_copy(arguments, block)
                .map(|copy| Route::of_copy(runtime, copy, Some(node.id)))
            {
                Some(Some(Route::Within(_, Request::Copy(_)))) => return self.record(Request::RuntimeLaunch, pass_on),
                Some(Some(route)) => {
                    let pass_on = || {
                        pass_on();
                        true
                    };
                    return route.submit(runtime, "a copy", self.queue.id, pass_on);
                }
                _ => Reason::new(Cause::UnknownCall, &self.kernel.code.symbol),
            },
            Blit::Fill => {
                let targets = arguments.iter().filter(|argument| argument.role == Role::Pointer);
                targets.filter_map(|argument| argument.word(block)).map(Address).for_each(claim);
                return self.record(Request::RuntimeLaunch, pass_on);
            }
            Blit::HeapSetup => {
                // Kernels that never allocate can still be handed blocks of the heap.
                arguments.iter().take(2).filter_map(|argument| argument.word(block)).map(Address).for_each(claim);
                Reason::new(Cause::DeviceHeap, "")
            }
            Blit::WaveSyncSetup => {
                self.queue.uses_wave_sync.store(true, Relaxed);
                wave_sync()
            }
            Blit::StreamOperation => hip::reason(Cause::StreamMemoryOperation, &self.kernel.code.symbol),
            Blit::Other => Reason::new(Cause::UnknownCall, &self.kernel.code.symbol),
        };
        let _ticket = node.agent.run_once(reason);
        pass_on();
    }

    fn record(&self, request: fn(Launch) -> Request, pass_on: &dyn Fn()) {
        let ticket = self.queue.node.agent.submit(CALL, || {
            let launch = self.launch();
            let once = self.obstacle(&launch.arguments).map(Request::Once);
            once.into_iter().chain([request(launch)]).map(|request| Work { queue: self.queue.id, request }).collect()
        });
        pass_on();
        ticket.commit();
    }

    fn arguments(&self) -> &[u8] {
        let bytes = self.kernel.code.resources.argument_bytes as usize;
        // SAFETY: the host has just written them there, and must keep them until the kernel ends.
        unsafe { api::array(self.packet.kernarg_address.cast(), bytes) }
    }

    fn launch(&self) -> Launch {
        let packet = &self.packet;
        let arguments = self.kernel.copy_arguments(self.arguments());
        let mut native = Native { kernel_object: packet.kernel_object, setup: packet.setup, ..Default::default() };
        for argument in &self.kernel.code.arguments {
            let Some(pointer) = argument.word(&arguments).filter(|&word| word != 0) else { continue };
            let attach = |bytes| Attachment {
                pointer: argument.offset,
                // SAFETY: HIP has just written that much there, beside the arguments.
                bytes: unsafe { api::array(pointer as *const u8, bytes) }.to_vec(),
            };
            match argument.role {
                Role::QueuePointer => native.queue_pointer = Some(argument.offset),
                Role::GridSync if self.is_cooperative() => native.attachment = Some(attach(hip::GRID_SYNC_BYTES)),
                Role::Constant if self.kernel.blit == Some(Blit::Fill) => {
                    native.attachment = Some(attach(hip::PATTERN_BYTES))
                }
                _ => {}
            }
        }
        Launch {
            kernel: self.kernel.for_engine(self.queue.node.agent),
            grid: [packet.grid_size_x, packet.grid_size_y, packet.grid_size_z].map(u64::from),
            workgroup: [packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z].map(u32::from),
            shared_bytes: packet.group_segment_size,
            scratch_bytes: packet.private_segment_size,
            arguments,
            native: native.encode(),
        }
    }

    fn is_cooperative(&self) -> bool {
        self.queue.maker == Caller::Hip && self.queue.front.fields().type_ == HSA_QUEUE_TYPE_COOPERATIVE
    }

    /// Why this launch runs once, for a reason that the engine cannot see.
    fn obstacle(&self, block: &[u8]) -> Option<Reason> {
        if self.queue.maker == Caller::OpenCl {
            return Some(Reason::new(Cause::UntrackedMemory, "OpenCL's buffers"));
        }
        if self.queue.uses_wave_sync.load(Relaxed) {
            return Some(wave_sync());
        }
        self.kernel.code.arguments.iter().find_map(|argument| {
            let pointer = argument.word(block).filter(|&word| word != 0)?;
            match argument.role {
                // SAFETY: as in `launch`. The block opens with the address of what the grids share.
                Role::GridSync if self.is_cooperative() && unsafe { *(pointer as *const u64) } != 0 => {
                    Some(Reason::new(Cause::Collective, "a cooperative launch on several GPUs"))
                }
                Role::Pointer if self.runtime.pageable_access && !self.runtime.ledger.knows(Address(pointer)) => {
                    Some(Reason::new(Cause::UntrackedMemory, "pageable host memory"))
                }
                _ => None,
            }
        })
    }
}

fn wave_sync() -> Reason {
    Reason::new(Cause::UnknownCall, "a cooperative launch that uses global wave sync")
}

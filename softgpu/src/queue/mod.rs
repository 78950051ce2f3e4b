//! Queues. Each is a thread that runs its packets in order, alongside all other queues.

mod aql;
mod sdma;
#[cfg(test)]
mod tests;
mod thread;
mod watcher;

use std::collections::BTreeMap;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use self::thread::Thread;
use self::watcher::Watcher;
use crate::abi::kfd;
use crate::driver::{Agent, Driver};
use crate::memory::Fault;

const QUEUES_PER_AGENT: u32 = 1024;
pub const DOORBELL_BYTES: u64 = QUEUES_PER_AGENT as u64 * 8;
/// What a doorbell holds until it is first rung.
const SILENT: u64 = u64::MAX;
/// How long a queue polls by itself before it sleeps: about what sleeping and waking cost.
const SPIN: Duration = Duration::from_micros(30);

#[derive(Default)]
pub struct Queues {
    by_id: Mutex<BTreeMap<u32, Running>>,
    pub watcher: Watcher,
}

struct Running {
    queue: Arc<Queue>,
    thread: Option<Thread>,
}

struct Queue {
    driver: &'static Driver,
    agent: &'static Agent,
    /// Where the ring, its two indices and the context save area are.
    layout: kfd::kfd_ioctl_create_queue_args,
    doorbell: &'static AtomicU64,
    stop: AtomicBool,
    paused: AtomicBool,
}

/// Why a queue runs no more packets.
enum Halt {
    Destroyed,
    Fault(Fault),
    Exception { code: kfd::kfd_dbg_trap_exception_code, message: String },
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl Halt {
    fn bad_packet(message: impl ToString) -> Self {
        Self::Exception { code: kfd::EC_QUEUE_PACKET_UNSUPPORTED, message: message.to_string() }
    }
}

impl Queues {
    pub fn create(&self, driver: &'static Driver, request: &mut kfd::kfd_ioctl_create_queue_args) -> io::Result<()> {
        let agent = driver.agent(request.gpu_id)?;
        let run = match request.queue_type {
            _ if request.ring_size < 64 => return Err(Errno::EINVAL.into()),
            kfd::KFD_IOC_QUEUE_TYPE_COMPUTE_AQL => aql::run,
            kfd::KFD_IOC_QUEUE_TYPE_SDMA => sdma::run,
            _ => return Err(Errno::EINVAL.into()),
        };
        driver.queues.watcher.start()?;
        let mut by_id = self.by_id.lock().unwrap();
        let first_id = agent.gpu_id * QUEUES_PER_AGENT;
        let slot = (0..QUEUES_PER_AGENT).find(|slot| !by_id.contains_key(&(first_id + slot))).ok_or(Errno::ENOMEM)?;
        request.queue_id = first_id + slot;
        request.doorbell_offset = agent.doorbells.offset().ok_or(Errno::EINVAL)? + u64::from(slot) * 8;
        // SAFETY: the slot lies in the doorbell page, which lives as long as the agent.
        let doorbell = unsafe { AtomicU64::from_ptr(agent.doorbells.host().cast::<u64>().add(slot as usize)) };
        doorbell.store(SILENT, Release);
        let queue = Arc::new(Queue {
            driver,
            agent,
            layout: *request,
            doorbell,
            stop: AtomicBool::new(false),
            paused: AtomicBool::new(false),
        });
        let own = Arc::clone(&queue);
        let thread = Thread::spawn(c"softgpu-queue", move || {
            let Err(halt) = run(&own);
            own.announce(halt);
        })?;
        by_id.insert(request.queue_id, Running { queue, thread: Some(thread) });
        Ok(())
    }

    pub fn set_paused(&self, id: u32, paused: bool) -> Result<(), Errno> {
        self.by_id.lock().unwrap().get(&id).ok_or(Errno::EINVAL)?.queue.paused.store(paused, Release);
        self.watcher.poll();
        Ok(())
    }

    /// Returns once the queue touches memory no more, even if its kernel would never end.
    pub fn destroy(&self, id: u32) -> Result<(), Errno> {
        // The entry stays until the thread is gone, so that no new queue takes its doorbell.
        let thread = self.by_id.lock().unwrap().get_mut(&id).and_then(|running| {
            running.queue.stop.store(true, Release);
            running.thread.take()
        });
        self.watcher.poll();
        thread.ok_or(Errno::EINVAL)?.join();
        self.by_id.lock().unwrap().remove(&id);
        Ok(())
    }
}

impl Queue {
    /// Waits until `ready`, which may be called from other threads.
    fn wait(
        self: &Arc<Self>,
        ready: impl Fn(&Self) -> Result<bool, Fault> + Copy + Send + 'static,
    ) -> Result<(), Halt> {
        let check = move |queue: &Self| match queue.stop.load(Acquire) {
            true => Err(Halt::Destroyed),
            false => Ok(!queue.paused.load(Acquire) && ready(queue)?),
        };
        let mut spinning_since = None;
        while !check(self)? {
            if spinning_since.get_or_insert_with(Instant::now).elapsed() < SPIN {
                std::hint::spin_loop();
            } else {
                let queue = Arc::clone(self);
                self.driver.queues.watcher.sleep(move || !matches!(check(&queue), Ok(false)));
            }
        }
        Ok(())
    }

    /// Tells the runtime why the queue halted, in the way that the kernel driver does.
    fn announce(&self, halt: Halt) {
        match halt {
            Halt::Destroyed => {}
            Halt::Fault(Fault { address, read_only }) => {
                let failure = kfd::kfd_memory_exception_failure {
                    NotPresent: (!read_only).into(),
                    ReadOnly: read_only.into(),
                    ..Default::default()
                };
                let fault = kfd::kfd_hsa_memory_exception_data {
                    failure,
                    va: address,
                    gpu_id: self.agent.gpu_id,
                    ErrorType: 0,
                };
                if !self.driver.events.raise_fault(fault) {
                    crate::report(format_args!("memory access fault at {address:#x}"));
                    std::process::abort();
                }
            }
            Halt::Exception { code, message } => {
                crate::report(message);
                if self.raise_exception(code).is_err() {
                    std::process::abort();
                }
            }
        }
    }

    /// The runtime leaves a signal and an event for this in the context save area. Copy queues
    /// have none.
    fn raise_exception(&self, code: u32) -> Result<(), Fault> {
        use kfd::kfd_context_save_area_header as Header;
        let (memory, header) = (&self.agent.memory, self.layout.ctx_save_restore_address);
        let reason = memory.load_u64(header + offset_of!(Header, err_payload_addr) as u64)?;
        let event = memory.load_u32(header + offset_of!(Header, err_event_id) as u64)?;
        memory.store_u64(reason, 1 << (code - 1))?;
        self.driver.events.interrupt(event);
        Ok(())
    }
}

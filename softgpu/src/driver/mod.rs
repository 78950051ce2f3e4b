//! The kernel driver's state for one process.

mod allocations;
mod events;
mod ioctl;

use std::collections::HashMap;
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::time::{ClockId, clock_gettime};

use self::allocations::Allocations;
use self::events::Events;
use crate::config::Config;
use crate::counters::Monitor;
use crate::memory::{Budget, Buffer, Label, PageTable, Pool};
use crate::queue::{DOORBELL_BYTES, Queues};
use crate::shape::Shape;
use crate::topology::FIRST_GPU_ID;

pub const LDS_APERTURE: u64 = 1 << 48;
pub const SCRATCH_APERTURE: u64 = 2 << 48;
/// The GPU clock runs at 100 MHz.
pub const NANOSECONDS_PER_TICK: u64 = 10;

/// Never freed: the runtime's threads call in until the process is gone.
static DRIVER: AtomicPtr<Driver> = AtomicPtr::new(ptr::null_mut());

pub struct Driver {
    process: u32,
    pub config: Config,
    pub agents: Vec<Agent>,
    pub pool: Pool,
    /// The pool's device and inode.
    identity: (u64, u64),
    pub events: Events,
    pub queues: Queues,
    allocations: Mutex<Allocations>,
    /// The agent behind each descriptor of a render node.
    render_nodes: Mutex<HashMap<RawFd, usize>>,
}

pub struct Agent {
    pub gpu_id: u32,
    pub shape: Shape,
    pub memory: PageTable,
    pub vram: Budget,
    pub monitor: Mutex<Monitor>,
    pub doorbells: Arc<Buffer>,
    /// Rises whenever the instruction cache is invalidated.
    pub code_epoch: AtomicU64,
    /// The descriptor that libdrm keeps for the device. The runtime closes it only after a fork.
    pub render_node: OwnedFd,
}

impl Driver {
    /// This process's driver, once `/dev/kfd` has been opened. As on hardware, a forked child
    /// starts without one.
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or a leaked box.
        let driver = unsafe { DRIVER.load(Acquire).as_ref() }?;
        (driver.process == std::process::id()).then_some(driver)
    }

    pub fn start() -> io::Result<&'static Self> {
        let seen = DRIVER.load(Acquire);
        if Self::current().is_none() {
            let config = Config::from_environment().map_err(io::Error::other)?;
            let driver = Box::into_raw(Box::new(Self::new(config)?));
            if DRIVER.compare_exchange(seen, driver, AcqRel, Acquire).is_err() {
                // SAFETY: another thread was first, so this box was never shared.
                drop(unsafe { Box::from_raw(driver) });
            }
        }
        Self::current().ok_or(Errno::ENODEV.into())
    }

    pub fn new(config: Config) -> io::Result<Self> {
        let pool = Pool::new()?;
        let agent = |(gpu_id, &shape)| {
            Ok(Agent {
                gpu_id,
                shape,
                memory: PageTable::default(),
                vram: Budget::new(config.memory),
                monitor: Mutex::new(Monitor::new(shape)),
                doorbells: pool.allocate(Label { size: DOORBELL_BYTES, gpu_id, flags: 0 }, None)?,
                code_epoch: AtomicU64::new(0),
                render_node: pool.file().try_clone()?.into(),
            })
        };
        let metadata = pool.file().metadata()?;
        Ok(Self {
            process: std::process::id(),
            agents: (FIRST_GPU_ID..).zip(&config.agents).map(agent).collect::<io::Result<_>>()?,
            config,
            identity: (metadata.dev(), metadata.ino()),
            pool,
            events: Events::default(),
            queues: Queues::default(),
            allocations: Mutex::default(),
            render_nodes: Mutex::default(),
        })
    }

    pub fn agent(&self, gpu_id: u32) -> Result<&Agent, Errno> {
        let index = gpu_id.wrapping_sub(FIRST_GPU_ID);
        self.agents.get(index as usize).ok_or(Errno::EINVAL)
    }

    /// A new descriptor of `/dev/kfd`.
    pub fn open(&self) -> io::Result<RawFd> {
        Ok(self.pool.file().try_clone()?.into_raw_fd())
    }

    pub fn open_render_node(&self, agent: usize) -> io::Result<RawFd> {
        self.agents.get(agent).ok_or(Errno::ENOENT)?;
        let descriptor = self.open()?;
        self.render_nodes.lock().unwrap().insert(descriptor, agent);
        Ok(descriptor)
    }

    pub fn agent_of_render_node(&self, descriptor: RawFd) -> Option<&Agent> {
        let agent = *self.render_nodes.lock().unwrap().get(&descriptor)?;
        Some(&self.agents[agent])
    }

    pub fn owns(&self, descriptor: RawFd) -> bool {
        // SAFETY: all zeros is a valid `stat`, and `fstat` accepts any descriptor.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            libc::fstat(descriptor, &raw mut status) == 0 && (status.st_dev, status.st_ino) == self.identity
        }
    }
}

/// The system clock that the runtime relates GPU timestamps to.
pub fn nanoseconds() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock");
    now.tv_sec().unsigned_abs() * 1_000_000_000 + now.tv_nsec().unsigned_abs()
}

pub fn ticks() -> u64 {
    nanoseconds() / NANOSECONDS_PER_TICK
}

#[cfg(test)]
impl Driver {
    /// Two agents of 16 MiB, apart from the process's own driver.
    pub fn for_test(bar: &str) -> &'static Self {
        Box::leak(Box::new(Self::new(Config::parse("8,4", "16777216", bar).unwrap()).unwrap()))
    }
}

//! One CUDA device as the engine's [`Gpu`].

use super::abi::*;
use super::calls::capture::Captures;
use super::counters::{self, Session};
use super::libraries::{call, query, text};
use super::workspace::Workspace;
use crate::{guard, host_memory};
use parking_lot::Mutex;
use rangereplay_engine::address::Address;
use rangereplay_engine::clock::Interval;
use rangereplay_engine::counting::{Counter, CounterError, CounterRequest, Plan};
use rangereplay_engine::gpu::{AgentInfo, Gpu, GpuError, GpuResult, OwnKernel, Pinned};
use rangereplay_engine::operation::{Launch, Operation};
use rangereplay_engine::settings::Settings;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

/// Plans and pinned buffers keep a clone.
#[derive(Clone)]
pub struct CudaGpu(Arc<State>);

pub struct State {
    pub ordinal: CUdevice,
    /// Whether kernels can follow pointers into ordinary host memory.
    pub reaches_pageable_memory: bool,
    pub captures: Captures,
    pub session: Mutex<Option<Session>>,
    /// With no program to make a context, it makes its own when it first needs one.
    standalone: bool,
    info: AgentInfo,
    wait_limit: Duration,
    contexts: Mutex<Vec<usize>>,
    workspace: Mutex<Option<Workspace>>,
    unused: Mutex<Vec<Unused>>,
}

enum Unused {
    Device(u64),
    Host(usize),
}

impl Deref for CudaGpu {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

/// Runs our own driver calls in `context`, unseen by the hooks. The relaxed capture mode keeps them
/// from invalidating a stream capture that the program has under way.
pub fn in_context<T>(context: CUcontext, ours: impl FnOnce() -> GpuResult<T>) -> GpuResult<T> {
    struct Restore(CUstreamCaptureMode);
    impl Drop for Restore {
        fn drop(&mut self) {
            let _ = call!(cuThreadExchangeStreamCaptureMode(&raw mut self.0));
            let _ = query!(cuCtxPopCurrent_v2(_));
        }
    }
    guard::inside(|| {
        call!(cuCtxPushCurrent_v2(context))?;
        let mut restore = Restore(CU_STREAM_CAPTURE_MODE_RELAXED);
        call!(cuThreadExchangeStreamCaptureMode(&raw mut restore.0))?;
        ours()
    })
}

impl CudaGpu {
    pub fn of_program(ordinal: CUdevice, wait_limit: Duration) -> GpuResult<Self> {
        Self::new(ordinal, wait_limit, false)
    }

    pub fn standalone(ordinal: CUdevice) -> GpuResult<Self> {
        Self::new(ordinal, Settings::default().wait_limit, true)
    }

    fn new(ordinal: CUdevice, wait_limit: Duration, standalone: bool) -> GpuResult<Self> {
        // An attribute that this driver lacks is 0, which the analysis reads as unknown.
        let attribute = |name| query!(cuDeviceGetAttribute(_, name, ordinal)).map_or(0, i32::unsigned_abs);
        let mut name = [0; 256];
        call!(cuDeviceGetName(name.as_mut_ptr(), 255, ordinal))?;
        let uuid: CUuuid = query!(cuDeviceGetUuid_v2(_, ordinal))?;
        let (major, minor) =
            (CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        let wave_size = attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
        let properties = [
            ("Workgroup_Max_Size", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
            ("Cu_Count", CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            ("Wave_Front_Size", CU_DEVICE_ATTRIBUTE_WARP_SIZE),
            ("Domain", CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
        ];
        let info = AgentInfo {
            id: ordinal.unsigned_abs(),
            vendor: "NVIDIA".into(),
            architecture: format!("sm_{}{}", attribute(major), attribute(minor)),
            // SAFETY: the driver was given one byte less than the zeroed buffer has.
            product: unsafe { text(name.as_ptr()) },
            uuid: uuid.bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
            simulated: false,
            compute_units: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            wave_size,
            max_waves_per_unit: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / wave_size.max(1),
            clock_mhz: attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000,
            memory_bytes: query!(cuDeviceTotalMem_v2(_, ordinal)).map(|bytes: usize| bytes as u64)?,
            memory_clock_mhz: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1000,
            memory_bus_bits: attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
            cache_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE).into(),
            properties: properties.map(|(column, name)| (column.into(), attribute(name).into())).into(),
        };
        Ok(Self(Arc::new(State {
            ordinal,
            reaches_pageable_memory: attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) != 0,
            captures: Captures::default(),
            session: Mutex::new(None),
            standalone,
            info,
            wait_limit,
            contexts: Mutex::default(),
            workspace: Mutex::new(None),
            unused: Mutex::default(),
        })))
    }

    pub fn set_contexts(&self, contexts: Vec<usize>) {
        *self.contexts.lock() = contexts;
    }

    pub fn context_count(&self) -> usize {
        self.contexts.lock().len()
    }

    pub fn has_context(&self) -> bool {
        self.context_count() > 0
    }

    pub fn context(&self) -> GpuResult<CUcontext> {
        let first = self.contexts.lock().first().copied();
        match first {
            Some(context) => Ok(context as CUcontext),
            None if self.standalone => {
                let context: CUcontext = guard::inside(|| query!(cuDevicePrimaryCtxRetain(_, self.ordinal)))?;
                self.set_contexts(vec![context as usize]);
                Ok(context)
            }
            None => Err(GpuError::Failed("the GPU has no context".into())),
        }
    }

    pub fn is_capturing(&self) -> bool {
        self.captures.any()
    }

    pub fn enter<T>(&self, ours: impl FnOnce() -> GpuResult<T>) -> GpuResult<T> {
        in_context(self.context()?, ours)
    }

    pub fn with_workspace<T>(&self, ours: impl FnOnce(&mut Workspace) -> GpuResult<T>) -> GpuResult<T> {
        self.enter(|| match &mut *self.workspace.lock() {
            Some(workspace) => ours(workspace),
            none => ours(none.insert(Workspace::new()?)),
        })
    }

    /// Frees what we hold in the context, which may be about to go.
    pub fn vacate(&self) {
        self.release_counters();
        self.dispose(self.workspace.lock().take());
        // Their addresses may soon be the program's.
        self.unused.lock().clear();
    }

    /// Drops something whose handles need the context.
    pub fn dispose<T>(&self, value: T) {
        let _ = self.enter(|| {
            drop(value);
            Ok(())
        });
    }

    /// Freeing waits for the whole GPU with no limit, so while that might not end, it is put off.
    fn free_when_idle(&self, buffer: Unused) {
        let mut unused = self.unused.lock();
        let limit = if unused.is_empty() { self.wait_limit } else { Duration::ZERO };
        unused.push(buffer);
        if self.drain(limit).is_ok() {
            let free = |buffer| match buffer {
                Unused::Device(address) => call!(cuMemFree_v2(address)),
                Unused::Host(address) => call!(cuMemFreeHost(address as *mut _)),
            };
            let _ = self.enter(|| unused.drain(..).try_for_each(free));
        }
    }
}

impl Gpu for CudaGpu {
    fn info(&self) -> &AgentInfo {
        &self.info
    }

    fn free_memory(&self) -> GpuResult<u64> {
        let mut total = 0;
        self.enter(|| query!(cuMemGetInfo_v2(_, &raw mut total))).map(|free: usize| free as u64)
    }

    fn allocate(&self, bytes: u64) -> GpuResult<Address> {
        self.enter(|| query!(cuMemAlloc_v2(_, rangereplay_engine::address::index(bytes)))).map(Address)
    }

    fn release(&self, address: Address) {
        self.free_when_idle(Unused::Device(address.0));
    }

    fn pin(&self, bytes: usize) -> GpuResult<Box<dyn Pinned>> {
        let start: *mut std::ffi::c_void =
            self.enter(|| query!(cuMemHostAlloc(_, bytes, CU_MEMHOSTALLOC_DEVICEMAP)))?;
        // SAFETY: the driver has just given us this many bytes.
        unsafe { start.write_bytes(0, bytes) };
        Ok(Box::new(HostBuffer { gpu: self.clone(), start: start as usize, bytes }))
    }

    fn read_host(&self, from: Address, into: &mut [u8]) -> GpuResult<()> {
        host_memory::read_host(from, into)
    }

    fn launch(&self, kernel: OwnKernel, workgroups: u32, arguments: [u64; 4], limit: Duration) -> GpuResult<()> {
        self.with_workspace(|workspace| workspace.run_own(kernel, workgroups, arguments, limit))
    }

    fn drain(&self, limit: Duration) -> GpuResult<()> {
        let Ok(context) = self.context() else { return Ok(()) };
        in_context(context, || self.captures.work_in_flight(context)?.iter().try_for_each(|event| event.wait(limit)))
    }

    fn run(&self, operations: &[Operation], limit: Duration) -> GpuResult<Vec<Interval>> {
        self.with_workspace(|workspace| workspace.run_timed(operations, limit))
    }

    /// A CUDA kernel cannot be stopped without losing the program's context.
    fn recover(&self, limit: Duration) -> GpuResult<()> {
        self.with_workspace(|workspace| workspace.wait_for_replay(limit))
    }

    fn portable(&self, launch: &Launch) -> GpuResult<Vec<u8>> {
        self.enter(|| super::loader::portable(launch))
    }

    fn counters(&self, _: &CounterRequest) -> Result<Vec<Counter>, CounterError> {
        guard::inside(|| counters::list(self))
    }

    fn plan(&self, request: &CounterRequest) -> Result<Arc<dyn Plan>, CounterError> {
        guard::inside(|| counters::plan(self, request))
    }

    fn keeps_counters(&self) -> bool {
        self.session.lock().is_some()
    }

    fn release_counters(&self) {
        if self.keeps_counters() && !self.is_capturing() && self.drain(self.wait_limit).is_ok() {
            self.dispose(self.session.lock().take());
        }
    }
}

/// With unified addressing, the GPU sees pinned memory at its host address.
struct HostBuffer {
    gpu: CudaGpu,
    start: usize,
    bytes: usize,
}

impl Pinned for HostBuffer {
    fn address(&self) -> Address {
        Address(self.start as u64)
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the buffer is ours and initialised. The engine does not borrow it while a kernel uses it.
        unsafe { std::slice::from_raw_parts_mut(self.start as *mut u8, self.bytes) }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        self.gpu.free_when_idle(Unused::Host(self.start));
    }
}

//! Our own streams, events and kernels in the program's context. All of it needs that context current.

use super::abi::*;
use super::libraries::{call, check, query, status};
use rangereplay_engine::gpu::{GpuError, GpuResult, LANES, OwnKernel};
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

/// Most waits are for a few milliseconds of our own kernels, where a sleep would show.
const SPIN: Duration = Duration::from_millis(30);
const NAP: Duration = Duration::from_micros(100);

/// The driver's own waits have no limit, so we poll.
fn poll(function: &str, limit: Duration, ask: impl Fn() -> CUresult) -> GpuResult<()> {
    let start = Instant::now();
    loop {
        match ask() {
            // A marker takes a moment to pass even through an idle GPU.
            CUDA_ERROR_NOT_READY if start.elapsed() >= limit.max(NAP * 10) => return Err(GpuError::Timeout(limit)),
            CUDA_ERROR_NOT_READY if start.elapsed() >= SPIN => std::thread::sleep(NAP),
            CUDA_ERROR_NOT_READY => std::hint::spin_loop(),
            result => return check(function, result),
        }
    }
}

/// Handles are kept as numbers, because the driver lets any thread use them.
pub struct Event(usize);

impl Event {
    pub fn new(flags: CUevent_flags) -> GpuResult<Self> {
        query!(cuEventCreate(_, flags)).map(|event: CUevent| Self(event as usize))
    }

    /// Not while a stream is being captured, which this would invalidate.
    pub fn after_all_in(context: CUcontext) -> GpuResult<Self> {
        let event = Self::new(CU_EVENT_DISABLE_TIMING)?;
        call!(cuCtxRecordEvent(context, event.handle())).map(|()| event)
    }

    pub fn after(stream: CUstream) -> GpuResult<Self> {
        let event = Self::new(CU_EVENT_DISABLE_TIMING)?;
        event.record(stream).map(|()| event)
    }

    pub fn handle(&self) -> CUevent {
        self.0 as CUevent
    }

    pub fn record(&self, stream: CUstream) -> GpuResult<()> {
        call!(cuEventRecord(self.handle(), stream))
    }

    pub fn wait(&self, limit: Duration) -> GpuResult<()> {
        poll("cuEventQuery", limit, || status!(cuEventQuery(self.handle())))
    }

    pub fn since(&self, earlier: &Self) -> GpuResult<Duration> {
        let milliseconds: f32 = query!(cuEventElapsedTime(_, earlier.handle(), self.handle()))?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        status!(cuEventDestroy_v2(self.handle()));
    }
}

pub struct Stream(usize);

impl Stream {
    pub fn new() -> GpuResult<Self> {
        query!(cuStreamCreate(_, CU_STREAM_NON_BLOCKING)).map(|stream: CUstream| Self(stream as usize))
    }

    pub fn handle(&self) -> CUstream {
        self.0 as CUstream
    }

    pub fn wait(&self, limit: Duration) -> GpuResult<()> {
        poll("cuStreamQuery", limit, || status!(cuStreamQuery(self.handle())))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        status!(cuStreamDestroy_v2(self.handle()));
    }
}

pub struct Workspace {
    /// Made as they are needed: streams share the GPU's few hardware queues.
    pub replay_streams: Vec<Stream>,
    pub timers: Vec<Event>,
    /// The kernels of our own that stood in for copies and memsets in the last timed run.
    pub helper_launches: usize,
    service: Stream,
    module: usize,
    /// In the order of [`OwnKernel::ALL`].
    kernels: Vec<usize>,
    mover: usize,
}

impl Workspace {
    pub fn new() -> GpuResult<Self> {
        let (service, replay_streams) = (Stream::new()?, vec![Stream::new()?]);
        let module: CUmodule = query!(cuModuleLoadData(_, KERNELS_PTX.as_ptr().cast()))?;
        // Loading a kernel can wait for the GPU, so all are loaded now and none beside a stuck pass.
        let load =
            |name: &CStr| query!(cuModuleGetFunction(_, module, name.as_ptr())).map(|found: CUfunction| found as usize);
        let kernels = OwnKernel::ALL.iter().map(|kernel| load(&CString::new(kernel.symbol()).unwrap_or_default()));
        Ok(Self {
            replay_streams,
            timers: Vec::new(),
            helper_launches: 0,
            service,
            module: module as usize,
            kernels: kernels.collect::<GpuResult<_>>()?,
            mover: load(c"rangereplay_move")?,
        })
    }

    pub fn run_own(&self, kernel: OwnKernel, workgroups: u32, arguments: [u64; 4], limit: Duration) -> GpuResult<()> {
        launch_own(self.kernels[kernel as usize], workgroups, arguments, &self.service)?;
        self.service.wait(limit)
    }

    /// Copies `bytes` from `from`, or with no source repeats `pattern`.
    pub fn submit_move(&self, stream: &Stream, to: u64, from: Option<u64>, bytes: u64, pattern: u32) -> GpuResult<()> {
        let workgroups = u32::try_from(bytes.div_ceil(1 << 16)).unwrap_or(u32::MAX);
        launch_own(self.mover, workgroups, [to, from.unwrap_or(0), bytes, pattern.into()], stream)
    }

    pub fn wait_for_replay(&self, limit: Duration) -> GpuResult<()> {
        self.replay_streams.iter().try_for_each(|stream| stream.wait(limit))
    }
}

fn launch_own(function: usize, workgroups: u32, mut arguments: [u64; 4], stream: &Stream) -> GpuResult<()> {
    let config = CUlaunchConfig {
        gridDimX: workgroups,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: LANES,
        blockDimY: 1,
        blockDimZ: 1,
        hStream: stream.handle(),
        ..Default::default()
    };
    let mut pointers = arguments.each_mut().map(|argument| std::ptr::from_mut(argument).cast::<c_void>());
    call!(cuLaunchKernelEx(&raw const config, function as CUfunction, pointers.as_mut_ptr(), null_mut()))
}

impl Drop for Workspace {
    fn drop(&mut self) {
        status!(cuModuleUnload(self.module as CUmodule));
    }
}

//! Submits recorded operations again, on our own streams.

use super::abi::*;
use super::calls::launches;
use super::libraries::{call, check, status};
use super::workspace::{Event, Stream, Workspace};
use rangereplay_engine::address::{Address, index};
use rangereplay_engine::clock::{self, Interval, nanoseconds};
use rangereplay_engine::gpu::{GpuError, GpuResult};
use rangereplay_engine::operation::{Action, Copy, Extent, Fill, Operation, Pitched, QueueId, Upload};
use std::collections::HashMap;
use std::time::Duration;

/// As many as a GPU has hardware queues by default, less one for our own kernels.
const MAX_STREAMS: usize = 7;
/// A launch into a full queue blocks with no limit, so the GPU is let catch up this often.
const BATCH: usize = 200;
/// How long a stuck stream is given to finish after each operation that may have freed it.
const GRACE: Duration = Duration::from_millis(20);

impl Workspace {
    /// Gives each queue of `operations` a stream, by number.
    fn assign_streams(&mut self, operations: &[Operation]) -> GpuResult<HashMap<QueueId, usize>> {
        let mut streams = HashMap::new();
        for operation in operations {
            let next = streams.len() % MAX_STREAMS;
            streams.entry(operation.queue).or_insert(next);
        }
        while self.replay_streams.len() < streams.len().min(MAX_STREAMS) {
            self.replay_streams.push(Stream::new()?);
        }
        Ok(streams)
    }

    /// One at a time, but each queue on a stream of its own. So if a kernel turns out to wait for
    /// a later one, that one can still be run and the pass can end, although it is then of no use.
    pub fn run_timed(&mut self, operations: &[Operation], limit: Duration) -> GpuResult<Vec<Interval>> {
        let streams = self.assign_streams(operations)?;
        let timers = 1 + 2 * operations.iter().filter_map(Operation::selected).count();
        while self.timers.len() < timers {
            self.timers.push(Event::new(CU_EVENT_DEFAULT)?);
        }
        let (origin, pairs) = self.timers[..timers].split_first().expect("one was added");
        origin.record(self.replay_streams[0].handle())?;
        origin.wait(limit)?;
        let start = clock::now();

        let mut unused_pairs = pairs.as_chunks::<2>().0.iter();
        let (mut stuck, mut stuck_row) = (Vec::<usize>::new(), None);
        let (mut previous, mut helper_launches) = (0, 0);
        for (position, operation) in operations.iter().enumerate() {
            let number = streams[&operation.queue];
            if number != previous || must_catch_up(position, operation) {
                if !stuck.contains(&previous) && !finishes(&self.replay_streams[previous], limit)? {
                    stuck.push(previous);
                    let submitted = &pairs.as_chunks::<2>().0[..pairs.len() / 2 - unused_pairs.len()];
                    let finished = || submitted.partition_point(|[_, after]| after.wait(Duration::ZERO).is_ok());
                    stuck_row.get_or_insert_with(finished);
                }
                stuck.retain(|&number| finishes(&self.replay_streams[number], GRACE) == Ok(false));
                if stuck.contains(&number) && must_catch_up(position, operation) {
                    return Err(GpuError::Timeout(limit));
                }
            }
            let stream = &self.replay_streams[number];
            let pair = operation.selected().and_then(|_| unused_pairs.next());
            pair.iter().try_for_each(|[before, _]| before.record(stream.handle()))?;
            let launches = self.submit(operation, stream)?;
            helper_launches += if matches!(operation.action, Action::Dispatch(_)) { 0 } else { launches };
            pair.iter().try_for_each(|[_, after]| after.record(stream.handle()))?;
            previous = number;
        }
        self.helper_launches = helper_launches;
        if let Some(row) = stuck_row {
            return Err(GpuError::Stuck(row));
        }
        self.wait_for_replay(limit)?;
        let time = |event: &Event| event.since(origin).map(|elapsed| start + nanoseconds(elapsed));
        pairs
            .as_chunks()
            .0
            .iter()
            .map(|[before, after]| Ok(Interval { start: time(before)?, end: time(after)? }))
            .collect()
    }

    /// All on one stream. Gives the number of kernels that each operation launched.
    pub fn run_in_turn(&mut self, operations: &[Operation], limit: Duration) -> GpuResult<Vec<usize>> {
        let stream = &self.replay_streams[0];
        let submit = |(position, operation)| {
            if must_catch_up(position, operation) {
                stream.wait(limit)?;
            }
            self.submit(operation, stream)
        };
        let launches = operations.iter().enumerate().map(submit).collect::<GpuResult<_>>()?;
        stream.wait(limit).map(|()| launches)
    }

    /// Queues overlap wherever the program did not order them.
    pub fn run_overlapped(&mut self, operations: &[Operation], limit: Duration) -> GpuResult<()> {
        let streams = self.assign_streams(operations)?;
        let used = &self.replay_streams[..streams.len().min(MAX_STREAMS)];
        for (position, operation) in operations.iter().enumerate() {
            if used.len() > 1 && operation.fenced {
                let ends = used.iter().map(|stream| Event::after(stream.handle())).collect::<GpuResult<Vec<_>>>()?;
                for stream in used {
                    ends.iter().try_for_each(|end| call!(cuStreamWaitEvent(stream.handle(), end.handle(), 0)))?;
                }
            }
            self.submit(operation, &used[streams[&operation.queue]])?;
            // Waiting sooner would leave gaps in the range's time.
            if position % (BATCH * 4) == BATCH * 4 - 1 {
                used[streams[&operation.queue]].wait(limit)?;
            }
        }
        self.wait_for_replay(limit)
    }

    /// Returns the number of kernels launched, since the profiler counts each.
    fn submit(&self, operation: &Operation, stream: &Stream) -> GpuResult<usize> {
        let (function, result) = match &operation.action {
            Action::Dispatch(dispatch) => return launches::again(&dispatch.launch, stream.handle()).map(|()| 1),
            Action::Fill(fill) => ("cuMemsetAsync", submit_fill(fill, stream.handle())),
            Action::Copy(copy) => ("cuMemcpyAsync", submit_copy(copy, CU_MEMORYTYPE_DEVICE, stream.handle())),
            Action::Upload(upload) => {
                ("cuMemcpyAsync", submit_copy(&as_copy(upload), CU_MEMORYTYPE_HOST, stream.handle()))
            }
        };
        if result == CUDA_ERROR_INVALID_VALUE {
            self.submit_by_kernel(&operation.action, stream)
        } else {
            check(function, result).map(|()| 0)
        }
    }

    /// For memory that a graph allocates and frees, which the driver's own calls refuse.
    fn submit_by_kernel(&self, action: &Action, stream: &Stream) -> GpuResult<usize> {
        let copy_rows = |copy: &Copy| {
            let rows = copy.to.rows(copy.extent).zip(copy.from.rows(copy.extent));
            rows.map(|(to, from)| self.submit_move(stream, to.0, Some(from.0), copy.extent.width, 0).map(|()| 1)).sum()
        };
        match action {
            Action::Dispatch(_) => Ok(0),
            Action::Copy(copy) => copy_rows(copy),
            Action::Fill(fill) => {
                let repeat =
                    |value: u32, bits: u32| (0..32).step_by(bits as usize).fold(0, |all, at| all | value << at);
                let pattern = repeat(fill.value, u32::from(fill.value_bytes) * 8);
                fill.to
                    .rows(fill.extent)
                    .map(|to| self.submit_move(stream, to.0, None, fill.extent.width, pattern).map(|()| 1))
                    .sum()
            }
            Action::Upload(upload) => {
                let mut staged = 0;
                call!(cuMemAlloc_v2(&raw mut staged, upload.bytes.len()))?;
                let launches =
                    call!(cuMemcpyAsync(staged, upload.bytes.as_ptr() as u64, upload.bytes.len(), stream.handle()))
                        .and_then(|()| {
                            copy_rows(&Copy {
                                from: Pitched::packed(Address(staged), upload.extent),
                                ..as_copy(upload)
                            })
                        });
                // This waits for the copies.
                call!(cuMemFree_v2(staged)).and(launches)
            }
        }
    }
}

/// A copy from pageable memory blocks, with no limit, until its stream has caught up.
fn must_catch_up(position: usize, operation: &Operation) -> bool {
    position % BATCH == BATCH - 1 || matches!(operation.action, Action::Upload(_))
}

fn finishes(stream: &Stream, limit: Duration) -> GpuResult<bool> {
    match stream.wait(limit) {
        Err(GpuError::Timeout(_)) => Ok(false),
        other => other.map(|()| true),
    }
}

fn as_copy(upload: &Upload) -> Copy {
    let from = Pitched::packed(Address(upload.bytes.as_ptr() as u64), upload.extent);
    Copy { from, to: upload.to, extent: upload.extent }
}

fn submit_fill(fill: &Fill, stream: CUstream) -> CUresult {
    let (to, count) = (fill.to.start.0, index(fill.extent.width / u64::from(fill.value_bytes)));
    let (pitch, height) = (index(fill.to.row), index(fill.extent.height));
    let [byte, second, ..] = fill.value.to_le_bytes();
    let half = u16::from_le_bytes([byte, second]);
    match (fill.value_bytes, height) {
        (1, 1) => status!(cuMemsetD8Async(to, byte, count, stream)),
        (2, 1) => status!(cuMemsetD16Async(to, half, count, stream)),
        (_, 1) => status!(cuMemsetD32Async(to, fill.value, count, stream)),
        (1, _) => status!(cuMemsetD2D8Async(to, pitch, byte, count, height, stream)),
        (2, _) => status!(cuMemsetD2D16Async(to, pitch, half, count, height, stream)),
        _ => status!(cuMemsetD2D32Async(to, pitch, fill.value, count, height, stream)),
    }
}

fn submit_copy(copy: &Copy, source: CUmemorytype, stream: CUstream) -> CUresult {
    let Copy { from, to, extent } = *copy;
    if extent == Extent::linear(extent.width) {
        return status!(cuMemcpyAsync(to.start.0, from.start.0, index(extent.width), stream));
    }
    let rows_in_slice = |side: Pitched| index((side.slice / side.row.max(1)).max(extent.height));
    let description = CUDA_MEMCPY3D {
        srcMemoryType: source,
        srcHost: from.start.0 as *const _,
        srcDevice: from.start.0,
        srcPitch: index(from.row),
        srcHeight: rows_in_slice(from),
        dstMemoryType: CU_MEMORYTYPE_DEVICE,
        dstDevice: to.start.0,
        dstPitch: index(to.row),
        dstHeight: rows_in_slice(to),
        WidthInBytes: index(extent.width),
        Height: index(extent.height),
        Depth: index(extent.depth),
        ..Default::default()
    };
    status!(cuMemcpy3DAsync_v2(&raw const description, stream))
}

//! Collects a plan over one segment, a group at a time.

use super::metrics::Configuration;
use super::{CudaPlan, Group, finish_before_cupti, profiler};
use crate::cuda::abi::cupti::*;
use crate::cuda::workspace::Workspace;
use memmap2::{Advice, MmapMut};
use rangereplay_engine::address::index;
use rangereplay_engine::counting::{Collection, CountedPass, Readings};
use rangereplay_engine::gpu::{Gpu, GpuError, GpuResult};
use rangereplay_engine::operation::{Action, Operation};
use rangereplay_engine::settings::Per;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The fewest ranges that a session has room for, and the most that one pass counts. A larger
/// segment, such as a large graph, is counted a slice at a time.
const MIN_CAPACITY: usize = 32;
const MAX_CAPACITY: usize = 1024;
/// A generous figure for the device memory that a session takes for each range.
const RANGE_BYTES: u64 = 3 << 19;
/// How long busy counters are waited for, unless the last wait was in vain.
const BUSY_LIMIT: Duration = Duration::from_secs(3);

/// The profiler, enabled on a context.
///
/// Its first pass fixes its configuration, its kind of range and its capacity: CUPTI accepts others
/// later, and silently goes on with the first. That pass also takes 140 ms longer, so a session is
/// kept for as long as it fits.
pub struct Session {
    object: usize,
    configuration: Arc<Configuration>,
    per: Per,
    capacity: usize,
}

impl Session {
    fn handle(&self) -> *mut CUpti_RangeProfiler_Object {
        self.object as *mut _
    }

    fn start(&self) -> Result<(), String> {
        profiler!(cuptiRangeProfilerStart(
            CUpti_RangeProfiler_Start_Params { pRangeProfilerObject: self.handle() }..=pRangeProfilerObject
        ))
        .map(drop)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = profiler!(cuptiRangeProfilerDisable(
            CUpti_RangeProfiler_Disable_Params { pRangeProfilerObject: self.handle() }..=pRangeProfilerObject
        ));
    }
}

pub struct Collecting<'a> {
    plan: &'a CudaPlan,
    operations: &'a [Operation],
    per: Per,
    /// The group in progress. Its session is of no further use unless all its passes are run.
    current: Option<(Session, MmapMut)>,
    /// The runs of operations that are counted one after another, each in passes of its own.
    slices: Vec<Range<usize>>,
    slices_done: usize,
    /// The rows so far of each group.
    rows: Vec<Vec<Vec<f64>>>,
}

fn is_dispatch(operation: &Operation) -> bool {
    matches!(operation.action, Action::Dispatch(_))
}

/// Cuts `operations` into runs of at most `most` dispatches.
fn slices(operations: &[Operation], most: usize) -> Vec<Range<usize>> {
    let dispatches = (0..operations.len()).filter(|&position| is_dispatch(&operations[position]));
    let cuts: Vec<_> = [0].into_iter().chain(dispatches.step_by(most).skip(1)).chain([operations.len()]).collect();
    cuts.array_windows().map(|&[start, end]| start..end).collect()
}

impl<'a> Collecting<'a> {
    pub(super) fn new(plan: &'a CudaPlan, operations: &'a [Operation], per: Per) -> GpuResult<Self> {
        let kept = plan.gpu.session.lock().as_ref().map_or(0, |session| session.capacity.saturating_sub(1));
        let most = match operations.iter().filter(|operation| is_dispatch(operation)).count() {
            all if per == Per::Range || all <= kept => all.max(1),
            _ => (kept + index(plan.gpu.free_memory()? / RANGE_BYTES)).clamp(MIN_CAPACITY / 2, MAX_CAPACITY),
        };
        let (slices, rows) = (slices(operations, most), vec![Vec::new(); plan.groups.len()]);
        Ok(Self { plan, operations, per, current: None, slices, slices_done: 0, rows })
    }

    /// An upper bound on the ranges of one pass, with one to spare so that a surplus would show.
    fn most_ranges(&self, slice: &[Operation], workspace: &Workspace) -> usize {
        let dispatches = slice.iter().filter(|operation| is_dispatch(operation)).count();
        if self.per == Per::Range { 1 } else { dispatches + workspace.helper_launches + 1 }
    }

    fn open_session(&self, configuration: &Arc<Configuration>, ranges: usize) -> Result<Session, String> {
        let fits = |kept: &Session| {
            Arc::ptr_eq(&kept.configuration, configuration) && kept.per == self.per && kept.capacity >= ranges
        };
        let kept = self.plan.gpu.session.lock().take();
        if let Some(kept) = kept.filter(fits) {
            return Ok(kept);
        }
        let context = self.plan.gpu.context().map_err(|error| error.to_string())?;
        let enabled = profiler!(cuptiRangeProfilerEnable(
            CUpti_RangeProfiler_Enable_Params { ctx: context }..=pRangeProfilerObject
        ))?;
        let capacity = if self.per == Per::Range { 1 } else { (ranges + ranges / 16).max(MIN_CAPACITY) };
        Ok(Session {
            object: enabled.pRangeProfilerObject as usize,
            configuration: configuration.clone(),
            per: self.per,
            capacity,
        })
    }

    /// Starts a group's first pass. A process that has just died keeps the counters a moment longer.
    fn start_group(&self, configuration: &Arc<Configuration>, ranges: usize) -> Result<(Session, MmapMut), String> {
        let began = Instant::now();
        loop {
            let started = self.set_up(configuration, ranges).and_then(|group| group.0.start().map(|()| group));
            let busy = started.as_ref().is_err_and(|error| error.contains("HARDWARE_BUSY"));
            if !busy || self.plan.found_busy.load(Relaxed) || began.elapsed() > BUSY_LIMIT {
                self.plan.found_busy.store(busy, Relaxed);
                return started;
            }
            std::thread::sleep(BUSY_LIMIT / 30);
        }
    }

    fn set_up(&self, configuration: &Arc<Configuration>, ranges: usize) -> Result<(Session, MmapMut), String> {
        let session = self.open_session(configuration, ranges)?;
        let mut names = configuration.name_pointers();
        let sized = profiler!(cuptiRangeProfilerGetCounterDataSize(
            CUpti_RangeProfiler_GetCounterDataSize_Params {
                pRangeProfilerObject: session.handle(),
                pMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
                maxNumOfRanges: ranges,
                maxNumRangeTreeNodes: ranges.try_into().unwrap_or(u32::MAX),
            }..=counterDataSize
        ))?;
        // Up to a megabyte for each range, so running out must be an error and not an abort.
        let mut data =
            MmapMut::map_anon(sized.counterDataSize).map_err(|error| format!("no memory for counters: {error}"))?;
        let _ = data.advise(Advice::HugePage);
        profiler!(cuptiRangeProfilerCounterDataImageInitialize(
            CUpti_RangeProfiler_CounterDataImage_Initialize_Params {
                pRangeProfilerObject: session.handle(),
                counterDataSize: data.len(),
                pCounterData: data.as_mut_ptr(),
            }..=pCounterData
        ))?;
        profiler!(cuptiRangeProfilerSetConfig(
            CUpti_RangeProfiler_SetConfig_Params {
                pRangeProfilerObject: session.handle(),
                configSize: configuration.image.len(),
                pConfig: configuration.image.as_ptr(),
                counterDataImageSize: data.len(),
                pCounterDataImage: data.as_mut_ptr(),
                range: if self.per == Per::Range { CUPTI_UserRange } else { CUPTI_AutoRange },
                replayMode: CUPTI_UserReplay,
                maxRangesPerPass: session.capacity,
                numNestingLevels: 1,
                minNestingLevel: 1,
                targetNestingLevel: 1,
            }..=targetNestingLevel
        ))?;
        Ok((session, data))
    }

    /// Runs the operations, and gives the profiler's range for each row and the number of ranges.
    fn submit(
        &self,
        session: &Session,
        slice: &[Operation],
        workspace: &mut Workspace,
        limit: Duration,
    ) -> GpuResult<(Vec<usize>, usize)> {
        if self.per == Per::Dispatch {
            let (mut rows, mut ranges) = (Vec::new(), 0);
            for (operation, launches) in slice.iter().zip(workspace.run_in_turn(slice, limit)?) {
                rows.extend(operation.selected().map(|_| ranges));
                ranges += launches;
            }
            return Ok((rows, ranges));
        }
        profiler!(cuptiRangeProfilerPushRange(
            CUpti_RangeProfiler_PushRange_Params {
                pRangeProfilerObject: session.handle(),
                pRangeName: c"range".as_ptr(),
            }..=pRangeName
        ))
        .map_err(GpuError::Counters)?;
        workspace.run_overlapped(slice, limit)?;
        profiler!(cuptiRangeProfilerPopRange(
            CUpti_RangeProfiler_PopRange_Params { pRangeProfilerObject: session.handle() }..=pRangeProfilerObject
        ))
        .map_err(GpuError::Counters)?;
        Ok((vec![0], 1))
    }

    fn run_pass(&mut self, workspace: &mut Workspace, limit: Duration) -> GpuResult<()> {
        let (group, counted) =
            (self.slices_done / self.slices.len(), self.slices[self.slices_done % self.slices.len()].clone());
        let (configuration, slice) = (&self.plan.groups[group].configuration, &self.operations[counted.clone()]);
        workspace.run_in_turn(&self.operations[..counted.start], limit)?;
        match &self.current {
            Some((session, _)) => session.start(),
            None => self
                .start_group(configuration, self.most_ranges(slice, workspace))
                .map(|begun| self.current = Some(begun)),
        }
        .map_err(GpuError::Counters)?;
        let (session, data) = self.current.as_ref().expect("set above");
        let submitted = self.submit(session, slice, workspace, limit);
        // Stopping waits for the GPU with no limit. A stuck pass is stopped when the session is dropped.
        if let Err(timeout @ GpuError::Timeout(_)) = submitted {
            return Err(timeout);
        }
        let stopped = profiler!(cuptiRangeProfilerStop(
            CUpti_RangeProfiler_Stop_Params { pRangeProfilerObject: session.handle() }..=isAllPassSubmitted
        ));
        let (rows, ranges) = submitted?;
        if stopped.map_err(GpuError::Counters)?.isAllPassSubmitted != 0 {
            self.rows[group].extend(decode(session, data, &rows, ranges).map_err(GpuError::Counters)?);
            self.slices_done += 1;
            *self.plan.gpu.session.lock() = self.current.take().map(|(session, _)| session);
        }
        workspace.run_in_turn(&self.operations[counted.end..], limit).map(drop)
    }
}

fn decode(session: &Session, data: &[u8], rows: &[usize], ranges: usize) -> Result<Vec<Vec<f64>>, String> {
    let decoded = profiler!(cuptiRangeProfilerDecodeData(
        CUpti_RangeProfiler_DecodeData_Params { pRangeProfilerObject: session.handle() }..=numOfRangeDropped
    ))?;
    let found = profiler!(cuptiRangeProfilerGetCounterDataInfo(
        CUpti_RangeProfiler_GetCounterDataInfo_Params {
            pCounterDataImage: data.as_ptr(),
            counterDataImageSize: data.len(),
        }..=numTotalRanges
    ))?;
    // Ranges can go missing with none reported as dropped, and rows would then be another kernel's.
    if decoded.numOfRangeDropped != 0 || found.numTotalRanges != ranges {
        return Err(format!("CUPTI gave {} results for {ranges} kernels", found.numTotalRanges));
    }
    rows.iter().map(|&range| session.configuration.evaluate(data, range)).collect()
}

impl Collection for Collecting<'_> {
    fn pass(&mut self, limit: Duration) -> GpuResult<CountedPass> {
        self.plan.gpu.with_workspace(|workspace| self.run_pass(workspace, limit))?;
        Ok(CountedPass { times: Vec::new(), last: self.slices_done == self.slices.len() * self.rows.len() })
    }

    fn finish(self: Box<Self>) -> GpuResult<Readings> {
        self.plan.first_finish.call_once(finish_before_cupti);
        let groups = || self.plan.groups.iter().zip(&self.rows);
        let row = |row: usize| groups().flat_map(move |(group, rows): (&Group, _)| &rows[row][..group.columns]);
        let nanoseconds =
            |value: f64| Duration::try_from_secs_f64(value / 1e9).map_or(0, rangereplay_engine::clock::nanoseconds);
        Ok(Readings {
            values: (0..self.rows.first().map_or(0, Vec::len)).flat_map(row).copied().collect(),
            durations: groups().find_map(|(group, rows)| {
                group.duration.map(|at| rows.iter().map(|row| nanoseconds(row[at])).collect())
            }),
        })
    }
}

impl Drop for Collecting<'_> {
    fn drop(&mut self) {
        if let Some(unfinished) = self.current.take() {
            self.plan.gpu.dispose(unfinished);
        }
    }
}

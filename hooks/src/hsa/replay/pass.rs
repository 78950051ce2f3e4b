//! One execution of a segment's operations.

use super::batch::Batch;
use super::kernels::OwnKernels;
use super::native::Native;
use super::transfer::{self, Group, Piece};
use crate::hsa::abi::*;
use crate::hsa::api::{self, call, checked};
use crate::hsa::counted::{Bracket, RawPacket};
use crate::hsa::packet::{NO_SIGNAL, Packet, Scope};
use crate::hsa::signal;
use crate::hsa::wait::Deadline;
use rangereplay_engine::clock::{self, Interval};
use rangereplay_engine::gpu::{GpuError, GpuResult};
use rangereplay_engine::operation::{Action, Dispatch, Operation, QueueId};

/// As many hardware queues as HIP gives its streams. One barrier can wait for them all.
const MOST_LANES: usize = 4;

/// No counters: the rows are only timed.
pub struct Uncounted;

impl Bracket for Uncounted {
    fn slots(&self) -> usize {
        usize::MAX
    }

    fn before(&self, _: usize) -> &[RawPacket] {
        &[]
    }

    fn after(&self, _: usize) -> &[RawPacket] {
        &[]
    }

    fn collect(&mut self, _: usize) -> GpuResult<()> {
        Ok(())
    }
}

pub struct Pass<'a> {
    agent: hsa_agent_t,
    batch: &'a mut Batch,
    kernels: &'a OwnKernels,
    deadline: Deadline,
    /// The timed packets of this batch.
    timed: Vec<hsa_signal_t>,
    /// Those of earlier batches, in the runtime's ticks.
    ticks: Vec<hsa_amd_profiling_dispatch_time_t>,
}

impl<'a> Pass<'a> {
    pub fn new(agent: hsa_agent_t, batch: &'a mut Batch, kernels: &'a OwnKernels, deadline: Deadline) -> Self {
        Self { agent, batch, kernels, deadline, timed: Vec::new(), ticks: Vec::new() }
    }

    /// One operation at a time, with the bracket around each selected dispatch.
    pub fn by_dispatch(mut self, operations: &[Operation], bracket: &mut dyn Bracket) -> GpuResult<Vec<Interval>> {
        let mut slot = 0;
        for operation in operations {
            let Action::Dispatch(dispatch @ Dispatch { selected: Some(_), .. }) = &operation.action else {
                self.submit(0, &operation.action)?;
                continue;
            };
            if slot == bracket.slots() {
                self.collect(bracket, slot)?;
                slot = 0;
            }
            self.dispatch(0, dispatch, Some((bracket.before(slot), bracket.after(slot))))?;
            slot += 1;
        }
        self.collect(bracket, slot)?;
        self.times()
    }

    /// The bracket around everything, with as much overlap between queues as the fences allow.
    pub fn by_range(mut self, operations: &[Operation], bracket: &mut dyn Bracket) -> GpuResult<Vec<Interval>> {
        // Making a queue may run a kernel, which must not be counted.
        let lanes = queues_of(operations).len();
        self.batch.widen(lanes)?;
        // A queue's waves are counted only once it has run a start packet, and a stop does not undo
        // that. The registers are the agent's, so the lanes take turns.
        for lane in 1..lanes {
            self.vendor_packets(lane, bracket.before(0));
            self.vendor_packets(lane, bracket.after(0));
            self.flush()?;
        }
        self.vendor_packets(0, bracket.before(0));
        self.timestamp()?;
        for stretch in operations.chunk_by(|_, next| !next.fenced) {
            self.overlap(stretch)?;
        }
        self.make_room(1 + bracket.after(0).len(), 0)?;
        self.timestamp()?;
        self.vendor_packets(0, bracket.after(0));
        self.collect(bracket, 1)?;
        let times = self.times()?;
        Ok(vec![Interval { start: times[0].end, end: times[1].end }])
    }

    /// Forks from lane 0, and joins it again.
    fn overlap(&mut self, stretch: &[Operation]) -> GpuResult<()> {
        let queues = queues_of(stretch);
        let others = 1..queues.len();
        if !others.is_empty() {
            self.make_room(queues.len(), 0)?;
            let fork = self.batch.signal()?;
            self.batch.push(0, Packet::barrier(&[], fork, Scope::Agent));
            others.clone().for_each(|lane| self.batch.push(lane, Packet::barrier(&[fork], NO_SIGNAL, Scope::Agent)));
        }
        for operation in stretch {
            let lane = queues.iter().position(|&queue| queue == operation.queue).unwrap_or(0);
            self.submit(lane, &operation.action)?;
        }
        if !others.is_empty() {
            self.make_room(queues.len(), 0)?;
            let ends = others.map(|_| self.batch.signal()).collect::<GpuResult<Vec<_>>>()?;
            (1..).zip(&ends).for_each(|(lane, &end)| self.batch.push(lane, Packet::barrier(&[], end, Scope::Agent)));
            self.batch.push(0, Packet::barrier(&ends, NO_SIGNAL, Scope::Agent));
        }
        Ok(())
    }

    fn submit(&mut self, lane: usize, action: &Action) -> GpuResult<()> {
        match action {
            Action::Dispatch(dispatch) => self.dispatch(lane, dispatch, None),
            Action::Copy(copy) => self.transfer(lane, transfer::copy_pieces(*copy)),
            Action::Upload(upload) => self.transfer(lane, transfer::upload_pieces(upload)),
            Action::Fill(fill) => self.transfer(lane, transfer::fill_pieces(*fill, &transfer::fill_pattern(*fill))),
        }
    }

    /// A dispatch that is a row is timed, and has packets before and after it.
    fn dispatch(
        &mut self,
        lane: usize,
        dispatch: &Dispatch,
        row: Option<(&[RawPacket], &[RawPacket])>,
    ) -> GpuResult<()> {
        let native = Native::decode(&dispatch.launch)?;
        let (before, after) = row.unwrap_or_default();
        self.make_room(before.len() + 1 + after.len(), native.footprint(&dispatch.launch))?;
        let signal = if row.is_some() { self.timed_signal()? } else { NO_SIGNAL };
        let packet = native.packet(&dispatch.launch, self.batch, lane, signal);
        self.vendor_packets(lane, before);
        self.batch.push(lane, packet);
        self.vendor_packets(lane, after);
        Ok(())
    }

    fn transfer<'p>(&mut self, lane: usize, mut pieces: impl Iterator<Item = Piece<'p>>) -> GpuResult<()> {
        while let Some(group) = Group::take(&mut pieces) {
            self.make_room(1, group.footprint())?;
            let packet = group.packet(self.kernels, self.batch);
            self.batch.push(lane, packet);
        }
        Ok(())
    }

    fn vendor_packets(&mut self, lane: usize, packets: &[RawPacket]) {
        packets.iter().for_each(|&packet| self.batch.push(lane, Packet::vendor(packet)));
    }

    fn timestamp(&mut self) -> GpuResult<()> {
        let signal = self.timed_signal()?;
        self.batch.push(0, Packet::barrier(&[], signal, Scope::Agent));
        Ok(())
    }

    fn timed_signal(&mut self) -> GpuResult<hsa_signal_t> {
        self.batch.signal().inspect(|&signal| self.timed.push(signal))
    }

    fn make_room(&mut self, packets: usize, footprint: usize) -> GpuResult<()> {
        if !self.batch.has_room(packets, footprint) {
            self.flush()?;
        }
        let too_large = || GpuError::Failed(format!("{footprint} bytes of arguments do not fit the replay queue"));
        self.batch.has_room(packets, footprint).then_some(()).ok_or_else(too_large)
    }

    fn collect(&mut self, bracket: &mut dyn Bracket, slots: usize) -> GpuResult<()> {
        self.flush()?;
        (0..slots).try_for_each(|slot| bracket.collect(slot))
    }

    fn flush(&mut self) -> GpuResult<()> {
        self.batch.run(self.deadline).map_err(|error| {
            let finished = self.timed.iter().take_while(|&&timed| signal::value(timed) <= 0).count();
            if matches!(error, GpuError::Timeout(_)) { GpuError::Stuck(self.ticks.len() + finished) } else { error }
        })?;
        for signal in self.timed.drain(..) {
            let mut ticks = hsa_amd_profiling_dispatch_time_t::default();
            // SAFETY: the signal's packet has ended, on a queue that keeps times.
            unsafe { checked!(amd.hsa_amd_profiling_get_dispatch_time_fn(self.agent, signal, &raw mut ticks)) }?;
            self.ticks.push(ticks);
        }
        Ok(())
    }

    /// The timed packets on the engine's clock.
    fn times(&self) -> GpuResult<Vec<Interval>> {
        // SAFETY: `number` gives room for these attributes.
        let get = |which| api::number(|value| unsafe { call!(core.hsa_system_get_info_fn(which, value)) });
        let hertz = get(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY).filter(|&hertz| hertz > 0);
        let (Some(hertz), Some(ticks_now), now) = (hertz, get(HSA_SYSTEM_INFO_TIMESTAMP), clock::now()) else {
            return Err(GpuError::Failed("the runtime has no clock".into()));
        };
        let convert = |ticks: u64| {
            let ago = (i128::from(ticks_now) - i128::from(ticks)) * 1_000_000_000 / i128::from(hertz);
            u64::try_from(i128::from(now) - ago).unwrap_or(0)
        };
        Ok(self.ticks.iter().map(|ticks| Interval { start: convert(ticks.start), end: convert(ticks.end) }).collect())
    }
}

/// The queue that each lane stands for. Any others share lane 0.
fn queues_of(operations: &[Operation]) -> Vec<QueueId> {
    let mut queues = Vec::new();
    for operation in operations {
        if queues.len() < MOST_LANES && !queues.contains(&operation.queue) {
            queues.push(operation.queue);
        }
    }
    queues
}

//! The exports, with their packets run on an agent's registers.

use rangereplay_softgpu_isa::{Class, Statistics};

use super::*;
use crate::counters::blocks::Id;
use crate::counters::{Monitor, Work, pm4};
use crate::memory::{Buffer, Label, Mapping, PAGE, PageTable, Pool};

const WORKGROUPS: u32 = 1000;

/// An agent whose addresses are the host's, as they are for the profiler's buffers.
struct Bench {
    agent: u64,
    shape: Shape,
    pool: Pool,
    memory: PageTable,
    monitor: Monitor,
    buffers: Vec<Arc<Buffer>>,
}

unsafe extern "C" fn allocate(out: *mut *mut c_void, size: u64, _: u32, bench: *mut c_void) -> Status {
    // SAFETY: `Bench::create` passes itself.
    let (bench, out) = unsafe { (&mut *bench.cast::<Bench>(), &mut *out) };
    let length = size.next_multiple_of(PAGE);
    let buffer = bench.pool.allocate(Label { size: length, ..Label::default() }, None).unwrap();
    *out = buffer.host().cast();
    bench.buffers.push(Arc::clone(&buffer));
    bench.memory.map(*out as u64, Mapping { buffer, offset: 0, length, writable: true }).unwrap();
    Status::SUCCESS
}

unsafe extern "C" fn free(address: *mut c_void, bench: *mut c_void) {
    // SAFETY: as in `allocate`.
    unsafe { &mut *bench.cast::<Bench>() }.buffers.retain(|buffer| buffer.host() != address.cast());
}

unsafe extern "C" fn copy(to: *mut c_void, from: *const c_void, size: usize, _: *mut c_void) -> Status {
    // SAFETY: both sides hold `size` bytes.
    unsafe { from.copy_to(to, size) };
    Status::SUCCESS
}

unsafe extern "C" fn on_sample(event: Event, _: u64, value: u64, samples: *mut c_void) -> Status {
    // SAFETY: `Bench::count` passes this vector.
    unsafe { &mut *samples.cast::<Vec<(Event, u64)>>() }.push((event, value));
    Status::SUCCESS
}

unsafe extern "C" fn on_coordinate(
    _: c_int,
    id: c_int,
    extent: u32,
    at: u32,
    _: *const c_char,
    all: *mut c_void,
) -> Status {
    // SAFETY: the test passes this vector.
    unsafe { &mut *all.cast::<Vec<(c_int, u32, u32)>>() }.push((id, at, extent));
    Status::SUCCESS
}

fn event(block: Id, id: u32) -> Event {
    Event { instance: 0, id, accumulation: 0, block: block as u32 }
}

impl Bench {
    fn new(compute_units: u32) -> Self {
        let (shape, mut agent) = (Shape::new(compute_units), 0);
        let (xccs, engines) = (shape.xccs, shape.engines());
        let info = AgentInfo { architecture: c"gfx942".as_ptr(), xccs, engines, compute_units, arrays_per_engine: 1 };
        // SAFETY: the name is a C string.
        assert_eq!(unsafe { aqlprofile_register_agent(&mut agent, Some(&info)) }, Status::SUCCESS);
        let (pool, monitor) = (Pool::new().unwrap(), Monitor::new(shape));
        Self { agent, shape, pool, memory: PageTable::default(), monitor, buffers: Vec::new() }
    }

    /// Each workgroup has 4 waves, 10 vector instructions, 7 reads and 3 writes.
    fn dispatch(&mut self) {
        let mut executed = Statistics { waves: 4, read_requests: 7, write_requests: 3, ..Statistics::default() };
        executed.by_class[Class::FmaF32 as usize] = 10;
        let mut by_unit = vec![Work::default(); self.shape.compute_units as usize];
        for workgroup in 0..WORKGROUPS {
            by_unit[(workgroup % self.shape.compute_units) as usize].add_workgroup(&executed);
        }
        self.monitor.count_dispatch(&by_unit);
    }

    /// The samples of one dispatch, with others before the start and after the read.
    fn count(&mut self, events: &[Event]) -> Result<Vec<(Event, u64)>, Status> {
        let profile = Profile { agent: self.agent, events: events.as_ptr(), count: events.len().try_into().unwrap() };
        let (mut handle, mut packets, mut samples) = (0, Packets::default(), Vec::new());
        let bench = ptr::from_mut(self);
        // SAFETY: the callbacks get what they expect, and the bench outlives the packets.
        unsafe {
            aqlprofile_pmc_create_packets(&mut handle, &mut packets, profile, allocate, free, copy, bench.cast())
                .check()?;
            for packet in [packets.start, packets.read, packets.stop] {
                (*bench).dispatch();
                pm4::execute(&packet.jump, &(*bench).memory, &mut (*bench).monitor).unwrap();
            }
            aqlprofile_pmc_iterate_data(handle, on_sample, (&raw mut samples).cast()).check()?;
        }
        aqlprofile_pmc_delete_packets(handle);
        assert!(self.buffers.is_empty());
        Ok(samples)
    }

    /// The values of every instance of a counter.
    fn values(&mut self, block: Id, id: u32) -> Vec<u64> {
        let count = instances(block_of(&event(block, id)).unwrap(), self.shape);
        let events: Vec<_> = (0..count).map(|instance| Event { instance, ..event(block, id) }).collect();
        self.count(&events).unwrap().into_iter().map(|(_, value)| value).collect()
    }
}

#[test]
fn totals_are_exact_on_every_shape() {
    let per_workgroup = [
        (Id::Sq, 4, 4),
        (Id::Sq, 26, 10),
        (Id::Sq, 33, 10),
        (Id::Sq, 31, 0),
        (Id::Sq, 300, 0),
        (Id::Spi, 49, 1),
        (Id::Tcc, 3, 10),
        (Id::Tcc, 17, 3),
        (Id::Tcc, 19, 7),
        (Id::Tcp, 65, 7),
        (Id::Ta, 13, 10),
        (Id::Td, 1, 10),
    ];
    for mut bench in [1, 4, 8, 41, 304].map(Bench::new) {
        for (block, id, count) in per_workgroup {
            assert_eq!(bench.values(block, id).iter().sum::<u64>(), count * u64::from(WORKGROUPS), "{block:?} {id}");
        }
    }
}

#[test]
fn work_is_spread_over_engines_and_instances() {
    assert_eq!(Bench::new(4).values(Id::Sq, 4), [4000]);
    assert_eq!(Bench::new(8).values(Id::Sq, 4), [2000, 2000]);
    assert_eq!(Bench::new(4).values(Id::Tcp, 66), [750, 750, 750, 750, 0]);
    let waves = Bench::new(304).values(Id::Sq, 4);
    assert_eq!((waves.len(), waves.contains(&0)), (32, false));
}

#[test]
fn a_dispatch_lasts_as_long_as_its_busiest_compute_unit() {
    assert_eq!(Bench::new(8).values(Id::Grbm, 2), [100 + 125 * 20]);
    assert_eq!(Bench::new(304).values(Id::Grbm, 0), [120 + 4 * 20; 8]);
}

#[test]
fn each_block_has_the_hardwares_number_of_counters() {
    use Id::*;
    let mut bench = Bench::new(8);
    for (block, slots) in
        [(Grbm, 2), (Sq, 8), (Tcc, 4), (Tcp, 4), (Ta, 2), (Td, 2), (Tca, 4), (Spi, 6), (Cpc, 2), (Cpf, 2)]
    {
        assert!(bench.count(&vec![event(block, 2); slots]).is_ok());
        assert_eq!(bench.count(&vec![event(block, 2); slots + 1]), Err(Status::ERROR));
    }
    assert_eq!(bench.count(&[]), Err(Status::ERROR));
    assert_eq!(bench.count(&[Event { instance: 16, ..event(Tcc, 3) }]), Err(Status::ERROR));
}

#[test]
fn an_accumulated_level_takes_two_slots_and_gives_one_sample() {
    let (mut bench, level) = (Bench::new(4), Event { accumulation: 2, ..event(Id::Sq, 5) });
    let wave_cycles = bench.values(Id::Sq, 79)[0];
    assert_eq!(bench.count(&[level]), Ok(vec![(level, 4 * wave_cycles)]));
    assert_eq!(bench.count(&[[event(Id::Sq, 4); 7].as_slice(), &[level]].concat()), Err(Status::ERROR));
}

#[test]
fn coordinates_are_xcc_then_instance_then_engine() {
    let mut found: Vec<(c_int, u32, u32)> = Vec::new();
    let (agent, sample) = (Bench::new(304).agent, (2 * 11 + 7) * 4 + 3);
    // SAFETY: the callback gets what it expects.
    unsafe {
        aqlprofile_iterate_event_coord(agent, event(Id::Tcp, 60), sample, on_coordinate, (&raw mut found).cast())
    };
    assert_eq!(found, [(0, 2, 8), (5, 7, 11), (2, 3, 4)]);
}

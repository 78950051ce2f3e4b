//! What aqlprofile says of an agent's blocks, checked against the agent's own shape.

use super::abi::{self, Status};
use super::library::{self, Registered};
use super::packets::Packets;
use crate::hsa::counted::Shape;
use crate::process;
use parking_lot::Mutex;
use rangereplay_engine::counters::{Block, Definition, Event, Resolution, Source};
use rangereplay_engine::counting::{CounterError, Dimension};
use rangereplay_engine::gpu::{GpuError, GpuResult};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

const XCC: &str = "DIMENSION_XCC";
const INSTANCE: &str = "DIMENSION_INSTANCE";
const SHADER_ENGINE: &str = "DIMENSION_SHADER_ENGINE";

/// aqlprofile's name for each dimension, and rocprofv3's. Samples are read in this order.
pub const DIMENSIONS: [(&CStr, &str); 6] = [
    (c"XCD", XCC),
    (c"AID", "DIMENSION_AID"),
    (c"INSTANCE", INSTANCE),
    (c"SE", SHADER_ENGINE),
    (c"SA", "DIMENSION_SHADER_ARRAY"),
    (c"WGP", "DIMENSION_WGP"),
];

/// The block that every die has, and the only one that accumulates.
const SEQUENCER: &str = "SQ";

pub struct Blocks {
    pub agent: Registered,
    by_name: BTreeMap<String, Layout>,
}

struct Layout {
    block: Block,
    id: u32,
    /// Each is an event of its own to aqlprofile.
    instances: u32,
    /// The samples of one instance on one die.
    run: usize,
}

impl Blocks {
    /// The blocks that `definitions` name, as far as the agent has them.
    ///
    /// The last kernels are replayed while the process exits, and two things keep aqlprofile usable
    /// then. It is asked only once, since its answers come from thread-locals, which are destroyed
    /// first. And our exit handler is registered again, to run before the destructors of its globals.
    pub fn of(architecture: &str, shape: Shape, definitions: &[Definition]) -> Result<Arc<Self>, CounterError> {
        type Question = (String, Shape, BTreeSet<String>);
        static KNOWN: Mutex<Vec<(Question, Arc<Blocks>)>> = Mutex::new(Vec::new());

        let names = definitions.iter().filter_map(|definition| match &definition.source {
            Source::Event { block, .. } => Some(block.clone()),
            Source::Expression(_) => None,
        });
        let question = (architecture.to_owned(), shape, names.collect());
        if let Some((_, blocks)) = KNOWN.lock().iter().find(|(asked, _)| *asked == question) {
            return Ok(blocks.clone());
        }
        let blocks = Arc::new(Self::discover(library::register(architecture, shape)?, &question.2)?);
        process::finish_at_exit();
        KNOWN.lock().push((question, blocks.clone()));
        Ok(blocks)
    }

    fn discover(agent: Registered, names: &BTreeSet<String>) -> Result<Self, CounterError> {
        let mut by_name = BTreeMap::new();
        for name in names {
            let Some((id, instances, slots)) = query(agent, name) else { continue };
            let first = abi::Event { block: id, ..abi::Event::default() };
            let (Some(dimensions), Ok(samples @ 1..)) = (dimensions(agent, first), count_samples(agent, first)) else {
                continue;
            };
            if !has_shape(name, &dimensions, agent.shape) {
                return Err(CounterError::Unavailable(format!(
                    "aqlprofile gave block {name} the dimensions of another GPU; \
                     choose GPUs of one shape with ROCR_VISIBLE_DEVICES"
                )));
            }
            let block = Block { slots, accumulates: name == SEQUENCER, dimensions };
            by_name.insert(name.clone(), Layout::new(block, id, instances, samples));
        }
        if by_name.is_empty() {
            return Err(CounterError::Unavailable("aqlprofile knows none of this GPU's blocks: update ROCm".into()));
        }
        Ok(Self { agent, by_name })
    }

    pub fn for_planning(&self) -> BTreeMap<String, Block> {
        self.by_name.iter().map(|(name, layout)| (name.clone(), layout.block.clone())).collect()
    }

    /// `events` as aqlprofile takes them.
    pub fn instances(&self, events: &[Event]) -> Vec<abi::Event> {
        events.iter().flat_map(|event| self.by_name[&event.block].instances_of(event)).collect()
    }

    /// For each sample that `packets` yield, its place in a row of `events`.
    pub fn places(&self, events: &[Event], packets: &Packets) -> GpuResult<Vec<usize>> {
        let mut expected = HashMap::new();
        let mut width = 0;
        for event in events {
            let layout = &self.by_name[&event.block];
            for instance in layout.instances_of(event) {
                expected.insert(instance, layout.places(instance.instance as usize, width));
            }
            width += layout.block.samples();
        }
        let mut places = Vec::new();
        packets.for_each_sample(|event, _| places.push(expected.get_mut(&event).and_then(Iterator::next)))?;
        let places = places.into_iter().collect::<Option<Vec<_>>>().filter(|places| places.len() == width);
        places.ok_or_else(|| GpuError::Failed("aqlprofile's samples do not match the counters' dimensions".into()))
    }
}

impl Layout {
    /// `samples` is how many one instance really yields. Where the dimensions do not add up to
    /// that, the samples are only numbered, rather than given coordinates that may be wrong.
    fn new(mut block: Block, id: u32, instances: u32, samples: u32) -> Self {
        if block.samples() != instances as usize * samples as usize {
            block.dimensions = vec![Dimension { name: INSTANCE.into(), extent: instances * samples }];
        }
        let run = (samples / extent(&block.dimensions, XCC).unwrap_or(1)) as usize;
        Self { block, id, instances, run }
    }

    fn instances_of(&self, event: &Event) -> impl Iterator<Item = abi::Event> + use<> {
        let flags = match event.accumulated {
            None => 0,
            Some(Resolution::Low) => abi::ACCUMULATE_LOW,
            Some(Resolution::High) => abi::ACCUMULATE_HIGH,
        };
        let (number, block) = (event.number, self.id);
        (0..self.instances).map(move |instance| abi::Event { instance, number, flags, block })
    }

    /// Where an instance's samples go, in the order that they come, if the event's begin at `start`.
    fn places(&self, instance: usize, start: usize) -> impl Iterator<Item = usize> + use<> {
        let run = self.run;
        let dies = (start..start + self.block.samples()).step_by(run * self.instances as usize);
        dies.flat_map(move |die| die + instance * run..die + (instance + 1) * run)
    }
}

fn extent(dimensions: &[Dimension], name: &str) -> Option<u32> {
    dimensions.iter().find(|dimension| dimension.name == name).map(|dimension| dimension.extent)
}

fn has_shape(block: &str, dimensions: &[Dimension], shape: Shape) -> bool {
    let dies = extent(dimensions, XCC).or((block == SEQUENCER).then_some(1));
    dies.is_none_or(|dies| dies == shape.xccs)
        && extent(dimensions, SHADER_ENGINE).is_none_or(|engines| engines == shape.shader_engines / shape.xccs)
}

/// A block's id, instances and slots.
fn query(agent: Registered, name: &str) -> Option<(u32, u32, u32)> {
    let name = CString::new(name).ok()?;
    let mut query = abi::BlockQuery { name: name.as_ptr(), id: 0, instances: 0 };
    let ask = |block, attribute, answer: *mut c_void| {
        let event = abi::Event { block, ..abi::Event::default() };
        let profile = abi::Profile { agent: agent.handle, events: &event, event_count: 1 };
        // SAFETY: both calls below pass the type that their attribute takes.
        (unsafe { (agent.functions.get_pmc_info)(&profile, attribute, answer) } == abi::SUCCESS).then_some(())
    };
    ask(0, abi::INFO_BLOCK_ID, ptr::from_mut(&mut query).cast())?;
    let mut slots = 0_u32;
    ask(query.id, abi::INFO_BLOCK_COUNTERS, ptr::from_mut(&mut slots).cast())?;
    (query.instances > 0).then_some((query.id, query.instances, slots))
}

fn dimensions(agent: Registered, event: abi::Event) -> Option<Vec<Dimension>> {
    type Extents = [Option<u32>; DIMENSIONS.len()];
    unsafe extern "C" fn on_dimension(
        _: c_int,
        _: c_int,
        extent: c_int,
        _: c_int,
        name: *const c_char,
        user: *mut c_void,
    ) -> Status {
        // SAFETY: `name` is a C string, and `user` is the `extents` below.
        let (name, extents) = unsafe { (CStr::from_ptr(name), &mut *user.cast::<Extents>()) };
        if let Some(position) = DIMENSIONS.iter().position(|&(known, _)| known == name) {
            extents[position] = extent.try_into().ok();
        }
        abi::SUCCESS
    }
    let mut extents = Extents::default();
    let user = ptr::from_mut(&mut extents).cast();
    // SAFETY: `user` is what `on_dimension` takes it for.
    let status = unsafe { (agent.functions.iterate_event_coord)(agent.handle, event, 0, on_dimension, user) };
    let named = DIMENSIONS.iter().zip(extents);
    let found = named.filter_map(|(&(_, name), extent)| Some(Dimension { name: name.into(), extent: extent? }));
    (status == abi::SUCCESS).then(|| found.collect())
}

/// By making packets that never run, in ordinary memory.
fn count_samples(agent: Registered, event: abi::Event) -> GpuResult<u32> {
    let mut buffers = Vec::new();
    let mut allocator = |bytes: usize| {
        let mut buffer = vec![0_u64; bytes.div_ceil(size_of::<u64>())];
        let start = NonNull::from(buffer.as_mut_slice()).cast();
        buffers.push(buffer);
        Ok(start)
    };
    // SAFETY: `buffers` is dropped after `packets`.
    let packets = unsafe { Packets::new(agent, &[event], &mut allocator) }?;
    let mut samples = 0;
    packets.for_each_sample(|_, _| samples += 1)?;
    Ok(samples)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(extents: &[(&str, u32)]) -> Vec<Dimension> {
        extents.iter().map(|&(name, extent)| Dimension { name: name.into(), extent }).collect()
    }

    #[test]
    fn another_agents_dimensions_are_noticed() {
        let shape = Shape { xccs: 8, shader_engines: 32, compute_units: 304, arrays_per_engine: 1 };
        assert!(has_shape("SQ", &named(&[(XCC, 8), (INSTANCE, 1), (SHADER_ENGINE, 4)]), shape));
        assert!(!has_shape("SQ", &named(&[(INSTANCE, 1), (SHADER_ENGINE, 4)]), shape));
        assert!(!has_shape("TCP", &named(&[(XCC, 8), (INSTANCE, 11), (SHADER_ENGINE, 2)]), shape));
        assert!(!has_shape("TCC", &named(&[(XCC, 4), (INSTANCE, 16)]), shape));
    }

    #[test]
    fn samples_are_laid_out_by_die_then_instance() {
        let dimensions = named(&[(XCC, 2), (INSTANCE, 3), (SHADER_ENGINE, 2)]);
        let block = Block { slots: 4, accumulates: false, dimensions };
        assert_eq!(Layout::new(block.clone(), 0, 3, 4).places(1, 100).collect::<Vec<_>>(), [102, 103, 108, 109]);

        let numbered = Layout::new(block, 0, 3, 5);
        assert_eq!(numbered.block.dimensions, named(&[(INSTANCE, 15)]));
        assert!(numbered.places(1, 100).eq(105..110));
    }
}

//! Hardware counters on AMD GPUs.
//!
//! ROCm's definitions give each name an event or an expression, the engine packs the events into
//! passes, and aqlprofile makes the packets that count them. Everything is worked out for one
//! agent: two agents of one architecture may differ in their dimensions.

mod abi;
mod blocks;
mod builtin;
mod collection;
mod definitions;
mod library;
mod packets;
mod sets;

use super::counted::CountedAgent;
use blocks::Blocks;
use collection::AgentPlan;
use rangereplay_engine::counters::{Catalog, Definition, Hardware, Program};
use rangereplay_engine::counting::{Counter, CounterError, CounterRequest, Plan};
use rangereplay_engine::gpu::AgentInfo;
use std::sync::Arc;

pub fn list(agent: &dyn CountedAgent, request: &CounterRequest) -> Result<Vec<Counter>, CounterError> {
    let extra = extra_definitions(agent.info(), request)?;
    let (catalog, _) = catalog(agent, &extra)?;
    // ROCm's counters are left out if this agent lacks their block. A user's own get a reason.
    extra.iter().try_for_each(|definition| catalog.counter(&definition.name).map(drop))?;
    Ok(catalog.counters())
}

pub fn plan(agent: Arc<dyn CountedAgent>, request: &CounterRequest) -> Result<Arc<dyn Plan>, CounterError> {
    let (catalog, blocks) = catalog(&*agent, &extra_definitions(agent.info(), request)?)?;
    let program = Program::new(&catalog, &sets::groups(request, &catalog)?)?;
    Ok(Arc::new(AgentPlan::new(agent, blocks, program)))
}

fn extra_definitions(info: &AgentInfo, request: &CounterRequest) -> Result<Vec<Definition>, CounterError> {
    let path = request.extra_definitions.as_deref();
    path.map_or(Ok(Vec::new()), |path| Ok(definitions::File::read(path)?.of(&info.architecture)))
}

fn catalog(agent: &dyn CountedAgent, extra: &[Definition]) -> Result<(Catalog, Arc<Blocks>), CounterError> {
    let info = agent.info();
    let mut definitions = definitions::standard(&info.architecture)?;
    definitions.extend_from_slice(extra);
    if definitions.is_empty() {
        return Err(CounterError::Unavailable(format!(
            "no counters are defined for {}: install rocprofiler-sdk, or set {} to the folder of its {}",
            info.architecture,
            definitions::FOLDER_VARIABLE,
            definitions::FILE_NAME
        )));
    }
    let blocks = Blocks::of(&info.architecture, agent.shape(), &definitions)?;
    let hardware = Hardware {
        agent: info.id,
        blocks: blocks.for_planning(),
        constants: info.properties.iter().map(|(name, value)| (name.to_ascii_lowercase(), *value as f64)).collect(),
        dimension_names: blocks::DIMENSIONS.iter().map(|&(_, name)| name.into()).collect(),
    };
    Ok((Catalog::new(definitions, hardware)?, blocks))
}

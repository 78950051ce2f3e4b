//! A copy of a graph's nodes, and the work that launching them amounts to.

use super::copies::{self, Transfer, transfer_3d};
use super::launches::{self, REPLAYED_ATTRIBUTES, Recorded, given};
use crate::cuda::abi::*;
use crate::cuda::devices::{self, Device};
use crate::cuda::libraries::{call, status};
use rangereplay_engine::address::{Address, Span};
use rangereplay_engine::gpu::{GpuError, GpuResult};
use rangereplay_engine::operation::Request;
use rangereplay_engine::reason::{Cause, Reason};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ptr::null_mut;

#[derive(Clone)]
pub enum Effect {
    Kernel(Recorded),
    Fill(CUDA_MEMSET_NODE_PARAMS),
    Copy(Transfer),
    Child(Vec<Node>),
    Allocate(Span),
    Free(Address),
    Once(Reason),
    /// Events and empty nodes only order the others.
    Nothing,
}

#[derive(Clone)]
pub struct Node {
    pub handle: usize,
    pub enabled: bool,
    pub effect: Effect,
}

impl Node {
    pub fn unnamed(effect: Effect) -> Self {
        Self { handle: 0, enabled: true, effect }
    }
}

#[derive(Clone, Default)]
pub struct Executable {
    /// In an order in which they could run.
    pub nodes: Vec<Node>,
    pub allocations: Vec<Span>,
    pub frees: Vec<Address>,
    /// Each top-level node's place, by handle.
    places: HashMap<usize, usize>,
}

pub fn unreplayable(what: impl Into<String>) -> Effect {
    Effect::Once(Reason::new(Cause::GraphNode, what))
}

pub fn copy_graph(device: &Device, graph: CUgraph) -> Vec<Node> {
    let node = |handle: CUgraphNode| {
        let effect = effect_of(device, handle).unwrap_or_else(|error| unreplayable(error.to_string()));
        Node { handle: handle as usize, enabled: true, effect }
    };
    match nodes_in_order(graph) {
        Ok(handles) => handles.into_iter().map(node).collect(),
        Err(error) => vec![Node::unnamed(unreplayable(error.to_string()))],
    }
}

/// Among nodes that are ready, the one made first goes first, as it would have in its stream.
fn nodes_in_order(graph: CUgraph) -> GpuResult<Vec<CUgraphNode>> {
    let mut count = 0;
    call!(cuGraphGetNodes(graph, null_mut(), &raw mut count))?;
    let mut nodes = vec![null_mut(); count];
    if count > 0 {
        call!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &raw mut count))?;
    }
    call!(cuGraphGetEdges_v2(graph, null_mut(), null_mut(), null_mut(), &raw mut count))?;
    let (mut from, mut to, mut data) =
        (vec![null_mut(); count], vec![null_mut(); count], vec![Default::default(); count]);
    if count > 0 {
        call!(cuGraphGetEdges_v2(graph, from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &raw mut count))?;
    }

    let numbers: HashMap<CUgraphNode, usize> = nodes.iter().copied().zip(0..).collect();
    let (mut waits_for, mut followers) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (from, to) in from.iter().zip(&to) {
        waits_for[numbers[to]] += 1;
        followers[numbers[from]].push(numbers[to]);
    }
    let mut ready: BTreeSet<_> = (0..nodes.len()).filter(|&node| waits_for[node] == 0).collect();
    let mut order = Vec::new();
    while let Some(node) = ready.pop_first() {
        order.push(nodes[node]);
        for &follower in &followers[node] {
            waits_for[follower] -= 1;
            ready.extend((waits_for[follower] == 0).then_some(follower));
        }
    }
    Ok(order)
}

/// Calls a function that describes `node` through its second argument.
macro_rules! describe {
    ($function:ident($node:expr)) => {{
        let mut answer = Default::default();
        call!($function($node, &raw mut answer))?;
        answer
    }};
}

fn effect_of(device: &Device, node: CUgraphNode) -> Result<Effect, GpuError> {
    Ok(match describe!(cuGraphNodeGetType(node)) {
        CU_GRAPH_NODE_TYPE_KERNEL => {
            let (attributes, updatable) = kernel_attributes(node);
            let launch = kernel(device, &describe!(cuGraphKernelNodeGetParams_v2(node)), attributes);
            // Its parameters can change with no call that we would see. It is still a dispatch.
            let both =
                |launch| [launch, unreplayable("a kernel node that the GPU can update")].map(Node::unnamed).into();
            if updatable { Effect::Child(both(launch)) } else { launch }
        }
        CU_GRAPH_NODE_TYPE_MEMCPY => copy(&describe!(cuGraphMemcpyNodeGetParams(node))),
        CU_GRAPH_NODE_TYPE_MEMSET => Effect::Fill(describe!(cuGraphMemsetNodeGetParams(node))),
        CU_GRAPH_NODE_TYPE_GRAPH => Effect::Child(copy_graph(device, describe!(cuGraphChildGraphNodeGetGraph(node)))),
        CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
            let allocation: CUDA_MEM_ALLOC_NODE_PARAMS = describe!(cuGraphMemAllocNodeGetParams(node));
            Effect::Allocate(Span::new(allocation.dptr, allocation.bytesize as u64))
        }
        CU_GRAPH_NODE_TYPE_MEM_FREE => Effect::Free(Address(describe!(cuGraphMemFreeNodeGetParams(node)))),
        CU_GRAPH_NODE_TYPE_EMPTY | CU_GRAPH_NODE_TYPE_WAIT_EVENT | CU_GRAPH_NODE_TYPE_EVENT_RECORD => Effect::Nothing,
        CU_GRAPH_NODE_TYPE_HOST => Effect::Once(Reason::new(Cause::HostCallback, "a graph's host node")),
        CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => Effect::Once(Reason::new(Cause::StreamMemoryOperation, "a graph node")),
        CU_GRAPH_NODE_TYPE_CONDITIONAL => unreplayable("a conditional node"),
        other => unreplayable(format!("node type {other}")),
    })
}

/// The attributes to replay, and whether kernels can update the node.
fn kernel_attributes(node: CUgraphNode) -> (Vec<u8>, bool) {
    let if_set = |id| {
        let mut attribute = CUlaunchAttribute { id, ..Default::default() };
        let known = status!(cuGraphKernelNodeGetAttribute(node, id, &raw mut attribute.value)) == CUDA_SUCCESS;
        // SAFETY: the value was zeroed, and each of these attributes begins with an `int` or more.
        // That is 0 where one is not set, or -1 for the carve-out.
        (known && ![0, -1].contains(&unsafe { attribute.value.cooperative })).then_some(attribute)
    };
    let attributes: Vec<_> = REPLAYED_ATTRIBUTES.into_iter().filter_map(if_set).collect();
    (launches::encode(&attributes), if_set(CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE).is_some())
}

pub fn kernel(device: &Device, node: &CUDA_KERNEL_NODE_PARAMS, attributes: Vec<u8>) -> Effect {
    if devices::has_many_contexts() && !node.ctx.is_null() && device.gpu.context() != Ok(node.ctx) {
        return Effect::Once(Reason::new(Cause::PeerMemory, "a graph that spans GPUs"));
    }
    let function = if node.func.is_null() { node.kern.cast() } else { node.func };
    launches::record(device, &given!(node, function, node.kernelParams, node.extra), attributes)
        .map_or_else(Effect::Once, Effect::Kernel)
}

pub fn copy(description: &CUDA_MEMCPY3D) -> Effect {
    Effect::Copy(transfer_3d!(description))
}

fn for_each_effect(nodes: &[Node], visit: &mut impl FnMut(&Effect)) {
    for node in nodes.iter().filter(|node| node.enabled) {
        match &node.effect {
            Effect::Child(nodes) => for_each_effect(nodes, visit),
            effect => visit(effect),
        }
    }
}

impl Executable {
    pub fn new(nodes: Vec<Node>) -> Self {
        let (mut allocations, mut frees) = (Vec::new(), Vec::new());
        for_each_effect(&nodes, &mut |effect| match effect {
            Effect::Allocate(span) => allocations.push(*span),
            Effect::Free(start) => frees.push(*start),
            _ => {}
        });
        let places = nodes.iter().map(|node| node.handle).zip(0..).collect();
        Self { nodes, allocations, frees, places }
    }

    pub fn find(&mut self, handle: usize) -> Option<&mut Node> {
        fn search(nodes: &mut [Node], handle: usize) -> Option<&mut Node> {
            nodes.iter_mut().find_map(|node| match node {
                _ if node.handle == handle => Some(node),
                Node { effect: Effect::Child(nodes), .. } => search(nodes, handle),
                _ => None,
            })
        }
        let first = self.places.get(&handle).copied().unwrap_or(0);
        search(&mut self.nodes[first..], handle)
    }

    /// Makes peers of the GPUs whose memory or kernels it uses.
    pub fn link_gpus(&self, device: &Device) {
        for_each_effect(if devices::has_many_contexts() { &self.nodes } else { &[] }, &mut |effect| match effect {
            Effect::Copy(Some(copy)) => copies::link_owners(device, [copy.from.start, copy.to.start].into_iter()),
            Effect::Fill(fill) => copies::link_owners(device, [Address(fill.dst)].into_iter()),
            Effect::Once(reason) if reason.cause == Cause::PeerMemory => {
                devices::agents().into_iter().for_each(|other| device.engine.link(other, device.agent));
            }
            _ => {}
        });
    }

    pub fn requests(&self, device: &Device) -> Vec<Request> {
        let mut requests = Vec::new();
        for_each_effect(&self.nodes, &mut |effect| match effect {
            Effect::Kernel(recorded) => requests.extend(recorded.clone().requests(device)),
            Effect::Fill(fill) => requests.extend(copies::fill_request(fill)),
            Effect::Copy(transfer) => requests.extend(copies::request(device.engine, *transfer)),
            Effect::Once(reason) => requests.push(Request::Once(reason.clone())),
            _ => {}
        });
        requests
    }

    /// The allocations that are still there when the graph has run. An address can be used twice.
    pub fn survivors(&self) -> Vec<Span> {
        let mut alive = BTreeMap::new();
        for_each_effect(&self.nodes, &mut |effect| match effect {
            Effect::Allocate(span) => drop(alive.insert(span.start, *span)),
            Effect::Free(start) => drop(alive.remove(start)),
            _ => {}
        });
        alive.into_values().collect()
    }
}

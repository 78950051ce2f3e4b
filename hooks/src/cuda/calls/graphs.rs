//! Graphs, which are replayed node by node: the profiler cannot count a graph's kernels one by one.
//!
//! An executable graph cannot be asked for its nodes, so they are copied when it is instantiated,
//! and kept in step with every update.

use super::graph_nodes::{Effect, Executable, Node, copy, copy_graph, kernel, unreplayable};
use super::{read, submit};
use crate::cuda::abi::*;
use crate::cuda::callbacks::{Call, Pending};
use crate::cuda::devices::Device;
use crate::cuda::libraries::call;
use parking_lot::Mutex;
use rangereplay_engine::address::Span;
use rangereplay_engine::inventory::Kind;
use rangereplay_engine::operation::Request;
use rangereplay_engine::reason::{Cause, Reason};
use std::collections::BTreeMap;
use std::sync::Arc;

static EXECUTABLES: Mutex<BTreeMap<usize, Arc<Executable>>> = Mutex::new(BTreeMap::new());

/// Every form of the call begins with these two parameters.
pub fn instantiate(call: &Call, p: &cuGraphInstantiateWithFlags_params) -> Option<Pending> {
    let (device, executable, graph) = (call.device()?, p.phGraphExec, p.hGraph);
    Some(Pending::holding(device.agent.allocating(0)).on_success(move || {
        let copied = Arc::new(Executable::new(copy_graph(device, graph)));
        EXECUTABLES.lock().extend(read(executable).map(|handle| (handle as usize, copied)));
    }))
}

pub fn destroy(_: &Call, p: &cuGraphExecDestroy_params) -> Option<Pending> {
    EXECUTABLES.lock().remove(&(p.hGraphExec as usize));
    None
}

pub fn launch(call: &Call, p: &cuGraphLaunch_params) -> Option<Pending> {
    let (device, stream) = call.target(p.hStream)?;
    let Some(graph) = EXECUTABLES.lock().get(&(p.hGraph as usize)).cloned() else {
        return Some(submit(call, device, stream, || {
            vec![Request::Once(Reason::new(Cause::GraphNode, "an unknown graph"))]
        }));
    };
    graph.link_gpus(device);
    if graph.allocations.is_empty() && graph.frees.is_empty() {
        return Some(submit(call, device, stream, || graph.requests(device)));
    }

    // A graph's memory is mapped by its upload, and stays mapped after its free nodes until another
    // graph needs it. So it is tracked for the length of a segment that holds only this launch.
    let (engine, name, kind) = (call.engine, call.name(), Kind::Device(device.agent.id()));
    let track = move |spans: &[Span]| {
        spans.iter().for_each(|&span| engine.inventory().track(span, kind, "a graph's allocation node"))
    };
    let mut mapped = false;
    if engine.is_watched() || device.agent.is_recording() {
        drop(device.agent.allocating(graph.allocations.iter().map(|span| span.bytes).sum()));
        let _ticket = device.agent.end_segment(&Reason::new(Cause::MemoryChange, name));
        mapped = call!(cuGraphUpload(p.hGraph, stream)).is_ok();
        super::capture::note_submission(device, stream);
        track(if mapped { &graph.allocations } else { &[] });
    }
    let unmapped =
        (!mapped).then(|| Request::Once(Reason::new(Cause::GraphNode, "its memory could not be mapped in advance")));
    let pending = submit(call, device, stream, || graph.requests(device).into_iter().chain(unmapped).collect());
    Some(pending.at_last(move |launched| {
        let _ticket = device.agent.end_segment(&Reason::new(Cause::MemoryChange, name));
        let freed =
            graph.frees.iter().filter(|_| launched).filter_map(|&start| Some(engine.inventory().find(start)?.span));
        let gone: Vec<_> = freed.chain(graph.allocations.iter().copied().filter(|_| mapped)).collect();
        gone.into_iter().for_each(|span| engine.inventory().untrack(span));
        if launched {
            track(&graph.survivors());
        }
    }))
}

/// Once the call has succeeded, applies `change` to our copy of the executable graph.
fn update(
    call: &Call,
    executable: CUgraphExec,
    change: impl FnOnce(&Device, &mut Executable) + 'static,
) -> Option<Pending> {
    let device = call.device()?;
    Some(Pending::default().on_success(move || {
        // Taken out, so that no lock is held while the driver is asked about kernels.
        let Some(mut graph) = EXECUTABLES.lock().remove(&(executable as usize)) else { return };
        change(device, Arc::make_mut(&mut graph));
        EXECUTABLES.lock().insert(executable as usize, graph);
    }))
}

fn update_node(
    call: &Call,
    executable: CUgraphExec,
    node: CUgraphNode,
    change: impl FnOnce(&Device, &mut Node) + 'static,
) -> Option<Pending> {
    update(call, executable, move |device, graph| match graph.find(node as usize) {
        Some(node) => change(device, node),
        None => graph.nodes.push(Node::unnamed(unreplayable("an update to an unknown node"))),
    })
}

/// The driver pairs the nodes by their place in the graph, and the program goes on naming them by
/// their first handles.
fn adopt(old: &mut Vec<Node>, new: Vec<Node>) {
    if old.len() != new.len() {
        return *old = new;
    }
    for (old, new) in old.iter_mut().zip(new) {
        match (&mut old.effect, new.effect) {
            (Effect::Child(old), Effect::Child(new)) => adopt(old, new),
            (_, effect) => old.effect = effect,
        }
    }
}

/// Both forms of the call begin with these two parameters.
pub fn update_all(call: &Call, p: &cuGraphExecUpdate_v2_params) -> Option<Pending> {
    let from = p.hGraph;
    update(call, p.hGraphExec, move |device, graph| {
        adopt(&mut graph.nodes, copy_graph(device, from));
        *graph = Executable::new(std::mem::take(&mut graph.nodes));
    })
}

pub fn set_enabled(call: &Call, p: &cuGraphNodeSetEnabled_params) -> Option<Pending> {
    let enabled = p.isEnabled != 0;
    update_node(call, p.hGraphExec, p.hNode, move |_, node| node.enabled = enabled)
}

fn set_kernel_in(device: &Device, node: &mut Node, parameters: &CUDA_KERNEL_NODE_PARAMS) {
    if let Effect::Kernel(old) = &node.effect {
        node.effect = kernel(device, parameters, old.attributes());
    }
}

fn set_child_in(device: &Device, node: &mut Node, graph: CUgraph) {
    if let Effect::Child(old) = &mut node.effect {
        adopt(old, copy_graph(device, graph));
    }
}

pub fn set_kernel(call: &Call, p: &cuGraphExecKernelNodeSetParams_v2_params) -> Option<Pending> {
    let parameters = read(p.nodeParams)?;
    update_node(call, p.hGraphExec, p.hNode, move |device, node| set_kernel_in(device, node, &parameters))
}

pub fn set_copy(call: &Call, p: &cuGraphExecMemcpyNodeSetParams_params) -> Option<Pending> {
    let effect = copy(&read(p.copyParams)?);
    update_node(call, p.hGraphExec, p.hNode, move |_, node| node.effect = effect)
}

pub fn set_fill(call: &Call, p: &cuGraphExecMemsetNodeSetParams_params) -> Option<Pending> {
    let effect = Effect::Fill(read(p.memsetParams)?);
    update_node(call, p.hGraphExec, p.hNode, move |_, node| node.effect = effect)
}

pub fn set_child(call: &Call, p: &cuGraphExecChildGraphNodeSetParams_params) -> Option<Pending> {
    let graph = p.childGraph;
    update_node(call, p.hGraphExec, p.hNode, move |device, node| set_child_in(device, node, graph))
}

pub fn set_any(call: &Call, p: &cuGraphExecNodeSetParams_params) -> Option<Pending> {
    let parameters = read(p.nodeParams)?;
    update_node(call, p.hGraphExec, p.hNode, move |device, node| {
        let member = &raw const parameters.__bindgen_anon_1;
        // SAFETY: the type says which member is set, and each begins with the older structure's fields.
        unsafe {
            match parameters.type_ {
                CU_GRAPH_NODE_TYPE_KERNEL => set_kernel_in(device, node, &*member.cast()),
                CU_GRAPH_NODE_TYPE_MEMSET => node.effect = Effect::Fill(*member.cast()),
                CU_GRAPH_NODE_TYPE_MEMCPY => node.effect = copy(&(*member).memcpy.copyParams),
                CU_GRAPH_NODE_TYPE_GRAPH => set_child_in(device, node, (*member).graph.graph),
                _ => {}
            }
        }
    })
}

/// For the form of the call that predates CUDA 12, whose structure is shorter.
pub fn set_kernel_unread(call: &Call, p: &cuGraphExecKernelNodeSetParams_v2_params) -> Option<Pending> {
    let effect = unreplayable(call.name());
    update_node(call, p.hGraphExec, p.hNode, move |_, node| node.effect = effect)
}

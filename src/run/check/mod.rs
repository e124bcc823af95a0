//! Catches kernels that do not do what their nodes declare.
//!
//! The graph runs in order with every buffer on the host. Each kernel becomes a host node that launches
//! it several times on guarded copies, with all that it must not read disturbed, and compares.

mod bench;
mod examine;
mod promise;
mod violation;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::bench::Bench;
pub use self::violation::{AccessViolation, Breach};
use super::{Pipeline, Result, Runtime};
use crate::graph::{
    Access, ComputedAxis, ComputedRange, Declarations, Graph, HostArg, HostCall, HostError, HostFunction,
    Launch, Mode, NodeId, Op, Term,
};
use crate::opencl::Context;
use crate::plan::Options;

/// How many of its launches a node inside a loop is examined for.
const ROUNDS_EXAMINED: u32 = 3;

type Findings = Arc<Mutex<Vec<AccessViolation>>>;

impl Runtime {
    /// Runs `graph` once, slowly, and reports the kernels that break their declared accesses. An honest
    /// graph gives an empty list. `prepare` sets its inputs and params, as for a real run.
    ///
    /// Host nodes run as usual, and callbacks do not fire. Only what this run's data brings out is seen,
    /// and a read only if it changes a result.
    pub fn check_accesses(
        &self,
        graph: &Graph,
        prepare: impl FnOnce(&mut Pipeline) -> Result<()>,
    ) -> Result<Vec<AccessViolation>> {
        self.check_alone("checking accesses")?;
        if graph.sizes().iter().all(|(_, start)| start.is_some()) {
            return self.check_at_one_size(graph, prepare);
        }
        // Only its inputs tell the sizes to examine it at.
        let mut prepared = self.compile(graph)?;
        prepare(&mut prepared)?;
        let graph = prepared.graph_for_inputs()?;
        self.check_at_one_size(&graph, |harness| prepared.hand_inputs_to(harness))
    }

    fn check_at_one_size(
        &self,
        graph: &Graph,
        prepare: impl FnOnce(&mut Pipeline) -> Result<()>,
    ) -> Result<Vec<AccessViolation>> {
        let options = Options { refuses_faults: false, ..self.settings().options.clone() };
        let plan = self.plan_with(graph, &options)?;
        let mut devices = FxHashMap::default();
        for (id, _, device) in plan.launches() {
            devices.extend(plan.work.origins(id).map(|origin| (origin, device)));
        }
        let bound = plan.graph.declared();
        let labels = plan.graph.labels();
        let findings = Findings::default();
        let mut harness = plan.graph.clone();
        let data = harness.edit();
        data.nodes.clear();
        data.accesses.clear();
        for id in bound.node_ids() {
            let mut node = bound.node(id).clone();
            let mut accesses = bound.accesses(id).to_vec();
            if let Some(options) = &mut node.options {
                options.callbacks.clear();
            }
            if let Some(&device) = devices.get(&id).filter(|_| node.launch().is_some()) {
                accesses = whole_buffers(&plan.graph, id);
                // The function gets the value of each of the kernel's expressions that reads a buffer.
                let computed = bound.node(id).terms().into_iter().filter(|term| term.reads_buffers());
                node.options_mut().scalars = (accesses.len()..).zip(computed.cloned()).collect();
                node.options_mut().ranges.clear();
                node.op = Op::Host(examiner(
                    self.context()?,
                    device,
                    &plan.graph,
                    id,
                    labels.get(id).into(),
                    &findings,
                ));
                // One at a time, since each makes copies of all its buffers.
                node.options_mut().uses.push(String::new());
            }
            let copy = data.add_node(&labels.get(id), node.op);
            data.node_mut(copy).options = node.options;
            accesses.into_iter().for_each(|access| data.add_access(access));
        }

        let mut pipeline = self.compile(&harness)?;
        prepare(&mut pipeline)?;
        let result = pipeline.run();
        let found = std::mem::take(&mut *findings.lock());
        // A failure after a violation may well be its consequence.
        if found.is_empty() { result.map(|_| found) } else { Ok(found) }
    }
}

/// One access to all of each buffer that a node uses, by ascending id.
fn whole_buffers(graph: &Graph, node: NodeId) -> Vec<Access> {
    let data = graph.declared();
    let mut all = data.accesses(node).to_vec();
    all.sort_by_key(|access| (access.buffer, !access.mode.writes()));
    all.dedup_by_key(|access| access.buffer);
    let mode = |access: &Access| if access.mode.writes() { Mode::ReadWrite } else { Mode::Read };
    all.iter()
        .map(|access| Access::new(access.buffer, mode(access), 0..data.buffer(access.buffer).len))
        .collect()
}

/// A kernel's launch and accesses, with the numbers that buffers' values give them in this call.
fn as_computed(
    data: &Declarations,
    id: NodeId,
    call: &HostCall<'_>,
) -> Result<(Launch, Vec<Access>), HostError> {
    let mut node = data.node(id).clone();
    let numbers = call.arguments()?.into_iter().filter_map(|argument| match argument {
        HostArg::Scalar(number) => Some(number),
        HostArg::Buffer(..) => None,
    });
    for (term, number) in node.terms_mut().into_iter().filter(|term| term.reads_buffers()).zip(numbers) {
        *term = Term::Number(number);
    }
    let mut accesses = data.accesses(id).to_vec();
    let ranges = &node.options().ranges;
    ranges.iter().for_each(|it| accesses[it.access] = whole(data, accesses[it.access]));
    ComputedRange::narrow(ranges, &mut accesses, |id| data.buffer_name(id).into(), call.values())?;
    let mut launch = node.launch().expect("only kernels are examined").clone();
    if !launch.computed.is_empty() {
        ComputedAxis::fill_in(&launch.computed, &mut launch.global, &launch.local, call.values())?;
    }
    Ok((launch, accesses))
}

/// Inference may have narrowed an access.
fn whole(data: &Declarations, access: Access) -> Access {
    access.moved(access.buffer, 0..data.buffer(access.buffer).len)
}

/// The host function that stands in for a kernel.
fn examiner(
    context: &Context,
    device: usize,
    graph: &Graph,
    node: NodeId,
    label: String,
    findings: &Findings,
) -> HostFunction {
    let context = context.clone();
    let graph = graph.clone();
    let findings = findings.clone();
    let rounds = AtomicU32::new(0);
    Arc::new(move |call: &mut HostCall<'_>| {
        let data = graph.declared();
        let buffers = whole_buffers(&graph, node);
        let contents: Vec<_> = (0..buffers.len()).map(|index| call.bytes(index).to_vec()).collect();
        let (launch, accesses) = as_computed(data, node, call)?;
        if launch.work_items() == 0 {
            return Ok(());
        }
        let mut bench = Bench::new(&context, device, data, &launch, &accesses, &buffers, call.values())?;
        let before = bench.guarded(&contents);
        let after = bench.launch(&before, None)?;
        if rounds.fetch_add(1, Relaxed) < ROUNDS_EXAMINED {
            for (index, element, breach) in examine::examine(&mut bench, &before)? {
                let buffer = data.buffer_name(buffers[index].buffer).into_owned();
                let mut findings = findings.lock();
                if !findings
                    .iter()
                    .any(|known| (known.node, &known.buffer, known.breach) == (node, &buffer, breach))
                {
                    findings.push(AccessViolation { node, label: label.clone(), buffer, element, breach });
                }
            }
        }
        for (index, copy) in bench.copies.iter().enumerate() {
            if let Some(bytes) = call.bytes_mut(index) {
                bytes.copy_from_slice(&after[index][copy.guard * copy.ty.size()..][..bytes.len()]);
            }
        }
        Ok(())
    })
}

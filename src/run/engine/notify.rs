//! Fires the callbacks of nodes.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::failures::Failures;
use crate::graph::{Completion, Labels, NodeId, Status};
use crate::plan::Plan;
use crate::plan::ir::{WorkId, WorkOp};
use crate::run::Error;
use crate::run::error::catch;
use crate::types::Site;

#[derive(Default)]
pub(super) struct Notifier {
    /// Each `Notify` node of the work, ascending, and the user's node that it is for.
    nodes: Vec<(u32, NodeId)>,
    /// For each of those, its label, its site and the last node inside it.
    watched: FxHashMap<NodeId, (String, Site, NodeId)>,
}

impl Notifier {
    pub fn new(plan: &Plan) -> Self {
        let work = &plan.work;
        let watched =
            |id: WorkId| if let WorkOp::Notify(node) = work.node(id).op { Some((id.0, node)) } else { None };
        let nodes: Vec<_> =
            work.node_ids().take_while(|_| !work.is_known_plain()).filter_map(watched).collect();
        if nodes.is_empty() {
            return Self::default();
        }
        let (labels, extents): (Labels, _) = (plan.graph.labels(), plan.graph.declared().extents());
        let describe =
            |&(_, node): &(u32, NodeId)| (node, (labels.get(node).into(), Site::HOST, extents[node.index()]));
        let mut watched: FxHashMap<_, _> = nodes.iter().map(describe).collect();
        for id in work.node_ids().rev().filter(|&id| !matches!(work.node(id).op, WorkOp::Notify(_))) {
            for origin in
                plan.work.origins(id).filter(|&origin| plan.graph.kind(origin) == work.node(id).kind())
            {
                watched.entry(origin).and_modify(|(_, site, _)| *site = plan.placement.site(id));
            }
        }
        Self { nodes, watched }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn fire(&self, plan: &Plan, node: NodeId, done: bool, failures: &Failures<'_>) {
        let (label, device, last) = &self.watched[&node];
        let status = if done { Status::Done } else { failures.status(node, *last) };
        let completion = Completion { node: label, device: *device, status };
        for callback in &plan.graph.declared().node(node).options().callbacks {
            if let Err(panic) = catch(|| (callback.function)(&completion)) {
                failures.fail(Error::failed(format!("the callback of node `{label}`"), panic));
            }
        }
    }

    /// Fires the callbacks among these nodes of the work, which will not run.
    pub fn pass_over(&self, plan: &Plan, nodes: Range<u32>, failures: &Failures<'_>) {
        let from = self.nodes.partition_point(|&(id, _)| id < nodes.start);
        for &(_, node) in self.nodes[from..].iter().take_while(|&&(id, _)| id < nodes.end) {
            failures.alert.scope.enter(|| self.fire(plan, node, false, failures));
        }
    }
}

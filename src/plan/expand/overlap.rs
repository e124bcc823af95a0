//! Moves nodes past the loops and branches that they do not conflict with, so that the two can overlap.
//!
//! A run goes through a region in order, but a block may leave commands and host nodes running. So what is
//! to overlap a loop must start before it, and what waits for a host node must come after it. A *stage* is
//! a block and the loops or branch that follow it.

use rustc_hash::FxHashSet;

use crate::graph::NodeId;
use crate::plan::dag::Dag;
use crate::plan::ir::{Rewriter, Unit, Work, WorkId, WorkOp, ids};

/// `None` if no node has anywhere else to go. On one device, kernels gain only from overlapping host nodes.
pub(super) fn overlap(work: &Work, devices: usize) -> Option<Work> {
    let has_host_nodes = || work.nodes().any(|node| matches!(node.op, WorkOp::Host));
    if work.body().as_block().is_some() || devices < 2 && !has_host_nodes() {
        return None;
    }
    let mut new = Rewriter::new(work);
    new.reorder(&|region| {
        if let Some(nodes) = region.as_block() {
            return ids(&nodes).collect();
        }
        let units = Unit::all(work, region, true);
        let stages = Stager::new(work, &units, devices).stages();
        let mut order: Vec<_> = (0..units.len()).collect();
        order.sort_by_key(|&at| (stages[at], work.node(units[at].head()).is_control()));
        order.into_iter().map(|at| units[at].head()).collect()
    });
    Some(new.finish())
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A loop that may share its stage with others, and so go round in step with them.
    Loop,
    /// Any other control.
    Control,
    /// A host node or a callback.
    UsersCode,
    /// Brings the next control a value.
    Fetch,
    /// Any other download. The host may wait for it, so it is never brought forward.
    Download,
    Other,
}

/// Everything here is by vertex of the units' graph.
struct Stager {
    dag: Dag<usize>,
    roles: Vec<Role>,
    /// Whether it is a host node.
    is_host: Vec<bool>,
}

impl Role {
    fn is_control(self) -> bool {
        matches!(self, Self::Loop | Self::Control)
    }
}

impl Stager {
    fn new(work: &Work, units: &[Unit], devices: usize) -> Self {
        let dag = Dag::of_units(work, units);
        let is_host = |id: WorkId| matches!(work.node(id).op, WorkOp::Host);
        let controls = units.iter().map(Unit::head).filter(|&id| work.node(id).is_control());
        let served: FxHashSet<NodeId> = controls.flat_map(|id| work.origins(id)).collect();
        let has_hosts =
            units.iter().any(|it| work.node(it.head()).is_control() && ids(&it.nodes).any(is_host));
        let role = |unit: &Unit| match &work.node(unit.head()).op {
            WorkOp::Loop(_) if devices > 1 || has_hosts => Role::Loop,
            _ if work.node(unit.head()).is_control() => Role::Control,
            WorkOp::Host | WorkOp::Notify(_) => Role::UsersCode,
            WorkOp::Download if work.origins(unit.head()).any(|node| served.contains(&node)) => Role::Fetch,
            WorkOp::Download => Role::Download,
            _ => Role::Other,
        };
        let unit = |vertex| dag.node(vertex).map(|at| &units[at]);
        Self {
            roles: dag.vertices().map(|vertex| unit(vertex).map_or(Role::Other, role)).collect(),
            is_host: dag.vertices().map(|vertex| unit(vertex).is_some_and(|it| is_host(it.head()))).collect(),
            dag,
        }
    }

    /// The stage of each unit.
    fn stages(&self) -> Vec<u32> {
        let declared = self.declared_stages();
        let latest = self.latest_stages(&declared);
        let mut stages = self.earliest_stages(&declared, &latest);
        let mut next_control = 0;
        for vertex in self.dag.vertices().rev() {
            let at = vertex as usize;
            // Moving a node away from its users would only make its results live longer.
            let users = self.dag.succs(vertex).filter(|&user| self.roles[user as usize] != Role::Fetch);
            let users = users.filter(|&user| self.roles[user as usize] != Role::Download);
            match (self.roles[at], users.map(|user| stages[user as usize]).min()) {
                (Role::Loop | Role::Control, _) => next_control = stages[at],
                (Role::Fetch, _) => stages[at] = next_control,
                (Role::Other, Some(first_use)) => {
                    let all_users = self.dag.succs(vertex).map(|user| stages[user as usize]);
                    stages[at] = stages[at].max(all_users.fold(first_use.min(declared[at]), u32::min));
                }
                _ => {}
            }
        }
        self.dag.nodes().map(|(_, vertex)| stages[vertex as usize]).collect()
    }

    /// The first stage that follows all that a vertex waits for.
    fn after_preds(&self, vertex: u32, stages: &[u32]) -> u32 {
        let after = |pred: u32| stages[pred as usize] + u32::from(self.roles[pred as usize].is_control());
        self.dag.preds(vertex).map(after).max().unwrap_or(0)
    }

    /// The stage of each control, which is final, and for any other vertex the one after the control before.
    fn declared_stages(&self) -> Vec<u32> {
        let mut soonest = Vec::with_capacity(self.roles.len());
        let mut declared = Vec::with_capacity(self.roles.len());
        let mut next = 0;
        let mut follows_loop = false;
        for (vertex, &role) in (0..).zip(&self.roles) {
            let mut stage = self.after_preds(vertex, &soonest);
            if role.is_control() {
                let joins = role == Role::Loop && follows_loop && stage < next;
                stage = if joins { next - 1 } else { next };
                next = stage + 1;
                follows_loop = role == Role::Loop;
            }
            soonest.push(stage);
            declared.push(if role.is_control() { stage } else { next });
        }
        declared
    }

    /// The last stage that each vertex can have.
    fn latest_stages(&self, declared: &[u32]) -> Vec<u32> {
        let controls = (0..declared.len()).filter(|&at| self.roles[at].is_control());
        let last = controls.map(|at| declared[at] + 1).max().unwrap_or(0);
        let mut latest = declared.to_vec();
        for vertex in self.dag.vertices().rev().filter(|&vertex| !self.roles[vertex as usize].is_control()) {
            latest[vertex as usize] =
                self.dag.succs(vertex).map(|it| latest[it as usize]).fold(last, u32::min);
        }
        latest
    }

    /// As early as can be, except that a host node gets a stage's time before a device needs it.
    fn earliest_stages(&self, declared: &[u32], latest: &[u32]) -> Vec<u32> {
        let mut stages: Vec<u32> = Vec::with_capacity(self.roles.len());
        for (vertex, &role) in (0..).zip(&self.roles) {
            let at = vertex as usize;
            let hosts = self.dag.preds(vertex).filter(|&pred| self.is_host[pred as usize]);
            let after_hosts = hosts.map(|host| stages[host as usize] + 1).max().unwrap_or(0);
            let wanted = match role {
                Role::Loop | Role::Control => declared[at],
                Role::UsersCode | Role::Fetch => 0,
                Role::Download => declared[at].max(after_hosts),
                Role::Other => after_hosts,
            };
            stages.push(wanted.min(latest[at]).max(self.after_preds(vertex, &stages)));
        }
        stages
    }
}

//! Says which elements of the user's buffers the nodes of a run have [spoiled](crate::run::spoilage), and
//! which they have made good again. A tiled buffer counts as its tiles.

use super::Engine;
use super::ledger::parts;
use crate::graph::{Access, BufferIndex, Declarations, NodeId, Op};
use crate::plan::Plan;
use crate::plan::block::{Action, Block};
use crate::plan::ir::{WorkId, WorkOp};
use crate::run::{Error, Result};

/// The user's nodes that these nodes of the work serve.
fn origins(plan: &Plan, nodes: impl IntoIterator<Item = u32>) -> Vec<NodeId> {
    let mut origins: Vec<_> = nodes.into_iter().flat_map(|node| plan.work.origins(WorkId(node))).collect();
    origins.dedup();
    origins
}

/// What one of the user's nodes writes.
fn writes(data: &Declarations, node: NodeId) -> impl Iterator<Item = Access> {
    let writes = data.accesses(node).iter().filter(|access| access.mode.writes());
    writes.flat_map(|access| data.spread(*access)).filter(|access| !access.range().is_empty())
}

impl Engine {
    pub(super) fn check_unspoiled(&self, buffer: BufferIndex) -> Result<()> {
        let data = self.plan.graph.declared();
        match parts(data, buffer).find_map(|part| self.ledger.cause(part)) {
            Some(cause) => Err(Error::spoiled(&data.buffer_name(buffer), cause)),
            None => Ok(()),
        }
    }

    /// Trusts again whatever these nodes of the work have written.
    #[cold]
    pub(super) fn heal_nodes(&mut self, nodes: impl IntoIterator<Item = u32>) {
        let data = self.plan.graph.declared();
        // A launch may run several rounds of a loop, so its swaps follow all its writes.
        let (swaps, others): (Vec<_>, Vec<_>) =
            origins(&self.plan, nodes).into_iter().partition(|&node| matches!(data.node(node).op, Op::Swap));
        for access in others.into_iter().flat_map(|node| writes(data, node)) {
            self.ledger.spoiled.heal(access.buffer, access.range());
        }
        for swapped in swaps.into_iter().map(|node| data.accesses(node)) {
            for (first, second) in parts(data, swapped[0].buffer).zip(parts(data, swapped[1].buffer)) {
                self.ledger.heal_by_swap(first, second);
            }
        }
    }

    /// Distrusts whatever these nodes of the work should have written.
    pub(super) fn spoil_nodes(&mut self, nodes: impl IntoIterator<Item = u32>, cause: &Error) {
        let data = self.plan.graph.declared();
        for access in origins(&self.plan, nodes).into_iter().flat_map(|node| writes(data, node)) {
            self.ledger.spoil(&access, cause);
        }
    }

    pub(super) fn spoil_all(&mut self, cause: &Error) {
        self.spoil_nodes(0..self.plan.work.node_count() as u32, cause);
    }

    /// Distrusts what a block's `undone` steps should have written, and all that swaps or eviction may
    /// have mixed up with that.
    pub(super) fn spoil_steps(&mut self, block: &Block, undone: impl Fn(u32) -> bool, cause: &Error) {
        let plan = self.plan.clone();
        let evicts = plan.layout.allocations.iter().any(|allocation| allocation.arena);
        let nodes = (0..).zip(&block.steps).filter_map(|(id, step)| match step.action {
            Action::Run(node) if evicts || undone(id) || matches!(plan.work.node(node).op, WorkOp::Swap) => {
                Some(node.0)
            }
            _ => None,
        });
        self.spoil_nodes(nodes, cause);
    }
}

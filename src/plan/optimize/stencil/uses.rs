//! Tells which buffers are temporaries of a group, and how often it runs.

use rustc_hash::FxHashMap;

use crate::graph::BufferIndex;
use crate::plan::ir::{NodeRange, Work, liveness};
use crate::plan::{Machine, cost};

pub(super) struct Uses {
    is_scratch: Vec<bool>,
    /// How often a run executes each node.
    pub weights: Vec<f64>,
    /// The nodes that access each buffer, in order.
    nodes: FxHashMap<BufferIndex, Vec<u32>>,
}

impl Uses {
    pub fn of(work: &Work, machine: &Machine) -> Self {
        let mut nodes = FxHashMap::<_, Vec<_>>::default();
        for id in work.node_ids() {
            work.accesses(id).iter().for_each(|access| nodes.entry(access.buffer).or_default().push(id.0));
        }
        Self { is_scratch: liveness::scratch(work), weights: cost::weights(work, machine), nodes }
    }

    /// Whether no node but `own`, which are some of a block's, needs what those leave in a buffer.
    pub fn is_temporary(&self, work: &Work, buffer: BufferIndex, own: &NodeRange, block: &NodeRange) -> bool {
        let users = &self.nodes[&buffer];
        let declared = work.buffer(buffer);
        let is_seen = declared.role.is_seen() || declared.tile_of().is_some();
        let is_private = !is_seen && users.iter().all(|user| own.contains(user));
        let is_used_later = users.iter().any(|user| (own.end..block.end).contains(user));
        is_private || self.is_scratch[buffer.index()] && !is_used_later
    }
}

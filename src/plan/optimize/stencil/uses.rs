//! Tells what the rest of the work means for a group: its temporaries, how often it runs and how it is split.

use rustc_hash::FxHashMap;

use crate::graph::BufferIndex;
use crate::plan::cost;
use crate::plan::ir::{NodeRange, Work, liveness};
use crate::plan::optimize::context::Optimizer;
use crate::plan::optimize::split::{self, Apportioner};

pub(super) struct Uses<'w> {
    /// `None` if nothing is split.
    pub apportioner: Option<Apportioner<'w>>,
    is_scratch: Vec<bool>,
    /// How often a run executes each node.
    pub weights: Vec<f64>,
    /// The nodes that access each buffer, in order.
    nodes: FxHashMap<BufferIndex, Vec<u32>>,
}

impl<'w> Uses<'w> {
    pub fn of(optimizer: &Optimizer<'w>, work: &'w Work) -> Self {
        let mut nodes = FxHashMap::<_, Vec<_>>::default();
        for id in work.node_ids() {
            work.accesses(id).iter().for_each(|access| nodes.entry(access.buffer).or_default().push(id.0));
        }
        Self {
            apportioner: split::applies(optimizer).then(|| Apportioner::new(optimizer.judge(work))),
            is_scratch: liveness::scratch(work),
            weights: cost::weights(work, optimizer.machine),
            nodes,
        }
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

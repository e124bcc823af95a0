//! What waits for what within one block.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::graph::{Access, BufferIndex, Declarations, NodeId};
use crate::plan::hazard::{Tracker, Use};
use crate::types::Adjacency;

/// The vertices are a block's nodes in order, with joins among them. Every edge points forwards.
#[derive(Default)]
pub(crate) struct Dag {
    pub preds: Adjacency,
    /// `None` for a join.
    pub nodes: Vec<Option<NodeId>>,
}

/// Builds a [`Dag`] node by node.
pub(crate) struct Builder {
    pub dag: Dag,
    tracker: Tracker<u32>,
    /// Dense, so that a small block of a large graph costs little.
    keys: FxHashMap<BufferIndex, usize>,
    uses: Vec<Use>,
    found: Vec<u32>,
}

impl Builder {
    pub fn new() -> Self {
        let (dag, keys) = Default::default();
        Self { dag, tracker: Tracker::new(0), keys, uses: Vec::new(), found: Vec::new() }
    }

    /// What a node with these accesses would wait for.
    pub fn conflicts<'a>(
        &mut self,
        data: &Declarations,
        accesses: impl IntoIterator<Item = &'a Access>,
    ) -> &[u32] {
        self.uses.clear();
        for access in accesses {
            let next = self.keys.len();
            self.uses
                .push(Use { key: *self.keys.entry(access.buffer).or_insert(next), ..Use::of(data, access) });
        }
        self.found.clear();
        self.tracker.conflicts(&self.uses, &mut self.found, &mut |_, waits: &[u32]| {
            self.dag.nodes.push(None);
            self.dag.preds.push(waits.iter().copied())
        });
        self.found.sort_unstable();
        self.found.dedup();
        &self.found
    }

    pub fn push(&mut self, data: &Declarations, id: NodeId, accesses: &[Access]) {
        self.conflicts(data, accesses);
        self.dag.nodes.push(Some(id));
        let vertex = self.dag.preds.push(self.found.drain(..));
        self.tracker.record(&self.uses, &vertex);
    }
}

impl Dag {
    pub fn new(data: &Declarations, block: Range<u32>) -> Self {
        let mut builder = Builder::new();
        block.map(NodeId).for_each(|id| builder.push(data, id, data.accesses(id)));
        builder.dag
    }

    pub fn vertices(&self) -> Range<u32> {
        0..self.nodes.len() as u32
    }

    pub fn node(&self, vertex: u32) -> Option<NodeId> {
        self.nodes[vertex as usize]
    }

    /// The vertices of each group, with the groups in an order that keeps every edge and is otherwise
    /// the declared one. `groups` names each vertex's group by one of its vertices; they must make no cycle.
    pub fn contract(&self, groups: &[u32]) -> Adjacency {
        let mut members = vec![smallvec::SmallVec::<[u32; 2]>::new(); groups.len()];
        let (succs, mut waiting) = (self.preds.reversed(), vec![0; groups.len()]);
        let group = |vertex: u32| groups[vertex as usize] as usize;
        for vertex in self.vertices() {
            members[group(vertex)].push(vertex);
            waiting[group(vertex)] +=
                self.preds.row(vertex).iter().filter(|&&pred| group(pred) != group(vertex)).count();
        }
        let first = |group: usize| members[group].first().map(|&vertex| Reverse(vertex));
        let mut ready: BinaryHeap<_> =
            (0..groups.len()).filter(|&group| waiting[group] == 0).filter_map(first).collect();
        let mut order = Adjacency::default();
        while let Some(Reverse(vertex)) = ready.pop() {
            let own = &members[group(vertex)];
            order.push(own.iter().copied());
            for &succ in
                own.iter().flat_map(|&member| succs.row(member)).filter(|&&succ| group(succ) != group(vertex))
            {
                waiting[group(succ)] -= 1;
                ready.extend(first(group(succ)).filter(|_| waiting[group(succ)] == 0));
            }
        }
        assert!(waiting.iter().all(|&edges| edges == 0), "the optimiser's groups make a cycle");
        order
    }
}

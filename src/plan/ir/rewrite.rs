//! Builds the next work from the last, node by node.

use rustc_hash::FxHashMap;

use super::node::{Directives, WorkNode, WorkOp};
use super::region::{Branch, Evaluate, Item, Loop, NodeRange, Region, WorkId, ids};
use super::work::Work;
use crate::graph::{Access, NodeId, Span};

/// Most passes call [`rewrite_blocks`](Self::rewrite_blocks) or [`replace_loops`](Self::replace_loops)
/// once, and then [`finish`](Self::finish).
pub(crate) struct Rewriter<'w> {
    old: &'w Work,
    /// The new work so far. Its body is the region that is being filled.
    pub work: Work,
}

impl<'w> Rewriter<'w> {
    /// Starts with the same buffers, params and programs, and no nodes.
    pub fn new(old: &'w Work) -> Self {
        Self { old, work: old.without_nodes() }
    }

    pub fn finish(self) -> Work {
        self.work
    }

    /// Keeps every loop and branch, and lets `rewrite` append what stands for each block.
    pub fn rewrite_blocks(&mut self, mut rewrite: impl FnMut(&mut Self, NodeRange)) {
        self.copy_region(self.old.body(), &mut |new, item| match item {
            Item::Block(nodes) => {
                rewrite(new, nodes.clone());
                true
            }
            Item::Control(_) => false,
        });
    }

    /// Lets `replace` append what stands for each loop, or other control, in `chosen`, and keeps all else.
    pub fn replace_loops<T>(
        &mut self,
        mut chosen: FxHashMap<WorkId, T>,
        mut replace: impl FnMut(&mut Self, WorkId, T),
    ) {
        self.copy_region(self.old.body(), &mut |new, item| {
            let Item::Control(id) = *item else { return false };
            let Some(details) = chosen.remove(&id) else { return false };
            replace(new, id, details);
            true
        });
    }

    /// Keeps every node. For each region, `order` lists those that are directly in it.
    pub fn reorder(&mut self, order: &dyn Fn(&Region) -> Vec<WorkId>) {
        self.reorder_region(self.old.body(), order);
    }

    fn reorder_region(&mut self, region: &Region, order: &dyn Fn(&Region) -> Vec<WorkId>) {
        for id in order(region) {
            if self.old.node(id).is_control() {
                self.copy_control(id, &mut |new, inner| new.reorder_region(inner, order));
            } else {
                self.keep(id);
            }
        }
    }

    /// Copies each item at any depth, unless `replaces` has dealt with it and says so.
    fn copy_region(&mut self, region: &Region, replaces: &mut dyn FnMut(&mut Self, &Item) -> bool) {
        for item in region.items() {
            match item {
                _ if replaces(self, item) => {}
                Item::Block(nodes) => self.keep_all(nodes),
                Item::Control(id) => {
                    self.copy_control(*id, &mut |new, inner| new.copy_region(inner, replaces))
                }
            }
        }
    }

    /// `fill` appends what stands for each of its regions.
    fn copy_control(&mut self, id: WorkId, fill: &mut dyn FnMut(&mut Self, &Region)) {
        let old = self.old;
        self.replace_control(id, |new| {
            let mut copy = |region| new.region(|new| fill(new, region));
            match &old.node(id).op {
                WorkOp::Loop(found) => {
                    let guarded = copy(&found.guarded);
                    let body = copy(&found.body);
                    let kind = found.kind.clone();
                    WorkOp::Loop(Box::new(Loop {
                        kind,
                        guarded,
                        body,
                        rounds: found.rounds.clone(),
                        ..**found
                    }))
                }
                WorkOp::Branch(branch) => {
                    let then = copy(&branch.then);
                    let otherwise = copy(&branch.otherwise);
                    WorkOp::Branch(Box::new(Branch { condition: branch.condition.clone(), then, otherwise }))
                }
                WorkOp::Evaluate(evaluate) => {
                    let assignments = evaluate.assignments.clone();
                    WorkOp::Evaluate(Box::new(Evaluate { assignments, body: copy(&evaluate.body) }))
                }
                _ => unreachable!("a region lists no other node as a control"),
            }
        });
    }

    /// Appends these old nodes of one block as they are.
    pub fn keep_all(&mut self, nodes: &NodeRange) {
        for id in ids(nodes) {
            self.keep(id);
        }
    }

    /// Appends an old node of a block as it is.
    pub fn keep(&mut self, id: WorkId) -> WorkId {
        self.keep_with(id, self.old.accesses(id).iter().copied())
    }

    /// Appends an old node of a block with other accesses.
    pub fn keep_with(&mut self, id: WorkId, accesses: impl IntoIterator<Item = Access>) -> WorkId {
        let node = self.old.node(id);
        self.push(node.op.clone(), node.directives(), accesses, &[id])
    }

    /// Appends a node to the current block. It serves the given nodes of the old work.
    pub fn push(
        &mut self,
        op: WorkOp,
        directives: Directives,
        accesses: impl IntoIterator<Item = Access>,
        serves: &[WorkId],
    ) -> WorkId {
        let old = self.old;
        self.push_for(op, directives, accesses, serves.iter().flat_map(|&node| old.origins(node)))
    }

    /// As [`push`](Self::push), given the user's nodes that it serves.
    pub fn push_for(
        &mut self,
        op: WorkOp,
        directives: Directives,
        accesses: impl IntoIterator<Item = Access>,
        origins: impl IntoIterator<Item = NodeId>,
    ) -> WorkId {
        let id = self.add(op, directives, accesses, origins);
        assert!(!self.work.node(id).is_control(), "a loop or branch cannot be part of a block");
        self.work.body.push(Item::Block(id.0..id.0 + 1));
        id
    }

    /// Appends a loop or branch with the accesses, directives and origins of an old one. `build` fills its
    /// regions in order with [`region`](Self::region), and returns its operation.
    pub fn replace_control(&mut self, id: WorkId, build: impl FnOnce(&mut Self) -> WorkOp) {
        let old = self.old;
        self.push_control(
            old.node(id).directives(),
            old.accesses(id).iter().copied(),
            old.origins(id),
            build,
        );
    }

    /// As [`replace_control`](Self::replace_control), for a new one.
    pub fn push_control(
        &mut self,
        directives: Directives,
        reads: impl IntoIterator<Item = Access>,
        origins: impl IntoIterator<Item = NodeId>,
        build: impl FnOnce(&mut Self) -> WorkOp,
    ) {
        // It takes its id before the nodes inside it do.
        let id = self.add(WorkOp::Nothing, directives, reads, origins);
        let op = build(self);
        self.work.table_mut().nodes[id.index()].op = op;
        self.work.body.push(Item::Control(id));
    }

    /// The region of the nodes that `fill` appends.
    pub fn region(&mut self, fill: impl FnOnce(&mut Self)) -> Region {
        let outer = std::mem::take(&mut self.work.body);
        fill(self);
        std::mem::replace(&mut self.work.body, outer)
    }

    /// The accesses of every node so far.
    pub fn accesses_mut(&mut self) -> &mut [Access] {
        &mut self.work.table_mut().accesses
    }

    fn add(
        &mut self,
        op: WorkOp,
        directives: Directives,
        accesses: impl IntoIterator<Item = Access>,
        origins: impl IntoIterator<Item = NodeId>,
    ) -> WorkId {
        let table = self.work.table_mut();
        let start = table.accesses.len();
        table.accesses.extend(accesses);
        table.nodes.push(WorkNode::new(op, directives, Span::new(start..table.accesses.len())));
        WorkId(table.origins.push(origins.into_iter().map(|origin| origin.0)))
    }
}

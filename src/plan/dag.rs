//! The dependency graph of some nodes: which waits for which, and on account of what.
//!
//! Invariant: vertices are numbered in the order that they were added, and every edge leads from a lower
//! number to a higher. [`hazard`](super::hazard) finds the conflicts; this records them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::hazard::{Effect, Tracker, Use};
use super::ir::{Unit, Work, WorkId};
use crate::graph::{Access, BufferIndex, Catalog};
use crate::types::Adjacency;

/// `N` names a node: of the work, or of the user's graph.
pub(crate) struct Dag<N = WorkId> {
    /// An edge has each version that its source wrote or read, and that its target reads or replaces.
    graph: DiGraph<Vertex<N>, SmallVec<[Version; 2]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vertex<N> {
    Node(N),
    /// Stands between many nodes that all wait for many others, on account of a buffer or token.
    Join(BufferIndex),
}

/// What a buffer or token holds after `number` of the graph's nodes have written to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    pub buffer: BufferIndex,
    pub number: u32,
}

/// An earlier vertex that has to be waited for, and the version that it wrote or read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Conflict {
    pub vertex: u32,
    pub version: Version,
}

impl Dag {
    /// The graph of these nodes, taken in this order, by their own accesses.
    pub fn of(work: &Work, nodes: impl IntoIterator<Item = WorkId>) -> Self {
        let mut builder = DagBuilder::new();
        for id in nodes {
            builder.push(work, id, work.accesses(id));
        }
        builder.finish()
    }
}

impl Dag<usize> {
    /// The graph of these units, which it names by their indices.
    pub fn of_units(work: &Work, units: &[Unit]) -> Self {
        let mut builder = DagBuilder::new();
        for (index, unit) in units.iter().enumerate() {
            builder.push(work, index, &[&unit.reads[..], &unit.writes, &unit.tokens].concat());
        }
        builder.finish()
    }
}

impl<N: Copy> Dag<N> {
    /// The number of vertices.
    pub fn len(&self) -> usize {
        self.graph.node_count()
    }

    pub fn vertices(&self) -> Range<u32> {
        0..self.len() as u32
    }

    pub fn vertex(&self, vertex: u32) -> Vertex<N> {
        self.graph[NodeIndex::from(vertex)]
    }

    /// `None` for a join.
    pub fn node(&self, vertex: u32) -> Option<N> {
        match self.vertex(vertex) {
            Vertex::Node(node) => Some(node),
            Vertex::Join(_) => None,
        }
    }

    /// Each node in order, with its vertex.
    pub fn nodes(&self) -> impl Iterator<Item = (N, u32)> + Clone {
        self.vertices().filter_map(|vertex| Some((self.node(vertex)?, vertex)))
    }

    /// The vertices that this one waits for, ascending.
    pub fn preds(&self, vertex: u32) -> impl Iterator<Item = u32> + Clone {
        self.neighbours(vertex, Direction::Incoming)
    }

    /// The vertices that wait for this one, descending.
    pub fn succs(&self, vertex: u32) -> impl Iterator<Item = u32> + Clone {
        self.neighbours(vertex, Direction::Outgoing)
    }

    pub fn neighbours(&self, vertex: u32, direction: Direction) -> impl Iterator<Item = u32> + Clone {
        self.graph.neighbors_directed(vertex.into(), direction).map(|other| other.index() as u32)
    }

    /// The source and target of each edge, by ascending target and then source.
    pub fn edges(&self) -> impl Iterator<Item = (u32, u32)> {
        self.vertices().flat_map(move |to| self.preds(to).map(move |from| (from, to)))
    }

    pub fn has_path(&self, from: u32, to: u32) -> bool {
        petgraph::algo::has_path_connecting(&self.graph, from.into(), to.into(), None)
    }

    /// For each vertex, the longest path that leads to it, as the sum of `cost` over the vertices before.
    pub fn earliest_starts<T>(&self, cost: impl Fn(u32) -> T) -> Vec<T>
    where
        T: Copy + Default + PartialOrd + std::ops::Add<Output = T>,
    {
        let mut starts = Vec::with_capacity(self.len());
        for vertex in self.vertices() {
            let ends = self.preds(vertex).map(|pred| starts[pred as usize] + cost(pred));
            starts.push(ends.fold(T::default(), |latest, end| if end > latest { end } else { latest }));
        }
        starts
    }

    /// The vertices of each group, with the groups in an order that keeps every edge and is otherwise
    /// the declared one. `groups` names each vertex's group by one of its vertices; they must make no cycle.
    pub fn contract(&self, groups: &[u32]) -> Adjacency {
        let group = |vertex: u32| groups[vertex as usize] as usize;
        let mut members = vec![SmallVec::<[u32; 2]>::new(); groups.len()];
        // For each group, the edges from groups that are not yet in the order.
        let mut waiting = vec![0; groups.len()];
        for vertex in self.vertices() {
            members[group(vertex)].push(vertex);
            waiting[group(vertex)] += self.preds(vertex).filter(|&pred| group(pred) != group(vertex)).count();
        }
        let first_of = |group: usize| members[group].first().map(|&vertex| Reverse(vertex));
        let mut ready: BinaryHeap<_> =
            (0..groups.len()).filter(|&group| waiting[group] == 0).filter_map(first_of).collect();
        let mut order = Adjacency::default();
        while let Some(Reverse(first)) = ready.pop() {
            let own = &members[group(first)];
            order.push(own.iter().copied());
            let followers = own.iter().flat_map(|&member| self.succs(member)).map(group);
            for follower in followers.filter(|&other| other != group(first)) {
                waiting[follower] -= 1;
                if waiting[follower] == 0 {
                    ready.extend(first_of(follower));
                }
            }
        }
        assert!(waiting.iter().all(|&edges| edges == 0), "the optimiser's groups make a cycle");
        order
    }

    /// Sorts `conflicts`, and adds a vertex that waits for them.
    fn add(&mut self, vertex: Vertex<N>, conflicts: &mut Vec<Conflict>) -> u32 {
        let added = self.graph.add_node(vertex);
        conflicts.sort_unstable();
        conflicts.dedup();
        // petgraph lists the latest edge first, so this makes `preds` ascend.
        for from_one in conflicts.chunk_by(|a, b| a.vertex == b.vertex).rev() {
            let versions = from_one.iter().map(|conflict| conflict.version).collect();
            self.graph.add_edge(from_one[0].vertex.into(), added, versions);
        }
        added.index() as u32
    }
}

/// Builds a [`Dag`] node by node.
pub(crate) struct DagBuilder<N = WorkId> {
    dag: Dag<N>,
    history: History,
    /// Of the latest node. They are kept only for their room.
    uses: Vec<Use>,
    conflicts: Vec<Conflict>,
}

/// What the nodes so far have done to each buffer.
pub(crate) struct History {
    tracker: Tracker<Conflict>,
    /// The tracker's key for each buffer. They are dense, so that a small block of a large graph costs little.
    keys: FxHashMap<BufferIndex, usize>,
    /// By key.
    latest: Vec<Version>,
}

impl History {
    pub fn new() -> Self {
        Self { tracker: Tracker::new(0), keys: FxHashMap::default(), latest: Vec::new() }
    }

    fn key(&mut self, buffer: BufferIndex) -> usize {
        *self.keys.entry(buffer).or_insert_with(|| {
            self.latest.push(Version { buffer, number: 0 });
            self.latest.len() - 1
        })
    }
}

impl<N: Copy> DagBuilder<N> {
    pub fn new() -> Self {
        let dag = Dag { graph: DiGraph::default() };
        Self { dag, history: History::new(), uses: Vec::new(), conflicts: Vec::new() }
    }

    /// The graph so far.
    pub fn dag(&self) -> &Dag<N> {
        &self.dag
    }

    pub fn finish(self) -> Dag<N> {
        self.dag
    }

    /// Orders the nodes that follow only against those in `history`, and returns the one that it replaces.
    pub fn replace_history(&mut self, history: History) -> History {
        std::mem::replace(&mut self.history, history)
    }

    /// What a node with these accesses would wait for, perhaps with repeats. This may add joins.
    pub fn conflicts(&mut self, catalog: &Catalog, accesses: &[Access]) -> &[Conflict] {
        self.uses.clear();
        for access in accesses {
            self.uses.push(Use { key: self.history.key(access.buffer), ..Use::of(catalog, access) });
        }
        self.conflicts.clear();
        let History { tracker, latest, .. } = &mut self.history;
        tracker.conflicts(&self.uses, &mut self.conflicts, &mut |key, joined: &[Conflict]| {
            let vertex = self.dag.add(Vertex::Join(latest[key].buffer), &mut joined.to_vec());
            let newest = joined.iter().map(|conflict| conflict.version).max();
            Conflict { vertex, version: newest.unwrap_or(latest[key]) }
        });
        &self.conflicts
    }

    /// Adds a node after all the others, and returns its vertex.
    pub fn push(&mut self, catalog: &Catalog, node: N, accesses: &[Access]) -> u32 {
        self.conflicts(catalog, accesses);
        let vertex = self.dag.add(Vertex::Node(node), &mut self.conflicts);

        // A node makes one new version of a buffer, however many ranges of it it writes.
        let History { tracker, latest, .. } = &mut self.history;
        let writes = self.uses.iter().filter(|each| each.effect != Effect::Read);
        let mut written: SmallVec<[usize; 8]> = writes.map(|each| each.key).collect();
        written.sort_unstable();
        written.dedup();
        for each in &self.uses {
            let mut version = latest[each.key];
            version.number += u32::from(each.effect != Effect::Read);
            tracker.record(std::slice::from_ref(each), &Conflict { vertex, version });
        }
        for key in written {
            latest[key].number += 1;
        }
        vertex
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{Graph, Mode};

    #[test]
    fn an_edge_has_the_versions_that_cause_it() {
        let mut graph = Graph::new();
        let [x, y] = ["x", "y"].map(|name| graph.buffer::<u32>(name, [8]).id);
        let mut builder = DagBuilder::new();
        let mut push = |accesses: &[(BufferIndex, Mode)]| {
            let whole: Vec<_> =
                accesses.iter().map(|&(buffer, mode)| Access::new(buffer, mode, 0..8)).collect();
            builder.push(graph.declared(), (), &whole)
        };
        let producer = push(&[(x, Mode::Overwrite)]);
        let consumer = push(&[(x, Mode::Read), (y, Mode::Overwrite)]);
        let updater = push(&[(x, Mode::ReadWrite), (y, Mode::Read)]);
        let last = push(&[(x, Mode::Read)]);

        let dag = builder.finish();
        let causes = |from: u32, to: u32| {
            let edge = dag.graph.find_edge(from.into(), to.into()).unwrap();
            dag.graph[edge].iter().map(|version| (version.buffer, version.number)).collect::<Vec<_>>()
        };
        assert_eq!(causes(producer, consumer), [(x, 1)]);
        assert_eq!(causes(consumer, updater), [(x, 1), (y, 1)]);
        assert_eq!(causes(updater, last), [(x, 2)]);
        assert_eq!(dag.edges().count(), 3);
    }
}

//! The dependency DAG between the nodes as they were declared, for people to look at.
//!
//! A loop, branch or subgraph is one vertex with all the accesses of the nodes inside it, and those
//! have edges only among themselves.

use std::collections::BTreeMap;
use std::ops::Range;

use petgraph::graph::{DiGraph, NodeIndex};
use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{Access, BufferIndex, Graph, Mode, NodeId, NodeKind, Op, Scope};
use crate::plan::expand::{Token, Tokens};
use crate::plan::hazard::{Effect, Tracker, Use};

/// A vertex of [`Dependencies`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vertex {
    Node(NodeId),
    /// Stands between many nodes that all wait for many others, on account of a buffer or token.
    Join(BufferIndex),
}

/// Why one node waits for another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// They use the same elements of a buffer or tile, in these modes.
    Conflict { buffer: BufferIndex, range: Range<usize>, earlier: Mode, later: Mode },
    /// The later one is declared `after` the earlier.
    After,
    /// Both use this resource.
    Uses(String),
}

/// Which nodes of a graph wait for which. Edges that others imply may be left out.
pub struct Dependencies {
    /// Vertices are in a topological order.
    pub(crate) dag: DiGraph<Vertex, ()>,
    /// For each vertex, the loop, branch or subgraph that it is directly in.
    pub(crate) parents: Vec<Option<NodeId>>,
    vertices: Vec<NodeIndex>,
    extents: Vec<NodeId>,
    tokens: Tokens,
    transparent: &'static [NodeKind],
}

impl Dependencies {
    /// `graph` must be valid.
    pub(crate) fn new(graph: &Graph) -> Self {
        Self::seeing_through(graph, &[])
    }

    /// Groups of these kinds get no vertex, and their nodes count as being in the scope around them.
    pub(crate) fn seeing_through(graph: &Graph, transparent: &'static [NodeKind]) -> Self {
        let (tokens, len) = (Tokens::add(graph, false), graph.declared().nodes.len());
        let mut all = Self {
            dag: DiGraph::with_capacity(len, len),
            parents: Vec::with_capacity(len),
            vertices: vec![NodeIndex::end(); len],
            extents: graph.declared().extents(),
            tokens,
            transparent,
        };
        all.add_scope(None, 0..len as u32);
        all
    }

    /// Recurses no deeper than brackets nest.
    fn add_scope(&mut self, parent: Option<NodeId>, mut nodes: Range<u32>) {
        let graph = self.tokens.graph.clone();
        let data = graph.declared();
        // Inner scopes number their buffers afresh, so that each costs only what it uses.
        let (mut keys, mut buffers) = (FxHashMap::default(), Vec::new());
        let (mut tracker, mut found, mut uses) = (Tracker::new(0), Vec::new(), Vec::new());
        while let Some(id) = nodes.next().map(NodeId) {
            if let Op::Else = data.node(id).op {
                tracker = Tracker::new(0);
                continue;
            }
            let composite = match &data.node(id).op {
                Op::Begin(scope) => match **scope {
                    Scope::Group(kind) if self.transparent.contains(&kind) => continue,
                    _ => true,
                },
                Op::End => continue,
                _ => false,
            };
            uses.clear();
            uses.extend(self.accesses(id).map(|access| {
                let mut each = Use::of(data, &access);
                if composite && each.effect != Effect::Read && data.buffer(access.buffer).len > 0 {
                    each.effect = Effect::Write;
                }
                if parent.is_some() {
                    each.key = *keys.entry(access.buffer).or_insert_with(|| {
                        buffers.push(access.buffer);
                        buffers.len() - 1
                    });
                }
                each
            }));
            if composite {
                // Its nodes all repeat its tokens, which would stop those from commuting.
                uses.sort_by_key(|each| {
                    (each.key, each.range.start, each.range.end, each.effect == Effect::Read)
                });
                uses.dedup_by(|a, b| (a.key, &a.range, a.effect) == (b.key, &b.range, b.effect));
            }
            tracker.conflicts(&uses, &mut found, &mut |key, waits: &[NodeIndex]| {
                let buffer = if parent.is_some() { buffers[key] } else { BufferIndex(key as u32) };
                self.add(Vertex::Join(buffer), parent, &mut waits.to_vec())
            });
            let vertex = self.add(Vertex::Node(id), parent, &mut found);
            tracker.record(&uses, &vertex);
            self.vertices[id.index()] = vertex;
            if composite {
                // Otherwise each level of nesting would hold all the uses inside it.
                uses = Vec::new();
                let end = self.extents[id.index()].0;
                self.add_scope(Some(id), id.0 + 1..end);
                nodes.start = end + 1;
            }
        }
    }

    fn add(&mut self, vertex: Vertex, parent: Option<NodeId>, waits: &mut Vec<NodeIndex>) -> NodeIndex {
        let index = self.dag.add_node(vertex);
        self.parents.push(parent);
        waits.sort_unstable();
        waits.dedup();
        for earlier in waits.drain(..) {
            self.dag.add_edge(earlier, index, ());
        }
        index
    }

    /// The accesses of a node and of those inside it, with tiled buffers as their tiles.
    pub(crate) fn accesses(&self, node: NodeId) -> impl Iterator<Item = Access> {
        let data = self.tokens.graph.declared();
        let all = (node.0..=self.extents[node.index()].0).flat_map(|id| data.accesses(NodeId(id)));
        // Each repeat of an access to a tiled buffer would list all its tiles again.
        let mut seen = FxHashSet::default();
        let is_new = move |access: &&Access| {
            data.buffer(access.buffer).tiling().is_none()
                || seen.insert((access.buffer, access.mode, access.range()))
        };
        all.filter(is_new).flat_map(|access| data.spread(*access))
    }

    /// Whether an entry of the node list has a vertex.
    pub(crate) fn has(&self, node: NodeId) -> bool {
        self.vertex(node) != NodeIndex::end()
    }

    pub(crate) fn vertex(&self, node: NodeId) -> NodeIndex {
        self.vertices[node.index()]
    }

    /// What a join's buffer stands for, if it is not one of the user's.
    pub(crate) fn token(&self, buffer: BufferIndex) -> Option<&Token> {
        self.tokens.meanings.get(&buffer)
    }

    /// For each buffer that a node uses, the elements that it uses in each mode.
    fn footprint(&self, node: NodeId) -> BTreeMap<BufferIndex, Vec<(Mode, RangeSet<usize>)>> {
        let mut footprint = BTreeMap::<_, Vec<(Mode, RangeSet<usize>)>>::new();
        for access in self.accesses(node) {
            let modes = footprint.entry(access.buffer).or_default();
            let at = modes.iter().position(|(mode, _)| *mode == access.mode).unwrap_or_else(|| {
                modes.push((access.mode, RangeSet::new()));
                modes.len() - 1
            });
            if !access.range().is_empty() {
                modes[at].1.insert(access.range());
            }
        }
        footprint
    }

    /// Every direct reason for `later` to wait for `earlier`: one for each buffer and pair of modes.
    pub(crate) fn reasons(&self, earlier: NodeId, later: NodeId) -> Vec<Reason> {
        let (mut reasons, second) = (Vec::new(), self.footprint(later));
        for (buffer, firsts) in self.footprint(earlier) {
            let seconds = second.get(&buffer).map_or(&[][..], Vec::as_slice);
            for ((a, these), (b, those)) in firsts.iter().flat_map(|a| seconds.iter().map(move |b| (a, b))) {
                if a == b && (*a == Mode::Read || matches!(a, Mode::Reduce(_)) && these == those) {
                    continue;
                }
                let empty = self.tokens.graph.declared().buffer(buffer).len == 0;
                let common = these.intersection(those).reduce(|first, last| first.start..last.end);
                let reason = match (self.token(buffer), common.or(empty.then_some(0..0))) {
                    (Some(Token::End(_)), _) => Reason::After,
                    (Some(Token::Resource(name)), _) => Reason::Uses(name.clone()),
                    (None, Some(range)) => Reason::Conflict { buffer, range, earlier: *a, later: *b },
                    (None, None) => continue,
                };
                if reasons.last() != Some(&reason) {
                    reasons.push(reason);
                }
            }
        }
        reasons
    }

    /// The last entry of the node list that belongs to `node`: itself, or its closing bracket.
    pub(crate) fn extent(&self, node: NodeId) -> NodeId {
        self.extents[node.index()]
    }

    /// The two nodes themselves, or the nodes around them that are in the same scope.
    pub(crate) fn siblings(&self, first: NodeId, second: NodeId) -> (NodeId, NodeId) {
        let path = |node| {
            std::iter::successors(Some(node), |&node| self.parents[self.vertex(node).index()]).collect()
        };
        let (a, b): (Vec<_>, Vec<_>) = (path(first), path(second));
        let apart = a.into_iter().rev().zip(b.into_iter().rev()).find(|(a, b)| a != b);
        apart.unwrap_or((first.min(second), first.min(second)))
    }

    /// Whether `later` waits for `earlier`, directly or through other nodes.
    ///
    /// # Panics
    ///
    /// If the graph has no such nodes.
    pub fn orders(&self, earlier: NodeId, later: NodeId) -> bool {
        let (a, b) = self.siblings(earlier, later);
        a != b && petgraph::algo::has_path_connecting(&self.dag, self.vertex(a), self.vertex(b), None)
    }
}

impl std::fmt::Debug for Dependencies {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dependencies").field("edges", &self.dag.edge_count()).finish_non_exhaustive()
    }
}

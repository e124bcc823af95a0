//! The dependency DAG between the nodes as they were declared, for people to look at.
//!
//! A loop, branch or subgraph is one vertex with all the accesses of the nodes inside it, and those
//! have edges only among themselves.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashSet;

use super::dag::{Dag, DagBuilder, History};
use super::expand::{Token, Tokens};
use crate::graph::{Access, BufferIndex, Graph, Mode, NodeId, NodeKind, Op, Scope};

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
    pub(crate) dag: Dag<NodeId>,
    /// For each vertex, the loop, branch or subgraph that it is directly in.
    pub(crate) parents: Vec<Option<NodeId>>,
    /// For each entry of the node list, its vertex.
    vertices: Vec<Option<u32>>,
    extents: Vec<NodeId>,
    tokens: Tokens,
}

impl Dependencies {
    /// `graph` must be valid.
    pub(crate) fn new(graph: &Graph) -> Self {
        Self::seeing_through(graph, &[])
    }

    /// Groups of these kinds get no vertex, and their nodes count as being in the scope around them.
    pub(crate) fn seeing_through(graph: &Graph, transparent: &[NodeKind]) -> Self {
        let len = graph.declared().nodes.len();
        let mut all = Self {
            dag: DagBuilder::new().finish(),
            parents: Vec::with_capacity(len),
            vertices: vec![None; len],
            extents: graph.declared().extents(),
            tokens: Tokens::add(graph, false),
        };
        let mut builder = DagBuilder::new();
        all.add_scope(&mut builder, None, 0..len as u32, transparent);
        Self { dag: builder.finish(), ..all }
    }

    /// Recurses no deeper than brackets nest.
    fn add_scope(
        &mut self,
        builder: &mut DagBuilder<NodeId>,
        parent: Option<NodeId>,
        mut nodes: Range<u32>,
        transparent: &[NodeKind],
    ) {
        let graph = self.tokens.graph.clone();
        let data = graph.declared();
        let outer = builder.replace_history(History::new());
        let is_transparent =
            |scope: &Scope| matches!(scope, Scope::Group(kind) if transparent.contains(kind));
        while let Some(id) = nodes.next().map(NodeId) {
            let accesses = match &data.node(id).op {
                Op::Else => {
                    builder.replace_history(History::new());
                    continue;
                }
                Op::End => continue,
                Op::Begin(scope) if is_transparent(scope) => continue,
                Op::Begin(_) => self.accesses_as_one(id),
                _ => self.accesses(id).collect(),
            };
            self.vertices[id.index()] = Some(builder.push(data, id, &accesses));
            self.parents.resize(builder.dag().len(), parent);
            // Otherwise each level of nesting would hold all the accesses inside it.
            drop(accesses);
            let end = self.extent(id);
            if end > id {
                self.add_scope(builder, Some(id), id.0 + 1..end.0, transparent);
                nodes.start = end.0 + 1;
            }
        }
        builder.replace_history(outer);
    }

    /// The accesses by which a loop, branch or subgraph is ordered against its neighbours.
    fn accesses_as_one(&self, node: NodeId) -> Vec<Access> {
        let data = self.tokens.graph.declared();
        let simplify = |access: Access| match access.mode {
            Mode::Read => access,
            Mode::Reduce(_) if data.buffer(access.buffer).len == 0 => access,
            _ => access.with_mode(Mode::ReadWrite),
        };
        let mut accesses: Vec<_> = self.accesses(node).map(simplify).collect();
        // Its nodes all repeat its tokens, which would stop those from commuting.
        accesses.sort_by_key(|each| (each.buffer, each.start, each.end, each.mode == Mode::Read));
        accesses.dedup_by_key(|each| (each.buffer, each.range(), each.mode));
        accesses
    }

    /// The accesses of a node and of those inside it, with tiled buffers as their tiles.
    pub(crate) fn accesses(&self, node: NodeId) -> impl Iterator<Item = Access> {
        let data = self.tokens.graph.declared();
        let all =
            (node.0..=self.extents[node.index()].0).flat_map(|id| data.accesses_with_values(NodeId(id)));
        // Each repeat of an access to a tiled buffer would list all its tiles again.
        let mut seen = FxHashSet::default();
        let is_new = move |access: &Access| {
            data.buffer(access.buffer).tiling().is_none()
                || seen.insert((access.buffer, access.mode, access.range()))
        };
        all.filter(is_new).flat_map(|access| data.spread(access))
    }

    /// Whether an entry of the node list has a vertex.
    pub(crate) fn has(&self, node: NodeId) -> bool {
        self.vertices[node.index()].is_some()
    }

    pub(crate) fn vertex(&self, node: NodeId) -> u32 {
        self.vertices[node.index()].expect("the node has a vertex")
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
        let mut reasons = Vec::new();
        let second = self.footprint(later);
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
            std::iter::successors(Some(node), |&node| self.parents[self.vertex(node) as usize]).collect()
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
        a != b && self.dag.has_path(self.vertex(a), self.vertex(b))
    }
}

impl std::fmt::Debug for Dependencies {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dependencies").field("edges", &self.dag.edges().count()).finish_non_exhaustive()
    }
}

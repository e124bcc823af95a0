//! The program that is really run, and how it relates to the user's graph.

use std::ops::{Deref, Range};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::claim::Claim;
use super::node::{WorkNode, WorkOp};
use super::region::{Evaluate, Item, Loop, NodeRange, Region, WorkId, ids};
use super::sum::AccessSum;
use crate::graph::{
    Access, Block3, BufferIndex, Catalog, ComputedRange, Contents, Declarations, Graph, HostFunction, Launch,
    Mode, NodeId, NodeKind, Op,
};
use crate::types::Adjacency;

/// It dereferences to its [`Catalog`], in which the user's buffers, params and programs keep their ids;
/// passes only append more.
#[derive(Clone)]
pub(crate) struct Work {
    /// Where it came from. It lends its host functions, and the arrays that no pass has changed.
    source: Graph,
    /// `None` while it is the source's.
    catalog: Option<Arc<Catalog>>,
    /// `None` for a source of plain host functions, whose nodes are read in place. Such a graph can have
    /// millions.
    nodes: Option<NodeTable>,
    pub(super) body: Region,
    pub packing: Packing,
    /// The temporaries of which some writes now go to a register, or to another buffer.
    pub unstored: FxHashSet<BufferIndex>,
    /// It may run only once these are confirmed.
    pub claims: Vec<Claim>,
}

/// Every node at any depth, by id.
#[derive(Clone, Default)]
pub(super) struct NodeTable {
    pub nodes: Vec<WorkNode>,
    /// Each node holds a span of these.
    pub accesses: Vec<Access>,
    /// For each node, the user's nodes that it does all or part of.
    pub origins: Adjacency,
}

/// The buffers that live inside another, called a pack. No access names them.
#[derive(Clone, Default)]
pub(crate) struct Packing {
    pub places: FxHashMap<BufferIndex, PackPlace>,
    /// For a pack and an element where unused ones start, where those end.
    pub padding: FxHashMap<(BufferIndex, usize), usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct PackPlace {
    pub pack: BufferIndex,
    /// In elements.
    pub start: usize,
}

/// Where part of one of the user's buffers is kept.
pub(crate) struct Piece {
    pub buffer: BufferIndex,
    pub range: Range<usize>,
    /// For a tile, the copies that move it into the whole, as [`Tiling::copies`] gives them.
    ///
    /// [`Tiling::copies`]: crate::graph::Tiling::copies
    pub copies: Vec<(Block3, [usize; 2])>,
}

impl Deref for Work {
    type Target = Catalog;

    #[inline]
    fn deref(&self) -> &Catalog {
        self.catalog.as_deref().unwrap_or(&self.source.declared().catalog)
    }
}

/// Making and changing.
impl Work {
    /// Work with the graph's catalog and no nodes.
    pub fn empty(graph: &Graph) -> Self {
        Self {
            source: graph.clone(),
            catalog: None,
            nodes: Some(NodeTable::default()),
            body: Region::default(),
            packing: Packing::default(),
            unstored: FxHashSet::default(),
            claims: Vec::new(),
        }
    }

    /// The work of a graph that has only host functions with no options, at no cost for each.
    pub fn of_plain_host_graph(graph: &Graph) -> Self {
        let mut work = Self { nodes: None, ..Self::empty(graph) };
        work.body.push(Item::Block(0..work.node_count() as u32));
        work
    }

    /// The same catalog and packing, with no nodes yet.
    pub(super) fn without_nodes(&self) -> Self {
        let nodes = NodeTable {
            nodes: Vec::with_capacity(self.node_count()),
            accesses: Vec::with_capacity(self.all_accesses().len()),
            origins: Adjacency::default(),
        };
        Self {
            catalog: self.catalog.clone(),
            nodes: Some(nodes),
            packing: self.packing.clone(),
            unstored: self.unstored.clone(),
            claims: self.claims.clone(),
            ..Self::empty(&self.source)
        }
    }

    /// Copies the catalog first, if it is shared.
    pub fn catalog_mut(&mut self) -> &mut Catalog {
        let declared = &self.source.declared().catalog;
        Arc::make_mut(self.catalog.get_or_insert_with(|| Arc::new(declared.clone())))
    }

    pub(super) fn table_mut(&mut self) -> &mut NodeTable {
        self.nodes.as_mut().expect("only a rewriter adds nodes, and it starts with a table")
    }

    pub fn launch_mut(&mut self, id: WorkId) -> Option<&mut Launch> {
        match &mut self.nodes.as_mut()?.nodes[id.index()].op {
            WorkOp::Kernel(launch) => Some(launch),
            _ => None,
        }
    }
}

/// Nodes and regions.
impl Work {
    /// What one run executes.
    pub fn body(&self) -> &Region {
        &self.body
    }

    /// Whether it is known, without a look at each node, to be only host functions with no directives.
    pub fn is_known_plain(&self) -> bool {
        self.nodes.is_none()
    }

    /// Counts those inside loops and branches too.
    pub fn node_count(&self) -> usize {
        self.nodes.as_ref().map_or(self.source.declared().nodes.len(), |table| table.nodes.len())
    }

    /// Every node at any depth.
    pub fn node_ids(&self) -> impl DoubleEndedIterator<Item = WorkId> + Clone + use<> {
        ids(&(0..self.node_count() as u32))
    }

    /// Every node at any depth.
    pub fn nodes(&self) -> impl Iterator<Item = &WorkNode> {
        self.node_ids().map(|id| self.node(id))
    }

    #[inline]
    pub fn node(&self, id: WorkId) -> &WorkNode {
        static PLAIN_HOST: WorkNode = WorkNode::PLAIN_HOST;
        self.nodes.as_ref().map_or(&PLAIN_HOST, |table| &table.nodes[id.index()])
    }

    /// A node's own accesses. Those of a loop or branch are only what its expressions read.
    #[inline]
    pub fn accesses(&self, id: WorkId) -> &[Access] {
        match &self.nodes {
            Some(table) => &table.accesses[table.nodes[id.index()].accesses.range()],
            None => self.source.declared().accesses(NodeId(id.0)),
        }
    }

    /// The own accesses of every node.
    pub fn all_accesses(&self) -> &[Access] {
        self.nodes.as_ref().map_or(&self.source.declared().accesses, |table| &table.accesses)
    }

    /// The accesses of a loop or branch as one node: its own and all that is inside it, with no overlaps.
    /// A body may not run, so none of them is an `Overwrite`.
    pub fn summed_accesses(&self, control: WorkId) -> Vec<Access> {
        let mut sum = AccessSum::default();
        self.add_to_sum(control, &mut sum);
        let mut accesses = sum.finish();
        for access in accesses.iter_mut().filter(|access| access.mode == Mode::Overwrite) {
            access.mode = Mode::Write;
        }
        accesses
    }

    fn add_to_sum(&self, id: WorkId, sum: &mut AccessSum) {
        sum.add(self, self.accesses(id));
        for item in self.node(id).regions().flat_map(Region::items) {
            match item {
                Item::Block(nodes) => ids(nodes).for_each(|id| sum.add(self, self.accesses(id))),
                Item::Control(inner) => self.add_to_sum(*inner, sum),
            }
        }
    }

    /// Whether a node writes nothing but tokens.
    pub fn only_reads(&self, id: WorkId) -> bool {
        self.accesses(id).iter().all(|access| !access.mode.writes() || self.buffer(access.buffer).len == 0)
    }

    /// The item of its body that a node is in, at any depth.
    pub fn outermost(&self, id: WorkId) -> &Item {
        let first = |item: &Item| match item {
            Item::Block(nodes) => nodes.start,
            Item::Control(control) => control.0,
        };
        let items = self.body.items();
        &items[items.partition_point(|item| first(item) <= id.0) - 1]
    }

    /// Every loop at any depth, each before those inside it.
    pub fn loops(&self) -> impl Iterator<Item = (WorkId, &Loop)> {
        let candidates = self.node_ids().take_while(|_| !self.is_known_plain());
        candidates.filter_map(|id| Some((id, self.node(id).as_loop()?)))
    }

    /// Every evaluation at any depth.
    pub fn evaluations(&self) -> impl Iterator<Item = (WorkId, &Evaluate)> {
        self.node_ids().take_while(|_| !self.is_known_plain()).filter_map(|id| match &self.node(id).op {
            WorkOp::Evaluate(evaluate) => Some((id, &**evaluate)),
            _ => None,
        })
    }

    /// Every block at any depth, in order.
    pub fn blocks(&self) -> Vec<NodeRange> {
        self.blocks_in(&self.body)
    }

    /// Every block of a region at any depth, in order.
    pub fn blocks_in(&self, region: &Region) -> Vec<NodeRange> {
        let mut blocks = Vec::new();
        for item in region.items() {
            match item {
                Item::Block(nodes) => blocks.push(nodes.clone()),
                Item::Control(id) => {
                    blocks.extend(self.node(*id).regions().flat_map(|inner| self.blocks_in(inner)));
                }
            }
        }
        blocks
    }
}

/// How it relates to the user's graph.
impl Work {
    /// The user's nodes that `node` serves. None for the download of an output.
    #[inline]
    pub fn origins(&self, node: WorkId) -> impl Iterator<Item = NodeId> {
        let listed = self.nodes.as_ref().map_or(&[][..], |table| table.origins.row(node.0));
        let itself = self.nodes.is_none().then_some(NodeId(node.0));
        listed.iter().map(|&origin| NodeId(origin)).chain(itself)
    }

    /// The user's graph, with params for the expressions that an [`Evaluate`] works out.
    #[inline]
    pub fn declared(&self) -> &Declarations {
        self.source.declared()
    }

    /// The ranges that a run cuts a node's operands down to.
    #[inline]
    pub fn computed_ranges(&self, node: WorkId) -> &[ComputedRange] {
        if !self.node(node).directives().has_computed_ranges {
            return &[];
        }
        self.origins(node).next().map_or(&[], |origin| &self.declared().node(origin).options().ranges)
    }

    /// Whether a node does what its `origin` declares, rather than only serving it.
    pub fn performs(&self, node: WorkId, origin: NodeId) -> bool {
        let own = self.node(node).kind();
        let declared = self.source.kind(origin);
        own == declared || own == NodeKind::Kernel && matches!(declared, NodeKind::Fill | NodeKind::Copy)
    }

    /// The function that a `Host` node calls, and the user's node that declares it.
    #[inline(always)]
    pub fn function(&self, node: WorkId) -> (&HostFunction, NodeId) {
        let origin = self.origins(node).next().expect("a host function is the user's");
        match &self.source.declared().node(origin).op {
            Op::Host(function) => (function, origin),
            _ => unreachable!("a host node serves only itself"),
        }
    }

    /// The params in the expressions of the user's nodes that `node` serves.
    pub fn params_of(&self, node: WorkId) -> impl Iterator<Item = u32> {
        let assignments = match &self.node(node).op {
            WorkOp::Evaluate(evaluate) => &evaluate.assignments[..],
            _ => &[],
        };
        let assigned = assignments.iter().flat_map(|assignment| assignment.value.params());
        self.origins(node).flat_map(|origin| self.source.declared().node(origin).params()).chain(assigned)
    }

    /// Whether a buffer is the user's, rather than a token or one that a pass has added.
    pub fn is_declared(&self, buffer: BufferIndex) -> bool {
        buffer.index() < self.source.declared().buffers.len()
    }

    /// How many programs the user declared. Any others are the optimiser's.
    pub fn declared_programs(&self) -> usize {
        self.source.declared().programs.len()
    }

    /// Whether a launch is of a kernel that the optimiser wrote.
    pub fn is_generated(&self, launch: &Launch) -> bool {
        launch.program as usize >= self.declared_programs()
    }

    /// Whether a buffer holds the arguments of batched kernels, and so is no traffic.
    pub fn is_table(&self, buffer: BufferIndex) -> bool {
        !self.is_declared(buffer) && matches!(self.buffer(buffer).contents(), Contents::Data(_))
    }

    /// Where one of the user's buffers is kept: in one piece, or in one for each tile.
    pub fn pieces(&self, buffer: BufferIndex) -> SmallVec<[Piece; 1]> {
        let piece = |id: BufferIndex, copies| {
            let unpacked = PackPlace { pack: id, start: 0 };
            let PackPlace { pack, start } = self.packing.places.get(&id).copied().unwrap_or(unpacked);
            Piece { buffer: pack, range: start..start + self.buffer(id).len, copies }
        };
        match self.buffer(buffer).tiling() {
            Some(tiling) => tiling.tiles().map(|tile| piece(tile, tiling.copies(tile))).collect(),
            None => smallvec![piece(buffer, Vec::new())],
        }
    }

    pub fn is_packed(&self, buffer: BufferIndex) -> bool {
        self.packing.places.contains_key(&buffer)
    }

    /// A range with the unused elements that follow it, so that it touches the next packed buffer.
    pub fn padded(&self, buffer: BufferIndex, range: Range<usize>) -> Range<usize> {
        range.start..self.packing.padding.get(&(buffer, range.end)).copied().unwrap_or(range.end)
    }
}

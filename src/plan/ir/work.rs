//! The graph that is really run, and how it relates to the user's.
//!
//! Each pass rewrites a [`Work`] into an equivalent one. All ordering in it comes from accesses:
//! `after`, `uses` and callbacks have become accesses to empty buffers, called tokens, which follow a
//! node's operands. A pass that keeps the order of conflicting accesses therefore keeps the meaning.
//! The user's buffers, params and programs keep their ids; passes only append more.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::graph::{Access, Block3, BufferIndex, Declarations, Graph, Node, NodeId, NodeOptions, Op, Span};
use crate::types::Adjacency;

#[derive(Clone)]
pub(crate) struct Work {
    pub graph: Graph,
    /// For each node, the user's nodes that it does all or part of. `None` while they are the same.
    origins: Option<Adjacency>,
    /// Buffers that live inside another, each with that buffer and the element where it starts. No
    /// access names them.
    pub packed: FxHashMap<BufferIndex, (BufferIndex, usize)>,
    /// For a buffer that holds others and an element where unused ones start, where those end.
    padding: FxHashMap<(BufferIndex, usize), usize>,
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

impl Work {
    pub fn new(graph: Graph) -> Self {
        Self { graph, origins: None, packed: FxHashMap::default(), padding: FxHashMap::default() }
    }

    #[inline]
    pub fn data(&self) -> &Declarations {
        self.graph.declared()
    }

    /// The user's nodes that `node` serves. None for the download of an output.
    #[inline]
    pub fn origins(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let listed = self.origins.as_ref().map_or(&[][..], |origins| origins.row(node.0));
        listed.iter().map(|&origin| NodeId(origin)).chain(self.origins.is_none().then_some(node))
    }

    /// Where one of the user's buffers is kept: in one piece, or in one for each tile.
    pub fn pieces(&self, buffer: BufferIndex) -> smallvec::SmallVec<[Piece; 1]> {
        let piece = |id: BufferIndex, copies| {
            let (buffer, start) = self.packed.get(&id).copied().unwrap_or((id, 0));
            Piece { buffer, range: start..start + self.data().buffer(id).len, copies }
        };
        match self.data().buffer(buffer).tiling() {
            Some(tiling) => tiling.tiles().map(|tile| piece(tile, tiling.copies(tile))).collect(),
            None => smallvec::smallvec![piece(buffer, Vec::new())],
        }
    }

    /// A range with the unused elements that follow it, so that it touches the next packed buffer.
    pub fn padded(&self, buffer: BufferIndex, range: Range<usize>) -> Range<usize> {
        range.start..self.padding.get(&(buffer, range.end)).copied().unwrap_or(range.end)
    }

    /// Starts a copy with the same buffers, params and programs, and no nodes.
    pub fn rewrite(&self) -> Rewriter<'_> {
        let old = self.data();
        let catalog = crate::graph::Catalog {
            identity: old.identity,
            buffers: old.buffers.clone(),
            params: old.params.clone(),
            programs: old.programs.clone(),
            names: old.names.clone(),
            ..Default::default()
        };
        let data = Declarations {
            catalog,
            nodes: Vec::with_capacity(old.nodes.len()),
            accesses: Vec::with_capacity(old.accesses.len()),
            ..Declarations::default()
        };
        let (packed, padding) = (self.packed.clone(), self.padding.clone());
        Rewriter { old: self, data, origins: Adjacency::default(), packed, padding }
    }
}

/// Builds the next [`Work`] node by node.
pub(crate) struct Rewriter<'w> {
    old: &'w Work,
    pub data: Declarations,
    origins: Adjacency,
    pub packed: FxHashMap<BufferIndex, (BufferIndex, usize)>,
    pub padding: FxHashMap<(BufferIndex, usize), usize>,
}

impl Rewriter<'_> {
    /// Appends a node that serves the given nodes of the old work.
    pub fn push(
        &mut self,
        op: Op,
        options: Option<Box<NodeOptions>>,
        accesses: impl IntoIterator<Item = Access>,
        serves: &[NodeId],
    ) -> NodeId {
        let start = self.data.accesses.len();
        self.data.accesses.extend(accesses);
        let accesses = Span::new(start..self.data.accesses.len());
        self.data.nodes.push(Node { op, name: Span::default(), accesses, options });
        self.origins.push(serves.iter().flat_map(|&node| self.old.origins(node)).map(|origin| origin.0));
        self.data.last_node()
    }

    /// Appends an old node with other accesses.
    pub fn keep_with(&mut self, id: NodeId, accesses: impl IntoIterator<Item = Access>) -> NodeId {
        let node = self.old.data().node(id);
        self.push(node.op.clone(), node.options.clone(), accesses, &[id])
    }

    /// Appends an old node as it is.
    pub fn keep(&mut self, id: NodeId) -> NodeId {
        self.keep_with(id, self.old.data().accesses(id).iter().copied())
    }

    pub fn finish(self) -> Work {
        let Self { data, origins, packed, padding, .. } = self;
        Work { graph: Graph::from_declarations(data), origins: Some(origins), packed, padding }
    }
}

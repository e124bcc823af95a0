//! Measures a graph against the limits, so that a small file cannot ask for all memory.
//!
//! Loops and subgraphs multiply whatever a node holds, so that is counted as the graph is built.
//! The planner multiplies some nodes again, and [`check_planned`] foresees by how much.

use std::ops::Add;

use rustc_hash::FxHashMap;

use crate::file::error::{Outcome, over_limit};
use crate::file::library::{ARGUMENTS_PER_NODE, check_weight};
use crate::file::limits;
use crate::file::syntax::{Argument, Node};
use crate::graph::{
    Access, BufferIndex, Declarations, Graph, GraphError, Mistake, NodeId, Op, Scope, Subject, Term, Tiling,
};

/// What a term of an expression, a lane of a vector or a param counts for against
/// [`limits::DETAIL_BYTES`]. That allows 16 million, which take about as much memory as the most nodes.
pub(super) const TERM_BYTES: usize = 16;

/// An amount of graph. Arithmetic on it saturates.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    /// Against [`limits::NODES`].
    pub nodes: usize,
    /// Against [`limits::DETAIL_BYTES`].
    pub detail: usize,
}

impl Size {
    pub fn nodes(nodes: usize) -> Self {
        Self { nodes, detail: 0 }
    }

    pub fn detail(bytes: usize) -> Self {
        Self { nodes: 0, detail: bytes }
    }

    /// The names and constants that each copy of a node holds, without those of the nodes inside it.
    pub fn detail_of(node: &Node) -> Self {
        let lists = [&node.uses, &node.on_complete].into_iter().flatten().flat_map(|names| names.as_slice());
        let names = [&node.name, &node.kernel, &node.host, &node.index, &node.path]
            .into_iter()
            .flatten()
            .chain(lists);
        let name_bytes: usize = names.map(|name| name.len()).sum();
        let argument_bytes: usize = node.args.iter().flatten().map(argument_bytes).sum();
        // More than three are a mistake, but one that is found only in the finished graph.
        let sizes = [&node.global, &node.local, &node.offset].into_iter().flatten();
        let extra_axes: usize = sizes.map(|axes| axes.len().saturating_sub(3)).sum();
        Self::detail(name_bytes + argument_bytes + extra_axes * TERM_BYTES)
    }

    /// What an expression holds beyond the one value that any argument has room for.
    pub fn of_term(term: &Term) -> Self {
        Self::detail(TERM_BYTES).times(term.symbols().count() - 1)
    }

    pub fn times(self, count: usize) -> Self {
        Self { nodes: self.nodes.saturating_mul(count), detail: self.detail.saturating_mul(count) }
    }

    /// Refuses a whole graph of this size, if that is too much.
    pub fn check(self) -> Outcome {
        check_weight(self.nodes)?;
        if self.detail > limits::DETAIL_BYTES {
            return over_limit(too_much_detail());
        }
        Ok(())
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            nodes: self.nodes.saturating_add(other.nodes),
            detail: self.detail.saturating_add(other.detail),
        }
    }
}

fn argument_bytes(argument: &Argument) -> usize {
    let vector_bytes = |lanes: usize| lanes.saturating_sub(1) * TERM_BYTES;
    match argument {
        Argument::Bare(_) | Argument::Whole(..) => 0,
        Argument::Vector(lanes) => vector_bytes(lanes.len()),
        Argument::Table(table) => {
            let lanes = table.typed().map(|(_, values)| values.flatten().len()).sum();
            vector_bytes(lanes) + table.bytes.as_ref().map_or(0, |bytes| bytes.len())
        }
    }
}

fn too_much_detail() -> String {
    format!(
        "with loops unrolled and subgraphs included, the graph's names, expressions and constants take \
         more than the limit of {} MiB",
        limits::DETAIL_BYTES >> 20
    )
}

/// Refuses a valid graph of this `size` if it would be past a limit once it is planned.
pub(super) fn check_planned(graph: &Graph, size: Size) -> Result<(), GraphError> {
    let data = graph.declared();
    let mut forecast =
        Forecast { data, size, arguments: 0, open: Vec::new(), gathered: FxHashMap::default() };
    let refuse = |subject, why| graph.error(subject, Mistake::Invalid(why));
    for id in data.buffer_ids() {
        if let Some(tiling) = data.buffer(id).tiling() {
            // Setting or reading it lists every copy.
            forecast.add_nodes(id, tiling.count(), tiling.most_copies() - 1);
            forecast.check().map_err(|why| refuse(data.subject(id), why))?;
        }
    }
    for id in data.node_ids() {
        forecast.node(id);
        forecast.check().map_err(|why| refuse(Subject::Node(id), why))?;
    }
    Ok(())
}

/// What `plan::expand` will make of the nodes so far. It errs on the large side.
struct Forecast<'d> {
    data: &'d Declarations,
    size: Size,
    /// The accesses that are added to nodes.
    arguments: usize,
    open: Vec<Bracket>,
    /// For each tiled buffer, how many tiles this block has gathered into the whole.
    gathered: FxHashMap<BufferIndex, usize>,
}

struct Bracket {
    /// The entries of `after` and `uses` that every node inside gets, from it and from those around it.
    orderings: usize,
    /// Whether it is a loop or a branch, at whose edges all contents are back in the tiles.
    divides_blocks: bool,
}

impl Forecast<'_> {
    fn check(&self) -> Result<(), String> {
        if self.size.nodes.saturating_add(self.arguments / ARGUMENTS_PER_NODE) > limits::NODES {
            return Err(format!(
                "the graph has more than the limit of {} nodes, counting each tile of a buffer that is used \
                 whole, and the `after` and `uses` of a loop or group for each node inside it",
                limits::NODES
            ));
        }
        if self.size.detail > limits::DETAIL_BYTES {
            return Err(too_much_detail());
        }
        Ok(())
    }

    /// Counts `each` more nodes for so many tiles of a buffer.
    fn add_nodes(&mut self, whole: BufferIndex, tiles: usize, each: usize) {
        let one = Size::nodes(1) + self.name_of(whole);
        self.size = self.size + one.times(each).times(tiles);
    }

    /// Plans, traces and drawings repeat a buffer's name for each use.
    fn name_of(&self, whole: BufferIndex) -> Size {
        Size::detail(self.data.buffer(whole).name.range().len())
    }

    fn node(&mut self, id: NodeId) {
        let node = self.data.node(id);
        let accesses = self.data.accesses(id);
        let inherited = self.open.last().map_or(0, |bracket| bracket.orderings);
        let orderings = inherited + node.options().after.len() + node.options().uses.len();
        match &node.op {
            Op::Begin(scope) => {
                self.open.push(Bracket { orderings, divides_blocks: !matches!(**scope, Scope::Group(_)) });
                self.edge();
            }
            Op::Else => return self.edge(),
            Op::End => {
                self.edge();
                self.open.pop();
                return;
            }
            _ => {}
        }
        self.arguments += inherited;

        let is_by_tile = matches!(node.op, Op::Fill(_) | Op::Upload | Op::Download | Op::Swap | Op::Begin(_));
        for (index, access) in accesses.iter().enumerate() {
            let buffer = self.data.buffer(access.buffer);
            let whole = buffer.tile_of().unwrap_or(access.buffer);
            self.size = self.size + self.name_of(whole);
            match buffer.tiling() {
                None => self.use_tiles(whole, 1),
                Some(tiling) if is_by_tile => {
                    let tiles = tiling.count_touched(access.range());
                    self.use_tiles(whole, tiles);
                    // The two sides of a swap share their nodes, and one node is counted already.
                    let more = if index == 0 { tiles.saturating_sub(1) } else { 0 };
                    self.add_nodes(whole, more, 1);
                    self.arguments = self.arguments.saturating_add(more.saturating_mul(orderings));
                }
                Some(tiling) => self.use_whole(access, tiling),
            }
        }
    }

    /// Passes an edge of the innermost bracket.
    fn edge(&mut self) {
        if self.open.last().is_some_and(|bracket| bracket.divides_blocks) {
            self.gathered = FxHashMap::default();
        }
    }

    /// Tiles that are used by themselves may have to be gathered again.
    fn use_tiles(&mut self, whole: BufferIndex, tiles: usize) {
        if let Some(gathered) = self.gathered.get_mut(&whole) {
            *gathered = gathered.saturating_sub(tiles);
        }
    }

    fn use_whole(&mut self, access: &Access, tiling: &Tiling) {
        let touched = tiling.count_touched(access.range());
        self.arguments += touched;
        let gathered = self.gathered.entry(access.buffer).or_default();
        let fresh = touched.min(tiling.count() - *gathered);
        *gathered += fresh;
        // Each is copied in, and perhaps out again.
        self.add_nodes(access.buffer, fresh, 2 * tiling.most_copies());
    }
}

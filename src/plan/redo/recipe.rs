//! Cuts the graph down to the nodes that compute one temporary again, from the buffers that are still there.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;

use super::Redo;
use super::affected::{Declared, sees_outside};
use crate::graph::{Access, BufferIndex, Contents, Graph, Mode, NodeId, Op, Scope, Span};
use crate::plan::ir::{Elements, ids};

/// A graph whose only output is the wanted buffer. Its buffers and params have the ids of the user's.
pub(crate) struct Recipe {
    pub graph: Graph,
    /// The buffers and tiles that must first be given the contents that the last run left.
    pub sources: BTreeSet<BufferIndex>,
}

/// The units that compute a buffer.
struct Slice {
    taken: FixedBitSet,
    sources: BTreeSet<BufferIndex>,
    /// The buffers and tiles that they write, or need as they were before the run.
    used: BTreeSet<BufferIndex>,
    /// Those of the second kind.
    initial: BTreeSet<BufferIndex>,
}

impl Redo {
    /// How to compute what the last run left in `target`, or why that cannot be done. Of a buffer or tile,
    /// `is_held` says whether it is as that run left it, and `began_as_declared` what its name says.
    pub fn recipe(
        &self,
        graph: &Graph,
        target: BufferIndex,
        is_held: impl Fn(BufferIndex) -> bool,
        began_as_declared: impl Fn(BufferIndex) -> bool,
    ) -> Result<Recipe, String> {
        let Declared { work, units, .. } = &self.declared;
        // A buffer cannot be a source if the slice also has other uses for it.
        let mut computed = BTreeSet::<BufferIndex>::new();
        let slice = loop {
            let slice = self.declared.slice(target, |part| is_held(part) && !computed.contains(&part));
            if slice.sources.is_disjoint(&slice.used) {
                break slice;
            }
            computed.extend(slice.sources.intersection(&slice.used));
        };
        if let Some(&lost) = slice.initial.iter().find(|&&part| !began_as_declared(part)) {
            return Err(format!("`{}` no longer holds what that run started with", work.buffer_name(lost)));
        }
        if let Some(unit) = slice.taken.ones().map(|at| &units[at]).find(|unit| sees_outside(work, unit)) {
            let node = work.origins(unit.head()).next().expect("a declared node has an origin");
            return Err(format!("node `{}` uses something that is not a buffer", graph.labels().get(node)));
        }
        let taken = slice.taken.ones().flat_map(|at| ids(&units[at].nodes)).flat_map(|id| work.origins(id));
        let mut graph = keep_nodes(graph, &taken.collect());
        keep_contents(&mut graph, target, &slice.initial);
        Ok(Recipe { graph, sources: slice.sources })
    }
}

impl Declared {
    fn slice(&self, target: BufferIndex, is_source: impl Fn(BufferIndex) -> bool) -> Slice {
        let work = &self.work;
        let whole = Access::new(target, Mode::Read, 0..work.buffer(target).len);
        let mut slice = Slice {
            taken: FixedBitSet::with_capacity(self.units.len()),
            sources: BTreeSet::new(),
            used: BTreeSet::new(),
            initial: BTreeSet::new(),
        };
        let mut wanted = Elements::default();
        let mut temporaries = FxHashSet::default();
        for part in work.spread(whole) {
            if is_source(part.buffer) {
                slice.sources.insert(part.buffer);
            } else {
                wanted.add(&part);
                temporaries.insert(part.buffer);
            }
        }
        let mut written_later = FxHashSet::default();
        for (at, unit) in self.units.iter().enumerate().rev() {
            written_later.extend(unit.writes.iter().map(|write| write.buffer));
            if !unit.writes.iter().any(|write| wanted.overlaps(write)) {
                continue;
            }
            slice.taken.insert(at);
            slice.used.extend(unit.writes.iter().map(|write| write.buffer));
            for replaced in unit.writes.iter().filter(|write| write.mode == Mode::Overwrite) {
                wanted.take(replaced);
            }
            for read in &unit.reads {
                if !written_later.contains(&read.buffer) && is_source(read.buffer) {
                    slice.sources.insert(read.buffer);
                } else {
                    wanted.add(read);
                    temporaries.remove(&read.buffer);
                }
            }
        }
        // What a temporary held before the run is nobody's concern.
        slice
            .initial
            .extend(wanted.ranges().map(|(part, _)| part).filter(|part| !temporaries.contains(part)));
        slice.used.extend(&slice.initial);
        slice
    }
}

/// The graph with only these nodes, less their callbacks and the host nodes that write no buffer. The
/// others do nothing in their places, so that every id stays.
fn keep_nodes(graph: &Graph, taken: &FxHashSet<NodeId>) -> Graph {
    let old = graph.declared();
    let mut graph = graph.clone();
    let data = graph.edit();
    // Whether each open bracket stays.
    let mut open = Vec::new();
    for id in old.node_ids() {
        let stays = match &old.node(id).op {
            Op::Begin(scope) => {
                open.push(taken.contains(&id) || matches!(**scope, Scope::Group(_)));
                open[open.len() - 1]
            }
            Op::Else => open[open.len() - 1],
            Op::End => open.pop().expect("brackets match"),
            Op::Host(_) | Op::Foreign(_) => {
                taken.contains(&id) && old.accesses(id).iter().any(|access| access.mode.writes())
            }
            _ => taken.contains(&id),
        };
        let node = data.node_mut(id);
        if stays {
            node.options.iter_mut().for_each(|options| options.callbacks.clear());
        } else {
            node.op = Op::Nothing;
            node.accesses = Span::default();
            node.options = None;
        }
    }
    graph
}

/// Makes `target` the only output. Only it and the parts in `initial` keep their declared contents.
fn keep_contents(graph: &mut Graph, target: BufferIndex, initial: &BTreeSet<BufferIndex>) {
    let data = graph.edit();
    let whole = |part: BufferIndex| data.buffer(part).tile_of().unwrap_or(part);
    let output = whole(target);
    let kept: FxHashSet<_> = initial.iter().map(|&part| whole(part)).chain([output]).collect();
    for id in data.buffer_ids() {
        let buffer = data.buffer_mut(id);
        buffer.role.input = false;
        buffer.role.outlasts_size = false;
        buffer.role.output = id == output;
        if buffer.used().is_some() {
            buffer.details_mut().used = None;
        }
        if buffer.details().is_some() && !kept.contains(&id) {
            buffer.details_mut().contents = Contents::Zeros;
        }
    }
}

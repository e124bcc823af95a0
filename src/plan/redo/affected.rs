//! Finds the user's nodes whose results may differ from those of the last run.
//!
//! This looks at the graph as declared, because a merged launch says only what its nodes touch together.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;

use crate::graph::{Access, BufferIndex, Graph, Mode};
use crate::plan::expand;
use crate::plan::ir::{Elements, Unit, Work, WorkOp, ids};

/// What the caller has changed since the last run. Both lists ascend.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Changes {
    /// The user's buffers or tiles that were set.
    pub buffers: Vec<BufferIndex>,
    pub params: Vec<u32>,
}

/// The graph as declared, in units.
pub(super) struct Declared {
    pub work: Work,
    pub units: Vec<Unit>,
    /// For each unit, the params that it uses.
    params: Vec<Vec<u32>>,
    /// The units that may do something new in every run.
    restless: FixedBitSet,
    nodes: usize,
}

impl Declared {
    pub fn new(graph: &Graph) -> Self {
        let work = expand::convert(graph, false);
        let units = Unit::all(&work, work.body(), true);
        let params = |unit: &Unit| ids(&unit.nodes).flat_map(|id| work.params_of(id)).collect();
        let mut restless = reading_carried_state(&units);
        restless.extend((0..units.len()).filter(|&at| sees_outside(&work, &units[at])));
        let nodes = graph.declared().nodes.len();
        Self { params: units.iter().map(params).collect(), restless, nodes, units, work }
    }

    /// The indices of the user's nodes that `changes` affect.
    pub fn affected(&self, changes: &Changes) -> FixedBitSet {
        let work = &self.work;
        // What may differ from the same point of the last run.
        let mut changed = Elements::default();
        for &buffer in &changes.buffers {
            let whole = Access::new(buffer, Mode::Overwrite, 0..work.buffer(buffer).len);
            work.spread(whole).for_each(|part| changed.add(&part));
        }
        // The tokens that stand for the ends of affected nodes.
        let mut ends = FxHashSet::default();
        let mut affected = FixedBitSet::with_capacity(self.nodes);
        for (at, unit) in self.units.iter().enumerate() {
            let is_affected = self.restless[at]
                || self.params[at].iter().any(|param| changes.params.binary_search(param).is_ok())
                || unit.reads.iter().any(|read| changed.overlaps(read))
                || hosts_with_tokens(work, unit)
                    .flatten()
                    .any(|it| it.mode == Mode::Read && ends.contains(&it.buffer));
            if is_affected {
                unit.writes.iter().for_each(|write| changed.add(write));
                ends.extend(unit.tokens.iter().filter(|token| token.mode.writes()).map(|token| token.buffer));
                affected.extend(ids(&unit.nodes).flat_map(|id| work.origins(id)).map(|node| node.index()));
            } else {
                for replaced in unit.writes.iter().filter(|write| write.mode == Mode::Overwrite) {
                    changed.take(replaced);
                }
            }
        }
        affected
    }
}

/// The units that may read what they, or later ones, wrote in the run before.
fn reading_carried_state(units: &[Unit]) -> FixedBitSet {
    let mut replaced = Elements::default();
    let mut old_reads = Vec::with_capacity(units.len());
    for unit in units {
        old_reads.push(unit.reads.iter().flat_map(|read| replaced.outside(read)).collect::<Vec<_>>());
        unit.writes
            .iter()
            .filter(|write| write.mode == Mode::Overwrite)
            .for_each(|write| replaced.add(write));
    }
    let mut still_to_write = Elements::default();
    let mut readers = FixedBitSet::with_capacity(units.len());
    for (at, unit) in units.iter().enumerate().rev() {
        unit.writes.iter().for_each(|write| still_to_write.add(write));
        readers.set(at, old_reads[at].iter().any(|read| still_to_write.overlaps(read)));
    }
    readers
}

/// Whether a host node in it writes a buffer and `uses` something else, which may have changed unseen.
pub(super) fn sees_outside(work: &Work, unit: &Unit) -> bool {
    hosts_with_tokens(work, unit).any(|accesses| {
        accesses.iter().any(|access| work.is_declared(access.buffer) && access.mode.writes())
            && accesses
                .iter()
                .any(|access| !work.is_declared(access.buffer) && access.mode == Mode::ReadWrite)
    })
}

/// The accesses of each host node, if any has an `after` or `uses`. A kernel sees only its buffers.
fn hosts_with_tokens<'w>(work: &'w Work, unit: &Unit) -> impl Iterator<Item = &'w [Access]> {
    let nodes = ids(&unit.nodes).take_while(|_| !unit.tokens.is_empty());
    nodes.filter(|&id| matches!(work.node(id).op, WorkOp::Host | WorkOp::Foreign)).map(|id| work.accesses(id))
}

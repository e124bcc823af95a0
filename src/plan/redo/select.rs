//! Chooses the nodes of the work that an update runs.
//!
//! It starts with those that do an affected node, and adds others until two things hold:
//!
//! - Each chosen node finds what a whole run would give it. The last writer of that is chosen too, unless
//!   what it wrote in the last run is still there.
//! - Each buffer ends as a whole run would leave it. Once a chosen node or the caller has written an element,
//!   its later writers are chosen too.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;

use super::affected::Changes;
use crate::graph::{Access, BufferIndex, Mode};
use crate::plan::Plan;
use crate::plan::ir::{Elements, Item, Unit, WorkId, WorkOp, ids};

/// The part of the work that an update runs.
pub(crate) struct Selection {
    /// For each item of the work's body, its chosen nodes. A loop or branch lists itself or nothing.
    pub items: Vec<Arc<[u32]>>,
    pub is_everything: bool,
}

struct Selector<'a> {
    plan: &'a Plan,
    units: &'a [Unit],
    chosen: FixedBitSet,
}

/// `affected` holds the indices of the user's nodes.
pub(super) fn select(plan: &Plan, units: &[Unit], affected: &FixedBitSet, changes: &Changes) -> Selection {
    let work = &plan.work;
    let mut selector = Selector { plan, units, chosen: FixedBitSet::with_capacity(units.len()) };
    for (at, unit) in units.iter().enumerate() {
        let mut origins = ids(&unit.nodes).flat_map(|id| work.origins(id));
        selector.chosen.set(at, origins.any(|node| affected[node.index()]));
    }
    let mut set = Elements::default();
    for piece in changes.buffers.iter().flat_map(|&buffer| work.pieces(buffer)) {
        set.insert(piece.buffer, piece.range);
    }
    selector.add_followers(set.clone());
    loop {
        let count = selector.chosen.count_ones(..);
        selector.add_suppliers();
        if selector.chosen.count_ones(..) == count {
            return selector.finish();
        }
        selector.add_followers(set.clone());
    }
}

impl Selector<'_> {
    /// Whether a buffer's contents are gone after a run. Those of a tiled one are in its tiles.
    fn is_dropped(&self, buffer: BufferIndex) -> bool {
        self.plan.layout.is_scratch(buffer) || self.plan.work.buffer(buffer).tiling().is_some()
    }

    /// Adds the nodes that write over what chosen ones write, or pass it on. `written` is what the caller set.
    fn add_followers(&mut self, mut written: Elements) {
        let mut ends = FxHashSet::default();
        for (at, unit) in self.units.iter().enumerate() {
            let passes_on = match self.plan.work.node(unit.head()).op {
                WorkOp::Copy | WorkOp::CopyBox(_) | WorkOp::Combine(_) | WorkOp::Download => {
                    unit.reads.iter().any(|read| written.overlaps(read))
                }
                WorkOp::Notify(_) => unit.tokens.iter().any(|token| ends.contains(&token.buffer)),
                _ => false,
            };
            let writes_over = |write: &Access| !self.is_dropped(write.buffer) && written.overlaps(write);
            if self.chosen[at] || passes_on || unit.writes.iter().any(writes_over) {
                self.chosen.insert(at);
                unit.writes.iter().for_each(|write| written.add(write));
                ends.extend(unit.tokens.iter().filter(|token| token.mode.writes()).map(|token| token.buffer));
            }
        }
    }

    /// Adds the nodes that write what chosen ones need, where that has since been replaced or dropped.
    fn add_suppliers(&mut self) {
        let work = &self.plan.work;
        let mut wanted = Elements::default();
        let mut written_later = Elements::default();
        let mut served = FxHashSet::default();
        for (at, unit) in self.units.iter().enumerate().rev() {
            let head = work.node(unit.head());
            let is_gone = |part: Access| self.is_dropped(part.buffer) || written_later.overlaps(&part);
            let supplies = unit.writes.iter().any(|write| wanted.within(write).any(is_gone));
            // The host may need a value to run a node, as a branch needs its flag.
            let serves = matches!(head.op, WorkOp::Download)
                && work.origins(unit.head()).any(|node| served.contains(&node));
            for write in &unit.writes {
                wanted.take(write);
                written_later.add(write);
            }
            if self.chosen[at] || supplies || serves {
                self.chosen.insert(at);
                served.extend(work.origins(unit.head()));
                // No block inside a loop or branch needs what a dropped buffer held before.
                let needs_rest = |write: &&Access| {
                    write.mode == Mode::Write && !(head.is_control() && self.is_dropped(write.buffer))
                };
                unit.reads
                    .iter()
                    .chain(unit.writes.iter().filter(needs_rest))
                    .for_each(|need| wanted.add(need));
            }
        }
    }

    fn finish(self) -> Selection {
        let mut heads = self.chosen.ones().map(|at| self.units[at].head().0).peekable();
        let chosen_in = |item: &Item| {
            let end = match item {
                Item::Block(nodes) => nodes.end,
                Item::Control(WorkId(id)) => id + 1,
            };
            std::iter::from_fn(|| heads.next_if(|&head| head < end)).collect()
        };
        Selection {
            items: self.plan.work.body().items().iter().map(chosen_in).collect(),
            is_everything: self.chosen.is_full(),
        }
    }
}

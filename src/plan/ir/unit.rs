//! Sees a region as a flat list, in which a loop or branch is one entry like any other.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::elements::Elements;
use super::node::WorkOp;
use super::region::{Item, Loop, LoopKind, NodeRange, Region, WorkId, ids};
use super::work::Work;
use crate::graph::{Access, Mode};

/// A node of a region, with all that is inside it.
pub(crate) struct Unit {
    pub nodes: NodeRange,
    /// What it reads of the contents from before it.
    pub reads: SmallVec<[Access; 2]>,
    /// An `Overwrite` where it is certain to replace every element, and otherwise a `Write`.
    pub writes: SmallVec<[Access; 1]>,
    /// Its accesses to tokens, and to any other empty buffer.
    pub tokens: Vec<Access>,
}

impl Unit {
    /// The units of a region, in order. `by_tile` is for work whose tiled buffers are not gathered yet.
    pub fn all(work: &Work, region: &Region, by_tile: bool) -> Vec<Self> {
        let mut units = Vec::new();
        for item in region.items() {
            match item {
                Item::Block(nodes) => units.extend(ids(nodes).map(|id| Self::of_node(work, id, by_tile))),
                Item::Control(id) => units.push(Self::of_control(work, *id, by_tile)),
            }
        }
        units
    }

    /// The node itself, or the loop or branch.
    pub fn head(&self) -> WorkId {
        WorkId(self.nodes.start)
    }

    fn of_node(work: &Work, id: WorkId, by_tile: bool) -> Self {
        let mut unit = Self {
            nodes: id.0..id.0 + 1,
            reads: SmallVec::new(),
            writes: SmallVec::new(),
            tokens: Vec::new(),
        };
        for &access in work.accesses(id) {
            if work.buffer(access.buffer).len == 0 {
                unit.tokens.push(access);
            } else if by_tile {
                work.spread(access).for_each(|part| unit.add(part));
            } else {
                unit.add(access);
            }
        }
        if matches!(work.node(id).op, WorkOp::Nothing) {
            unit.reads.clear();
            unit.writes.clear();
        }
        unit
    }

    fn add(&mut self, access: Access) {
        if !matches!(access.mode, Mode::Write | Mode::Overwrite) {
            self.reads.push(access.with_mode(Mode::Read));
        }
        match access.mode {
            Mode::Read => {}
            Mode::Overwrite => self.writes.push(access),
            _ => self.writes.push(access.with_mode(Mode::Write)),
        }
    }

    pub fn of_control(work: &Work, id: WorkId, by_tile: bool) -> Self {
        let mut sum = Sum::default();
        sum.add(&Self::of_node(work, id, by_tile));
        match &work.node(id).op {
            WorkOp::Loop(found) => {
                for region in [&found.guarded, &found.body] {
                    Self::all(work, region, by_tile).iter().for_each(|unit| sum.add(unit));
                }
                if !always_runs(work, found) {
                    sum.replaced = Elements::default();
                }
            }
            WorkOp::Branch(branch) => {
                let [then, otherwise] = [&branch.then, &branch.otherwise].map(|arm| {
                    Self::all(work, arm, by_tile).iter().for_each(|unit| sum.add(unit));
                    std::mem::take(&mut sum.replaced)
                });
                for access in accesses(&then, Mode::Overwrite) {
                    otherwise.within(&access).for_each(|common| sum.replaced.add(&common));
                }
            }
            WorkOp::Evaluate(evaluate) => {
                Self::all(work, &evaluate.body, by_tile).iter().for_each(|unit| sum.add(unit));
            }
            _ => unreachable!("a region lists no other node as a control"),
        }
        sum.finish(id)
    }
}

/// Whether a loop is known to run at least one round.
fn always_runs(work: &Work, found: &Loop) -> bool {
    match found.kind {
        LoopKind::Repeat => work.fixed_value(&found.rounds).is_some_and(|rounds| rounds.to_f64() >= 1.0),
        LoopKind::While { starts_set, .. } => starts_set,
    }
}

fn accesses(elements: &Elements, mode: Mode) -> impl Iterator<Item = Access> {
    elements.ranges().map(move |(buffer, range)| Access::new(buffer, mode, range))
}

/// What some units do, one after another.
#[derive(Default)]
struct Sum {
    end: u32,
    read: Elements,
    written: Elements,
    replaced: Elements,
    tokens: IndexSet<Access, FxBuildHasher>,
}

impl Sum {
    fn add(&mut self, unit: &Unit) {
        self.end = unit.nodes.end;
        for exposed in unit.reads.iter().flat_map(|read| self.replaced.outside(read)) {
            self.read.add(&exposed);
        }
        for write in &unit.writes {
            self.written.add(write);
            if write.mode == Mode::Overwrite {
                self.replaced.add(write);
            }
        }
        self.tokens.extend(unit.tokens.iter().copied());
    }

    fn finish(self, head: WorkId) -> Unit {
        let partly = accesses(&self.written, Mode::Write).flat_map(|write| self.replaced.outside(&write));
        Unit {
            nodes: head.0..self.end,
            reads: accesses(&self.read, Mode::Read).collect(),
            writes: accesses(&self.replaced, Mode::Overwrite).chain(partly).collect(),
            tokens: self.tokens.iter().copied().collect(),
        }
    }
}

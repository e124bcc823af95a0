//! Turns the nodes of a block into steps, given where the data is at its start.
//!
//! Nodes are visited in the order of issue. Before each, whatever it reads and its site lacks is
//! brought there, so every byte moves at most once to each memory between two writes. A step needs
//! what conflicts with it in two senses: on buffers, as the user declared, and on the memory that it
//! really touches, which orders transfers and the reuse of allocations.

mod pager;
pub(crate) mod portion;
pub(crate) mod sequence;
mod steps;
mod transfer;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::pager::Pager;
use self::sequence::Sequence;
use self::steps::Steps;
use crate::graph::{Access, BufferIndex};
use crate::plan::Plan;
use crate::plan::block::{Action, Block, Step};
use crate::plan::hazard::{Effect, Tracker, Use};
use crate::plan::ir::{Work, WorkId, WorkOp};
use crate::plan::layout::View;
use crate::plan::state::State;
use crate::plan::state::residency::Residency;
use crate::types::Site;

/// Debug builds verify the blocks of at most so many steps, in graphs of at most so many nodes. The time
/// that it takes grows with the square of each.
#[cfg(debug_assertions)]
const MOST_VERIFIED_STEPS: usize = 400;
#[cfg(debug_assertions)]
const MOST_VERIFIED_NODES: usize = 1000;

struct Lowering<'p> {
    plan: &'p Plan,
    work: &'p Work,
    state: State,
    block: Block,
    steps: Steps,
    declared: Tracker<u32>,
    physical: Tracker<u32>,
    /// The physical tracker's keys for host memory. Those for allocations are their indices.
    host_keys: FxHashMap<(Site, BufferIndex), usize>,
    pager: Pager,
    /// Reused from node to node.
    uses: Vec<Use>,
    found: Vec<u32>,
}

impl Plan {
    /// Lowers these nodes of the work, and returns the state that they leave.
    pub(crate) fn lower(&self, nodes: Range<u32>, entry: &State) -> (Block, State) {
        let mut lowering = Lowering::new(self, entry, nodes.len());
        let order = self.placement.order(nodes.clone());
        if self.layout.tracks_any() {
            lowering.run_tracked(&order.unwrap_or_else(|| nodes.clone().collect()));
        } else {
            (0..nodes.len())
                .map(|at| order.as_ref().map_or(nodes.start + at as u32, |order| order[at]))
                .for_each(|id| lowering.node(WorkId(id)));
        }
        let (block, exit) = lowering.finish();
        #[cfg(debug_assertions)]
        if block.steps.len() <= MOST_VERIFIED_STEPS
            && self.work.node_count() <= MOST_VERIFIED_NODES
            && let Err(violation) = crate::plan::verify::check(self, nodes, entry, &block, &exit)
        {
            panic!("the planner made a wrong plan: {violation}");
        }
        (block, exit)
    }

    /// Whether the first host holds all of one of the user's buffers.
    pub(crate) fn is_on_host(&self, buffer: BufferIndex, state: &State) -> bool {
        self.work.pieces(buffer).iter().all(|piece| {
            let storage = state.storage(piece.buffer);
            let missing =
                || state.residency[storage.index()].missing(&piece.range, Site::HOST, |holders| holders[0]);
            !self.layout.is_tracked(storage) || missing().is_empty()
        })
    }

    /// The transfers that bring one of the user's buffers to the first host.
    pub(crate) fn lower_fetch(&self, buffer: BufferIndex, entry: &State) -> (Block, State) {
        let mut lowering = Lowering::new(self, entry, 0);
        for piece in self.work.pieces(buffer) {
            let storage = entry.storage(piece.buffer);
            if self.layout.is_tracked(storage) {
                lowering.bring(storage, piece.buffer, &piece.range, Site::HOST);
            }
        }
        lowering.finish()
    }

    /// The transfers that bring some elements of a tracked storage to the first host.
    pub(crate) fn lower_bring(
        &self,
        storage: BufferIndex,
        range: &Range<usize>,
        entry: &State,
    ) -> (Block, State) {
        let mut lowering = Lowering::new(self, entry, 0);
        lowering.pager = Pager::new(self, entry, &[]);
        lowering.bring(storage, entry.buffer_in(storage), range, Site::HOST);
        lowering.finish()
    }
}

impl<'p> Lowering<'p> {
    fn new(plan: &'p Plan, entry: &State, nodes: usize) -> Self {
        let work = &plan.work;
        Self {
            plan,
            work,
            state: entry.clone(),
            block: Block::default(),
            steps: Steps::with_capacity(
                nodes,
                nodes * work.all_accesses().len().div_ceil(work.node_count().max(1)),
            ),
            declared: Tracker::new(work.buffers.len().min(nodes)),
            physical: Tracker::new(0),
            host_keys: FxHashMap::default(),
            pager: Pager::default(),
            uses: Vec::new(),
            found: Vec::new(),
        }
    }

    /// Lowers the nodes, dropping each scratch buffer after its last use.
    fn run_tracked(&mut self, order: &[u32]) {
        let (work, layout) = (self.work, &self.plan.layout);
        let scratch = |id: u32| {
            let accesses = work.accesses(WorkId(id)).iter().map(|access| access.buffer);
            accesses.filter(|&buffer| layout.is_scratch(buffer) && layout.is_tracked(buffer))
        };
        let used = order.iter().filter(|&&id| work.node(WorkId(id)).touches_data());
        let last: FxHashMap<_, _> =
            used.flat_map(|&id| scratch(id).map(move |buffer| (buffer, id))).collect();
        self.pager = Pager::new(self.plan, &self.state, order);
        for &id in order {
            self.node(WorkId(id));
            self.pager.advance();
            for storage in scratch(id).filter(|storage| last.get(storage) == Some(&id)) {
                self.state.residency[storage.index()] = Residency::default();
                self.pager.forget(layout, storage, &mut self.state);
            }
        }
    }

    #[inline(always)]
    fn node(&mut self, id: WorkId) {
        let (node, accesses) = (self.work.node(id), self.work.accesses(id));
        let site = self.plan.placement.site(id);
        let step = Step { action: Action::Run(id), site, located: Step::AS_DECLARED, elided: false };
        let locates = (self.plan.layout.tracks_any() || self.state.any_displaced()) && node.touches_data();
        if !locates && self.declared.add_whole(self.work, accesses, &mut self.found, self.steps.next()) {
            self.steps.push(step, node.op.only_waits(), &mut self.found);
        } else {
            self.any_node(id, step, locates);
        }
        if let WorkOp::Swap = node.op {
            self.state.swap(accesses[0].buffer, accesses[1].buffer);
        }
    }

    #[inline(never)]
    fn any_node(&mut self, id: WorkId, mut step: Step, locates: bool) {
        let (node, accesses) = (self.work.node(id), self.work.accesses(id));
        let mut physical = SmallVec::<[Use; 6]>::new();
        if locates {
            step.located = self.locate(id, step.site, &mut physical);
        }
        self.uses.clear();
        self.uses.extend(accesses.iter().map(|access| Use::of(self.work, access)));
        self.declared.conflicts(&self.uses, &mut self.found, &mut |_, waits: &[u32]| self.steps.join(waits));
        self.physical.conflicts(&physical, &mut self.found, &mut |_, waits: &[u32]| self.steps.join(waits));
        let step = self.steps.push(step, node.op.only_waits(), &mut self.found);
        self.declared.record(&self.uses, &step);
        self.physical.record(&physical, &step);
    }

    /// Brings a node's data to its site, and notes the memory that it touches and what it writes.
    /// Returns where its accesses start in the block's `located`.
    fn locate(&mut self, id: WorkId, site: Site, physical: &mut SmallVec<[Use; 6]>) -> u32 {
        let declared = self.work.accesses(id);
        let located: SmallVec<[Access; 6]> = declared
            .iter()
            .map(|access| access.moved(self.state.storage(access.buffer), access.range()))
            .collect();
        if let Some(device) = site.device() {
            self.page_in(id, device, &located);
        }
        let layout = &self.plan.layout;
        let tracked = |access: &&Access| layout.is_tracked(access.buffer) && !access.range().is_empty();
        let mut needed: SmallVec<[_; 6]> = (located.iter().zip(declared))
            .filter(|(access, _)| tracked(access) && access.mode.needs_contents())
            .map(|(access, declared)| (access.buffer, declared.buffer, access.range()))
            .collect();
        // Touching ranges travel together.
        needed.sort_unstable_by_key(|(storage, _, range)| (*storage, range.start));
        needed.dedup_by(|next, kept| {
            let touches = next.0 == kept.0 && next.2.start <= kept.2.end;
            kept.2.end = if touches { kept.2.end.max(next.2.end) } else { kept.2.end };
            touches
        });
        for (storage, buffer, range) in needed {
            self.bring(storage, buffer, &range, site);
        }
        for access in located.iter().filter(tracked) {
            let effect = if access.mode.writes() { Effect::Write } else { Effect::Read };
            physical.push(self.memory(site, access.buffer, &access.range(), effect));
            if access.mode.writes() {
                self.state.residency[access.buffer.index()].write(access.range(), site);
            }
        }
        if site.device().is_none() && located[..] == *declared {
            return Step::AS_DECLARED;
        }
        let start = self.block.located.len() as u32;
        for access in located {
            let view = self.view(site, access.buffer);
            self.block.located.push(access);
            self.block.views.push(view);
        }
        start
    }

    fn view(&self, site: Site, storage: BufferIndex) -> Option<View> {
        let device = site.device()?;
        self.plan.layout.devices[device]
            .views
            .get(&storage)
            .copied()
            .or_else(|| self.state.pages.view(device, storage))
    }

    /// The memory that holds some elements of a storage at a site.
    fn memory(&mut self, site: Site, storage: BufferIndex, range: &Range<usize>, effect: Effect) -> Use {
        let (buffer, allocations) = (self.work.buffer(storage), &self.plan.layout.allocations);
        let Some(view) = self.view(site, storage) else {
            let next = allocations.len() + self.host_keys.len();
            let key = *self.host_keys.entry((site, storage)).or_insert(next);
            return Use { key, len: buffer.len, range: range.clone(), effect };
        };
        let allocation = &allocations[view.allocation as usize];
        // Sub-buffers that overlap must not be in use at once, even in different parts.
        let (len, range) = if allocation.arena {
            // The fewer the elements, the shallower the tracker's tree.
            let grains = |bytes: usize| bytes.div_ceil(self.plan.layout.devices[allocation.device].grain);
            (grains(allocation.bytes), grains(view.offset)..grains(view.offset + view.bytes))
        } else {
            (allocation.bytes, view.locate(range, buffer.ty.size()))
        };
        Use { key: view.allocation as usize, len, range, effect }
    }

    fn finish(mut self) -> (Block, State) {
        let (steps, needs) = self.steps.finish();
        (self.block.steps, self.block.needs) = (steps, Arc::new(needs));
        if !self.plan.placement.is_host_only()
            && self.block.steps.iter().any(|step| step.site != Site::HOST && !step.elided)
        {
            self.block.sequence = Some(Sequence::new(self.plan, &self.block));
        }
        (self.block, self.state)
    }
}

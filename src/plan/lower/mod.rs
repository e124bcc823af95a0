//! Turns the nodes of a block into steps, given where the data is at its start.
//!
//! Nodes are visited in the order of issue. Before each, whatever it reads and its site lacks is
//! brought there, so every byte moves at most once to each memory between two writes. A step needs
//! what conflicts with it in two senses: on buffers, as the user declared, and on the memory that it
//! really touches, which orders transfers and the reuse of allocations. Only the second sense holds a later
//! step back for a host node that writes no buffer.

mod emitter;
mod pager;
pub(crate) mod portion;
mod sequence;
mod steps;

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::emitter::Emitter;
use self::pager::Pager;
use crate::graph::{Access, BufferIndex};
use crate::plan::block::{Action, Block, Step, Traffic};
use crate::plan::hazard::{Effect, Tracker, Use};
use crate::plan::ir::{NodeRange, Work, WorkId, WorkOp};
use crate::plan::layout::Arrangement;
use crate::plan::state::State;
use crate::plan::state::residency::Residency;
use crate::types::Site;

/// Debug builds verify the blocks of at most so many steps, in graphs of at most so many nodes. The time
/// that it takes grows with the square of each.
#[cfg(debug_assertions)]
const MOST_VERIFIED_STEPS: usize = 400;
#[cfg(debug_assertions)]
const MOST_VERIFIED_NODES: usize = 1000;

/// A block as one run executes it.
pub(crate) struct Lowered {
    pub nodes: NodeRange,
    pub entry: State,
    pub block: Block,
    pub exit: State,
}

/// Lowers the nodes of one block, or some of them, and returns the state that they leave.
pub(crate) fn block(
    arrangement: Arrangement<'_>,
    nodes: impl ExactSizeIterator<Item = u32> + Clone,
    entry: &State,
) -> (Block, State) {
    let mut lowering = Lowering::new(arrangement, entry, nodes.len());
    match arrangement.placement.order(nodes.clone()) {
        order if arrangement.layout.tracks_any() => {
            lowering.run_tracked(&order.unwrap_or_else(|| nodes.clone().collect()));
        }
        Some(order) => order.into_iter().for_each(|id| lowering.node(WorkId(id))),
        None => nodes.clone().for_each(|id| lowering.node(WorkId(id))),
    }
    let (block, exit) = lowering.emitter.finish();
    #[cfg(debug_assertions)]
    if block.steps.len() <= MOST_VERIFIED_STEPS
        && arrangement.work.node_count() <= MOST_VERIFIED_NODES
        && let Err(violation) = crate::plan::verify::check(arrangement, nodes, entry, &block, &exit)
    {
        panic!("the planner made a wrong plan: {violation}");
    }
    (block, exit)
}

/// Lowers every block in declaration order, `count` times over, with new inputs each time.
pub(crate) fn runs(arrangement: Arrangement<'_>, count: usize) -> impl Iterator<Item = Lowered> {
    let blocks = arrangement.work.blocks();
    let mut state = State::new(arrangement);
    (0..count * blocks.len()).map(move |index| {
        if index % blocks.len() == 0 {
            state.give_inputs(arrangement, index == 0);
        }
        let nodes = blocks[index % blocks.len()].clone();
        let (block, exit) = block(arrangement, nodes.clone(), &state);
        Lowered { nodes, entry: std::mem::replace(&mut state, exit.clone()), block, exit }
    })
}

/// The launches and transfers of the first run, counting each block once.
pub(crate) fn traffic(arrangement: Arrangement<'_>) -> Traffic {
    let mut traffic = Traffic::new(arrangement.machine.devices.len());
    for lowered in runs(arrangement, 1) {
        traffic.add(&lowered.block.traffic(arrangement));
    }
    traffic
}

/// The transfers that bring one of the user's buffers to the first host.
pub(crate) fn fetch(arrangement: Arrangement<'_>, buffer: BufferIndex, entry: &State) -> (Block, State) {
    let mut emitter = Emitter::new(arrangement, entry, 0);
    for piece in arrangement.work.pieces(buffer) {
        let storage = entry.storage(piece.buffer);
        if arrangement.layout.is_tracked(storage) {
            emitter.bring(storage, piece.buffer, &piece.range, Site::HOST);
        }
    }
    emitter.finish()
}

/// The transfers that bring some elements of a tracked storage to the first host.
pub(crate) fn bring(
    arrangement: Arrangement<'_>,
    storage: BufferIndex,
    range: &Range<usize>,
    entry: &State,
) -> (Block, State) {
    let mut emitter = Emitter::new(arrangement, entry, 0);
    emitter.bring(storage, entry.buffer_in(storage), range, Site::HOST);
    emitter.finish()
}

struct Lowering<'p> {
    arrangement: Arrangement<'p>,
    work: &'p Work,
    emitter: Emitter<'p>,
    /// Finds the conflicts on buffers. The emitter finds those on memory.
    declared: Tracker<u32>,
    pager: Pager,
    /// Reused from node to node.
    uses: Vec<Use>,
}

impl<'p> Lowering<'p> {
    fn new(arrangement: Arrangement<'p>, entry: &State, nodes: usize) -> Self {
        Self {
            arrangement,
            work: arrangement.work,
            emitter: Emitter::new(arrangement, entry, nodes),
            declared: Tracker::new(arrangement.work.buffers.len().min(nodes)),
            pager: Pager::default(),
            uses: Vec::new(),
        }
    }

    /// Lowers the nodes, dropping each scratch buffer after its last use.
    fn run_tracked(&mut self, order: &[u32]) {
        let work = self.work;
        let layout = self.arrangement.layout;
        let scratch = |id: u32| {
            let accesses = work.accesses(WorkId(id)).iter().map(|access| access.buffer);
            accesses.filter(|&buffer| layout.is_scratch(buffer) && layout.is_tracked(buffer))
        };
        let used = order.iter().filter(|&&id| work.node(WorkId(id)).touches_data());
        let last: FxHashMap<_, _> =
            used.flat_map(|&id| scratch(id).map(move |buffer| (buffer, id))).collect();
        self.pager = Pager::new(self.arrangement, &self.emitter.state, order);
        for &id in order {
            self.node(WorkId(id));
            self.pager.advance();
            for storage in scratch(id).filter(|storage| last.get(storage) == Some(&id)) {
                self.emitter.state.residency[storage.index()] = Residency::default();
                self.pager.forget(layout, storage, &mut self.emitter.state);
            }
        }
    }

    #[inline(always)]
    fn node(&mut self, id: WorkId) {
        let node = self.work.node(id);
        let accesses = self.work.accesses(id);
        let site = self.arrangement.placement.site(id);
        let step = Step { action: Action::Run(id), site, located: Step::AS_DECLARED, elided: false };
        let locates = (self.arrangement.layout.tracks_any() || self.emitter.state.any_displaced())
            && node.touches_data();
        if !locates
            && self.declared.add_whole(
                self.work,
                accesses,
                &mut self.emitter.found,
                self.emitter.steps.next(),
            )
        {
            self.emitter.steps.push(step, node.op.only_waits(), &mut self.emitter.found);
        } else {
            self.any_node(id, step, locates);
        }
        if let WorkOp::Swap = node.op {
            self.emitter.state.swap(accesses[0].buffer, accesses[1].buffer);
        }
    }

    #[inline(never)]
    fn any_node(&mut self, id: WorkId, mut step: Step, locates: bool) {
        let node = self.work.node(id);
        let accesses = self.work.accesses(id);
        let mut physical = SmallVec::<[Use; 6]>::new();
        if locates {
            step.located = self.locate(id, step.site, &mut physical);
        }
        self.uses.clear();
        self.uses.extend(accesses.iter().map(|access| Use::of(self.work, access)));
        let Emitter { steps, found, .. } = &mut self.emitter;
        self.declared.conflicts(&self.uses, found, &mut |_, waits: &[u32]| steps.join(waits));
        let step = self.emitter.push(step, node.op.only_waits(), &physical);
        if locates && matches!(node.op, WorkOp::Host) && self.work.only_reads(id) {
            // It has the host's copy, so a device may change its own meanwhile, as when a snapshot is saved.
            let layout = self.arrangement.layout;
            self.uses.retain(|each| !layout.is_tracked(BufferIndex(each.key as u32)));
        }
        self.declared.record(&self.uses, &step);
    }

    /// Brings a node's data to its site, and notes the memory that it touches and what it writes.
    /// Returns where its accesses start in the block's `located`.
    fn locate(&mut self, id: WorkId, site: Site, physical: &mut SmallVec<[Use; 6]>) -> u32 {
        let declared = self.work.accesses(id);
        let located: SmallVec<[Access; 6]> = declared
            .iter()
            .map(|access| access.moved(self.emitter.state.storage(access.buffer), access.range()))
            .collect();
        if let Some(device) = site.device() {
            self.pager.page_in(&mut self.emitter, id, device, &located);
        }
        let layout = self.arrangement.layout;
        let tracked = |access: &&Access| layout.is_tracked(access.buffer) && !access.range().is_empty();
        // Each access whose contents are needed, with the buffer that is in its storage.
        let mut needed: SmallVec<[(Access, BufferIndex); 6]> = (located.iter().zip(declared))
            .filter(|(access, _)| tracked(access) && access.mode.needs_contents())
            .map(|(access, declared)| (*access, declared.buffer))
            .collect();
        // Touching ranges travel together.
        needed.sort_unstable_by_key(|(access, _)| (access.buffer, access.start));
        needed.dedup_by(|(next, _), (kept, _)| {
            let touches = next.buffer == kept.buffer && next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        for (access, buffer) in needed {
            self.emitter.bring(access.buffer, buffer, &access.range(), site);
        }
        for access in located.iter().filter(tracked) {
            let effect = if access.mode.writes() { Effect::Write } else { Effect::Read };
            physical.push(self.emitter.memory(site, access.buffer, &access.range(), effect));
            if access.mode.writes() {
                self.emitter.state.residency[access.buffer.index()].write(access.range(), site);
            }
        }
        if site.device().is_none() && located[..] == *declared {
            return Step::AS_DECLARED;
        }
        let start = self.emitter.block.located.len() as u32;
        for access in located {
            let view = self.emitter.view(site, access.buffer);
            self.emitter.block.located.push(access);
            self.emitter.block.views.push(view);
        }
        start
    }
}

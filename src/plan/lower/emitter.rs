//! Appends steps to a block, orders them by the memory that they touch, and adds the transfers that bring
//! data to where it is needed.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::sequence::sequence;
use super::steps::Steps;
use crate::graph::BufferIndex;
use crate::plan::block::{Action, Block, Step, Transfer};
use crate::plan::hazard::{Effect, Tracker, Use};
use crate::plan::ir::Work;
use crate::plan::layout::{Arrangement, View};
use crate::plan::route::{Hop, route};
use crate::plan::state::State;
use crate::types::Site;

pub(super) struct Emitter<'p> {
    pub arrangement: Arrangement<'p>,
    work: &'p Work,
    /// Where the data is after the steps so far.
    pub state: State,
    pub block: Block,
    pub steps: Steps,
    /// What the next step is known to need so far.
    pub found: Vec<u32>,
    physical: Tracker<u32>,
    /// The tracker's keys for host memory. Those for allocations are their indices.
    host_keys: FxHashMap<(Site, BufferIndex), usize>,
}

impl<'p> Emitter<'p> {
    /// Makes room for the steps of so many nodes.
    pub fn new(arrangement: Arrangement<'p>, entry: &State, nodes: usize) -> Self {
        let work = arrangement.work;
        let accesses_per_node = work.all_accesses().len().div_ceil(work.node_count().max(1));
        Self {
            arrangement,
            work,
            state: entry.clone(),
            block: Block::default(),
            steps: Steps::with_capacity(nodes, nodes * accesses_per_node),
            found: Vec::new(),
            physical: Tracker::new(0),
            host_keys: FxHashMap::default(),
        }
    }

    /// Appends a step that needs those in `found`, and those that conflict with it on `memory`.
    pub fn push(&mut self, step: Step, only_waits: bool, memory: &[Use]) -> u32 {
        self.physical.conflicts(memory, &mut self.found, &mut |_, waits: &[u32]| self.steps.join(waits));
        let id = self.steps.push(step, only_waits, &mut self.found);
        self.physical.record(memory, &id);
        id
    }

    /// The block, and the state that it leaves.
    pub fn finish(self) -> (Block, State) {
        let (steps, needs) = self.steps.finish();
        let mut block = Block { steps, needs: Arc::new(needs), ..self.block };
        let leaves_first_host = |step: &Step| step.site != Site::HOST && !step.elided;
        if !self.arrangement.placement.is_host_only() && block.steps.iter().any(leaves_first_host) {
            block.sequence = Some(sequence(self.arrangement, &block));
        }
        (block, self.state)
    }

    /// Where a storage is on a device now.
    pub fn view(&self, site: Site, storage: BufferIndex) -> Option<View> {
        let device = site.device()?;
        self.arrangement.layout.devices[device]
            .views
            .get(&storage)
            .copied()
            .or_else(|| self.state.pages.view(device, storage))
    }

    /// The memory that holds some elements of a storage at a site.
    pub fn memory(&mut self, site: Site, storage: BufferIndex, range: &Range<usize>, effect: Effect) -> Use {
        let buffer = self.work.buffer(storage);
        let allocations = &self.arrangement.layout.allocations;
        let Some(view) = self.view(site, storage) else {
            let next = allocations.len() + self.host_keys.len();
            let key = *self.host_keys.entry((site, storage)).or_insert(next);
            return Use { key, len: buffer.len, range: range.clone(), effect };
        };
        let allocation = &allocations[view.allocation as usize];
        // Sub-buffers that overlap must not be in use at once, even in different parts.
        let (len, range) = if allocation.arena {
            // The fewer the elements, the shallower the tracker's tree.
            let grains =
                |bytes: usize| bytes.div_ceil(self.arrangement.layout.devices[allocation.device].grain);
            (grains(allocation.bytes), grains(view.offset)..grains(view.offset + view.bytes))
        } else {
            (allocation.bytes, view.locate(range, buffer.ty.size()))
        };
        Use { key: view.allocation as usize, len, range, effect }
    }

    /// Makes `site` hold `range` of a storage.
    pub fn bring(&mut self, storage: BufferIndex, buffer: BufferIndex, range: &Range<usize>, site: Site) {
        let declared = self.work.buffer(storage);
        let residency = &self.state.residency[storage.index()];
        let hops = route(self.arrangement.machine, residency, declared.image().is_some(), range, site);
        for Hop { range, from, to, relay } in hops {
            let bytes = range.len() * declared.ty.size();
            self.transfer(Transfer { storage, buffer, range, bytes, from, to, view: None, relay });
        }
    }

    fn transfer(&mut self, mut transfer: Transfer) {
        let Transfer { storage, from, to, .. } = transfer;
        let site = from.filter(|from| from.device().is_some()).unwrap_or(to);
        transfer.view = self.view(site, storage);
        let ends = from.map(|from| (from, Effect::Read)).into_iter().chain([(to, Effect::Write)]);
        let uses: SmallVec<[Use; 2]> =
            ends.map(|(end, effect)| self.memory(end, storage, &transfer.range, effect)).collect();
        self.state.residency[storage.index()].add(&transfer.range, to);

        let action = Action::Transfer(self.block.transfers.len() as u32);
        self.block.transfers.push(transfer);
        self.push(Step { action, site, located: Step::AS_DECLARED, elided: false }, false, &uses);
    }
}

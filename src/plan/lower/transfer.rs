//! Adds the transfers that bring data to where it is needed.

use std::ops::Range;

use smallvec::SmallVec;

use super::Lowering;
use crate::graph::BufferIndex;
use crate::plan::block::{Action, Step, Transfer};
use crate::plan::hazard::{Effect, Use};
use crate::plan::route::{Hop, route};
use crate::types::Site;

impl Lowering<'_> {
    /// Makes `site` hold `range` of a storage.
    pub(super) fn bring(
        &mut self,
        storage: BufferIndex,
        buffer: BufferIndex,
        range: &Range<usize>,
        site: Site,
    ) {
        let declared = self.work.buffer(storage);
        let residency = &self.state.residency[storage.index()];
        let hops = route(&self.plan.machine, residency, declared.image().is_some(), range, site);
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
        self.physical.conflicts(&uses, &mut self.found, &mut |_, waits: &[u32]| self.steps.join(waits));
        let step = Step { action, site, located: Step::AS_DECLARED, elided: false };
        let step = self.steps.push(step, false, &mut self.found);
        self.physical.record(&uses, &step);
    }
}

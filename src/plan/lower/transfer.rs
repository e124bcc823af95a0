//! Routes data to where it is needed. Devices exchange it through their hosts.

use std::ops::Range;

use smallvec::SmallVec;

use super::Lowering;
use crate::graph::BufferIndex;
use crate::plan::block::{Action, Step, Transfer};
use crate::plan::hazard::{Effect, Use};
use crate::types::Site;

impl Lowering<'_> {
    /// Makes `site` hold `range` of a storage. `relay` says that it is on its way to a device. Returns
    /// whether any of it came from a device.
    pub(super) fn bring(
        &mut self,
        storage: BufferIndex,
        buffer: BufferIndex,
        range: &Range<usize>,
        site: Site,
        relay: bool,
    ) -> bool {
        let machine = &self.plan.machine;
        let host = machine.host_of(site);
        let last_hop =
            |holders: &[Site]| match holders.iter().find(|&&holder| machine.host_of(holder) == site) {
                _ if site != host => host,
                Some(&own_device) => own_device,
                None => machine.host_of(holders[share(holders, site)]),
            };
        let mut from_device = false;
        for (range, mut from) in self.state.residency[storage.index()].missing(range, site, last_hop) {
            // Not every driver can fill an image.
            if site != host && self.data.buffer(storage).image().is_some() {
                from = Some(host);
            }
            let on_to_device = relay || site != host;
            let this_from_device = match from {
                Some(Site::Device(_)) => true,
                Some(from) => self.bring(storage, buffer, &range, from, on_to_device),
                None => false,
            };
            from_device |= this_from_device;
            let bytes = range.len() * self.data.buffer(storage).ty.size();
            let relay = on_to_device && this_from_device;
            self.transfer(Transfer { storage, buffer, range, bytes, from, to: site, view: None, relay });
        }
        from_device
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

/// Which of `holders` serves another host. The hosts among them share that work, so that what many
/// need fans out as a tree and not from one.
pub(in crate::plan) fn share(holders: &[Site], asking: Site) -> usize {
    let (Site::Host(rank) | Site::Device(rank)) = asking;
    let hosts = holders.partition_point(|holder| holder.device().is_none());
    (usize::from(rank).wrapping_mul(0x9e37_79b9) >> 8) % hosts.max(1)
}

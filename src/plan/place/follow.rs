//! Places copies, fills and uploads. They cost little wherever they run, so they follow the data.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::{Access, BufferIndex};
use crate::plan::ir::WorkOp;
use crate::plan::machine::eligible::Eligibility;
use crate::types::Site;

/// A copy goes where its source was last used. Failing that it goes, like a fill or an upload, where
/// its target is next used, in this run or the next. A tile is gathered where the whole is used.
pub(super) fn follow_data(judge: &Eligibility<'_>, sites: &mut [Option<Site>]) {
    let work = judge.work;
    let gathers = |accesses: &[Access]| work.buffer(accesses[0].buffer).tile_of() == Some(accesses[1].buffer);
    let forwards = work.node_ids().map(|id| (id, true));
    let backwards = || work.node_ids().rev().map(|id| (id, false));
    let mut last = FxHashMap::default();
    let mut next = FxHashMap::default();
    for (id, forwards) in forwards.chain(backwards()).chain(backwards()) {
        let node = work.node(id);
        let accesses = work.accesses(id);
        let seen: &mut FxHashMap<BufferIndex, Site> = if forwards { &mut last } else { &mut next };
        let guide = match (&node.op, forwards) {
            (WorkOp::Copy | WorkOp::CopyBox(_), true) if !gathers(accesses) => Some(accesses[0].buffer),
            (WorkOp::Copy | WorkOp::CopyBox(_), false) => Some(accesses[1].buffer),
            (WorkOp::Fill(_) | WorkOp::Upload, false) => Some(accesses[0].buffer),
            _ => None,
        };
        // A device holds all that any node there reaches of a buffer, so many small copies add up.
        let reach = |access: &Access| match node.op {
            WorkOp::Copy | WorkOp::Fill(_) => access.moved(access.buffer, 0..work.buffer(access.buffer).len),
            _ => *access,
        };
        let able = |site: &Site| {
            let reached: SmallVec<[_; 2]> = accesses.iter().map(reach).collect();
            site.device().is_none_or(|device| judge.check(node, &reached, device).is_ok())
        };
        let site = &mut sites[id.index()];
        *site = site.or_else(|| seen.get(&guide?).copied().filter(able));
        if let (Some(site), false) = (*site, matches!(node.op, WorkOp::Download | WorkOp::Notify(_))) {
            seen.extend(accesses.iter().map(|access| (access.buffer, site)));
        }
    }
    // An upload that nothing follows still goes to a device.
    for id in work.node_ids().filter(|&id| matches!(work.node(id).op, WorkOp::Upload)) {
        if sites[id.index()].and_then(Site::device).is_none() {
            sites[id.index()] = judge.devices(work.node(id), work.accesses(id)).ok().map(|able| able[0]);
        }
    }
}

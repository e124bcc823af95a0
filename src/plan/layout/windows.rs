//! Finds the part of each storage that each device can reach.

use std::collections::BTreeMap;
use std::ops::Range;

use petgraph::unionfind::UnionFind;

use crate::graph::BufferIndex;
use crate::plan::Machine;
use crate::plan::ir::{Work, WorkId, WorkOp};
use crate::plan::place::Placement;
use crate::types::Site;

/// The window of each storage that one device uses, in elements.
pub(crate) type Windows = BTreeMap<BufferIndex, Range<usize>>;

/// Where the storages are used.
pub(super) struct Reach {
    /// By device.
    pub windows: Vec<Windows>,
    /// For each storage, whether it is ever anywhere but on the first host.
    pub tracked: Vec<bool>,
}

/// Storages that are ever swapped with each other are treated alike.
pub(super) fn reach(work: &Work, placement: &Placement, machine: &Machine) -> Reach {
    let mut classes = UnionFind::<u32>::new(work.buffers.len());
    for id in work.node_ids().filter(|&id| matches!(work.node(id).op, WorkOp::Swap)) {
        classes.union(work.accesses(id)[0].buffer.0, work.accesses(id)[1].buffer.0);
    }
    let class = classes.into_labeling();
    let mut hulls = vec![Vec::<(Site, Range<usize>)>::new(); class.len()];
    // A window starts at a whole vector, so that its vectors are aligned.
    let mut lanes = vec![1; class.len()];
    let away = |id: &WorkId| placement.site(*id) != Site::HOST && work.node(*id).touches_data();
    for id in work.node_ids().filter(away) {
        let node = work.node(id);
        let site = placement.site(id);
        for (index, access) in work.accesses(id).iter().enumerate() {
            let is_whole = node.needs_whole_buffer(index);
            let range = if is_whole { 0..work.buffer(access.buffer).len } else { access.range() };
            let class = class[access.buffer.index()] as usize;
            lanes[class] = lanes[class].max(access.lanes());
            let hulls = &mut hulls[class];
            match hulls.iter_mut().find(|(known, _)| *known == site) {
                _ if range.is_empty() => {}
                Some((_, hull)) => *hull = hull.start.min(range.start)..hull.end.max(range.end),
                None => hulls.push((site, range)),
            }
        }
    }
    let mut windows = vec![Windows::new(); machine.devices.len()];
    for storage in work.buffer_ids() {
        let class = class[storage.index()] as usize;
        for (site, hull) in &hulls[class] {
            if let Some(device) = site.device() {
                windows[device].insert(storage, hull.start - hull.start % lanes[class]..hull.end);
            }
        }
    }
    let tracked = class.iter().map(|&class| !hulls[class as usize].is_empty()).collect();
    Reach { windows, tracked }
}

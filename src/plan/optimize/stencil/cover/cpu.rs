//! Chooses patches for a CPU, whose local memory is its cache. Costs are in units of one step on one cell.

use super::{Cover, Patch, Sweeping, Zone, ceil_div, combinations, doublings, round_counts};
use crate::clc::stencil::{Cuboid, Margin};
use crate::plan::DeviceDescription;
use crate::plan::optimize::stencil::group::Group;
use crate::plan::optimize::stencil::step::StepKind;

/// About half of a cache is free.
const MOST_BYTES: u64 = 512 << 10;
/// Loading or storing a cell.
const MEMORY: f64 = 3.0;
/// Starting a row of a patch, with the cells that are left over from its vectors.
const ROW: f64 = 48.0;
const LAUNCH: f64 = 50_000.0;
/// Some tenths of a second.
const MOST_WORK: i64 = 1 << 30;
/// The floats in the widest vector.
const LANES: i64 = 16;

pub(super) fn choose(
    group: &Group,
    slab: Cuboid,
    all_rounds: i64,
    device: &DeviceDescription,
) -> Option<Cover> {
    let room = device.capabilities.local_memory.min(MOST_BYTES) as i64;
    // A single work item has its loops vectorised instead.
    let items = if device.quirks().vectorises_items { LANES } else { 1 };
    let cores = combinations(slab.extents().map(|extent| doublings(extent).collect()));
    let mut covers = Vec::new();
    for rounds in round_counts(group, slab, all_rounds, MOST_WORK) {
        let halo = group.halo(rounds);
        let patches = cores.iter().filter_map(|&core| Patch::new(group, core, halo));
        let cover = |patch| Cover { slab, rounds, items, sweeping: Sweeping::ByRows, patch, tiling: None };
        covers.extend(patches.filter(|patch| patch.bytes(group) <= room).map(cover));
    }
    let units = i64::from(device.capabilities.compute_units).max(1);
    let costs = covers.into_iter().map(|cover| (cost_of_round(&cover, group, units), cover));
    costs.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, cover)| cover)
}

/// The cost of going over the core and a margin once.
fn cost_of_sweep(patch: &Patch, margin: Margin) -> f64 {
    let size = |axis: usize| (patch.core[axis] + margin.widths()[axis]).min(patch.extents()[axis]) as f64;
    (size(0) + ROW) * size(1) * size(2)
}

fn cost_of_round(cover: &Cover, group: &Group, units: i64) -> f64 {
    let Cover { patch, rounds, .. } = cover;
    let sweeps = group.steps.iter().zip(&group.margins).filter(|it| !matches!(it.0.kind, StepKind::Swap(_)));
    let mean_growth = group.growth.times(rounds / 2);
    let steps: f64 = sweeps.map(|(_, margin)| cost_of_sweep(patch, margin.plus(mean_growth))).sum();
    let loads = group.fields.values().filter(|field| field.load.is_some()).count() as f64;
    let stores = group.fields.values().filter(|field| field.is_stored).count() as f64;
    let traffic = loads * cost_of_sweep(patch, patch.halo) + stores * cost_of_sweep(patch, Margin::default());
    let waves = ceil_div(cover.untiled().iter().map(Zone::work_groups).sum(), units) as f64;
    waves * steps + (waves * MEMORY * traffic + LAUNCH) / *rounds as f64
}

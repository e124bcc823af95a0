//! Cuts the last axis of one launch into the parts that devices run.

use std::ops::Range;

use super::shares::Share;
use crate::clc::Reason;
use crate::graph::Access;
use crate::plan::Machine;
use crate::plan::ir::Work;
use crate::plan::optimize::wide::{Part, Wide};
use crate::types::{Bands, DeviceKind};

/// A part has edges only if it is this many times as thick as one. In a thinner one little is left to run
/// while the halo travels.
const THINNEST: usize = 4;
/// Where `local` is left to the driver, parts are multiples of these, in which it finds good work-groups:
/// of work items with one axis, and of rows with more. An edge should be thin, so it takes fewer rows.
const ITEM_GRAIN: usize = 256;
const ROW_GRAIN: usize = 16;
const EDGE_ROW_GRAIN: usize = 8;
/// A small launch gets a finer grain, so that each device has about this many and shares stay fair.
const GRAINS_PER_DEVICE: usize = 16;

/// A device's part of a launch's last axis.
#[derive(Clone)]
pub(super) struct Cut {
    device: usize,
    range: Range<usize>,
}

/// The cuts are whole work-groups, and none is idle.
pub(super) fn cut(work: &Work, wide: &Wide, shares: &[Share]) -> Result<Vec<Cut>, Reason> {
    let launch = wide.launch();
    let extent = launch.global[launch.global.len() - 1];
    let offset = launch.offset.last().copied().unwrap_or(0);
    let reached = |(access, bands): (&Access, Option<Bands>)| {
        let Bands { items, stride, .. } = bands?;
        Some((access.end * work.buffer(access.buffer).ty.size()).div_ceil(stride).saturating_mul(items))
    };
    // The work items past this touch nothing.
    let busy = wide.bands().filter_map(reached).max().unwrap_or(0).saturating_sub(offset).min(extent);
    let coarsest = if launch.global.len() == 1 { ITEM_GRAIN } else { ROW_GRAIN };
    let free_grain = (busy / shares.len() / GRAINS_PER_DEVICE).next_power_of_two().min(coarsest);
    let grain = launch.local.last().copied().unwrap_or(free_grain);
    let grains = busy.div_ceil(grain);
    let count = shares.len().min(grains);
    if count < 2 {
        return Err("it has too few rows or work-groups".into());
    }
    let mut cuts = Vec::<Cut>::new();
    let mut dealt = 0.0;
    for (index, share) in shares.iter().take(count).enumerate() {
        dealt += share.fraction;
        let start = cuts.last().map_or(0, |cut| cut.range.end);
        let later_devices = count - 1 - index;
        let fair_end = (dealt * grains as f64).round() as usize;
        let end = fair_end.clamp(start / grain + 1, grains - later_devices) * grain;
        cuts.push(Cut { device: share.device, range: start..if later_devices == 0 { extent } else { end } });
    }
    Ok(cuts)
}

/// Each launch of a node that has these cuts, with its device. Next to a cut between hosts, the work items
/// that read the halo get a launch of their own, so that the rest can run while the halo crosses the network.
pub(super) fn launches(machine: &Machine, wide: &Wide, cuts: &[Cut]) -> Vec<(usize, Part)> {
    let thickness = edge_thickness(wide);
    let mut edges = Vec::new();
    let mut interiors = Vec::new();
    for (index, &Cut { device, ref range }) in cuts.iter().enumerate() {
        let has_windows = machine.devices[device].trust().moved_pointers;
        let has_edges = thickness > 0 && range.len() / THINNEST >= thickness;
        let is_remote = |other: &Cut| machine.devices[other.device].host != machine.devices[device].host;
        let edge =
            |start: usize| (device, Part { range: start..start + thickness, padded: None, has_windows });
        let mut range = range.clone();
        if has_edges && cuts[..index].last().is_some_and(is_remote) {
            edges.push(edge(range.start));
            range.start += thickness;
        }
        if has_edges && cuts.get(index + 1).is_some_and(is_remote) {
            range.end -= thickness;
            edges.push(edge(range.end));
        }
        // The interior launches as much as the whole part would, for which a driver finds better
        // work-groups. A barrier may not go behind the test that this needs.
        let padded = (!wide.cooperates()).then(|| launched(machine, wide, cuts, device));
        interiors.push((device, Part { range, padded, has_windows }));
    }
    // The edges go first, so that no device has begun its long kernel before it is asked for a halo.
    edges.into_iter().chain(interiors).collect()
}

/// How much of the last axis, next to a cut, reads the halo.
fn edge_thickness(wide: &Wide) -> usize {
    let launch = wide.launch();
    let reach = |bands: Bands| {
        // A launch of one axis may be cut inside a row.
        let is_cut_inside = !launch.local.last().unwrap_or(&1).is_multiple_of(bands.items);
        (bands.halo().div_ceil(bands.stride) + usize::from(is_cut_inside)).saturating_mul(bands.items)
    };
    let free_grain = if launch.global.len() == 1 { ITEM_GRAIN } else { EDGE_ROW_GRAIN };
    let grain = launch.local.last().copied().unwrap_or(free_grain);
    wide.bands()
        .filter_map(|(_, bands)| bands.filter(|it| !it.are_disjoint()))
        .map(reach)
        .max()
        .unwrap_or(0)
        .div_ceil(grain)
        .saturating_mul(grain)
}

/// How much of the last axis a device launches for its part.
fn launched(machine: &Machine, wide: &Wide, cuts: &[Cut], device: usize) -> usize {
    // PoCL can abort if one kernel first runs at two sizes at once, so CPU devices all launch the same.
    let is_cpu = |device: usize| machine.devices[device].kind == DeviceKind::Cpu;
    let alike = cuts.iter().filter(|cut| cut.device == device || is_cpu(cut.device) && is_cpu(device));
    let longest = alike.map(|cut| cut.range.len()).max().unwrap_or(1);
    // A driver that chooses the work-groups would find no good ones in an odd number.
    let is_free = wide.launch().local.is_empty() && wide.launch().global.len() == 1;
    if is_free { longest.next_multiple_of(longest.next_power_of_two().min(ITEM_GRAIN)) } else { longest }
}

//! Divides kernels with patterns over devices, along the last axis of their launches.
//!
//! Kernels that share patterned buffers are divided together and in the same proportions, or not at
//! all. Each device then keeps its rows from one to the next, and only halos move.

mod parts;
mod shares;

use std::collections::BTreeMap;

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use self::parts::{Cut, cut, launches};
use self::shares::Splittable;
pub(super) use self::shares::{Apportioner, Share};
use super::context::Optimizer;
use super::private;
use super::wide::Wide;
use crate::clc::Kernel;
use crate::clc::{Asks, Reason};
use crate::graph::{Access, Launch, Pin};
use crate::plan::DeviceDescription;
use crate::types::Trust;

use crate::plan::Split;
use crate::plan::ir::{Directives, Rewriter, Work, WorkId, WorkOp, ids};
use crate::plan::machine::eligible::Eligibility;
use crate::types::{Bands, ElementType};

/// Below this many work items nobody expects a split, so none is explained.
const LARGE: usize = 1 << 16;

pub(super) fn applies(optimizer: &Optimizer<'_>) -> bool {
    optimizer.options.split != Split::Never && optimizer.machine.devices.len() > 1
}

/// The shares in which the kernels among some nodes would be split, if all of them would be.
pub(super) fn shares_of(
    optimizer: &mut Optimizer<'_>,
    work: &Work,
    apportioner: &Apportioner<'_>,
    nodes: &[WorkId],
) -> Result<Vec<Share>, Reason> {
    let judge = optimizer.judge(work);
    let mut family = Vec::new();
    for (id, launch) in nodes.iter().filter_map(|&id| Some((id, work.node(id).launch()?))) {
        let wide = Wide::of_launch(&mut optimizer.callees, work, id, launch)?;
        family.push(Splittable { id, devices: devices(&judge, id, &wide)?, wide });
    }
    if family.iter().any(|each| each.devices != family[0].devices) {
        return Err("its kernels may run on different devices".into());
    }
    apportioner.shares(&family.iter().collect::<Vec<_>>(), optimizer.always_splits())
}

/// `fused` says what the generated nodes consist of.
pub(super) fn split(
    optimizer: &mut Optimizer<'_>,
    work: &Work,
    mut fused: FxHashMap<WorkId, Wide>,
) -> Option<Work> {
    let always = optimizer.always_splits();
    if !applies(optimizer) {
        return None;
    }
    let judge = optimizer.judge(work);
    let mut candidates = Vec::new();
    let mut refusals = Vec::new();
    for id in work.node_ids() {
        let Some(launch) = work.node(id).launch() else { continue };
        let wide = match fused.remove(&id) {
            Some(wide) => Ok(wide),
            None if work.accesses(id).iter().all(|access| !access.is_divided()) => continue,
            None => Wide::of_launch(&mut optimizer.callees, work, id, launch),
        };
        match wide.and_then(|wide| Ok(Splittable { id, devices: devices(&judge, id, &wide)?, wide })) {
            Ok(candidate) => candidates.push(candidate),
            Err(why) => refusals.push((id, why)),
        }
    }

    let mut parts = FxHashMap::default();
    let apportioner = (!candidates.is_empty()).then(|| Apportioner::new(judge));
    for family in families(work, &candidates) {
        let shares = apportioner.as_ref()?.shares(&family, always);
        for each in family {
            match shares.clone().and_then(|shares| cut(work, &each.wide, &shares)) {
                Ok(cuts) => _ = parts.insert(each.id, (&each.wide, cuts)),
                Err(why) => refusals.push((each.id, why)),
            }
        }
    }
    for (id, why) in refusals {
        if always || work.node(id).launch().is_some_and(|launch| launch.work_items() >= LARGE) {
            optimizer.notes.say(work, id, format!("not split: {why}"));
        }
    }
    if parts.is_empty() {
        return None;
    }
    let mut new = Rewriter::new(work);
    new.rewrite_blocks(|new, nodes| {
        for id in ids(&nodes) {
            match parts.get(&id) {
                Some((wide, cuts)) => write_parts(optimizer, work, new, id, wide, cuts),
                None => _ = new.keep(id),
            }
        }
    });
    Some(new.finish())
}

/// Appends the launches that stand for a node.
fn write_parts(
    optimizer: &mut Optimizer<'_>,
    work: &Work,
    new: &mut Rewriter<'_>,
    id: WorkId,
    wide: &Wide,
    cuts: &[Cut],
) {
    let whole = work.node(id).directives();
    let extent = *wide.launch().global.last().expect("a launch has an axis") as f64;
    for (device, part) in launches(optimizer.machine, wide, cuts) {
        let cost_us = whole.cost_us.map(|cost| cost * part.range.len() as f64 / extent);
        let (op, accesses) = wide.node(work, Some(&part), &mut optimizer.generated);
        new.push(op, Directives { pin: Some(Pin::Index(device)), cost_us, ..whole }, accesses, &[id]);
    }
    optimizer.notes.say(work, id, format!("split over {} devices", cuts.len()));
}

/// Whether the two sides of a cut between work-groups have no element in common.
fn part_cleanly(bands: &Bands, launch: &Launch) -> bool {
    let group = launch.local.last().copied().unwrap_or(1);
    let offset = launch.offset.last().copied().unwrap_or(0);
    bands.are_disjoint() && group.is_multiple_of(bands.items) && offset.is_multiple_of(bands.items)
}

/// The devices that could run parts of a node, if it can be split.
fn devices(judge: &Eligibility<'_>, id: WorkId, wide: &Wide) -> Result<Vec<usize>, Reason> {
    let work = judge.work;
    let accesses = || wide.accesses().filter(|access| work.buffer(access.buffer).len > 0);
    let is_shared = |written: &Access, bands: &Option<Bands>| {
        let mut others = wide.bands().filter(|(other, _)| other.buffer == written.buffer);
        !bands.as_ref().is_some_and(|bands| part_cleanly(bands, wide.launch()))
            || others.any(|(_, other)| other != *bands)
    };
    let mut writes =
        wide.bands().filter(|(access, _)| access.mode.writes() && work.buffer(access.buffer).len > 0);
    if let Some((access, _)) = writes.find(|(access, bands)| is_shared(access, bands)) {
        return Err(format!("it does not use `{}` only element by element", work.buffer_name(access.buffer)));
    }
    if wide
        .stages
        .iter()
        .any(|stage| stage.callee.kernel.asks == Asks::Groups && stage.launch.local.is_empty())
    {
        return Err("its kernel depends on its work-groups, and `local` is left to the driver".into());
    }
    let may_copy = |kernel: &Kernel, trust: Trust| match kernel.nests_barriers {
        true => trust.wrapped_barriers,
        false => trust.copied_barriers || !kernel.cooperates,
    };
    let suits =
        |device: &DeviceDescription| wide.stages.iter().all(|it| may_copy(&it.callee.kernel, device.trust()));
    if !judge.machine.devices.iter().all(suits) {
        return Err("a driver is not trusted to copy its barriers".into());
    }
    let private_bytes =
        wide.stages.iter().map(|it| it.callee.kernel.private_bytes).fold(0, u64::saturating_add);
    let local = &wide.launch().local;
    if local.is_empty() && !judge.machine.devices.iter().all(|it| private::fits(private_bytes, local, it)) {
        return Err("its kernel has large private arrays, and `local` is left to the driver".into());
    }
    let mut devices = judge.pinned(work.node(id).directives().pin).unwrap_or_default();
    devices.retain(|&device| {
        let limits = &judge.machine.devices[device].capabilities;
        let has = |access: &Access| {
            let buffer = work.buffer(access.buffer);
            (limits.images || buffer.image().is_none())
                && (limits.doubles || buffer.ty.scalar() != ElementType::F64)
        };
        accesses().all(has)
            && wide.stages.iter().all(|each| judge.kernel(&each.launch, &each.accesses, device).is_ok())
    });
    if devices.len() < 2 { Err("only one device may run it".into()) } else { Ok(devices) }
}

/// Groups the candidates that have the same devices and are linked by patterned buffers.
fn families<'c>(work: &Work, candidates: &'c [Splittable]) -> Vec<Vec<&'c Splittable>> {
    let mut sets = UnionFind::new(candidates.len());
    let mut users = FxHashMap::default();
    let mut swapped = UnionFind::new(work.buffers.len());
    for id in work.node_ids().filter(|&id| matches!(work.node(id).op, WorkOp::Swap)) {
        swapped.union(work.accesses(id)[0].buffer.0, work.accesses(id)[1].buffer.0);
    }
    for (index, each) in candidates.iter().enumerate() {
        for (access, _) in each.wide.bands().filter(|(_, bands)| bands.is_some()) {
            sets.union(index, *users.entry((swapped.find(access.buffer.0), &each.devices)).or_insert(index));
        }
    }
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for (index, each) in candidates.iter().enumerate() {
        families.entry(sets.find(index)).or_default().push(each);
    }
    families.into_values().collect()
}

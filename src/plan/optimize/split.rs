//! Divides kernels with patterns over devices, along the last axis of their launches.
//!
//! Kernels that share patterned buffers are divided together and in the same proportions, or not at
//! all. Each device then keeps its rows from one to the next, and only halos move.

use std::collections::BTreeMap;
use std::ops::Range;

use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::context::Optimizer;
use super::private;
use super::wide::{Part, Stage, Wide};
use crate::clc::{Asks, Reason};
use crate::graph::{Access, BufferIndex, Grid, Pattern, Pin};
use crate::plan::cost::Evidence;
use crate::plan::ir::{Directives, Rewriter, Work, WorkId, WorkOp, ids};
use crate::plan::machine::eligible::Eligibility;
use crate::plan::{Machine, Split, cost};
use crate::types::{DeviceKind, ElementType, Site};

/// Splitting must be predicted to take at most this share of the time.
const GAIN: f64 = 0.8;
/// A device with less than this share of the fastest one's speed only gets in the way.
const SLOWEST: f64 = 0.15;
/// Below this many work items nobody expects a split, so none is explained.
const LARGE: usize = 1 << 16;

/// A part has edges only if it is this many times as thick as one.
const THINNEST: usize = 4;

/// A node that can be split.
struct Candidate {
    id: WorkId,
    wide: Wide,
    devices: Vec<usize>,
}

/// Each device that takes part, and its share of the work.
type Shares = Vec<(usize, f64)>;

struct Pass<'a> {
    judge: Eligibility<'a>,
    /// How often each node is expected to run.
    weights: Vec<f64>,
    /// For each buffer, the kernels that use it, and how.
    users: FxHashMap<BufferIndex, Vec<(WorkId, Access)>>,
}

/// `fused` says what the generated nodes consist of.
pub(super) fn split(
    optimizer: &mut Optimizer<'_>,
    work: &Work,
    mut fused: FxHashMap<WorkId, Wide>,
) -> Option<Work> {
    let always = optimizer.always_splits();
    if optimizer.options.split == Split::Never || optimizer.machine.devices.len() < 2 {
        return None;
    }
    let judge = optimizer.judge(work);
    let (mut candidates, mut refusals) = (Vec::new(), Vec::new());
    for id in work.node_ids() {
        let Some(launch) = work.node(id).launch() else { continue };
        let wide = match fused.remove(&id) {
            Some(wide) => Ok(wide),
            None if work.accesses(id).iter().all(|access| access.pattern().is_none()) => continue,
            None => Stage::new(&mut optimizer.callees, work, id, launch).map(|stage| Wide {
                stages: vec![stage],
                lead: 0,
                dead: Vec::new(),
            }),
        };
        match wide.and_then(|wide| Ok(Candidate { id, devices: devices(&judge, id, &wide)?, wide })) {
            Ok(candidate) => candidates.push(candidate),
            Err(why) => refusals.push((id, why)),
        }
    }

    let mut parts = FxHashMap::default();
    let pass = (!candidates.is_empty()).then(|| Pass::new(judge));
    for family in families(work, &candidates) {
        let shares = pass.as_ref()?.shares(&family, always);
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
    cuts: &[(usize, Range<usize>)],
) {
    let whole = work.node(id).directives();
    let extent = *wide.launch().global.last().expect("a launch has an axis") as f64;
    for (device, part) in launches(work, optimizer.machine, wide, cuts) {
        let cost_us = whole.cost_us.map(|cost| cost * part.range.len() as f64 / extent);
        let (op, accesses) = wide.node(work, Some(&part), &mut optimizer.generated);
        new.push(op, Directives { pin: Some(Pin::Index(device)), cost_us, ..whole }, accesses, &[id]);
    }
    optimizer.notes.say(work, id, format!("split over {} devices", cuts.len()));
}

/// Each launch of a node that has these cuts. Next to a cut between hosts, the work items that read the
/// halo get a launch of their own, so that the rest of the part can run while the halo crosses the network.
fn launches(
    work: &Work,
    machine: &Machine,
    wide: &Wide,
    cuts: &[(usize, Range<usize>)],
) -> Vec<(usize, Part)> {
    let launch = wide.launch();
    let reach = |access: &Access| {
        let Pattern::Halo(rows) = access.pattern()? else { return None };
        let grid = Grid::new(work.buffer(access.buffer), launch, access)?;
        // A launch of one axis may be cut inside a row.
        let steps = grid.row() / grid.stride(launch);
        Some(rows.saturating_add(usize::from(steps > 1)).saturating_mul(steps))
    };
    let grain = launch.local.last().copied().unwrap_or(if launch.global.len() == 1 { 256 } else { 8 });
    let thick = wide.accesses().filter_map(reach).max().unwrap_or(0).div_ceil(grain).saturating_mul(grain);
    let part_on = |device: usize, range, padded| {
        (device, Part { range, padded, has_windows: machine.devices[device].trust().moved_pointers })
    };
    let (mut edges, mut inner) = (Vec::new(), cuts.to_vec());
    for (at, (device, part)) in inner.iter_mut().enumerate() {
        let is_remote = |other: usize| {
            cuts.get(other).is_some_and(|cut| machine.devices[cut.0].host != machine.devices[*device].host)
        };
        if thick == 0 || part.len() / THINNEST < thick {
            continue;
        }
        let mut edge = |start: usize| edges.push(part_on(*device, start..start + thick, None));
        if is_remote(at.wrapping_sub(1)) {
            edge(part.start);
            part.start += thick;
        }
        if is_remote(at + 1) {
            part.end -= thick;
            edge(part.end);
        }
    }
    // The edges go first, so that no device has begun its long kernel before it is asked for a halo.
    // The rest launches as much as the whole part would, for which a driver finds better work-groups.
    // A barrier may not go behind the test that this needs.
    let padded = |device| (!wide.cooperates()).then(|| launched(machine, wide, cuts, device));
    let rest = inner.into_iter().map(|(device, range)| part_on(device, range, padded(device)));
    edges.into_iter().chain(rest).collect()
}

/// How much of the last axis a device launches for its part.
fn launched(machine: &Machine, wide: &Wide, cuts: &[(usize, Range<usize>)], device: usize) -> usize {
    // PoCL can abort if one kernel first runs at two sizes at once, so CPU devices all launch the same.
    let is_cpu = |device: usize| machine.devices[device].kind == DeviceKind::Cpu;
    let alike = cuts.iter().filter(|(other, _)| *other == device || is_cpu(*other) && is_cpu(device));
    let (most, launch) = (alike.map(|(_, part)| part.len()).max().unwrap_or(1), wide.launch());
    // A driver that chooses the work-groups would find no good ones in an odd number.
    let free = launch.local.is_empty() && launch.global.len() == 1;
    if free { most.next_multiple_of(most.next_power_of_two().min(256)) } else { most }
}

/// The devices that could run parts of a node, if it can be split.
fn devices(judge: &Eligibility<'_>, id: WorkId, wide: &Wide) -> Result<Vec<usize>, Reason> {
    let work = judge.work;
    let accesses = || wide.accesses().filter(|access| work.buffer(access.buffer).len > 0);
    let written = |buffer| accesses().any(|access| access.buffer == buffer && access.mode.writes());
    if let Some(access) =
        accesses().find(|each| each.pattern() != Some(Pattern::Element) && written(each.buffer))
    {
        return Err(format!("it does not use `{}` only element by element", work.buffer_name(access.buffer)));
    }
    if wide
        .stages
        .iter()
        .any(|stage| stage.callee.kernel.asks == Asks::Groups && stage.launch.local.is_empty())
    {
        return Err("its kernel depends on its work-groups, and `local` is left to the driver".into());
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
            (limits.images || buffer.image().is_none()) && (limits.doubles || buffer.ty != ElementType::F64)
        };
        accesses().all(has)
            && wide.stages.iter().all(|each| judge.kernel(&each.launch, &each.accesses, device).is_ok())
    });
    if devices.len() < 2 { Err("only one device may run it".into()) } else { Ok(devices) }
}

/// Groups the candidates that have the same devices and are linked by patterned buffers.
fn families<'c>(work: &Work, candidates: &'c [Candidate]) -> Vec<Vec<&'c Candidate>> {
    let (mut sets, mut users) = (UnionFind::new(candidates.len()), FxHashMap::default());
    let mut swapped = UnionFind::new(work.buffers.len());
    for id in work.node_ids().filter(|&id| matches!(work.node(id).op, WorkOp::Swap)) {
        swapped.union(work.accesses(id)[0].buffer.0, work.accesses(id)[1].buffer.0);
    }
    for (index, each) in candidates.iter().enumerate() {
        for access in each.wide.accesses().filter(|access| access.pattern().is_some()) {
            sets.union(index, *users.entry((swapped.find(access.buffer.0), &each.devices)).or_insert(index));
        }
    }
    let mut families = BTreeMap::<_, Vec<_>>::new();
    candidates
        .iter()
        .enumerate()
        .for_each(|(index, each)| families.entry(sets.find(index)).or_default().push(each));
    families.into_values().collect()
}

impl<'a> Pass<'a> {
    fn new(judge: Eligibility<'a>) -> Self {
        let (work, mut users) = (judge.work, FxHashMap::<_, Vec<_>>::default());
        for id in work.node_ids().filter(|&id| work.node(id).launch().is_some()) {
            work.accesses(id).iter().for_each(|&each| users.entry(each.buffer).or_default().push((id, each)));
        }
        let weights = cost::weights(work, judge.machine);
        Self { judge, weights, users }
    }

    fn shares(&self, family: &[&Candidate], always: bool) -> Result<Shares, Reason> {
        let (work, machine) = (self.judge.work, self.judge.machine);
        let weight = |id: WorkId| self.weights[id.index()];
        let launches: f64 = family.iter().map(|each| weight(each.id)).sum();
        let buffers: FxHashSet<_> =
            family.iter().flat_map(|each| work.accesses(each.id)).map(|each| each.buffer).collect();
        let travels = |buffer: &&BufferIndex| work.buffer(**buffer).role != Default::default();
        let travelling: usize =
            buffers.iter().filter(travels).map(|&buffer| work.buffer(buffer).bytes()).sum();
        let stages = |each: &Candidate, device: usize| {
            let hint = work.node(each.id).directives().cost_us;
            let stage =
                |stage: &Stage| cost::launch(work, &stage.launch, &stage.accesses, hint, machine, device);
            Vec::from_iter(each.wide.stages.iter().map(stage))
        };
        // What divides among devices: the kernels' own time, and moving inputs and outputs.
        let time = |device: usize| {
            let own = &machine.devices[device];
            // Fused stages share their memory traffic, so the slowest stands for all.
            let each = |each: &&Candidate| {
                weight(each.id) * stages(each, device).iter().map(|cost| cost.0).fold(1e-6, f64::max)
            };
            family.iter().map(each).sum::<f64>() + travelling as f64 / (1e3 * own.link.gb_s)
        };
        let mut rates: Shares =
            family[0].devices.iter().map(|&device| (device, 1.0 / time(device))).collect();
        let needed = always || family.iter().any(|each| !self.fits_one_device(each));
        if !needed {
            // A guess may be far too low, and a much slower device would then hold up the rest for long.
            let gflops = |device: usize| machine.devices[device].speed.gflops;
            let best = rates.iter().map(|each| gflops(each.0)).fold(0.0, f64::max);
            let is_guess = |device: usize| {
                family.iter().any(|each| stages(each, device).iter().any(|cost| cost.1 == Evidence::Guess))
            };
            rates.retain(|&(device, _)| gflops(device) * cost::MUCH_SLOWER >= best || !is_guess(device));
        }
        let fastest = rates.iter().map(|each| each.1).fold(0.0, f64::max);
        if !needed {
            let mut hosts = FxHashSet::default();
            // The CPU devices of one host are the same cores.
            let adds =
                |own: &crate::plan::DeviceDescription| (own.kind == DeviceKind::Cpu).then_some(own.host);
            rates.retain(|&(device, rate)| {
                rate >= SLOWEST * fastest
                    && adds(&machine.devices[device]).is_none_or(|host| hosts.insert(host))
            });
        }
        let total: f64 = rates.iter().map(|each| each.1).sum();
        let launch = rates.iter().map(|each| machine.devices[each.0].speed.launch_us).fold(0.0, f64::max);
        let divided = || {
            1.0 / total
                + launches * launch * rates.len() as f64
                + self.exchange(family, &buffers, machine, &rates)
        };
        if rates.len() < 2 || !needed && divided() > GAIN * (1.0 / fastest + launches * launch) {
            return Err("that would not pay".into());
        }
        Ok(rates.into_iter().map(|(device, rate)| (device, rate / total)).collect())
    }

    fn fits_one_device(&self, candidate: &Candidate) -> bool {
        let (judge, id) = (&self.judge, candidate.id);
        let limits = |&device: &usize| &judge.machine.devices[device].capabilities;
        let fits = |limits| judge.memory(judge.work.node(id), judge.work.accesses(id), limits).is_ok();
        candidate.devices.iter().map(limits).any(fits)
    }

    /// The time spent moving halos, and whole buffers to and from kernels that need all of them.
    fn exchange(
        &self,
        family: &[&Candidate],
        buffers: &FxHashSet<BufferIndex>,
        machine: &Machine,
        rates: &Shares,
    ) -> f64 {
        let (work, ends) = (self.judge.work, [rates[0].0, rates[rates.len() - 1].0]);
        let route = machine.route(Site::Device(ends[0] as u16), Site::Device(ends[1] as u16));
        let trip = |bytes: usize| route.latency_us + bytes as f64 / (1e3 * route.gb_s);
        let (mut time, mut divided) = (0.0, FxHashSet::default());
        for (each, access) in
            family.iter().flat_map(|each| each.wide.accesses().map(move |access| (each, access)))
        {
            divided.extend(access.pattern().map(|_| (each.id, access.buffer)));
            let buffer = work.buffer(access.buffer);
            if let Some(Pattern::Halo(rows)) = access.pattern()
                && let Some(grid) = Grid::new(buffer, each.wide.launch(), access)
            {
                let bytes = rows.saturating_mul(grid.row() * buffer.ty.size());
                time += self.weights[each.id.index()] * 2.0 * trip(bytes);
            }
        }
        for (&buffer, users) in buffers.iter().map(|buffer| (buffer, &self.users[buffer])) {
            let whole = users.iter().filter(|(id, _)| !divided.contains(&(*id, buffer)));
            let weight = whole.map(|(id, _)| self.weights[id.index()]).fold(0.0, f64::max);
            if users.iter().any(|(_, access)| access.mode.writes()) {
                time += weight * trip(work.buffer(buffer).bytes());
            }
        }
        time
    }
}

/// Each device's part of the launch's last axis. Parts are whole work-groups, and none is idle.
fn cut(work: &Work, wide: &Wide, shares: &Shares) -> Result<Vec<(usize, Range<usize>)>, Reason> {
    let launch = wide.launch();
    let (extent, offset) =
        (launch.global[launch.global.len() - 1], launch.offset.last().copied().unwrap_or(0));
    let steps = |access: &Access| {
        Grid::new(work.buffer(access.buffer), launch, access)
            .map(|grid| access.end.div_ceil(grid.stride(launch)))
    };
    let busy = wide.accesses().filter_map(steps).max().unwrap_or(0);
    let busy = busy.saturating_sub(offset).min(extent);
    let free =
        (busy / shares.len() / 16).next_power_of_two().min(if launch.global.len() == 1 { 256 } else { 16 });
    let grain = launch.local.last().copied().unwrap_or(free);
    let (grains, mut parts, mut sum) = (busy.div_ceil(grain), Vec::<(usize, Range<usize>)>::new(), 0.0);
    let count = shares.len().min(grains);
    for (index, &(device, share)) in shares.iter().take(count).enumerate() {
        sum += share;
        let start = parts.last().map_or(0, |part| part.1.end);
        let end =
            ((sum * grains as f64).round() as usize).clamp(start / grain + 1, grains - (count - 1 - index));
        parts.push((device, start..if index + 1 == count { extent } else { end * grain }));
    }
    if parts.len() < 2 { Err("it has too few rows or work-groups".into()) } else { Ok(parts) }
}

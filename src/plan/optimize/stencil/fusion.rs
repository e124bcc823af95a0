//! Finds the groups of stencils that are worth one launch, and appends that launch.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::claim;
use super::code::{MOST_PARAMETERS, Recipe, Rounds};
use super::cover::Cover;
use super::group::Group;
use super::slabs::{self, Slab, Slabs};
use super::step::{Stage, Step, StepKind};
use super::uses::Uses;
use crate::clc::Reason;
use crate::clc::stencil::Point;
use crate::graph::{Access, Argument, BufferIndex, Mode, Pattern};
use crate::plan::cost::{self, Evidence, KernelTime};
use crate::plan::ir::{Directives, Item, Loop, NodeRange, Region, Rewriter, Work, WorkId, WorkOp, ids};
use crate::plan::optimize::context::Optimizer;
use crate::plan::optimize::counter;
use crate::plan::optimize::home::{Home, is_generated};
use crate::plan::{FuseStencils, Machine};
use crate::types::DeviceKind;

/// The most nodes in one launch. Each kernel adds to the time to build it.
pub(super) const MAX_STEPS: usize = 16;
/// Below this many steps on cells, which take a millisecond or two, a group is not looked at.
const LEAST_WORK: i64 = 1 << 21;
/// Cells on a border take many times as long as others, so at most one in this many may be there.
const BORDER_SHARE: i64 = 16;
/// How many times as fast fused stencils are predicted to be on a CPU. Those of the benchmarks gain this or more.
const SPEEDUP: f64 = 2.0;
/// On a GPU they must be predicted to take at most this share of the time, since the model is rough.
const GAIN: f64 = 0.8;
/// What building the fused kernel takes.
const BUILD_US: f64 = 500e3;
/// The least that a stencil which is not vectorised takes for a cell on a CPU. The cost model knows only of memory.
const CELL_US: f64 = 1e-3;

/// A group that is to be one launch.
pub(super) struct Fusion {
    pub group: Group,
    /// That of the middle slab. The others have the same patches.
    pub cover: Cover,
    slabs: Slabs,
    /// What a round on that slab is predicted to take in launches of its own, and fused.
    apart_us: f64,
    fused_us: f64,
}

/// Whether a node is a launch of the user's that would do enough work if there were `times` as much.
pub(super) fn is_large(optimizer: &Optimizer<'_>, work: &Work, id: WorkId, times: i64) -> bool {
    let launch = work.node(id).launch().filter(|_| !is_generated(work, id));
    launch.is_some_and(|launch| is_worthwhile(optimizer, (launch.work_items() as i64).saturating_mul(times)))
}

fn reads_neighbours(work: &Work, id: WorkId) -> bool {
    work.accesses(id).iter().any(|it| matches!(it.pattern(), Some(Pattern::Halo(_))))
}

/// Whether a node of a region reads its neighbours, outside any loop within it.
fn has_stencil(work: &Work, region: &Region) -> bool {
    region.items().iter().any(|item| match item {
        Item::Block(nodes) => ids(nodes).any(|id| reads_neighbours(work, id)),
        Item::Control(id) => {
            let node = work.node(*id);
            !matches!(node.op, WorkOp::Loop(_)) && node.regions().any(|inner| has_stencil(work, inner))
        }
    })
}

fn is_worthwhile(optimizer: &Optimizer<'_>, work: i64) -> bool {
    work >= LEAST_WORK || optimizer.options.stencils == FuseStencils::Always
}

/// The grids that the launches of one axis among some nodes may run through: those of the other launches, and
/// the shapes of their buffers.
fn grids(optimizer: &mut Optimizer<'_>, work: &Work, nodes: &[WorkId]) -> Vec<Point> {
    let mut grids = Vec::new();
    for &id in nodes.iter().filter(|&&id| work.node(id).launch().is_some_and(|it| it.global.len() > 1)) {
        let step = Step::new(optimizer, work, id, &[]);
        grids.extend(step.ok().and_then(|step| Some(step.stage()?.stencil.extents)));
    }
    for access in nodes.iter().flat_map(|&id| work.accesses(id)).filter(|access| access.mode.writes()) {
        match *work.buffer(access.buffer).shape() {
            [height, width] => grids.push([width, height, 1].map(|extent| extent as i64)),
            // The first or the last axis may be that of the channels.
            [slowest, middle, fastest] => {
                let extents = [[fastest, middle, slowest], [middle, slowest, 1], [fastest, middle, 1]];
                grids.extend(extents.map(|each| each.map(|extent| extent as i64)));
            }
            _ => {}
        }
    }
    let distinct: IndexSet<_, FxBuildHasher> = grids.into_iter().collect();
    distinct.into_iter().filter(|extents| !extents.contains(&0)).take(MAX_STEPS).collect()
}

impl Fusion {
    /// `repeat` is the loop whose whole body the steps are, and how often it goes round.
    fn new(
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        uses: &Uses<'_>,
        block: &NodeRange,
        steps: Vec<Step>,
        repeat: Option<(&Loop, i64)>,
    ) -> Result<Self, Reason> {
        let home = home(optimizer, work, &steps)?;
        let own = steps[0].id.0..steps[0].id.0 + steps.len() as u32;
        let group = Group::new(work, steps, repeat.is_some(), |it| uses.is_temporary(work, it, &own, block))?;
        let argument_counts = || group.stages().map(|stage| stage.launch.arguments.len());
        // A field may take two pointers. A kernel with wider arguments than this is refused by its build.
        let argument_bytes = 8 * (argument_counts().sum::<usize>() + group.fields.len());
        if group.steps.len() > MAX_STEPS
            || argument_counts().any(|count| count > MOST_PARAMETERS)
            || argument_bytes > optimizer.argument_bytes()
        {
            return Err("the fused kernel would be too large".into());
        }
        let border = |stage: &Stage| stage.stencil.active.volume() - stage.stencil.interior.volume();
        let is_mostly_interior = group.stages().all(|stage| border(stage) * BORDER_SHARE <= group.cells());
        if !is_mostly_interior && optimizer.options.stencils != FuseStencils::Always {
            return Err("too many of its cells are on a border".into());
        }
        let machine = optimizer.machine;
        let device = &machine.devices[home.device];
        // Such a compiler does well with the kernel as it is, and the halo of a box is most of a patch.
        let is_box = group.extents[2] > 1;
        if is_box && device.quirks().vectorises_items && optimizer.options.stencils != FuseStencils::Always {
            return Err("this driver runs a grid of three axes faster as it is".into());
        }
        if !device.trust().steady_rounding {
            claim::check_can_be_tried(work, &group, repeat.map(|(found, _)| found.counter))?;
        }
        let slabs = slabs::slabs(optimizer, work, uses, &group, home)?;
        let middle = slabs.list[slabs.list.len() / 2].cuboid;
        let rounds = repeat.map_or(1, |(_, rounds)| rounds);
        let (cover, predicted_us) =
            Cover::choose(&group, middle, rounds, device).ok_or("no patch fits local memory")?;
        let apart_us = time_apart(machine, home.device, work, &group) / slabs.list.len() as f64;
        Ok(Self { group, cover, slabs, apart_us, fused_us: predicted_us.unwrap_or(apart_us / SPEEDUP) })
    }

    /// `None` if the loop is plainly not one of stencils that would gain.
    pub fn of_loop(
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        uses: &Uses<'_>,
        found: &Loop,
    ) -> Result<Option<Self>, Reason> {
        let is_counted = !found.is_while() && !work.varies_in_run(&found.rounds);
        let rounds = found.rounds.count(&work.param_values()).map_or(0, |rounds| rounds.min(1 << 32) as i64);
        let Some(body) = found.body.as_block().filter(|body| is_counted && body.len() <= MAX_STEPS) else {
            let why = "it is no `repeat` of up to 16 kernels, copies and swaps, with no branch or `value()`; \
                       put such steps in a loop of their own";
            return if has_stencil(work, &found.body) { Err(why.into()) } else { Ok(None) };
        };
        if rounds <= 1 {
            return Ok(None);
        }
        let nodes: Vec<_> = ids(&body).collect();
        if !nodes.iter().any(|&id| is_large(optimizer, work, id, rounds * nodes.len() as i64)) {
            return Ok(None);
        }
        let grids = grids(optimizer, work, &nodes);
        let mut steps = Vec::new();
        for id in nodes {
            let name = work.node(id).launch().map_or(work.node(id).kind().word(), |launch| &launch.kernel);
            steps.push(Step::new(optimizer, work, id, &grids).map_err(|why| format!("of `{name}`, {why}"))?);
        }
        let mut arguments = steps.iter().filter_map(Step::stage).flat_map(|stage| &stage.launch.arguments);
        if arguments.any(|it| matches!(it, Argument::Scalar(it) if !counter::grows_evenly(work, it, found))) {
            return Err("a scalar follows the counter, and is no integer that grows evenly".into());
        }
        let fusion = Self::new(optimizer, work, uses, &body, steps, Some((found, rounds)))?;
        let shares_launches = !fusion.group.growth.is_zero() && fusion.cover.rounds > 1;
        Ok((shares_launches && fusion.repays_build(optimizer, work, uses)).then_some(fusion))
    }

    /// Takes the longest run that can be fused from each node on.
    pub fn in_block(
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        uses: &Uses<'_>,
        block: &NodeRange,
    ) -> Vec<Self> {
        let is_candidate =
            |id| matches!(work.node(id).op, WorkOp::Copy) || is_large(optimizer, work, id, MAX_STEPS as i64);
        let nodes: Vec<_> = ids(block).filter(|&id| is_candidate(id)).collect();
        let grids = grids(optimizer, work, &nodes);
        let mut fusions = Vec::<Self>::new();
        for id in nodes {
            let step = match Step::new(optimizer, work, id, &grids) {
                Ok(step) => step,
                Err(why) => {
                    if reads_neighbours(work, id) {
                        optimizer.notes.say(work, id, format!("not fused as a stencil: {why}"));
                    }
                    continue;
                }
            };
            let follows =
                |fusion: &&mut Self| fusion.group.steps.last().is_some_and(|last| last.id.0 + 1 == id.0);
            if let Some(last) = fusions.last_mut().filter(follows) {
                let steps = [&last.group.steps[..], std::slice::from_ref(&step)].concat();
                match Self::new(optimizer, work, uses, block, steps, None) {
                    Ok(longer) => {
                        *last = longer;
                        continue;
                    }
                    Err(why) if last.group.has_neighbours() => {
                        optimizer.notes.say(
                            work,
                            id,
                            format!("not fused with the stencils before it: {why}"),
                        );
                    }
                    Err(_) => {}
                }
            }
            fusions.extend(Self::new(optimizer, work, uses, block, vec![step], None));
        }
        fusions.retain(|fusion| {
            let group = &fusion.group;
            group.has_neighbours()
                && is_worthwhile(optimizer, group.cells() * group.steps.len() as i64)
                && fusion.repays_build(optimizer, work, uses)
        });
        fusions
    }

    fn repays_build(&self, optimizer: &mut Optimizer<'_>, work: &Work, uses: &Uses<'_>) -> bool {
        let first = self.group.steps[0].id;
        let saved_us = uses.weights[first.index()] * (self.apart_us - self.fused_us);
        let why_not = if optimizer.options.stencils == FuseStencils::Always {
            return true;
        } else if self.fused_us > GAIN * self.apart_us {
            "not fused as a stencil: that would save too little"
        } else if !optimizer.repays(BUILD_US, saved_us) {
            "not fused as a stencil until more runs would repay the build"
        } else {
            return true;
        };
        optimizer.notes.say(work, first, why_not.into());
        false
    }

    /// Appends a launch for each slab, and a swap for each field that those have stored in a spare.
    pub fn emit(
        &self,
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        new: &mut Rewriter<'_>,
        rounds: Option<&Rounds>,
    ) {
        let Self { group, cover, slabs, .. } = self;
        let unstored = group.fields.iter().filter(|(_, field)| field.changes && !field.is_stored);
        new.work.unstored.extend(unstored.map(|(&buffer, _)| buffer));
        let spares = &self.add_spares(work, new);
        let whole = |side, like| Access::new(side, Mode::ReadWrite, 0..work.buffer(like).len);
        let swaps: Vec<_> =
            spares.iter().map(|(&own, &spare)| [whole(own, own), whole(spare, own)]).collect();
        let served: Vec<_> = group.steps.iter().map(|step| step.id).collect();
        let mut claimed = BTreeSet::new();
        for &Slab { cuboid, home } in &slabs.list {
            let recipe = Recipe { work, group, cover: cover.moved_to(group, cuboid), rounds, spares };
            let (launch, accesses) = recipe.launch(&mut optimizer.generated);
            if !home.trust(optimizer.machine).steady_rounding && claimed.insert(launch.kernel.clone()) {
                new.work.claims.push(recipe.claim(launch.clone(), accesses.clone(), &swaps));
            }
            let cost_us = self.fused_us * cover.rounds as f64;
            new.push(WorkOp::Kernel(Box::new(launch)), home.directives(Some(cost_us)), accesses, &served);
        }
        for both in swaps {
            new.push(WorkOp::Swap, Directives::default(), both, &served);
        }
        if let Some(note) = &slabs.note {
            optimizer.notes.say(work, served[0], note.clone());
        }
    }

    /// Gives a second buffer to each field of which a work-group stores cells that another loads.
    fn add_spares(&self, work: &Work, new: &mut Rewriter<'_>) -> BTreeMap<BufferIndex, BufferIndex> {
        let Self { group, cover, .. } = self;
        let mut spares = BTreeMap::new();
        for (&buffer, field) in &group.fields {
            if field.is_stored && field.load.is_some_and(|margin| !cover.loaded(group, margin).is_zero()) {
                let declared = work.buffer(buffer);
                let name = format!("{} (next)", work.buffer_name(buffer));
                spares
                    .insert(buffer, new.work.catalog_mut().add_buffer(&name, declared.ty, declared.shape()));
            }
        }
        spares
    }
}

/// The microseconds that a group's kernels take in launches of their own.
fn time_apart(machine: &Machine, device: usize, work: &Work, group: &Group) -> f64 {
    let description = &machine.devices[device];
    let is_cpu = description.kind == DeviceKind::Cpu;
    let least = if is_cpu { CELL_US * group.cells() as f64 } else { 0.0 };
    let time = |step: &Step| match cost::kernel(work, step.id, machine, device) {
        KernelTime { micros, evidence: Evidence::Measured | Evidence::Hint } => micros,
        KernelTime { micros, .. } => micros.max(least),
    };
    let kernels = group.steps.iter().filter(|step| step.stage().is_some());
    kernels.map(|step| time(step).max(description.speed.launch_us)).sum()
}

/// Where the steps all run.
fn home(optimizer: &Optimizer<'_>, work: &Work, steps: &[Step]) -> Result<Home, Reason> {
    let judge = optimizer.judge(work);
    let first = steps.iter().find(|step| step.stage().is_some()).ok_or("it has no kernel")?;
    let home = Home::of(&judge, first.id).ok_or("no one device can run it")?;
    let agrees = |step: &Step| match step.kind {
        StepKind::Kernel(_) => Home::of(&judge, step.id) == Some(home),
        _ => work.node(step.id).directives().pin.is_none_or(|pin| Some(pin) == home.pin),
    };
    match steps.iter().all(agrees) {
        true => Ok(home.among_alike(optimizer.machine)),
        false => Err("their devices or priorities differ".into()),
    }
}

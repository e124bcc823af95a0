//! Fuses stencils, across kernels and across the rounds of a loop.
//!
//! The grid is divided into *patches*. A work-group loads one into local memory, with a halo, and runs every
//! step on it, each on a little less of the halo than the last. So it repeats some of its neighbours' work,
//! but waits for none of them, and only the final results go back to memory.

mod code;
mod group;
mod patch;
mod step;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use self::code::{MOST_PARAMETERS, Recipe, Rounds};
use self::group::Group;
use self::patch::Patch;
use self::step::{Step, StepKind};
use super::context::Optimizer;
use super::counter::{self, Counter};
use super::home::{Home, is_generated};
use crate::clc::Reason;
use crate::clc::stencil::Point;
use crate::graph::{Access, Argument, Binary, BufferIndex, Mode, Pattern, Term, Unary};
use crate::plan::ir::{Directives, Loop, NodeRange, Rewriter, Work, WorkId, WorkOp, ids, liveness};
use crate::plan::{FuseStencils, Machine, Options, Split, cost};
use crate::types::DeviceKind;

/// The most nodes in one launch. Each kernel adds to the time to build it.
const MAX_STEPS: usize = 16;
/// A group must do this many steps on cells in a run, which takes a millisecond or two, to be worth a build.
const LEAST_WORK: i64 = 1 << 21;
/// Cells on a border take many times as long as others, so at most one in this many may be there.
const BORDER_SHARE: i64 = 16;
/// How many times as fast fused stencils are predicted to be. Those of the benchmarks gain this or more.
const SPEEDUP: f64 = 2.0;

/// A group that is to be one launch.
struct Fusion {
    group: Group,
    patch: Patch,
    home: Home,
}

/// Where each buffer is used, to tell which are temporaries.
struct Uses {
    is_scratch: Vec<bool>,
    /// The nodes that access each buffer, in order.
    nodes: FxHashMap<BufferIndex, Vec<u32>>,
}

/// Whether stencils may be fused on a machine. Such a launch is not split, so it is only for one that gains
/// nothing from that.
pub(super) fn suits(options: &Options, machine: &Machine) -> bool {
    let are_all_cpus = machine.devices.iter().all(|device| device.kind == DeviceKind::Cpu);
    let is_wanted = match options.stencils {
        FuseStencils::Auto => are_all_cpus && machine.hosts == 1 && options.split != Split::Always,
        FuseStencils::Always => true,
        FuseStencils::Never => false,
    };
    // The generated code holds the sizes of its grid.
    let may_build = options.merge && !options.any_size;
    is_wanted && may_build && machine.devices.iter().all(|device| device.trust().stencils)
}

/// Whether there may be stencils to fuse, and room for a spare of every buffer.
fn applies(optimizer: &Optimizer<'_>, work: &Work) -> bool {
    suits(optimizer.options, optimizer.machine) && work.bytes() <= optimizer.usable_bytes() / 2
}

/// Runs several rounds of each loop of stencils in a launch.
pub(super) fn fuse_loops(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    work.loops().next().filter(|_| applies(optimizer, work))?;
    let uses = Uses::of(work);
    let mut chosen = FxHashMap::default();
    for (id, found) in work.loops() {
        match Fusion::of_loop(optimizer, work, &uses, found) {
            Ok(Some(fusion)) => _ = chosen.insert(id, (found, fusion)),
            Ok(None) => {}
            Err(why) => optimizer.notes.say(work, id, format!("its rounds are not fused as stencils: {why}")),
        }
    }
    if chosen.is_empty() {
        return None;
    }
    let mut new = Rewriter::new(work);
    new.replace_loops(chosen, |new, id, (found, fusion)| {
        let most = fusion.patch.rounds as usize;
        let number = |value: usize| Term::Number(value.into());
        let counter = Counter { graph: work.identity, index: found.counter, period: 1, per_launch: most };
        let launched = Term::Param { graph: work.identity, index: found.counter };
        let done = Term::binary(Binary::Multiply, launched, number(most));
        let to_do = Term::binary(Binary::Subtract, found.rounds.clone(), done);
        let count = Term::binary(Binary::Min, number(most), to_do);
        let launches =
            Term::unary(Unary::Ceil, Term::binary(Binary::Divide, found.rounds.clone(), number(most)));
        optimizer.notes.say(work, id, format!("fused as stencils: {most} rounds take one launch"));
        new.replace_control(id, |new| {
            let body = new.region(|new| fusion.emit(optimizer, work, new, Some(Rounds { count, counter })));
            WorkOp::Loop(Box::new(Loop { rounds: launches, body, ..found.clone() }))
        });
    });
    Some(new.finish())
}

/// Makes one launch of each run of stencils in a block.
pub(super) fn fuse_blocks(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    if !applies(optimizer, work) || !work.node_ids().any(|id| is_large(optimizer, work, id, MAX_STEPS as i64))
    {
        return None;
    }
    let uses = Uses::of(work);
    let mut by_first = FxHashMap::default();
    for block in work.blocks() {
        let fusions = Fusion::in_block(optimizer, work, &uses, &block);
        by_first.extend(fusions.into_iter().map(|fusion| (fusion.group.steps[0].id.0, fusion)));
    }
    if by_first.is_empty() {
        return None;
    }
    let mut new = Rewriter::new(work);
    new.rewrite_blocks(|new, mut block| {
        while let Some(next) = block.next() {
            let Some(fusion) = by_first.get(&next) else {
                new.keep(WorkId(next));
                continue;
            };
            let count = fusion.group.steps.len();
            let text = match count {
                1 => "runs as a stencil, with no tests in its interior".into(),
                _ => format!("fused as stencils into one launch of {count} nodes"),
            };
            optimizer.notes.say(work, WorkId(next), text);
            fusion.emit(optimizer, work, new, None);
            block.start = next + count as u32;
        }
    });
    Some(new.finish())
}

/// Whether a node is a launch of the user's that would do enough work if there were `times` as much.
fn is_large(optimizer: &Optimizer<'_>, work: &Work, id: WorkId, times: i64) -> bool {
    let launch = work.node(id).launch().filter(|_| !is_generated(work, id));
    launch.is_some_and(|launch| is_worthwhile(optimizer, (launch.work_items() as i64).saturating_mul(times)))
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
            [depth, height, width] => grids.push([width, height, depth].map(|extent| extent as i64)),
            _ => {}
        }
    }
    let distinct: indexmap::IndexSet<_, rustc_hash::FxBuildHasher> = grids.into_iter().collect();
    distinct.into_iter().filter(|extents| !extents.contains(&0)).take(MAX_STEPS).collect()
}

impl Uses {
    fn of(work: &Work) -> Self {
        let mut nodes = FxHashMap::<_, Vec<_>>::default();
        for id in work.node_ids() {
            work.accesses(id).iter().for_each(|access| nodes.entry(access.buffer).or_default().push(id.0));
        }
        Self { is_scratch: liveness::scratch(work), nodes }
    }

    /// Whether no node but `own`, which are some of a block's, needs what those leave in a buffer.
    fn is_temporary(&self, work: &Work, buffer: BufferIndex, own: &NodeRange, block: &NodeRange) -> bool {
        let users = &self.nodes[&buffer];
        let declared = work.buffer(buffer);
        let is_seen = declared.role.output || declared.tile_of().is_some();
        let is_private = !is_seen && users.iter().all(|user| own.contains(user));
        let is_used_later = users.iter().any(|user| (own.end..block.end).contains(user));
        is_private || self.is_scratch[buffer.index()] && !is_used_later
    }
}

impl Fusion {
    /// `rounds` is how often the steps run, if they are a loop's whole body.
    fn new(
        optimizer: &Optimizer<'_>,
        work: &Work,
        uses: &Uses,
        block: &NodeRange,
        steps: Vec<Step>,
        rounds: Option<i64>,
    ) -> Result<Self, Reason> {
        let home = home(optimizer, work, &steps)?;
        let own = steps[0].id.0..steps[0].id.0 + steps.len() as u32;
        let group = Group::new(work, steps, rounds.is_some(), |it| uses.is_temporary(work, it, &own, block))?;
        let stages = || group.steps.iter().filter_map(Step::stage);
        let argument_counts = || stages().map(|stage| stage.launch.arguments.len());
        // A field may take two pointers. A kernel with wider arguments than this is refused by its build.
        let argument_bytes = 8 * (argument_counts().sum::<usize>() + group.fields.len());
        if group.steps.len() > MAX_STEPS
            || argument_counts().any(|count| count > MOST_PARAMETERS)
            || argument_bytes > optimizer.argument_bytes()
        {
            return Err("the fused kernel would be too large".into());
        }
        let border = |stage: &step::Stage| stage.stencil.active.volume() - stage.stencil.interior.volume();
        let is_mostly_interior = stages().all(|stage| border(stage) * BORDER_SHARE <= group.cells());
        if !is_mostly_interior && optimizer.options.stencils != FuseStencils::Always {
            return Err("too many of its cells are on a border".into());
        }
        let device = &optimizer.machine.devices[home.device];
        let patch = Patch::choose(&group, rounds.unwrap_or(1), device).ok_or("no patch fits local memory")?;
        Ok(Self { group, patch, home })
    }

    /// `None` if the loop is plainly not one of stencils that would gain.
    fn of_loop(
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        uses: &Uses,
        found: &Loop,
    ) -> Result<Option<Self>, Reason> {
        let is_counted = !found.is_while() && !work.varies_in_run(&found.rounds);
        let rounds = found.rounds.count(&work.param_values()).map_or(0, |rounds| rounds.min(1 << 32) as i64);
        let Some(body) =
            found.body.as_block().filter(|body| is_counted && rounds > 1 && body.len() <= MAX_STEPS)
        else {
            return Ok(None);
        };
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
        if arguments.any(|it| matches!(it, Argument::Scalar(it) if !counter::can_follow(work, it, found, 1)))
        {
            return Err("a scalar follows the counter, and is no integer that grows evenly".into());
        }
        let fusion = Self::new(optimizer, work, uses, &body, steps, Some(rounds))?;
        Ok((!fusion.group.growth.is_zero() && fusion.patch.rounds > 1).then_some(fusion))
    }

    /// Takes the longest run that can be fused from each node on.
    fn in_block(optimizer: &mut Optimizer<'_>, work: &Work, uses: &Uses, block: &NodeRange) -> Vec<Self> {
        let is_candidate =
            |id| matches!(work.node(id).op, WorkOp::Copy) || is_large(optimizer, work, id, MAX_STEPS as i64);
        let nodes: Vec<_> = ids(block).filter(|&id| is_candidate(id)).collect();
        let grids = grids(optimizer, work, &nodes);
        let mut fusions = Vec::<Self>::new();
        for id in nodes {
            let step = match Step::new(optimizer, work, id, &grids) {
                Ok(step) => step,
                Err(why) => {
                    let reads_neighbours =
                        work.accesses(id).iter().any(|it| matches!(it.pattern(), Some(Pattern::Halo(_))));
                    if reads_neighbours {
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
        fusions.retain(|Self { group, .. }| {
            group.has_neighbours() && is_worthwhile(optimizer, group.cells() * group.steps.len() as i64)
        });
        fusions
    }

    /// Appends the launch, and a swap for each field that it has stored in a spare.
    fn emit(
        &self,
        optimizer: &mut Optimizer<'_>,
        work: &Work,
        new: &mut Rewriter<'_>,
        rounds: Option<Rounds>,
    ) {
        let Self { group, patch, home } = self;
        let mut spares = BTreeMap::new();
        for (&buffer, field) in &group.fields {
            if field.is_stored && field.load.is_some_and(|load| patch.overlaps(group, load)) {
                let declared = work.buffer(buffer);
                let name = format!("{} (next)", work.buffer_name(buffer));
                spares
                    .insert(buffer, new.work.catalog_mut().add_buffer(&name, declared.ty, declared.shape()));
            }
        }
        let recipe = Recipe { work, group, patch: *patch, rounds, spares };
        let (launch, accesses) = recipe.launch(&mut optimizer.generated);
        let served: Vec<_> = group.steps.iter().map(|step| step.id).collect();
        let kernels = group.steps.iter().filter(|step| step.stage().is_some());
        let apart_us: f64 =
            kernels.map(|step| cost::kernel(work, step.id, optimizer.machine, home.device).micros).sum();
        let cost_us = apart_us * patch.rounds as f64 / SPEEDUP;
        new.push(WorkOp::Kernel(Box::new(launch)), home.directives(Some(cost_us)), accesses, &served);
        for (buffer, spare) in recipe.spares {
            let both =
                [buffer, spare].map(|side| Access::new(side, Mode::ReadWrite, 0..work.buffer(buffer).len));
            new.push(WorkOp::Swap, Directives::default(), both, &served);
        }
    }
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

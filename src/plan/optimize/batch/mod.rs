//! Runs many narrow kernels in a few launches of a generated kernel that walks a table of them.
//!
//! `cluster` finds the nodes that can share launches without waiting for anything slow that they did
//! not wait for before. `pack` moves their small buffers into shared allocations. `schedule` cuts each
//! cluster into launches, work-groups and phases, and `table` and `code` write those down.

mod cluster;
mod code;
mod pack;
mod schedule;
mod table;

use std::collections::BTreeMap;
use std::rc::Rc;

use smallvec::SmallVec;

use self::pack::Packs;
use self::schedule::{Limits, Round};
use self::table::Table;
use super::callee::Callee;
use super::{Home, Optimizer, fastest};
use crate::clc::{Asks, Parameter, Reason, Space};
use crate::graph::{Argument, Launch, Scalar};
use crate::plan::cost::Evidence;
use crate::plan::dag::Dag;
use crate::plan::ir::{AccessSum, Rewriter, Work, WorkId, WorkOp};
use crate::plan::{DeviceDescription, cost};
use crate::types::{Adjacency, DeviceKind, ElementType};

/// The most work items of a batched kernel, and the most arguments.
const MAX_ITEMS: usize = 1024;
const MAX_ARGUMENTS: usize = 24;
/// A batch may give a kernel a far larger work-group than its own, and so multiply its private memory.
const MAX_PRIVATE_BYTES: u64 = 256;
/// A kernel that takes longer than this many launches gains nothing from saving one.
const LONG: f64 = 10.0;
const MEASURABLE_US: f64 = 2000.0;
/// The work items that a GPU's driver puts in one group if it may choose.
const USUAL_GROUP: usize = 256;

/// A node that can be batched.
struct Task<'w> {
    id: WorkId,
    launch: &'w Launch,
    callee: Rc<Callee>,
    home: Home,
    /// Microseconds, not counting a launch.
    cost: f64,
    /// Whether it is known to be over about as fast as a launch.
    brief: bool,
}

impl Task<'_> {
    /// The size of work-group that it must have to itself, if any.
    fn group(&self) -> Option<usize> {
        self.callee.kernel.cooperates.then(|| self.launch.work_items())
    }
}

struct Block<'w> {
    dag: Dag,
    tasks: Vec<Option<Task<'w>>>,
    /// The vertices of each cluster and each other vertex alone, in an order that keeps every edge.
    order: Adjacency,
}

impl<'w> Block<'w> {
    fn task(&self, vertex: u32) -> Option<&Task<'w>> {
        self.tasks[vertex as usize].as_ref()
    }

    fn is_cluster(&self, vertices: &[u32]) -> bool {
        vertices.iter().filter_map(|&vertex| self.task(vertex)).nth(1).is_some()
    }
}

/// Whether a launch is small enough that batching might take it.
pub(super) fn is_narrow(launch: &Launch) -> bool {
    launch.work_items() <= if launch.local == launch.global { MAX_ITEMS } else { USUAL_GROUP }
}

/// Whether batching would take a node, given others like it.
pub(super) fn takes(optimizer: &mut Optimizer<'_>, work: &Work, id: WorkId) -> bool {
    // Finding where the node may run costs too much for a forecast.
    let machine = optimizer.machine;
    let home =
        Home { pin: None, priority: 0, device: fastest(machine, 0..machine.devices.len()).unwrap_or(0) };
    narrow(optimizer, work, id).is_some_and(|launch| task(optimizer, work, id, launch, home).is_ok())
}

fn narrow<'w>(optimizer: &Optimizer<'_>, work: &'w Work, id: WorkId) -> Option<&'w Launch> {
    let launch = work.node(id).launch().filter(|_| optimizer.options.merge)?;
    (is_narrow(launch) && launch.program != optimizer.generated.program).then_some(launch)
}

pub(super) fn batch(optimizer: &mut Optimizer<'_>, work: &Work) -> Option<Work> {
    let found = find(optimizer, work);
    let clusters = || {
        let blocks = found.iter().flatten();
        blocks.flat_map(|block| {
            block.order.rows().filter(|each| block.is_cluster(each)).map(move |each| (block, each))
        })
    };
    let tasks: Vec<_> =
        clusters().flat_map(|(block, each)| each.iter().filter_map(|&each| block.task(each))).collect();
    if tasks.is_empty() {
        return None;
    }
    let packs = Packs::choose(optimizer, work, &tasks);
    let limits = Limits {
        // Half of the arguments for buffers, and half for scalars that can change.
        arguments: (optimizer.argument_bytes() / 16).saturating_sub(2).min(48),
        bytes: optimizer.bytes_per_launch(work),
    };

    // One generated kernel serves all the launches with the same size of work-group.
    let (mut tables, mut planned) = (BTreeMap::<usize, Table>::new(), Vec::new());
    for (block, vertices) in clusters() {
        let first = vertices.iter().find_map(|&vertex| block.task(vertex))?;
        let device = &optimizer.machine.devices[first.home.device];
        let size =
            vertices.iter().find_map(|&vertex| block.task(vertex)?.group()).unwrap_or(usual_group(device));
        let rounds = schedule::rounds(block, vertices, device, size, &packs, &limits);
        let count = vertices.iter().filter_map(|&vertex| block.task(vertex)).count();
        let launches =
            if rounds.len() == 1 { "one launch".into() } else { format!("{} launches", rounds.len()) };
        optimizer.notes.say(work, first.id, format!("batched: {count} kernels take {launches}"));
        let mut add = |round: &Round<'_>| {
            let alone = matches!(round.tasks[..], [task] if !packs.holds_any(work.accesses(task.id)));
            (!alone).then(|| (size, tables.entry(size).or_default().add(round, &packs)))
        };
        planned.push(rounds.into_iter().map(|round| (add(&round), round)).collect::<Vec<_>>());
    }

    let mut new = Rewriter::new(work);
    packs.declare(&mut new);
    let mut written = BTreeMap::new();
    for (size, table) in tables {
        written.insert(size, table.write(size, new.work.catalog_mut(), &mut optimizer.generated));
    }
    let mut planned = planned.into_iter();
    let mut blocks = found.iter();
    new.rewrite_blocks(|new, nodes| {
        let Some(Some(block)) = blocks.next() else { return new.keep_all(&nodes) };
        for vertices in block.order.rows() {
            if !block.is_cluster(vertices) {
                vertices.iter().filter_map(|&vertex| block.dag.node(vertex)).for_each(|id| _ = new.keep(id));
                continue;
            }
            for (entry, round) in planned.next().expect("every cluster was planned") {
                let Some((size, entry)) = entry else {
                    new.keep(round.tasks[0].id);
                    continue;
                };
                let mut sum = AccessSum::default();
                for task in &round.tasks {
                    let accesses = work.accesses(task.id).iter().map(|access| packs.padded(access));
                    sum.add(&new.work, &accesses.collect::<SmallVec<[_; 8]>>());
                }
                let mut accesses = sum.finish();
                let launch = written[&size].launch(entry, &new.work, &mut accesses);
                let mut ids: Vec<_> = round.tasks.iter().map(|task| task.id).collect();
                ids.sort_unstable_by_key(|&id| work.origins(id).next());
                ids.dedup_by_key(|id| work.origins(*id).next());
                new.push(
                    WorkOp::Kernel(Box::new(launch)),
                    round.tasks[0].home.among_alike(optimizer.machine).directives(round.cost),
                    accesses,
                    &ids,
                );
            }
        }
    });
    packs.redirect(&mut new);
    Some(packs.merge_downloads(new.finish()))
}

/// The work-group for kernels that need none of their own. Only a GPU runs its items at once.
fn usual_group(device: &DeviceDescription) -> usize {
    let limits = &device.capabilities;
    match device.kind {
        DeviceKind::Gpu if device.trust().own_barriers => {
            USUAL_GROUP.min(limits.max_work_group_size).min(limits.max_work_item_sizes[0]).max(1)
        }
        _ => 1,
    }
}

/// Each block that has at least two narrow kernels.
fn find<'w>(optimizer: &mut Optimizer<'_>, work: &'w Work) -> Vec<Option<Block<'w>>> {
    let judge = optimizer.judge(work);
    let mut block = |nodes: std::ops::Range<u32>| {
        nodes.clone().filter_map(|id| narrow(optimizer, work, WorkId(id))).nth(1)?;
        let dag = Dag::of(work, nodes.map(WorkId));
        let mut each = |id: WorkId| {
            let launch = narrow(optimizer, work, id)?;
            let task = task(optimizer, work, id, launch, Home::of(&judge, id)?);
            task.map_err(|why| optimizer.notes.say(work, id, format!("not batched: {why}"))).ok()
        };
        let tasks: Vec<_> = dag.vertices().map(|vertex| each(dag.node(vertex)?)).collect();
        Some(Block { order: dag.contract(&cluster::clusters(work, &dag, &tasks)), dag, tasks })
    };
    work.blocks().into_iter().map(&mut block).collect()
}

fn task<'w>(
    optimizer: &mut Optimizer<'_>,
    work: &'w Work,
    id: WorkId,
    launch: &'w Launch,
    home: Home,
) -> Result<Task<'w>, Reason> {
    let (callee, device) = (optimizer.callees.of(launch)?, &optimizer.machine.devices[home.device]);
    let (kernel, items, node) = (&callee.kernel, launch.work_items(), work.node(id));
    // Measuring a narrow kernel shows little more than its launch, unless it is very long.
    let known = match cost::kernel(work, id, optimizer.machine, home.device) {
        (time, Evidence::Measured) if kernel.loops && time > MEASURABLE_US => Some(time),
        (time, Evidence::Hint) => Some(time),
        _ => node.directives().cost_us,
    };
    let one_group = launch.local == launch.global || items == 1;
    // With no `local`, drivers leave this many work items in one group.
    let ungrouped = launch.local.is_empty() && items <= usual_group(device).max(64);
    let passable = |(parameter, argument): (&Parameter, &Argument)| match argument {
        Argument::Buffer(_) => parameter.space == Space::Global,
        Argument::Scalar(scalar) => parameter.element.is_some_and(|element| is_plain(scalar, element)),
        other => matches!(other, Argument::Local(_)),
    };
    let large = |&size: &usize| u32::try_from(size.saturating_add(MAX_ITEMS)).is_err();
    if kernel.asks == Asks::Groups && launch.local.is_empty() && items > 1 {
        Err("its kernel depends on its work-group, and `local` is left to the driver".into())
    } else if !one_group && (kernel.cooperates || kernel.loops && !ungrouped) {
        Err("it is more than one work-group".into())
    } else if kernel.cooperates && !device.trust().wrapped_barriers {
        Err("its kernel uses barriers or local memory, which this driver is not trusted to batch".into())
    } else if device.kind == DeviceKind::Gpu && !device.trust().own_barriers && items > 1 {
        Err("this driver is trusted to batch only kernels of one work item".into())
    } else if kernel.diverges && items > 1 {
        Err("some of its work items may miss a barrier".into())
    } else if kernel.private_bytes > MAX_PRIVATE_BYTES {
        Err("its kernel has large private arrays".into())
    } else if kernel.cooperates && items > device.capabilities.max_work_item_sizes[0] {
        Err("its work-group does not fit along one axis".into())
    } else if !kernel.parameters.iter().zip(&launch.arguments).all(passable) {
        Err("it takes an image, a sampler, a struct or a `half`".into())
    } else if launch.arguments.len() > MAX_ARGUMENTS || launch.offset.iter().any(large) {
        Err(format!("it has over {MAX_ARGUMENTS} arguments, or an offset beyond 32 bits"))
    } else if known.is_some_and(|time| time > LONG * device.speed.launch_us) {
        Err("it takes long enough to be worth a launch".into())
    } else {
        // Loops over a whole work-group usually do real work.
        let floor = match (kernel.loops && items > 1 && known.is_none(), device.kind) {
            (true, _) => device.speed.launch_us / 2.0,
            (false, DeviceKind::Gpu) => device.speed.launch_us / 16.0,
            (false, _) => device.speed.launch_us / 256.0 * items.div_ceil(8) as f64,
        };
        let brief = known.map_or(!kernel.loops, |time| time <= device.speed.launch_us);
        Ok(Task { id, launch, home, cost: known.unwrap_or(0.0).max(floor), brief, callee })
    }
}

/// Whether a scalar or vector can be written into a table as this type.
fn is_plain(scalar: &Scalar, (ty, width): (ElementType, usize)) -> bool {
    let fits = |lane: &crate::graph::Term| {
        !lane.is_constant() || Scalar::single(Some(ty), lane.clone()).encode(&[]).is_ok()
    };
    ty != ElementType::F16
        && scalar.ty.is_none_or(|own| own == ty)
        && scalar.lanes.len() == width
        && scalar.lanes.iter().all(fits)
}

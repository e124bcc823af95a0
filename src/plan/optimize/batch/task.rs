//! Decides which nodes can be batched.

use std::rc::Rc;

use crate::clc::{Asks, Parameter, Reason, Space};
use crate::graph::{Argument, Launch, Scalar, Term};
use crate::plan::cost::Evidence;
use crate::plan::dag::Dag;
use crate::plan::ir::{Work, WorkId};
use crate::plan::optimize::callee::Callee;
use crate::plan::optimize::context::Optimizer;
use crate::plan::optimize::home::{Home, fastest};
use crate::plan::optimize::narrow::{MAX_ITEMS, USUAL_GROUP, is_narrow};
use crate::plan::{DeviceDescription, cost};
use crate::types::{Adjacency, DeviceKind, ElementType};

/// The most arguments of a batched kernel, which bounds the size of every record in a table.
const MAX_ARGUMENTS: usize = 24;
/// A batch may give a kernel a far larger work-group than its own, and so multiply its private memory.
const MAX_PRIVATE_BYTES: u64 = 256;
/// A kernel that takes longer than this many launches gains nothing from saving one.
const LONG: f64 = 10.0;
/// Below this many microseconds, the measured time of a narrow kernel is mostly its launch and its wait.
const MEASURABLE_US: f64 = 2000.0;
/// A node that can be batched.
pub(super) struct SmallLaunch<'w> {
    pub id: WorkId,
    pub launch: &'w Launch,
    pub callee: Rc<Callee>,
    pub home: Home,
    /// Microseconds, not counting a launch.
    pub cost: f64,
    /// Whether it is known to be over about as fast as a launch.
    pub brief: bool,
    /// Whether nothing bounds its time.
    pub may_be_slow: bool,
}

impl SmallLaunch<'_> {
    /// The size of work-group that it must have to itself, if any.
    pub fn group(&self) -> Option<usize> {
        self.callee.kernel.cooperates.then(|| self.launch.work_items())
    }
}

pub(super) struct Clustering<'w> {
    pub dag: Dag,
    pub tasks: Vec<Option<SmallLaunch<'w>>>,
    /// The vertices of each cluster and each other vertex alone, in an order that keeps every edge.
    pub order: Adjacency,
}

impl<'w> Clustering<'w> {
    pub fn task(&self, vertex: u32) -> Option<&SmallLaunch<'w>> {
        self.tasks[vertex as usize].as_ref()
    }

    pub fn is_cluster(&self, vertices: &[u32]) -> bool {
        vertices.iter().filter_map(|&vertex| self.task(vertex)).nth(1).is_some()
    }
}

/// Whether batching would take a node, given others like it.
pub(in crate::plan::optimize) fn takes(optimizer: &mut Optimizer<'_>, work: &Work, id: WorkId) -> bool {
    // Finding where the node may run costs too much for a forecast.
    let machine = optimizer.machine;
    let home =
        Home { pin: None, priority: 0, device: fastest(machine, 0..machine.devices.len()).unwrap_or(0) };
    narrow(optimizer, work, id).is_some_and(|launch| task(optimizer, work, id, launch, home).is_ok())
}

pub(super) fn narrow<'w>(optimizer: &Optimizer<'_>, work: &'w Work, id: WorkId) -> Option<&'w Launch> {
    let launch = work.node(id).launch().filter(|_| optimizer.options.merge)?;
    (is_narrow(launch) && launch.program != optimizer.generated.program).then_some(launch)
}

/// The work-group for kernels that need none of their own. Only a GPU runs its items at once.
pub(super) fn usual_group(device: &DeviceDescription) -> usize {
    let limits = &device.capabilities;
    match device.kind {
        DeviceKind::Gpu if device.trust().own_barriers => {
            USUAL_GROUP.min(limits.max_work_group_size).min(limits.max_work_item_sizes[0]).max(1)
        }
        _ => 1,
    }
}

pub(super) fn task<'w>(
    optimizer: &mut Optimizer<'_>,
    work: &'w Work,
    id: WorkId,
    launch: &'w Launch,
    home: Home,
) -> Result<SmallLaunch<'w>, Reason> {
    let callee = optimizer.callees.of(launch)?;
    let device = &optimizer.machine.devices[home.device];
    let kernel = &callee.kernel;
    let items = launch.work_items();
    let node = work.node(id);
    // Measuring a narrow kernel shows little more than its launch, unless it is very long.
    let time = cost::kernel(work, id, optimizer.machine, home.device);
    let known = match time.evidence {
        Evidence::Measured if kernel.loops && time.micros > MEASURABLE_US => Some(time.micros),
        Evidence::Hint => Some(time.micros),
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
        Err("it takes an image, a sampler, a struct, a null pointer or a `half`".into())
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
        let may_be_slow = !brief && !callee.durations.has_only_short_loops(work, &callee.unit, launch);
        Ok(SmallLaunch {
            may_be_slow,
            id,
            launch,
            home,
            cost: known.unwrap_or(0.0).max(floor),
            brief,
            callee,
        })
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

/// Each lane of each of a task's scalars, with its type.
pub(super) fn lanes<'t>(task: &'t SmallLaunch<'_>) -> impl Iterator<Item = (ElementType, &'t Term)> {
    let each = |(parameter, argument): (&Parameter, &'t Argument)| match (parameter.element, argument) {
        (Some((ty, _)), Argument::Scalar(scalar)) => Some(scalar.lanes.iter().map(move |lane| (ty, lane))),
        _ => None,
    };
    task.callee.kernel.parameters.iter().zip(&task.launch.arguments).filter_map(each).flatten()
}

/// Those that depend on params or counters.
pub(super) fn varying<'t>(task: &'t SmallLaunch<'_>) -> impl Iterator<Item = (ElementType, &'t Term)> {
    lanes(task).filter(|(_, lane)| !lane.is_constant())
}

//! Estimates how long a node takes, in microseconds.
//!
//! A kernel's time comes from the first of these that exists: its measurement on that device, its hint,
//! a measurement at another size or on another device, and a guess from its size.

pub(crate) use crate::plan::machine::learned::{Key, Learned, Timings, address};

use super::ir::{Item, Region, Work, WorkId, WorkNode, WorkOp, ids};
use super::{DeviceDescription, Machine};
use crate::graph::{Access, Launch};
use crate::types::{DeviceKind, Number, Site};

/// The arithmetic that a work item is assumed to do.
const FLOPS_PER_ITEM: f64 = 40.0;
/// The bytes that a work item is assumed to touch at most, however large its buffers.
const BYTES_PER_ITEM: f64 = 256.0;
/// The work items that it takes to keep one compute unit of a GPU busy.
const ITEMS_PER_GPU_UNIT: f64 = 512.0;
/// About what one core copies, for the host functions that have not been measured.
const HOST_GB_S: f64 = 5.0;
/// The part of a launch for which a command with nothing to do holds its queue.
pub(crate) const EMPTY_COMMAND: f64 = 0.5;
/// The microseconds of a core that a message takes at each end, with the wake-ups and the copy beside it.
pub(crate) const MESSAGE_US: f64 = 50.0;
/// The rounds that a loop is assumed to take when only a run can tell.
const UNKNOWN_ROUNDS: u64 = 16;
/// Deep nests of long loops must not reach infinity, which times nothing is no number.
pub(crate) const MOST_ROUNDS: f64 = 1e30;

/// A kernel that nothing is known of is not risked on a device this much slower than the best.
pub(crate) const MUCH_SLOWER: f64 = 4.0;

/// A kernel that nothing is known of may loop. It counts as this many microseconds at least.
const DOUBT_US: f64 = 300.0;

/// The same machine, on which a kernel that nothing is known of is not taken to be tiny.
pub(crate) fn doubting(machine: &Machine) -> Machine {
    let mut machine = machine.clone();
    machine.learned.doubt_us = DOUBT_US;
    machine
}

/// The time of a node that has its site to itself. On a device this includes the launch.
pub(crate) fn estimate(work: &Work, id: WorkId, machine: &Machine, site: Site) -> f64 {
    let node = work.node(id);
    if let WorkOp::Host = node.op
        && let Some(&measured) = machine.learned.functions.get(&address(work.function(id).0))
    {
        return measured;
    }
    let bytes = all_bytes(work, work.accesses(id));
    match (&node.op, site.device(), node.directives().cost_us) {
        (WorkOp::Kernel(_), Some(device), _) => {
            machine.devices[device].speed.launch_us + kernel(work, id, machine, device).micros
        }
        (_, _, Some(hint)) => hint,
        (WorkOp::Copy | WorkOp::CopyBox(_) | WorkOp::Fill(_) | WorkOp::Foreign, Some(device), _) => {
            let speed = machine.devices[device].speed;
            speed.launch_us + bytes / (1e3 * speed.memory_gb_s)
        }
        (
            WorkOp::Host | WorkOp::Combine(_) | WorkOp::Copy | WorkOp::CopyBox(_) | WorkOp::Fill(_),
            None,
            _,
        ) => 0.1 + host_time(bytes),
        _ => 0.0,
    }
}

/// What an estimate rests on, from the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Evidence {
    Guess,
    OtherDevice,
    OtherLaunch,
    Hint,
    Measured,
}

/// How long a kernel takes, without its launch.
#[derive(Clone, Copy)]
pub(crate) struct KernelTime {
    pub micros: f64,
    pub evidence: Evidence,
}

impl KernelTime {
    fn new(micros: f64, evidence: Evidence) -> Self {
        Self { micros, evidence }
    }
}

/// The time of a kernel without its launch; 0 for any other node.
pub(crate) fn kernel(work: &Work, id: WorkId, machine: &Machine, device: usize) -> KernelTime {
    let node = work.node(id);
    match node.launch() {
        Some(own) => launch(work, own, work.accesses(id), node.directives().cost_us, machine, device),
        None => KernelTime::new(0.0, Evidence::Guess),
    }
}

/// As [`kernel`], for a launch that need not be a node yet.
pub(crate) fn launch(
    work: &Work,
    launch: &Launch,
    accesses: &[Access],
    hint: Option<f64>,
    machine: &Machine,
    index: usize,
) -> KernelTime {
    let device = &machine.devices[index];
    let learned = &machine.learned;
    let items = launch.work_items().max(1) as f64;
    let bytes = all_bytes(work, accesses).min(items * BYTES_PER_ITEM);
    let traffic = |device: &DeviceDescription| bytes / (1e3 * device.speed.memory_gb_s);
    let speed = |device| gflops(launch, items, device);
    let key =
        learned.devices.iter().any(|timings| !timings.is_empty()).then(|| Key::new(work, launch, accesses));
    // Until a device is full, more work items take no longer.
    let seen = |index: usize| {
        let (sample, exact) = learned.devices.get(index)?.nearest(key?)?;
        let span = |items: f64| items / gflops(launch, items, &machine.devices[index]);
        Some((learned.untimed(index, sample) * span(items) / span(sample.items as f64), exact))
    };
    let here = seen(index);
    if let Some((time, true)) = here {
        return KernelTime::new(time, Evidence::Measured);
    }
    let elsewhere = (0..learned.devices.len())
        .filter_map(|other| seen(other).map(|(time, exact)| (time, exact, &machine.devices[other])))
        .max_by_key(|&(_, exact, _)| exact);
    match (hint, here, elsewhere) {
        (Some(hint), ..) if elsewhere.is_none_or(|(_, exact, _)| !exact) => {
            let fastest = machine.devices.iter().max_by(|a, b| a.speed.gflops.total_cmp(&b.speed.gflops));
            KernelTime::new(
                hint * (speed(fastest.unwrap_or(device)) / speed(device)).max(1.0),
                Evidence::Hint,
            )
        }
        (_, Some((time, _)), Some((_, false, _))) => KernelTime::new(time, Evidence::OtherLaunch),
        (.., Some((time, _, there))) => {
            // What its launch and its memory do not explain is taken for arithmetic.
            let fixed = time.min(there.speed.launch_us);
            let moving = (time - fixed).min(traffic(there));
            let computing = (time - fixed - moving) * speed(there) / speed(device);
            let guess = items * FLOPS_PER_ITEM / (1e3 * speed(device));
            KernelTime::new(fixed + traffic(device).max(computing).max(guess), Evidence::OtherDevice)
        }
        _ => {
            let computing = items * FLOPS_PER_ITEM / (1e3 * speed(device));
            KernelTime::new(traffic(device).max(computing).max(learned.doubt_us), Evidence::Guess)
        }
    }
}

fn all_bytes(work: &Work, accesses: &[Access]) -> f64 {
    accesses.iter().map(|access| bytes(work, access) as f64).sum()
}

/// The time that a host thread takes to go through some bytes.
pub(crate) fn host_time(bytes: f64) -> f64 {
    bytes / (1e3 * HOST_GB_S)
}

/// The CPU device that loses the time which a host spends on a message, and what part of it a core is.
pub(crate) fn tends_messages(machine: &Machine, host: Site) -> Option<(usize, f64)> {
    let mut own = machine.devices_of(machine.rank_of(host).into());
    let cpu = own.find(|&device| machine.devices[device].kind == DeviceKind::Cpu)?;
    Some((cpu, f64::from(machine.devices[cpu].capabilities.compute_units).recip()))
}

pub(crate) fn bytes(work: &Work, access: &Access) -> usize {
    access.range().len() * work.buffer(access.buffer).ty.size()
}

/// The part of a device that a launch keeps busy, above 0 and at most 1. Others can use the rest.
pub(crate) fn share(launch: &Launch, device: &DeviceDescription) -> f64 {
    share_of(launch, launch.work_items().max(1) as f64, device)
}

fn share_of(launch: &Launch, items: f64, device: &DeviceDescription) -> f64 {
    let group = launch.local.iter().map(|&extent| extent as f64).product::<f64>().max(1.0);
    let per_unit = if device.kind == DeviceKind::Gpu { group.max(ITEMS_PER_GPU_UNIT) } else { group };
    (items / per_unit / f64::from(device.capabilities.compute_units)).min(1.0)
}

/// The speed of the part of a device that so many work items can use.
fn gflops(launch: &Launch, items: f64, device: &DeviceDescription) -> f64 {
    // One work item does this many operations a cycle, since each mostly waits for the one before.
    let per_cycle = if device.kind == DeviceKind::Gpu { 0.25 } else { 1.5 };
    let alone = per_cycle * f64::from(device.capabilities.clock_mhz.max(1000)) / 1e3;
    (device.speed.gflops * share_of(launch, items, device)).min(items * alone)
}

/// The declared value of each param. The counter of a `while` has the rounds that it was seen to take.
pub(crate) fn values(work: &Work, machine: &Machine) -> Vec<Number> {
    let mut values = work.param_values();
    for (index, key) in Key::of_loops(work) {
        if let Some((sample, _)) = machine.learned.devices.iter().find_map(|timings| timings.nearest(key)) {
            values[index] = (sample.micros as u64).into();
        }
    }
    values
}

/// How often each region of a loop or branch is expected to run, given [`values`].
pub(crate) fn rounds(control: &WorkNode, values: &[Number]) -> f64 {
    if matches!(control.op, WorkOp::Evaluate(_)) {
        return 1.0;
    }
    // Each arm of a branch is taken to be as likely as the other.
    let Some(found) = control.as_loop() else { return 0.5 };
    let count = found.rounds.count(values);
    if !found.is_while() {
        return count.unwrap_or(UNKNOWN_ROUNDS) as f64;
    }
    let seen = values[found.counter as usize].to_f64();
    let expected = if seen > 0.0 { seen } else { UNKNOWN_ROUNDS as f64 };
    expected.min(count.unwrap_or(u64::MAX) as f64)
}

/// How often a run enters the regions of a loop or branch for the first time, and if `apart` how often
/// again, given that it gets there `weight` times.
pub(crate) fn first_and_later(control: &WorkNode, values: &[Number], weight: f64, apart: bool) -> Vec<f64> {
    let rounds = rounds(control, values);
    let parts = if apart && rounds > 1.0 { vec![1.0, rounds - 1.0] } else { vec![rounds] };
    parts.into_iter().map(|part| (weight * part).min(MOST_ROUNDS)).collect()
}

/// How often a run executes each node.
pub(crate) fn weights(work: &Work, machine: &Machine) -> Vec<f64> {
    let values = values(work, machine);
    let mut weights = vec![1.0; work.node_count()];
    // A loop or branch comes before the nodes inside it, so its own weight is known by then.
    for id in work.node_ids().filter(|&id| work.node(id).is_control()) {
        let inside = (weights[id.index()] * rounds(work.node(id), &values)).min(MOST_ROUNDS);
        for item in work.node(id).regions().flat_map(Region::items) {
            match item {
                Item::Block(nodes) => ids(nodes).for_each(|inner| weights[inner.index()] = inside),
                Item::Control(inner) => weights[inner.index()] = inside,
            }
        }
    }
    weights
}

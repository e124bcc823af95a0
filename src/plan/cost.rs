//! Estimates how long a node takes, in microseconds.

use super::{DeviceDescription, Machine};
use crate::graph::{Access, Declarations, Launch, Node, Op, Scope};
use crate::types::{DeviceKind, Number, Site};

/// The arithmetic that a work item is assumed to do.
const FLOPS_PER_ITEM: f64 = 40.0;
/// The bytes that a work item is assumed to touch at most, however large its buffers.
const BYTES_PER_ITEM: f64 = 256.0;
const HOST_GB_S: f64 = 5.0;
/// The rounds that a loop is assumed to take when only a run can tell.
const UNKNOWN_ROUNDS: u64 = 16;

/// The time of a node that has its site to itself. On a device this includes the launch.
pub(crate) fn estimate(
    data: &Declarations,
    node: &Node,
    accesses: &[Access],
    machine: &Machine,
    site: Site,
) -> f64 {
    let bytes: f64 = accesses.iter().map(|access| bytes(data, access) as f64).sum();
    match (&node.op, site.device(), node.options().cost_us) {
        (Op::Kernel(launch), Some(device), hint) => {
            let device = &machine.devices[device];
            let (speed, items) = (device.speed, launch.work_items() as f64);
            let traffic = bytes.min(items * BYTES_PER_ITEM) / (1e3 * speed.memory_gb_s);
            let guess = traffic.max(items * FLOPS_PER_ITEM / (1e3 * gflops(launch, device)));
            let scale = |hint| {
                let fastest = machine.devices.iter().max_by(|a, b| a.speed.gflops.total_cmp(&b.speed.gflops));
                hint * gflops(launch, fastest.unwrap_or(device)) / gflops(launch, device)
            };
            speed.launch_us + hint.map_or(guess, scale)
        }
        (_, _, Some(hint)) => hint,
        (Op::Copy | Op::CopyBox(_) | Op::Fill(_), Some(device), _) => {
            let speed = machine.devices[device].speed;
            speed.launch_us + bytes / (1e3 * speed.memory_gb_s)
        }
        (Op::Host(_) | Op::Combine(_) | Op::Copy | Op::CopyBox(_) | Op::Fill(_), None, _) => {
            0.1 + host_time(bytes)
        }
        _ => 0.0,
    }
}

/// The time that a host thread takes to go through some bytes.
pub(crate) fn host_time(bytes: f64) -> f64 {
    bytes / (1e3 * HOST_GB_S)
}

pub(crate) fn bytes(data: &Declarations, access: &Access) -> usize {
    access.range().len() * data.buffer(access.buffer).ty.size()
}

/// The part of a device that a launch keeps busy, above 0 and at most 1. Others can use the rest.
pub(crate) fn share(launch: &Launch, device: &DeviceDescription) -> f64 {
    let (items, units) = (launch.work_items().max(1) as f64, f64::from(device.capabilities.compute_units));
    let group = launch.local.iter().product::<usize>().max(1) as f64;
    let per_unit = if device.kind == DeviceKind::Gpu { lanes(device).max(group) } else { group };
    (items / per_unit / units).min(1.0)
}

/// The work items that it takes to keep one compute unit busy.
fn lanes(device: &DeviceDescription) -> f64 {
    match device.kind {
        DeviceKind::Gpu => 512.0,
        DeviceKind::Cpu => 8.0,
        DeviceKind::Other => 1.0,
    }
}

/// The speed of the part of a device that a launch can use.
fn gflops(launch: &Launch, device: &DeviceDescription) -> f64 {
    let all = lanes(device) * f64::from(device.capabilities.compute_units);
    device.speed.gflops * share(launch, device).min(launch.work_items().max(1) as f64 / all)
}

/// How often a loop's body, or one arm of a branch, is expected to run.
pub(crate) fn rounds(scope: &Scope, values: &[Number]) -> f64 {
    match scope {
        Scope::Repeat { rounds, .. } => rounds.count(values).unwrap_or(UNKNOWN_ROUNDS) as f64,
        Scope::While { rounds, .. } => rounds.count(values).unwrap_or(u64::MAX).min(UNKNOWN_ROUNDS) as f64,
        Scope::If => 0.5,
        Scope::Group(_) => 1.0,
    }
}

//! Estimates how long a node takes, in microseconds.

use super::Machine;
use crate::graph::{Access, Declarations, Node, Op};
use crate::types::Site;

/// The arithmetic that a work item is assumed to do.
const FLOPS_PER_ITEM: f64 = 40.0;
/// The bytes that a work item is assumed to touch at most, however large its buffers.
const BYTES_PER_ITEM: f64 = 256.0;
const HOST_GB_S: f64 = 5.0;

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
            let (speed, items) = (machine.devices[device].speed, launch.work_items() as f64);
            let fastest = machine.devices.iter().map(|device| device.speed.gflops).fold(0.0, f64::max);
            let traffic = bytes.min(items * BYTES_PER_ITEM) / (1e3 * speed.memory_gb_s);
            let guess = traffic.max(items * FLOPS_PER_ITEM / (1e3 * speed.gflops));
            speed.launch_us + hint.map_or(guess, |hint| hint * fastest / speed.gflops)
        }
        (_, _, Some(hint)) => hint,
        (Op::Copy | Op::CopyBox(_) | Op::Fill(_), Some(device), _) => {
            let speed = machine.devices[device].speed;
            speed.launch_us + bytes / (1e3 * speed.memory_gb_s)
        }
        (Op::Host(_) | Op::Combine(_) | Op::Copy | Op::CopyBox(_) | Op::Fill(_), None, _) => {
            0.1 + bytes / (1e3 * HOST_GB_S)
        }
        _ => 0.0,
    }
}

pub(crate) fn bytes(data: &Declarations, access: &Access) -> usize {
    access.range().len() * data.buffer(access.buffer).ty.size()
}

//! A time that no placement can beat.

use super::TimedBlock;
use crate::graph::NodeId;
use crate::plan::hazard::{Tracker, Use};
use crate::plan::{Plan, cost};
use crate::types::Site;

/// Microseconds for a run. Blocks follow one another, so their bounds add up.
pub(super) fn lower_bound(plan: &Plan, blocks: &[TimedBlock]) -> f64 {
    let (data, machine) = (plan.work.data(), &plan.machine);
    let models = machine.models();
    let engines = (0..).zip(machine.engines()).filter(|&(device, engine)| device == engine);
    let capacity: f64 = engines.map(|(device, _)| machine.devices[device].speed.gflops).sum();
    let of_block = |block: &TimedBlock| {
        // The tracker's ids are the times at which nodes end, as bits, which sort as the times do.
        let (mut tracker, mut found) = (Tracker::<u64>::new(0), Vec::new());
        let (mut chain, mut device_work, mut host_work) = (0, 0.0, 0.0);
        for id in block.nodes.clone().map(NodeId) {
            let (node, accesses) = (data.node(id), data.accesses(id));
            let time = |site| cost::estimate(data, node, accesses, machine, site);
            let least = if let Some(launch) = node.launch() {
                let (mut least, mut work) = (f64::INFINITY, f64::INFINITY);
                for &index in &models {
                    let device = &machine.devices[index];
                    let time = (time(Site::Device(index as u16)) - device.speed.launch_us).max(0.0);
                    least = least.min(time);
                    work = work.min(time * cost::share(launch, device) * device.speed.gflops);
                }
                device_work += work;
                least
            } else if matches!(node.op, crate::graph::Op::Host(_)) {
                host_work += time(Site::HOST);
                time(Site::HOST)
            } else {
                0.0
            };
            let uses: smallvec::SmallVec<[_; 6]> =
                accesses.iter().map(|access| Use::of(data, access)).collect();
            tracker.conflicts(&uses, &mut found, &mut |_, ends: &[u64]| *ends.iter().max().unwrap_or(&0));
            let end = (f64::from_bits(found.drain(..).max().unwrap_or(0)) + least).to_bits();
            tracker.record(&uses, &end);
            chain = chain.max(end);
        }
        let threads = machine.hosts as f64 * machine.host_threads as f64;
        // With no device the last term is no number, which `max` ignores.
        f64::from_bits(chain).max(host_work / threads).max(device_work / capacity)
    };
    blocks.iter().map(|block| block.rounds * of_block(block)).sum()
}

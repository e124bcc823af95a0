//! A time that no placement can beat.

use super::play::TimedBlock;
use crate::plan::dag::Dag;
use crate::plan::ir::{Work, WorkId, WorkOp, ids};
use crate::plan::layout::Arrangement;
use crate::plan::{Machine, cost};
use crate::types::Site;

/// Microseconds for a run. Blocks follow one another, so their bounds add up.
pub(super) fn lower_bound(arrangement: Arrangement<'_>, blocks: &[TimedBlock]) -> f64 {
    let work = arrangement.work;
    let machine = arrangement.machine;
    let models = machine.models();
    let engines = (0..).zip(machine.engines()).filter(|&(device, engine)| device == engine);
    let capacity: f64 = engines.map(|(device, _)| machine.devices[device].speed.gflops).sum();
    let threads = machine.hosts as f64 * machine.host_threads as f64;
    let of_block = |block: &TimedBlock| {
        let dag = Dag::of(work, ids(&block.nodes));
        let at_best =
            |vertex| dag.node(vertex).map_or_else(Least::default, |id| least(work, id, machine, &models));
        let costs: Vec<_> = dag.vertices().map(at_best).collect();
        let starts = dag.earliest_starts(|vertex| costs[vertex as usize].micros);
        let longest_chain =
            starts.iter().zip(&costs).map(|(start, cost)| start + cost.micros).fold(0.0, f64::max);
        let on_hosts = costs.iter().map(|cost| cost.host_micros).sum::<f64>() / threads;
        // With no device this is no number, which `max` ignores.
        let on_devices = costs.iter().map(|cost| cost.device_work).sum::<f64>() / capacity;
        longest_chain.max(on_hosts).max(on_devices)
    };
    blocks.iter().map(|block| block.rounds * of_block(block)).sum()
}

/// The least that a node takes, wherever it runs.
#[derive(Default)]
struct Least {
    micros: f64,
    host_micros: f64,
    /// Microseconds times the GFLOP/s that it keeps busy.
    device_work: f64,
}

/// `models` has one device of each model.
fn least(work: &Work, id: WorkId, machine: &Machine, models: &[usize]) -> Least {
    match &work.node(id).op {
        WorkOp::Kernel(launch) => {
            let mut least = Least { micros: f64::INFINITY, host_micros: 0.0, device_work: f64::INFINITY };
            for &index in models {
                let device = &machine.devices[index];
                let micros = cost::kernel(work, id, machine, index).micros;
                least.micros = least.micros.min(micros);
                least.device_work =
                    least.device_work.min(micros * cost::share(launch, device) * device.speed.gflops);
            }
            least
        }
        WorkOp::Host => {
            let micros = cost::estimate(work, id, machine, Site::HOST);
            Least { micros, host_micros: micros, device_work: 0.0 }
        }
        _ => Least::default(),
    }
}

//! A proposed placement, with what can be said of it without lowering it.

use super::model::Model;
use super::placement::Placement;
use super::sketch::sketch;
use crate::plan::cost::{self, Evidence};
use crate::plan::ir::WorkId;
use crate::types::Site;

/// A kernel's first run on a device is expected to cost this many times its estimate, which is only scaled
/// from another device.
const RISK: f64 = 4.0;
/// With more nodes than this, placements are only sketched: lowering each would take most of the planning.
const MOST_SIMULATED: usize = 1 << 14;

pub(crate) struct Candidate {
    pub placement: Placement,
    /// Microseconds that are paid once: to set up its devices, and for the risk of trying kernels.
    pub once_us: f64,
    /// No run is shorter than the work of its busiest device.
    pub least_us: f64,
    /// Whether that is instead the time of a run by a sketch, which stands for a simulation.
    pub is_sketched: bool,
    /// Whether it only spreads work that can overlap over equal devices, which are ready.
    pub among_equals: bool,
}

impl Candidate {
    pub(super) fn new(
        model: &Model<'_>,
        sites: &[Option<Site>],
        placement: Placement,
        can_overlap: bool,
    ) -> Self {
        let work = model.judge.work;
        let machine = model.judge.machine;
        let (mut loads, mut once_us) = (vec![0.0; machine.devices.len()], 0.0);
        for (node, device) in (0..).zip(sites).filter_map(|(id, site)| Some((WorkId(id), (*site)?.device()?)))
        {
            let Some(launch) = work.node(node).launch() else { continue };
            let cost::KernelTime { micros: time, evidence } = cost::kernel(work, node, machine, device);
            let (weight, device, load) =
                (model.weights[node.index()], &machine.devices[device], &mut loads[device]);
            *load += weight * (time * cost::share(launch, device)).max(device.speed.launch_us);
            once_us += if evidence == Evidence::OtherDevice { RISK * weight * time } else { 0.0 };
        }
        let chosen = model.devices_chosen(sites);
        once_us += chosen.ones().map(|device| model.choices.setup[device]).sum::<f64>();
        let first = chosen.minimum().map(|device| &machine.devices[device]);
        let equal =
            chosen.ones().all(|device| first.is_some_and(|first| machine.devices[device].is_like(first)));
        let among_equals = can_overlap && equal && chosen.count_ones(..) > 1 && once_us == 0.0;
        let is_sketched = work.node_count() > MOST_SIMULATED;
        let least_us =
            if is_sketched { sketch(model, &placement) } else { loads.into_iter().fold(0.0, f64::max) };
        Self { placement, once_us, least_us, is_sketched, among_equals }
    }
}

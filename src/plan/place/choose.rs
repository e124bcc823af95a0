//! Simulates the proposed placements, and keeps everything on one device unless another is better.

use super::Placement;
use super::model::Model;
use super::sketch::sketch;
use crate::plan::cost::{self, Evidence};
use crate::plan::ir::WorkId;
use crate::plan::layout::Layout;
use crate::plan::{Machine, Plan};
use crate::types::{DeviceKind, Site};

/// A kernel that nothing is known of may loop. It counts as this many microseconds at least.
const DOUBT_US: f64 = 300.0;
/// To be chosen, a placement must be predicted to take at most this part of the time on one device.
const CLEARLY_BETTER: f64 = 0.92;
/// Equal devices share work even if that is predicted to take this much longer, as it is when they
/// share their cores, provided that a run is this long. Their driver may well have more in reserve.
/// GPUs do so only if no data passes between them.
const NO_WORSE: f64 = 1.08;
const LONG_RUN_US: f64 = 250.0;
/// A kernel's first run on a device is expected to cost this many times its estimate.
const RISK: f64 = 4.0;
/// The runs that a plan for a described machine is meant for.
const MANY_RUNS: f64 = 1000.0;
/// With more nodes than this, placements are only sketched.
const MOST_SIMULATED: usize = 1 << 14;

/// What proposed a placement.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Origin {
    #[default]
    Home,
    Clusters,
    Cyclic,
    Policy,
    Greedy,
}

pub(crate) struct Candidate {
    pub(super) placement: Placement,
    /// Microseconds that are paid once: to set up its devices, and for the risk of trying kernels.
    once_us: f64,
    /// No run is shorter than the work of its busiest device.
    least_us: f64,
    /// Whether that is instead the time of a run by a sketch, which stands for a simulation.
    is_sketched: bool,
    /// Whether it only spreads work that can overlap over equal devices, which are ready.
    among_equals: bool,
}

pub(super) fn doubting(machine: &Machine) -> Machine {
    let mut machine = machine.clone();
    machine.learned.doubt_us = DOUBT_US;
    machine
}

impl Candidate {
    pub(super) fn new(
        model: &Model<'_>,
        sites: &[Option<Site>],
        placement: Placement,
        parallel: bool,
    ) -> Self {
        let (work, machine) = (model.judge.work, model.judge.machine);
        let (mut loads, mut once_us) = (vec![0.0; machine.devices.len()], 0.0);
        for (node, device) in (0..).zip(sites).filter_map(|(id, site)| Some((WorkId(id), (*site)?.device()?)))
        {
            let Some(launch) = work.node(node).launch() else { continue };
            let (time, evidence) = cost::kernel(work, node, machine, device);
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
        let among_equals = parallel && equal && chosen.count_ones(..) > 1 && once_us == 0.0;
        let is_sketched = work.node_count() > MOST_SIMULATED;
        let least_us =
            if is_sketched { sketch(model, &placement) } else { loads.into_iter().fold(0.0, f64::max) };
        Self { placement, once_us, least_us, is_sketched, among_equals }
    }
}

impl Plan {
    /// Adopts the best of `candidates`, the first of which is the plan's own.
    pub(in crate::plan) fn choose(&mut self, mut candidates: Vec<Candidate>) {
        if candidates.is_empty() {
            return;
        }
        let doubting = doubting(&self.machine);
        let machine = std::mem::replace(&mut self.machine, doubting);
        let runs = machine.learned.runs.unwrap_or(MANY_RUNS);
        let home = candidates.remove(0);
        let home_layout = std::mem::take(&mut self.layout);
        // The best sketch then spares the others their layouts.
        if home.is_sketched {
            candidates.sort_by(|a, b| a.least_us.total_cmp(&b.least_us));
        }
        let predict = |plan: &Self, candidate: &Candidate| {
            let [first, later] = if candidate.is_sketched { [candidate.least_us; 2] } else { plan.predict() };
            ((candidate.once_us + first + (runs - 1.0) * later) / runs, later)
        };

        let (mut best, mut others) = (None::<(f64, f64, Candidate, Layout)>, Vec::new());
        for candidate in candidates {
            if best.as_ref().is_some_and(|best| best.0 <= candidate.least_us) {
                continue;
            }
            let Ok(layout) = Layout::new(&self.work, &candidate.placement, &machine, &self.options) else {
                continue;
            };
            (self.placement, self.layout) = (candidate.placement.clone(), layout);
            let (score, later) = predict(self, &candidate);
            others.push((later, candidate.once_us));
            if best.as_ref().is_none_or(|best| score < best.0) {
                best = Some((score, later, candidate, std::mem::take(&mut self.layout)));
            }
        }
        (self.placement, self.layout) = (home.placement.clone(), home_layout);
        if let Some((score, mut later, candidate, layout)) = best {
            let (home_score, home_later) = if score < CLEARLY_BETTER * home.least_us {
                (home.least_us, home.least_us)
            } else {
                predict(self, &home)
            };
            let close = (CLEARLY_BETTER..NO_WORSE).contains(&(score / home_score));
            let mut shares = close && candidate.among_equals && home_later > LONG_RUN_US;
            if shares && machine.devices.iter().any(|device| device.kind == DeviceKind::Gpu) {
                let trial =
                    Self { placement: candidate.placement.clone(), layout: layout.clone(), ..self.clone() };
                shares = trial.traffic().bytes_between_devices == 0;
            }
            let margin = if shares { NO_WORSE } else { CLEARLY_BETTER };
            let mut once_us = home.once_us;
            if score < margin * home_score {
                (self.placement, self.layout, once_us) = (candidate.placement, layout, candidate.once_us);
                self.placement.verdict.rival = Some(home_later / later);
            } else {
                self.placement.verdict.rival = Some(later / home_later);
                later = home_later;
            }
            let gains = others.iter().map(|&(other, once)| (CLEARLY_BETTER * later - other, once - once_us));
            let waits =
                gains.filter(|&(gain, once)| gain > 0.0 && once > 0.0).map(|(gain, once)| once / gain);
            let pays_after = &mut self.placement.verdict.pays_after;
            *pays_after = waits.chain(*pays_after).reduce(f64::min);
        }
        self.machine = machine;
    }
}

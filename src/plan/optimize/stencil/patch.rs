//! Chooses the patch that each work-group takes, and how many rounds it runs there.
//!
//! A larger patch repeats less of its neighbours' work, and more rounds pass through memory less often. Costs
//! are in units of one step on one cell.

use std::array::from_fn;

use super::group::Group;
use super::step::StepKind;
use crate::clc::stencil::{Margin, Point};
use crate::plan::DeviceDescription;
use crate::types::DeviceKind;

/// A CPU's local memory is its cache, of which about half is free.
const MOST_BYTES: u64 = 512 << 10;
/// Loading or storing a cell.
const MEMORY: f64 = 3.0;
/// Starting a row of a patch, with the cells that are left over from its vectors.
const ROW: f64 = 48.0;
const LAUNCH: f64 = 50_000.0;
/// A launch cannot be cancelled, so its steps times its cells stay below this: some tenths of a second.
const MOST_WORK: i64 = 1 << 30;
const MOST_ROUNDS: i64 = 1024;
/// The work-group of a device that runs its items at once.
const WIDE_GROUP: [usize; 2] = [32, 4];
/// A CPU's has one item, whose loops are vectorised, or else one for each lane of the widest vector of floats.
const VECTOR_GROUP: [usize; 2] = [16, 1];

#[derive(Clone, Copy)]
pub(super) struct Patch {
    /// The cells that a work-group stores. The last along an axis may have fewer.
    pub core: Point,
    /// What it holds around those.
    pub halo: Margin,
    /// The most rounds in a launch.
    pub rounds: i64,
    pub work_group: [usize; 2],
}

/// 1, 2, 4 and so on below `most`, and then `most`.
fn doublings(most: i64) -> impl Iterator<Item = i64> + Clone {
    (0..).map(|power| 1 << power).take_while(move |&each| each < most).chain([most])
}

fn ceil_div(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1) / divisor
}

impl Patch {
    /// The cheapest that fits, for a group that is to run `all_rounds` times.
    pub fn choose(group: &Group, all_rounds: i64, device: &DeviceDescription) -> Option<Self> {
        let room = device.capabilities.local_memory.min(MOST_BYTES) as i64;
        let cell_bytes: i64 = group.fields.values().map(|field| field.cell_bytes() as i64).sum();
        let most_rounds = (MOST_WORK / (group.cells() * group.steps.len() as i64)).clamp(1, MOST_ROUNDS);
        let work_group = match device.kind {
            DeviceKind::Cpu if device.quirks().vectorises_items => VECTOR_GROUP,
            DeviceKind::Cpu => [1, 1],
            _ => WIDE_GROUP,
        };
        let [widths, heights, depths] = group.extents.map(doublings);
        let mut patches = Vec::new();
        for rounds in doublings(all_rounds.min(most_rounds)) {
            let halo = group.halo(rounds);
            for width in widths.clone() {
                for height in heights.clone() {
                    let cores = depths.clone().map(|depth| [width, height, depth]);
                    patches.extend(cores.map(|core| Self::new(group, core, halo, rounds, work_group)));
                }
            }
        }
        // Each patch is padded to a whole number of the widest vectors.
        let padding = 128 * group.fields.len() as i64;
        let is_narrow = |patch: &Self| (0..3).all(|axis| patch.halo.widths()[axis] <= group.extents[axis]);
        patches.retain(|patch| patch.cells() * cell_bytes + padding <= room && is_narrow(patch));
        let units = i64::from(device.capabilities.compute_units).max(1);
        let costs = patches.into_iter().map(|patch| (patch.cost_of_round(group, units), patch));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, patch)| patch)
    }

    fn new(group: &Group, core: Point, halo: Margin, rounds: i64, work_group: [usize; 2]) -> Self {
        // Unless a stencil wraps, there is nothing beyond the ends of an axis.
        let is_needed = |axis: usize| group.wraps || core[axis] < group.extents[axis];
        let kept = |distances: Point| from_fn(|axis| if is_needed(axis) { distances[axis] } else { 0 });
        Self { core, halo: Margin { before: kept(halo.before), after: kept(halo.after) }, rounds, work_group }
    }

    /// With its halo.
    pub fn extents(&self) -> Point {
        from_fn(|axis| self.core[axis] + self.halo.widths()[axis])
    }

    pub fn cells(&self) -> i64 {
        self.extents().iter().product()
    }

    /// How many there are along each axis of the grid.
    pub fn counts(&self, group: &Group) -> Point {
        from_fn(|axis| ceil_div(group.extents[axis], self.core[axis]))
    }

    /// Whether a work-group reads cells that another stores, if it loads a field with this margin.
    pub fn overlaps(&self, group: &Group, load: Margin) -> bool {
        self.counts(group) != [1; 3] && !load.plus(group.growth.times(self.rounds - 1)).is_zero()
    }

    /// The cost of going over the core and a margin once.
    fn cost_of_sweep(&self, margin: Margin) -> f64 {
        let size = |axis: usize| (self.core[axis] + margin.widths()[axis]).min(self.extents()[axis]) as f64;
        (size(0) + ROW) * size(1) * size(2)
    }

    fn cost_of_round(&self, group: &Group, units: i64) -> f64 {
        let sweeps =
            group.steps.iter().zip(&group.margins).filter(|it| !matches!(it.0.kind, StepKind::Swap(_)));
        let mean_growth = group.growth.times(self.rounds / 2);
        let steps: f64 = sweeps.map(|(_, margin)| self.cost_of_sweep(margin.plus(mean_growth))).sum();
        let loads = group.fields.values().filter(|field| field.load.is_some()).count() as f64;
        let stores = group.fields.values().filter(|field| field.is_stored).count() as f64;
        let traffic = loads * self.cost_of_sweep(self.halo) + stores * self.cost_of_sweep(Margin::default());
        let waves = ceil_div(self.counts(group).iter().product(), units) as f64;
        waves * steps + (waves * MEMORY * traffic + LAUNCH) / self.rounds as f64
    }
}

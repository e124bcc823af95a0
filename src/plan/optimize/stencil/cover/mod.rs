//! Divides a group's grid among work-groups, and chooses how many rounds they run in a launch.
//!
//! A larger share repeats less of its neighbours' work, and more rounds pass through memory less often.

mod cpu;
mod gpu;

use std::array::from_fn;

use super::group::Group;
use crate::clc::stencil::{Cuboid, Margin, Point};
use crate::plan::DeviceDescription;
use crate::types::DeviceKind;

const MOST_ROUNDS: i64 = 1024;

#[derive(Clone, Copy)]
pub(super) struct Cover {
    /// The part of the grid that it covers.
    pub slab: Cuboid,
    /// The most rounds in a launch.
    pub rounds: i64,
    /// The work items in a work-group.
    pub items: i64,
    pub sweeping: Sweeping,
    /// It is in local memory, and is used wherever `tiling` is not.
    pub patch: Patch,
    pub tiling: Option<Tiling>,
}

/// How the work items of a group share the cells of a patch in local memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sweeping {
    /// They go along one row after another, so that a CPU vectorises the interior.
    ByRows,
    /// Each has the same few cells in every step, so that their indices are worked out only once.
    ByCells,
}

/// The cells that one work-group holds.
#[derive(Clone, Copy)]
pub(super) struct Patch {
    /// Those that it stores. The last along an axis may have fewer.
    pub core: Point,
    /// What it holds around those.
    pub halo: Margin,
}

/// Patches that are far from any border, so that each work item can keep a *tile* of one in registers.
///
/// Invariant: each row of a tile starts at a multiple of its width, so that it moves as one vector.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// All their cores. It is at least one core long along each axis.
    pub zone: Cuboid,
    pub patch: Patch,
    pub tile: Point,
}

/// A box of the grid, which is divided into cores.
pub(super) struct Zone {
    pub cuboid: Cuboid,
    pub core: Point,
}

/// 1, 2, 4 and so on below `most`, and then `most`.
fn doublings(most: i64) -> impl Iterator<Item = i64> + Clone {
    (0..).map(|power| 1 << power).take_while(move |&each| each < most).chain([most])
}

pub(super) fn ceil_div(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1) / divisor
}

/// Every point that takes each coordinate from its own list.
fn combinations([widths, heights, depths]: [Vec<i64>; 3]) -> Vec<Point> {
    let mut points = Vec::new();
    for width in widths {
        for &height in &heights {
            points.extend(depths.iter().map(|&depth| [width, height, depth]));
        }
    }
    points
}

/// The numbers of rounds to consider. A launch cannot be cancelled, so its steps times its cells stay below
/// `most_work`.
fn round_counts(group: &Group, slab: Cuboid, all_rounds: i64, most_work: i64) -> impl Iterator<Item = i64> {
    let most = (most_work / (slab.volume() * group.steps.len() as i64)).clamp(1, MOST_ROUNDS);
    doublings(all_rounds.min(most))
}

impl Cover {
    /// The fastest that fits, for a group that is to run `all_rounds` times. It comes with the microseconds that
    /// a round would take, if the device's model predicts those.
    pub fn choose(
        group: &Group,
        slab: Cuboid,
        all_rounds: i64,
        device: &DeviceDescription,
    ) -> Option<(Self, Option<f64>)> {
        match device.kind {
            DeviceKind::Cpu => cpu::choose(group, slab, all_rounds, device).map(|cover| (cover, None)),
            _ => gpu::choose(group, slab, all_rounds, device).map(|(cover, micros)| (cover, Some(micros))),
        }
    }

    /// The same patches and rounds, for another slab.
    pub fn moved_to(self, group: &Group, slab: Cuboid) -> Self {
        let tiling = self.tiling.and_then(|Tiling { patch, tile, .. }| Tiling::new(group, slab, patch, tile));
        Self { slab, tiling, ..self }
    }

    /// The zones whose patches are in local memory.
    pub fn untiled(&self) -> Vec<Zone> {
        let cuboids = self.tiling.map_or_else(|| vec![self.slab], |tiling| self.slab.around(&tiling.zone));
        cuboids.into_iter().map(|cuboid| Zone { cuboid, core: self.patch.core }).collect()
    }

    pub fn tiled(&self) -> Option<Zone> {
        self.tiling.map(|tiling| Zone { cuboid: tiling.zone, core: tiling.patch.core })
    }

    /// How far past its core a work-group loads a field, of which one round needs this margin.
    pub fn loaded(&self, group: &Group, margin: Margin) -> Margin {
        match self.tiling {
            // A tile is loaded whole, whatever is needed of it.
            Some(tiling) => tiling.patch.halo,
            None if self.patch.core == group.extents => Margin::default(),
            None => margin.plus(group.growth.times(self.rounds - 1)),
        }
    }
}

impl Patch {
    /// `None` if the halo would go round the grid.
    fn new(group: &Group, core: Point, halo: Margin) -> Option<Self> {
        // Unless a stencil wraps, there is nothing beyond the ends of an axis.
        let is_needed = |axis: usize| group.wraps || core[axis] < group.extents[axis];
        let kept = |distances: Point| from_fn(|axis| if is_needed(axis) { distances[axis] } else { 0 });
        let halo = Margin { before: kept(halo.before), after: kept(halo.after) };
        (0..3).all(|axis| halo.widths()[axis] <= group.extents[axis]).then_some(Self { core, halo })
    }

    /// With its halo.
    pub fn extents(&self) -> Point {
        from_fn(|axis| self.core[axis] + self.halo.widths()[axis])
    }

    pub fn cells(&self) -> i64 {
        self.extents().iter().product()
    }

    /// The local memory for every field. Each is padded to a whole number of the widest vectors.
    fn bytes(&self, group: &Group) -> i64 {
        group.fields.values().map(|field| self.cells() * field.cell_bytes() as i64 + 128).sum()
    }
}

impl Tiling {
    /// `None` if the slab has no room for a patch in the interior.
    fn new(group: &Group, slab: Cuboid, patch: Patch, tile: Point) -> Option<Self> {
        let mut zone = group.interior().shrunk(patch.halo).intersection(&slab);
        zone.start[0] = ceil_div(zone.start[0], tile[0]) * tile[0];
        zone.end[0] -= zone.end[0] % tile[0];
        let fits = (0..3).all(|axis| (1..=zone.extents()[axis]).contains(&patch.core[axis]));
        fits.then_some(Self { zone, patch, tile })
    }

    /// How many tiles lie along each axis of a patch.
    pub fn items(&self) -> Point {
        from_fn(|axis| self.patch.extents()[axis] / self.tile[axis])
    }

    pub fn cells(&self) -> i64 {
        self.tile.iter().product()
    }

    /// The cells that a work item reads of other tiles, counting from the start of its own.
    pub fn rim(&self, reach: Margin) -> impl Iterator<Item = Point> {
        let own = Cuboid::of_extents(self.tile);
        own.grown(reach).points().filter(move |&point| !own.holds(point))
    }

    /// The cells of a tile that other work items read.
    pub fn edge(&self, reach: Margin) -> impl Iterator<Item = Point> {
        let own = Cuboid::of_extents(self.tile);
        let unread = own.shrunk(Margin { before: reach.after, after: reach.before });
        own.points().filter(move |&point| !unread.holds(point))
    }

    /// For a cell of the rim, how many work items on its holder is, and where it is in that one's tile.
    pub fn holder(&self, point: Point) -> (i64, Point) {
        let [across, down, _] = self.items();
        let [x, y, z] = from_fn(|axis| point[axis].div_euclid(self.tile[axis]));
        (x + across * (y + down * z), from_fn(|axis| point[axis].rem_euclid(self.tile[axis])))
    }

    /// The most work items that lie between a cell of the rim and its holder, on either side.
    pub fn furthest_holder(&self, reach: Margin) -> i64 {
        self.rim(reach).map(|point| self.holder(point).0.abs()).max().unwrap_or(0)
    }

    /// The local memory through which work items pass the edges of any one channel.
    pub fn exchange_bytes(&self, group: &Group) -> i64 {
        let items: i64 = self.items().iter().product();
        let cells = |reach| self.edge(reach).count() as i64 * items + 2 * self.furthest_holder(reach);
        group
            .fields
            .values()
            .map(|field| cells(field.reach) * field.channel_bytes() as i64)
            .max()
            .unwrap_or(0)
    }
}

impl Zone {
    /// How many cores lie along each axis.
    pub fn counts(&self) -> Point {
        from_fn(|axis| ceil_div(self.cuboid.extents()[axis], self.core[axis]))
    }

    pub fn work_groups(&self) -> i64 {
        self.counts().iter().product()
    }
}

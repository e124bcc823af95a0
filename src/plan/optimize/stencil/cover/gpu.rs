//! Chooses tiles and patches for a GPU, by a model of a launch's time that was fitted to an H200.
//!
//! Costs are in *slots*: one arithmetic instruction of one work item.

use std::array::from_fn;

use super::{Cover, Patch, Sweeping, Tiling, Zone, ceil_div, combinations, doublings, round_counts};
use crate::clc::stencil::{Cuboid, Margin, Point};
use crate::plan::DeviceDescription;
use crate::plan::optimize::stencil::group::{Field, Group};
use crate::plan::optimize::stencil::step::Step;

const ITEMS: i64 = 256;
/// The most that a work item loads or stores at once.
const VECTOR_BYTES: i64 = 16;
/// The slots that a compute unit has in each cycle.
const LANES: f64 = 128.0;
/// Reading or writing a word of local memory.
const LOCAL: f64 = 4.0;
/// The cycles that a barrier and the accesses around it take, however few work items wait.
const BARRIER_CYCLES: f64 = 60.0;
/// What a launch takes on the device besides its steps.
const START_US: f64 = 2.5;
/// Working out a tap's place in a patch, which is done once in a launch.
const INDEX: f64 = 20.0;
/// A work item's tiles must leave registers for the kernels, and for a second work-group.
const MOST_BYTES: i64 = 320;
/// The same goes for the indices of its cells in a patch.
const MOST_TURNS: i64 = 4;
/// The kernels are written out for each cell that a work item has. These bound the time to build that.
const MOST_TILE_TAPS: i64 = 1024;
const MOST_PATCH_TAPS: i64 = 128;
const MOST_RIM: usize = 256;
/// Some tens of milliseconds.
const MOST_WORK: i64 = 1 << 35;

struct Model<'m> {
    group: &'m Group,
    slab: Cuboid,
    device: &'m DeviceDescription,
    /// The accesses that one round makes for a cell.
    taps: i64,
}

/// Also returns the microseconds of a round.
pub(super) fn choose(
    group: &Group,
    slab: Cuboid,
    all_rounds: i64,
    device: &DeviceDescription,
) -> Option<(Cover, f64)> {
    let model = Model { group, slab, device, taps: group.steps.iter().map(Step::taps).sum() };
    let items = ITEMS.min(device.capabilities.max_work_group_size as i64);
    let shapes = model.shapes(items);
    let mut covers = Vec::new();
    for rounds in round_counts(group, slab, all_rounds, MOST_WORK) {
        let tilings = shapes.iter().filter_map(|&(tile, layout)| model.tiling(rounds, tile, layout));
        let costs = tilings.map(|tiling| (tiling, model.micros(&[model.tiled_load(&tiling, rounds)])));
        let tiling = cheapest(costs).map(|(tiling, _)| tiling);
        covers.extend(tiling.and_then(|tiling| model.cover(rounds, items, Some(tiling))));
        covers.extend(model.cover(rounds, items, None));
    }
    cheapest(covers.into_iter())
}

fn cheapest<T>(costs: impl Iterator<Item = (T, f64)>) -> Option<(T, f64)> {
    costs.min_by(|a, b| a.1.total_cmp(&b.1))
}

fn volume(extents: Point) -> i64 {
    extents.iter().product()
}

fn words(field: &Field) -> i64 {
    field.channel_bytes().div_ceil(4) as i64 * field.channels.count
}

/// What some alike work-groups ask of the device in one launch.
#[derive(Clone, Copy)]
struct Load {
    work_groups: i64,
    /// These are for each.
    slots: f64,
    barriers: f64,
    bytes: f64,
}

impl Model<'_> {
    /// The tiles that may be tried, each with how many lie along each axis of a patch.
    fn shapes(&self, items: i64) -> Vec<(Point, Point)> {
        let group = self.group;
        if !group.steps.iter().all(Step::runs_on_any_data) {
            return Vec::new();
        }
        let sides = |most: Point| {
            let along = |axis: usize| doublings(if group.extents[axis] > 1 { most[axis] } else { 1 });
            combinations(from_fn(|axis| along(axis).collect()))
        };
        let most_cells = (MOST_BYTES / group.most_live_bytes().max(4) as i64).min(MOST_TILE_TAPS / self.taps);
        let widest = group.fields.values().map(Field::channel_bytes).max().unwrap_or(1) as i64;
        let mut tiles = sides([(VECTOR_BYTES / widest).clamp(1, 4), 16, 16]);
        tiles.retain(|&tile| volume(tile) <= most_cells && group.extents[0] % tile[0] == 0);
        // Fewer work items in a row would scatter its loads and stores.
        let mut layouts = sides([items; 3]);
        layouts.retain(|&layout| volume(layout) == items && layout[0] >= 16);
        tiles.into_iter().flat_map(|tile| layouts.iter().map(move |&layout| (tile, layout))).collect()
    }

    /// `None` if the halo leaves no core, or the interior has no room for a patch.
    fn tiling(&self, rounds: i64, tile: Point, layout: Point) -> Option<Tiling> {
        let mut halo = self.group.halo(rounds);
        for side in [&mut halo.before[0], &mut halo.after[0]] {
            *side = ceil_div(*side, tile[0]) * tile[0];
        }
        let core = from_fn(|axis| tile[axis] * layout[axis] - halo.widths()[axis]);
        let tiling = Tiling::new(self.group, self.slab, Patch { core, halo }, tile);
        tiling.filter(|tiling| tiling.rim(self.group.reach()).nth(MOST_RIM).is_none())
    }

    /// Adds the best patch for the rest of the grid. Also returns the microseconds of a round.
    fn cover(&self, rounds: i64, items: i64, tiling: Option<Tiling>) -> Option<(Cover, f64)> {
        let group = self.group;
        let halo = group.halo(rounds);
        let taken = tiling.map_or(0, |tiling| tiling.exchange_bytes(group) + 128);
        let room = self.device.capabilities.local_memory as i64 - taken;
        let most_cells = items * (MOST_PATCH_TAPS / self.taps).clamp(1, MOST_TURNS);
        let cores = combinations(from_fn(|axis| self.core_sides(axis, halo, tiling, most_cells)));
        let patches = cores.into_iter().filter_map(|core| Patch::new(group, core, halo));
        let tiled = tiling.map(|tiling| self.tiled_load(&tiling, rounds));
        cheapest(patches.filter(|patch| patch.cells() <= most_cells && patch.bytes(group) <= room).map(
            |patch| {
                let cover =
                    Cover { slab: self.slab, rounds, items, sweeping: Sweeping::ByCells, patch, tiling };
                let loads: Vec<_> = tiled.into_iter().chain([self.untiled_load(&cover)]).collect();
                (cover, self.micros(&loads).max(self.device.speed.launch_us) / rounds as f64)
            },
        ))
    }

    /// The lengths to try for a core: those that give a round patch, and those that just span what it covers.
    fn core_sides(&self, axis: usize, halo: Margin, tiling: Option<Tiling>, most_cells: i64) -> Vec<i64> {
        let slab = self.slab;
        let extent = slab.extents()[axis];
        let frame =
            |Cuboid { start, end }: Cuboid| (start[axis] - slab.start[axis]).max(slab.end[axis] - end[axis]);
        let spans = tiling.map(|tiling| frame(tiling.zone)).into_iter().chain([extent]);
        let round = doublings(most_cells).map(|side| side - halo.widths()[axis]);
        round.chain(spans).filter(|side| (1..=extent).contains(side)).collect()
    }

    fn bytes(&self, patch: &Patch) -> f64 {
        let cells = |field: &Field| {
            patch.cells() * i64::from(field.load.is_some()) + volume(patch.core) * i64::from(field.is_stored)
        };
        self.group.fields.values().map(|field| cells(field) * field.cell_bytes() as i64).sum::<i64>() as f64
    }

    fn tiled_load(&self, tiling: &Tiling, rounds: i64) -> Load {
        let exchanged = || self.group.fields.values().filter(|field| !field.reach.is_zero());
        let passed = |field: &Field| tiling.edge(field.reach).count() + tiling.rim(field.reach).count();
        let local: i64 = exchanged().map(|field| passed(field) as i64 * words(field)).sum();
        let of_item = (tiling.cells() * self.taps + local) as f64;
        Load {
            work_groups: Zone { cuboid: tiling.zone, core: tiling.patch.core }.work_groups(),
            slots: (rounds * volume(tiling.items())) as f64 * of_item.max(LOCAL * local as f64),
            barriers: (2 * rounds * exchanged().map(|field| field.channels.count).sum::<i64>()) as f64,
            bytes: self.bytes(&tiling.patch),
        }
    }

    fn untiled_load(&self, cover: &Cover) -> Load {
        let cells = ceil_div(cover.patch.cells(), cover.items) * cover.items;
        Load {
            work_groups: cover.untiled().iter().map(Zone::work_groups).sum(),
            slots: (cells * self.taps) as f64 * (INDEX + LOCAL * cover.rounds as f64),
            barriers: (cover.rounds * self.group.steps.len() as i64) as f64,
            bytes: self.bytes(&cover.patch),
        }
    }

    /// The time of a launch on the device.
    fn micros(&self, loads: &[Load]) -> f64 {
        let DeviceDescription { capabilities, speed, .. } = self.device;
        let total =
            |each: fn(&Load) -> f64| loads.iter().map(|it| it.work_groups as f64 * each(it)).sum::<f64>();
        let shared_cycles = total(|load| load.slots) / LANES / f64::from(capabilities.compute_units.max(1));
        let alone = |load: &Load| load.slots / LANES + load.barriers * BARRIER_CYCLES;
        let longest_cycles = loads.iter().map(alone).fold(0.0, f64::max);
        let computing = (shared_cycles + longest_cycles) / f64::from(capabilities.clock_mhz.max(1));
        let moving = total(|load| load.bytes) / (1e3 * speed.memory_gb_s);
        // The two overlap, but far from wholly.
        START_US + computing.hypot(moving)
    }
}

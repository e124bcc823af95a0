//! Runs a group's steps on a patch in the interior, of which each work item holds a tile in registers.
//!
//! Every index is a constant once the loops over a tile are unrolled. Before a step reads neighbours, the work
//! items pass the *edges* of their tiles through local memory, into a *rim* around each.
//!
//! Every step runs on every cell, with no test. So each spoils more of the halo, but never the core.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::call::Setting;
use super::{AXES, BARRIER, Code, Recipe, c_type, held};
use crate::clc::copy::vector;
use crate::clc::stencil::{Affine, Cuboid, Point};
use crate::graph::BufferIndex;
use crate::plan::optimize::stencil::cover::{Tiling, ceil_div};
use crate::plan::optimize::stencil::step::{Step, StepKind};

/// The alignment of the widest vector.
const ALIGNMENT: i64 = 128;

/// Numbers that are loaded or stored at once.
struct Vector {
    in_memory: String,
    /// Where each is held.
    lanes: Vec<String>,
}

impl Code<'_> {
    pub(super) fn declare_exchange(&mut self, tiling: &Tiling) {
        let length = ceil_div(tiling.exchange_bytes(self.recipe.group), ALIGNMENT).max(1);
        self.line(&format!("local uint16 exchange[{}] __attribute__((aligned({ALIGNMENT})));", 2 * length));
    }

    pub(super) fn run_on_tiles(&mut self, tiling: &Tiling) {
        let fields = &self.recipe.group.fields;
        let across = tiling.tile[0];
        self.find_tile(tiling);
        for (&buffer, field) in fields {
            let (ty, name) = (c_type(field.cell), held(buffer));
            let aligned = format!("__attribute__((aligned({})))", across * field.channel_bytes() as i64);
            self.line(&format!("typedef struct {aligned} {{ {ty} lanes[{across}]; }} {name}_vector;"));
            self.line(&format!("{ty} {name}[{}];", field.channels.count * self.room(tiling)));
            if field.load.is_some() {
                self.load_tile(tiling, buffer);
            }
        }
        self.rounds_on_tiles(tiling);
        for (&buffer, _) in fields.iter().filter(|(_, field)| field.is_stored) {
            self.store_tile(tiling, buffer);
        }
    }

    /// The vectors that a row of a field's tile moves in, through a pointer to its first cell.
    fn vectors(&self, tiling: &Tiling, field: BufferIndex, pointer: &str) -> Vec<Vector> {
        let group = self.recipe.group;
        let (name, channels, across) = (held(field), group.fields[&field].channels, tiling.tile[0]);
        let (cell_stride, channel_stride) = (channels.cell_stride(), channels.channel_stride(group.cells()));
        let mut by_index = BTreeMap::new();
        for (cell, channel) in (0..across).flat_map(|cell| (0..channels.count).map(move |it| (cell, it))) {
            let lane = format!("{name}[at + {}]", cell + channel * self.room(tiling));
            by_index.insert(cell * cell_stride + channel * channel_stride, lane);
        }
        let in_order: Vec<_> = by_index.into_iter().collect();
        let vector = |lanes: &[(i64, String)]| Vector {
            in_memory: format!(
                "*(global {name}_vector*)({pointer} + index * {cell_stride} + {})",
                lanes[0].0
            ),
            lanes: lanes.iter().map(|(_, lane)| lane.clone()).collect(),
        };
        in_order.chunks(across as usize).map(vector).collect()
    }

    fn load_tile(&mut self, tiling: &Tiling, field: BufferIndex) {
        let source = self.cells(field, field);
        let mut text = format!("{}_vector moved;", held(field));
        for Vector { in_memory, lanes } in self.vectors(tiling, field, &source) {
            _ = write!(text, " moved = {in_memory};");
            lanes
                .iter()
                .enumerate()
                .for_each(|(nth, lane)| _ = write!(text, " {lane} = moved.lanes[{nth}];"));
        }
        self.for_each_row(tiling, &text);
    }

    fn store_tile(&mut self, tiling: &Tiling, field: BufferIndex) {
        let target = self.cells(field, self.recipe.target(field));
        let is_in_core =
            AXES.map(|name| format!("(first_{name} <= {name}) & ({name} < end_{name})")).join(" & ");
        let mut text = format!("{}_vector moved;", held(field));
        for Vector { in_memory, lanes } in self.vectors(tiling, field, &target) {
            lanes
                .iter()
                .enumerate()
                .for_each(|(nth, lane)| _ = write!(text, " moved.lanes[{nth}] = {lane};"));
            _ = write!(text, " if ({is_in_core}) {in_memory} = moved;");
        }
        self.for_each_row(tiling, &text);
    }

    /// The length of each channel in a field's array.
    fn room(&self, tiling: &Tiling) -> i64 {
        self.surroundings(tiling).volume()
    }

    /// A tile and its rim, counting from the tile's start.
    fn surroundings(&self, tiling: &Tiling) -> Cuboid {
        Cuboid::of_extents(tiling.tile).grown(self.recipe.group.reach())
    }

    /// Where a point of those is in a field's array.
    fn place(&self, tiling: &Tiling, point: Point) -> i128 {
        let surroundings = self.surroundings(tiling);
        let index = Affine::index(surroundings.extents());
        index.at(point) - index.at(surroundings.start)
    }

    /// Declares where the work item's tile starts. The last patch along an axis moves back into the interior.
    fn find_tile(&mut self, tiling: &Tiling) {
        let Tiling { zone, patch, tile } = tiling;
        let mut stride = 1;
        for (axis, name) in AXES.iter().enumerate() {
            let last = self.coordinate(axis, zone.end[axis] - patch.core[axis]);
            let start = format!("min(first_{name}, {last}) - {}", patch.halo.before[axis]);
            let nth = format!("(uint)item / {stride} % {}", tiling.items()[axis]);
            self.line(&format!("const int tile_{name} = {start} + {nth} * {};", tile[axis]));
            stride *= tiling.items()[axis];
        }
    }

    fn for_each_cell(&mut self, tiling: &Tiling, statements: &str) {
        self.over_tile(tiling, 1, statements);
    }

    /// The statements see the row's first cell.
    fn for_each_row(&mut self, tiling: &Tiling, statements: &str) {
        self.over_tile(tiling, tiling.tile[0], statements);
    }

    fn over_tile(&mut self, tiling: &Tiling, stride: i64, statements: &str) {
        let [width, height, _] = self.recipe.group.extents;
        let [across, down, _] = tiling.tile;
        let [surroundings_width, surroundings_height, _] = self.surroundings(tiling).extents();
        let (cells, first) = (tiling.cells(), self.place(tiling, [0; 3]));
        self.line(&format!(
            "_Pragma(\"unroll\") for (int cell = 0; cell < {cells}; cell += {stride}) {{
        const int i = cell % {across}, j = cell / {across} % {down}, k = cell / {across} / {down};
        const int x = tile_x + i, y = tile_y + j, z = tile_z + k;
        const int at = {first} + (k * {surroundings_height} + j) * {surroundings_width} + i;
        const long index = (long)((tile_z * {height} + tile_y) * {width} + tile_x) + ((k * {height} + j) * {width} + i);
        {statements}
    }}"
        ));
    }

    fn rounds_on_tiles(&mut self, tiling: &Tiling) {
        let Recipe { work, group, .. } = self.recipe;
        // The fields whose rims are up to date.
        let mut exchanged = BTreeSet::new();
        for (&buffer, _) in group.fields.iter().filter(|(_, field)| !field.changes && !field.reach.is_zero())
        {
            self.exchange(tiling, buffer);
            exchanged.insert(buffer);
        }
        self.line("int this_round = 0;");
        self.line("_Pragma(\"nounroll\") do {");
        for (position, step) in group.steps.iter().enumerate() {
            for (buffer, reach) in step.reads() {
                if !reach.is_zero() && exchanged.insert(buffer) {
                    self.exchange(tiling, buffer);
                }
            }
            let statements = self.step_on_cell(tiling, step);
            self.for_each_cell(tiling, &statements);
            let precedes_kernel = group.steps[position + 1..].iter().any(|later| later.stage().is_some());
            for write in step.writes(work) {
                exchanged.remove(&write.buffer);
                if precedes_kernel && step.stage().is_some() {
                    self.hide(tiling, write.buffer);
                }
            }
            if let StepKind::Swap(both) = step.kind {
                exchanged.retain(|buffer| !both.contains(buffer));
            }
        }
        self.line("} while (++this_round < rounds);");
    }

    fn step_on_cell(&mut self, tiling: &Tiling, step: &Step) -> String {
        match &step.kind {
            StepKind::Kernel(stage) => self.call(stage, Setting::Tile(self.surroundings(tiling).extents())),
            StepKind::Copy { from, to } => self.copy(*from, *to, self.room(tiling)),
            StepKind::Swap(both) => {
                let ty = c_type(self.recipe.group.fields[&both[0]].cell);
                let [first, second] = both.map(held);
                self.for_each_channel(both[0], self.room(tiling), |at, _| {
                    format!("{{ {ty} kept = {first}[{at}]; {first}[{at}] = {second}[{at}]; {second}[{at}] = kept; }}")
                })
            }
        }
    }

    /// Mixes a field with a zero that only the launch knows. A compiler that saw how its cells were computed
    /// might round the next kernel differently.
    fn hide(&mut self, tiling: &Tiling, buffer: BufferIndex) {
        let cell @ (element, width) = self.recipe.group.fields[&buffer].cell;
        let unsigned = ["uchar", "ushort", "uint", "ulong"][element.size().ilog2() as usize];
        let (own, bits, name) = (c_type(cell), vector(unsigned, width), held(buffer));
        let zero = self.parameters.number(0);
        let statements = self.for_each_channel(buffer, self.room(tiling), |at, _| {
            format!("{name}[{at}] = as_{own}(({bits})(as_{bits}({name}[{at}]) | ({unsigned}){zero}));")
        });
        self.for_each_cell(tiling, &statements);
    }

    /// Fills a field's rim. On the outside of the patch it gets the wrong cells, which are as good as any.
    fn exchange(&mut self, tiling: &Tiling, buffer: BufferIndex) {
        let field = self.recipe.group.fields[&buffer];
        let (ty, name, items) = (c_type(field.cell), held(buffer), self.recipe.cover.items);
        let edge: Vec<_> = tiling.edge(field.reach).collect();
        let slot =
            |cell| items * edge.iter().position(|&it| it == cell).expect("a rim is made of edges") as i64;
        let padding = tiling.furthest_holder(field.reach);
        for channel in 0..field.channels.count {
            let start = channel * self.room(tiling);
            self.line(&format!("{{ local {ty}* own = (local {ty}*)exchange + {padding} + item;"));
            self.line(BARRIER);
            for &cell in &edge {
                self.line(&format!("own[{}] = {name}[{start} + {}];", slot(cell), self.place(tiling, cell)));
            }
            self.line(BARRIER);
            for point in tiling.rim(field.reach) {
                let (distance, cell) = tiling.holder(point);
                let place = self.place(tiling, point);
                self.line(&format!("{name}[{start} + {place}] = own[{}];", slot(cell) + distance));
            }
            self.line("}");
        }
    }
}

//! Generates the kernel in which each work-group loads a patch, runs a group's steps on it and stores it.
//!
//! The statements for a cell see its coordinates `x`, `y` and `z`, its `index` in the grid and its place `at`
//! in the arrays that hold the fields.

mod call;
mod patches;
mod tiles;

use std::collections::BTreeMap;
use std::fmt::Write;

use super::cover::{Cover, Zone};
use super::group::Group;
use crate::clc::copy::vector;
use crate::clc::stencil::{Cuboid, Margin};
use crate::graph::{Access, Argument, BufferIndex, Launch, Mode, Scalar, Term};
use crate::plan::ir::{AccessSum, Work, position};
use crate::plan::optimize::counter::Counter;
use crate::plan::optimize::generated::{Generated, Parameters};
use crate::types::ElementType;

/// As in the prelude.
pub(super) const MOST_PARAMETERS: usize = 32;
/// The kernel's parameter for the number of rounds, if it runs a loop.
pub(super) const ROUNDS_PARAMETER: usize = 0;

const AXES: [&str; 3] = ["x", "y", "z"];
const BARRIER: &str = "barrier(CLK_LOCAL_MEM_FENCE);";

/// The rounds of a loop that one launch runs.
pub(super) struct Rounds {
    pub count: Term,
    pub counter: Counter,
}

/// All that a generated kernel is made from.
pub(super) struct Recipe<'r> {
    pub work: &'r Work,
    pub group: &'r Group,
    pub cover: Cover,
    pub rounds: Option<&'r Rounds>,
    /// For a field that cannot be stored where other work-groups load it, the buffer that takes it instead.
    pub spares: &'r BTreeMap<BufferIndex, BufferIndex>,
}

struct Code<'r> {
    recipe: &'r Recipe<'r>,
    accesses: &'r [Access],
    generated: &'r mut Generated,
    parameters: Parameters,
    text: String,
}

impl Recipe<'_> {
    pub fn launch(&self, generated: &mut Generated) -> (Launch, Vec<Access>) {
        let accesses = self.accesses();
        let parameters = Parameters::new("a");
        let mut code = Code { recipe: self, accesses: &accesses, generated, parameters, text: String::new() };
        let work_groups = code.kernel();
        let Code { parameters, text, .. } = code;
        let local = vec![self.cover.items as usize];
        let launch = Launch {
            program: generated.program,
            kernel: generated.kernel("stencils", &local, &parameters.declarations(), &text),
            global: vec![(self.cover.items * work_groups) as usize],
            local,
            arguments: parameters.arguments,
            ..Launch::default()
        };
        (launch, accesses)
    }

    fn target(&self, buffer: BufferIndex) -> BufferIndex {
        self.spares.get(&buffer).copied().unwrap_or(buffer)
    }

    fn is_split(&self) -> bool {
        self.cover.slab.extents() != self.group.extents
    }

    /// An access to the slab's cells of a field, and to those within a margin of it. `side` is the field's own
    /// buffer or its spare.
    pub fn access(&self, field: BufferIndex, side: BufferIndex, mode: Mode, margin: Margin) -> Access {
        let Self { work, group, cover, .. } = self;
        let axis = group.last_axis();
        let extent = group.extents[axis];
        let Cuboid { start, end } = cover.slab.grown(margin);
        let len = work.buffer(field).len;
        let [start, end] = [start, end].map(|at| len * at[axis].clamp(0, extent) as usize / extent as usize);
        let cells_at_once = cover.tiling.map_or(1, |tiling| tiling.tile[0]) as usize;
        let vector_bytes = cells_at_once * group.fields[&field].channel_bytes();
        Access::new(side, mode, start..end).with_width(vector_bytes.div_ceil(work.buffer(field).ty.size()))
    }

    fn accesses(&self) -> Vec<Access> {
        let Self { work, group, cover, .. } = self;
        let mut reads = Vec::new();
        let mut writes = Vec::new();
        let mut spares = Vec::new();
        for (&buffer, field) in &group.fields {
            let read = |margin| self.access(buffer, buffer, Mode::Read, cover.loaded(group, margin));
            reads.extend(field.load.map(read));
            let write = self.access(buffer, self.target(buffer), Mode::Overwrite, Margin::default());
            if write.buffer != buffer {
                spares.push(write);
            } else if field.is_stored {
                writes.push(write);
            }
        }
        let mut sum = AccessSum::default();
        sum.add(work, &reads);
        for step in &group.steps {
            let is_other =
                |it: &&Access| !group.fields.contains_key(&it.buffer) || group.has_table(it.buffer);
            sum.add(work, &work.accesses(step.id).iter().filter(is_other).copied().collect::<Vec<_>>());
        }
        sum.add(work, &writes);
        // A window has to start at a whole vector.
        let widened = |access: Access| {
            let like = reads.iter().chain(&writes).find(|other| other.buffer == access.buffer);
            access.with_width(like.map_or(1, Access::lanes))
        };
        sum.finish().into_iter().map(widened).chain(spares).collect()
    }
}

fn c_type((element, width): (ElementType, usize)) -> String {
    vector(element.c_name(), width)
}

/// The name of the array that holds a field's cells.
fn held(buffer: BufferIndex) -> String {
    format!("field{}", buffer.index())
}

impl Code<'_> {
    fn line(&mut self, text: &str) {
        _ = writeln!(self.text, "    {text}");
    }

    /// Writes the kernel's body, and returns how many work-groups it takes.
    fn kernel(&mut self) -> i64 {
        let Recipe { cover, rounds, .. } = self.recipe;
        let count = |Rounds { count, .. }: &Rounds| Scalar::single(Some(ElementType::I32), count.clone());
        let rounds = rounds.map(|rounds| self.parameters.add("int", Argument::Scalar(count(rounds))));
        self.line(&format!("const int rounds = {};", rounds.as_deref().unwrap_or("1")));
        let item = if cover.items == 1 { "0" } else { "get_local_id(0)" };
        self.line(&format!("const int work_group = get_group_id(0), item = {item};"));

        self.find_slab();
        // The slower work-groups start first.
        let untiled = cover.untiled();
        let untiled_groups: i64 = untiled.iter().map(Zone::work_groups).sum();
        let work_groups = self.find_core(untiled.into_iter().chain(cover.tiled()));
        self.declare_patches();
        match &cover.tiling {
            None => self.run_on_patch(),
            Some(tiling) => {
                self.declare_exchange(tiling);
                self.line(&format!("if (work_group < {untiled_groups}) {{"));
                self.run_on_patch();
                self.line("} else {");
                self.run_on_tiles(tiling);
                self.line("}");
            }
        }
        work_groups
    }

    /// Declares where the slab starts. That is an argument, so that slabs which are alike share a kernel.
    fn find_slab(&mut self) {
        let Recipe { group, cover, .. } = self.recipe;
        for (axis, name) in AXES.iter().enumerate() {
            let start = Term::Number(cover.slab.start[axis].into());
            let start = match self.recipe.is_split() && axis == group.last_axis() {
                true => self
                    .parameters
                    .add("int", Argument::Scalar(Scalar::single(Some(ElementType::I32), start))),
                false => "0".into(),
            };
            self.line(&format!("const int slab_{name} = {start};"));
        }
    }

    /// An expression for a coordinate of the grid.
    fn coordinate(&self, axis: usize, value: i64) -> String {
        format!("slab_{} + {}", AXES[axis], value - self.recipe.cover.slab.start[axis])
    }

    /// Declares the bounds of the work-group's core, and returns how many cores there are.
    fn find_core(&mut self, zones: impl Iterator<Item = Zone>) -> i64 {
        self.line("int first_x, first_y, first_z, end_x, end_y, end_z;");
        let mut earlier = 0;
        for zone in zones {
            self.line(&if earlier == 0 { "{".into() } else { format!("if (work_group >= {earlier}) {{") });
            let mut stride = 1;
            for (axis, name) in AXES.iter().enumerate() {
                let [start, end] =
                    [zone.cuboid.start, zone.cuboid.end].map(|at| self.coordinate(axis, at[axis]));
                let (core, count) = (zone.core[axis], zone.counts()[axis]);
                let nth = format!("(uint)(work_group - {earlier}) / {stride} % {count}");
                self.line(&format!("    first_{name} = {start} + {nth} * {core};"));
                self.line(&format!("    end_{name} = min(first_{name} + {core}, {end});"));
                stride *= count;
            }
            self.line("}");
            earlier += zone.work_groups();
        }
        earlier
    }

    /// A pointer to the first cell of a field, even if the device holds only its slab. `side` is as for
    /// [`Recipe::access`].
    fn cells(&mut self, field: BufferIndex, side: BufferIndex) -> String {
        let Recipe { work, group, .. } = self.recipe;
        let cell = group.fields[&field].cell;
        if !self.recipe.is_split() || group.has_table(field) {
            return self.pointer(side, cell);
        }
        self.parameters.window(&c_type(cell), position(self.accesses, side), work.buffer(field).ty.size())
    }

    /// A statement for each channel of a field. It is given the channel's place in an array that has `room` for
    /// each, and its index in the field's buffer.
    fn for_each_channel(
        &self,
        field: BufferIndex,
        room: i64,
        statement: impl Fn(&str, &str) -> String,
    ) -> String {
        let group = self.recipe.group;
        let channels = group.fields[&field].channels;
        let (cell_stride, channel_stride) = (channels.cell_stride(), channels.channel_stride(group.cells()));
        let of_channel = |channel: i64| {
            statement(
                &format!("at + {}", channel * room),
                &format!("index * {cell_stride} + {}", channel * channel_stride),
            )
        };
        (0..channels.count).map(of_channel).collect::<Vec<_>>().join(" ")
    }

    /// The statements that copy a cell. `room` is as for [`for_each_channel`](Self::for_each_channel).
    fn copy(&self, from: BufferIndex, to: BufferIndex, room: i64) -> String {
        self.for_each_channel(to, room, |at, _| format!("{}[{at}] = {}[{at}];", held(to), held(from)))
    }

    fn pointer(&mut self, buffer: BufferIndex, cell: (ElementType, usize)) -> String {
        let argument = Argument::Buffer(position(self.accesses, buffer));
        self.parameters.pass(&format!("global {}*", c_type(cell)), argument)
    }
}

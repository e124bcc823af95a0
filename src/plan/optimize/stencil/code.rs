//! Generates the kernel in which each work-group loads a patch, runs a group's steps on it and stores it.
//!
//! Each of those is a *sweep* over a box of cells. A kernel's interior cells all run it as one fixed work
//! item, with its integers as constants, so that the compiler folds its tests and indices away. Where it
//! uses a coordinate as data, the distance from that item is added back.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::group::{Field, Group};
use super::patch::Patch;
use super::step::{Stage, StepKind};
use crate::clc::copy::{Variant, vector};
use crate::clc::stencil::{Affine, Cuboid, Margin, Role};
use crate::graph::{Access, Argument, Binary, BufferIndex, Launch, Mode, Scalar, Term};
use crate::plan::ir::{AccessSum, Work, position};
use crate::plan::optimize::counter::Counter;
use crate::plan::optimize::generated::{Generated, Parameters};
use crate::plan::optimize::stencils::fixed_integer;
use crate::types::ElementType;

/// As in the prelude.
pub(super) const MOST_PARAMETERS: usize = 32;

const AXES: [&str; 3] = ["x", "y", "z"];

/// The rounds of a loop that one launch runs.
pub(super) struct Rounds {
    pub count: Term,
    pub counter: Counter,
}

/// All that a generated kernel is made from.
pub(super) struct Recipe<'r> {
    pub work: &'r Work,
    pub group: &'r Group,
    pub patch: Patch,
    pub rounds: Option<Rounds>,
    /// For a field that cannot be stored where other work-groups load it, the buffer that takes it instead.
    pub spares: BTreeMap<BufferIndex, BufferIndex>,
}

struct Code<'r> {
    recipe: &'r Recipe<'r>,
    accesses: &'r [Access],
    parameters: Parameters,
    text: String,
}

/// A loop over cells. Its statements see a cell's coordinates `x`, `y` and `z`, its `index` in the grid and
/// its place `at` in a patch.
struct Sweep {
    /// How far past the core it goes in the last round.
    margin: Margin,
    /// How many rounds are to follow, as an expression.
    later_rounds: &'static str,
    /// It leaves out the cells that are not in this.
    active: Cuboid,
    interior: Cuboid,
    in_interior: String,
    on_border: String,
}

impl Recipe<'_> {
    pub fn launch(&self, generated: &mut Generated) -> (Launch, Vec<Access>) {
        let accesses = self.accesses();
        let mut code =
            Code { recipe: self, accesses: &accesses, parameters: Parameters::new("a"), text: String::new() };
        code.start();
        for (&buffer, field) in &self.group.fields {
            code.load(buffer, field);
        }
        code.rounds(generated);
        for (&buffer, field) in self.group.fields.iter().filter(|(_, field)| field.is_stored) {
            code.store(buffer, field);
        }
        let local = vec![self.patch.work_group[0], self.patch.work_group[1], 1];
        let counts = self.patch.counts(self.group);
        let launch = Launch {
            program: generated.program,
            kernel: generated.kernel("stencils", &local, &code.parameters.declarations(), &code.text),
            global: local.iter().zip(counts).map(|(&items, count)| items * count as usize).collect(),
            local,
            arguments: code.parameters.arguments,
            ..Launch::default()
        };
        (launch, accesses)
    }

    fn target(&self, buffer: BufferIndex) -> BufferIndex {
        self.spares.get(&buffer).copied().unwrap_or(buffer)
    }

    fn accesses(&self) -> Vec<Access> {
        let Self { work, group, .. } = self;
        let whole = |buffer, mode, like| Access::new(buffer, mode, 0..work.buffer(like).len);
        let mut sum = AccessSum::default();
        let loaded = group.fields.iter().filter(|(_, field)| field.load.is_some());
        sum.add(work, &loaded.map(|(&buffer, _)| whole(buffer, Mode::Read, buffer)).collect::<Vec<_>>());
        for step in &group.steps {
            let is_other = |access: &&Access| !group.fields.contains_key(&access.buffer);
            sum.add(work, &work.accesses(step.id).iter().filter(is_other).copied().collect::<Vec<_>>());
        }
        let stored = || group.fields.iter().filter(|(_, field)| field.is_stored).map(|(&buffer, _)| buffer);
        let in_place = stored().filter(|buffer| !self.spares.contains_key(buffer));
        sum.add(work, &in_place.map(|buffer| whole(buffer, Mode::Overwrite, buffer)).collect::<Vec<_>>());
        let spares = self.spares.iter().map(|(&buffer, &spare)| whole(spare, Mode::Overwrite, buffer));
        sum.finish().into_iter().chain(spares).collect()
    }
}

fn c_type((element, width): (ElementType, usize)) -> String {
    vector(element.c_name(), width)
}

/// The name of the pointer to a field's patch.
fn patch_of(buffer: BufferIndex) -> String {
    format!("patch{}", buffer.index())
}

/// An affine function of a cell's coordinates.
fn affine(Affine { slopes, constant }: Affine) -> String {
    let terms = slopes.iter().zip(AXES).filter(|(slope, _)| **slope != 0);
    terms.fold(format!("{constant}L"), |sum, (slope, axis)| format!("{sum} + {slope}L * {axis}"))
}

/// The test of whether a cell is in a box, along some of the axes.
fn is_within(cuboid: &Cuboid, axes: std::ops::Range<usize>) -> String {
    let test =
        |axis: usize| format!("{1} <= {0} && {0} < {2}", AXES[axis], cuboid.start[axis], cuboid.end[axis]);
    axes.map(test).collect::<Vec<_>>().join(" && ")
}

impl Code<'_> {
    fn line(&mut self, text: &str) {
        _ = writeln!(self.text, "    {text}");
    }

    /// Declares the bounds of the work-group's core, and its patches.
    fn start(&mut self) {
        let Recipe { group, patch, rounds, .. } = self.recipe;
        for (axis, name) in AXES.iter().enumerate() {
            let (core, extent) = (patch.core[axis], group.extents[axis]);
            self.line(&format!("const int first_{name} = get_group_id({axis}) * {core};"));
            self.line(&format!("const int end_{name} = min(first_{name} + {core}, {extent});"));
        }
        for (&buffer, field) in &group.fields {
            let (ty, name) = (c_type(field.cell), patch_of(buffer));
            self.line(&format!("local {ty} room_of_{name}[{}];", patch.cells()));
            self.line(&format!("local {ty}* {name} = room_of_{name};"));
        }
        let count = |Rounds { count, .. }: &Rounds| Scalar::single(Some(ElementType::I32), count.clone());
        let rounds =
            rounds.as_ref().map(|rounds| self.parameters.pass("int", Argument::Scalar(count(rounds))));
        self.line(&format!("const int rounds = {};", rounds.as_deref().unwrap_or("1")));
    }

    fn pointer(&mut self, buffer: BufferIndex, cell: (ElementType, usize)) -> String {
        let argument = Argument::Buffer(position(self.accesses, buffer));
        self.parameters.pass(&format!("global {}*", c_type(cell)), argument)
    }

    /// A sweep that runs one statement for every cell.
    fn everywhere(&mut self, margin: Margin, later_rounds: &'static str, statement: String) {
        let grid = Cuboid::of_extents(self.recipe.group.extents);
        let on_border = statement.clone();
        self.sweep(Sweep {
            margin,
            later_rounds,
            active: grid,
            interior: grid,
            in_interior: statement,
            on_border,
        });
    }

    fn load(&mut self, buffer: BufferIndex, field: &Field) {
        if let Some(margin) = field.load {
            let statement =
                format!("{}[at] = {}[index];", patch_of(buffer), self.pointer(buffer, field.cell));
            self.everywhere(margin, "(rounds - 1)", statement);
        }
    }

    fn store(&mut self, buffer: BufferIndex, field: &Field) {
        let target = self.pointer(self.recipe.target(buffer), field.cell);
        self.everywhere(Margin::default(), "0", format!("{target}[index] = {}[at];", patch_of(buffer)));
    }

    fn rounds(&mut self, generated: &mut Generated) {
        const LATER: &str = "(rounds - 1 - this_round)";
        let group = self.recipe.group;
        self.line("for (int this_round = 0; this_round < rounds; this_round++) {");
        for (step, &margin) in group.steps.iter().zip(&group.margins) {
            match &step.kind {
                StepKind::Kernel(stage) => {
                    let variant = Variant { sites: stage.stencil.sites.clone(), ..Variant::default() };
                    let function = generated.function(&stage.callee, variant);
                    let sweep = Sweep {
                        margin,
                        later_rounds: LATER,
                        active: stage.stencil.active,
                        interior: stage.stencil.interior,
                        in_interior: self.call(stage, &function, true),
                        on_border: self.call(stage, &function, false),
                    };
                    self.sweep(sweep);
                }
                StepKind::Copy { from, to } => {
                    self.everywhere(
                        margin,
                        LATER,
                        format!("{}[at] = {}[at];", patch_of(*to), patch_of(*from)),
                    );
                }
                StepKind::Swap(both) => {
                    let ty = c_type(group.fields[&both[0]].cell);
                    let [first, second] = both.map(patch_of);
                    self.line(&format!(
                        "{{ local {ty}* kept = {first}; {first} = {second}; {second} = kept; }}"
                    ));
                }
            }
        }
        self.line("}");
    }

    /// The statements that run a kernel for a cell.
    fn call(&mut self, stage: &Stage, function: &str, is_interior: bool) -> String {
        let Recipe { group, patch, .. } = self.recipe;
        let Stage { stencil, launch, .. } = stage;
        let anchor = stencil.interior.start;
        let position = |form: Affine| affine(if is_interior { form.at(anchor).into() } else { form });
        let mut text = format!("clflow_stencil_item it; it.item.axes = {};", launch.global.len());
        for (axis, &id) in stencil.ids.iter().enumerate() {
            let (size, offset) =
                (launch.global.get(axis).unwrap_or(&1), launch.offset.get(axis).unwrap_or(&0));
            let id = position(id);
            _ = write!(text, "\n            it.item.id[{axis}] = {id}; it.item.size[{axis}] = {size};");
            _ = write!(text, " it.item.offset[{axis}] = {offset};");
        }
        let ([width, height, depth], [patch_width, patch_height, _]) = (group.extents, patch.extents());
        _ = write!(
            text,
            "\n            it.own = {}; it.width = {width}; it.height = {height}; it.depth = {depth}; \
             it.patch_width = {patch_width}; it.patch_height = {patch_height};",
            position(Affine::index(group.extents))
        );
        for (name, start) in AXES.iter().zip(anchor) {
            let moved = if is_interior { format!("(long){name} - {start}") } else { "0".into() };
            _ = write!(text, " it.moved_{name} = {moved};");
        }
        let mut arguments = vec!["&it.item".to_owned()];
        for (parameter, argument) in launch.arguments.iter().enumerate() {
            let element =
                stage.callee.kernel.parameters[parameter].element.expect("a stencil takes only numbers");
            let operand = stage.operands.iter().find(|operand| operand.parameter == parameter);
            arguments.push(match (operand.map(|it| (it.access.buffer, it.role)), argument) {
                (Some((buffer, Role::Field { .. })), _) => {
                    let cell = format!("(local char*)({} + at)", patch_of(buffer));
                    _ = write!(text, "\n            it.cells[{parameter}] = {cell};");
                    format!("CLFLOW_FIELD({parameter})")
                }
                (Some((buffer, Role::Table { slopes })), _) if is_interior => {
                    let moving = Affine { slopes, constant: 0 };
                    let from_anchor = Affine { slopes, constant: -moving.at(anchor) };
                    format!("{} + ({})", self.pointer(buffer, element), affine(from_anchor))
                }
                (Some((buffer, _)), _) => self.pointer(buffer, element),
                (None, Argument::Buffer(_) | Argument::Null) => format!("CLFLOW_FIELD({parameter})"),
                (None, _) => self.value(argument, &c_type(element)),
            });
        }
        format!("{text}\n            {function}({});", arguments.join(", "))
    }

    fn value(&mut self, argument: &Argument, ty: &str) -> String {
        let Recipe { work, rounds, .. } = self.recipe;
        if let Some(integer) = fixed_integer(work, argument) {
            return format!("({ty}){}ul", integer as u64);
        }
        if let (Argument::Scalar(scalar), Some(rounds)) = (argument, rounds)
            && let Some((first, step)) = rounds.counter.stepped(work, scalar, 0)
        {
            let first = self.parameters.pass(ty, Argument::Scalar(first));
            // The kernel has no use for this, but the host refuses the launch unless it fits.
            let last_round = Term::binary(Binary::Subtract, rounds.count.clone(), Term::Number(1.into()));
            self.parameters.pass(ty, Argument::Scalar(rounds.counter.in_round(scalar, last_round)));
            return format!("({ty})({first} + {step}ul * this_round)");
        }
        self.parameters.pass(ty, argument.clone())
    }

    fn sweep(&mut self, sweep: Sweep) {
        let Recipe { group, patch, .. } = self.recipe;
        let Sweep { margin, later_rounds, active, interior, .. } = sweep;
        self.line("{");
        for (axis, name) in AXES.iter().enumerate() {
            let reach = |last: i64, growth: i64| format!("({last} + {growth} * {later_rounds})");
            let mut start =
                format!("first_{name} - {}", reach(margin.before[axis], group.growth.before[axis]));
            let mut end = format!("end_{name} + {}", reach(margin.after[axis], group.growth.after[axis]));
            if !group.wraps {
                start = format!("max({start}, {})", active.start[axis]);
                end = format!("min({end}, {})", active.end[axis]);
            }
            self.line(&format!("const int {name}0 = {start}, {name}1 = max({name}0, {end});"));
        }

        let [lanes, rows] = patch.work_group;
        let [lane, row] = [0, 1].map(|axis| match patch.work_group[axis] {
            1 => "0".into(),
            _ => format!("(int)get_local_id({axis})"),
        });
        let ([width, height, _], [patch_width, patch_height, _]) = (group.extents, patch.extents());
        let [before_x, before_y, before_z] = patch.halo.before;
        let is_inner_row = is_within(&interior, 1..3);
        let (inner_start, inner_end) = (interior.start[0], interior.end[0]);
        _ = write!(
            self.text,
            "    for (int z = z0; z < z1; z++) for (int y = y0 + {row}; y < y1; y += {rows}) {{
        const int row_at = ((z - first_z + {before_z}) * {patch_height} + y - first_y + {before_y}) \
            * {patch_width} - first_x + {before_x};
        const int row_index = (z * {height} + y) * {width};
        const int inner0 = {is_inner_row} ? clamp({inner_start}, x0, x1) : x1;
        const int inner1 = clamp({inner_end}, inner0, x1);
        for (int x = inner0 + {lane}; x < inner1; x += {lanes}) {{
            const long at = (long)row_at + x, index = (long)row_index + x;
            {}
        }}\n",
            sweep.in_interior
        );
        if group.wraps || interior != active {
            let cells = group.cells();
            let is_active = is_within(&active, 0..3);
            _ = write!(
                self.text,
                "        _Pragma(\"nounroll\") for (int other = x0 + {lane}; other < x1 - (inner1 - inner0); \
                    other += {lanes}) {{
            const int along = other < inner0 ? other : other + inner1 - inner0, at = row_at + along;
            const uint index = ((long)row_index + along + 3L * {cells}) % {cells};
            const int x = index % {width}, y = index / {width} % {height}, z = index / {width} / {height};
            if (!({is_active})) continue;
            {}
        }}\n",
                sweep.on_border
            );
        }
        self.line("}}");
        if patch.work_group != [1, 1] {
            self.line("barrier(CLK_LOCAL_MEM_FENCE);");
        }
    }
}

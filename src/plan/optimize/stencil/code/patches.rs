//! Runs a group's steps on a patch in local memory. Each is a *sweep* over the cells that are still needed.

use std::fmt::Write;

use super::call::Setting;
use super::{AXES, BARRIER, Code, Recipe, c_type, held};
use crate::clc::stencil::{Cuboid, Margin};
use crate::plan::optimize::stencil::cover::{Sweeping, ceil_div};
use crate::plan::optimize::stencil::step::{Stage, StepKind};

/// A loop over cells.
struct Sweep<'s> {
    /// How far past the core it goes in the last round.
    margin: Margin,
    /// How many rounds are to follow, as an expression.
    later_rounds: &'static str,
    action: Action<'s>,
}

enum Action<'s> {
    Kernel(&'s Stage),
    /// It is the same for every cell of the grid.
    Statement(String),
}

/// The test of whether a cell is in a box, along some of the axes.
fn is_within(cuboid: &Cuboid, axes: std::ops::Range<usize>) -> String {
    let test =
        |axis: usize| format!("{1} <= {0} && {0} < {2}", AXES[axis], cuboid.start[axis], cuboid.end[axis]);
    axes.map(test).collect::<Vec<_>>().join(" && ")
}

impl Code<'_> {
    pub(super) fn declare_patches(&mut self) {
        let Recipe { group, cover, .. } = self.recipe;
        for (&buffer, field) in &group.fields {
            let (ty, name) = (c_type(field.cell), held(buffer));
            self.line(&format!("local {ty} room_of_{name}[{}];", field.channels.count * cover.patch.cells()));
        }
    }

    pub(super) fn run_on_patch(&mut self) {
        let fields = &self.recipe.group.fields;
        let room = self.recipe.cover.patch.cells();
        for (&buffer, field) in fields {
            let name = held(buffer);
            self.line(&format!("local {}* {name} = room_of_{name};", c_type(field.cell)));
            if let Some(margin) = field.load {
                let source = self.cells(buffer, buffer);
                let load = self
                    .for_each_channel(buffer, room, |at, index| format!("{name}[{at}] = {source}[{index}];"));
                self.sweep(Sweep { margin, later_rounds: "(rounds - 1)", action: Action::Statement(load) });
            }
        }
        self.wait_for_others();
        self.rounds_on_patch();
        for (&buffer, _) in fields.iter().filter(|(_, field)| field.is_stored) {
            let target = self.cells(buffer, self.recipe.target(buffer));
            let store = |at: &str, index: &str| format!("{target}[{index}] = {}[{at}];", held(buffer));
            let action = Action::Statement(self.for_each_channel(buffer, room, store));
            self.sweep(Sweep { margin: Margin::default(), later_rounds: "0", action });
        }
    }

    fn wait_for_others(&mut self) {
        if self.recipe.cover.items > 1 {
            self.line(BARRIER);
        }
    }

    fn rounds_on_patch(&mut self) {
        let Recipe { group, cover, .. } = self.recipe;
        let pragma = if cover.sweeping == Sweeping::ByCells { "_Pragma(\"nounroll\") " } else { "" };
        self.line(&format!("{pragma}for (int this_round = 0; this_round < rounds; this_round++) {{"));
        for (step, &margin) in group.steps.iter().zip(&group.margins) {
            let action = match &step.kind {
                StepKind::Kernel(stage) => Action::Kernel(stage),
                StepKind::Copy { from, to } => Action::Statement(self.copy(*from, *to, cover.patch.cells())),
                StepKind::Swap(both) => {
                    let ty = c_type(group.fields[&both[0]].cell);
                    let [first, second] = both.map(held);
                    self.line(&format!(
                        "{{ local {ty}* kept = {first}; {first} = {second}; {second} = kept; }}"
                    ));
                    continue;
                }
            };
            self.sweep(Sweep { margin, later_rounds: "(rounds - 1 - this_round)", action });
            self.wait_for_others();
        }
        self.line("}");
    }

    fn sweep(&mut self, Sweep { margin, later_rounds, action }: Sweep<'_>) {
        let Recipe { group, cover, .. } = self.recipe;
        let grid = Cuboid::of_extents(group.extents);
        let (active, interior) = match action {
            Action::Kernel(stage) => (stage.stencil.active, stage.stencil.interior),
            Action::Statement(_) => (grid, grid),
        };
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
        let has_border = group.wraps || interior != active;
        match cover.sweeping {
            Sweeping::ByRows => self.sweep_rows(&action, interior, has_border.then_some(active)),
            Sweeping::ByCells => self.sweep_cells(&action, has_border.then_some(active)),
        }
        self.line("}");
    }

    fn statements(&mut self, action: &Action<'_>, setting: Setting) -> String {
        match action {
            Action::Kernel(stage) => self.call(stage, setting),
            Action::Statement(statement) => statement.clone(),
        }
    }

    /// The statements for a cell at `unwound`, which may be past the grid, and may be on a border.
    fn on_any_cell(&mut self, action: &Action<'_>, unwound: &str, active: &Cuboid) -> String {
        let group = self.recipe.group;
        let ([width, height, _], cells) = (group.extents, group.cells());
        format!(
            "const uint index = ({unwound} + 3L * {cells}) % {cells};
            const int x = index % {width}, y = index / {width} % {height}, z = index / {width} / {height};
            if (!({})) continue;
            {}",
            is_within(active, 0..3),
            self.statements(action, Setting::Anywhere)
        )
    }

    /// `with_border` is the box of the cells that do anything, if some are outside the interior.
    fn sweep_rows(&mut self, action: &Action<'_>, interior: Cuboid, with_border: Option<Cuboid>) {
        let Recipe { group, cover, .. } = self.recipe;
        let ([width, height, _], [patch_width, patch_height, _]) = (group.extents, cover.patch.extents());
        let [before_x, before_y, before_z] = cover.patch.halo.before;
        let lanes = cover.items;
        let is_inner_row = is_within(&interior, 1..3);
        let (inner_start, inner_end) = (interior.start[0], interior.end[0]);
        let statements = self.statements(action, Setting::Interior);
        _ = write!(
            self.text,
            "    for (int z = z0; z < z1; z++) for (int y = y0; y < y1; y++) {{
        const int row_at = ((z - first_z + {before_z}) * {patch_height} + y - first_y + {before_y}) \
            * {patch_width} - first_x + {before_x};
        const int row_index = (z * {height} + y) * {width};
        const int inner0 = {is_inner_row} ? clamp({inner_start}, x0, x1) : x1;
        const int inner1 = clamp({inner_end}, inner0, x1);
        for (int x = inner0 + item; x < inner1; x += {lanes}) {{
            const long at = (long)row_at + x, index = (long)row_index + x;
            {statements}
        }}\n"
        );
        if let Some(active) = with_border {
            let statements = self.on_any_cell(action, "(long)row_index + along", &active);
            _ = write!(
                self.text,
                "        _Pragma(\"nounroll\") for (int other = x0 + item; other < x1 - (inner1 - inner0); \
                    other += {lanes}) {{
            const int along = other < inner0 ? other : other + inner1 - inner0, at = row_at + along;
            {statements}
        }}\n"
            );
        }
        self.line("}");
    }

    /// `with_border` is as for [`sweep_rows`](Self::sweep_rows).
    fn sweep_cells(&mut self, action: &Action<'_>, with_border: Option<Cuboid>) {
        let Recipe { group, cover, .. } = self.recipe;
        let ([width, height, _], [patch_width, patch_height, _]) = (group.extents, cover.patch.extents());
        let [before_x, before_y, before_z] = cover.patch.halo.before;
        let (items, turns) = (cover.items, ceil_div(cover.patch.cells(), cover.items));
        let setting = if with_border.is_some() { Setting::Anywhere } else { Setting::Interior };
        let statements = match with_border {
            Some(active) if group.wraps => self.on_any_cell(action, "(long)unwound", &active),
            _ => format!("const int index = unwound;\n            {}", self.statements(action, setting)),
        };
        _ = write!(
            self.text,
            "    _Pragma(\"unroll\") for (uint turn = 0; turn < {turns}; turn++) {{
        const uint at = turn * {items} + item;
        const int x = first_x - {before_x} + at % {patch_width};
        const int y = first_y - {before_y} + at / {patch_width} % {patch_height};
        const int z = first_z - {before_z} + at / {patch_width} / {patch_height};
        const int unwound = (z * {height} + y) * {width} + x;
        if ((x0 <= x) & (x < x1) & (y0 <= y) & (y < y1) & (z0 <= z) & (z < z1)) {{
            {statements}
        }}
    }}\n"
        );
    }
}

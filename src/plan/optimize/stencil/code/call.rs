//! Writes the statements that run one of the user's kernels for a cell.
//!
//! A kernel's interior cells all run it as one fixed work item, with its integers as constants, so that the
//! compiler folds its tests and indices away. Where it uses a coordinate as data, the distance from that item
//! is added back.

use std::fmt::Write;

use super::{AXES, Code, Recipe, c_type, held};
use crate::clc::copy::Variant;
use crate::clc::stencil::{Affine, Channels, Point, Role};
use crate::graph::{Argument, Binary, Term};
use crate::plan::optimize::stencil::step::Stage;
use crate::plan::optimize::stencils::fixed_integer;

/// Where a kernel runs for a cell.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setting {
    /// Anywhere in a patch, as the work item that the cell really has.
    Anywhere,
    Interior,
    /// In the interior, on private arrays with these extents.
    Tile(Point),
}

/// An affine function of a cell's coordinates.
fn affine(Affine { slopes, constant }: Affine) -> String {
    let terms = slopes.iter().zip(AXES).filter(|(slope, _)| **slope != 0);
    terms.fold(format!("{constant}L"), |sum, (slope, axis)| format!("{sum} + {slope}L * {axis}"))
}

impl Code<'_> {
    pub(super) fn call(&mut self, stage: &Stage, setting: Setting) -> String {
        let Recipe { group, cover, .. } = self.recipe;
        let Stage { callee, stencil, launch, .. } = stage;
        let is_interior = setting != Setting::Anywhere;
        let (space, [patch_width, patch_height, patch_depth]) = match setting {
            Setting::Tile(extents) => ("private", extents),
            _ => ("local", cover.patch.extents()),
        };
        let variant = Variant { sites: stencil.sites.clone(), cell_space: space, ..Variant::default() };
        let function = self.generated.function(callee, variant);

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
        let [width, height, depth] = group.extents;
        _ = write!(
            text,
            "\n            it.own = {}; it.width = {width}; it.height = {height}; it.depth = {depth}; \
             it.patch_width = {patch_width}; it.patch_height = {patch_height}; it.patch_depth = {patch_depth};",
            position(Affine::index(group.extents))
        );
        for (name, start) in AXES.iter().zip(anchor) {
            let moved = if is_interior { format!("(long){name} - {start}") } else { "0".into() };
            _ = write!(text, " it.moved_{name} = {moved};");
        }
        let mut arguments = vec!["&it.item".to_owned()];
        for (parameter, argument) in launch.arguments.iter().enumerate() {
            let element = callee.kernel.parameters[parameter].element.expect("a stencil takes only numbers");
            let operand = stage.operands.iter().find(|operand| operand.parameter == parameter);
            arguments.push(match (operand.map(|it| (it.access.buffer, it.role)), argument) {
                (Some((buffer, Role::Field { channels: Channels { count, are_interleaved }, .. })), _) => {
                    let cell = format!("({space} char*)({} + at)", held(buffer));
                    _ = write!(text, "\n            it.{space}_cells[{parameter}] = {cell};");
                    _ = write!(text, " it.channels[{parameter}] = {count};");
                    _ = write!(text, " it.are_interleaved[{parameter}] = {};", u8::from(are_interleaved));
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
}

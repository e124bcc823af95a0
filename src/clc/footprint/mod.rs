//! Finds what one launch of a kernel may read, may write and must write through each parameter.
//!
//! It follows the kernel once for all work items together, with their ids as unknowns. Helpers are
//! followed at each call, and both arms of a branch.
//!
//! Invariant: "may" errs large and "must" errs small. A wrong footprint would corrupt data even with the
//! optimiser off.

mod call;
mod division;
mod expression;
mod fault;
mod linear;
mod memory;
mod path;
mod statement;
#[cfg(test)]
mod tests;
mod value;
mod witness;

use std::ops::Range;

use rustc_hash::FxHashSet;

use self::division::{Divider, cells_of};
pub(crate) use self::fault::{Fault, FaultKind, Neighbourhood, Promise};
use self::linear::{Interval, Linear, Unknowns};
use self::memory::{OwnCell, Usage};
use self::path::{Outcome, Path};
use self::statement::Jumps;
use self::value::{Integer, Pointer, Value};
pub(super) use self::value::{IntegerType, typed_literal};
use super::syntax::{AddressSpace, Function, Shape, StatementKind, SymbolId, Type};
use super::{Location, Reason, Unit, layout};
use crate::types::{Division, ElementType};

/// How many expressions and statements are followed for one launch, and how deep they may nest. Real
/// kernels take a few thousand steps, and the depth keeps a debug build within a thread's stack.
const MAX_STEPS: usize = 100_000;
const MAX_DEPTH: usize = 160;

/// The sizes of a launch, fastest axis first. `local` and `offset` may be empty.
#[derive(Clone, Copy)]
pub(crate) struct Geometry<'g> {
    pub global: &'g [usize],
    pub local: &'g [usize],
    pub offset: &'g [usize],
}

/// What is known of an argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Given {
    Integer(i128),
    /// A buffer in which each work item has a cell of its own.
    Cells(Cells),
    Unknown,
}

/// How a buffer is divided among the work items of a launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cells {
    /// The size of one.
    pub bytes: usize,
    /// How many lie along each axis of the launch but the last.
    pub inner_extents: Vec<usize>,
    /// How many make a row, which is the unit of a halo.
    pub row: usize,
    /// How many consecutive work items of the last axis share one.
    pub items: usize,
}

/// What a launch does through one parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub reads: bool,
    pub writes: bool,
    /// Whether a pointer to it was lost sight of, so that all else here is the worst case.
    pub has_escaped: bool,
    /// All that it may touch. This may reach outside the buffer.
    pub bytes: Range<i128>,
    /// Each of those bytes that lies below this is replaced, and never read before that.
    pub replaced_below: i128,
    /// Whether each work item touches only its own of the given cells.
    pub is_own_cell: bool,
    /// How many rows from its own a work item may reach, if that is known.
    pub halo: Option<usize>,
    /// How the work items divide the buffer, if not by the given cells.
    pub division: Option<Division>,
    pub lines: Lines,
}

impl Footprint {
    /// Whether all that it may touch is inside a buffer of this size.
    pub fn is_within(&self, bytes: usize) -> bool {
        0 <= self.bytes.start && self.bytes.end <= bytes as i128
    }
}

/// Where a kernel first does each of these through a parameter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lines {
    pub load: Option<Location>,
    pub store: Option<Location>,
    /// An access that may be outside the work item's own cell.
    pub stray: Option<Location>,
    pub unknown_index: Option<Location>,
    pub escape: Option<Location>,
}

/// A kernel that is ready to be followed for any launch.
pub(crate) struct Reader<'u> {
    unit: &'u Unit,
    function: &'u Function,
    unfollowed: FxHashSet<SymbolId>,
    sized_structs: Vec<SizedStruct<'u>>,
}

/// A struct whose size has been confirmed. Devices may lay others out differently.
struct SizedStruct<'u> {
    shape: &'u Shape,
    bytes: i128,
}

struct Interpreter<'u> {
    unit: &'u Unit,
    /// The variables that may change in ways that are not followed.
    unfollowed: &'u FxHashSet<SymbolId>,
    sized_structs: &'u [SizedStruct<'u>],
    geometry: Option<Geometry<'u>>,
    /// The global id along each axis.
    ids: Vec<Linear>,
    /// Whether those are constants, since one work item is followed to see what it certainly does.
    is_one_item: bool,
    /// The token that was dealt with last.
    token: usize,
    unknowns: Unknowns,
    path: Path<'u>,
    jumps: Jumps<'u>,
    /// The paths that have left the current function.
    returns: Vec<Outcome<'u>>,
    usages: Vec<Usage>,
    /// Whether it is only finding out how a loop's variables change, and so records no access.
    is_rehearsing: bool,
    /// How often the current statement may run in one work item, and the most for any so far.
    rounds: u64,
    most_rounds: u64,
    steps: usize,
    depth: usize,
}

impl Footprint {
    /// What holds whichever of the two is the true one.
    pub fn or(self, other: &Self) -> Self {
        let is_alike = self.bytes == other.bytes;
        Self {
            reads: self.reads || other.reads,
            writes: self.writes || other.writes,
            has_escaped: self.has_escaped || other.has_escaped,
            bytes: self.bytes.start.min(other.bytes.start)..self.bytes.end.max(other.bytes.end),
            is_own_cell: self.is_own_cell && other.is_own_cell,
            halo: self.halo.zip(other.halo).map(|(own, others)| own.max(others)),
            replaced_below: if is_alike { self.replaced_below.min(other.replaced_below) } else { 0 },
            division: self.division.filter(|division| other.division.as_ref() == Some(division)),
            lines: self.lines.or(other.lines.clone()),
        }
    }
}

impl Lines {
    fn or(self, other: Self) -> Self {
        Self {
            load: self.load.or(other.load),
            store: self.store.or(other.store),
            stray: self.stray.or(other.stray),
            unknown_index: self.unknown_index.or(other.unknown_index),
            escape: self.escape.or(other.escape),
        }
    }
}

impl<'u> Reader<'u> {
    pub fn new(unit: &'u Unit, kernel: &str) -> Result<Self, Reason> {
        let (item, function) = unit.find(kernel).ok_or("its kernel's definition was not found")?;
        let mut items = unit.used_by([item]);
        items.insert(item);
        if let Some(obscurity) = items.iter().find_map(|&item| unit.items[item].obscurity.clone()) {
            return Err(obscurity);
        }
        let unfollowed = items.into_iter().flat_map(|item| unfollowed_variables(unit, item)).collect();
        Ok(Self { unit, function, unfollowed, sized_structs: Vec::new() })
    }

    /// One for each parameter. With no `geometry`, they hold for every launch with such arguments.
    pub fn footprints(
        &self,
        geometry: Option<Geometry<'_>>,
        given: &[Given],
    ) -> Result<Vec<Footprint>, Reason> {
        let mut footprints = self.follow(geometry, None, given)?.finish();
        // What is overwritten is tracked by cells, so those that were only now found take another look.
        let found_cells = |footprint: &Footprint| {
            let cells = cells_of(footprint.division.as_ref()?, geometry?.global.len());
            cells.filter(|_| footprint.writes).map(Given::Cells)
        };
        let found: Vec<_> = footprints.iter().map(found_cells).collect();
        if found.iter().any(Option::is_some) {
            let given: Vec<_> =
                found.iter().zip(given).map(|(new, old)| new.as_ref().unwrap_or(old).clone()).collect();
            let closer = self.follow(geometry, None, &given)?;
            for parameter in (0..found.len()).filter(|&parameter| found[parameter].is_some()) {
                footprints[parameter].replaced_below = closer.replaced_below(parameter);
            }
        }
        Ok(footprints)
    }

    /// The most rounds that a nest of loops makes in one work item of any launch with such arguments.
    pub fn most_rounds(&self, given: &[Given]) -> Result<u64, Reason> {
        Ok(self.follow(None, None, given)?.most_rounds)
    }

    /// Follows all the work items of a launch together, or only the `item` with these ids.
    fn follow<'r>(
        &'r self,
        geometry: Option<Geometry<'r>>,
        item: Option<&[i128]>,
        given: &[Given],
    ) -> Result<Interpreter<'r>, Reason> {
        if given.len() != self.function.parameters.len() {
            return Err("its arguments do not plainly match its kernel's parameters".into());
        }
        let mut interpreter = Interpreter::new(self, geometry, item, given);
        let arguments = given.iter().enumerate().map(|(position, given)| self.argument(position, given));
        interpreter.run_function(self.function, arguments.collect())?;
        Ok(interpreter)
    }

    /// The type of the numbers that a parameter points to, and how many lanes they have.
    pub fn target_numbers(&self, parameter: usize) -> Option<(ElementType, usize)> {
        let Shape::Number { element, lanes } = self.target(parameter)?.shape else { return None };
        Some((element, lanes))
    }

    /// The size that the text gives the struct that a parameter points to.
    pub fn struct_bytes(&self, parameter: usize) -> Option<usize> {
        let is_struct = matches!(self.target(parameter)?.shape, Shape::Aggregate { .. });
        let kernel = self.unit.name(self.function.symbol);
        Some(is_struct.then(|| layout::pointee(self.unit, kernel, parameter))??.size())
    }

    /// Says that the compiler agrees with [`struct_bytes`](Self::struct_bytes).
    pub fn confirm_struct(&mut self, parameter: usize) {
        if let Some((target, bytes)) = self.target(parameter).zip(self.struct_bytes(parameter)) {
            self.sized_structs.push(SizedStruct { shape: &target.shape, bytes: bytes as i128 });
        }
    }

    pub fn parameters(&self) -> usize {
        self.function.parameters.len()
    }

    pub fn parameter_name(&self, parameter: usize) -> &str {
        self.function.parameters[parameter].symbol.map_or("", |symbol| self.unit.name(symbol))
    }

    fn target(&self, parameter: usize) -> Option<&'u Type> {
        let symbol = self.function.parameters.get(parameter)?.symbol?;
        let Shape::Pointer(target) = &self.unit[symbol].ty.shape else { return None };
        Some(target)
    }

    fn argument(&self, parameter: usize, given: &Given) -> Value<'u> {
        let Some(symbol) = self.function.parameters[parameter].symbol else { return Value::Other };
        let shape = &self.unit[symbol].ty.shape;
        match (shape, IntegerType::of(shape), given) {
            (Shape::Pointer(target), ..) if target.space != AddressSpace::Local => {
                Value::Pointer(Pointer { parameter, offset: Some(Linear::default()), target })
            }
            (_, Some(ty), &Given::Integer(value)) if ty.exact().contains(Interval::new(value, value)) => {
                Value::Integer(Integer { form: value.into(), ty })
            }
            _ => Value::Other,
        }
    }
}

/// The variables of an item whose addresses are taken, and those that a `switch` declares or changes.
fn unfollowed_variables(unit: &Unit, item: usize) -> Vec<SymbolId> {
    let mut variables: Vec<_> = unit.addressed_in(item).collect();
    let bodies = unit.items[item].function.iter().flat_map(|function| &function.body);
    for statement in bodies.flat_map(|body| &body.statements) {
        statement.walk(&mut |each| {
            if let StatementKind::Switch { body, .. } = &each.kind {
                variables.extend(unit.assigned_in(body));
                let declared = body
                    .span
                    .clone()
                    .filter_map(|token| unit.meanings[token].filter(|&it| unit[it].token == token));
                variables.extend(declared);
            }
        });
    }
    variables
}

impl<'u> Interpreter<'u> {
    fn new(
        reader: &'u Reader<'u>,
        geometry: Option<Geometry<'u>>,
        item: Option<&[i128]>,
        given: &[Given],
    ) -> Self {
        let mut unknowns = Unknowns::default();
        let mut ids = Vec::new();
        if let Some(Geometry { global, offset, .. }) = geometry {
            for (axis, &size) in global.iter().enumerate() {
                let first = offset.get(axis).map_or(0, |&offset| offset as i128);
                let all = Interval::new(first, first + size.max(1) as i128 - 1);
                ids.push(item.map_or_else(|| unknowns.position(all), |item| item[axis].into()));
            }
        }
        let usage = |given: &Given| match given {
            Given::Cells(cells) => Usage::new(OwnCell::new(cells, &ids, &mut unknowns)),
            _ => Usage::new(None),
        };
        Self {
            unit: reader.unit,
            unfollowed: &reader.unfollowed,
            sized_structs: &reader.sized_structs,
            geometry,
            usages: given.iter().map(usage).collect(),
            ids,
            is_one_item: item.is_some(),
            token: reader.function.name,
            unknowns,
            path: Path::entry(given.len()),
            jumps: Jumps::default(),
            returns: Vec::new(),
            is_rehearsing: false,
            rounds: 1,
            most_rounds: 1,
            steps: 0,
            depth: 0,
        }
    }

    /// The footprints, once the kernel has been followed to its end.
    fn finish(mut self) -> Vec<Footprint> {
        for parameter in 0..self.usages.len() {
            let geometry = self.geometry.filter(|_| !self.ids.is_empty());
            let divider =
                geometry.map(|geometry| Divider { geometry, ids: &self.ids, unknowns: &mut self.unknowns });
            self.usages[parameter].footprint.division =
                divider.and_then(|mut it| it.divide(&self.usages[parameter]));
            self.usages[parameter].footprint.replaced_below = self.replaced_below(parameter);
        }
        self.usages.into_iter().map(|usage| usage.footprint).collect()
    }

    fn replaced_below(&self, parameter: usize) -> i128 {
        // If no path gets to the end, nothing is known to be written.
        let written_below = if self.path.is_live { self.path.written[parameter].below } else { 0 };
        self.usages[parameter].replaced_below(written_below, &self.unknowns)
    }

    /// Takes one step, one level deeper.
    fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, Reason>) -> Result<T, Reason> {
        self.steps += 1;
        if self.steps > MAX_STEPS || self.depth == MAX_DEPTH {
            return Err(self.unit.location(self.token).cite("its kernel is too long or nests too deep"));
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }
}

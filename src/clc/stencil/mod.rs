//! Finds out whether a launch is a stencil: one in which each work item writes only its own cell of a
//! grid, from cells at fixed distances, and all but those near the border do the same.
//!
//! A distance is that between two indices, so the grid is taken to be wound on itself: the cell after
//! the end of a row starts the next, and the cell after the last is the first. A clamped, mirrored or
//! wrapped border is then only a place where the distances are different.

mod arithmetic;
mod channels;
mod expression;
mod folding;
mod geometry;
mod trace;

use std::array::from_fn;
use std::collections::BTreeMap;

use num_integer::Integer;
use rustc_hash::FxHashSet;

pub(crate) use self::channels::Channels;
use self::channels::MAX_CHANNELS;
use self::geometry::Cut;
pub(crate) use self::geometry::{Affine, Cuboid, Margin, Point};
use self::trace::{Action, Division, Failure, Launched, Pointer, Tap, Trace, USES_PLACE};
use super::copy::{Site, SiteKind};
use super::footprint::{Geometry, IntegerType};
use super::syntax::{ExpressionId, ExpressionKind};
use super::{Kernel, Parameter, Reason, Space, Unit};
use crate::types::ElementType;

/// A read that reaches further than this along an axis is not of a neighbour.
const MAX_RADIUS: i64 = 32;
/// Generated code adds a grid's size to an index twice over, in an `int`.
const MAX_CELLS: i64 = 1 << 29;
/// Each name that is released takes another trace.
const MAX_RELEASED: usize = 24;

/// A launch to be read as a stencil.
pub(crate) struct Candidate<'c> {
    pub unit: &'c Unit,
    pub kernel: &'c Kernel,
    pub geometry: Geometry<'c>,
    /// For each parameter, its value if it is a fixed integer.
    pub integers: &'c [Option<i128>],
    /// For each parameter, how many targets its buffer holds. 0 if it takes none.
    pub lengths: &'c [i64],
}

/// What a launch does to a grid. Its points are cells.
#[derive(Debug)]
pub(crate) struct Stencil {
    pub extents: Point,
    /// The global id, along each axis of the launch, of a cell's work item.
    pub ids: [Affine; 3],
    /// No work item outside this has any effect.
    pub active: Cuboid,
    /// The work items in this differ only in where they read and write.
    pub interior: Cuboid,
    /// Whether a work item reaches round the end of an axis.
    pub wraps: bool,
    /// How many accesses a work item of the interior makes.
    pub taps: usize,
    /// For each parameter.
    pub roles: Vec<Role>,
    /// The parameters through which it stores values that a compiler might know.
    pub holding_constants: FxHashSet<usize>,
    /// The expressions that name a cell of a field, or use a coordinate as data.
    pub sites: Vec<Site>,
}

/// What a stencil does with a parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// It is a value, or a pointer that is never used.
    None,
    /// It points to a cell for each work item. Those within `reach` are read, and only the item's own is written.
    /// It `replaces` that if every active work item certainly writes all of it.
    Field { reach: Option<Margin>, writes: bool, replaces: bool, channels: Channels },
    /// It points to anything else that is only read. In the interior, each access moves with the work item by
    /// these slopes.
    Table { slopes: [i128; 3] },
    /// It is used only by atomic functions, wherever data says.
    Accumulator,
}

/// One way to read a launch as a stencil.
struct Reading {
    stencil: Stencil,
    /// A name whose test divides what could be one interior.
    inner_test: Option<ExpressionId>,
}

/// A launch's traces, and where their work items are in a grid.
struct Placed<'p> {
    candidate: &'p Candidate<'p>,
    /// Those in the active box, each with one line of its work items if it is thin.
    lines: Vec<(Cuboid, &'p Trace)>,
    interior: &'p Trace,
    active: Cuboid,
    grid: Cuboid,
    /// The index of a work item's own cell.
    own: Affine,
    /// From a work item's coordinates to its cell's.
    shift: Point,
}

impl Candidate<'_> {
    /// `flat_extents` are those of the grid that a launch of one axis is taken to run through, row by row.
    pub fn read(&self, flat_extents: Option<Point>) -> Result<Stencil, Reason> {
        let Kernel { parameters, cooperates, casts_pointers, .. } = self.kernel;
        let is_plain =
            |parameter: &Parameter| parameter.element.is_some_and(|(ty, _)| ty != ElementType::F16);
        if *cooperates || *casts_pointers {
            return Err("its kernel uses barriers or local memory, or casts a pointer".into());
        }
        if !parameters.iter().all(is_plain) {
            return Err("its kernel takes an image, a struct or a `half`".into());
        }
        let mut launch = self.launch().ok_or("its launch is too large")?;
        let mut ids = [0, 1, 2].map(Affine::coordinate);
        if let Some(extents) = flat_extents {
            let grid = Cuboid::of_extents(extents);
            let spare = Cuboid { start: [grid.volume(), 0, 0], ..launch };
            let covers_grid = launch.start == [0; 3] && launch.volume() >= grid.volume();
            if !covers_grid || self.divide(ids, spare, &mut Vec::new())?.traces.iter().any(has_effect) {
                return Err("its launch does not match its grid".into());
            }
            ids = [Affine::index(extents), 0.into(), 0.into()];
            launch = grid;
        }
        let mut released = Vec::new();
        let mut reading = self.place(ids, launch, &mut released)?;
        // A test far from every border, as for a point source, is better left to each cell.
        while let Some(name) = reading.inner_test.filter(|_| released.len() < MAX_RELEASED) {
            released.push(name);
            match self.place(ids, launch, &mut released) {
                Ok(wider) => reading = wider,
                Err(_) => break,
            }
        }
        Ok(reading.stencil)
    }

    fn place(
        &self,
        ids: [Affine; 3],
        launch: Cuboid,
        released: &mut Vec<ExpressionId>,
    ) -> Result<Reading, Reason> {
        let Division { traces, cuts } = self.divide(ids, launch, released)?;
        let placed = Placed::new(self, &traces)?;
        let Cuboid { start, end } = placed.active;
        let is_inner =
            |cut: &Cut| (start[cut.axis] + MAX_RADIUS + 1..end[cut.axis] - MAX_RADIUS).contains(&cut.at);
        let inner_test = cuts.iter().find(|(cut, _)| is_inner(cut)).map(|&(_, name)| name);
        Ok(Reading { stencil: placed.stencil(ids)?, inner_test })
    }

    /// The global ids of its work items.
    fn launch(&self) -> Option<Cuboid> {
        let Geometry { global, offset, .. } = self.geometry;
        let items = global.iter().try_fold(1_usize, |items, &size| items.checked_mul(size))?;
        let is_small = global.iter().chain(offset).chain([&items]).all(|&size| size <= MAX_CELLS as usize);
        let point =
            |sizes: &[usize], beyond| from_fn(|axis| sizes.get(axis).map_or(beyond, |&size| size as i64));
        is_small.then(|| Cuboid::of_extents(point(global, 1)).moved(point(offset, 0)))
    }

    /// Adds to `released` each name through which a work item uses its place as data.
    fn divide(
        &self,
        ids: [Affine; 3],
        whole: Cuboid,
        released: &mut Vec<ExpressionId>,
    ) -> Result<Division, Reason> {
        let Self { unit, kernel, geometry, integers, .. } = *self;
        loop {
            match (Launched { unit, kernel, geometry, integers, ids, released }).divide(whole) {
                Ok(division) => return Ok(division),
                Err(Failure::UsesPlace(name)) if released.len() < MAX_RELEASED => released.push(name),
                Err(Failure::UsesPlace(_)) => return Err(USES_PLACE.into()),
                Err(Failure::Refused(why)) => return Err(why),
            }
        }
    }
}

fn has_effect(trace: &Trace) -> bool {
    trace.taps.iter().any(|tap| tap.action != Action::Read)
}

/// Divides a box on the border into lines along it. In a clamped or mirrored border, each line has its own
/// distances.
fn lines_of(cuboid: Cuboid, interior: Cuboid) -> Vec<Cuboid> {
    let is_thin = |&axis: &usize| cuboid.extents()[axis] <= MAX_RADIUS.min(interior.extents()[axis] - 1);
    let mut lines = vec![cuboid];
    for axis in (0..3).filter(is_thin) {
        lines = lines.iter().flat_map(|line| line.slices(axis)).collect();
    }
    lines
}

/// The shortest way from one cell to another whose index is `distance` more.
fn offset_between(distance: i128, extents: Point) -> Point {
    let mut rest = distance;
    extents.map(|extent| {
        let extent = i128::from(extent);
        let along = (rest + extent / 2).rem_euclid(extent) - extent / 2;
        rest = (rest - along) / extent;
        along as i64
    })
}

/// The extents of the grid of `cells` in which an index has these slopes.
fn extents_by_slopes(slopes: [i128; 3], cells: i64) -> Option<Point> {
    let cells = i128::from(cells);
    let [1, row, plane] = slopes else { return None };
    let row = if row == 0 { cells } else { row };
    let plane = if plane == 0 { cells } else { plane };
    let fits = 0 < row && row <= plane && plane <= cells && plane % row == 0 && cells % plane == 0;
    fits.then(|| [row, plane / row, cells / plane].map(|extent| extent as i64))
}

/// The index of the cell that an access is to, and how many cells there are in its buffer of `length`.
fn cell_of(anchor: Pointer, length: i64, interior: &Trace) -> Option<(Affine, i64)> {
    let Affine { slopes, constant } = anchor.offset;
    let stride = Some(slopes[0]).filter(|stride| (1..=MAX_CHANNELS.into()).contains(stride))?;
    if stride > 1 {
        let is_whole = slopes.iter().chain([&length.into()]).all(|number| number % stride == 0);
        let cell =
            Affine { slopes: slopes.map(|slope| slope / stride), constant: constant.div_euclid(stride) };
        return is_whole.then_some((cell, length / stride as i64));
    }
    // A work item writes only its own cell, so its writes are whole grids apart.
    let is_written = |tap: &&Tap| tap.action == Action::Write && tap.place.parameter == anchor.parameter;
    let distances = interior.taps.iter().filter(is_written).map(|tap| tap.place.offset.constant - constant);
    Some((anchor.offset, distances.fold(length.into(), |cells: i128, distance| cells.gcd(&distance)) as i64))
}

impl<'p> Placed<'p> {
    fn new(candidate: &'p Candidate<'p>, traces: &'p [Trace]) -> Result<Self, Reason> {
        const NO_GRID: &str = "its work items do not each write one cell of a grid";
        let effective = || traces.iter().filter(|trace| has_effect(trace));
        let active = effective().map(|trace| trace.cuboid).reduce(Cuboid::hull).ok_or(NO_GRID)?;
        let interior = effective().max_by_key(|trace| trace.cuboid.volume()).ok_or(NO_GRID)?;
        // A kernel that only accumulates is placed by what it reads.
        let moving = || interior.taps.iter().filter(|tap| tap.place.offset.slopes != [0; 3]);
        let anchor =
            moving().find(|tap| tap.action == Action::Write).or(moving().next()).ok_or(NO_GRID)?.place;
        let length = candidate.lengths[anchor.parameter];
        let (cell, cells) =
            cell_of(anchor, length, interior).filter(|_| length <= MAX_CELLS).ok_or(NO_GRID)?;
        let extents = extents_by_slopes(cell.slopes, cells).ok_or(NO_GRID)?;
        let grid = Cuboid::of_extents(extents);
        let shift = offset_between(cell.constant, extents);
        if !grid.contains(&active.moved(shift)) {
            return Err(NO_GRID.into());
        }
        let index = Affine::index(extents);
        let own = index.plus(index.at(shift).into());
        let mut lines = Vec::new();
        for trace in traces.iter().filter(|trace| trace.cuboid.intersection(&active).volume() > 0) {
            lines.extend(lines_of(trace.cuboid, interior.cuboid).into_iter().map(|line| (line, trace)));
        }
        Ok(Self { candidate, lines, interior, active, grid, own, shift })
    }

    fn stencil(&self, ids: [Affine; 3]) -> Result<Stencil, Reason> {
        let roles = (0..self.candidate.lengths.len()).map(|parameter| self.role(parameter));
        let roles: Vec<_> = roles.collect::<Result<_, _>>()?;
        let is_field = |tap: &Tap| matches!(roles[tap.place.parameter], Role::Field { .. });
        let leaves_grid = |line: &Cuboid, tap: &Tap| {
            let cells = line.moved(self.shift).intersection(&self.grid);
            self.locate(line, tap).is_some_and(|(_, offset)| !self.grid.contains(&cells.moved(offset)))
        };
        let back = self.shift.map(|distance| -distance);
        Ok(Stencil {
            extents: self.grid.end,
            ids: ids.map(|id| Affine { constant: id.at(back), ..id }),
            active: self.active.moved(self.shift),
            interior: self.interior.cuboid.moved(self.shift),
            wraps: self.taps().any(|(line, tap)| is_field(tap) && leaves_grid(line, tap)),
            taps: self.interior.taps.len(),
            sites: [self.cell_sites(&roles)?, self.coordinate_sites()?].concat(),
            roles,
            holding_constants: self
                .lines
                .iter()
                .flat_map(|(_, trace)| &trace.holding_constants)
                .copied()
                .collect(),
        })
    }

    fn taps(&self) -> impl Iterator<Item = (&Cuboid, &'p Tap)> {
        self.lines.iter().flat_map(|(line, trace)| trace.taps.iter().map(move |tap| (line, tap)))
    }

    /// `None` unless a parameter's buffer has the same few numbers for each cell.
    fn channels(&self, parameter: usize) -> Option<Channels> {
        let length = self.candidate.lengths[parameter];
        let (count, rest) = length.div_rem(&self.grid.volume());
        let tap = self.interior.taps.iter().find(|tap| tap.place.parameter == parameter);
        let are_interleaved = count > 1 && tap.is_some_and(|tap| tap.place.offset.slopes[0] == count.into());
        let fits = rest == 0 && (1..=MAX_CHANNELS).contains(&count) && length <= MAX_CELLS;
        fits.then_some(Channels { count, are_interleaved })
    }

    /// A tap's channel, and how far it is from the work item's own cell, if it is of a neighbour's.
    fn locate(&self, line: &Cuboid, tap: &Tap) -> Option<(i128, Point)> {
        let Pointer { parameter, offset: index, is_indirect } = tap.place;
        let channels = self.channels(parameter).filter(|_| !is_indirect)?;
        let (cells, count) = (i128::from(self.grid.volume()), i128::from(channels.count));
        let (low, high) = index.bounds(line).into_inner();
        let distance = index.minus(self.own.times(channels.cell_stride().into())?).value_in(line)?;
        let (channel, distance) = match channels.are_interleaved {
            _ if low < 0 || high >= count * cells => return None,
            true => (distance.rem_euclid(count), distance.div_euclid(count)),
            false if low / cells == high / cells => (low / cells, distance - low / cells * cells),
            false => return None,
        };
        let offset = offset_between(distance, self.grid.end);
        offset.iter().all(|distance| distance.abs() <= MAX_RADIUS).then_some((channel, offset))
    }

    /// `None` unless all of a parameter's taps are of a field.
    fn field(&self, parameter: usize) -> Option<Role> {
        let channels = self.channels(parameter)?;
        let (mut reach, mut writes) = (None::<Margin>, false);
        let mut used = FxHashSet::default();
        for (line, tap) in self.taps().filter(|(_, tap)| tap.place.parameter == parameter) {
            let (channel, offset) = self.locate(line, tap)?;
            used.insert(channel);
            match (tap.action, offset) {
                (Action::Read, _) => reach = Some(reach.unwrap_or_default().max(Margin::reaching(offset))),
                (Action::Write, [0, 0, 0]) => writes = true,
                _ => return None,
            }
        }
        let replaces = writes && self.replaces(parameter, channels);
        // A patch holds every channel.
        (writes || 2 * used.len() as i64 > channels.count).then_some(Role::Field {
            reach,
            writes,
            replaces,
            channels,
        })
    }

    fn replaces(&self, parameter: usize, channels: Channels) -> bool {
        // A tap may be of one lane of a vector.
        let is_scalar =
            self.candidate.kernel.parameters[parameter].element.is_some_and(|(_, width)| width == 1);
        let writes_all = |(line, trace): &(Cuboid, &Trace)| {
            let writes =
                trace.taps.iter().filter(|it| it.place.parameter == parameter && it.action == Action::Write);
            let written: FxHashSet<_> = writes.filter_map(|tap| self.locate(line, tap)).collect();
            trace.is_certain && written.len() as i64 == channels.count
        };
        is_scalar && self.lines.iter().all(writes_all)
    }

    fn role(&self, parameter: usize) -> Result<Role, Reason> {
        let Candidate { unit, kernel, .. } = self.candidate;
        let taps = || self.taps().filter(|(_, tap)| tap.place.parameter == parameter);
        let does = |action| taps().any(|(_, tap)| tap.action == action);
        if kernel.parameters[parameter].space != Space::Global || taps().next().is_none() {
            return Ok(Role::None);
        }
        if let Some(field) = self.field(parameter) {
            return Ok(field);
        }
        let inner_taps = self.interior.taps.iter().filter(|tap| tap.place.parameter == parameter);
        let mut all_slopes = inner_taps.map(|tap| tap.place.offset.slopes);
        let slopes = all_slopes.next().unwrap_or_default();
        let moves_as_one = all_slopes.all(|others| others == slopes);
        match (does(Action::Read), does(Action::Write), does(Action::Atomic)) {
            (true, false, false) if moves_as_one => Ok(Role::Table { slopes }),
            (false, false, true) if moves_as_one && slopes == [0; 3] => Ok(Role::Accumulator),
            _ => {
                let name = unit.name(kernel.parameters[parameter].symbol);
                Err(format!("it uses `{name}` neither near a work item's own cell nor as a table"))
            }
        }
    }

    /// The released names whose values differ within the interior.
    fn coordinate_sites(&self) -> Result<Vec<Site>, Reason> {
        let unit = self.candidate.unit;
        let mut sites = BTreeMap::<usize, Site>::new();
        for coordinate in &self.interior.coordinates {
            let expression = &unit[coordinate.name];
            let ExpressionKind::Name(symbol) = expression.kind else {
                unreachable!("only names are released")
            };
            let c_type = IntegerType::of(&unit[symbol].ty.shape).ok_or(USES_PLACE)?.c_name();
            let kind = SiteKind::Coordinate { c_type, slopes: coordinate.slopes };
            let site = Site { name: expression.token, kind };
            if *sites.entry(site.name).or_insert(site) != site {
                return Err("one of its helpers uses different coordinates as data".into());
            }
        }
        Ok(sites.into_values().collect())
    }

    fn cell_sites(&self, roles: &[Role]) -> Result<Vec<Site>, Reason> {
        let Candidate { unit, kernel, .. } = self.candidate;
        let is_field = |parameter: usize| matches!(roles[parameter], Role::Field { .. });
        let mut sites = BTreeMap::<usize, Site>::new();
        for (_, tap) in self.taps().filter(|(_, tap)| is_field(tap.place.parameter)) {
            let parameter = tap.place.parameter;
            let brackets = match &unit[tap.site].kind {
                ExpressionKind::Index { base, brackets, .. }
                    if matches!(unit[*base].kind, ExpressionKind::Name(_))
                        && unit.meanings[brackets.start - 1].is_some() =>
                {
                    brackets
                }
                _ => return Err("it reaches a cell other than as `name[index]`".into()),
            };
            let element = kernel.parameters[parameter].element.expect("every parameter is plain");
            let name = brackets.start - 1;
            let cell = |parameter| Site {
                name,
                kind: SiteKind::Cell { bracket: brackets.end - 1, element, parameter },
            };
            let known = sites.entry(name).or_insert(cell(Some(parameter)));
            if *known != cell(Some(parameter)) {
                *known = cell(None);
            }
        }
        let is_shared = |tap: &Tap| match &unit[tap.site].kind {
            ExpressionKind::Index { brackets, .. } => sites.contains_key(&(brackets.start - 1)),
            _ => false,
        };
        if self.taps().any(|(_, tap)| !is_field(tap.place.parameter) && is_shared(tap)) {
            return Err("one of its helpers reads both a grid and a table".into());
        }
        Ok(sites.into_values().collect())
    }
}

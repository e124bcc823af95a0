//! Gives each bare buffer of a launch the mode, range and pattern that its kernel's text shows.
//!
//! What the user wrote out is kept. Where a kernel cannot be read, an access stays as `bind` left it.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::clc::footprint::{Cells, Footprint, Geometry, Given, Reader};
use crate::clc::{Reason, Unit};
use crate::graph::{Access, Argument, BufferDecl, BufferIndex, Declarations, Grid, Launch, Mode, Pattern};
use crate::plan::machine::builds::Builds;
use crate::types::Source;

/// A kernel is followed for at most this many different launches. The rest share what holds for any, so
/// that planning a huge graph does not take a kernel's length for each node.
const MAX_LAUNCHES: usize = 256;
/// A buffer's accesses keep their ranges only if they have at most this many different ones, and a range
/// is kept only if it spares an eighth of the buffer. Each boundary may cost a transfer.
const MAX_RANGES: usize = 64;
const LEAST_SPARED: usize = 8;
/// A halo is recorded only if it is at most this part of the rows.
const WIDEST_HALO: usize = 4;

/// The ways in which each of a graph's programs may be read, found when first needed.
pub(super) struct Programs<'d> {
    builds: &'d Builds,
    sources: Vec<&'d Source>,
    /// For each program, the first with the same source.
    firsts: Vec<usize>,
    readings: Vec<OnceCell<Result<Vec<Unit>, Reason>>>,
}

pub(super) struct Inference<'p> {
    programs: &'p Programs<'p>,
    kernels: FxHashMap<(usize, &'p str), Result<Kernel<'p>, Reason>>,
    /// By buffer, the accesses whose ranges were narrowed.
    narrowed: FxHashMap<BufferIndex, Vec<usize>>,
}

struct Kernel<'p> {
    /// One for each way in which its program may be read.
    readers: Vec<Reader<'p>>,
    known: FxHashMap<Question, Answer>,
}

/// All that a launch's footprints depend on.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    /// Its global size, local size and offset, unless the answer is to hold for any.
    sizes: Option<[Vec<usize>; 3]>,
    given: Vec<Given>,
}

type Answer = Result<Rc<[Footprint]>, Reason>;

impl<'d> Programs<'d> {
    pub fn new(data: &'d Declarations, builds: &'d Builds) -> Self {
        let sources: Vec<_> = data.programs.iter().map(|program| &program.source).collect();
        let mut seen = FxHashMap::default();
        let firsts =
            sources.iter().enumerate().map(|(index, source)| *seen.entry(source).or_insert(index)).collect();
        Self { builds, firsts, readings: sources.iter().map(|_| OnceCell::new()).collect(), sources }
    }

    pub fn readings(&self, program: usize) -> Result<&[Unit], Reason> {
        let source = self.sources[program];
        let readings =
            self.readings[program].get_or_init(|| Unit::readings(source, self.builds.files(source)));
        readings.as_deref().map_err(Clone::clone)
    }
}

impl<'p> Inference<'p> {
    pub fn new(programs: &'p Programs<'p>) -> Self {
        Self { programs, kernels: FxHashMap::default(), narrowed: FxHashMap::default() }
    }

    /// Refines a launch's `accesses`, which start at index `first` of the graph's. `data` has them as declared.
    pub fn refine(
        &mut self,
        data: &Declarations,
        launch: &'p Launch,
        first: usize,
        accesses: &mut [Access],
    ) -> Result<(), Reason> {
        let programs = self.programs;
        let program = programs.firsts[launch.program as usize];
        let kernel = self.kernels.entry((program, &launch.kernel)).or_insert_with(|| {
            // Where a compiler would find no such kernel, nothing is launched.
            let readings = programs.readings(program)?;
            let mut defining: Vec<_> = readings.iter().filter(|unit| unit.defines(&launch.kernel)).collect();
            defining.extend(readings.first().filter(|_| defining.is_empty()));
            let readers = defining.into_iter().map(|unit| Reader::new(unit, &launch.kernel));
            Ok(Kernel { readers: readers.collect::<Result<_, _>>()?, known: FxHashMap::default() })
        });
        let kernel = kernel.as_mut().map_err(|reason| reason.clone())?;
        let footprints = kernel.footprints(data, launch, accesses)?;
        for (position, argument) in launch.arguments.iter().enumerate() {
            let Argument::Buffer(index) = *argument else { continue };
            let index = index as usize;
            let buffer = data.buffer(accesses[index].buffer);
            if data.accesses[first + index].mode != Mode::Inferred || buffer.image().is_some() {
                continue;
            }
            let declared =
                accesses[index].with_width(kernel.width(position, buffer).unwrap_or(accesses[index].lanes()));
            accesses[index] = refined(declared, &footprints[position], buffer, launch);
            if accesses[index].range() != declared.range() {
                self.narrowed.entry(declared.buffer).or_default().push(first + index);
            }
        }
        Ok(())
    }

    /// Takes back the ranges that would cut a buffer into too many pieces.
    pub fn finish(self, data: &mut Declarations) {
        for (buffer, indices) in self.narrowed {
            let ranges: FxHashSet<_> = indices.iter().map(|&index| data.accesses[index].range()).collect();
            let whole = 0..data.buffer(buffer).len;
            for &index in indices.iter().filter(|_| ranges.len() > MAX_RANGES) {
                let access = data.accesses[index].moved(buffer, whole.clone());
                data.accesses[index] =
                    if access.mode == Mode::Overwrite { access.with_mode(Mode::Write) } else { access };
            }
        }
    }
}

impl Kernel<'_> {
    /// How many of a buffer's elements make each of a parameter's targets, if every reading agrees.
    fn width(&self, parameter: usize, buffer: &BufferDecl) -> Option<usize> {
        let mut widths = self.readers.iter().filter_map(|reader| {
            let (ty, lanes) = reader.target(parameter)?;
            buffer.ty.count_in(ty, lanes)
        });
        let first = widths.next()?;
        (widths.filter(|&width| width == first).count() + 1 == self.readers.len()).then_some(first)
    }

    fn footprints(&mut self, data: &Declarations, launch: &Launch, accesses: &[Access]) -> Answer {
        let given = |(position, argument): (usize, &Argument)| match argument {
            Argument::Buffer(index) => {
                let access = accesses[*index as usize];
                let buffer = data.buffer(access.buffer);
                cells(buffer, launch, access.with_width(self.width(position, buffer)?)).map(Given::Cells)
            }
            Argument::Scalar(scalar) => match &scalar.lanes[..] {
                [term] => data.fixed_value(term)?.to_int().map(Given::Integer),
                _ => None,
            },
            _ => None,
        };
        let mut question = Question {
            sizes: Some([&launch.global, &launch.local, &launch.offset].map(Vec::clone)),
            given: launch
                .arguments
                .iter()
                .enumerate()
                .map(|each| given(each).unwrap_or(Given::Unknown))
                .collect(),
        };
        if self.known.len() >= MAX_LAUNCHES && !self.known.contains_key(&question) {
            question.sizes = None;
            question.given.fill(Given::Unknown);
        }
        self.known.entry(question).or_insert_with_key(|question| answer(&self.readers, question)).clone()
    }
}

/// What holds for every reading.
fn answer(readers: &[Reader<'_>], question: &Question) -> Answer {
    let geometry = question.sizes.as_ref().map(|[global, local, offset]| Geometry { global, local, offset });
    let mut footprints = readers[0].footprints(geometry, &question.given)?;
    for reader in &readers[1..] {
        let others = reader.footprints(geometry, &question.given)?;
        footprints = footprints.into_iter().zip(&others).map(|(known, other)| known.or(other)).collect();
    }
    Ok(footprints.into())
}

/// How the pattern `Element` would divide a buffer among a launch's work items.
fn cells(buffer: &BufferDecl, launch: &Launch, access: Access) -> Option<Cells> {
    let whole = access.moved(access.buffer, 0..buffer.len).with_pattern(Some(Pattern::Element));
    let grid = Grid::new(buffer, launch, &whole)?;
    Some(Cells {
        bytes: grid.lanes * buffer.ty.size(),
        inner_extents: grid.shape.iter().rev().take(launch.global.len() - 1).copied().collect(),
        row: grid.row() / grid.lanes,
    })
}

/// The whole cells that a footprint reaches into, as elements of the buffer.
fn reach(footprint: &Footprint, buffer: &BufferDecl, lanes: usize) -> Range<usize> {
    let within = |byte: i128| byte.clamp(0, buffer.bytes() as i128) as usize;
    let cell = lanes * buffer.ty.size();
    let start = within(footprint.bytes.start) / cell * lanes;
    let end = (within(footprint.bytes.end).div_ceil(cell) * lanes).min(buffer.len);
    start..end.max(start)
}

/// `access` is `Read` already if the driver has said that its parameter points to constants.
fn refined(access: Access, footprint: &Footprint, buffer: &BufferDecl, launch: &Launch) -> Access {
    let mode = match (footprint.reads, footprint.writes) {
        // Only a write that was seen overrules `const`.
        _ if footprint.has_escaped && access.mode == Mode::Read => Mode::Read,
        (_, false) => Mode::Read,
        (false, true) => Mode::Write,
        (true, true) => Mode::ReadWrite,
    };
    let access = access.with_mode(mode);
    let reached = reach(footprint, buffer, access.lanes());
    let is_promised = access.pattern().is_some() || access.range() != (0..buffer.len);
    if is_promised || reached.is_empty() {
        return access;
    }
    let replaces = mode.writes() && footprint.replaced_cells >= (reached.end / access.lanes()) as u64;
    let spares = reached.len() <= buffer.len - buffer.len / LEAST_SPARED;
    let narrowed = access.moved(access.buffer, reached.clone());
    let access = match (spares || reached.len() == buffer.len, replaces) {
        (true, true) => narrowed.with_mode(Mode::Overwrite),
        (true, false) => narrowed,
        (false, _) => access,
    };
    let patterned = access.with_pattern(pattern(footprint, buffer));
    if Grid::new(buffer, launch, &patterned).is_some() { patterned } else { access.with_mode(mode) }
}

fn pattern(footprint: &Footprint, buffer: &BufferDecl) -> Option<Pattern> {
    if footprint.is_own_cell {
        return Some(Pattern::Element);
    }
    let rows = buffer.shape().first().copied().unwrap_or(1);
    footprint.halo.filter(|&halo| !footprint.writes && halo <= rows / WIDEST_HALO).map(Pattern::Halo)
}

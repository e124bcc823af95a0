//! Generates the kernel that runs some of the user's kernels in turn for each work item, over the whole
//! launch or a part of it. Fusion and splitting both end here.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::rc::Rc;

use smallvec::{SmallVec, smallvec};

use super::callee::{Callee, Callees, prefix};
use super::generated::{Generated, Parameters, ulong};
use crate::clc::copy::{self, Variant, vector};
use crate::clc::{Asks, Parameter, Reason, Space};
use crate::graph::{Access, Argument, BufferIndex, Launch, Scalar};
use crate::plan::ir::{AccessSum, Work, WorkId, WorkOp, position};
use crate::types::{Bands, Division, ElementType};

/// A launch of one of the user's kernels.
#[derive(Clone)]
pub(super) struct Stage {
    pub callee: Rc<Callee>,
    pub launch: Launch,
    pub accesses: Vec<Access>,
    /// For each access, which elements each work item touches, if that is plain.
    pub divisions: Vec<Option<Division>>,
    /// How many work items its kernel is to see along a single axis, if `launch` has folded them into rows.
    pub flat_items: Option<usize>,
}

/// One struct of the generated program. Each of the user's programs has its own, even if they look alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StructId {
    program: usize,
    aggregate: usize,
}

/// Some of a launch's last axis.
pub(super) struct Part {
    pub range: Range<usize>,
    /// How much is launched for it if that is more, so that the spare work items must leave at once.
    /// `None` gives it a kernel of its own, with no such test.
    pub padded: Option<usize>,
    /// Whether its device may hold only the rows that it uses of a buffer.
    pub has_windows: bool,
}

/// Stages whose conflicts are all between accesses of one work item.
pub(super) struct Wide {
    pub stages: Vec<Stage>,
    /// The stage whose launch covers those of the others.
    pub lead: usize,
    /// The buffers that nothing reads afterwards.
    pub dead: Vec<BufferIndex>,
}

impl Stage {
    pub fn new(callees: &mut Callees, work: &Work, id: WorkId, launch: &Launch) -> Result<Self, Reason> {
        let callee = callees.of(launch)?;
        let mut accesses = work.accesses(id).to_vec();
        let mut divisions = vec![None; accesses.len()];
        for (parameter, argument) in callee.kernel.parameters.iter().zip(&launch.arguments) {
            let Argument::Buffer(index) = argument else { continue };
            let access = &mut accesses[*index as usize];
            let buffer = work.buffer(access.buffer);
            if (parameter.space == Space::Value) != buffer.image().is_some() {
                return Err("its arguments do not plainly match its kernel's parameters".into());
            }
            let lanes = lanes(parameter, buffer.ty);
            *access = access.with_width(lanes.unwrap_or(1));
            divisions[*index as usize] = lanes.and_then(|_| Division::of(buffer, launch, access));
        }
        Ok(Self { callee, launch: launch.clone(), accesses, divisions, flat_items: None })
    }

    /// The struct that its kernel takes an access's elements for, if any.
    pub fn struct_of(&self, access: usize) -> Option<StructId> {
        let (position, _) = self.buffers().find(|&(_, index)| index == access)?;
        let aggregate = self.callee.kernel.parameters[position].aggregate?;
        Some(StructId { program: self.callee.program, aggregate })
    }

    /// Each buffer argument's position, and the index of its access.
    fn buffers(&self) -> impl Iterator<Item = (usize, usize)> {
        self.launch.arguments.iter().enumerate().filter_map(|(position, argument)| match argument {
            Argument::Buffer(index) => Some((position, *index as usize)),
            _ => None,
        })
    }
}

/// How many elements of type `ty` make each value that a parameter points to, if that is plain.
fn lanes(parameter: &Parameter, ty: ElementType) -> Option<usize> {
    match (parameter.element, ty) {
        _ if parameter.space != Space::Global => None,
        (_, ElementType::Record(_)) => Some(1),
        (Some((scalar, width)), _) if scalar == ty.scalar() => ty.count_in(scalar, width),
        _ => None,
    }
}

/// How the stages use one buffer.
struct Usage {
    first: Access,
    /// That of the first access.
    division: Option<Division>,
    count: usize,
    /// The most elements in a vector that it is reached by.
    lanes: usize,
    written: bool,
    /// Whether a part of the launch needs only a window of it.
    fits_window: bool,
    /// Whether each work item can keep its element in a variable.
    fits_register: bool,
}

impl Wide {
    pub fn launch(&self) -> &Launch {
        &self.stages[self.lead].launch
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.stages.iter().flat_map(|stage| &stage.accesses)
    }

    /// Each access, with how it moves along the launch's last axis if it does.
    pub fn bands(&self) -> impl Iterator<Item = (&Access, Option<Bands>)> {
        let divisions = self.stages.iter().flat_map(|stage| &stage.divisions);
        self.accesses().zip(divisions.map(|division| division.as_ref()?.bands()))
    }

    /// Whether a stage has barriers or local memory.
    pub fn cooperates(&self) -> bool {
        self.stages.iter().any(|stage| stage.callee.kernel.cooperates)
    }

    fn usages(&self, work: &Work) -> BTreeMap<BufferIndex, Usage> {
        let mut usages = BTreeMap::new();
        for stage in &self.stages {
            for (position, index) in stage.buffers() {
                let access = stage.accesses[index];
                let division = &stage.divisions[index];
                let value_bytes = access.lanes() * work.buffer(access.buffer).ty.size();
                let fresh = Usage {
                    first: access,
                    division: division.clone(),
                    count: 0,
                    lanes: 1,
                    written: false,
                    fits_window: true,
                    fits_register: true,
                };
                let usage = usages.entry(access.buffer).or_insert(fresh);
                let parameter = &stage.callee.kernel.parameters[position];
                usage.count += 1;
                usage.lanes = usage.lanes.max(access.lanes());
                usage.written |= access.mode.writes();
                // A window is aligned only for the parameter's own type.
                let stays_aligned = access.pattern().is_some() || !stage.callee.kernel.casts_pointers;
                let bands = division.as_ref().and_then(Division::bands);
                usage.fits_window &= stays_aligned && bands.is_some_and(|bands| bands.period.is_none());
                usage.fits_register &= matches!(division, Some(Division::Cells { bytes, .. }) if *bytes == value_bytes)
                    && access.range() == usage.first.range()
                    && parameter.element == Some(cell(work.buffer(access.buffer).ty, usage.first.lanes()))
                    && parameter.only_indexed
                    && !matches!(work.buffer(access.buffer).ty, ElementType::F16 | ElementType::Record(_));
            }
        }
        for (buffer, usage) in &mut usages {
            let gains = usage.count > 1 || self.dead.contains(buffer);
            usage.fits_register &= usage.written && gains && self.stages.len() > 1;
        }
        usages
    }

    /// The node that runs every work item, or those in `part`.
    pub fn node(&self, work: &Work, part: Option<&Part>, generated: &mut Generated) -> (WorkOp, Vec<Access>) {
        let (launch, accesses) = self.write(work, part, self.stages.len() == 1, generated);
        (WorkOp::Kernel(Box::new(launch)), accesses)
    }

    /// As [`node`](Self::node). `alone` says that no other kernel will run in the launch.
    pub fn write(
        &self,
        work: &Work,
        part: Option<&Part>,
        alone: bool,
        generated: &mut Generated,
    ) -> (Launch, Vec<Access>) {
        let lead = self.launch();
        let usages = self.usages(work);
        let mut sum = AccessSum::default();
        for stage in &self.stages {
            let clip = |(access, division): (&Access, &Option<Division>)| match (
                part,
                division.as_ref().and_then(Division::bands),
            ) {
                (Some(part), Some(bands)) => reach(work, lead, access, &bands, &part.range),
                _ => smallvec![*access],
            };
            sum.add(work, &stage.accesses.iter().zip(&stage.divisions).flat_map(clip).collect::<Vec<_>>());
        }
        let registers = usages.iter().filter(|(_, usage)| usage.fits_register);
        let mut whole = AccessSum::default();
        self.stages.iter().for_each(|stage| whole.add(work, &stage.accesses));
        let unstored: Vec<_> = registers
            .map(|(&buffer, _)| buffer)
            .filter(|each| self.dead.contains(each) && !whole.needs(*each))
            .collect();
        unstored.iter().for_each(|&buffer| sum.forget(buffer));
        let widened =
            |access: Access| access.with_width(usages.get(&access.buffer).map_or(1, |usage| usage.lanes));
        let accesses: Vec<_> = sum.finish().into_iter().map(widened).collect();

        let mut code = Code {
            work,
            lead,
            parameters: Parameters::new("a"),
            locals: None,
            body: String::new(),
            end: String::new(),
            uses: BTreeMap::new(),
        };
        let mut launch = Launch { program: generated.program, arguments: Vec::new(), ..lead.clone() };
        code.item(part, &mut launch);
        // The generated kernel tells the compiler its work-group.
        if self.stages.iter().any(|it| it.callee.kernel.has_floats && it.callee.kernel.asks == Asks::Groups) {
            let zero = code.parameters.number(0);
            _ = writeln!(code.body, "    CLFLOW_HIDE({zero});");
        }
        let mut names = BTreeMap::new();
        for (index, (&buffer, usage)) in usages.iter().enumerate() {
            if work.buffer(buffer).image().is_some() {
                continue;
            }
            let is_window = usage.fits_window && part.is_some_and(|part| part.has_windows);
            let pointer =
                (!unstored.contains(&buffer)).then(|| code.pointer(index, buffer, &accesses, is_window));
            let name = match pointer {
                Some(pointer) if !usage.fits_register => pointer,
                pointer => code.register(index, usage, pointer, whole.needs(buffer)),
            };
            names.insert(buffer, name);
        }
        for stage in &self.stages {
            let registers =
                stage.buffers().filter(|&(_, index)| usages[&stage.accesses[index].buffer].fits_register);
            let variant =
                Variant { registers: registers.map(|each| each.0).collect(), alone, ..Variant::default() };
            let function = generated.function(&stage.callee, variant);
            code.call(stage, &function, &names, &usages, &accesses);
        }

        let Code { parameters, locals, body, end, .. } = code;
        let kind = if self.stages.len() > 1 { "fused" } else { "part" };
        launch.kernel =
            generated.item_kernel(kind, &launch.local, &parameters, locals, body + &end, part.is_none());
        launch.arguments = parameters.arguments;
        (launch, accesses)
    }
}

/// What the work items in `part` of the launch's last axis touch of an access.
fn reach(
    work: &Work,
    launch: &Launch,
    access: &Access,
    bands: &Bands,
    part: &Range<usize>,
) -> SmallVec<[Access; 2]> {
    let offset = launch.offset.last().unwrap_or(&0);
    let size = work.buffer(access.buffer).ty.size() as i128;
    let element = |byte: i128| (byte / size).clamp(access.start as i128, access.end as i128) as usize;
    let bytes = bands.reach(part.start.saturating_add(*offset)..part.end.saturating_add(*offset));
    bytes
        .into_iter()
        .map(|bytes| access.moved(access.buffer, element(bytes.start)..element(bytes.end)))
        .collect()
}

/// The scalar type and the width of the vector that `lanes` elements make.
fn cell(ty: ElementType, lanes: usize) -> (ElementType, usize) {
    (ty.scalar(), lanes * ty.size() / ty.scalar().size())
}

/// What makes the statement after it depend on all these tests.
fn guard(tests: &[String]) -> String {
    if tests.is_empty() { String::new() } else { format!("if ({}) ", tests.join(" && ")) }
}

/// The text of one generated kernel.
struct Code<'a> {
    work: &'a Work,
    lead: &'a Launch,
    parameters: Parameters,
    /// The type of the variables in local memory.
    locals: Option<String>,
    body: String,
    /// What follows the stages.
    end: String,
    /// How often each buffer has been passed so far.
    uses: BTreeMap<BufferIndex, usize>,
}

impl Code<'_> {
    /// Describes the work item as the whole launch would, and narrows `launch` to the part.
    fn item(&mut self, part: Option<&Part>, launch: &mut Launch) {
        let Some(part) = part else { return };
        let axis = launch.global.len() - 1;
        let start = self.parameters.add("ulong", ulong(part.range.start));
        let size = self.parameters.add("ulong", ulong(launch.global[axis]));
        if part.padded.is_some() {
            let count = self.parameters.add("ulong", ulong(part.range.len()));
            _ = writeln!(self.body, "    if (it.id[{axis}] - it.offset[{axis}] >= {count}) return;");
        } else {
            // PoCL can abort if one kernel first runs at two sizes at once, so this makes it another.
            _ = writeln!(self.body, "    // A part of {}.", part.range.len());
        }
        _ = writeln!(
            self.body,
            "    it.id[{axis}] += {start};\n    it.size[{axis}] = {size};\n    \
             it.group[{axis}] += {start} / it.local_size[{axis}];\n    it.groups[{axis}] = {size} / it.local_size[{axis}];"
        );
        launch.global[axis] = part.padded.unwrap_or(part.range.len());
    }

    /// Returns the name of a pointer to the buffer's first element, even if the device has only a `window`.
    fn pointer(&mut self, index: usize, buffer: BufferIndex, accesses: &[Access], window: bool) -> String {
        let ty = self.work.buffer(buffer).ty.c_name();
        let at = position(accesses, buffer);
        if !window {
            return self.parameters.pass(&format!("global {ty}*"), Argument::Buffer(at));
        }
        let base = self.parameters.pass(&format!("global {ty}*"), Argument::Window(at));
        let start = self.parameters.pass("ulong", Argument::WindowStart(at));
        let size = self.work.buffer(buffer).ty.size();
        _ = writeln!(
            self.body,
            "    global {ty}* b{index} = (global {ty}*)((size_t){base} - (size_t){start} * {size});"
        );
        format!("b{index}")
    }

    /// Returns the name of a variable for the work item's element, which ends up behind `pointer`.
    fn register(&mut self, index: usize, usage: &Usage, pointer: Option<String>, loads: bool) -> String {
        let access = &usage.first;
        let Some(Division::Cells { inner_extents, .. }) = &usage.division else {
            unreachable!("a register holds a cell")
        };
        let (scalar, width) = cell(self.work.buffer(access.buffer).ty, access.lanes());
        let ty = vector(scalar.c_name(), width);
        _ = writeln!(self.body, "    {ty} r{index} = 0;");
        let Some(pointer) = pointer else { return format!("r{index}") };
        let axes = self.lead.global.len();
        let pointer = format!("((global {ty}*){pointer})");
        // A test keeps a CPU's compiler from vectorising, so only those are made that could fail.
        let end =
            |axis: usize| self.lead.offset.get(axis).unwrap_or(&0).saturating_add(self.lead.global[axis]);
        let mut element = format!("it.id[{}]", axes - 1);
        let mut tests = Vec::new();
        let mut reach = end(axes - 1);
        for axis in (0..axes - 1).rev() {
            let extent = inner_extents[axis];
            let name = self.parameters.number(extent);
            tests.extend((end(axis) > extent).then(|| format!("it.id[{axis}] < {name}")));
            (element, reach) =
                (format!("({element} * {name} + it.id[{axis}])"), reach.saturating_mul(extent));
        }
        let [start, end] = [access.start, access.end].map(|at| at / access.lanes());
        tests.extend((access.start > 0).then(|| format!("{element} >= {}", self.parameters.number(start))));
        tests.extend((reach > end).then(|| format!("{element} < {}", self.parameters.number(end))));
        let guard = guard(&tests);
        if loads {
            _ = writeln!(self.body, "    {guard}r{index} = {pointer}[{element}];");
        }
        _ = writeln!(self.end, "    {guard}{pointer}[{element}] = r{index};");
        format!("r{index}")
    }

    fn call(
        &mut self,
        stage: &Stage,
        function: &str,
        names: &BTreeMap<BufferIndex, String>,
        usages: &BTreeMap<BufferIndex, Usage>,
        accesses: &[Access],
    ) {
        let Callee { unit, kernel, program, .. } = &*stage.callee;
        let mut arguments = vec!["&it".to_owned()];
        let mut before = String::new();
        if kernel.has_locals() {
            self.locals = Some(format!("{function}_locals"));
            arguments.push("locals".into());
        }
        for (at, argument) in stage.launch.arguments.iter().enumerate() {
            let declared = || copy::type_of(unit, &prefix(*program), &kernel.parameters[at]);
            arguments.push(match argument {
                Argument::Buffer(access) => {
                    let buffer = stage.accesses[*access as usize].buffer;
                    match names.get(&buffer) {
                        Some(name) => self.buffer(name, &usages[&buffer], &mut before),
                        None => {
                            self.parameters.pass(&declared(), Argument::Buffer(position(accesses, buffer)))
                        }
                    }
                }
                Argument::Scalar(Scalar { ty: Some(ty), lanes })
                    if kernel.parameters[at].element == Some((*ty, lanes.len())) =>
                {
                    self.parameters.pass(&vector(ty.c_name(), lanes.len()), argument.clone())
                }
                Argument::Null => {
                    format!("(global void*){}", self.parameters.add("global char*", Argument::Null))
                }
                Argument::Local(_) => {
                    format!("(local void*){}", self.parameters.add("local long16*", argument.clone()))
                }
                _ => self.parameters.pass(&declared(), argument.clone()),
            });
        }
        let shorter = (stage.launch.global.iter().zip(&self.lead.global).enumerate())
            .filter(|(_, (own, all))| own < all);
        let tests: Vec<_> = shorter
            .map(|(axis, (&own, _))| {
                format!("it.id[{axis}] - it.offset[{axis}] < {}", self.parameters.number(own))
            })
            .collect();
        let guard = guard(&tests);
        let mut call = format!("{function}({});", arguments.join(", "));
        if let Some(items) = stage.flat_items {
            call = self.unfolded(&call, &stage.launch, items);
        }
        _ = writeln!(self.body, "{before}    {guard}{call}");
    }

    /// A statement that makes `call` as if the work item were one of `items` along a single axis.
    fn unfolded(&mut self, call: &str, folded: &Launch, items: usize) -> String {
        let [width, height] = [0, 1].map(|axis| self.parameters.number(folded.global[axis]));
        let row = if folded.global.len() == 3 { format!("(z * {height} + y)") } else { "y".into() };
        let spare =
            (items < folded.work_items()).then(|| format!("it.id[0] < {}", self.parameters.number(items)));
        let guard = guard(spare.as_slice());
        format!(
            "{{\n        size_t x = it.id[0], y = it.id[1], z = it.id[2];\n        \
             it.id[0] = {row} * {width} + x; it.id[1] = 0; it.id[2] = 0;\n        {guard}{call}\n        \
             it.id[0] = x; it.id[1] = y; it.id[2] = z;\n    }}"
        )
    }

    /// The argument for a buffer. A compiler that sees a float pass from one stage or pointer to another may skip
    /// its rounding, so the value or its address is mixed with a zero that only the launch knows.
    fn buffer(&mut self, name: &str, usage: &Usage, before: &mut String) -> String {
        let element = self.work.buffer(usage.first.buffer).ty;
        let (ty, width) = cell(element, usage.lanes);
        let may_hold_floats = ty.is_float() || !element.is_number();
        let earlier = *self.uses.entry(usage.first.buffer).and_modify(|uses| *uses += 1).or_insert(0);
        let zero = (may_hold_floats && usage.written && earlier > 0).then(|| self.parameters.number(0));
        let bits = if ty == ElementType::F64 { "ulong" } else { "uint" };
        match (usage.fits_register, zero) {
            (true, Some(zero)) => {
                let [own, all] = [ty.c_name(), bits].map(|scalar| vector(scalar, width));
                _ = writeln!(before, "    {name} = as_{own}(as_{all}({name}) | ({bits}){zero});");
                format!("&{name}")
            }
            (true, None) => format!("&{name}"),
            (false, Some(zero)) => format!("(global void*)({name} + {earlier} * {zero})"),
            (false, None) => format!("(global void*){name}"),
        }
    }
}

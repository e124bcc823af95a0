//! Generates the kernel that runs some of the user's kernels in turn for each work item, over the whole
//! launch or a part of it. Fusion and splitting both end here.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::rc::Rc;

use smallvec::{SmallVec, smallvec};

use super::callee::{Callee, Callees, prefix};
use super::generated::{Generated, Parameters, ulong};
use super::limits::{Geometry, Limit, Measure, Provenance};
use super::refit::Forms;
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

    pub fn geometry(&self) -> Geometry {
        let by_item = |(access, division): (&Access, &Option<Division>)| {
            Some((*access, division.clone().filter(Division::is_by_item)?))
        };
        Geometry {
            global: self.launch.global[..].into(),
            offset: self.launch.offset[..].into(),
            flat_items: self.flat_items,
            divided: self.accesses.iter().zip(&self.divisions).filter_map(by_item).collect(),
        }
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

/// Which of its limits a kernel tests.
#[derive(Clone, Copy, PartialEq)]
enum Tests {
    /// Those that could fail at these sizes. A test keeps a CPU's compiler from vectorising.
    Needed,
    /// With these two, each number that may follow a size has a parameter to itself.
    None,
    All,
}

struct Written {
    launch: Launch,
    accesses: Vec<Access>,
    provenances: Vec<(usize, Provenance)>,
    /// Whether any work item is beyond a limit.
    can_fail: bool,
}

/// How the stages use one buffer.
struct Usage {
    first: Access,
    /// That of the first access.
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
    /// One launch by itself.
    pub fn of_launch(
        callees: &mut Callees,
        work: &Work,
        id: WorkId,
        launch: &Launch,
    ) -> Result<Self, Reason> {
        Ok(Self { stages: vec![Stage::new(callees, work, id, launch)?], lead: 0, dead: Vec::new() })
    }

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

    /// As [`node`](Self::node) for every work item, with a kernel that [serves any size](super::refit).
    pub fn node_for_any_size(&self, work: &Work, generated: &mut Generated) -> (WorkOp, Vec<Access>, Forms) {
        let exact = self.generate(work, None, false, Tests::None, generated).launch.kernel;
        let Written { mut launch, accesses, provenances, can_fail } =
            self.generate(work, None, false, Tests::All, generated);
        generated.pair(&exact, &launch.kernel);
        let forms = Forms { exact, checked: launch.kernel.clone(), provenances };
        if !can_fail {
            launch.kernel.clone_from(&forms.exact);
        }
        (WorkOp::Kernel(Box::new(launch)), accesses, forms)
    }

    /// As [`node`](Self::node). `alone` says that no other kernel will run in the launch.
    pub fn write(
        &self,
        work: &Work,
        part: Option<&Part>,
        alone: bool,
        generated: &mut Generated,
    ) -> (Launch, Vec<Access>) {
        let Written { launch, accesses, .. } = self.generate(work, part, alone, Tests::Needed, generated);
        (launch, accesses)
    }

    fn generate(
        &self,
        work: &Work,
        part: Option<&Part>,
        alone: bool,
        tests: Tests,
        generated: &mut Generated,
    ) -> Written {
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
            wide: self,
            geometries: self.stages.iter().map(Stage::geometry).collect(),
            tests,
            provenances: Vec::new(),
            can_fail: false,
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
        for (index, stage) in self.stages.iter().enumerate() {
            let registers =
                stage.buffers().filter(|&(_, index)| usages[&stage.accesses[index].buffer].fits_register);
            let variant =
                Variant { registers: registers.map(|each| each.0).collect(), alone, ..Variant::default() };
            let function = generated.function(&stage.callee, variant);
            code.call(index, &function, &names, &usages, &accesses);
        }

        let Code { parameters, locals, body, end, provenances, can_fail, .. } = code;
        let kind = if self.stages.len() > 1 { "fused" } else { "part" };
        launch.kernel =
            generated.item_kernel(kind, &launch.local, &parameters, locals, body + &end, part.is_none());
        launch.arguments = parameters.arguments;
        Written { launch, accesses, provenances, can_fail }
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
    wide: &'a Wide,
    geometries: Vec<Geometry>,
    tests: Tests,
    provenances: Vec<(usize, Provenance)>,
    can_fail: bool,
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
        let pointer = self.parameters.window(ty, at, self.work.buffer(buffer).ty.size());
        _ = writeln!(self.body, "    global {ty}* b{index} = {pointer};");
        format!("b{index}")
    }

    /// Returns the name of a variable for the work item's element, which ends up behind `pointer`.
    fn register(&mut self, index: usize, usage: &Usage, pointer: Option<String>, loads: bool) -> String {
        let access = &usage.first;
        let (scalar, width) = cell(self.work.buffer(access.buffer).ty, access.lanes());
        let ty = vector(scalar.c_name(), width);
        _ = writeln!(self.body, "    {ty} r{index} = 0;");
        let Some(pointer) = pointer else { return format!("r{index}") };
        let axes = self.lead.global.len();
        let pointer = format!("((global {ty}*){pointer})");
        let mut element = format!("it.id[{}]", axes - 1);
        let mut tests = Vec::new();
        for axis in (0..axes - 1).rev() {
            let limit = Limit::Extent { access: *access, axis };
            let can_fail = self.measure(limit).can_fail;
            let name = self.number(limit);
            tests.extend(self.makes_test(can_fail).then(|| format!("it.id[{axis}] < {name}")));
            element = format!("({element} * {name} + it.id[{axis}])");
        }
        tests.extend(self.test(&format!("{element} >="), Limit::Start(*access)));
        tests.extend(self.test(&format!("{element} <"), Limit::End(*access)));
        let guard = guard(&tests);
        if loads {
            _ = writeln!(self.body, "    {guard}r{index} = {pointer}[{element}];");
        }
        _ = writeln!(self.end, "    {guard}{pointer}[{element}] = r{index};");
        format!("r{index}")
    }

    fn measure(&mut self, limit: Limit) -> Measure {
        let measure = limit.measure(&self.geometries, self.wide.lead);
        self.can_fail |= measure.can_fail;
        measure
    }

    fn makes_test(&self, can_fail: bool) -> bool {
        self.tests == Tests::All || self.tests == Tests::Needed && can_fail
    }

    /// Completes a `comparison` with a limit, if the kernel makes that test.
    fn test(&mut self, comparison: &str, limit: Limit) -> Option<String> {
        let can_fail = self.measure(limit).can_fail;
        if self.tests == Tests::Needed && !can_fail {
            return None;
        }
        let name = self.number(limit);
        self.makes_test(can_fail).then(|| format!("{comparison} {name}"))
    }

    /// The name of the parameter that holds a limit.
    fn number(&mut self, limit: Limit) -> String {
        let value = self.measure(limit).value;
        self.follow("ulong", ulong(value), Provenance::Limit(limit))
    }

    /// The name of the parameter for an argument that may follow the graph's sizes.
    fn follow(&mut self, ty: &str, argument: Argument, provenance: Provenance) -> String {
        if self.tests == Tests::Needed {
            return self.parameters.pass(ty, argument);
        }
        self.provenances.push((self.parameters.arguments.len(), provenance));
        self.parameters.add(ty, argument)
    }

    fn call(
        &mut self,
        index: usize,
        function: &str,
        names: &BTreeMap<BufferIndex, String>,
        usages: &BTreeMap<BufferIndex, Usage>,
        accesses: &[Access],
    ) {
        let stage = &self.wide.stages[index];
        let Callee { unit, kernel, program, .. } = &*stage.callee;
        let mut arguments = vec!["&it".to_owned()];
        let mut before = String::new();
        if kernel.has_locals() {
            self.locals = Some(format!("{function}_locals"));
            arguments.push("locals".into());
        }
        for (at, argument) in stage.launch.arguments.iter().enumerate() {
            let declared = || copy::type_of(unit, &prefix(*program), &kernel.parameters[at]);
            let provenance = Provenance::Stage { stage: index, argument: at };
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
                    self.follow(&vector(ty.c_name(), lanes.len()), argument.clone(), provenance)
                }
                Argument::Null => {
                    format!("(global void*){}", self.parameters.add("global char*", Argument::Null))
                }
                Argument::Local(_) => {
                    self.provenances.push((self.parameters.arguments.len(), provenance));
                    format!("(local void*){}", self.parameters.add("local long16*", argument.clone()))
                }
                _ => self.follow(&declared(), argument.clone(), provenance),
            });
        }
        let axes = if index == self.wide.lead { 0 } else { stage.launch.global.len() };
        let test = |axis| {
            self.test(&format!("it.id[{axis}] - it.offset[{axis}] <"), Limit::Items { stage: index, axis })
        };
        let tests: Vec<_> = (0..axes).filter_map(test).collect();
        let guard = guard(&tests);
        let mut call = format!("{function}({});", arguments.join(", "));
        if stage.flat_items.is_some() {
            call = self.unfolded(&call, index);
        }
        _ = writeln!(self.body, "{before}    {guard}{call}");
    }

    /// A statement that makes `call` as if the work item were one of `items` along a single axis.
    fn unfolded(&mut self, call: &str, stage: usize) -> String {
        let folded = &self.wide.stages[stage].launch;
        let [width, height] = [0, 1].map(|axis| self.number(Limit::Items { stage, axis }));
        let row = if folded.global.len() == 3 { format!("(z * {height} + y)") } else { "y".into() };
        let spare = self.test("it.id[0] <", Limit::FlatItems { stage });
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

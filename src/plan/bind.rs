//! Matches each kernel's arguments to its parameters.
//!
//! Afterwards no access is `Inferred`, an `Overwrite` covers only what is really replaced, and each
//! scalar of a kernel that a driver has described has a type. Node and buffer ids do not change.

use smallvec::SmallVec;

use crate::graph::{
    Access, Argument, BufferDecl, ComputedAxis, Declarations, Graph, GraphError, Grid, Launch, Mistake, Mode,
    NodeId, Op, Pattern, Scalar, Scope, Subject, Term,
};
use crate::plan::infer::{Call, Inference, Programs};
use crate::plan::machine::builds::{Builds, ProgramBuilds};
use crate::plan::note::Note;
use crate::plan::records::RecordChecks;
use crate::types::{Definition, ElementType, Number, Parameter, ParameterKind, Signature, did_you_mean};

pub(super) struct Bound {
    pub graph: Graph,
    /// For the first launch of each kernel, what became of its bare buffers.
    pub notes: Vec<Note>,
}

pub(super) fn bind(graph: &Graph, builds: &Builds, refuses_faults: bool) -> Result<Bound, GraphError> {
    let mut bound = graph.clone();
    let declared = graph.declared();
    let programs = Programs::new(declared, builds);
    let mut inference = Inference::new(declared, &programs, refuses_faults);
    let mut records = RecordChecks::new(&programs);
    let builds = builds.for_graph(declared);
    for id in declared.node_ids().filter(|_| !declared.programs.is_empty()) {
        let Some(launch) = declared.node(id).launch() else { continue };
        let data = bound.edit();
        let span = data.node(id).accesses.range();
        let Op::Kernel(copy) = &mut data.nodes[id.index()].op else { continue };
        let accesses = &mut data.accesses[span];
        let matched = signature(launch, &builds).and_then(|signature| {
            let Some(signature) = signature else { return Ok(()) };
            records.check(declared, id, launch, signature)?;
            kernel(declared, signature, copy, accesses)
        });
        matched.map_err(|mistake| graph.error(Subject::Node(id), mistake))?;
        let call = Call { data: declared, launch: copy, declared: declared.accesses(id), accesses };
        inference.refine(id, call).map_err(|mistake| graph.error(Subject::Node(id), mistake))?;
        for access in accesses.iter_mut() {
            *access = settled(declared, launch, *access);
        }
    }
    let notes = if declared.programs.is_empty() { Vec::new() } else { inference.finish(bound.edit()) };
    check_values(&bound, &declared.param_values())?;
    Ok(Bound { graph: bound, notes })
}

/// Checks that, with these values of the params, every expression that does not change during a run
/// gives a value that fits.
pub(crate) fn check_values(bound: &Graph, values: &[Number]) -> Result<(), GraphError> {
    let data = bound.declared();
    for id in data.node_ids().take_while(|_| !data.is_known_plain()) {
        let checked = check_scalars(data, id, values, |term| !data.varies_in_run(term));
        checked.map_err(|mistake| bound.error(Subject::Node(id), mistake))?;
    }
    Ok(())
}

/// Checks all the numbers of a node that is about to run.
pub(crate) fn check_computed(data: &Declarations, id: NodeId, values: &[Number]) -> Result<(), Mistake> {
    let node = data.node(id);
    if let Some(launch) = node.launch().filter(|launch| !launch.computed.is_empty()) {
        let mut global = SmallVec::<[usize; 3]>::from_slice(&launch.global);
        ComputedAxis::fill_in(&launch.computed, &mut global, &launch.local, values)?;
    }
    for range in &node.options().ranges {
        let buffer = data.accesses(id)[range.access].buffer;
        range.within(data.buffer(buffer).len, || data.buffer_name(buffer).into(), values)?;
    }
    check_scalars(data, id, values, |_| true)
}

/// Checks that those of a node's scalars and counts that are known give values that fit.
fn check_scalars(
    data: &Declarations,
    id: NodeId,
    values: &[Number],
    is_known: impl Fn(&Term) -> bool,
) -> Result<(), Mistake> {
    let fits = |scalar: &Scalar| match scalar.ty {
        _ if !scalar.lanes.iter().all(&is_known) => Ok(()),
        Some(_) => scalar.encode(values).map(drop),
        None => scalar.lanes.iter().try_for_each(|lane| lane.evaluate(values).map(drop)),
    };
    match &data.node(id).op {
        Op::Kernel(launch) => {
            (1..).zip(&launch.arguments).try_for_each(|(position, argument)| match argument {
                Argument::Scalar(scalar) => fits(scalar)
                    .map_err(|mistake| Mistake::Invalid(format!("argument {position}: {mistake}"))),
                _ => Ok(()),
            })
        }
        Op::Fill(value) => {
            fits(&Scalar::single(Some(data.buffer(data.accesses(id)[0].buffer).ty), (**value).clone()))
        }
        Op::Begin(scope) => match &**scope {
            Scope::Repeat { rounds, .. } | Scope::While { rounds, .. } if is_known(rounds) => {
                rounds.count(values).map(drop)
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

pub(crate) fn signature<'b>(
    launch: &Launch,
    builds: &ProgramBuilds<'b>,
) -> Result<Option<&'b Signature>, Mistake> {
    match (builds.signature(launch), builds.successes(launch.program).next()) {
        (None, Some(kernels)) => {
            let hint = did_you_mean(&launch.kernel, kernels.iter().map(|kernel| &kernel.name));
            Err(Mistake::Unknown { what: "kernel in its program", name: launch.kernel.clone(), hint })
        }
        (found, _) => Ok(found),
    }
}

pub(crate) fn kernel(
    data: &Declarations,
    signature: &Signature,
    launch: &mut Launch,
    accesses: &mut [Access],
) -> Result<(), Mistake> {
    let parameters = &signature.parameters;
    if parameters.len() != launch.arguments.len() {
        return Err(Mistake::ArgumentCount {
            kernel: launch.kernel.clone(),
            parameters: parameters.iter().map(|parameter| &*parameter.name).collect::<Vec<_>>().join(", "),
            wanted: parameters.len(),
            given: launch.arguments.len(),
        });
    }
    for (index, (parameter, argument)) in parameters.iter().zip(&mut launch.arguments).enumerate() {
        if !accept(data, parameter, argument, launch.casts.contains(&index), accesses) {
            return Err(Mistake::Argument {
                position: index + 1,
                parameter: parameter.name.clone(),
                wanted: wanted(parameter),
                given: given(data, argument, accesses),
            });
        }
    }
    check_images(data, signature, launch, accesses)?;
    check_vectors(data, signature, launch, accesses)?;
    if let Some(required) = signature.required_work_group_size {
        let axes = launch.global.len();
        let divides = (0..3).all(|axis| launch.global.get(axis).unwrap_or(&1).is_multiple_of(required[axis]));
        if !divides || !(launch.local.is_empty() || launch.local == required[..axes]) {
            let (global, local) = (&launch.global, &launch.local);
            return Err(Mistake::Invalid(format!(
                "the kernel requires work-groups of {required:?}, but `global` is {global:?} and `local` {local:?}"
            )));
        }
        launch.local = required[..axes].to_vec();
    }
    Ok(())
}

/// Whether the parameter takes the argument. If so, completes the argument and its access.
fn accept(
    data: &Declarations,
    parameter: &Parameter,
    argument: &mut Argument,
    is_cast: bool,
    accesses: &mut [Access],
) -> bool {
    let element = parameter.element();
    let has_size = |bytes: usize| parameter.value_bytes().is_none_or(|wanted| bytes == wanted);
    match (parameter.kind, argument) {
        (
            kind @ (ParameterKind::Global | ParameterKind::Constant | ParameterKind::Image),
            Argument::Buffer(index),
        ) => {
            let access = &mut accesses[*index as usize];
            let buffer = data.buffer(access.buffer);
            let fits = match (kind, buffer.image()) {
                (ParameterKind::Image, Some((_, size))) => {
                    parameter.takes_image(if size.depth.is_some() { 3 } else { 2 })
                        && (parameter.read_only || access.mode.writes())
                }
                (ParameterKind::Image, None) | (_, Some(_)) => false,
                _ => is_cast || parameter.takes(buffer.ty),
            };
            let lanes = match element {
                Some((ty, width)) => buffer.ty.count_in(ty, width),
                None => (!is_cast).then_some(1),
            };
            *access = lanes.map_or_else(|| without_pattern(*access), |lanes| access.with_width(lanes));
            if fits && access.mode == Mode::Inferred {
                access.mode = if parameter.read_only { Mode::Read } else { Mode::ReadWrite };
            }
            fits && !(parameter.read_only && matches!(access.mode, Mode::Overwrite | Mode::Reduce(_)))
        }
        (ParameterKind::Value, Argument::Scalar(scalar)) => match element {
            Some((ty, width)) => width == scalar.lanes.len() && parameter.takes(*scalar.ty.get_or_insert(ty)),
            None => scalar.ty.is_some_and(|ty| has_size(ty.size() * scalar.lanes.len().next_power_of_two())),
        },
        (ParameterKind::Value, Argument::Bytes(bytes)) => has_size(bytes.len()),
        (ParameterKind::Global | ParameterKind::Constant, Argument::Null) => true,
        (ParameterKind::Local, Argument::Local(_)) | (ParameterKind::Sampler, Argument::Sampler(_)) => true,
        _ => false,
    }
}

/// Drops a pattern that counts in values which are no whole number of elements. An `Overwrite` with a
/// pattern has promised to replace only what is launched.
fn without_pattern(access: Access) -> Access {
    let is_partial = access.mode == Mode::Overwrite && access.pattern().is_some();
    access.with_pattern(None).with_mode(if is_partial { Mode::Write } else { access.mode })
}

/// Each parameter that takes a buffer or an image, with its access.
fn operands<'a>(
    signature: &'a Signature,
    launch: &'a Launch,
    accesses: &'a [Access],
) -> impl Iterator<Item = (&'a Parameter, &'a Access)> + Clone {
    signature.parameters.iter().zip(&launch.arguments).filter_map(|(parameter, argument)| match argument {
        Argument::Buffer(index) => Some((parameter, &accesses[*index as usize])),
        _ => None,
    })
}

/// Refuses an image that is both read and written. Reads go through a cache that writes do not update.
fn check_images(
    data: &Declarations,
    signature: &Signature,
    launch: &Launch,
    accesses: &[Access],
) -> Result<(), Mistake> {
    let images =
        operands(signature, launch, accesses).filter(|(parameter, _)| parameter.kind == ParameterKind::Image);
    for (reader, read) in images.clone().filter(|(parameter, _)| parameter.read_only) {
        let written =
            images.clone().find(|(parameter, access)| !parameter.read_only && access.buffer == read.buffer);
        if let Some((writer, _)) = written {
            return Err(Mistake::Invalid(format!(
                "the image `{}` is read as `{}` and written as `{}`, which OpenCL leaves undefined; \
                 write to another image",
                data.buffer_name(read.buffer),
                reader.name,
                writer.name
            )));
        }
    }
    Ok(())
}

/// Whether a buffer of the right type may be refused for its shape.
pub(crate) fn depends_on_shapes(signature: &Signature) -> bool {
    signature.parameters.iter().any(points_to_vec3)
}

fn points_to_vec3(parameter: &Parameter) -> bool {
    let is_buffer = matches!(parameter.kind, ParameterKind::Global | ParameterKind::Constant);
    is_buffer && matches!(parameter.element(), Some((_, 3)))
}

/// Refuses packed triples for a pointer to vectors of three, each of which takes the room of four.
fn check_vectors(
    data: &Declarations,
    signature: &Signature,
    launch: &Launch,
    accesses: &[Access],
) -> Result<(), Mistake> {
    let vectors = operands(signature, launch, accesses).filter(|(parameter, _)| points_to_vec3(parameter));
    for (parameter, access) in vectors.filter(|(_, access)| access.lanes() == 4) {
        // A kernel that is given a number may use it to stop three quarters of the way.
        let has_no_bound = signature.parameters.iter().all(|other| other.kind != ParameterKind::Value);
        // One that only reads may be using a table, whose length has nothing to do with the launch.
        let follows_items = access.pattern().map_or(access.mode.writes(), |it| it == Pattern::Element);
        let has_three_for_each_item = follows_items
            && !access.range().is_empty()
            && access.range().len() == launch.work_items().saturating_mul(3);
        let buffer = data.buffer(access.buffer);
        if holds_triples(buffer, access) || has_three_for_each_item && has_no_bound {
            return Err(Mistake::Invalid(format!(
                "`{}` points to `{}`s, which take 4 elements each, but `{}` {:?} holds them in threes; \
                 give it a last axis of 4, or take a pointer to scalars and use `vload3` and `vstore3`",
                parameter.name,
                parameter.type_name,
                data.buffer_name(access.buffer),
                buffer.shape()
            )));
        }
    }
    Ok(())
}

/// Whether the shape or the length shows that the elements come in threes and not in fours.
fn holds_triples(buffer: &BufferDecl, access: &Access) -> bool {
    let len = access.range().len();
    let has_rows_of_three = len > 0 && matches!(buffer.shape(), [_, .., 3]);
    has_rows_of_three || len.is_multiple_of(3) && !len.is_multiple_of(4)
}

fn wanted(parameter: &Parameter) -> String {
    let name = &parameter.type_name;
    let types: Vec<_> =
        ElementType::ALL.iter().filter(|ty| parameter.takes(**ty)).map(|ty| ty.name()).collect();
    let takes_any = types.len() == ElementType::ALL.len();
    let ours = match parameter.value_bytes() {
        _ if !takes_any => format!(" of {}", types.join(" or ")),
        Some(bytes) => format!(" of structs of {bytes} bytes"),
        None => String::new(),
    };
    match (parameter.kind, parameter.read_only) {
        (ParameterKind::Global | ParameterKind::Constant, true) => {
            format!("a buffer{ours} to read (`const {name}*`)")
        }
        (ParameterKind::Global | ParameterKind::Constant, false) => format!("a buffer{ours} (`{name}*`)"),
        (ParameterKind::Image, true) => format!("an image to read (`{name}`)"),
        (ParameterKind::Image, false) => format!("an image to write (`{name}`)"),
        (ParameterKind::Local, _) => "local memory".into(),
        (ParameterKind::Sampler, _) => "a sampler".into(),
        (ParameterKind::Value, _) => match parameter.definition {
            Some(Definition::Struct { bytes }) => {
                format!("a `{name}` value, which has {bytes} bytes with its padding")
            }
            _ => format!("a `{name}` value"),
        },
    }
}

fn given(data: &Declarations, argument: &Argument, accesses: &[Access]) -> String {
    match argument {
        Argument::Buffer(index) | Argument::Window(index) | Argument::WindowStart(index) => {
            let access = &accesses[*index as usize];
            let (name, buffer) = (data.buffer_name(access.buffer), data.buffer(access.buffer));
            let mode =
                if access.mode == Mode::Inferred { String::new() } else { format!(", to {}", access.mode) };
            match buffer.image() {
                Some((_, size)) => {
                    format!("the {}-D image `{name}`{mode}", 2 + u8::from(size.depth.is_some()))
                }
                None => format!("the buffer `{name}` of {}{mode}", buffer.ty),
            }
        }
        Argument::Scalar(scalar) => {
            let ty = scalar.ty.map_or_else(String::new, |ty| format!(" of type {ty}"));
            match scalar.lanes.len() {
                1 => format!("a scalar{ty}"),
                lanes => format!("a vector of {lanes}{ty}"),
            }
        }
        Argument::Bytes(bytes) => format!("a struct of {} bytes", bytes.len()),
        Argument::Null => "a null pointer".into(),
        Argument::Local(_) => "local memory".into(),
        Argument::Sampler(_) => "a sampler".into(),
    }
}

/// A kernel's access with the mode that orders it and moves its data.
#[inline]
pub(crate) fn settled(data: &Declarations, launch: &Launch, access: Access) -> Access {
    match access.mode {
        Mode::Inferred => access.with_mode(Mode::ReadWrite),
        Mode::Overwrite => replaced(data, launch, access),
        _ => access,
    }
}

/// With a pattern, an `Overwrite` replaces only the elements launched. Unless those are all of its
/// range, the rest must be in place.
fn replaced(data: &Declarations, launch: &Launch, access: Access) -> Access {
    let buffer = data.buffer(access.buffer);
    let start = |axis: usize| launch.offset.get(axis).copied().unwrap_or(0);
    let all = match access.pattern() {
        None => true,
        Some(Pattern::Element) if launch.global.len() == 1 => {
            let [first, end] =
                [start(0), start(0) + launch.global[0]].map(|at| at.saturating_mul(access.lanes()));
            first <= access.start && access.end <= end
        }
        Some(Pattern::Element) => {
            let launched = |axis: usize| launch.global.get(axis).copied().unwrap_or(1);
            let grid = Grid::new(buffer, launch, &access);
            let shape = grid.as_ref().map_or(buffer.shape(), |grid| &grid.shape);
            launch.offset.iter().all(|&offset| offset == 0)
                && shape.iter().rev().enumerate().all(|(axis, &extent)| extent <= launched(axis))
        }
        Some(Pattern::Halo(_)) => false,
    };
    if all { access } else { access.with_mode(Mode::Write) }
}

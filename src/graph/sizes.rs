//! Gives a graph's shape names their values.
//!
//! Invariant: the result has only numbers, and takes the same handles. A graph that was declared in code
//! follows its rules, and one from a file is lowered again.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::term::{Symbol, size};
use super::{
    Argument, Axis, BufferDecl, BufferIndex, Contents, Declarations, Graph, GraphError, Mistake, Node, Op,
    ParamKind, Place, ShapeName, ShapeNames, SizeRule, Subject, Term, shape_of_len,
};
use crate::types::Number;

/// A graph for any values of its shape names.
#[derive(Clone)]
pub(crate) struct Resizable {
    pub graph: Graph,
    pub names: Arc<ShapeNames>,
}

impl Graph {
    /// Its shape names, each with its starting value unless only an input can give it one.
    pub fn sizes(&self) -> Vec<(String, Option<usize>)> {
        let names = Resizable::of(self).map(|it| it.names.names.clone()).unwrap_or_default();
        names.into_iter().filter_map(|it| Some((it.name?, it.start))).collect()
    }

    /// The same graph with a number for each shape name: its starting value, or a stand-in. It is valid.
    pub(crate) fn at_start(&self) -> Result<Graph, GraphError> {
        match Resizable::of(self).filter(|_| self.declared().has_shape_names()) {
            Some(resizable) => resizable.names.try_starts(|values| resizable.at(&values)),
            None => self.validate_numbers().map(|()| self.clone()),
        }
    }
}

impl Declarations {
    /// Whether its numbers are only stand-ins, until its rules are applied.
    pub fn has_shape_names(&self) -> bool {
        // A subgraph's names may all have been replaced by numbers, which leaves rules and extents.
        self.params.iter().any(|param| param.kind == ParamKind::Size)
            || !self.size_rules.is_empty()
            || self.programs.iter().any(|program| !program.defines.is_empty())
            || !self.subgraphs.is_empty() && self.buffers.iter().any(|buffer| !buffer.extents().is_empty())
    }

    fn shape_names(&self) -> ShapeNames {
        let params: Vec<_> = (0..).zip(&self.params).filter(|(_, it)| it.kind == ParamKind::Size).collect();
        let mut names: Vec<_> = params.iter().map(|(_, param)| ShapeName::new(&param.name, None)).collect();
        let mut shapes = Vec::new();
        for (id, buffer) in self.buffer_ids().zip(&self.buffers).filter(|(_, it)| !it.extents().is_empty()) {
            let axis = |term: &Term| match term {
                _ if term.is_constant() => size(term, &[]).map_or(Axis::Derived, Axis::Fixed),
                Term::Param { index, .. } => {
                    params.iter().position(|(at, _)| at == index).map_or(Axis::Derived, Axis::Name)
                }
                _ => Axis::Derived,
            };
            let axes: Vec<_> = buffer.extents().iter().map(axis).collect();
            if let Contents::Data(data) = buffer.contents() {
                let shape = shape_of_len(&axes, data.len() / buffer.ty.size()).unwrap_or_default();
                for (axis, extent) in axes.iter().zip(shape) {
                    if let Axis::Name(name) = *axis {
                        names[name].start.get_or_insert(extent);
                    }
                }
            }
            shapes.push((id, axes));
        }
        ShapeNames { names, shapes, factors: self.factors() }
    }

    /// The whole numbers in its work-group sizes and in the expressions of its shape names.
    fn factors(&self) -> BTreeSet<usize> {
        let extents = self.buffers.iter().flat_map(BufferDecl::extents);
        let terms = extents.chain(self.size_rules.iter().map(|rule| &rule.term));
        let in_terms = terms.flat_map(Term::symbols).filter_map(|symbol| match symbol {
            Symbol::Number(Number::Int(value)) => usize::try_from(value).ok(),
            _ => None,
        });
        let launches = self.nodes.iter().filter_map(Node::launch);
        in_terms.chain(launches.flat_map(|launch| launch.local.iter().copied())).collect()
    }
}

impl Resizable {
    /// `None` if the graph has no shape names.
    pub fn of(graph: &Graph) -> Option<Self> {
        let data = graph.declared();
        let names = match &data.file {
            Some(file) => file.names.clone(),
            None => data.has_shape_names().then(|| Arc::new(data.shape_names()))?,
        };
        Some(Self { graph: graph.clone(), names })
    }

    /// The valid graph for these values of the names. A buffer whose data no longer fits is an input.
    pub fn at(&self, values: &[usize]) -> Result<Graph, GraphError> {
        let declared = self.graph.declared();
        if let Some((subject, mistake)) = &declared.mistake {
            return Err(self.graph.error(*subject, mistake.clone()));
        }
        let resized = match &declared.file {
            Some(file) => {
                let refuse = |why| self.graph.error(Subject::Graph, Mistake::Invalid(why));
                (file.lower)(values).map_err(refuse).map(|mut graph| {
                    graph.edit().name.clone_from(&declared.name);
                    graph
                })
            }
            None => self.apply_rules(values),
        };
        let explain =
            |error: GraphError| if values.is_empty() { error } else { error.about(&self.describe(values)) };
        resized.map(|graph| self.keep_fixed_shapes(graph)).map_err(explain)
    }

    /// Marks the buffers of one of its graphs that every size shares. A run may overwrite one at this size, and
    /// read at another what is left.
    pub fn keep_fixed_shapes(&self, mut graph: Graph) -> Graph {
        let is_fixed = |&id: &BufferIndex| !self.names.names.is_empty() && self.names.axes(id).is_none();
        for id in graph.declared().buffer_ids().filter(is_fixed).collect::<Vec<_>>() {
            graph.edit().buffer_mut(id).role.outlasts_size = true;
        }
        graph
    }

    /// As in ``"where `h` is 3 and `w` is 4"``.
    pub fn describe(&self, values: &[usize]) -> String {
        let each =
            self.names.names.iter().zip(values).map(|(name, value)| format!("{} is {value}", name.label));
        format!("where {}", each.collect::<Vec<_>>().join(" and "))
    }

    fn apply_rules(&self, values: &[usize]) -> Result<Graph, GraphError> {
        let declared = self.graph.declared();
        let mut data = declared.clone();
        let sizes = data.catalog.params.iter_mut().filter(|param| param.kind == ParamKind::Size);
        for (param, &value) in sizes.zip(values) {
            param.value = value.into();
            param.kind = ParamKind::Fixed;
        }
        let numbers = data.param_values();
        let has_start =
            |axis: &Axis| !matches!(*axis, Axis::Name(at) if self.names.names[at].start.is_none());
        for (id, axes) in &self.names.shapes {
            let refuse = |mistake| self.graph.error(declared.subject(*id), mistake);
            let buffer = data.buffer_mut(*id);
            reshape(buffer, &numbers).map_err(refuse)?;
            if matches!(buffer.contents(), Contents::Data(bytes) if bytes.len() != buffer.bytes()) {
                if !axes.iter().all(has_start) {
                    let why = "the length of its data must tell its shape, so only one axis can be a name";
                    return Err(refuse(Mistake::Invalid(why.into())));
                }
                buffer.await_contents();
            }
        }
        for rule in std::mem::take(&mut data.size_rules) {
            apply(&mut data, &rule, &numbers).map_err(|it| self.graph.error(Subject::Node(rule.node), it))?;
        }
        for program in &mut data.catalog.programs {
            for (name, term) in std::mem::take(&mut program.defines) {
                let value = term.evaluate(&numbers).map_err(|it| self.graph.error(Subject::Graph, it))?;
                program.source = program.source.clone().define(&name, value);
            }
        }
        let is_size = |index: u32| declared.params[index as usize].kind == ParamKind::Size;
        for term in data.nodes.iter_mut().flat_map(|node| node.terms_mut()) {
            if !term.any_param(&mut |_, index| is_size(index)) {
                continue;
            }
            term.substitute(&|index| match is_size(index) {
                true => Term::Number(numbers[index as usize]),
                false => declared.param_term(index),
            });
            if let Some(Ok(number)) = term.is_constant().then(|| term.evaluate(&[])) {
                *term = Term::Number(number);
            }
        }
        let graph = Graph::from_declarations(data);
        graph.validate_numbers().map(|()| graph)
    }
}

fn reshape(buffer: &mut BufferDecl, numbers: &[Number]) -> Result<(), Mistake> {
    let extents = std::mem::take(&mut buffer.details_mut().extents);
    let shape = extents.iter().map(|term| size(term, numbers)).collect::<Result<Vec<_>, _>>()?;
    if !BufferDecl::is_addressable(buffer.ty, &shape) {
        return Err(Mistake::TooLarge(shape));
    }
    buffer.len = shape.iter().product();
    let is_empty = buffer.len == 0;
    let details = buffer.details_mut();
    if let Some((_, size)) = &mut details.image {
        if is_empty {
            return Err(Mistake::Invalid("an image needs at least one pixel".into()));
        }
        let slowest_first = size.depth.iter_mut().chain([&mut size.height, &mut size.width]);
        slowest_first.zip(&shape).for_each(|(extent, new)| *extent = *new);
    }
    details.shape = shape;
    Ok(())
}

fn apply(data: &mut Declarations, rule: &SizeRule, numbers: &[Number]) -> Result<(), Mistake> {
    let value = size(&rule.term, numbers)?;
    let first_access = data.node(rule.node).accesses.range().start;
    match (rule.place, &mut data.nodes[rule.node.index()].op) {
        (Place::Start { access }, _) => data.accesses[first_access + access].start = value,
        (Place::End { access }, _) => data.accesses[first_access + access].end = value,
        (Place::Launch { size, axis }, Op::Kernel(launch)) => launch.size_mut(size)[axis] = value,
        (Place::LocalBytes { argument }, Op::Kernel(launch)) => {
            launch.arguments[argument] = Argument::Local(value);
        }
        (Place::Required { buffer, axis }, _) => return require(data, buffer, axis, value),
        _ => unreachable!("only a kernel's node has rules for a launch"),
    }
    Ok(())
}

fn require(data: &Declarations, buffer: BufferIndex, axis: usize, extent: usize) -> Result<(), Mistake> {
    let shape = data.buffer(buffer).shape();
    if shape[axis] == extent {
        return Ok(());
    }
    let name = data.buffer_name(buffer);
    Err(Mistake::Invalid(format!(
        "it needs {extent} along axis {axis} of `{name}`, whose shape is {shape:?}"
    )))
}

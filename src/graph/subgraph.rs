//! Copies one graph into another, as a single node.

use rustc_hash::FxHashMap;

use super::{
    Buffer, BufferDecl, BufferId, BufferIndex, BufferInfo, Builder, Contents, Declarations, Expr, Graph,
    Mistake, NodeBuilder, NodeId, NodeKind, Op, ParamKind, Place, ProgramDecl, Scope, SizeRule, Subject,
    Term,
};
use crate::types::{Storable, did_you_mean};

/// Which of our buffers and values stand for a subgraph's buffers and params.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    /// Their name, the identity of the graph that made the handle, and our buffer.
    pub(crate) buffers: Vec<(String, u32, BufferIndex)>,
    pub(crate) params: Vec<(String, Expr)>,
}

impl Bindings {
    /// No bindings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses `ours`, which may be a tile, wherever the subgraph uses its buffer `theirs`.
    #[must_use]
    pub fn bind<T: Storable>(self, theirs: &str, ours: Buffer<T>) -> Self {
        self.bind_any(theirs, ours.id())
    }

    /// As [`bind`](Self::bind), for a buffer of any type.
    #[must_use]
    pub fn bind_any(mut self, theirs: &str, ours: BufferId) -> Self {
        self.buffers.push((theirs.to_owned(), ours.graph, ours.id));
        self
    }

    /// Uses `value` wherever the subgraph uses its param `theirs`.
    #[must_use]
    pub fn set(mut self, theirs: &str, value: impl Into<Expr>) -> Self {
        self.params.push((theirs.to_owned(), value.into()));
        self
    }
}

impl Graph {
    /// Runs the nodes of `other` as one node called `name`.
    ///
    /// Each buffer and param of `other` that is not bound gets a copy of its own, named `name.theirs`.
    /// Its inputs must be bound, unless they have contents.
    pub fn subgraph(&mut self, name: &str, other: &Graph, bindings: Bindings) -> NodeBuilder<'_> {
        let valid = other.validate().map_err(Mistake::InSubgraph);
        self.subgraph_scope(name, |data| valid.and_then(|()| include(data, name, other, bindings)))
    }

    /// As [`subgraph`](Self::subgraph), for a graph that is known to be valid.
    pub(crate) fn valid_subgraph(&mut self, name: &str, other: &Graph, bindings: Bindings) {
        self.subgraph_scope(name, |data| include(data, name, other, bindings));
    }

    fn subgraph_scope(
        &mut self,
        name: &str,
        include: impl FnOnce(&mut Declarations) -> Result<(), Mistake>,
    ) -> NodeBuilder<'_> {
        let node = self.builder().begin_group(NodeKind::Subgraph);
        let data = self.edit();
        if let Err(mistake) = include(data) {
            data.report(Subject::Node(node), mistake);
        }
        self.close(node).name(name)
    }
}

fn include(data: &mut Declarations, name: &str, other: &Graph, bindings: Bindings) -> Result<(), Mistake> {
    let theirs = other.declared();
    let name = if name.is_empty() { NodeKind::Subgraph.word() } else { name };
    let name = &match data.subgraphs.entry(name.to_owned()).and_modify(|count| *count += 1).or_insert(1) {
        1 => name.to_owned(),
        count => format!("{name}#{count}"),
    };
    let mut set = bindings.params;
    if theirs.has_shape_names() {
        bind_shape_names(data, other, &bindings.buffers, &mut set);
    }
    let params = map_params(data, name, theirs, set)?;
    let first_copy = data.buffers.len();
    let buffers = map_buffers(data, name, other, &bindings.buffers, &params)?;
    if data.mistake.is_some() {
        // A value that was set may name another graph's params or buffers.
        return Ok(());
    }
    check_values_hold(data, theirs, &buffers, &params)?;
    let programs = theirs.programs.iter().map(|program| our_program(data, name, program, &params));
    let programs = programs.collect::<Result<Vec<_>, _>>()?;

    let adopt = |data: &Declarations, term: &mut Term| {
        term.replace_buffers(|buffer| data.handle(our_buffer(data, theirs, &buffers, buffer)));
        term.substitute(&|index| params[index as usize].clone());
    };
    for &copy in buffers.values().filter(|ours| ours.index() >= first_copy) {
        if let Some(mut rows) = data.buffer(copy).used().cloned() {
            adopt(data, &mut rows);
            data.buffer_mut(copy).details_mut().used = Some(rows);
        }
    }

    let (first, labels) = (data.nodes.len() as u32, other.labels());
    for id in theirs.node_ids() {
        let mut node = theirs.node(id).clone();
        for term in node.terms_mut() {
            adopt(data, term);
        }
        match &mut node.op {
            Op::Kernel(launch) => launch.program = programs[launch.program as usize] as u32,
            Op::Host(_) | Op::Foreign(_) => {
                _ = node.options_mut().function.get_or_insert_with(|| theirs.node_name(id).into())
            }
            Op::Begin(scope) => {
                if let Scope::Repeat { index, .. } | Scope::While { index, .. } = &mut **scope
                    && let Term::Param { index: ours, .. } = params[*index as usize]
                {
                    *index = ours;
                }
            }
            _ => {}
        }
        for earlier in node.options.iter_mut().flat_map(|options| &mut options.after) {
            *earlier = NodeId(first + earlier.0);
        }
        let copy = data.add_node(&format!("{name}.{}", labels.get(id)), node.op);
        data.node_mut(copy).options = node.options;
        if let Op::Begin(_) = data.node(copy).op {
            // A param may have become a buffer's value.
            data.add_value_accesses(copy);
            continue;
        }
        for access in theirs.accesses(id) {
            let ours = our_buffer(data, theirs, &buffers, access.buffer);
            data.add_access(access.moved(ours, access.range()));
        }
    }
    for rule in &theirs.size_rules {
        let place = match rule.place {
            Place::Required { buffer, axis } => {
                Place::Required { buffer: our_buffer(data, theirs, &buffers, buffer), axis }
            }
            other => other,
        };
        let term = our_size(data, &rule.term, &params)?;
        data.size_rules.push(SizeRule { node: NodeId(first + rule.node.0), place, term });
    }
    Ok(())
}

/// Each use of a param reads its value anew, so the subgraph must leave that as it found it.
fn check_values_hold(
    data: &Declarations,
    theirs: &Declarations,
    wholes: &FxHashMap<BufferIndex, BufferIndex>,
    params: &[Term],
) -> Result<(), Mistake> {
    for read in data.value_accesses(params).into_iter().flat_map(|read| data.spread(read)) {
        let writes = theirs.accesses.iter().filter(|access| access.mode.writes());
        let ours = writes
            .map(|access| access.moved(our_buffer(data, theirs, wholes, access.buffer), access.range()));
        if ours.flat_map(|access| data.spread(access)).any(|write| write.overlap(&read).is_some()) {
            let name = data.buffer_name(read.buffer);
            return Err(Mistake::Invalid(format!(
                "a param is set to a value of `{name}`, which the subgraph may change; copy that to another buffer"
            )));
        }
    }
    Ok(())
}

/// The index of one of their programs among ours, which get it unless they have the same.
fn our_program(
    data: &mut Declarations,
    prefix: &str,
    theirs: &ProgramDecl,
    params: &[Term],
) -> Result<usize, Mistake> {
    let mut defines = theirs.defines.clone();
    for (_, term) in &mut defines {
        term.substitute(&|index| params[index as usize].clone());
        Builder(data).check_follows_sizes(term)?;
    }
    let known = data.programs.iter().position(|ours| ours.source == theirs.source && ours.defines == defines);
    Ok(known.unwrap_or_else(|| {
        let index =
            data.add_program(format!("{prefix}.{}", theirs.name), theirs.source.clone()).index as usize;
        data.programs[index].defines = defines;
        index
    }))
}

/// One of their sizes, in our names.
fn our_size(data: &mut Declarations, theirs: &Term, params: &[Term]) -> Result<Term, Mistake> {
    let mut term = theirs.clone();
    term.substitute(&|index| params[index as usize].clone());
    Builder(data).stand_in(&term).map(|_| term)
}

/// A buffer's extent along each axis.
fn extents(buffer: &BufferDecl) -> Vec<Term> {
    match buffer.extents() {
        [] => buffer.shape().iter().map(|&extent| Term::Number(extent.into())).collect(),
        terms => terms.to_vec(),
    }
}

/// Adds to `set` each of their shape names that is an axis of a bound buffer.
fn bind_shape_names(
    data: &Declarations,
    other: &Graph,
    bound: &[(String, u32, BufferIndex)],
    set: &mut Vec<(String, Expr)>,
) {
    let theirs = other.declared();
    for (name, graph, ours) in bound {
        let ours = data.resolve_any(BufferId { id: *ours, graph: *graph });
        // A bad binding is reported when the buffers are matched.
        let (Ok(info), Ok(ours)) = (other.buffer_info(name), ours) else { continue };
        for (axis, extent) in theirs.buffer(info.id).extents().iter().zip(extents(ours)) {
            let Term::Param { index, .. } = axis else { continue };
            let name = &theirs.params[*index as usize].name;
            if set.iter().all(|(known, _)| known != name) {
                set.push((name.clone(), Expr(extent)));
            }
        }
    }
}

/// What stands for one of their buffers or tiles, given what does for each whole buffer.
fn our_buffer(
    data: &Declarations,
    theirs: &Declarations,
    wholes: &FxHashMap<BufferIndex, BufferIndex>,
    id: BufferIndex,
) -> BufferIndex {
    let Some(whole) = theirs.buffer(id).tile_of() else { return wholes[&id] };
    let their_tiling = theirs.buffer(whole).tiling().expect("a tile's buffer is tiled");
    let our_tiling = data.buffer(wholes[&whole]).tiling().expect("bound buffers have the same tiles");
    our_tiling.counterpart(their_tiling, id)
}

fn map_params(
    data: &mut Declarations,
    name: &str,
    theirs: &Declarations,
    set: Vec<(String, Expr)>,
) -> Result<Vec<Term>, Mistake> {
    let mut terms = vec![None; theirs.params.len()];
    let settable = theirs.params.iter().enumerate().filter(|(_, param)| param.kind != ParamKind::Index);
    let by_name: FxHashMap<&str, usize> = settable.map(|(index, param)| (&*param.name, index)).collect();
    for (param, value) in set {
        let Some(&index) = by_name.get(&*param) else {
            let hint = did_you_mean(&param, theirs.params.iter().map(|known| &known.name));
            return Err(Mistake::Unknown { what: "param of the subgraph", name: param, hint });
        };
        if theirs.params[index].kind == ParamKind::Fixed && value != theirs.params[index].value.into() {
            return Err(Mistake::Invalid(format!(
                "`{param}` sets a size in the subgraph; give it when loading"
            )));
        }
        Builder(data).check_params(&value.0);
        terms[index] = Some(value.0);
    }
    let params = theirs.params.iter().zip(terms);
    Ok(params
        .map(|(param, term)| {
            term.unwrap_or_else(|| {
                let name =
                    if param.name.is_empty() { String::new() } else { format!("{name}.{}", param.name) };
                Expr::from(data.add_param::<()>(&name, param.value, param.kind)).0
            })
        })
        .collect())
}

fn map_buffers(
    data: &mut Declarations,
    name: &str,
    other: &Graph,
    bound: &[(String, u32, BufferIndex)],
    params: &[Term],
) -> Result<FxHashMap<BufferIndex, BufferIndex>, Mistake> {
    let theirs = other.declared();
    let by_name: FxHashMap<_, _> = other.buffers().map(|info| (info.name(), info.id)).collect();
    let mut map = FxHashMap::default();
    for (buffer, graph, ours) in bound {
        if ours.index() >= data.buffers.len() || *graph != data.owner(*ours) {
            return Err(Mistake::Foreign("buffer"));
        }
        let Some(&id) = by_name.get(buffer.as_str()) else {
            let hint = did_you_mean(buffer, other.buffers().map(BufferInfo::name));
            return Err(Mistake::Unknown { what: "buffer", name: buffer.clone(), hint });
        };
        let (a, b) = (theirs.buffer(id), data.buffer(*ours));
        let tiles_differ =
            a.tiling().is_some_and(|tiling| b.tiling().is_none_or(|ours| ours.grid != tiling.grid));
        // Extents that follow names are compared once those have values.
        let has_names = !a.extents().is_empty() || !b.extents().is_empty();
        let shapes_differ =
            if has_names { a.shape().len() != b.shape().len() } else { a.shape() != b.shape() };
        let kind = |it: &BufferDecl| it.image().map(|(format, size)| (format, size.depth.is_some()));
        let checks = [("type", !a.ty.matches(b.ty)), ("shape", shapes_differ), ("tiles", tiles_differ)];
        let mut checks = checks.into_iter().chain([("image format", kind(a) != kind(b))]);
        if let Some((what, _)) = checks.find(|(_, differs)| *differs) {
            return Err(Mistake::Incompatible {
                first: buffer.clone(),
                second: data.buffer_name(*ours).into(),
                what,
            });
        }
        for (axis, extent) in extents(a).iter().enumerate().filter(|_| has_names) {
            let term = our_size(data, extent, params)?;
            let place = Place::Required { buffer: *ours, axis };
            data.size_rules.push(SizeRule { node: data.last_node(), place, term });
        }
        map.insert(id, *ours);
    }
    for info in other.buffers() {
        let buffer = theirs.buffer(info.id);
        let ours = match map.get(&info.id) {
            Some(&ours) => ours,
            None if buffer.role.input && matches!(buffer.contents(), Contents::Zeros) => {
                return Err(Mistake::UnboundInput(info.name().into()));
            }
            None => {
                let mut copy = buffer.clone();
                copy.stamp = data.stamp;
                copy.name = data.intern(&format!("{name}.{}", info.name()));
                if copy.details().is_some() {
                    // Only the outermost graph writes files.
                    (copy.details_mut().tiling, copy.details_mut().save) = (None, None);
                }
                for (axis, extent) in buffer.extents().iter().enumerate() {
                    copy.details_mut().extents[axis] = our_size(data, extent, params)?;
                }
                data.buffers.push(copy);
                let ours = BufferIndex(data.buffers.len() as u32 - 1);
                buffer.tiling().map(|tiling| data.add_tiles(ours, &tiling.grid)).transpose()?;
                ours
            }
        };
        map.insert(info.id, ours);
    }
    Ok(map)
}

//! Includes another graph file as one node.
//!
//! The other file is built once for each set of sizes that it is given, then copied in by
//! [`Graph::subgraph`](crate::Graph::subgraph).

use std::path::Path;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::rounds::OwnBuffer;
use super::size::{Size, TERM_BYTES};
use super::{Given, Lowering, Supplied, build, check_declared, names};
use crate::file::document::Built;
use crate::file::error::{At, Outcome};
use crate::file::syntax::Node;
use crate::graph::{Bindings, BufferIndex, Declarations, Expr, ParamKind};
use crate::types::Number;

/// How many built subgraphs are kept for use again. A loop may give other sizes in every round, and
/// each holds its programs and data.
const MOST_INSTANCES: usize = 64;

/// A file as it was built for one set of sizes.
pub(super) struct Instance {
    built: Built,
    size: Size,
    own_buffers: Vec<OwnBuffer>,
    /// How often its nodes use each param that can be set.
    param_uses: FxHashMap<String, usize>,
}

impl Instance {
    fn new(built: Built, mut size: Size, given: &Given<'_>) -> Self {
        let bound: FxHashSet<_> = given.contents.iter().map(|(name, _)| *name).collect();
        size.nodes = size.nodes.max(built.nodes.len());
        Self {
            size,
            own_buffers: OwnBuffer::all(&built.graph, |name| bound.contains(name)),
            param_uses: param_uses(built.graph.declared()),
            built,
        }
    }

    /// What one more copy adds to a graph, with new buffers for `fresh`.
    fn copy_size(&self, name: &str, bindings: &Bindings, fresh: &[&OwnBuffer]) -> Size {
        let data = self.built.graph.declared();
        let prefixes = Size::detail(name.len()).times(data.nodes.len() + data.params.len() + fresh.len());
        let params = data.params.iter().map(|param| TERM_BYTES + param.name.len()).sum();
        let buffers = fresh.iter().map(|buffer| buffer.name.len()).sum();
        let mut size = self.size + prefixes + Size::detail(params) + Size::detail(buffers);
        for (param, value) in &bindings.params {
            let uses = self.param_uses.get(param).copied().unwrap_or(0);
            size = size + Size::of_term(&value.0).times(uses);
        }
        size
    }
}

fn param_uses(data: &Declarations) -> FxHashMap<String, usize> {
    let mut uses = vec![0; data.params.len()];
    for mut node in data.nodes.iter().cloned() {
        for term in node.terms_mut() {
            term.any_param(&mut |_, index| {
                uses[index as usize] += 1;
                false
            });
        }
    }
    let settable = data.params.iter().zip(uses).filter(|(param, _)| param.kind == ParamKind::Free);
    settable.map(|(param, uses)| (param.name.clone(), uses)).collect()
}

impl<'a> Lowering<'a> {
    pub(super) fn subgraph(&mut self, node: &'a Node, path: &str) -> Outcome {
        let stem = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
        let name = node.name.as_deref().unwrap_or(&stem);
        let (given, mut bindings) = self.bindings(node)?;
        let instance = self.instantiate(node.included, &given)?;

        let mut fresh = Vec::new();
        for own in &instance.own_buffers {
            match self.kept.get_mut(&node.ordinal).and_then(|copies| copies.reuse(own)) {
                Some(ours) => bindings.buffers.push((own.name.clone(), self.data().owner(ours), ours)),
                None => fresh.push(own),
            }
        }
        self.spend(instance.copy_size(name, &bindings, &fresh))?;
        if self.kept.contains_key(&node.ordinal) {
            // The first round's are in a file, which has its own limit.
            self.spend(Size::detail(fresh.iter().map(|own| own.data_bytes).sum()))?;
        }

        let first = self.data().buffers.len();
        self.built.graph.valid_subgraph(name, &instance.built.graph, bindings);
        if let Some((_, mistake)) = self.built.graph.edit().mistake.take() {
            return Err(mistake).at("bind");
        }
        let data = self.built.graph.declared();
        if !self.rounds.is_empty() {
            let copies = self.kept.entry(node.ordinal).or_default();
            let added = (first as u32..data.buffers.len() as u32).map(BufferIndex);
            let wholes = added.filter(|&id| data.buffer(id).tile_of().is_none());
            fresh.into_iter().zip(wholes).for_each(|(own, ours)| copies.add(own, ours));
        }

        let origin = self.origin(node);
        self.built.nodes.extend([origin].iter().chain(&instance.built.nodes).chain([&origin]));
        self.built.buffers.resize(data.buffers.len(), origin);
        super::buffers::check_buffer_count(data.buffers.len())
    }

    /// What the other file needs in order to be built, and what stands for its names once it is.
    fn bindings(&self, node: &'a Node) -> Outcome<(Given<'a>, Bindings)> {
        let (unit, data) = (&self.shared.units[node.included as usize], self.data());
        let (mut given, mut bindings) = (Given::default(), Bindings::new());
        for (name, value) in node.set.iter().flat_map(|set| set.iter()) {
            let mut set = || -> Outcome {
                names::check_settable(unit, name)?;
                if unit.structural.contains(name) {
                    given.values.push((name, self.constant(value)?));
                } else {
                    // Any number makes it a param of its own, for which our term then stands.
                    given.values.push((name, Number::Int(0)));
                    bindings.params.push((name.to_owned(), Expr(self.term(value)?)));
                }
                Ok(())
            };
            set().at(name).at("set")?;
        }
        for (name, target) in node.bind.iter().flat_map(|bind| bind.iter()) {
            let id = check_declared(unit, name).and_then(|()| self.target(target)).at(name).at("bind")?;
            let ours = data.buffer(id);
            let format = ours.image().map(|(format, _)| format);
            given
                .contents
                .push((name, Supplied::Bound { ty: ours.ty, shape: ours.shape().to_vec(), format }));
            bindings.buffers.push((name.to_owned(), data.owner(id), id));
        }
        Ok((given, bindings))
    }

    fn instantiate(&self, file: u32, given: &Given<'a>) -> Outcome<Rc<Instance>> {
        let key = (file, format!("{given:?}"));
        if let Some(instance) = self.shared.subgraphs.borrow().get(&key) {
            return Ok(instance.clone());
        }
        let (built, size) = build(self.shared, file, given)?;
        let instance = Rc::new(Instance::new(built, size, given));
        let mut known = self.shared.subgraphs.borrow_mut();
        if known.len() == MOST_INSTANCES {
            known.clear();
        }
        known.insert(key, instance.clone());
        Ok(instance)
    }
}

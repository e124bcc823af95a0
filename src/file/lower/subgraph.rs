//! Includes another graph file as one node.
//!
//! The other file is built once for each set of sizes that it is given, then copied in by
//! [`Graph::subgraph`](crate::Graph::subgraph).

use std::path::Path;
use std::rc::Rc;

use super::given::{Given, Supplied, check_declared};
use super::instance::Instance;
use super::lowering::{Lowering, build};
use super::names;
use super::size::Size;
use crate::file::error::{At, Outcome};
use crate::file::syntax::Node;
use crate::graph::{Bindings, BufferIndex, Expr};
use crate::types::Number;

/// How many built subgraphs are kept for use again. A loop may give other sizes in every round, and
/// each holds its programs and data.
const MOST_INSTANCES: usize = 64;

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

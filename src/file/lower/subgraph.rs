//! Includes another graph file as one node.
//!
//! The other file is built once for each set of sizes that it is given, then copied in by
//! [`Graph::subgraph`](crate::Graph::subgraph).

use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Given, Lowering, Supplied, build, check_declared, names};
use crate::file::document::Built;
use crate::file::error::{At, Outcome};
use crate::file::syntax::Node;
use crate::graph::{Bindings, BufferIndex, Declarations, Expr, Mode, Op, Scope};
use crate::types::Number;

impl<'a> Lowering<'a> {
    pub(super) fn subgraph(&mut self, node: &'a Node, path: &str) -> Outcome {
        let (given, mut bindings) = self.bindings(node)?;
        let theirs = self.instantiate(node.included, &given)?;
        self.spend(theirs.nodes.len())?;

        // An unrolled loop includes it once a round, and must keep its state as any other loop would.
        let data = self.data();
        let kept = self.kept.get(&node.ordinal).into_iter().flatten();
        bindings.buffers.extend(kept.map(|(name, &ours)| (name.clone(), data.owner(ours), ours)));

        let stem = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
        let first = self.data().buffers.len();
        let bound: Vec<_> = bindings.buffers.iter().map(|(name, ..)| name.clone()).collect();
        self.built.graph.subgraph(node.name.as_deref().unwrap_or(&stem), &theirs.graph, bindings);
        if let Some((_, mistake)) = self.edit().mistake.take() {
            return Err(mistake).at("bind");
        }
        if !self.rounds.is_empty() && !self.kept.contains_key(&node.ordinal) {
            let copies =
                self.data().buffer_ids().skip(first).filter(|&id| self.data().buffer(id).tile_of().is_none());
            let own =
                theirs.graph.buffers().filter(|buffer| !bound.iter().any(|name| *name == buffer.name()));
            let scratch = scratch_buffers(theirs.graph.declared());
            let stateful = own.zip(copies).filter(|(buffer, _)| scratch.get(&buffer.id) == Some(&false));
            let kept = stateful.map(|(buffer, ours)| (buffer.name().into_owned(), ours)).collect();
            self.kept.insert(node.ordinal, kept);
        }

        let (origin, buffers) = (self.origin(node), self.data().buffers.len());
        self.built.nodes.extend([origin].iter().chain(&theirs.nodes).chain([&origin]));
        self.built.buffers.resize(buffers, origin);
        super::buffers::check_buffer_count(buffers)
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

    fn instantiate(&self, file: u32, given: &Given<'a>) -> Outcome<Rc<Built>> {
        let key = (file, format!("{given:?}"));
        if let Some(built) = self.shared.subgraphs.borrow().get(&key) {
            return Ok(built.clone());
        }
        let built = Rc::new(build(self.shared, file, given)?);
        self.shared.subgraphs.borrow_mut().insert(key, built.clone());
        Ok(built)
    }
}

/// For each buffer that the graph writes, whether it certainly replaces all of it before any other use.
/// Each round can have its own copy of such a buffer, or of one that is never written.
fn scratch_buffers(data: &Declarations) -> FxHashMap<BufferIndex, bool> {
    let (mut first_use, mut written, mut conditional) =
        (FxHashMap::default(), FxHashMap::default(), Vec::new());
    for id in data.node_ids() {
        let node = data.node(id);
        let whole = |buffer: BufferIndex| data.buffer(buffer).tile_of().unwrap_or(buffer);
        for access in data.accesses(id) {
            let buffer = data.buffer(whole(access.buffer));
            let replaces = |other: &crate::graph::Access| {
                let launched = |launch: &crate::graph::Launch| {
                    let covers =
                        launch.global == [buffer.len] || launch.global.iter().rev().eq(buffer.shape());
                    covers && launch.offset.is_empty()
                };
                other.mode == Mode::Overwrite
                    && other.range() == (0..buffer.len)
                    && (other.pattern().is_none() || node.launch().is_some_and(launched))
            };
            let scratch = *first_use.entry(whole(access.buffer)).or_insert_with(|| {
                let mut uses =
                    data.accesses(id).iter().filter(|other| whole(other.buffer) == whole(access.buffer));
                !conditional.contains(&true) && uses.all(replaces)
            });
            if access.mode.writes() {
                written.insert(whole(access.buffer), scratch);
            }
        }
        match &node.op {
            Op::Begin(scope) => conditional.push(!matches!(**scope, Scope::Group(_))),
            Op::End => _ = conditional.pop(),
            _ => {}
        }
    }
    written
}

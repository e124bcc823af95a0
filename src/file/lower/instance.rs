//! A subgraph's file as it was built, and what a copy of it costs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::given::Given;
use super::rounds::OwnBuffer;
use super::size::{Size, TERM_BYTES};
use crate::file::document::Built;
use crate::graph::{Bindings, Declarations, ParamKind};

/// A file as it was built for one set of sizes.
pub(super) struct Instance {
    pub built: Built,
    size: Size,
    pub own_buffers: Vec<OwnBuffer>,
    /// How often its nodes use each param that can be set.
    param_uses: FxHashMap<String, usize>,
}

impl Instance {
    pub fn new(built: Built, mut size: Size, given: &Given<'_>) -> Self {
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
    pub fn copy_size(&self, name: &str, bindings: &Bindings, fresh: &[&OwnBuffer]) -> Size {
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

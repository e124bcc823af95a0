//! Finds buffers and params again after a change of size.
//!
//! A graph file is lowered anew for each size. If its numbers of tiles or of unrolled rounds change, then what
//! its subgraphs declare moves to other indices, and is known by its name.

use super::{Error, Pipeline, Result};
use crate::graph::{BufferId, BufferIndex, BufferInfo, Catalog, Mistake, Param, ParamKind, Subject};
use crate::plan::Plan;
use crate::types::Number;

impl Pipeline {
    /// The current index of a buffer of the graph that was compiled.
    #[cold]
    pub(super) fn moved_buffer(&self, buffer: BufferId) -> Result<BufferIndex> {
        let compiled = self.compiled();
        compiled.resolve_any(buffer).map_err(|mistake| self.refuse(mistake))?;
        let name = compiled.buffer_name(buffer.id);
        self.plan.graph.declared().buffer_named(&name, buffer.id).ok_or_else(|| self.absent(&name))
    }

    /// The current index of a param of the graph that was compiled.
    #[cold]
    pub(super) fn moved_param<T>(&self, param: Param<T>) -> Result<usize> {
        let declared = self.compiled().resolve_param(param.graph, param.index);
        let name = &declared.ok_or_else(|| self.refuse(Mistake::Foreign("param")))?.name;
        self.plan.graph.declared().param_named(name, param.index as usize).ok_or_else(|| self.absent(name))
    }

    fn compiled(&self) -> &Catalog {
        self.sizes.as_ref().map_or(&self.plan.graph, |sizes| &sizes.graph.graph).declared()
    }

    fn absent(&self, name: &str) -> Error {
        self.invalid(&format!("at its present size, the graph has no `{name}`"))
    }
}

/// The params that the caller has set. In a graph file, the others may follow shape names.
#[derive(Default)]
pub(super) struct SetParams(Vec<SetParam>);

struct SetParam {
    name: String,
    /// In the last graph that had it.
    index: usize,
    value: Number,
}

impl SetParams {
    pub fn note(&mut self, data: &Catalog, index: usize, value: Number) {
        let name = &data.params[index].name;
        match self.0.iter_mut().find(|param| param.index == index && param.name == *name) {
            Some(param) => param.value = value,
            None => self.0.push(SetParam { name: name.clone(), index, value }),
        }
    }

    /// Puts them among the `values` of the graph for another size. Returns whether there are any.
    pub fn restore(&mut self, data: &Catalog, values: &mut [Number]) -> bool {
        for param in &mut self.0 {
            let found = data.param_named(&param.name, param.index);
            if let Some(index) = found.filter(|&index| data.params[index].kind == ParamKind::Free) {
                param.index = index;
                values[index] = param.value;
            }
        }
        !self.0.is_empty()
    }
}

/// Refuses a change of size that renumbers a subgraph which has state, since another would get that state.
pub(super) fn check_state_keeps_names(old: &Plan, new: &Plan) -> Result<()> {
    for (plan, other) in [(old, new), (new, old)] {
        let is_renumbered = |buffer: &BufferInfo<'_>| {
            let name = buffer.name();
            name.contains('#') && other.graph.declared().buffer_named(&name, buffer.id).is_none()
        };
        // Finding what is carried takes far longer.
        if !plan.graph.buffers().any(|buffer| buffer.name().contains('#')) {
            continue;
        }
        if let Some(buffer) = plan.carried().find(is_renumbered) {
            let why = format!(
                "`{}` carries state, and the number in its name would change with the size; \
                 give each `graph` node a `name` of its own",
                buffer.name()
            );
            return Err(plan.graph.error(Subject::Graph, Mistake::Invalid(why)).into());
        }
    }
    Ok(())
}

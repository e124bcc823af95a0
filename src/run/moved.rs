//! Keeps params and state with their owners across a change of size.
//!
//! A graph file is lowered anew for each size. If its numbers of tiles or of unrolled rounds change, then what
//! its subgraphs declare moves to other indices, and is known by its name.

use super::Result;
use crate::graph::{BufferInfo, Catalog, Mistake, ParamKind, Subject};
use crate::plan::Plan;
use crate::types::Number;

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

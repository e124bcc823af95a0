//! Finds the least that must run again to give what a whole run would, or to see a temporary.
//!
//! Both work on the [units](crate::plan::ir::Unit) at the top of a graph, so a loop or branch runs whole or
//! not at all.
//!
//! | module | looks at | finds |
//! | --- | --- | --- |
//! | `affected` | the graph as declared | the nodes whose results may differ from the last run's |
//! | `select` | the optimised work | the nodes that do those, and bring back what they need |
//! | `recipe` | the graph as declared | the nodes that compute one buffer from what is still there |

mod affected;
mod recipe;
mod select;

pub(crate) use self::affected::Changes;
use self::affected::Declared;
pub(crate) use self::recipe::Recipe;
pub(crate) use self::select::Selection;
use crate::plan::Plan;
use crate::plan::ir::Unit;

/// What is worked out once for a plan.
pub(crate) struct Redo {
    declared: Declared,
    /// Of the plan's work.
    units: Vec<Unit>,
}

impl Redo {
    pub fn new(plan: &Plan) -> Self {
        Self { declared: Declared::new(&plan.graph), units: Unit::all(&plan.work, plan.work.body(), false) }
    }

    /// The nodes of the work that an update runs, when the buffers are as a good run left them but for
    /// `changes`.
    pub fn select(&self, plan: &Plan, changes: &Changes) -> Selection {
        select::select(plan, &self.units, &self.declared.affected(changes), changes)
    }
}

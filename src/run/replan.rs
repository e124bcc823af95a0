//! Plans a graph for another size, on the machine and with the builds of a plan that it has had.

use super::compile::{self, Draft, Workshop, needs_devices};
use super::{Result, Runtime, cluster};
use crate::graph::Graph;
use crate::plan::{Options, Plan};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    /// As for any graph that is compiled.
    Full,
    /// Generated code is used only if it is built already, unless the graph cannot run otherwise.
    NoBuilds,
}

impl Runtime {
    pub(super) fn plan_with(&self, graph: &Graph, options: &Options) -> Result<Plan> {
        match self.cluster() {
            Some(cluster) => cluster::plan(self, cluster, graph, options),
            None => compile::plan(self, graph, options),
        }
    }
}

/// `graph` must be valid.
pub(super) fn resized(runtime: &Runtime, old: &Plan, graph: &Graph, effort: Effort) -> Result<Plan> {
    let _span = tracing::debug_span!("plan").entered();
    let options = &runtime.settings().options;
    if old.machine.devices.is_empty() && needs_devices(graph) {
        return runtime.plan_with(graph, options);
    }
    let plan = |workshop: &dyn Workshop| plan(workshop, old, graph, options, effort);
    match runtime.cluster() {
        Some(cluster) => cluster::with_workshop(runtime, cluster, &old.machine, plan),
        None if needs_devices(graph) => plan(runtime.context()?),
        None => Ok(Plan::with_builds(graph, &old.machine, options, &old.builds)?),
    }
}

fn plan(
    workshop: &dyn Workshop,
    old: &Plan,
    graph: &Graph,
    options: &Options,
    effort: Effort,
) -> Result<Plan> {
    let mut builds = old.builds.clone();
    if effort == Effort::NoBuilds {
        let any_size = options.clone().for_any_size(true);
        for options in [any_size.clone(), any_size.optimize(false)] {
            match Draft::on(workshop, &old.machine, &options, graph, builds.clone()) {
                Ok(draft) if draft.generated() == 0 => return draft.finish(),
                Ok(draft) => builds = draft.into_builds(),
                // It may fit only if it is split.
                Err(_) => break,
            }
        }
    }
    Draft::on(workshop, &old.machine, options, graph, builds)?.finish()
}

//! Plans a graph for another size, on the machine and with the builds of a plan that it has had.

use std::sync::Arc;

use super::compile::{self, Draft, Workshop, needs_devices};
use super::{Result, Runtime, cluster, interim};
use crate::graph::Graph;
use crate::plan::machine::builds::Builds;
use crate::plan::{Machine, Options, Plan};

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
            None => compile::plan(self, graph, options, |draft| draft.finish()),
        }
    }

    /// The plan for a new pipeline, which may be an [`interim`] one.
    pub(super) fn first_plan(&self, graph: &Graph, options: &Options) -> Result<Plan> {
        match self.cluster() {
            Some(_) => self.plan_with(graph, options),
            None => compile::plan(self, graph, options, |draft| interim::first_plan(self, draft)),
        }
    }
}

/// The plans that others are made from are at most this many. A graph needs one for each way in which its ranges
/// can lie, which is seldom more than three.
const MOST_MODELS: usize = 8;
/// Past this many programs, those that no model uses are forgotten. Defines that follow sizes make one for each.
const MOST_PROGRAMS: usize = 64;

pub(super) struct Replanner {
    /// Those to try first come first.
    models: Vec<Arc<Plan>>,
}

impl Replanner {
    pub fn new(first: &Arc<Plan>) -> Self {
        Self { models: first.template.iter().map(|_| first.clone()).collect() }
    }

    /// `graph` must be valid.
    pub fn plan(
        &mut self,
        runtime: &Runtime,
        current: &Plan,
        graph: &Graph,
        effort: Effort,
    ) -> Result<Arc<Plan>> {
        let _span = tracing::debug_span!("plan").entered();
        let options = &runtime.settings().options.clone().resizable(false);
        // A kept plan that came back knows only the builds of its time.
        let old =
            self.models.iter().map(|model| &**model).chain([current]).max_by_key(|plan| plan.builds.count());
        let old =
            old.filter(|plan| plan.declared_sources().eq(current.declared_sources())).unwrap_or(current);
        if old.machine.devices.is_empty() && needs_devices(graph) {
            return runtime.plan_with(graph, options).map(Arc::new);
        }
        let is_built = graph.declared().programs.iter().map(|it| &it.source).eq(old.declared_sources());
        if effort == Effort::NoBuilds
            && is_built
            && let Some(plan) = old.refit(graph, self.models.iter().map(|model| &**model))?
        {
            return Ok(Arc::new(plan));
        }

        let mut builds = old.builds.clone();
        if builds.count() > MOST_PROGRAMS {
            let plans = || self.models.iter().map(|model| &**model).chain([old]);
            builds.retain(|source| plans().flat_map(Plan::sources).any(|used| used == source));
        }
        let anew =
            |workshop: &dyn Workshop| plan(workshop, &old.machine, builds.clone(), graph, options, effort);
        let plan = Arc::new(match runtime.cluster() {
            Some(cluster) => cluster::with_workshop(runtime, cluster, &old.machine, anew)?,
            None if needs_devices(graph) => anew(runtime.context()?)?,
            None => Plan::with_builds(graph, &old.machine, options, &builds)?,
        });
        if plan.template.is_some() {
            self.models.truncate(MOST_MODELS - 1);
            // A plan for a real size, made with care, is the best model. One made in haste is the last resort.
            let rank = if effort == Effort::Full { 0 } else { self.models.len() };
            self.models.insert(rank, plan.clone());
        }
        Ok(plan)
    }
}

fn plan(
    workshop: &dyn Workshop,
    machine: &Machine,
    mut builds: Builds,
    graph: &Graph,
    options: &Options,
    effort: Effort,
) -> Result<Plan> {
    if effort == Effort::NoBuilds {
        let any_size = options.clone().resizable(true);
        for options in [any_size.clone(), any_size.optimize(false)] {
            match Draft::on(workshop, machine, &options, graph, builds.clone()) {
                Ok(draft) if draft.generated().is_empty() => return draft.finish(),
                Ok(draft) => builds = draft.into_builds(),
                // It may fit only if it is split.
                Err(_) => break,
            }
        }
    }
    Draft::on(workshop, machine, options, graph, builds)?.finish()
}

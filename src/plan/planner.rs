//! Runs the stages in order.

use std::sync::Arc;

use super::bind::{Bound, bind};
use super::choose::{Chosen, choose};
use super::expand::expand;
use super::ir::Work;
use super::layout::Layout;
use super::machine::builds::Builds;
use super::machine::eligible::Eligibility;
use super::optimize::{self, Optimized, optimize};
use super::place::{Refusal, place};
use super::template::{Boundaries, Template};
use super::{Machine, Options, Plan};
use crate::graph::{Graph, GraphError, Mistake, Subject};

impl Plan {
    /// Plans for a described machine, with no driver.
    ///
    /// Nothing is built, so arguments are not checked against the kernels, and no header is read.
    /// [`Runtime::plan`](crate::Runtime::plan) asks the drivers.
    pub fn new(graph: &Graph, machine: &Machine, options: &Options) -> Result<Self, GraphError> {
        machine
            .validate()
            .map_err(|error| graph.error(Subject::Graph, Mistake::Invalid(error.to_string())))?;
        Self::with_builds(&graph.at_start()?, machine, options, &Builds::default())
    }

    /// The graph and the machine must be valid.
    pub(crate) fn with_builds(
        graph: &Graph,
        machine: &Machine,
        options: &Options,
        builds: &Builds,
    ) -> Result<Self, GraphError> {
        let Bound { graph, mut notes } = bind(graph, builds, options.refuses_faults)?;
        let expanded = expand(&graph, machine, options);
        let Optimized { work: optimized, notes: mut remarks, pays_after, fusions } =
            optimize(&expanded, machine, options, builds);

        let mut template = fusions
            .filter(|_| options.resizable)
            .map(|fusions| Template { expanded: expanded.clone(), fusions });

        let arrange = |work: Work| {
            let judge = Eligibility { work: &work, machine, builds: builds.for_graph(&work), options };
            match place(&judge).and_then(|proposals| choose(&judge, proposals)) {
                Ok(chosen) => Ok((work, chosen)),
                Err(Refusal { node, mistake }) => {
                    Err(graph.error(work.origins(node).next().map_or(Subject::Graph, Subject::Node), mistake))
                }
            }
        };
        // Optimised work may need more of a device than the work as declared.
        let (work, Chosen { placement, layout }) = match optimized.map(arrange) {
            Some(Ok(arranged)) => arranged,
            Some(Err(error)) => {
                template = None;
                remarks = optimize::abandoned(&remarks, &format!("the result could not run: {error}"));
                arrange(expanded)?
            }
            None => arrange(expanded)?,
        };

        notes.extend(remarks);
        Ok(Self {
            graph,
            machine: machine.clone(),
            options: options.clone(),
            work,
            placement,
            layout,
            notes,
            optimizing_pays_after: pays_after,
            builds: builds.clone(),
            template: template.map(Arc::new),
        })
    }

    /// Plans a valid graph as the first of some plans for other sizes that suits it: with the same generated
    /// kernels, on the same devices. `None` if none does. All must have the machine of `self`.
    pub(crate) fn refit<'p>(
        &self,
        graph: &Graph,
        models: impl IntoIterator<Item = &'p Self>,
    ) -> Result<Option<Self>, GraphError> {
        let Self { machine, builds, .. } = self;
        let Bound { graph, notes } = bind(graph, builds, self.options.refuses_faults)?;
        let expanded = expand(&graph, machine, &self.options);
        let follow = |model: &'p Self| {
            let template = model.template.as_ref()?;
            let boundaries = Boundaries::between(&template.expanded, &expanded)?;
            let work = template.fusions.repeat(&expanded, &model.work, |access| boundaries.moved(access))?;
            let judge = Eligibility {
                work: &work,
                machine,
                builds: builds.for_graph(&work),
                options: &model.options,
            };
            let can_stay = |id| {
                let device = model.placement.site(id).device().filter(|_| work.node(id).touches_data());
                device.is_none_or(|device| judge.check(work.node(id), work.accesses(id), device).is_ok())
            };
            if !work.node_ids().all(can_stay) {
                return None;
            }
            let layout = Layout::new(&work, &model.placement, machine, &model.options).ok()?;
            Some((model, work, layout))
        };
        Ok(models.into_iter().find_map(follow).map(|(model, work, layout)| Self {
            graph,
            machine: machine.clone(),
            options: model.options.clone().resizable(true),
            work,
            placement: model.placement.clone(),
            layout,
            notes,
            builds: builds.clone(),
            optimizing_pays_after: None,
            template: None,
        }))
    }
}

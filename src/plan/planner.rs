//! Runs the stages in order.

use super::bind::{Bound, bind};
use super::choose::{Chosen, choose};
use super::expand::expand;
use super::ir::Work;
use super::machine::builds::Builds;
use super::machine::eligible::Eligibility;
use super::optimize::{self, Optimized, optimize};
use super::place::{Refusal, place};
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
        let Optimized { work: optimized, notes: mut remarks, pays_after } =
            optimize(&expanded, machine, options, builds);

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
        })
    }
}

//! The plan: what the stages decided, and what can be asked of it. Nothing changes it once it is made.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::block::Traffic;
use super::ir::{Work, WorkId, liveness};
use super::layout::{Arrangement, Layout};
use super::machine::builds::Builds;
use super::machine::eligible::Eligibility;
use super::note::Note;
use super::place::Placement;
use super::simulate::{self, Simulation};
use super::template::Template;
use super::verify::{self, Violation};
use super::{Dependencies, Machine, Options, expand, lower};
use crate::graph::{BufferInfo, Graph, Launch, NodeId};
use crate::types::{Site, Source};

/// How a graph runs on a machine: where each node goes, what moves, and what waits for what.
#[derive(Clone)]
pub struct Plan {
    /// The user's graph, with its kernels' arguments bound.
    pub(crate) graph: Graph,
    pub(crate) machine: Machine,
    pub(crate) options: Options,
    pub(crate) work: Work,
    pub(crate) placement: Placement,
    pub(crate) layout: Layout,
    pub(crate) notes: Vec<Note>,
    /// How many runs would repay the build for something that the optimiser left undone.
    pub(crate) optimizing_pays_after: Option<f64>,
    /// What was known of its programs when it was made.
    pub(crate) builds: Builds,
    /// `Some` if it can be [refitted](Self::refit) to other sizes.
    pub(crate) template: Option<Arc<Template>>,
}

impl Plan {
    /// The graph that was planned.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The machine that it was planned for.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Which of the graph's nodes wait for which.
    pub fn dependencies(&self) -> Dependencies {
        Dependencies::new(&self.graph)
    }

    /// Where a kernel, host, copy or fill node runs: one site, or several if it is split.
    pub fn sites(&self, node: NodeId) -> Vec<Site> {
        let work = &self.work;
        let does_it = |&id: &WorkId| work.origins(id).any(|origin| origin == node) && work.performs(id, node);
        let mut sites: Vec<_> = work.node_ids().filter(does_it).map(|id| self.placement.site(id)).collect();
        sites.sort_unstable();
        sites.dedup();
        sites
    }

    /// The buffers that carry state: a run may write them, and may need what the run before left there.
    pub fn carried(&self) -> impl Iterator<Item = BufferInfo<'_>> {
        let declared = self.graph.declared();
        // The plan's own work may have packed or renamed the user's buffers.
        let needed = liveness::needed(&expand::convert(&self.graph, false));
        let writes = declared.accesses.iter().filter(|access| access.mode.writes());
        let parts = writes.flat_map(|access| declared.spread(*access)).map(|access| access.buffer);
        let carried: FxHashSet<_> = parts
            .filter(|part| needed.contains(part))
            .map(|part| declared.buffer(part).tile_of().unwrap_or(part))
            .collect();
        self.graph.buffers().filter(move |buffer| carried.contains(&buffer.id))
    }

    /// The OpenCL C program that holds the fused, batched, chained and split kernels, if there are any.
    /// If a driver builds them only one at a time, it is the first of those programs.
    pub fn generated_source(&self) -> Option<&str> {
        let generated = self.work.programs.get(self.work.declared_programs())?;
        Some(&generated.source.text)
    }

    /// The bytes that each device allocates.
    pub fn bytes_per_device(&self) -> Vec<u64> {
        (0..self.machine.devices.len()).map(|device| self.layout.bytes_on(device) as u64).collect()
    }

    /// The launches and transfers of the first run, counting each loop's body and each arm once.
    pub fn traffic(&self) -> Traffic {
        lower::traffic(self.arrangement())
    }

    /// Predicts the time of a run on the plan's machine, in time about linear in the size of the graph.
    pub fn simulate(&self) -> Simulation {
        simulate::simulate(self.arrangement())
    }

    /// Checks the first three runs with a verifier that shares no logic with the planner: every
    /// conflict is ordered, every read sees the right version, no memory is over its limit, and no wait
    /// is endless. It takes time quadratic in the steps between two loops or branches.
    pub fn verify(&self) -> Result<(), Violation> {
        let arrangement = self.arrangement();
        lower::runs(arrangement, 3)
            .try_for_each(|each| verify::check(arrangement, each.nodes, &each.entry, &each.block, &each.exit))
    }
}

/// What the executor and the views ask.
impl Plan {
    /// How many runs would repay a plan that costs more to set up.
    pub(crate) fn pays_after(&self) -> Option<f64> {
        self.placement.pays_after().into_iter().chain(self.optimizing_pays_after).reduce(f64::min)
    }

    #[inline]
    pub(crate) fn arrangement(&self) -> Arrangement<'_> {
        let Self { work, machine, options, placement, layout, .. } = self;
        Arrangement { work, machine, options, placement, layout }
    }

    /// Microseconds for a run after the first, on the same devices with these speeds and measurements.
    pub(crate) fn predict_on(&self, machine: &Machine) -> f64 {
        simulate::predict(Arrangement { machine, ..self.arrangement() }).later_us
    }

    /// Each kernel of the work, and its device.
    pub(crate) fn launches(&self) -> impl Iterator<Item = (WorkId, &Launch, usize)> {
        let nodes = self.work.node_ids().take_while(|_| !self.placement.is_host_only());
        nodes.filter_map(|id| Some((id, self.work.node(id).launch()?, self.placement.site(id).device()?)))
    }

    /// The source of each program, the generated ones too.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.work.programs.iter().map(|program| &program.source)
    }

    pub(crate) fn declared_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources().take(self.work.declared_programs())
    }

    /// Whether any launch does the work of several of the user's nodes.
    pub(crate) fn merges_launches(&self) -> bool {
        self.launches()
            .any(|(id, launch, _)| self.work.is_generated(launch) && self.work.origins(id).nth(1).is_some())
    }

    /// Judges where nodes of the work can run, by these builds.
    pub(crate) fn judge<'a>(&'a self, builds: &'a Builds) -> Eligibility<'a> {
        let Self { work, machine, options, .. } = self;
        Eligibility { work, machine, builds: builds.for_graph(work), options }
    }

    /// Whether each kernel can still run where it was placed, now that more is known.
    pub(crate) fn survives(&self, builds: &Builds) -> bool {
        let judge = self.judge(builds);
        self.launches()
            .all(|(id, _, device)| judge.check(self.work.node(id), self.work.accesses(id), device).is_ok())
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Plan")
            .field("graph", &self.graph)
            .field("machine", &self.machine)
            .finish_non_exhaustive()
    }
}

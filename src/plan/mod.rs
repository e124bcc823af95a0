//! Turns a graph and a machine into a plan. Pure: no driver, clock or I/O.
//!
//! [`Plan::new`] runs the passes that are done once. What must move depends on where the data is,
//! which changes from run to run and round to round, so each block of nodes is then *lowered* for each
//! state that it starts in. A pipeline meets few states, and keeps the result for each.

#![forbid(unsafe_code)]

pub(crate) mod bind;
pub(crate) mod block;
pub(crate) mod cost;
pub(crate) mod dag;
pub(crate) mod dependencies;
pub(crate) mod expand;
pub(crate) mod hazard;
pub(crate) mod ir;
pub(crate) mod layout;
pub(crate) mod lower;
pub(crate) mod machine;
mod optimize;
mod options;
pub(crate) mod place;
pub mod policy;
pub(crate) mod route;
pub(crate) mod simulate;
pub(crate) mod state;
pub(crate) mod timeline;
mod verify;

use std::ops::Range;

pub(crate) use bind::check_values;
pub use block::Traffic;
pub use dependencies::Dependencies;
pub(crate) use machine::eligible::Eligibility;
pub use machine::{Connection, DeviceDescription, MAX_DEVICES, Machine, MachineError, Speed};
pub use options::{Chain, Options, Split};
pub use simulate::{Load, Simulation};
pub(crate) use state::State;
pub use timeline::profile::Profile;
pub use timeline::{Recorded, Timeline};
pub use verify::Violation;

use self::block::Block;
use self::ir::{Work, WorkId};
use self::layout::Layout;
use self::machine::builds::Builds;
use self::optimize::Optimized;
use self::place::{Placement, Refusal};
use crate::graph::{BufferIndex, BufferInfo, Contents, Graph, GraphError, Launch, Mistake, NodeId, Subject};
use crate::types::Site;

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
    /// What was known of its programs when it was made.
    pub(crate) builds: Builds,
}

/// Something that the planner has to say about one of the user's nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    pub node: NodeId,
    pub text: String,
}

/// A block as one run executes it.
pub(crate) struct Lowered {
    /// Its nodes in the work.
    pub nodes: Range<u32>,
    pub entry: State,
    pub block: Block,
    pub exit: State,
}

impl Plan {
    /// Plans for a described machine, with no driver.
    ///
    /// Nothing is built, so arguments are not checked against the kernels, and a bare buffer counts as
    /// `read_write`. [`Runtime::plan`](crate::Runtime::plan) asks the drivers.
    pub fn new(graph: &Graph, machine: &Machine, options: &Options) -> Result<Self, GraphError> {
        machine
            .validate()
            .map_err(|error| graph.error(Subject::Graph, Mistake::Invalid(error.to_string())))?;
        graph.validate()?;
        Self::with_builds(graph, machine, options, &Builds::default())
    }

    /// The graph and the machine must be valid.
    pub(crate) fn with_builds(
        graph: &Graph,
        machine: &Machine,
        options: &Options,
        builds: &Builds,
    ) -> Result<Self, GraphError> {
        let (graph, guessed) = bind::bind(graph, builds)?;
        let text =
            "no driver was asked which parameters are `const`, so its bare buffers count as `read_write`";
        let mut notes: Vec<_> = guessed.into_iter().map(|node| Note { node, text: text.into() }).collect();
        let plain = expand::expand(&graph, machine, options);

        let arrange = |work: Work| {
            let blame = |(node, mistake): Refusal| {
                graph.error(work.origins(node).next().map_or(Subject::Graph, Subject::Node), mistake)
            };
            let judge = Eligibility { work: &work, machine, builds: builds.for_graph(&work), options };
            let (placement, rivals) = place::place(&judge).map_err(blame)?;
            let layout = Layout::new(&work, &placement, machine, options).map_err(blame)?;
            Ok::<_, GraphError>((work, placement, rivals, layout))
        };
        let Optimized { work: optimized, notes: mut remarks } =
            optimize::optimize(&plain, machine, options, builds);
        let (work, placement, rivals, layout) = match optimized.map(arrange) {
            Some(Ok(arranged)) => arranged,
            Some(Err(error)) => {
                remarks = optimize::abandoned(&remarks, &format!("the result could not run: {error}"));
                arrange(plain)?
            }
            None => arrange(plain)?,
        };
        notes.extend(remarks);

        let mut plan = Self {
            graph,
            machine: machine.clone(),
            options: options.clone(),
            work,
            placement,
            layout,
            notes,
            builds: builds.clone(),
        };
        plan.choose(rivals);
        Ok(plan)
    }

    /// Whether each kernel can still run where it was placed, now that more is known.
    pub(crate) fn survives(&self, builds: &Builds) -> bool {
        let (data, judge) = (&self.work, self.judge(Some(builds)));
        self.launches().all(|(id, _, device)| judge.check(data.node(id), data.accesses(id), device).is_ok())
    }

    /// Judges where nodes of the work can run, by these builds or else by those it was planned with.
    pub(crate) fn judge<'a>(&'a self, builds: Option<&'a Builds>) -> Eligibility<'a> {
        let (data, builds) = (&self.work, builds.unwrap_or(&self.builds));
        Eligibility {
            work: data,
            machine: &self.machine,
            builds: builds.for_graph(data),
            options: &self.options,
        }
    }

    /// Each kernel of the work, and its device.
    pub(crate) fn launches(&self) -> impl Iterator<Item = (WorkId, &Launch, usize)> {
        let data = &self.work;
        let nodes = data.node_ids().take_while(|_| !self.placement.is_host_only());
        nodes.filter_map(|id| Some((id, data.node(id).launch()?, self.placement.site(id).device()?)))
    }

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
        let data = &self.work;
        let does =
            |&id: &WorkId| self.work.origins(id).any(|origin| origin == node) && self.work.performs(id, node);
        let mut sites: Vec<_> = data.node_ids().filter(does).map(|id| self.placement.site(id)).collect();
        sites.sort_unstable();
        sites.dedup();
        sites
    }

    /// The buffers that carry state: a run may write them, and may need what the run before left there.
    pub fn carried(&self) -> impl Iterator<Item = BufferInfo<'_>> {
        let declared = self.graph.declared();
        let needed = ir::liveness::needed(&expand::convert(&self.graph, false));
        let writes = declared.accesses.iter().filter(|access| access.mode.writes());
        let parts = writes.flat_map(|access| declared.spread(*access)).map(|access| access.buffer);
        let carried: rustc_hash::FxHashSet<_> = parts
            .filter(|part| needed.contains(part))
            .map(|part| declared.buffer(part).tile_of().unwrap_or(part))
            .collect();
        self.graph.buffers().filter(move |buffer| carried.contains(&buffer.id))
    }

    /// The bytes that each device allocates.
    pub fn bytes_per_device(&self) -> Vec<u64> {
        (0..self.machine.devices.len()).map(|device| self.layout.bytes_on(device) as u64).collect()
    }

    /// The launches and transfers of the first run, counting each loop's body and each arm once.
    pub fn traffic(&self) -> Traffic {
        let mut traffic = Traffic::new(self.machine.devices.len());
        self.runs(1).for_each(|lowered| traffic.add(&lowered.block.traffic(self)));
        traffic
    }

    /// Checks the first three runs with a verifier that shares no logic with the planner: every
    /// conflict is ordered, every read sees the right version, no memory is over its limit, and no wait
    /// is endless. It takes time quadratic in the steps between two loops or branches.
    pub fn verify(&self) -> Result<(), Violation> {
        self.runs(3)
            .try_for_each(|each| verify::check(self, each.nodes, &each.entry, &each.block, &each.exit))
    }

    /// Lowers every block in declaration order, `count` times over, with new inputs each time.
    pub(crate) fn runs(&self, count: usize) -> impl Iterator<Item = Lowered> {
        let (blocks, mut state) = (self.work.blocks(), State::new(self));
        (0..count * blocks.len()).map(move |index| {
            if index % blocks.len() == 0 {
                self.give_inputs(&mut state, index == 0);
            }
            let nodes = blocks[index % blocks.len()].clone();
            let (block, exit) = self.lower(nodes.clone(), &state);
            Lowered { nodes, entry: std::mem::replace(&mut state, exit.clone()), block, exit }
        })
    }

    /// The host has new inputs and, before the `first` run, the contents that the graph declares.
    fn give_inputs(&self, state: &mut State, first: bool) {
        let declared = &self.work;
        let given = |&id: &BufferIndex| {
            let buffer = declared.buffer(id);
            buffer.role.input
                || match buffer.contents() {
                    Contents::Zeros => false,
                    Contents::Fill(_) => first && self.work.is_packed(id),
                    Contents::Data(_) | Contents::Unread => first,
                }
        };
        for piece in declared.buffer_ids().filter(given).flat_map(|id| self.work.pieces(id)) {
            state.set(self, piece.buffer, piece.range);
        }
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

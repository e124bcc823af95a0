//! Chooses a site for every node.
//!
//! No single model of a real graph is both quick and right, so the default proposes a few placements
//! and lets the simulator choose: everything on the best device, the policy's schedule, clusters that
//! keep their data to themselves, and tiles dealt to hosts. Any other policy is followed as it is.
//! In a large graph a rougher sketch stands in for the simulator.

mod choices;
mod choose;
mod cluster;
mod cyclic;
mod explain;
mod feeds;
mod follow;
mod greedy;
mod model;
mod schedule;
mod sketch;

use fixedbitset::FixedBitSet;

use self::choices::Choices;
pub(crate) use self::choose::Candidate;
use self::choose::Origin;
use self::model::Model;
use crate::graph::Mistake;
use crate::plan::cost::{self, Evidence};
use crate::plan::dag::Dag;
use crate::plan::ir::{Directives, Work, WorkId, WorkNode, WorkOp};
use crate::plan::machine::eligible::Eligibility;
use crate::plan::policy::{Policy, Refine};
use crate::types::Site;

/// A measured kernel that is shorter than this many launches stays in its neighbours' queue.
const LAUNCHES_PER_EVENT: f64 = 3.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Placement {
    /// Empty when everything is on the first host.
    sites: Vec<Site>,
    /// Each node's place in the order of issue. Empty when that is the declared one.
    ranks: Vec<u32>,
    /// The kernels that are known to be too short to gain from overlapping others.
    brief: FixedBitSet,
    verdict: explain::Verdict,
}

/// A node that cannot be placed.
pub(super) type Refusal = (WorkId, Mistake);

impl Placement {
    #[inline]
    pub fn site(&self, node: WorkId) -> Site {
        self.sites.get(node.index()).copied().unwrap_or(Site::HOST)
    }

    pub fn is_host_only(&self) -> bool {
        self.sites.is_empty()
    }

    /// The nodes in the order to issue them, if that is not the declared one.
    pub fn order(&self, nodes: std::ops::Range<u32>) -> Option<Vec<u32>> {
        (!self.ranks.is_empty()).then(|| {
            let mut order: Vec<_> = nodes.collect();
            order.sort_unstable_by_key(|&node| self.ranks[node as usize]);
            order
        })
    }

    /// Whether a kernel may take long enough to gain from overlapping others.
    pub fn is_worth_an_event(&self, node: WorkId) -> bool {
        !self.brief.contains(node.index())
    }

    /// Whether any node could have gone elsewhere.
    pub fn had_choice(&self) -> bool {
        self.verdict.free.count_ones(..) > 0
    }

    /// From how many runs a device that was left closed might repay opening it and building for it.
    pub fn pays_after(&self) -> Option<f64> {
        self.verdict.pays_after
    }

    /// `sites` is `None` for the nodes that follow the data. `starts` may be empty.
    fn new(judge: &Eligibility<'_>, mut sites: Vec<Option<Site>>, starts: &[f64], urgency: &[i32]) -> Self {
        let (work, machine) = (judge.work, judge.machine);
        follow::follow_data(judge, &mut sites);
        let mut sites: Vec<_> = sites.into_iter().map(|site| site.unwrap_or(Site::HOST)).collect();
        let mut brief = FixedBitSet::with_capacity(sites.len());
        for (id, device) in work.node_ids().filter_map(|id| Some((id, sites[id.index()].device()?))) {
            let (time, evidence) = cost::kernel(work, id, machine, device);
            brief.set(id.index(), is_brief(time, evidence, machine.devices[device].speed.launch_us));
        }
        let mut ranks = Vec::new();
        if !starts.is_empty() || !urgency.is_empty() {
            // Each part of the key grows along every edge, so the order is topological.
            let mut order: Vec<_> = (0..sites.len()).collect();
            order.sort_by_key(|&node| {
                (std::cmp::Reverse(urgency.get(node)), starts.get(node).map(|start| start.to_bits()))
            });
            ranks.resize(order.len(), 0);
            (0..).zip(order).for_each(|(rank, node)| ranks[node] = rank);
        }
        if sites.iter().all(|&site| site == Site::HOST) {
            sites.clear();
        }
        Self { sites, ranks, brief, verdict: explain::Verdict::default() }
    }
}

/// Whether a kernel is known to be too short to gain from overlapping others.
fn is_brief(time: f64, evidence: Evidence, launch_us: f64) -> bool {
    match evidence {
        Evidence::Measured => time <= LAUNCHES_PER_EVENT * launch_us,
        Evidence::Hint => time <= launch_us,
        _ => false,
    }
}

/// The placement to fall back on, and its rivals for [`Plan::choose`](crate::plan::Plan::choose).
pub(super) fn place(judge: &Eligibility<'_>) -> Result<(Placement, Vec<Candidate>), Refusal> {
    let work = judge.work;
    let is_plain =
        |node: &WorkNode| matches!(node.op, WorkOp::Host) && node.directives() == Directives::default();
    if work.is_known_plain() || work.nodes().all(is_plain) {
        return Ok(Default::default());
    }
    let own_policy = judge.options.policy.name() != Refine.name();
    let (mut choices, urgency) = (Choices::new(judge)?, urgency(work));
    let free = choices.free();
    let pays_after = (!own_policy && !free.is_clear()).then(|| choices.narrow(judge)).flatten();
    let place = |sites, starts: &[f64], origin| {
        let verdict = explain::Verdict { free: free.clone(), origin, pays_after, rival: None };
        Placement { verdict, ..Placement::new(judge, sites, starts, &urgency) }
    };
    if choices.free().is_clear() {
        return Ok((place(choices.firsts(), &[], Origin::Home), Vec::new()));
    }
    let model = Model::new(judge, &choices, !own_policy);
    if own_policy {
        let (sites, starts) = schedule::schedule(&model)?;
        return Ok((place(sites, &starts, Origin::Policy), Vec::new()));
    }
    let mut proposals: Vec<_> =
        model.homes().into_iter().map(|home| (model.at_home(home), Vec::new(), Origin::Home)).collect();
    let clusters = cluster::cluster(&model);
    proposals
        .extend(cyclic::cyclic(&model, &clusters).map(|(sites, starts)| (sites, starts, Origin::Cyclic)));
    proposals.push((clusters, Vec::new(), Origin::Clusters));
    let mut parallel = true;
    if schedule::is_affordable(&model) {
        let (sites, starts) = schedule::schedule(&model)?;
        parallel = model.devices_chosen(&sites).count_ones(..) > 1;
        proposals.push((sites, starts, Origin::Policy));
    } else {
        proposals.push((greedy::greedy(&model), Vec::new(), Origin::Greedy));
    }
    let mut candidates = Vec::<Candidate>::new();
    for (at, (sites, starts, origin)) in proposals.iter().enumerate() {
        if proposals[..at].iter().all(|earlier| earlier.0 != *sites) {
            candidates.push(Candidate::new(&model, sites, place(sites.clone(), starts, *origin), parallel));
        }
    }
    let first = candidates[0].placement.clone();
    if candidates.len() == 1 {
        candidates.clear();
    }
    Ok((first, candidates))
}

/// For each node, the highest priority among it and all that wait for it. Empty if none has one.
fn urgency(work: &Work) -> Vec<i32> {
    if work.nodes().all(|node| node.directives().priority == 0) {
        return Vec::new();
    }
    let dag = Dag::of(work, work.node_ids());
    let own = |vertex| dag.node(vertex).map_or(i32::MIN, |id| work.node(id).directives().priority);
    let mut urgency: Vec<_> = dag.vertices().map(own).collect();
    for vertex in dag.vertices().rev() {
        for pred in dag.preds(vertex) {
            urgency[pred as usize] = urgency[pred as usize].max(urgency[vertex as usize]);
        }
    }
    dag.nodes().map(|(_, vertex)| urgency[vertex as usize]).collect()
}

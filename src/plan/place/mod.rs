//! Chooses a site for every node.
//!
//! No single model of a real graph is both quick and right, so the default proposes a few placements
//! for [`choose`](super::choose) to simulate: everything on the best device, the policy's schedule, clusters that
//! keep their data to themselves, and tiles dealt to hosts. Any other policy is followed as it is.
//! In a large graph a rougher sketch stands in for the simulator.

mod candidate;
mod choices;
mod cluster;
mod cyclic;
mod feeds;
mod follow;
mod greedy;
mod model;
mod placement;
mod schedule;
mod sketch;
mod verdict;

pub(crate) use self::candidate::Candidate;
use self::choices::Choices;
use self::model::Model;
pub(crate) use self::placement::{Placement, Refusal};
use self::verdict::{Proposer, Verdict};
use crate::plan::dag::Dag;
use crate::plan::ir::{Directives, Work, WorkNode, WorkOp};
use crate::plan::machine::eligible::Eligibility;
use crate::plan::policy::{Policy, Refine};
use crate::types::Site;

/// The placements that are worth a look.
pub(crate) enum Proposals {
    Only(Placement),
    /// `home` has everything on the best device, and is kept unless a rival is better.
    Several {
        home: Candidate,
        rivals: Vec<Candidate>,
    },
}

/// A placement before the nodes that follow the data have sites.
struct Draft {
    proposer: Proposer,
    sites: Vec<Option<Site>>,
    /// When each node starts. Empty to issue them as declared.
    starts: Vec<f64>,
}

impl Draft {
    fn in_declared_order(proposer: Proposer, sites: Vec<Option<Site>>) -> Self {
        Self { proposer, sites, starts: Vec::new() }
    }

    fn by_policy(model: &Model<'_>) -> Result<Self, Refusal> {
        let (sites, starts) = schedule::schedule(model)?;
        Ok(Self { proposer: Proposer::Policy, sites, starts })
    }
}

pub(super) fn place(judge: &Eligibility<'_>) -> Result<Proposals, Refusal> {
    let work = judge.work;
    let is_plain =
        |node: &WorkNode| matches!(node.op, WorkOp::Host) && node.directives() == Directives::default();
    if work.is_known_plain() || work.nodes().all(is_plain) {
        return Ok(Proposals::Only(Placement::default()));
    }
    let has_own_policy = judge.options.policy.name() != Refine.name();
    let mut choices = Choices::new(judge)?;
    let free = choices.free();
    let pays_after = if has_own_policy || free.is_clear() { None } else { choices.narrow(judge) };
    let urgency = urgency(work);
    let complete = |draft: &Draft| {
        let mut placement = Placement::new(judge, draft.sites.clone(), &draft.starts, &urgency);
        placement.verdict = Verdict { free: free.clone(), proposer: draft.proposer, pays_after, rival: None };
        placement
    };
    if choices.free().is_clear() {
        return Ok(Proposals::Only(complete(&Draft::in_declared_order(Proposer::Home, choices.firsts()))));
    }
    let model = Model::new(judge, &choices, !has_own_policy);
    if has_own_policy {
        return Ok(Proposals::Only(complete(&Draft::by_policy(&model)?)));
    }

    let drafts = drafts(&model)?;
    // A list schedule that keeps to one device shows that the nodes cannot overlap.
    let is_serial = |draft: &Draft| model.devices_chosen(&draft.sites).count_ones(..) <= 1;
    let can_overlap = !drafts.iter().any(|draft| draft.proposer == Proposer::Policy && is_serial(draft));
    let mut candidates = Vec::new();
    for (index, draft) in drafts.iter().enumerate() {
        if drafts[..index].iter().all(|earlier| earlier.sites != draft.sites) {
            candidates.push(Candidate::new(&model, &draft.sites, complete(draft), can_overlap));
        }
    }
    let home = candidates.remove(0);
    Ok(if candidates.is_empty() {
        Proposals::Only(home.placement)
    } else {
        Proposals::Several { home, rivals: candidates }
    })
}

/// What each way of placing proposes. The first has everything on the best device.
fn drafts(model: &Model<'_>) -> Result<Vec<Draft>, Refusal> {
    let at_home = |home| Draft::in_declared_order(Proposer::Home, model.at_home(home));
    let mut drafts: Vec<_> = model.homes().into_iter().map(at_home).collect();
    let clusters = cluster::cluster(model);
    if let Some((sites, starts)) = cyclic::cyclic(model, &clusters) {
        drafts.push(Draft { proposer: Proposer::Cyclic, sites, starts });
    }
    drafts.push(Draft::in_declared_order(Proposer::Clusters, clusters));
    drafts.push(if schedule::is_affordable(model) {
        Draft::by_policy(model)?
    } else {
        Draft::in_declared_order(Proposer::Greedy, greedy::greedy(model))
    });
    Ok(drafts)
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

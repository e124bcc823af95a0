//! Chooses a site for every node.
//!
//! Host nodes have no choice, and a [`Policy`](super::policy::Policy) places the kernels. Copies, fills
//! and uploads cost little wherever they run, so they follow the data.

use rustc_hash::FxHashMap;

use super::cost;
use super::eligible::Eligibility;
use super::hazard::{Tracker, Use};
use super::policy::{Budget, Problem};
use crate::graph::{Access, BufferId, Declarations, Mistake, NodeId, Op};
use crate::types::Site;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Placement {
    /// Empty when everything is on the first host.
    sites: Vec<Site>,
    /// When the policy starts each node. Empty when it was not asked.
    starts: Vec<f64>,
}

/// A node that cannot be placed.
pub(super) type Refusal = (NodeId, Mistake);

impl Placement {
    #[inline]
    pub fn site(&self, node: NodeId) -> Site {
        self.sites.get(node.index()).copied().unwrap_or(Site::HOST)
    }

    pub fn is_host_only(&self) -> bool {
        self.sites.is_empty()
    }

    /// The nodes in the order to issue them, if that is not the declared one.
    pub fn order(&self, nodes: std::ops::Range<u32>) -> Option<Vec<u32>> {
        (!self.starts.is_empty()).then(|| {
            let mut order: Vec<_> = nodes.collect();
            order.sort_by(|&a, &b| self.starts[a as usize].total_cmp(&self.starts[b as usize]));
            order
        })
    }
}

pub(super) fn place(judge: &Eligibility<'_>) -> Result<Placement, Refusal> {
    let data = judge.data;
    if data.nodes.iter().all(|node| matches!(node.op, Op::Host(_)) && node.options.is_none()) {
        return Ok(Placement::default());
    }
    // `None` for a node that follows the data.
    let choices = data.node_ids().map(|id| choices(judge, id).map_err(|mistake| (id, mistake)));
    let choices: Vec<Option<Vec<Site>>> = choices.collect::<Result<_, _>>()?;
    let mut sites: Vec<_> = choices.iter().map(|sites| sites.as_ref().map(|sites| sites[0])).collect();
    let mut starts = Vec::new();
    let prioritised = data.nodes.iter().any(|node| node.options().priority != 0);
    if prioritised || choices.iter().flatten().any(|sites| sites.len() > 1) {
        starts = schedule(judge, &choices, &mut sites)?;
    }
    follow_data(judge, &mut sites);
    let mut sites: Vec<_> = sites.into_iter().map(|site| site.unwrap_or(Site::HOST)).collect();
    if sites.iter().all(|&site| site == Site::HOST) {
        sites.clear();
    }
    Ok(Placement { sites, starts })
}

fn choices(judge: &Eligibility<'_>, id: NodeId) -> Result<Option<Vec<Site>>, Mistake> {
    let (node, accesses) = (judge.data.node(id), judge.data.accesses(id));
    let pin = node.options().pin;
    let images = || accesses.iter().any(|access| judge.data.buffer(access.buffer).image().is_some());
    Ok(match node.op {
        Op::Kernel(_) => Some(judge.devices(node, accesses)?),
        Op::Copy | Op::Fill(_) if images() => Some(vec![Site::HOST]),
        Op::Copy | Op::CopyBox(_) | Op::Fill(_) | Op::Upload if pin.is_some() => {
            Some(judge.devices(node, accesses)?)
        }
        Op::Host(_) if pin.is_some() && judge.machine.hosts > 1 => {
            Some(vec![judge.machine.host_of(Site::Device(judge.pinned(pin)?[0] as u16))])
        }
        Op::Host(_) | Op::Combine(_) | Op::Download | Op::Notify(_) => Some(vec![Site::HOST]),
        _ => None,
    })
}

/// Asks the policy. Returns when it starts each node.
fn schedule(
    judge: &Eligibility<'_>,
    choices: &[Option<Vec<Site>>],
    sites: &mut [Option<Site>],
) -> Result<Vec<f64>, Refusal> {
    let (data, machine) = (judge.data, judge.machine);
    let all: Vec<_> = machine.device_sites().chain((0..machine.hosts as u16).map(Site::Host)).collect();
    let mut problem = Problem::new(all.len());
    for (from, &a) in all.iter().enumerate() {
        if a.device().is_none() {
            problem.set_unlimited(from);
        }
        for (to, &b) in all.iter().enumerate().filter(|&(to, _)| to != from) {
            let route = machine.route(a, b);
            problem.set_link(from, to, 1e3 * route.gb_s, route.latency_us);
        }
    }

    let (free, mut tracker) = (vec![0.0; all.len()], Tracker::new(data.buffers.len()));
    let (mut tasks, mut nodes) = (Vec::new(), Vec::new());
    let mut touched = vec![false; data.buffers.len()];
    let mut total = 0.0;
    for id in data.node_ids() {
        let (node, accesses) = (data.node(id), data.accesses(id));
        let uses: Vec<_> = accesses.iter().map(|access| Use::of(data, access)).collect();
        let mut found = Vec::new();
        tracker.conflicts(&uses, &mut found, &mut |_, waits: &[usize]| {
            let join = problem.add_task(&free);
            waits.iter().for_each(|&wait| problem.add_edge(wait, join, 0.0));
            nodes.push(None);
            join
        });
        // An input comes from the host in every run, at a cost to the first node that reads it.
        let fresh: usize = (accesses.iter().map(|access| access.buffer))
            .filter(|&buffer| {
                data.buffer(buffer).role.input && !std::mem::replace(&mut touched[buffer.index()], true)
            })
            .map(|buffer| data.buffer(buffer).bytes())
            .sum();
        let mut costs = free.clone();
        if let Some(able) = &choices[id.index()] {
            costs.fill(f64::INFINITY);
            for &site in able {
                let upload = if fresh > 0 { machine.route(Site::HOST, site).time(fresh) } else { 0.0 };
                let index = site
                    .device()
                    .unwrap_or_else(|| all.iter().rposition(|&known| known == site).unwrap_or(0));
                costs[index] = upload + cost::estimate(data, node, accesses, machine, site);
            }
        }
        total += costs.iter().copied().fold(f64::INFINITY, f64::min);
        let task = problem.add_task(&costs);
        problem.set_priority(task, node.options().priority);
        found.sort_unstable();
        found.dedup();
        for earlier in found {
            problem.add_edge(
                earlier,
                task,
                nodes[earlier].map_or(0, |earlier| flow(data, earlier, id)) as f64,
            );
        }
        tracker.record(&uses, &task);
        tasks.push(task);
        nodes.push(Some(id));
    }

    let policy = &judge.options.policy;
    let schedule = policy.schedule(&problem, Budget::from_micros(total / 10.0));
    if let Err(error) = schedule.check(&problem) {
        return Err((
            NodeId(0),
            Mistake::Invalid(format!("policy `{}` gave a bad schedule: {error}", policy.name())),
        ));
    }
    for (site, &task) in sites.iter_mut().zip(&tasks).filter(|(site, _)| site.is_some()) {
        *site = Some(all[schedule.tasks[task].processor]);
    }
    // A policy is allowed some rounding, but no node may start before one that it waits for.
    let mut starts: Vec<_> = schedule.tasks.iter().map(|task| task.start).collect();
    for edge in problem.edges() {
        starts[edge.to] = starts[edge.to].max(starts[edge.from]);
    }
    Ok(tasks.into_iter().map(|task| starts[task]).collect())
}

/// The bytes that `later` needs of those that `earlier` had at hand.
fn flow(data: &Declarations, earlier: NodeId, later: NodeId) -> usize {
    let needs = data.accesses(later).iter().filter(|access| access.mode.needs_contents());
    needs
        .map(|need| {
            let shared = data.accesses(earlier).iter().filter_map(|had| had.overlap(need));
            shared.map(|range| range.len()).max().unwrap_or(0) * data.buffer(need.buffer).ty.size()
        })
        .sum()
}

/// A copy goes where its source was last used. Failing that it goes, like a fill or an upload, where
/// its target is next used, in this run or the next. A tile is gathered where the whole is used.
fn follow_data(judge: &Eligibility<'_>, sites: &mut [Option<Site>]) {
    let data = judge.data;
    let gathers = |accesses: &[Access]| data.buffer(accesses[0].buffer).tile_of() == Some(accesses[1].buffer);
    let forwards = data.node_ids().map(|id| (id, true));
    let backwards = || data.node_ids().rev().map(|id| (id, false));
    let (mut last, mut next) = (FxHashMap::default(), FxHashMap::default());
    for (id, forwards) in forwards.chain(backwards()).chain(backwards()) {
        let (node, accesses) = (data.node(id), data.accesses(id));
        let seen: &mut FxHashMap<BufferId, Site> = if forwards { &mut last } else { &mut next };
        let guide = match (&node.op, forwards) {
            (Op::Copy | Op::CopyBox(_), true) if !gathers(accesses) => Some(accesses[0].buffer),
            (Op::Copy | Op::CopyBox(_), false) => Some(accesses[1].buffer),
            (Op::Fill(_) | Op::Upload, false) => Some(accesses[0].buffer),
            _ => None,
        };
        let able =
            |site: &Site| site.device().is_none_or(|device| judge.check(node, accesses, device).is_ok());
        let site = &mut sites[id.index()];
        *site = site.or_else(|| seen.get(&guide?).copied().filter(able));
        if let (Some(site), false) = (*site, matches!(node.op, Op::Download | Op::Notify(_))) {
            seen.extend(accesses.iter().map(|access| (access.buffer, site)));
        }
    }
    // An upload that nothing follows still goes to a device.
    for id in data.node_ids().filter(|&id| matches!(data.node(id).op, Op::Upload)) {
        if sites[id.index()].and_then(Site::device).is_none() {
            sites[id.index()] = judge.devices(data.node(id), data.accesses(id)).ok().map(|able| able[0]);
        }
    }
}

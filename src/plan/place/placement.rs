//! Where each node runs, and the order in which nodes are issued.

use fixedbitset::FixedBitSet;

use super::follow::follow_data;
use super::verdict::Verdict;
use crate::graph::Mistake;
use crate::plan::cost::{self, Evidence};
use crate::plan::ir::WorkId;
use crate::plan::machine::eligible::Eligibility;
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
    pub verdict: Verdict,
}

/// A node that cannot be placed.
pub(crate) struct Refusal {
    pub node: WorkId,
    pub mistake: Mistake,
}

impl Placement {
    #[inline]
    pub fn site(&self, node: WorkId) -> Site {
        self.sites.get(node.index()).copied().unwrap_or(Site::HOST)
    }

    pub fn is_host_only(&self) -> bool {
        self.sites.is_empty()
    }

    /// The nodes in the order to issue them, if that is not the declared one.
    pub fn order(&self, nodes: impl Iterator<Item = u32>) -> Option<Vec<u32>> {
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
    pub(super) fn new(
        judge: &Eligibility<'_>,
        mut sites: Vec<Option<Site>>,
        starts: &[f64],
        urgency: &[i32],
    ) -> Self {
        let work = judge.work;
        let machine = judge.machine;
        follow_data(judge, &mut sites);
        let mut sites: Vec<_> = sites.into_iter().map(|site| site.unwrap_or(Site::HOST)).collect();
        let mut brief = FixedBitSet::with_capacity(sites.len());
        for (id, device) in work.node_ids().filter_map(|id| Some((id, sites[id.index()].device()?))) {
            let cost::KernelTime { micros: time, evidence } = cost::kernel(work, id, machine, device);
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
        Self { sites, ranks, brief, verdict: Verdict::default() }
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

//! The numbers that every way of placing works from: what each node costs, how often it runs, and what
//! it would cost to be away from its data.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::choices::Choices;

use super::feeds::{CALLER, Feed, feeds};
use crate::plan::dag::Dag;
use crate::plan::ir::ids;
use crate::plan::machine::eligible::Eligibility;
use crate::plan::{Connection, cost};
use crate::types::{Adjacency, Site};

pub(super) struct Model<'a> {
    pub judge: &'a Eligibility<'a>,
    pub choices: &'a Choices,
    pub blocks: Vec<Range<u32>>,
    /// How often a run executes each node.
    pub weights: Vec<f64>,
    pub feeds: Vec<Feed>,
    /// For each node, its feeds in either direction.
    pub touching: Adjacency,
    /// For each node, one entry for each group of devices, or one for a host.
    costs: Vec<f64>,
}

impl<'a> Model<'a> {
    /// With `doubt`, a kernel that nothing is known of is not taken to be tiny.
    pub fn new(judge: &'a Eligibility<'a>, choices: &'a Choices, doubt: bool) -> Self {
        let work = judge.work;
        let feeds = feeds(work, judge.machine, &|node| choices.of[node].is_none());
        let mut touching = vec![Vec::new(); work.node_count()];
        for (at, feed) in (0..).zip(&feeds) {
            let ends = [feed.from, feed.to].into_iter().filter(|&end| end != CALLER);
            ends.for_each(|end| touching[end as usize].push(at));
        }
        let mut model = Self {
            judge,
            choices,
            blocks: work.blocks(),
            weights: cost::weights(work, judge.machine),
            feeds,
            touching: touching.into_iter().collect(),
            costs: vec![0.0; work.node_count() * choices.leaders.len()],
        };
        let machine = if doubt { cost::doubting(judge.machine) } else { judge.machine.clone() };
        for nodes in model.blocks.clone() {
            model.price(nodes, &machine);
        }
        model
    }

    /// A kernel that leaves room on its device costs its share of that, as far as there are others at
    /// the same depth of the graph to take the rest.
    fn price(&mut self, nodes: Range<u32>, machine: &crate::plan::Machine) {
        let work = self.judge.work;
        let leaders = &self.choices.leaders;
        let dag = Dag::of(work, ids(&nodes));
        let is_kernel = |vertex| dag.node(vertex).is_some_and(|id| work.node(id).launch().is_some());
        let depths = dag.earliest_starts(|vertex| usize::from(is_kernel(vertex)));
        for (group, &leader) in leaders.iter().enumerate() {
            let device = &machine.devices[leader];
            let queues = f64::from(device.queues(self.judge.options));
            let times: Vec<_> =
                ids(&nodes).map(|id| cost::kernel(work, id, machine, leader).micros).collect();
            let mut time_at_depth = vec![0.0; dag.len()];
            for ((_, vertex), time) in dag.nodes().zip(&times) {
                time_at_depth[depths[vertex as usize]] += time;
            }
            for ((id, vertex), time) in dag.nodes().zip(times) {
                let cost = match (work.node(id).launch(), self.choices.sites(id.index()).first()) {
                    (_, None) => 0.0,
                    (Some(launch), _) => {
                        let of_device = cost::share(launch, device).max(1.0 / queues);
                        let of_depth = time / time_at_depth[depths[vertex as usize]];
                        device.speed.launch_us + time * of_device.max(of_depth)
                    }
                    (_, Some(Site::Host(_))) => cost::estimate(work, id, machine, Site::HOST),
                    _ => cost::estimate(work, id, machine, Site::Device(leader as u16)),
                };
                // Absurd hints and speeds must still add up.
                self.costs[id.index() * leaders.len() + group] = cost.min(1e18);
            }
        }
    }

    /// Microseconds for one execution, by group of devices.
    pub fn costs(&self, node: usize) -> &[f64] {
        &self.costs[node * self.choices.leaders.len()..][..self.choices.leaders.len()]
    }

    pub fn cost(&self, node: usize, site: Site) -> f64 {
        self.costs(node)[self.group(site)]
    }

    pub fn group(&self, site: Site) -> usize {
        site.device().map_or(0, |device| self.choices.groups[device])
    }

    /// The microseconds of a run that a node takes at its first choice.
    pub fn work(&self, node: usize) -> f64 {
        self.choices.sites(node).first().map_or(0.0, |&site| self.weights[node] * self.cost(node, site))
    }

    pub fn feeds_into(&self, node: u32) -> impl Iterator<Item = &Feed> {
        self.touching.row(node).iter().map(|&at| &self.feeds[at as usize]).filter(move |feed| feed.to == node)
    }

    /// The sites of the nodes that have just one.
    pub fn fixed(&self) -> Vec<Option<Site>> {
        let only = |node| <[Site; 1]>::try_from(self.choices.sites(node)).ok().map(|[site]| site);
        (0..self.weights.len()).map(only).collect()
    }

    /// Adds, for each device, the microseconds a run that it would take to feed these nodes there from
    /// the nodes that have `sites`, and those from these.
    pub fn add_pull(&self, nodes: &[u32], sites: &[Option<Site>], scale: f64, costs: &mut [f64]) {
        let machine = self.judge.machine;
        let cross =
            |link: Connection, times: f64, bytes: f64| times * link.latency_us + bytes / (1e3 * link.gb_s);
        let mut all_times = 0.0;
        let mut all_bytes = 0.0;
        let mut to_any = 0.0;
        let mut at_hosts = vec![0.0; machine.hosts];
        for &node in nodes {
            for feed in self.touching.row(node).iter().map(|&at| &self.feeds[at as usize]) {
                let other = if feed.to == node { feed.from } else { feed.to };
                let Some(site) = sites.get(other as usize).copied().unwrap_or(Some(Site::HOST)) else {
                    continue;
                };
                let times = scale * feed.times / feed.readers;
                let bytes = times * feed.bytes;
                all_times += times;
                all_bytes += bytes;
                if let Site::Host(host) = machine.host_of(site) {
                    at_hosts[usize::from(host)] += cross(machine.network, times, bytes);
                }
                if let Some(device) = site.device() {
                    let leg = cross(machine.devices[device].link, times, bytes);
                    to_any += leg;
                    costs[device] -= 2.0 * leg;
                }
            }
        }
        if all_times > 0.0 {
            to_any += cross(machine.network, all_times, all_bytes);
            for (cost, device) in costs.iter_mut().zip(&machine.devices) {
                *cost += to_any + cross(device.link, all_times, all_bytes) - at_hosts[device.host];
            }
        }
    }

    /// The devices that would do best with all that they can run: one, or two of different models.
    pub fn homes(&self) -> Vec<usize> {
        let machine = self.judge.machine;
        let choices = self.choices;
        let free: Vec<_> = choices.free().ones().map(|node| node as u32).collect();
        let runs = machine.learned.runs.unwrap_or(1.0);
        let mut scores: Vec<_> = choices.setup.iter().map(|setup| setup / runs).collect();
        self.add_pull(&free, &self.fixed(), 1.0, &mut scores);
        let mut sums = vec![Vec::new(); choices.sets.len()];
        for (node, set) in free.iter().filter_map(|&node| Some((node as usize, choices.of[node as usize]?))) {
            let sums = &mut sums[set as usize];
            sums.resize(choices.leaders.len(), 0.0);
            sums.iter_mut().zip(self.costs(node)).for_each(|(sum, cost)| *sum += self.weights[node] * cost);
        }
        let mut useful = FixedBitSet::with_capacity(scores.len());
        for (set, sums) in choices.sets.iter().zip(sums).filter(|(_, sums)| !sums.is_empty()) {
            let elsewhere = set.iter().map(|&site| sums[self.group(site)]).fold(f64::INFINITY, f64::min);
            for (site, score) in machine.device_sites().zip(&mut scores) {
                // What it cannot run also has to be fed.
                *score +=
                    if set.binary_search(&site).is_ok() { sums[self.group(site)] } else { 1.5 * elsewhere };
            }
            useful.extend(set.iter().filter_map(|site| site.device()));
        }
        let mut ranked: Vec<_> = useful.ones().collect();
        ranked.sort_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        let best = ranked[0];
        let rival = |&&other: &&usize| {
            !machine.devices[other].is_like(&machine.devices[best]) && scores[other] < 2.0 * scores[best]
        };
        std::iter::once(best).chain(ranked.iter().find(rival).copied()).collect()
    }

    /// Every node on `home` if it can be, and else where it costs least.
    pub fn at_home(&self, home: usize) -> Vec<Option<Site>> {
        let home = Site::Device(home as u16);
        let place = |node| match self.choices.sites(node) {
            able if able.binary_search(&home).is_ok() => Some(home),
            able => able.iter().copied().min_by_key(|&site| self.cost(node, site).to_bits()),
        };
        (0..self.weights.len()).map(place).collect()
    }

    /// The devices that the nodes with a choice are on.
    pub fn devices_chosen(&self, sites: &[Option<Site>]) -> FixedBitSet {
        self.choices.free().ones().filter_map(|node| sites[node]?.device()).collect()
    }
}

//! Places the work so that its data stays where it is.
//!
//! Nodes that exchange the most are merged into clusters, and the clusters are dealt to the devices by
//! load. This sees what a list schedule cannot: data that is carried from round to round, and memory
//! that runs out. It is blind to the order of nodes, which a list schedule sees.

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashSet;

use super::feeds::{CALLER, Feed};
use super::model::Model;
use crate::plan::ir::WorkId;
use crate::types::Site;

/// How far over an even share of the work a cluster may grow by choice.
const SLACK: f64 = 1.02;

pub(super) fn cluster(model: &Model<'_>) -> Vec<Option<Site>> {
    let work = model.judge.work;
    let machine = model.judge.machine;
    let choices = model.choices;
    let mut sites = model.fixed();
    let mut loads = vec![0.0; machine.devices.len()];
    for (node, device) in sites.iter().enumerate().filter_map(|(node, site)| Some((node, (*site)?.device()?)))
    {
        loads[device] += model.work(node);
    }
    let mut room: Vec<_> = machine
        .devices
        .iter()
        .map(|each| model.judge.options.usable_memory(&each.capabilities) as f64)
        .collect();
    let mut held = FxHashSet::default();
    let mut pull = loads.clone();
    for members in merge(model) {
        let mut effort = vec![0.0; choices.leaders.len()];
        for node in members.iter().map(|&node| node as usize) {
            effort
                .iter_mut()
                .zip(model.costs(node))
                .for_each(|(sum, cost)| *sum += model.weights[node] * cost);
        }
        let mut buffers: Vec<_> = members
            .iter()
            .flat_map(|&node| work.accesses(WorkId(node)))
            .map(|access| access.buffer)
            .collect();
        buffers.sort_unstable();
        buffers.dedup();
        let bytes: f64 = buffers.iter().map(|&buffer| work.buffer(buffer).bytes() as f64).sum();
        let rounds = members.iter().map(|&node| model.weights[node as usize]).fold(0.0, f64::max);
        let missing = |held: &FxHashSet<_>, device: usize| -> f64 {
            let new = buffers.iter().filter(|&&buffer| !held.contains(&(device, buffer)));
            new.map(|&buffer| work.buffer(buffer).bytes() as f64).sum()
        };
        pull.fill(0.0);
        model.add_pull(&members, &sites, 1.0, &mut pull);
        let cost = |device: usize| {
            // What does not fit goes out and comes back each time.
            let over =
                if bytes > room[device] { missing(&held, device) - room[device].max(0.0) } else { 0.0 };
            let paging = 2.0 * rounds * over.max(0.0) / (1e3 * machine.devices[device].link.gb_s);
            effort[choices.groups[device]] + pull[device] + paging
        };
        let runs = machine.learned.runs.unwrap_or(1.0);
        let able = choices.sites(members[0] as usize).iter().filter_map(|site| site.device());
        let scores = able.map(|device| (device, loads[device] + cost(device) + choices.setup[device] / runs));
        let Some((best, _)) = scores.min_by(|a, b| a.1.total_cmp(&b.1)) else { continue };
        loads[best] += cost(best);
        room[best] -= missing(&held, best);
        held.extend(buffers.iter().map(|&buffer| (best, buffer)));
        members.iter().for_each(|&node| sites[node as usize] = Some(Site::Device(best as u16)));
    }
    sites
}

/// The clusters, those with the most work first. All in one have the same choices.
fn merge(model: &Model<'_>) -> Vec<Vec<u32>> {
    let choices = model.choices;
    let len = model.weights.len();
    let free = choices.free();
    let mut effort: Vec<_> = (0..len).map(|node| model.work(node)).collect();
    let total: f64 = free.ones().map(|node| effort[node]).sum();
    let fastest = |set: &Vec<Site>| {
        let speeds =
            set.iter().filter_map(|site| Some(model.judge.machine.devices[site.device()?].speed.gflops));
        speeds.clone().fold(0.0, f64::max) / speeds.sum::<f64>()
    };
    let parts: Vec<_> = choices.sets.iter().map(fastest).collect();

    let joins = |feed: &&Feed| {
        feed.from != CALLER
            && free.contains(feed.to as usize)
            && choices.sites(feed.from as usize) == choices.sites(feed.to as usize)
    };
    let mut feeds: Vec<_> = model.feeds.iter().filter(joins).collect();
    // For each node, the one node that feeds it and the one that it feeds; `CALLER` for several.
    let mut partners = vec![[None; 2]; len];
    for feed in feeds.iter().filter(|feed| !feed.carried) {
        for (node, side, other) in [(feed.to, 0, feed.from), (feed.from, 1, feed.to)] {
            let partner = &mut partners[node as usize][side];
            *partner = Some(if partner.is_none_or(|known| known == other) { other } else { CALLER });
        }
    }
    // Parting a chain gains nothing, however much work it is.
    let is_link = |feed: &Feed| {
        feed.in_place
            || !feed.carried
                && partners[feed.to as usize][0] == Some(feed.from)
                && partners[feed.from as usize][1] == Some(feed.to)
    };
    let traffic = |feed: &Feed| feed.times * feed.bytes / feed.readers;
    feeds.sort_by(|a, b| is_link(b).cmp(&is_link(a)).then(traffic(b).total_cmp(&traffic(a))));
    let mut sets = UnionFind::<u32>::new(len);
    for feed in feeds {
        let a = sets.find_mut(feed.from);
        let b = sets.find_mut(feed.to);
        let together = effort[a as usize] + effort[b as usize];
        let most = SLACK * total * choices.of[feed.to as usize].map_or(0.0, |set| parts[set as usize]);
        if (is_link(feed) || together <= most) && sets.union(a, b) {
            effort[sets.find_mut(a) as usize] = together;
        }
    }
    let mut clusters = vec![Vec::new(); len];
    free.ones().for_each(|node| clusters[sets.find_mut(node as u32) as usize].push(node as u32));
    let mut clusters: Vec<_> =
        effort.into_iter().zip(clusters).filter(|(_, members)| !members.is_empty()).collect();
    clusters.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1[0].cmp(&b.1[0])));
    clusters.into_iter().map(|(_, members)| members).collect()
}

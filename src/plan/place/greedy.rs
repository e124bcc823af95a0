//! List scheduling for graphs and machines too large for a policy's table of costs.
//!
//! Nodes are taken as declared, and each is only tried where its data is and on the idlest device.

use std::collections::BTreeSet;

use super::model::Model;
use crate::types::Site;

pub(super) fn greedy(model: &Model<'_>) -> Vec<Option<Site>> {
    let machine = model.judge.machine;
    let (mut sites, mut ends) = (model.fixed(), vec![0.0; model.weights.len()]);
    // Times sort as their bits do.
    let mut free = vec![0.0; machine.devices.len()];
    let mut idlest: BTreeSet<_> = machine.device_sites().map(|site| (0, site)).collect();
    for node in 0..ends.len() {
        let able = |site: &Site| model.choices.sites(node).binary_search(site).is_ok();
        let sources: Vec<_> = (model.feeds_into(node as u32))
            .filter_map(|feed| Some((feed, (*sites.get(feed.from as usize)?)?)))
            .collect();
        let end = |site: Site| {
            let arrivals = sources.iter().map(|&(feed, from)| {
                let route = machine.route(from, site);
                ends[feed.from as usize] + feed.times * (route.latency_us + feed.bytes / (1e3 * route.gb_s))
            });
            let start = arrivals.fold(site.device().map_or(0.0, |device| free[device]), f64::max);
            start + model.weights[node] * model.cost(node, site)
        };
        let Some(&first) = model.choices.sites(node).first() else { continue };
        let idle = sites[node].or_else(|| idlest.iter().map(|&(_, site)| site).find(able));
        let tried =
            sources.iter().map(|&(_, site)| site).filter(able).chain(idle).map(|site| (end(site), site));
        let (end, site) = tried.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((0.0, first));
        (ends[node], sites[node]) = (end, Some(site));
        if let Some(device) = site.device() {
            idlest.remove(&(std::mem::replace(&mut free[device], end).to_bits(), site));
            idlest.insert((end.to_bits(), site));
        }
    }
    sites
}

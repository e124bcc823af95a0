//! Makespans that no schedule can beat.

use super::Link;
use super::list::Lookahead;
use super::network::{Network, later, least};

pub(super) fn lower_bound(network: &Network) -> f64 {
    later(path_bound(network), load_bound(network))
}

/// The longest path when processors are never busy and every link is as good as the best.
fn path_bound(network: &Network) -> f64 {
    let problem = network.problem;
    let mut best = Link { bandwidth: f64::MIN_POSITIVE, latency: f64::INFINITY };
    for from in 0..problem.processors() {
        for (_, link) in problem.links_from(from).iter().enumerate().filter(|&(to, _)| to != from) {
            best.bandwidth = best.bandwidth.max(link.bandwidth);
            best.latency = best.latency.min(link.latency);
        }
    }
    let lookahead = Lookahead::new(network, best);
    let through = |task| {
        let ends = problem.costs(task).iter().zip(lookahead.of(task));
        ends.map(|(cost, rest)| cost + rest).fold(f64::INFINITY, f64::min)
    };
    (0..problem.tasks()).map(through).fold(0.0, later)
}

fn load_bound(network: &Network) -> f64 {
    let problem = network.problem;
    let limited =
        |costs: &&[f64]| (0..costs.len()).all(|at| !problem.is_unlimited(at) || costs[at].is_infinite());
    let work: f64 = (0..problem.tasks()).map(|task| problem.costs(task)).filter(limited).map(least).sum();
    work / problem.processors().max(1) as f64
}

//! Makespans that no schedule can beat, and the processor prices behind the load bound.

use super::list::Lookahead;
use super::network::{Network, later, least, sooner};
use super::{Link, Problem};

/// The most costs that the search for prices reads, beyond its first round.
const PRICING_WORK: usize = 20_000_000;
/// Ends the search in a small problem, where that budget would allow millions of rounds.
const PRICING_ROUNDS: usize = 200;

pub(super) fn lower_bound(network: &Network) -> f64 {
    later(path_bound(network), Prices::new(network.problem, PRICING_WORK).bound)
}

/// The longest path when processors are never busy and every link is as good as the best.
pub(super) fn path_bound(network: &Network) -> f64 {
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
        ends.map(|(cost, rest)| cost + rest).fold(f64::INFINITY, sooner)
    };
    (0..problem.tasks()).map(through).fold(0.0, later)
}

/// What a unit of each processor's time is worth.
///
/// At any prices, the tasks cost at least the sum of their cheapest offers, and a schedule can spend no
/// more than its makespan times the sum of the prices. The prices that make this bound highest (the dual
/// of the load-balancing linear program) also say which tasks a processor is comparatively good at.
pub(super) struct Prices {
    /// At most 1; 0 for an unlimited processor.
    pub of: Vec<f64>,
    pub bound: f64,
}

impl Prices {
    /// Starts from each processor's speed, then raises the price of the overloaded ones, reading about
    /// `work` costs.
    pub fn new(problem: &Problem, work: usize) -> Self {
        let mut prices = speeds(problem);
        let mut best = Self { of: prices.clone(), bound: 0.0 };
        let mut loads = vec![0.0; prices.len()];
        for round in 0..(work / (problem.tasks() * prices.len()).max(1)).clamp(1, PRICING_ROUNDS) {
            let highest = prices.iter().copied().fold(f64::MIN_POSITIVE, later);
            prices.iter_mut().for_each(|price| *price /= highest);
            loads.fill(0.0);
            for task in 0..problem.tasks() {
                let costs = problem.costs(task);
                let mut cheapest = 0;
                let mut offer = f64::INFINITY;
                for (processor, (cost, price)) in costs.iter().zip(&prices).enumerate() {
                    // An infinite cost at price 0 is NaN, which is not less.
                    if cost * price < offer {
                        cheapest = processor;
                        offer = cost * price;
                    }
                }
                loads[cheapest] += costs[cheapest];
            }
            let spent: f64 = loads.iter().zip(&prices).map(|(load, price)| load * price).sum();
            let bound = spent / prices.iter().sum::<f64>();
            if bound.is_nan() || bound == 0.0 {
                break;
            }
            if bound > best.bound {
                best = Self { of: prices.clone(), bound };
            }
            let step = 1.0 / (2.0 + round as f64);
            for (price, load) in prices.iter_mut().zip(&loads) {
                *price *= 1.0 + step * sooner(load / bound - 1.0, 1.0);
            }
        }
        best
    }
}

/// Each limited processor's speed on the tasks that it can run, as a share of the fastest for each task.
pub(super) fn speeds(problem: &Problem) -> Vec<f64> {
    let mut sums = vec![(0.0, 0.0); problem.processors()];
    for task in 0..problem.tasks() {
        let costs = problem.costs(task);
        let fastest = least(costs);
        for (sum, cost) in sums.iter_mut().zip(costs).filter(|(_, cost)| cost.is_finite()) {
            *sum = (sum.0 + fastest, sum.1 + cost);
        }
    }
    let speed = |(processor, &(fastest, own)): (usize, &(f64, f64))| {
        if problem.is_unlimited(processor) || own == 0.0 { 0.0 } else { fastest / own }
    };
    sums.iter().enumerate().map(speed).collect()
}

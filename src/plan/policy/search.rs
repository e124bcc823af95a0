//! Spends a budget on finding a shorter schedule.
//!
//! Randomised list schedules give a few different starting points. Each is annealed by episodes of
//! [`Sweeper`] passes, and after every round the worse half is dropped. Chance comes from a fixed seed.

use fastrand::Rng;

use super::bound::{self, Prices};
use super::list::{self, Lookahead};
use super::network::{Network, later, least};
use super::sweep::{Attempt, Sweeper, Taste};
use super::{Budget, Problem, Schedule};

/// What preparing the search and finishing its result cost, in passes.
const OVERHEAD: u64 = 6;
/// More passes than this find little more in a small problem.
const PASSES_PER_TASK: u64 = 250;
/// Passes with one taste, which fades from each to the next.
const EPISODE: u64 = 12;
/// Starting points, and the best of them that are searched on from. The caps leave a large budget to
/// improving the few.
const MOST_STARTS: u64 = 500;
const MOST_SURVIVORS: u64 = 8;

/// Searches from `first`. Returns nothing if the budget is too small or `first` cannot be beaten; what it
/// does return may be longer than `first` once priorities have reordered it.
pub(super) fn improve(network: &Network, first: &Schedule, budget: Budget) -> Option<Schedule> {
    let problem = network.problem;
    let affordable = (budget.units() / work_of_a_pass(problem)).checked_sub(OVERHEAD)?;
    let passes = affordable.min(problem.tasks() as u64 * PASSES_PER_TASK);
    if passes < 2 {
        return None;
    }
    let prices = Prices::new(problem, (passes as usize).saturating_mul(problem.tasks()));
    let floor = later(prices.bound, bound::path_bound(network)) * (1.0 + 1e-9);
    if first.makespan() <= floor {
        return None;
    }
    let work: f64 = (0..problem.tasks()).map(|task| least(problem.costs(task))).sum();
    let mut search = Search {
        network,
        sweeper: Sweeper::new(network, &prices.of),
        random: Rng::with_seed(1),
        unit: later(work, first.makespan() / 16.0) / problem.tasks() as f64,
        floor,
    };

    let starts = (passes / 8).min(MOST_STARTS);
    let survivors = (passes / 80).clamp(1, MOST_SURVIVORS) as usize;
    let mut pool = search.starting_points(first, &prices.of, starts, survivors);
    let rounds = pool.len().ilog2() + 1;
    for round in 0..rounds {
        let each = (passes - starts) / u64::from(rounds) / pool.len() as u64;
        let heat = |round| 1.0 - f64::from(round) / f64::from(rounds);
        for draft in &mut pool {
            search.anneal(draft, each, heat(round), heat(round + 1));
        }
        let half = pool.len().div_ceil(2);
        keep_shortest(&mut pool, half);
    }

    let best = &pool[0];
    let order = network.order_by(|task| -best.start(task));
    Some(list::place(network, &order, |task, penalties| list::only(best.tasks[task].processor, penalties)))
}

/// The units of [`Budget`] that one pass takes.
fn work_of_a_pass(problem: &Problem) -> u64 {
    let [tasks, edges, processors] =
        [problem.tasks(), problem.edges().len(), problem.processors()].map(|count| count as u64);
    let in_cache = 100 + tasks * (70 + 17 * processors) + edges * (6 + 5 * processors) + processors.pow(2);
    // Sorting and cache misses grow slowly with size.
    in_cache + in_cache * u64::from((tasks / 1024).max(1).ilog2()) / 4
}

fn keep_shortest(pool: &mut Vec<Attempt>, count: usize) {
    pool.sort_by(|a, b| a.makespan.total_cmp(&b.makespan));
    pool.truncate(count);
}

struct Search<'a> {
    network: &'a Network<'a>,
    sweeper: Sweeper<'a>,
    random: Rng,
    /// A typical task's cost: the scale of every random time.
    unit: f64,
    /// A makespan that is as good as optimal.
    floor: f64,
}

impl Search<'_> {
    /// A positive number whose logarithm is about uniform, as the bits of floats are.
    fn between(&mut self, low: f64, high: f64) -> f64 {
        f64::from_bits(self.random.u64(low.to_bits()..high.to_bits()))
    }

    /// The best `keep` of `first` and `count` list schedules, which weigh prices and lookahead at random.
    fn starting_points(&mut self, first: &Schedule, prices: &[f64], count: u64, keep: usize) -> Vec<Attempt> {
        let network = self.network;
        let link = network.mean_link();
        let lookahead = Lookahead::new(network, link);
        let ranks = [list::mean, least].map(|weight| list::upward_ranks(network, link, weight));
        let mut pool = vec![Attempt::new(network, first.clone())];
        for _ in 0..count {
            let jitter = self.unit * self.between(0.1, 10.0);
            let ranks = ranks[usize::from(self.random.bool())].iter();
            let ranks: Vec<_> = ranks.map(|rank| rank + jitter * self.random.f64()).collect();
            let thrift = self.between(0.1, 30.0);
            let foresight = 1.5 * self.random.f64();
            let schedule = list::place(network, &network.order_by(|task| ranks[task]), |task, penalties| {
                if network.is_urgent(task) {
                    return list::only(first.tasks[task].processor, penalties);
                }
                let costs = network.problem.costs(task);
                let rest = lookahead.of(task);
                for (at, penalty) in penalties.iter_mut().enumerate().filter(|(at, _)| costs[*at].is_finite())
                {
                    *penalty = thrift * prices[at] * costs[at] + foresight * rest[at];
                }
            });
            pool.push(Attempt::new(network, schedule));
            keep_shortest(&mut pool, keep);
        }
        pool
    }

    /// Replaces `best` with the shortest draft met in `passes` passes. An episode may end on a longer
    /// draft than it began with, by less as the heat falls from `hot` to `cold`.
    fn anneal(&mut self, best: &mut Attempt, passes: u64, hot: f64, cold: f64) {
        let mut accepted = Attempt::default();
        let mut trial = Attempt::default();
        accepted.copy(best);
        let mut left = passes;
        while left > 0 && best.makespan > self.floor {
            let heat = cold + (hot - cold) * left as f64 / passes as f64;
            let mut bar = accepted.makespan + 2.0 * heat * self.unit * self.random.f64();
            let mut taste = self.taste();
            let episode = left.min(EPISODE);
            left -= episode;
            trial.copy(&accepted);
            for _ in 0..episode {
                self.sweeper.sweep(&mut trial, &taste, &mut self.random);
                taste.fade();
                if trial.makespan <= bar {
                    bar = trial.makespan;
                    accepted.copy(&trial);
                }
                if trial.makespan < best.makespan {
                    best.copy(&trial);
                }
            }
        }
    }

    /// No one taste suits every graph, so each episode draws its own from wide ranges.
    fn taste(&mut self) -> Taste {
        Taste {
            margin: self.unit * self.between(1.0, 30.0),
            haste: self.between(0.15, 2.0),
            thrift: self.between(0.1, 30.0),
            locality: self.between(0.001, 0.1),
            noise: self.unit * self.between(0.02, 4.0),
            shuffle: self.unit * self.between(0.05, 4.0),
            pivot: self.random.f64(),
        }
    }
}

//! The default policy: the best of a few list schedules, then as much search as the budget pays for.

use super::bound::{self, Prices};
use super::list::{self, Lookahead};
use super::network::{Network, least};
use super::{Budget, Link, Policy, Problem, Schedule, classic, search};

/// How many processors are tried as the home of everything that they can run.
const HOMES: usize = 3;

/// The least step in speed that separates slow processors from the rest.
const MUCH_SLOWER: f64 = 2.0;

/// The default policy. Never worse than [`Heft`](super::Heft).
///
/// With [`Budget::NONE`] it returns the best of several list schedules, some of which leave slow
/// processors idle. With more, it improves on that by local search.
#[derive(Clone, Copy, Debug, Default)]
pub struct Refine;

impl Policy for Refine {
    fn name(&self) -> &str {
        "default"
    }

    fn schedule(&self, problem: &Problem, budget: Budget) -> Schedule {
        let network = Network::of(problem);
        let mut best = best_list(&network);
        if let Some(found) = without_slow_processors(problem, best.makespan()) {
            keep_shorter(&mut best, found);
        }
        if let Some(found) = search::improve(&network, &best, budget) {
            keep_shorter(&mut best, found);
        }
        best
    }
}

fn keep_shorter(best: &mut Schedule, candidate: Schedule) {
    if candidate.makespan() < best.makespan() {
        *best = candidate;
    }
}

fn best_list(network: &Network) -> Schedule {
    let problem = network.problem;
    let mut best = classic::heft(network);
    let homes = homes(problem);
    if homes.is_empty() {
        return best;
    }
    if is_small_enough_to_copy(problem) {
        keep_shorter(&mut best, classic::peft(network, &Lookahead::new(network, network.mean_link())));
    }
    // Unlike HEFT's means, these ranks do not change when a slow processor or link is added.
    let ranks = list::upward_ranks(network, Link::FREE, least);
    let order = network.order_by(|task| ranks[task]);
    keep_shorter(&mut best, list::place(network, &order, |_, _| {}));
    for Takeover { processor, load, .. } in homes {
        if problem.is_unlimited(processor) || load < best.makespan() {
            let at_home = list::place(network, &order, |task, penalties| {
                if problem.costs(task)[processor].is_finite() {
                    list::only(processor, penalties);
                }
            });
            keep_shorter(&mut best, at_home);
        }
    }
    best
}

/// The best list schedule of the problem as it would be if its slow processors had never been added,
/// unless that cannot end before `to_beat`.
fn without_slow_processors(problem: &Problem, to_beat: f64) -> Option<Schedule> {
    if !is_small_enough_to_copy(problem) {
        return None;
    }
    let speeds = bound::speeds(problem);
    let mut sorted: Vec<f64> = speeds.iter().copied().filter(|&speed| speed > 0.0).collect();
    sorted.sort_by(f64::total_cmp);
    let steps = sorted.windows(2).map(|pair| (pair[1] / pair[0], pair[0]));
    let (_, slow) = steps.filter(|&(ratio, _)| ratio >= MUCH_SLOWER).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let mut keep: Vec<bool> = speeds.iter().map(|&speed| speed > slow || speed == 0.0).collect();
    for costs in (0..problem.tasks()).map(|task| problem.costs(task)) {
        if !costs.iter().zip(&keep).any(|(cost, &kept)| kept && cost.is_finite()) {
            let fastest = least(costs);
            keep[costs.iter().position(|&cost| cost == fastest)?] = true;
        }
    }
    let kept: Vec<usize> = (0..keep.len()).filter(|&processor| keep[processor]).collect();
    let smaller = (kept.len() < keep.len()).then(|| problem.restricted_to(&kept))?;
    if Prices::new(&smaller, 0).bound >= to_beat {
        return None;
    }
    let mut schedule = best_list(&Network::of(&smaller));
    schedule.tasks.iter_mut().for_each(|placed| placed.processor = kept[placed.processor]);
    Some(schedule)
}

/// Candidates that need a second table of costs are left out where it would take over 128 MiB.
fn is_small_enough_to_copy(problem: &Problem) -> bool {
    problem.tasks() * problem.processors() <= 1 << 24
}

/// A processor, if it took every task that it can run.
#[derive(Clone, Copy, Default)]
struct Takeover {
    processor: usize,
    /// Its busy time.
    load: f64,
    /// The least time that the other tasks take elsewhere.
    rest: f64,
    /// Whether it would take a task that could run elsewhere.
    decides: bool,
}

/// The processors that would leave the least work in all; none if no task has a choice.
fn homes(problem: &Problem) -> Vec<Takeover> {
    let mut homes: Vec<_> =
        (0..problem.processors()).map(|processor| Takeover { processor, ..Takeover::default() }).collect();
    for task in 0..problem.tasks() {
        let costs = problem.costs(task);
        let able = costs.iter().filter(|cost| cost.is_finite()).count();
        let fastest = if able < costs.len() { least(costs) } else { 0.0 };
        for (home, cost) in homes.iter_mut().zip(costs) {
            if cost.is_finite() {
                home.load += cost;
                home.decides |= able > 1;
            } else {
                home.rest += fastest;
            }
        }
    }
    homes.retain(|home| home.decides);
    homes.sort_by(|a, b| (a.load + a.rest).total_cmp(&(b.load + b.rest)));
    homes.truncate(HOMES);
    homes
}

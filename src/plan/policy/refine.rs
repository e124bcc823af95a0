//! The default policy.

use super::list::{self, Lookahead};
use super::network::{Network, least};
use super::{Budget, Link, Policy, Problem, Schedule, classic};

/// The default policy: the best of several list schedules. Never worse than [`Heft`](super::Heft).
#[derive(Clone, Copy, Debug, Default)]
pub struct Refine;

impl Policy for Refine {
    fn name(&self) -> &str {
        "default"
    }

    fn schedule(&self, problem: &Problem, _: Budget) -> Schedule {
        let network = Network::of(problem);
        let mut all = vec![
            classic::heft(&network),
            classic::peft(&network, &Lookahead::new(&network, network.mean_link())),
        ];
        let ranks = list::upward_ranks(&network, Link::FREE, least);
        let order = network.order_by(|task| ranks[task]);
        for processor in 0..problem.processors().min(9) {
            all.push(list::place(&network, &order, |task, penalties| {
                if problem.costs(task)[processor].is_finite() {
                    list::only(processor, penalties);
                }
            }));
        }
        all.into_iter().min_by(|a, b| a.makespan().total_cmp(&b.makespan())).unwrap_or_default()
    }
}

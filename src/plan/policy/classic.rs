//! The published list schedulers, and a baseline that ignores costs. None of them uses its budget.

use super::list::{self, Lookahead};
use super::network::Network;
use super::{Budget, Policy, Problem, Schedule};

/// Heterogeneous Earliest Finish Time (Topcuoglu, Hariri and Wu, 2002).
///
/// Takes tasks by their mean distance from the exit, and puts each where it ends soonest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heft;

impl Policy for Heft {
    fn name(&self) -> &str {
        "heft"
    }

    fn schedule(&self, problem: &Problem, _: Budget) -> Schedule {
        heft(&Network::of(problem))
    }
}

pub(super) fn heft(network: &Network) -> Schedule {
    let ranks = list::upward_ranks(network, network.mean_link(), list::mean);
    list::place(network, &network.order_by(|task| list::rounded(ranks[task])), |_, _| {})
}

/// Predict Earliest Finish Time (Arabnejad and Barbosa, 2014).
///
/// Like [`Heft`], but adds to each end an optimistic estimate of the time left from that processor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peft;

impl Policy for Peft {
    fn name(&self) -> &str {
        "peft"
    }

    fn schedule(&self, problem: &Problem, _: Budget) -> Schedule {
        let network = Network::of(problem);
        peft(&network, &Lookahead::new(&network, network.mean_link()))
    }
}

pub(super) fn peft(network: &Network, lookahead: &Lookahead) -> Schedule {
    let order = network.order_by(|task| list::rounded(list::mean(lookahead.of(task))));
    list::place(network, &order, |task, penalties| penalties.copy_from_slice(lookahead.of(task)))
}

/// Deals tasks to the processors in turn, passing over those that cannot run the task.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundRobin;

impl Policy for RoundRobin {
    fn name(&self) -> &str {
        "round-robin"
    }

    fn schedule(&self, problem: &Problem, _: Budget) -> Schedule {
        let network = Network::of(problem);
        // A task with one possible processor takes no turn, or a host task after every kernel would send
        // all the kernels to one device.
        let mut next = 0;
        list::place(&network, &network.order_by(|_| 0.0), |task, penalties| {
            let costs = problem.costs(task);
            let mut able = (next..costs.len()).chain(0..next).filter(|&at| costs[at].is_finite());
            if let (Some(processor), Some(_)) = (able.next(), able.next()) {
                list::only(processor, penalties);
                next = processor + 1;
            }
        })
    }
}

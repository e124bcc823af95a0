//! Insertion-based list scheduling, and the ranks that order its list.
//!
//! Tasks are taken in a given topological order, and each goes into the first gap that holds it.

use std::hint::black_box;

use super::network::{Network, later, least, sooner};
use super::timeline::Agenda;
use super::{Link, Placed, Schedule};

/// About how many tasks' data a processor's cache holds.
const CACHED_TASKS: usize = 1 << 16;
/// In a larger problem, so many tasks' data is fetched at a time, so that the cache misses overlap.
const READ_AHEAD: usize = 128;

/// Places each task on the processor where its end plus a penalty is least; the first such on a tie.
///
/// `penalise` is given a task and its penalties, all zero. An infinite penalty rules a processor out.
pub(super) fn place(
    network: &Network,
    order: &[u32],
    mut penalise: impl FnMut(usize, &mut [f64]),
) -> Schedule {
    let problem = network.problem;
    let processors = problem.processors();
    let mut shortest = vec![f64::INFINITY; processors];
    for task in 0..problem.tasks() {
        shortest.iter_mut().zip(problem.costs(task)).for_each(|(least, &cost)| *least = sooner(*least, cost));
    }
    let mut timelines: Vec<_> = shortest.into_iter().map(Agenda::new).collect();
    let mut tasks = vec![Placed::default(); problem.tasks()];
    let (mut ready, mut penalties) = (vec![0.0; processors], vec![0.0; processors]);
    for (at, &task) in order.iter().enumerate() {
        if at % READ_AHEAD == 0 && order.len() > CACHED_TASKS {
            warm_cache(network, &order[at..order.len().min(at + READ_AHEAD)], &tasks);
        }
        let task = task as usize;
        ready.fill(0.0);
        for parent in network.parents.of(task) {
            let Placed { processor, end, .. } = tasks[parent.task];
            for (ready, link) in ready.iter_mut().zip(problem.links_from(processor)) {
                *ready = later(*ready, end + link.time(parent.data));
            }
        }
        penalties.fill(0.0);
        penalise(task, &mut penalties);
        let costs = problem.costs(task);
        let mut best = None;
        let mut best_score = f64::INFINITY;
        for (processor, timeline) in timelines.iter().enumerate() {
            let ready = ready[processor];
            let cost = costs[processor];
            let penalty = penalties[processor];
            if ready + cost + penalty < best_score {
                let start = timeline.earliest(ready, cost);
                if start + cost + penalty < best_score {
                    best_score = start + cost + penalty;
                    best = Some(Placed { processor, start, end: start + cost });
                }
            }
        }
        let best = best.unwrap_or_else(|| panic!("task {task} can run on no processor"));
        if !problem.is_unlimited(best.processor) {
            timelines[best.processor].book(best.start, costs[best.processor]);
        }
        tasks[task] = best;
    }
    Schedule { tasks }
}

/// Reads what placing these tasks will read. The list jumps about in memory, and these loads wait for it
/// together, where placement would wait for each in turn.
fn warm_cache(network: &Network, upcoming: &[u32], placed: &[Placed]) {
    let upcoming = upcoming.iter().map(|&task| task as usize);
    for task in upcoming.clone() {
        let costs = network.problem.costs(task);
        black_box((
            costs.first().copied(),
            costs.last().copied(),
            placed[task].end,
            network.parents.of(task).len(),
        ));
    }
    for task in upcoming.clone() {
        black_box(network.parents.of(task).first().map(|parent| parent.task));
    }
    for parent in upcoming.flat_map(|task| network.parents.of(task)) {
        black_box(placed[parent.task].end);
    }
}

/// Sets penalties that leave `processor` as the only choice.
pub(super) fn only(processor: usize, penalties: &mut [f64]) {
    penalties.fill(f64::INFINITY);
    penalties[processor] = 0.0;
}

/// The longest path from each task to an exit, given each task's weight and one link for every edge.
pub(super) fn upward_ranks(network: &Network, link: Link, weight: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    let mut ranks = vec![0.0; network.problem.tasks()];
    for task in network.upwards() {
        let below = network.children.of(task).iter().map(|child| link.time(child.data) + ranks[child.task]);
        ranks[task] = weight(network.problem.costs(task)) + below.fold(0.0, later);
    }
    ranks
}

/// Per task and processor, the time from the task's end to the exit if no processor were ever busy and
/// every edge between processors crossed `link`.
pub(super) struct Lookahead {
    table: Vec<f64>,
    processors: usize,
}

impl Lookahead {
    pub fn new(network: &Network, link: Link) -> Self {
        let problem = network.problem;
        let processors = problem.processors();
        let mut table = vec![0.0; problem.tasks() * processors];
        let mut through = vec![0.0; processors];
        for task in network.upwards() {
            if network.parents.of(task).is_empty() {
                continue;
            }
            let row = table[task * processors..].iter().zip(problem.costs(task));
            through.iter_mut().zip(row).for_each(|(through, (rest, cost))| *through = rest + cost);
            let best = least(&through);
            for parent in network.parents.of(task) {
                let moved = best + link.time(parent.data);
                for (rest, &stayed) in table[parent.task * processors..].iter_mut().zip(&through) {
                    *rest = later(*rest, sooner(stayed, moved));
                }
            }
        }
        Self { table, processors }
    }

    pub fn of(&self, task: usize) -> &[f64] {
        &self.table[task * self.processors..][..self.processors]
    }
}

/// The mean of the finite values.
pub(super) fn mean(values: &[f64]) -> f64 {
    let finite = values.iter().filter(|value| value.is_finite());
    let (sum, count) = finite.fold((0.0, 0u32), |(sum, count), value| (sum + value, count + 1));
    sum / f64::from(count.max(1))
}

/// Rounds a rank to 12 significant digits, so that ranks that differ only by rounding error tie.
pub(super) fn rounded(rank: f64) -> f64 {
    let scale = 10f64.powi(11 - rank.log10().floor().clamp(-280.0, 280.0) as i32);
    (rank * scale).round() / scale
}

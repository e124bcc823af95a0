//! A problem indexed for traversal: each task's neighbours, a topological order and inherited urgency.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Edge, Link, Problem, ProblemError};

/// The far end of an edge.
#[derive(Clone, Copy, Default)]
pub(super) struct Neighbour {
    pub task: usize,
    pub data: f64,
}

/// The edges on one side of every task.
pub(super) struct Neighbours {
    starts: Vec<u32>,
    items: Vec<Neighbour>,
}

impl Neighbours {
    /// `ends` gives the task that an edge is filed under, then its neighbour.
    fn new(problem: &Problem, ends: impl Fn(&Edge) -> (usize, usize)) -> Self {
        let edges = problem.edges();
        assert!(u32::try_from(edges.len().max(problem.tasks())).is_ok(), "fewer than 2^32 tasks and edges");
        let mut starts = vec![0u32; problem.tasks() + 1];
        for edge in edges {
            starts[ends(edge).0] += 1;
        }
        for task in 1..starts.len() {
            starts[task] += starts[task - 1];
        }
        let mut items = vec![Neighbour::default(); edges.len()];
        for edge in edges.iter().rev() {
            let (near, task) = ends(edge);
            starts[near] -= 1;
            items[starts[near] as usize] = Neighbour { task, data: edge.data };
        }
        Self { starts, items }
    }

    #[inline]
    pub fn of(&self, task: usize) -> &[Neighbour] {
        &self.items[self.starts[task] as usize..self.starts[task + 1] as usize]
    }
}

pub(super) struct Network<'a> {
    pub problem: &'a Problem,
    pub parents: Neighbours,
    pub children: Neighbours,
    /// Parents before children, and otherwise as near to the order of declaration as that allows.
    pub topological: Vec<u32>,
    /// The highest priority among a task and its descendants.
    urgency: Vec<i32>,
    /// The least urgency of any task, or 0 if that is higher.
    ordinary: i32,
}

impl<'a> Network<'a> {
    /// Indexes a problem that is known to have no cycle.
    pub fn of(problem: &'a Problem) -> Self {
        Self::new(problem).unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn new(problem: &'a Problem) -> Result<Self, ProblemError> {
        let mut network = Self {
            problem,
            parents: Neighbours::new(problem, |edge| (edge.to, edge.from)),
            children: Neighbours::new(problem, |edge| (edge.from, edge.to)),
            topological: Vec::new(),
            urgency: (0..problem.tasks()).map(|task| problem.priority(task)).collect(),
            ordinary: 0,
        };
        network.topological = network.ready_order(&(0..problem.tasks() as u32).collect::<Vec<_>>());
        if network.topological.len() < problem.tasks() {
            return Err(ProblemError::Cycle(network.cycle()));
        }
        for &task in network.topological.iter().rev() {
            let task = task as usize;
            let inherited = network.children.of(task).iter().map(|child| network.urgency[child.task]);
            network.urgency[task] = inherited.fold(network.urgency[task], i32::max);
        }
        network.ordinary = network.urgency.iter().min().map_or(0, |&least| least.max(0));
        Ok(network)
    }

    /// Whether a task was put ahead of others. Search must not trade its time for a shorter makespan by
    /// moving it to a slower processor.
    #[inline]
    pub fn is_urgent(&self, task: usize) -> bool {
        self.urgency[task] > self.ordinary
    }

    /// Children before parents.
    pub fn upwards(&self) -> impl Iterator<Item = usize> {
        self.topological.iter().rev().map(|&task| task as usize)
    }

    /// Orders the tasks by always taking, of those whose parents are taken, the most urgent, then the one
    /// of highest rank, then the first declared.
    pub fn order_by(&self, rank: impl Fn(usize) -> f64) -> Vec<u32> {
        // One integer per task sorts several times faster than a comparison that looks up its fields.
        let key = |task: usize| {
            let urgency = (i64::from(i32::MAX) - i64::from(self.urgency[task])) as u128;
            urgency << 96 | u128::from(!sortable(rank(task))) << 32 | task as u128
        };
        let mut keys: Vec<u128> = (0..self.problem.tasks()).map(key).collect();
        let is_topological = self.problem.edges().iter().all(|edge| keys[edge.from] < keys[edge.to]);
        keys.sort_unstable();
        let wish: Vec<_> = keys.iter().map(|&key| key as u32).collect();
        if is_topological { wish } else { self.ready_order(&wish) }
    }

    /// Always takes the ready task that is first in `wish`. Leaves out the tasks on or below a cycle.
    fn ready_order(&self, wish: &[u32]) -> Vec<u32> {
        const NOT_PASSED: u32 = u32::MAX;
        // Per task: its parents not yet taken, and where in `wish` it was passed over.
        let mut state: Vec<_> =
            (0..wish.len()).map(|task| (self.parents.of(task).len() as u32, NOT_PASSED)).collect();
        let mut order = Vec::with_capacity(wish.len());
        let mut ready = BinaryHeap::new();
        for (at, &task) in (0u32..).zip(wish) {
            match &mut state[task as usize] {
                (0, _) => ready.push(Reverse(at)),
                (_, passed) => *passed = at,
            }
            while let Some(Reverse(at)) = ready.pop() {
                let task = wish[at as usize];
                order.push(task);
                for child in self.children.of(task as usize) {
                    let (waiting, passed) = &mut state[child.task];
                    *waiting -= 1;
                    if *waiting == 0 && *passed != NOT_PASSED {
                        ready.push(Reverse(*passed));
                    }
                }
            }
        }
        order
    }

    /// Every task that the topological order left out has a parent that it left out, so following such
    /// parents must come round.
    fn cycle(&self) -> Vec<usize> {
        let mut stuck = vec![true; self.problem.tasks()];
        self.upwards().for_each(|task| stuck[task] = false);
        let mut seen_at = vec![None; stuck.len()];
        let mut path = Vec::new();
        let mut next = stuck.iter().position(|&stuck| stuck);
        while let Some(task) = next {
            if let Some(at) = seen_at[task].replace(path.len()) {
                path.drain(..at);
                break;
            }
            path.push(task);
            next = self.parents.of(task).iter().map(|parent| parent.task).find(|&parent| stuck[parent]);
        }
        path.reverse();
        path.rotate_right(1);
        path
    }

    /// The average link between different processors: their mean latency and mean bandwidth. Links of
    /// infinite bandwidth count as a share of the edges whose data moves for nothing.
    pub fn mean_link(&self) -> Link {
        let processors = self.problem.processors();
        let mut latency = 0.0;
        let mut bandwidth = 0.0;
        let mut finite = 0.0;
        for link in (0..processors).flat_map(|from| self.problem.links_from(from)) {
            latency += link.latency;
            if link.bandwidth.is_finite() {
                bandwidth += link.bandwidth;
                finite += 1.0;
            }
        }
        let pairs = (processors * processors.saturating_sub(1)).max(1) as f64;
        let bandwidth = if finite > 0.0 { bandwidth / finite * (pairs / finite) } else { f64::INFINITY };
        Link { bandwidth, latency: latency / pairs }
    }
}

/// An integer that orders as the number does.
#[inline]
pub(super) fn sortable(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

/// The larger of two times. One instruction, where `f64::max` spends several on NaN.
#[inline]
pub(super) fn later(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// The smaller of two times.
#[inline]
pub(super) fn sooner(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// The least of some times; infinite if there are none.
#[inline]
pub(super) fn least(times: &[f64]) -> f64 {
    times.iter().copied().fold(f64::INFINITY, sooner)
}

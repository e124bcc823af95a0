//! One pass of local search: revisits every task of a schedule, in the opposite direction of time.
//!
//! A schedule built backwards gives each task's exact distance from the end, and building the next one
//! forwards gives exact times for the tasks already visited. So the longest paths through a task and
//! through each processor are known for every place that the task could move to, at the cost of reading
//! its edges. The same holds with the directions exchanged, and passes alternate.
//!
//! Invariant: a [`Attempt`] is a valid schedule of the problem, or of its mirror image.

use fastrand::Rng;

use super::network::{Neighbours, Network, later};
use super::{Placed, Schedule};

/// How many of a processor's latest gaps a task may go back into.
const RECENT_GAPS: usize = 8;

/// A schedule in either direction of time.
#[derive(Default)]
pub(super) struct Attempt {
    pub tasks: Vec<Placed>,
    /// A topological order in the draft's own direction.
    order: Vec<u32>,
    pub backward: bool,
    pub makespan: f64,
}

impl Attempt {
    pub fn new(network: &Network, schedule: Schedule) -> Self {
        let makespan = schedule.makespan();
        Self { tasks: schedule.tasks, order: network.topological.clone(), backward: false, makespan }
    }

    /// Becomes a copy of `other` without allocating.
    pub fn copy(&mut self, other: &Self) {
        self.tasks.clone_from(&other.tasks);
        self.order.clone_from(&other.order);
        self.backward = other.backward;
        self.makespan = other.makespan;
    }

    /// When a task starts, with time running forwards.
    pub fn start(&self, task: usize) -> f64 {
        if self.backward { self.makespan - self.tasks[task].end } else { self.tasks[task].start }
    }
}

/// What one pass looks for. The lengths are times.
pub(super) struct Taste {
    /// Paths within this much of the makespan are penalised, by the square of how far in they reach.
    pub margin: f64,
    /// The weight of the path through the task, against that of the path through its processor.
    pub haste: f64,
    /// The weight of a task's cost at its processor's price.
    pub thrift: f64,
    /// The weight of the time that a task's edges spend on links.
    pub locality: f64,
    /// The most that chance favours one processor.
    pub noise: f64,
    /// The most that chance moves a task in the order.
    pub shuffle: f64,
    /// The point of a task, from 0 at its start to 1 at its end, that gives its place in the order.
    pub pivot: f64,
}

impl Taste {
    /// Moves towards caring for the makespan alone.
    pub fn fade(&mut self) {
        self.margin *= 0.8;
        for weight in [&mut self.thrift, &mut self.locality, &mut self.noise, &mut self.shuffle] {
            *weight *= 0.5;
        }
    }
}

/// One processor during a pass.
#[derive(Clone, Default)]
struct Processor {
    unlimited: bool,
    price: f64,
    /// The end of its last visited task.
    free: f64,
    /// The distance from the start of its first unvisited task to the end of the schedule.
    ahead: f64,
    gaps: Vec<(f64, f64)>,
}

impl Processor {
    /// The first start from `ready` on, and the gap that it is in.
    #[inline]
    fn earliest(&self, ready: f64, cost: f64) -> (f64, Option<usize>) {
        let mut found = (later(ready, self.free), None);
        for (at, &(start, end)) in self.gaps.iter().enumerate().rev().take(RECENT_GAPS) {
            if end < ready + cost {
                break;
            }
            if start + cost <= end {
                found = (later(start, ready), Some(at));
            }
        }
        found
    }

    #[inline]
    fn book(&mut self, start: f64, end: f64, gap: Option<usize>) {
        if let Some(at) = gap {
            let before = (std::mem::replace(&mut self.gaps[at].0, end), start);
            if before.0 < before.1 {
                self.gaps.insert(at, before);
            }
        } else if !self.unlimited {
            if start > self.free {
                self.gaps.push((self.free, start));
            }
            self.free = end;
        }
    }
}

/// A link's latency and time per unit of data.
type Toll = (f64, f64);

/// The working memory of passes over one problem.
pub(super) struct Sweeper<'a> {
    network: &'a Network<'a>,
    /// One row per sender, then one row per receiver.
    tolls: [Vec<Toll>; 2],
    lanes: Vec<Processor>,
    keys: Vec<u64>,
    /// Per task: first its place in the order, then what [`Processor::ahead`] becomes once it is visited.
    scratch: Vec<f64>,
}

impl<'a> Sweeper<'a> {
    pub fn new(network: &'a Network<'a>, prices: &[f64]) -> Self {
        let problem = network.problem;
        let all = 0..problem.processors();
        let pairs = || all.clone().flat_map(|a| all.clone().map(move |b| (a, b)));
        let toll = |from, to| (problem.link(from, to).latency, problem.link(from, to).bandwidth.recip());
        let lane =
            |at| Processor { unlimited: problem.is_unlimited(at), price: prices[at], ..Processor::default() };
        Self {
            network,
            tolls: [pairs().map(|(a, b)| toll(a, b)).collect(), pairs().map(|(a, b)| toll(b, a)).collect()],
            lanes: all.clone().map(lane).collect(),
            keys: Vec::new(),
            scratch: vec![0.0; problem.tasks()],
        }
    }

    /// Replaces `draft` with a schedule in the other direction.
    pub fn sweep(&mut self, draft: &mut Attempt, taste: &Taste, random: &mut Rng) {
        let Network { problem, parents, children, .. } = self.network;
        draft.backward = !draft.backward;
        let (before, after) = if draft.backward { (children, parents) } else { (parents, children) };
        self.turn_round(draft, after, taste, random);
        let inward = &self.tolls[usize::from(draft.backward)];
        let outward = &self.tolls[usize::from(!draft.backward)];
        let processors = self.lanes.len();
        let threshold = draft.makespan - taste.margin;
        let steepness = 0.5 / taste.margin;
        let excess = |length: f64| {
            let over = later(length - threshold, 0.0);
            over * steepness * over
        };
        draft.makespan = 0.0;
        for &task in &draft.order {
            let task = task as usize;
            let costs = problem.costs(task);
            let home = draft.tasks[task].processor;
            if !self.lanes[home].unlimited {
                self.lanes[home].ahead = self.scratch[task];
            }
            // The longest path over some edges if the task ran on `processor`, and their time on links.
            let reach = |side: &Neighbours, tolls: &[Toll], processor: usize| {
                side.of(task).iter().fold((0.0, 0.0), |(longest, travel), neighbour| {
                    let other = &draft.tasks[neighbour.task];
                    let (latency, pace) = tolls[other.processor * processors + processor];
                    let time = latency + neighbour.data * pace;
                    (later(longest, other.end + time), travel + time)
                })
            };
            let choices = if self.network.is_urgent(task) { home..home + 1 } else { 0..processors };
            let mut best = None;
            for processor in choices.filter(|&processor| costs[processor].is_finite()) {
                let lane = &self.lanes[processor];
                let cost = costs[processor];
                let (ready, travel_in) = reach(before, inward, processor);
                let (rest, travel_out) = reach(after, outward, processor);
                let (start, gap) = lane.earliest(ready, cost);
                let end = start + cost;
                let score = excess(later(end, lane.free) + lane.ahead) - excess(lane.free + lane.ahead)
                    + taste.haste * excess(end + rest)
                    + taste.thrift * lane.price * cost
                    + taste.locality * (travel_in + travel_out)
                    + taste.noise * random.f64();
                if best.is_none_or(|(lowest, _, _)| score < lowest) {
                    best = Some((score, Placed { processor, start, end }, gap));
                }
            }
            let (_, placed, gap) = best.expect("a task can stay where it was");
            self.lanes[placed.processor].book(placed.start, placed.end, gap);
            draft.tasks[task] = placed;
            draft.makespan = later(draft.makespan, placed.end);
        }
    }

    /// Orders the tasks from the draft's last to its first, and empties the lanes.
    fn turn_round(&mut self, draft: &mut Attempt, after: &Neighbours, taste: &Taste, random: &mut Rng) {
        let scale = f64::from(u32::MAX) / (draft.makespan + taste.shuffle);
        self.keys.clear();
        for (at, &task) in draft.order.iter().enumerate() {
            let Placed { start, end, .. } = draft.tasks[task as usize];
            let own = start + (end - start) * taste.pivot + taste.shuffle * random.f64();
            let neighbours = after.of(task as usize).iter().map(|neighbour| self.scratch[neighbour.task]);
            let place = neighbours.fold(own, later);
            self.scratch[task as usize] = place;
            // Ties keep the old order, so the new one is topological too.
            self.keys.push(u64::from((place * scale) as u32) << 32 | at as u64);
        }
        self.keys.sort_unstable();
        for lane in &mut self.lanes {
            lane.free = 0.0;
            lane.ahead = 0.0;
            lane.gaps.clear();
        }
        for key in &mut self.keys {
            let task = draft.order[*key as u32 as usize];
            let Placed { processor, end, .. } = draft.tasks[task as usize];
            let lane = &mut self.lanes[processor];
            self.scratch[task as usize] = lane.ahead;
            if !lane.unlimited {
                lane.ahead = later(lane.ahead, end);
            }
            *key = task.into();
        }
        draft.order.clear();
        draft.order.extend(self.keys.iter().rev().map(|&task| task as u32));
    }
}

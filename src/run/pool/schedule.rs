//! Deals the tasks of a DAG into lanes, one for each thread, as if all cost the same.
//!
//! Invariant: each lane is ascending. Ids are in topological order, so the lowest unfinished task
//! is always at the head of its lane and ready: lanes cannot deadlock.

use crate::types::Adjacency;

/// Lanes are told apart by the bits of a `u64`.
pub(super) const MOST_LANES: usize = 64;

/// What a task costs in the simulation.
const TASK: u32 = 8;
/// What it costs to learn that a task of another lane is done, and to fetch its result.
const HOP: u32 = 2;
/// How far a lane may run ahead to keep consecutive tasks, whose data lie together, on one core.
const MOST_AHEAD: u32 = 32 * TASK;
/// With no more lanes than this, one of them often holds most of what a task reads, and gets it.
const FEW_LANES: usize = 4;

pub(super) struct LaneSchedule {
    pub lane_of: Vec<u8>,
    /// No lane is empty.
    pub lanes: Vec<Vec<u32>>,
}

impl LaneSchedule {
    /// List scheduling: each task in turn goes where it would start soonest, or stays with the task
    /// before it if nothing needs its result for a while.
    pub fn new(preds: &Adjacency, threads: usize) -> Self {
        let width = threads.min(MOST_LANES);
        let mut dealer = Dealer::new(preds, width);
        let mut lanes: Vec<Vec<u32>> = (0..width).map(|_| Vec::with_capacity(preds.len() / width)).collect();
        for (task, row) in (0..).zip(preds.rows()) {
            lanes[dealer.place(task, row)].push(task);
        }
        // Unused lanes tie, and the first wins a tie, so the empty ones are the last.
        lanes.retain(|lane| !lane.is_empty());
        lanes.iter_mut().for_each(Vec::shrink_to_fit);
        Self { lane_of: dealer.lane_of, lanes }
    }
}

/// When a task's predecessors let it start.
struct Readiness {
    /// The lane of the predecessor that ends last.
    home_lane: usize,
    at_home: u32,
    elsewhere: u32,
}

/// The simulation. Its times are in the units of [`TASK`].
struct Dealer {
    /// For a task that is placed, the time at which it ends. Until then, its first successor.
    slots: Vec<u32>,
    lane_of: Vec<u8>,
    /// When each lane is next free.
    free: Vec<u32>,
    /// The lane of the last task, and the soonest start that any lane offered when it was chosen.
    lane: usize,
    soonest: u32,
}

impl Dealer {
    fn new(preds: &Adjacency, width: usize) -> Self {
        let mut slots = vec![preds.len() as u32; preds.len()];
        for (task, row) in preds.rows().enumerate().rev() {
            row.iter().for_each(|&pred| slots[pred as usize] = task as u32);
        }
        Self { slots, lane_of: Vec::with_capacity(preds.len()), free: vec![0; width], lane: 0, soonest: 0 }
    }

    /// Returns the task's lane.
    fn place(&mut self, task: u32, preds: &[u32]) -> usize {
        let ready = self.readiness(preds);
        if self.free.len() <= FEW_LANES {
            self.follow_inputs(preds, &ready);
        }
        let lead = self.free[self.lane].saturating_sub(self.soonest);
        if self.would_idle(self.lane, &ready) || lead > self.slack(task) {
            // Of equally good lanes the busiest wins, which leaves the smallest gap. One number
            // compares faster than a pair.
            let rank = |lane: usize| u64::from(self.start(lane, &ready)) << 32 | u64::from(!self.free[lane]);
            self.lane = (0..self.free.len()).min_by_key(|&lane| rank(lane)).unwrap_or(0);
            self.soonest = self.start(self.lane, &ready);
        }
        let end = self.start(self.lane, &ready).saturating_add(TASK);
        self.free[self.lane] = end;
        self.slots[task as usize] = end;
        self.lane_of.push(self.lane as u8);
        self.lane
    }

    fn lane_of(&self, task: u32) -> usize {
        self.lane_of[task as usize].into()
    }

    fn readiness(&self, preds: &[u32]) -> Readiness {
        let end = |pred: u32| self.slots[pred as usize];
        let (last_end, home_lane) =
            preds.iter().map(|&pred| (end(pred), self.lane_of(pred))).max().unwrap_or((0, 0));
        let away = preds.iter().filter(|&&pred| self.lane_of(pred) != home_lane);
        let at_home = away.map(|&pred| end(pred).saturating_add(HOP)).max().unwrap_or(0);
        Readiness { home_lane, at_home, elsewhere: last_end.saturating_add(HOP) }
    }

    fn start(&self, lane: usize, ready: &Readiness) -> u32 {
        self.free[lane].max(if lane == ready.home_lane { ready.at_home } else { ready.elsewhere })
    }

    fn would_idle(&self, lane: usize, ready: &Readiness) -> bool {
        self.start(lane, ready) > self.free[lane]
    }

    /// Moves to the lane that has the most of `preds`, unless it would have to wait for the rest.
    fn follow_inputs(&mut self, preds: &[u32], ready: &Readiness) {
        let lanes = || preds.iter().map(|&pred| self.lane_of(pred));
        let share = |lane: usize| lanes().filter(|&other| other == lane).count();
        let Some(best) = lanes().max_by_key(|&lane| share(lane)) else { return };
        if share(best) > share(self.lane) && !self.would_idle(best, ready) {
            self.lane = best;
            self.soonest = self.free.iter().copied().min().unwrap_or(0);
        }
    }

    /// How late a task may start: part of the time that will pass before its first successor's turn.
    /// With many lanes that time is less certain, so the part is smaller.
    fn slack(&self, task: u32) -> u32 {
        let width = self.free.len();
        let first_successor = self.slots[task as usize];
        let turn = (first_successor - task).saturating_mul(TASK) / width as u32;
        let part = if width <= FEW_LANES { turn - turn / 3 } else { turn / 2 };
        part.min(MOST_AHEAD)
    }
}

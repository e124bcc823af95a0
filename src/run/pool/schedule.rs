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

pub(super) struct Schedule {
    pub lane_of: Vec<u8>,
    /// No lane is empty.
    pub lanes: Vec<Vec<u32>>,
}

impl Schedule {
    /// List scheduling: each task in turn goes where it would start soonest, or stays with the task
    /// before it if nothing needs its result for a while.
    pub fn new(preds: &Adjacency, threads: usize) -> Self {
        let width = threads.min(MOST_LANES);
        // Holds a task's first successor until the task is placed, and then the time it ends.
        let mut slots = vec![preds.len() as u32; preds.len()];
        for (task, row) in preds.rows().enumerate().rev() {
            row.iter().for_each(|&pred| slots[pred as usize] = task as u32);
        }
        let mut lane_of: Vec<u8> = Vec::with_capacity(preds.len());
        let mut lanes: Vec<Vec<u32>> = (0..width).map(|_| Vec::with_capacity(preds.len() / width)).collect();
        let mut free = vec![0u32; width];
        let (mut lane, mut soonest) = (0, 0);
        for (task, row) in preds.rows().enumerate() {
            // The task is ready at `away`, or at `home` on the lane of its last predecessor.
            let ends = || row.iter().map(|&pred| (slots[pred as usize], lane_of[pred as usize] as usize));
            let (last, home_lane) = ends().max().unwrap_or((0, 0));
            let away = last.saturating_add(HOP);
            let others =
                ends().filter(|&(_, lane)| lane != home_lane).map(|(end, _)| end.saturating_add(HOP));
            let home = others.max().unwrap_or(0);
            let start = |lane: usize| free[lane].max(if lane == home_lane { home } else { away });

            if width <= FEW_LANES {
                let share = |lane: usize| ends().filter(|&(_, other)| other == lane).count();
                let most = ends().map(|(_, lane)| lane).max_by_key(|&lane| share(lane));
                if let Some(most) =
                    most.filter(|&most| share(most) > share(lane) && start(most) == free[most])
                {
                    (lane, soonest) = (most, free.iter().copied().min().unwrap_or(0));
                }
            }
            // Part of the time that will pass before the first successor's turn.
            let turn = (slots[task] - task as u32).saturating_mul(TASK) / width as u32;
            let slack = if width <= FEW_LANES { turn - turn / 3 } else { turn / 2 }.min(MOST_AHEAD);
            if start(lane) > free[lane] || free[lane].saturating_sub(soonest) > slack {
                // Of equally good lanes the busiest wins, which leaves the smallest gap.
                let rank = |lane: usize| u64::from(start(lane)) << 32 | u64::from(!free[lane]);
                lane = (0..width).min_by_key(|&lane| rank(lane)).unwrap_or(0);
                soonest = start(lane);
            }
            free[lane] = start(lane).saturating_add(TASK);
            slots[task] = free[lane];
            lane_of.push(lane as u8);
            lanes[lane].push(task as u32);
        }
        // Unused lanes tie, and the first wins a tie, so the empty ones are the last.
        lanes.retain(|lane| !lane.is_empty());
        lanes.iter_mut().for_each(Vec::shrink_to_fit);
        Self { lane_of, lanes }
    }
}

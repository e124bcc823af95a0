//! Walks the lanes of a [`Schedule`], one thread each.
//!
//! A lane is ascending, so a task is done once the cursor of its lane is past it. That is all the
//! synchronisation: a task costs one plain store, and a load when it needs another lane's news.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use crossbeam::utils::CachePadded;

use super::run::{Cursor, Run};
use super::schedule::{MOST_LANES, Schedule};
use super::steal::Status;
use super::sys::{AtomicU32, Patience, current_core, leave_cores};
use crate::types::Adjacency;

/// A wait longer than this is not part of the schedule.
const LONG_WAIT: Duration = Duration::from_micros(100);
/// A walker breaks the run up once its long waits add up to this, and to what breaking up costs.
const PATIENCE: Duration = Duration::from_millis(1);
const NO_CORE: u32 = u32::MAX;

pub(super) struct Lanes {
    schedule: Schedule,
    cursors: Vec<CachePadded<Cursor>>,
    /// Where each walker last found itself.
    cores: Vec<AtomicU32>,
}

impl Lanes {
    pub fn new(preds: &Adjacency, threads: usize) -> Self {
        let schedule = Schedule::new(preds, threads);
        let cursors = schedule.lanes.iter().map(|_| CachePadded::default()).collect();
        let cores = schedule.lanes.iter().map(|_| AtomicU32::new(NO_CORE)).collect();
        Self { schedule, cursors, cores }
    }

    pub fn len(&self) -> usize {
        self.cursors.len()
    }

    fn end(&self) -> u32 {
        self.schedule.lane_of.len() as u32
    }

    fn tasks_from(&self, lane: usize, from: u32) -> &[u32] {
        let tasks = &self.schedule.lanes[lane];
        &tasks[tasks.partition_point(|&task| task < from)..]
    }

    /// Sets the cursors for a run whose tasks below `from` are done.
    pub fn begin(&self, from: u32) {
        for (lane, cursor) in self.cursors.iter().enumerate() {
            cursor.at.store(self.tasks_from(lane, from).first().copied().unwrap_or(self.end()), Relaxed);
            self.cores[lane].store(NO_CORE, Relaxed);
        }
        self.cores[0].store(current_core().unwrap_or(NO_CORE), Relaxed);
    }

    /// A number that changes as tasks finish.
    pub fn pulse(&self) -> u32 {
        self.cursors.iter().map(|cursor| cursor.at.load(Relaxed)).fold(0, u32::wrapping_add)
    }

    /// Reads the cursors for a breaker. `claimed` has a bit for each lane with a walker.
    pub fn freeze(&self, claimed: u64) -> impl Fn(u32) -> Status {
        let mut seen = [0; MOST_LANES];
        seen.iter_mut().zip(&self.cursors).for_each(|(seen, cursor)| *seen = cursor.freeze());
        move |task| {
            let lane = self.schedule.lane_of[task as usize] as usize;
            Status::new(task, seen[lane], claimed & 1 << lane != 0)
        }
    }

    /// Runs the tasks of a lane, or those up to a break and then its share of the rest.
    pub fn walk(&self, run: &Run<'_>, lane: usize, worker: usize) {
        let (cursor, end) = (&*self.cursors[lane], self.end());
        let patience = PATIENCE.max(run.dag.cost_of_breaking_up());
        let mut walker = Walker { lanes: self, run, lane, known: [0; MOST_LANES], patience };
        walker.known[lane] = end;
        self.find_own_core(lane);
        let tasks = self.tasks_from(lane, cursor.at.load(Relaxed));
        for (index, &task) in tasks.iter().enumerate() {
            let preds = run.dag.preds.row(task);
            if !preds.iter().all(|&pred| walker.await_task(pred, self.schedule.lane_of[pred as usize].into()))
            {
                return run.rejoin(cursor, None, worker);
            }
            (run.work)(task);
            if !run.advance(cursor, tasks.get(index + 1).copied().unwrap_or(end)) {
                return run.rejoin(cursor, Some(task), worker);
            }
        }
        // Waiting for the other lanes is how an idle thread finds out that one has fallen behind.
        if (0..self.len()).all(|lane| walker.await_task(end - 1, lane)) {
            run.dag.gate.close();
        } else {
            run.rejoin(cursor, None, worker);
        }
    }

    /// The system often wakes two threads on one core beside an idle one, and is slow to part them.
    /// All lanes would go at their pace, so the worker moves. The caller's thread is not ours to move.
    fn find_own_core(&self, lane: usize) {
        let Some(mut core) = current_core() else { return };
        let others =
            || (0..self.len()).filter(|&other| other != lane).map(|other| self.cores[other].load(Relaxed));
        if lane != 0 && others().any(|other| other == core) {
            leave_cores(others());
            core = current_core().unwrap_or(NO_CORE);
        }
        if self.cores[lane].load(Relaxed) != core {
            self.cores[lane].store(core, Relaxed);
        }
    }
}

struct Walker<'a> {
    lanes: &'a Lanes,
    run: &'a Run<'a>,
    lane: usize,
    /// What each cursor was when last read. Most predecessors are long done.
    known: [u32; MOST_LANES],
    /// What is left for long waits.
    patience: Duration,
}

impl Walker<'_> {
    /// Waits until `lane` is past `task`. False means that the run was broken up first.
    #[inline]
    fn await_task(&mut self, task: u32, lane: usize) -> bool {
        self.known[lane] > task || self.poll(task, lane)
    }

    fn poll(&mut self, task: u32, lane: usize) -> bool {
        let (mut patience, mut has_yielded) = (Patience::new(self.patience), false);
        loop {
            self.known[lane] = self.lanes.cursors[lane].at.load(Acquire);
            if self.known[lane] > task {
                self.patience = self.patience.saturating_sub(patience.waited().saturating_sub(LONG_WAIT));
                return true;
            }
            if self.run.is_broken() {
                return false;
            }
            if !patience.spin() {
                self.run.break_up();
                return false;
            }
            if patience.is_yielding() && !std::mem::replace(&mut has_yielded, true) {
                self.lanes.find_own_core(self.lane);
            }
        }
    }
}

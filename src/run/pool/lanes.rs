//! Walks the lanes of a [`LaneSchedule`], one thread each.
//!
//! A lane is ascending, so a task is done once the cursor of its lane is past it. That is all the
//! synchronisation: a task costs one plain store, and a load when it needs another lane's news.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam::utils::CachePadded;

use super::cursor::{Interrupt, TaskStatus, WalkCursor};
use super::dag::RunContext;
use super::schedule::{LaneSchedule, MOST_LANES};
use super::sys::{AtomicU32, SpinWait, current_core, leave_cores};
use crate::types::Adjacency;

/// Several times the costliest task that lanes are chosen for, so no part of the schedule.
const LONG_WAIT: Duration = Duration::from_micros(100);
/// A walker gives up once its long waits add up to this, and to what switching to stealing costs. A
/// thread that loses its core is away for longer, and one that handles an interrupt is not.
const LEAST_WAIT_BUDGET: Duration = Duration::from_millis(1);
const NO_CORE: u32 = u32::MAX;

/// A bit for each of the [`MOST_LANES`].
#[derive(Clone, Copy)]
pub(super) struct LaneSet(u64);

impl LaneSet {
    pub const FIRST: Self = Self(1);

    pub fn contains(self, lane: usize) -> bool {
        self.0 & (1 << lane) != 0
    }

    pub fn insert(&mut self, lane: usize) {
        self.0 |= 1 << lane;
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }
}

/// Why a walker stopped.
pub(super) enum WalkEnd {
    /// Every lane has come to its end.
    AllDone,
    /// `finished` is the task that it has run since it last found the interrupt lowered.
    Interrupted { finished: Option<u32> },
    /// It has waited too long for other lanes.
    Stalled,
}

pub(super) struct Lanes {
    schedule: LaneSchedule,
    cursors: Vec<CachePadded<WalkCursor>>,
    /// Where each walker last found itself.
    cores: Vec<AtomicU32>,
}

impl Lanes {
    pub fn new(preds: &Adjacency, threads: usize) -> Self {
        let schedule = LaneSchedule::new(preds, threads);
        let cursors = schedule.lanes.iter().map(|_| CachePadded::default()).collect();
        let cores = schedule.lanes.iter().map(|_| AtomicU32::new(NO_CORE)).collect();
        Self { schedule, cursors, cores }
    }

    pub fn len(&self) -> usize {
        self.cursors.len()
    }

    pub fn cursor(&self, lane: usize) -> &WalkCursor {
        &self.cursors[lane]
    }

    /// The number of tasks, which is where a cursor stands once its lane is done.
    fn end(&self) -> u32 {
        self.schedule.lane_of.len() as u32
    }

    #[inline]
    fn lane_of(&self, task: u32) -> usize {
        self.schedule.lane_of[task as usize].into()
    }

    fn tasks_from(&self, lane: usize, from: u32) -> &[u32] {
        let tasks = &self.schedule.lanes[lane];
        &tasks[tasks.partition_point(|&task| task < from)..]
    }

    /// Sets the cursors for a run whose tasks below `from` are done.
    pub fn begin(&self, from: u32) {
        for (lane, cursor) in self.cursors.iter().enumerate() {
            let first = self.tasks_from(lane, from).first();
            cursor.reset(first.copied().unwrap_or(self.end()));
            self.cores[lane].store(NO_CORE, Relaxed);
        }
        self.cores[0].store(current_core().unwrap_or(NO_CORE), Relaxed);
    }

    /// A number that changes as tasks finish.
    pub fn pulse(&self) -> u32 {
        self.cursors.iter().map(|cursor| cursor.position()).fold(0, u32::wrapping_add)
    }

    /// Freezes every cursor. Only the `claimed` lanes have walkers.
    pub fn freeze(&self, claimed: LaneSet) -> impl Fn(u32) -> TaskStatus {
        let frozen: Vec<_> =
            (0..self.len()).map(|lane| self.cursors[lane].freeze(claimed.contains(lane))).collect();
        move |task| frozen[self.lane_of(task)].status(task)
    }

    /// Runs the tasks of a lane, and waits for the other lanes.
    pub fn walk(&self, context: RunContext<'_>, interrupt: &Interrupt, lane: usize) -> WalkEnd {
        let wait_budget = LEAST_WAIT_BUDGET.max(context.dag.cost_of_switching());
        let mut walker = Walker { lanes: self, interrupt, lane, known: [0; MOST_LANES], wait_budget };
        // A walker never waits for its own lane.
        walker.known[lane] = self.end();
        self.find_own_core(lane);
        walker.walk(context).err().unwrap_or(WalkEnd::AllDone)
    }

    /// The system often wakes two threads on one core beside an idle one, and is slow to part them.
    /// All lanes would go at their pace, so the worker moves. The caller's thread is not ours to move.
    fn find_own_core(&self, lane: usize) {
        let Some(mut core) = current_core() else { return };
        let other_lanes = (0..self.len()).filter(|&other| other != lane);
        let taken = other_lanes.map(|other| self.cores[other].load(Relaxed));
        if lane != 0 && taken.clone().any(|other| other == core) {
            leave_cores(taken);
            core = current_core().unwrap_or(NO_CORE);
        }
        // A needless store would take the cache line from the other walkers.
        if self.cores[lane].load(Relaxed) != core {
            self.cores[lane].store(core, Relaxed);
        }
    }
}

struct Walker<'a> {
    lanes: &'a Lanes,
    interrupt: &'a Interrupt,
    lane: usize,
    /// What each cursor was when last read. Most predecessors are long done.
    known: [u32; MOST_LANES],
    /// What is left for long waits.
    wait_budget: Duration,
}

impl Walker<'_> {
    fn walk(&mut self, context: RunContext<'_>) -> Result<(), WalkEnd> {
        let lanes = self.lanes;
        let cursor = lanes.cursor(self.lane);
        let end = lanes.end();
        let tasks = lanes.tasks_from(self.lane, cursor.position());
        for (index, &task) in tasks.iter().enumerate() {
            for &pred in context.dag.preds.row(task) {
                self.await_task(pred, lanes.lane_of(pred))?;
            }
            (context.work)(task);
            let next = tasks.get(index + 1).copied().unwrap_or(end);
            if !cursor.advance(next, self.interrupt) {
                return Err(WalkEnd::Interrupted { finished: Some(task) });
            }
        }
        // Waiting for the other lanes is how an idle thread finds out that one has fallen behind.
        (0..lanes.len()).try_for_each(|lane| self.await_task(end - 1, lane))
    }

    /// Waits until `lane` is past `task`.
    #[inline]
    fn await_task(&mut self, task: u32, lane: usize) -> Result<(), WalkEnd> {
        if self.known[lane] > task { Ok(()) } else { self.poll(task, lane) }
    }

    fn poll(&mut self, task: u32, lane: usize) -> Result<(), WalkEnd> {
        let mut wait = SpinWait::new(self.wait_budget);
        let mut has_moved = false;
        loop {
            self.known[lane] = self.lanes.cursor(lane).position();
            if self.known[lane] > task {
                let excess = wait.waited().saturating_sub(LONG_WAIT);
                self.wait_budget = self.wait_budget.saturating_sub(excess);
                return Ok(());
            }
            if self.interrupt.is_raised() {
                return Err(WalkEnd::Interrupted { finished: None });
            }
            if !wait.spin() {
                return Err(WalkEnd::Stalled);
            }
            if wait.is_yielding() && !has_moved {
                self.lanes.find_own_core(self.lane);
                has_moved = true;
            }
        }
    }
}

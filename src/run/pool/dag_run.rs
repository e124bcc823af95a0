//! One run of a DAG: its modes, and the changes between them.
//!
//! The mode changes only under a lock, so a walker that was interrupted takes that lock to wait until
//! the switch is over. [`cursor`](super::cursor) has the rest of that protocol.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use super::cursor::{Interrupt, WalkCursor};
use super::dag::RunContext;
use super::gate::{GuestRole, RunControl, RunProgress};
use super::lanes::{LaneSet, Lanes, WalkEnd};
use super::steal::Stealing;
use super::sys::{Mutex, heavy_fence, lock};

/// What the modes build for a DAG when they are first used, and keep for later runs.
#[derive(Default)]
pub(super) struct ModeCache {
    lanes: OnceLock<Lanes>,
    stealing: OnceLock<Stealing>,
}

#[derive(Clone, Copy)]
enum RunPhase {
    Solo,
    Lanes { claimed: LaneSet },
    Stealing,
}

// Aligned so that the caller's writes to its stack do not take `interrupt` from the other cores.
#[repr(align(64))]
pub(super) struct DagRun<'a> {
    pub context: RunContext<'a>,
    modes: &'a ModeCache,
    solo: WalkCursor,
    interrupt: Interrupt,
    phase: Mutex<RunPhase>,
}

/// What the caller does.
impl<'a> DagRun<'a> {
    /// A run in solo mode, at task 0.
    #[inline]
    pub fn new(context: RunContext<'a>, modes: &'a ModeCache) -> Self {
        let phase = Mutex::new(RunPhase::Solo);
        Self { context, modes, solo: WalkCursor::default(), interrupt: Interrupt::default(), phase }
    }

    /// Runs the caller's next tasks. False means that the run was switched to stealing, and that the
    /// caller has since done its part. `work` is the run's own, given again so that it can be inlined.
    #[inline]
    pub fn solo(&self, tasks: Range<u32>, work: &impl Fn(u32)) -> bool {
        let dag = self.context.dag;
        let is_last = tasks.end == dag.len();
        for task in tasks {
            work(task);
            if !self.solo.advance(task + 1, &self.interrupt) {
                self.join_thieves(&self.solo, Some(task), None);
                return false;
            }
        }
        if is_last {
            dag.gate.close();
        }
        true
    }

    /// Builds the lanes if need be. The lock tells the watchdog that this is no stall.
    pub fn plan_lanes(&self) {
        let _phase = lock(&self.phase);
        self.lanes();
    }

    /// Leaves solo mode for lanes, and walks the first.
    pub fn finish_in_lanes(&self) {
        let mut phase = lock(&self.phase);
        if matches!(*phase, RunPhase::Stealing) {
            drop(phase);
            return self.join_thieves(&self.solo, None, None);
        }
        let lanes = self.lanes();
        lanes.begin(self.solo.position());
        *phase = RunPhase::Lanes { claimed: LaneSet::FIRST };
        drop(phase);
        self.context.invite_workers(GuestRole::Lane, lanes.len() - 1);
        self.walk_lane(0, None);
    }

    /// Leaves solo mode for stealing, and takes part.
    pub fn finish_by_stealing(&self) {
        // The only walker is this thread, so there is none to fence against.
        self.begin_stealing(|| ());
        self.join_thieves(&self.solo, None, None);
    }
}

impl DagRun<'_> {
    fn lanes(&self) -> &Lanes {
        let RunContext { dag, threads, .. } = self.context;
        self.modes.lanes.get_or_init(|| Lanes::new(&dag.preds, threads.count()))
    }

    fn stealing(&self) -> &Stealing {
        let RunContext { dag, threads, .. } = self.context;
        self.modes.stealing.get_or_init(|| Stealing::new(&dag.preds, threads.count()))
    }

    /// A worker prefers the same lane in every run, whose data are then in its cache.
    fn claim_lane(&self, worker: Option<usize>) -> Option<usize> {
        let RunPhase::Lanes { claimed } = &mut *lock(&self.phase) else { return None };
        let count = self.lanes().len();
        let usual = worker.map_or(0, |index| index + 1) % count;
        let mut candidates = [usual].into_iter().chain((0..count).rev());
        let lane = candidates.find(|&lane| !claimed.contains(lane))?;
        claimed.insert(lane);
        Some(lane)
    }

    fn walk_lane(&self, lane: usize, worker: Option<usize>) {
        let lanes = self.lanes();
        match lanes.walk(self.context, &self.interrupt, lane) {
            WalkEnd::AllDone => self.context.dag.gate.close(),
            WalkEnd::Interrupted { finished } => self.join_thieves(lanes.cursor(lane), finished, worker),
            WalkEnd::Stalled => {
                self.switch_to_stealing();
                self.join_thieves(lanes.cursor(lane), None, worker);
            }
        }
    }

    fn begin_stealing(&self, fence: impl FnOnce()) {
        let mut phase = lock(&self.phase);
        let before = std::mem::replace(&mut *phase, RunPhase::Stealing);
        if matches!(before, RunPhase::Stealing) {
            return;
        }
        // Built first, so that the walkers go on meanwhile.
        let stealing = self.stealing();
        self.interrupt.raise();
        fence();
        if let RunPhase::Lanes { claimed } = before {
            stealing.begin(self.context, claimed.len(), self.lanes().freeze(claimed));
        } else {
            let frozen = self.solo.freeze(true);
            stealing.begin(self.context, 1, |task| frozen.status(task));
        }
    }

    /// Turns an interrupted walker into a thief. `finished` is as for [`WalkCursor::holding`].
    #[cold]
    fn join_thieves(&self, cursor: &WalkCursor, finished: Option<u32>, worker: Option<usize>) {
        drop(lock(&self.phase));
        let holding = cursor.holding(finished, self.context.dag.len());
        self.stealing().join(self.context, holding, worker);
    }
}

impl RunControl for DagRun<'_> {
    fn serve(&self, role: GuestRole, worker: Option<usize>) {
        match role {
            GuestRole::Lane => {
                if let Some(lane) = self.claim_lane(worker) {
                    self.walk_lane(lane, worker);
                }
            }
            GuestRole::Steal => self.stealing().accept(self.context, worker),
            GuestRole::Wait(task) => self.stealing().wait(self.context, task),
        }
    }

    fn progress(&self) -> Option<RunProgress> {
        Some(match *self.phase.try_lock()? {
            RunPhase::Solo => RunProgress::Solo { done: self.solo.position() },
            RunPhase::Lanes { .. } => RunProgress::Lanes { pulse: self.lanes().pulse() },
            RunPhase::Stealing => self.stealing().progress(),
        })
    }

    fn switch_to_stealing(&self) {
        self.begin_stealing(heavy_fence);
    }

    fn cost_of_switching(&self) -> Duration {
        self.context.dag.cost_of_switching()
    }

    fn add_stand_ins(&self, count: u32) {
        self.stealing().add_stand_ins(self.context, count);
    }

    fn retry_threads(&self) {
        self.context.threads.invite_workers([]);
        self.context.threads.invite_spares([]);
    }
}

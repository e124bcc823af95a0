//! One run of a DAG: its modes, and the changes between them.
//!
//! A walker, solo or in a lane, owns a [`Cursor`], which says "my tasks below this one are done, and this one is mine".
//! After each task it moves the cursor and then reads `broken`. A breaker sets `broken` and then
//! reads the cursors. With a fence on each side, one sees the other, so a walker starts no task
//! beyond the one at which the breaker saw it. That task stays *held*; all later ones go to
//! [`Steal`]. The walker then learns, under the lock, which task it holds: either the one that it
//! has just finished, which it reports, or the one that it has not begun, which it lets go.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Pool;
use super::gate::{Gate, Role, Ticket};
use super::lanes::Lanes;
use super::steal::{Held, Status, Steal};
use super::sys::{AtomicBool, AtomicU32, Mutex, heavy_fence, light_fence, lock};
use crate::types::Adjacency;

/// A DAG, and what its runs have built so far.
pub(super) struct Dag {
    pub preds: Arc<Adjacency>,
    /// The tasks that block in the driver, ascending.
    pub waiting: Vec<u32>,
    pub gate: Arc<Gate>,
    lanes: OnceLock<Lanes>,
    steal: OnceLock<Steal>,
}

impl Dag {
    pub fn new(preds: Arc<Adjacency>, waiting: Vec<u32>) -> Self {
        Self { preds, waiting, gate: Arc::default(), lanes: OnceLock::new(), steal: OnceLock::new() }
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.preds.len() as u32
    }

    /// About what stealing adds to a run. A stall that is shorter is cheaper to sit out.
    pub fn cost_of_breaking_up(&self) -> Duration {
        (Duration::from_nanos(100) * self.len()).min(Duration::from_millis(20))
    }
}

#[derive(Default)]
pub(super) struct Cursor {
    /// The task that the walker is at, or the number of tasks once it has none left.
    pub at: AtomicU32,
    /// `at` as the breaker saw it.
    seen: AtomicU32,
}

impl Cursor {
    /// The breaker's reading.
    pub fn freeze(&self) -> u32 {
        let at = self.at.load(Acquire);
        self.seen.store(at, Relaxed);
        at
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Solo,
    /// A bit for each lane that has a walker.
    Lanes(u64),
    Stealing,
}

/// How far a run has come. The number changes whenever tasks finish.
pub(super) enum Progress<'a> {
    /// The number of tasks done.
    Solo(u32),
    Lanes(u32),
    Stealing(u32, &'a Steal),
}

// Aligned so that the caller's writes to its stack do not take `broken` from the other cores.
#[repr(align(64))]
pub(super) struct Run<'a> {
    pub dag: &'a Dag,
    pub pool: &'a Pool,
    pub work: &'a (dyn Fn(u32) + Sync),
    solo: Cursor,
    broken: AtomicBool,
    phase: Mutex<Phase>,
}

impl<'a> Run<'a> {
    /// A run in solo mode, at task 0.
    #[inline]
    pub fn new(dag: &'a Dag, pool: &'a Pool, work: &'a (dyn Fn(u32) + Sync)) -> Self {
        let (broken, phase) = (AtomicBool::new(false), Mutex::new(Phase::Solo));
        Self { dag, pool, work, solo: Cursor::default(), broken, phase }
    }

    /// Runs the caller's next tasks. False means that the run was broken up, and that the caller
    /// has since done its part. `work` is the run's own, given again so that it can be inlined.
    #[inline]
    pub fn solo(&self, tasks: Range<u32>, work: &impl Fn(u32)) -> bool {
        let is_last = tasks.end == self.dag.len();
        for task in tasks {
            work(task);
            if !self.advance(&self.solo, task + 1) {
                self.rejoin(&self.solo, Some(task), 0);
                return false;
            }
        }
        if is_last {
            self.dag.gate.close();
        }
        true
    }

    /// Builds the lanes if need be. The lock tells the watch that this is no stall.
    pub fn plan_lanes(&self) {
        let _phase = lock(&self.phase);
        self.lanes();
    }

    /// Has the caller leave solo mode for lanes, and do its part.
    pub fn finish_in_lanes(&self) {
        let mut phase = lock(&self.phase);
        if matches!(*phase, Phase::Stealing) {
            drop(phase);
            return self.rejoin(&self.solo, None, 0);
        }
        let lanes = self.lanes();
        lanes.begin(self.solo.at.load(Relaxed));
        *phase = Phase::Lanes(1);
        drop(phase);
        self.pool.send_workers(repeat_n(Ticket::new(&self.dag.gate, Role::Lane), lanes.len() - 1));
        lanes.walk(self, 0, 0);
    }

    /// Has the caller leave solo mode for stealing, and do its part.
    pub fn finish_by_stealing(&self) {
        // The only walker is this thread, so there is none to fence against.
        self.hand_over(|| ());
        self.rejoin(&self.solo, None, 0);
    }

    /// Frees the tasks that wait in line behind others.
    pub fn break_up(&self) {
        self.hand_over(heavy_fence);
    }

    /// Does what a ticket asks.
    pub fn serve(&self, role: Role, worker: usize) {
        match role {
            Role::Lane => {
                if let Some(lane) = self.claim_lane(worker) {
                    self.lanes().walk(self, lane, worker);
                }
            }
            Role::Steal => self.steal().accept(self, worker),
            Role::Wait(task) => self.steal().wait(self, task),
        }
    }

    /// `None` while the run changes its mode.
    pub fn progress(&self) -> Option<Progress<'_>> {
        Some(match *self.phase.try_lock()? {
            Phase::Solo => Progress::Solo(self.solo.at.load(Relaxed)),
            Phase::Lanes(_) => Progress::Lanes(self.lanes().pulse()),
            Phase::Stealing => Progress::Stealing(self.steal().pulse(), self.steal()),
        })
    }

    fn lanes(&self) -> &Lanes {
        self.dag.lanes.get_or_init(|| Lanes::new(&self.dag.preds, self.pool.threads()))
    }

    fn steal(&self) -> &Steal {
        self.dag.steal.get_or_init(|| Steal::new(&self.dag.preds, self.pool.threads()))
    }

    /// Moves a cursor to `task`, and says whether the walker may go on.
    #[inline]
    pub fn advance(&self, cursor: &Cursor, task: u32) -> bool {
        cursor.at.store(task, Release);
        light_fence();
        !self.is_broken()
    }

    #[inline]
    pub fn is_broken(&self) -> bool {
        self.broken.load(SeqCst)
    }

    /// A worker prefers the same lane in every run, whose data are then in its cache.
    fn claim_lane(&self, worker: usize) -> Option<usize> {
        let Phase::Lanes(claimed) = &mut *lock(&self.phase) else { return None };
        let count = self.lanes().len();
        let lane = (0..count).chain([worker % count]).rfind(|lane| *claimed & 1 << lane == 0)?;
        *claimed |= 1 << lane;
        Some(lane)
    }

    fn hand_over(&self, fence: impl FnOnce()) {
        let mut phase = lock(&self.phase);
        let lanes = match std::mem::replace(&mut *phase, Phase::Stealing) {
            Phase::Solo => None,
            Phase::Lanes(claimed) => Some((self.lanes(), claimed)),
            Phase::Stealing => return,
        };
        // Built first, so that the walkers go on meanwhile.
        let steal = self.steal();
        self.broken.store(true, SeqCst);
        fence();
        if let Some((lanes, claimed)) = lanes {
            steal.begin(self, claimed.count_ones(), lanes.freeze(claimed));
        } else {
            let seen = self.solo.freeze();
            steal.begin(self, 1, |task| Status::new(task, seen, true));
        }
    }

    /// Turns a walker that has seen `broken` into a thief. `finished` is the task that it has run
    /// since it last saw the run whole.
    #[cold]
    pub fn rejoin(&self, cursor: &Cursor, finished: Option<u32>, worker: usize) {
        drop(lock(&self.phase));
        let held = match cursor.seen.load(Relaxed) {
            task if Some(task) == finished => Held::Finished(task),
            task if task < self.dag.len() => Held::Unstarted(task),
            _ => Held::Nothing,
        };
        self.steal().join(self, held, worker);
    }
}

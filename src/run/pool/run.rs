//! One run of a DAG: walking tasks in order, solo or in lanes, and breaking that up.
//!
//! A walker owns a [`Cursor`], which says "my tasks below this one are done, and this one is mine".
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

use crossbeam::utils::CachePadded;

use super::Pool;
use super::gate::{Gate, Role, Ticket};
use super::schedule::{MOST_LANES, Schedule};
use super::steal::{Held, Status, Steal};
use super::sys::{AtomicBool, AtomicU32, Mutex, Patience, heavy_fence, light_fence};
use crate::types::Adjacency;

/// How long a lane waits for another before it breaks the run up.
const LANE_PATIENCE: Duration = Duration::from_millis(1);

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
}

struct Lanes {
    schedule: Schedule,
    cursors: Vec<CachePadded<Cursor>>,
}

#[derive(Default)]
struct Cursor {
    /// The task that the walker is at, or the number of tasks once it has none left.
    at: AtomicU32,
    /// `at` as the breaker saw it.
    seen: AtomicU32,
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
        let _phase = self.phase.lock();
        self.lanes();
    }

    /// Has the caller leave solo mode for lanes, and do its part.
    pub fn finish_in_lanes(&self) {
        let mut phase = self.phase.lock();
        if matches!(*phase, Phase::Stealing) {
            drop(phase);
            return self.rejoin(&self.solo, None, 0);
        }
        let (Lanes { schedule, cursors }, from) = (self.lanes(), self.solo.at.load(Relaxed));
        for (tasks, cursor) in schedule.lanes.iter().zip(cursors) {
            let first = tasks.get(tasks.partition_point(|&task| task < from));
            cursor.at.store(first.copied().unwrap_or(self.dag.len()), Relaxed);
        }
        *phase = Phase::Lanes(1);
        drop(phase);
        self.pool.send_workers(repeat_n(Ticket::new(&self.dag.gate, Role::Lane), cursors.len() - 1));
        self.walk(0, 0);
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
                    self.walk(lane, worker);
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
            Phase::Lanes(_) => {
                let cursors = self.lanes().cursors.iter();
                Progress::Lanes(cursors.map(|cursor| cursor.at.load(Relaxed)).fold(0, u32::wrapping_add))
            }
            Phase::Stealing => Progress::Stealing(self.steal().pulse(), self.steal()),
        })
    }

    fn lanes(&self) -> &Lanes {
        self.dag.lanes.get_or_init(|| {
            let schedule = Schedule::new(&self.dag.preds, self.pool.threads());
            Lanes { cursors: schedule.lanes.iter().map(|_| CachePadded::default()).collect(), schedule }
        })
    }

    fn steal(&self) -> &Steal {
        self.dag.steal.get_or_init(|| Steal::new(&self.dag.preds, self.pool.threads()))
    }

    /// Moves a cursor to `task`, and says whether the walker may go on.
    #[inline]
    fn advance(&self, cursor: &Cursor, task: u32) -> bool {
        cursor.at.store(task, Release);
        light_fence();
        !self.broken.load(SeqCst)
    }

    /// A worker prefers the same lane in every run, whose data are then in its cache.
    fn claim_lane(&self, worker: usize) -> Option<usize> {
        let Phase::Lanes(claimed) = &mut *self.phase.lock() else { return None };
        let count = self.lanes().cursors.len();
        let lane = (0..count).chain([worker % count]).rfind(|lane| *claimed & 1 << lane == 0)?;
        *claimed |= 1 << lane;
        Some(lane)
    }

    fn walk(&self, lane: usize, worker: usize) {
        let Lanes { schedule, cursors } = self.lanes();
        let (cursor, tasks, end) = (&*cursors[lane], &schedule.lanes[lane], self.dag.len());
        // What each cursor was when last read. Most predecessors are long done.
        let mut known = [0; MOST_LANES];
        known[lane] = end;
        let mut await_task = |task: u32, lane: usize| {
            if known[lane] <= task {
                known[lane] = self.await_cursor(&cursors[lane], task);
            }
            known[lane] > task
        };
        let from = cursor.at.load(Relaxed);
        for (index, &task) in tasks.iter().enumerate().skip(tasks.partition_point(|&task| task < from)) {
            let preds = self.dag.preds.row(task);
            if !preds.iter().all(|&pred| await_task(pred, schedule.lane_of[pred as usize] as usize)) {
                return self.rejoin(cursor, None, worker);
            }
            (self.work)(task);
            if !self.advance(cursor, tasks.get(index + 1).copied().unwrap_or(end)) {
                return self.rejoin(cursor, Some(task), worker);
            }
        }
        // Waiting for the other lanes is how an idle thread finds out that one has fallen behind.
        if (0..cursors.len()).all(|lane| await_task(end - 1, lane)) {
            self.dag.gate.close();
        } else {
            self.rejoin(cursor, None, worker);
        }
    }

    /// Returns the cursor once it has passed `task` or the run is broken up.
    #[inline]
    fn await_cursor(&self, cursor: &Cursor, task: u32) -> u32 {
        let mut patience = Patience::new(LANE_PATIENCE);
        loop {
            let at = cursor.at.load(Acquire);
            if at > task || self.broken.load(Relaxed) {
                return at;
            }
            if !patience.spin() {
                self.break_up();
                return at;
            }
        }
    }

    fn hand_over(&self, fence: impl FnOnce()) {
        let mut phase = self.phase.lock();
        let lanes = match std::mem::replace(&mut *phase, Phase::Stealing) {
            Phase::Solo => None,
            Phase::Lanes(claimed) => Some((self.lanes(), claimed)),
            Phase::Stealing => return,
        };
        // Built first, so that the walkers go on meanwhile.
        let steal = self.steal();
        self.broken.store(true, SeqCst);
        fence();
        let note = |cursor: &Cursor| {
            let at = cursor.at.load(Acquire);
            cursor.seen.store(at, Relaxed);
            at
        };
        if let Some((Lanes { schedule, cursors }, claimed)) = lanes {
            let mut seen = [0; MOST_LANES];
            seen.iter_mut().zip(cursors).for_each(|(seen, cursor)| *seen = note(cursor));
            steal.begin(self, claimed.count_ones(), |task| {
                let lane = schedule.lane_of[task as usize] as usize;
                Status::new(task, seen[lane], claimed & 1 << lane != 0)
            });
        } else {
            let seen = note(&self.solo);
            steal.begin(self, 1, |task| Status::new(task, seen, true));
        }
    }

    /// Turns a walker that has seen `broken` into a thief. `finished` is the task that it has run
    /// since it last saw the run whole.
    #[cold]
    fn rejoin(&self, cursor: &Cursor, finished: Option<u32>, worker: usize) {
        drop(self.phase.lock());
        let held = match cursor.seen.load(Relaxed) {
            task if Some(task) == finished => Held::Finished(task),
            task if task < self.dag.len() => Held::Unstarted(task),
            _ => Held::Nothing,
        };
        self.steal().join(self, held, worker);
    }
}

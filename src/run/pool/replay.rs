//! The caller's side of a run: start in the tuner's mode, time it, and leave solo mode if it pays.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Pool;
use super::run::{Dag, Run};
use super::sys::lighten_fences;
use super::tuner::{COARSE, COSTLY, Mode, SHORT_RUN, Tuner};
use crate::types::Adjacency;

/// Solo runs read the clock about once in this many tasks, be that within a run or across runs.
const MOST_UNTIMED: u32 = 128;
/// Known to be costlier, they read it about this often, in nanoseconds.
const STRIDE_TIME: f32 = 5_000.0;
/// This many costly strides in a row, as long as a short run, are no accident of a cold cache.
const COSTLY_STRIDES: u32 = 4;
const MANY_STRIDES: u32 = 32;
/// A DAG that has run this many tasks repays the making of cheap fences.
const MANY_TASKS: u64 = 10_000;

/// A DAG whose task ids are in topological order, ready to be run many times.
pub(crate) struct Replay {
    dag: Dag,
    /// Whether each task follows the one before it, which leaves nothing to decide.
    is_chain: bool,
    tuner: Tuner,
    /// How many more short solo runs go by untimed.
    untimed_runs: u32,
    tasks_run: u64,
}

impl Replay {
    /// `waiting` lists, ascending, the tasks that block in the driver rather than compute.
    pub fn new(preds: Arc<Adjacency>, waiting: Vec<u32>) -> Self {
        let is_chain = preds
            .rows()
            .skip(1)
            .zip(0..)
            .all(|(row, before)| row.last() == Some(&before) || row.contains(&before));
        let dag = Dag::new(preds, waiting);
        Self { is_chain, tuner: Tuner::new(dag.len()), dag, untimed_runs: 0, tasks_run: 0 }
    }

    /// Calls `work` for every task, and returns when all are done. `work` must not unwind, and
    /// `pool` must be the same each time.
    #[inline]
    pub fn run(&mut self, pool: &Pool, work: &(impl Fn(u32) + Sync)) {
        let Self { dag, tuner, .. } = self;
        if self.is_chain {
            return (0..dag.len()).for_each(work);
        }
        self.tasks_run += u64::from(dag.len());
        if self.tasks_run > MANY_TASKS {
            lighten_fences();
        }
        let run = Run::new(dag, pool, work);
        if self.untimed_runs > 0 {
            self.untimed_runs -= 1;
            if !host(&run, true, || run.solo(0..dag.len(), work)) {
                self.untimed_runs = 0;
            }
        } else if !dag.waiting.is_empty() {
            host(&run, false, || run.finish_by_stealing());
        } else {
            let mode = if pool.threads() == 1 { Mode::Solo } else { tuner.choose() };
            let lap = host(&run, mode == Mode::Solo, || match mode {
                Mode::Solo => solo(&run, tuner, work),
                _ => spread(&run, mode, 0),
            });
            let pace = nanoseconds(lap.start, Instant::now()) / (dag.len() - lap.from) as f32;
            tuner.record(lap.mode, pace);
            tuner.end_run();
            if lap.mode == Mode::Solo && pace * (dag.len() as f32) < SHORT_RUN {
                self.untimed_runs = MOST_UNTIMED / dag.len();
            }
        }
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("tasks", &self.dag.len()).field("tuner", &self.tuner).finish()
    }
}

/// The last stretch of a run, which its caller began in one mode.
struct Lap {
    mode: Mode,
    from: u32,
    start: Instant,
}

/// Costly strides in a row.
#[derive(Clone, Copy)]
struct Streak {
    strides: u32,
    tasks: u32,
    /// The cost of a task in the cheapest of them.
    least: f32,
}

impl Streak {
    const NONE: Self = Self { strides: 0, tasks: 0, least: f32::MAX };

    fn and(self, tasks: u32, cost: f32) -> Self {
        Self { strides: self.strides + 1, tasks: self.tasks + tasks, least: self.least.min(cost) }
    }

    fn is_telling(self) -> bool {
        let strides = if self.least > COARSE { 2 } else { COSTLY_STRIDES };
        self.strides >= strides && self.least * self.tasks as f32 > SHORT_RUN
    }
}

/// Lets the caller do its `part` under the watch, and waits for the other threads.
#[inline]
fn host<T>(run: &Run<'_>, is_solo: bool, part: impl FnOnce() -> T) -> T {
    run.dag.gate.host(run, |before| {
        run.pool.watch.follow(&run.dag.gate, before, is_solo);
        part()
    })
}

/// Runs tasks in strides, and reads the clock between them.
fn solo(run: &Run<'_>, tuner: &mut Tuner, work: &impl Fn(u32)) -> Lap {
    let stride_for = |cost: f32| ((STRIDE_TIME / cost) as u32).clamp(1, MOST_UNTIMED);
    let (mut lap, end) = (Lap { mode: Mode::Solo, from: 0, start: Instant::now() }, run.dag.len());
    let (mut at, mut before, mut stride) = (0u32, lap.start, tuner.cost().map_or(1, stride_for));
    let mut streak = Streak::NONE;
    let (mut strides, mut longest) = (0, Duration::ZERO);
    while run.solo(at..at.saturating_add(stride).min(end), work) && stride < end - at {
        at += stride;
        let now = Instant::now();
        let cost = nanoseconds(before, now) / stride as f32;
        (strides, longest) = (strides + 1, longest.max(now - before));
        streak = if cost < COSTLY { Streak::NONE } else { streak.and(stride, cost) };
        (before, stride) = (now, stride_for(cost).min(stride * 2));
        if streak.is_telling() {
            let Streak { least, .. } = std::mem::replace(&mut streak, Streak::NONE);
            let is_long = least * (end - at) as f32 > 4.0 * SHORT_RUN;
            if is_long && run.pool.threads() > 1 && tuner.is_worth_spreading(least) {
                tuner.record(Mode::Solo, least);
                return spread(run, tuner.parallel(least), at);
            }
        }
    }
    // One pause among many strides says nothing about the tasks: the thread may have lost its core.
    if strides > MANY_STRIDES {
        lap.start += longest;
    }
    lap
}

fn spread(run: &Run<'_>, mode: Mode, from: u32) -> Lap {
    if mode == Mode::Lanes {
        run.plan_lanes();
    }
    let start = Instant::now();
    match mode {
        Mode::Lanes => run.finish_in_lanes(),
        _ => run.finish_by_stealing(),
    }
    Lap { mode, from, start }
}

fn nanoseconds(from: Instant, to: Instant) -> f32 {
    (to - from).as_secs_f32() * 1e9
}

//! The caller's side of a run: start in the tuner's mode, time it, and leave solo mode if it pays.
//!
//! All costs are nanoseconds a task. A *stride* is the tasks between two readings of the clock.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Pool;
use super::dag::{RunContext, TaskDag};
use super::dag_run::{DagRun, ModeCache};
use super::sys::lighten_fences;
use super::tuner::{COARSE, COSTLY, RunMode, SHORT_RUN, Tuner};
use crate::types::Adjacency;

/// Solo runs read the clock about once in this many tasks, be that within a run or across runs. A
/// reading then adds a fraction of a nanosecond to each.
const LONGEST_STRIDE: u32 = 128;
/// Known to be costlier, they read it about this often, in nanoseconds, which costs under 1%.
const STRIDE_TIME: f32 = 5_000.0;
/// This many costly strides in a row, as long as a short run, are no accident of a cold cache.
const COSTLY_STRIDES: u32 = 4;
/// No cold cache makes a task seem coarse, so these need only rule out one pause.
const COARSE_STRIDES: u32 = 2;
/// Among more strides than this, leaving out the longest hardly changes an even run's cost.
const MANY_STRIDES: u32 = 32;
/// Spreading in the middle of a run may first build a schedule, so the rest must be this long.
const LONG_REST: f32 = 4.0 * SHORT_RUN;
/// A DAG that has run this many tasks repays the making of cheap fences.
const MANY_TASKS: u64 = 10_000;

/// A DAG whose task ids are in topological order, ready to be run many times.
pub(crate) struct Replay {
    dag: TaskDag,
    modes: ModeCache,
    /// Whether each task follows the one before it, which leaves nothing to decide.
    is_chain: bool,
    tuner: Tuner,
    /// How many more short solo runs go by untimed.
    untimed_runs: u32,
    tasks_run: u64,
}

impl Replay {
    /// `waits` lists, ascending, the tasks that block in the driver rather than compute.
    pub fn new(preds: Arc<Adjacency>, waits: Vec<u32>) -> Self {
        let follows_last = |task: u32| preds.row(task).iter().rev().any(|&pred| pred == task - 1);
        let is_chain = (1..preds.len() as u32).all(follows_last);
        let dag = TaskDag::new(preds, waits);
        let tuner = Tuner::new(dag.len());
        Self { dag, modes: ModeCache::default(), is_chain, tuner, untimed_runs: 0, tasks_run: 0 }
    }

    /// Calls `work` for every task, and returns when all are done. `work` must not unwind, and
    /// `pool` must be the same each time.
    #[inline]
    pub fn run(&mut self, pool: &Pool, work: &(impl Fn(u32) + Sync)) {
        let Self { dag, modes, tuner, .. } = self;
        if self.is_chain {
            return (0..dag.len()).for_each(work);
        }
        self.tasks_run += u64::from(dag.len());
        if self.tasks_run > MANY_TASKS {
            lighten_fences();
        }
        let run = DagRun::new(RunContext { dag, threads: &pool.threads, work }, modes);
        if self.untimed_runs > 0 {
            let stayed_solo = watched(pool, &run, RunMode::Solo, || run.solo(0..dag.len(), work));
            self.untimed_runs = if stayed_solo { self.untimed_runs - 1 } else { 0 };
            return;
        }
        if !dag.waits.is_empty() {
            return watched(pool, &run, RunMode::Stealing, || run.finish_by_stealing());
        }
        let mode = if pool.threads() == 1 { RunMode::Solo } else { tuner.choose() };
        let lap = watched(pool, &run, mode, || match mode {
            RunMode::Solo => timed_solo(&run, tuner, work),
            _ => spread(&run, mode, 0),
        });
        let cost = nanoseconds(lap.start.elapsed()) / (dag.len() - lap.first_task) as f32;
        tuner.record(lap.mode, cost);
        tuner.end_run();
        if lap.mode == RunMode::Solo && cost * (dag.len() as f32) < SHORT_RUN {
            self.untimed_runs = LONGEST_STRIDE / dag.len();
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
    mode: RunMode,
    first_task: u32,
    start: Instant,
}

/// Costly strides in a row.
#[derive(Clone, Copy)]
struct Streak {
    strides: u32,
    tasks: u32,
    /// The cost of a task in the cheapest of them.
    least_cost: f32,
}

impl Streak {
    const NONE: Self = Self { strides: 0, tasks: 0, least_cost: f32::MAX };

    fn after_stride(self, tasks: u32, cost: f32) -> Self {
        if cost < COSTLY {
            return Self::NONE;
        }
        Self { strides: self.strides + 1, tasks: self.tasks + tasks, least_cost: self.least_cost.min(cost) }
    }

    fn is_convincing(self) -> bool {
        let strides = if self.least_cost > COARSE { COARSE_STRIDES } else { COSTLY_STRIDES };
        self.strides >= strides && self.least_cost * self.tasks as f32 > SHORT_RUN
    }
}

/// Lets the caller do its `part` under the watchdog, and waits for the other threads.
#[inline]
fn watched<T>(pool: &Pool, run: &DagRun<'_>, mode: RunMode, part: impl FnOnce() -> T) -> T {
    let gate = &run.context.dag.gate;
    gate.open_for(run, |before| {
        pool.watchdog.follow(gate, before, mode == RunMode::Solo);
        part()
    })
}

/// Runs tasks in strides, and spreads the rest once they prove costly.
fn timed_solo(run: &DagRun<'_>, tuner: &mut Tuner, work: &impl Fn(u32)) -> Lap {
    let stride_for = |cost: f32| ((STRIDE_TIME / cost) as u32).clamp(1, LONGEST_STRIDE);
    let end = run.context.dag.len();
    let mut lap = Lap { mode: RunMode::Solo, first_task: 0, start: Instant::now() };
    let mut done = 0;
    let mut stride = tuner.solo_cost().map_or(1, stride_for);
    let mut stride_start = lap.start;
    let mut strides = 0;
    let mut longest_stride = Duration::ZERO;
    let mut streak = Streak::NONE;
    loop {
        let stride_end = done + stride.min(end - done);
        if !run.solo(done..stride_end, work) || stride_end == end {
            break;
        }
        done = stride_end;
        let now = Instant::now();
        let time = now - stride_start;
        let cost = nanoseconds(time) / stride as f32;
        strides += 1;
        longest_stride = longest_stride.max(time);
        streak = streak.after_stride(stride, cost);
        stride = stride_for(cost).min(stride * 2);
        stride_start = now;
        if streak.is_convincing() {
            let cost = streak.least_cost;
            let is_long = cost * (end - done) as f32 > LONG_REST;
            if is_long && run.context.threads.count() > 1 && tuner.is_worth_spreading(cost) {
                tuner.record(RunMode::Solo, cost);
                return spread(run, tuner.parallel_mode(cost), done);
            }
            streak = Streak::NONE;
        }
    }
    // One pause among many strides says nothing about the tasks: the thread may have lost its core.
    if strides > MANY_STRIDES {
        lap.start += longest_stride;
    }
    lap
}

/// Finishes a run on several threads.
fn spread(run: &DagRun<'_>, mode: RunMode, first_task: u32) -> Lap {
    if mode == RunMode::Lanes {
        run.plan_lanes();
    }
    let start = Instant::now();
    match mode {
        RunMode::Lanes => run.finish_in_lanes(),
        _ => run.finish_by_stealing(),
    }
    Lap { mode, first_task, start }
}

fn nanoseconds(time: Duration) -> f32 {
    time.as_secs_f32() * 1e9
}

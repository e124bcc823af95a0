//! The output of a policy, and an independent check of it.

use super::Problem;

/// Rounding error allowed by [`Schedule::check`], relative to the instants compared.
const TOLERANCE: f64 = 1e-9;

/// Where and when one task runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Placed {
    /// The processor's index.
    pub processor: usize,
    /// When the task starts. Time starts at 0.
    pub start: f64,
    /// When it ends.
    pub end: f64,
}

/// A place and time for every task of a [`Problem`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    /// One entry per task, by index.
    pub tasks: Vec<Placed>,
}

/// The rule that a [`Schedule`] breaks. Tasks are given by index.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ScheduleError {
    /// The schedule has the first number of tasks, and the problem the second.
    #[error("the schedule has {0} tasks, but the problem has {1}")]
    Count(usize, usize),
    /// This task is on this processor, which does not exist or cannot run it.
    #[error("task {0} is on processor {1}, which cannot run it")]
    Processor(usize, usize),
    /// This task starts before time 0, or does not run for as long as it costs.
    #[error("task {0} must start at time 0 or later and run for as long as it costs")]
    Duration(usize),
    /// These two tasks run on one processor at once.
    #[error("tasks {0} and {1} run on the same processor at the same time")]
    Overlap(usize, usize),
    /// The second task starts before its input from the first has arrived.
    #[error("task {1} starts before its input from task {0} arrives")]
    Precedence(usize, usize),
}

impl Schedule {
    /// When the last task ends; 0 if there are none.
    pub fn makespan(&self) -> f64 {
        self.tasks.iter().map(|placed| placed.end).fold(0.0, f64::max)
    }

    /// Checks that this is a schedule of `problem`.
    ///
    /// # Errors
    /// The first broken rule found.
    pub fn check(&self, problem: &Problem) -> Result<(), ScheduleError> {
        let tasks = &self.tasks;
        if tasks.len() != problem.tasks() {
            return Err(ScheduleError::Count(tasks.len(), problem.tasks()));
        }
        for (task, &Placed { processor, start, end }) in tasks.iter().enumerate() {
            let cost = problem.costs(task).get(processor).filter(|cost| cost.is_finite());
            let cost = cost.ok_or(ScheduleError::Processor(task, processor))?;
            if !(start >= 0.0 && end.is_finite() && (start + cost - end).abs() <= TOLERANCE * end) {
                return Err(ScheduleError::Duration(task));
            }
        }
        let too_early = |instant: f64, earliest: f64| instant < earliest * (1.0 - TOLERANCE);
        for edge in problem.edges() {
            let from = tasks[edge.from];
            let to = tasks[edge.to];
            if too_early(to.start, from.end + problem.link(from.processor, to.processor).time(edge.data)) {
                return Err(ScheduleError::Precedence(edge.from, edge.to));
            }
        }
        let mut order: Vec<_> =
            (0..tasks.len()).filter(|&task| !problem.is_unlimited(tasks[task].processor)).collect();
        order.sort_by(|&a, &b| tasks[a].start.total_cmp(&tasks[b].start));
        let mut last_on: Vec<Option<usize>> = vec![None; problem.processors()];
        for task in order {
            let Placed { processor, start, end } = tasks[task];
            let last = last_on[processor].get_or_insert(task);
            let other = tasks[*last];
            if *last != task && too_early(start, other.end) && too_early(other.start, end) {
                return Err(ScheduleError::Overlap(*last, task));
            }
            if end > other.end {
                *last = task;
            }
        }
        Ok(())
    }
}

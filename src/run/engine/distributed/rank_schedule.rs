//! What is worked out once about a rank's portion of a block, so that each execution only counts down.

use std::sync::Arc;

use crate::plan::Plan;
use crate::plan::block::{Block, Sequence, Task};
use crate::plan::lower::portion::{Half, Portion, portion};
use crate::run::engine::record::Recording;
use crate::run::pool::Countdown;

/// A portion, with what it takes to count its tasks down.
pub(in crate::run::engine) struct RankSchedule {
    pub(super) portion: Portion,
    pub(super) countdown: Countdown,
    /// For each task, how many predecessors and messages it waits for.
    needs: Vec<u32>,
    /// The task of each step on the host.
    task_of_step: Vec<u32>,
}

impl RankSchedule {
    /// One rank's steps of a block, and their schedule.
    pub fn cut(plan: &Plan, whole: Block, rank: u16) -> (Block, Option<Box<Self>>) {
        let (block, portion) = portion(plan.arrangement(), whole, rank);
        let schedule = block.sequence.as_ref().map(|sequence| Box::new(Self::new(portion, sequence)));
        (block, schedule)
    }

    fn new(portion: Portion, sequence: &Sequence) -> Self {
        let mut task_of_step = vec![0; portion.duties.len()];
        for (id, task) in (0..).zip(&sequence.tasks) {
            if let Task::Host(step) = *task {
                task_of_step[step as usize] = id;
            }
        }
        let mut needs: Vec<_> = sequence.preds.rows().map(|preds| preds.len() as u32).collect();
        for &step in portion.listeners.values() {
            needs[task_of_step[step as usize] as usize] += 1;
        }
        Self { portion, countdown: Countdown::new(&sequence.preds), needs, task_of_step }
    }

    /// Sets the countdown for an execution, and returns the tasks that need nothing.
    pub(super) fn begin(&self) -> impl Iterator<Item = u32> {
        let tasks = (0..).zip(&self.needs);
        tasks.clone().for_each(|(task, &needs)| self.countdown.set(task, needs));
        tasks.filter(|(_, needs)| **needs == 0).map(|(task, _)| task)
    }

    /// The step that waits to hear that `half` is over.
    pub(super) fn listener(&self, half: &Half) -> u32 {
        self.portion.listeners[half]
    }

    pub(super) fn task_of(&self, step: u32) -> u32 {
        self.task_of_step[step as usize]
    }

    pub fn whole(&self) -> Arc<Block> {
        self.portion.whole.clone()
    }

    /// Numbers a recording's steps as the whole block does.
    pub fn renumber(&self, mut recording: Recording) -> Recording {
        recording.renumber(|step| self.portion.completes(step));
        recording
    }
}

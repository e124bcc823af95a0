//! What is worked out once about a rank's portion of a block, so that each execution only counts down.

use std::sync::Arc;

use crate::plan::Plan;
use crate::plan::block::Block;
use crate::plan::lower::portion::Portion;
use crate::plan::lower::sequence::{Sequence, Task};
use crate::run::engine::record::Recording;
use crate::types::Adjacency;

/// A portion, with what it takes to count its tasks down.
pub(in crate::run::engine) struct RankSchedule {
    pub(super) portion: Portion,
    pub(super) succs: Adjacency,
    /// For each task, its predecessors and the message that it waits for.
    pub(super) pending: Vec<u32>,
    /// The task of each step on the host.
    pub(super) tasks: Vec<u32>,
}

impl RankSchedule {
    /// One rank's steps of a block, and their script.
    pub fn cut(plan: &Plan, whole: Block, rank: u16) -> (Block, Option<Box<Self>>) {
        let (block, portion) = plan.portion(whole, rank);
        let rank_schedule = block.sequence.as_ref().map(|sequence| Box::new(Self::new(portion, sequence)));
        (block, rank_schedule)
    }

    fn new(portion: Portion, sequence: &Sequence) -> Self {
        let mut tasks = vec![0; portion.duties.len()];
        for (id, task) in (0..).zip(&sequence.tasks) {
            if let Task::Host(step) = *task {
                tasks[step as usize] = id;
            }
        }
        let mut pending: Vec<_> = sequence.preds.rows().map(|preds| preds.len() as u32).collect();
        portion.listeners.values().for_each(|&step| pending[tasks[step as usize] as usize] += 1);
        Self { portion, succs: sequence.preds.reversed(), pending, tasks }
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

//! A DAG of tasks, and what every mode needs to run it.

use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use super::gate::{Gate, GuestRole, Invitation};
use super::threads::Threads;
use crate::types::Adjacency;

/// About what stealing adds to a task.
const STEALING_COST: Duration = Duration::from_nanos(100);
/// However large the DAG, a longer stall would be noticed by a person.
const LONGEST_STALL: Duration = Duration::from_millis(20);

/// Task ids are in topological order.
pub(super) struct TaskDag {
    pub preds: Arc<Adjacency>,
    /// The tasks that block in the driver, ascending.
    pub waits: Vec<u32>,
    pub gate: Arc<Gate>,
}

impl TaskDag {
    pub fn new(preds: Arc<Adjacency>, waits: Vec<u32>) -> Self {
        Self { preds, waits, gate: Arc::default() }
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.preds.len() as u32
    }

    #[inline]
    pub fn is_wait(&self, task: u32) -> bool {
        self.waits.binary_search(&task).is_ok()
    }

    /// About what a switch to stealing adds to a run.
    pub fn cost_of_switching(&self) -> Duration {
        (STEALING_COST * self.len()).min(LONGEST_STALL)
    }
}

/// The parts of a run that never change.
#[derive(Clone, Copy)]
pub(super) struct RunContext<'a> {
    pub dag: &'a TaskDag,
    pub threads: &'a Threads,
    /// Does a task.
    pub work: &'a (dyn Fn(u32) + Sync),
}

impl RunContext<'_> {
    pub fn invite_workers(&self, role: GuestRole, count: usize) {
        self.threads.invite_workers(repeat_n(Invitation::new(&self.dag.gate, role), count));
    }

    pub fn invite_spares(&self, role: GuestRole, count: usize) {
        self.threads.invite_spares(repeat_n(Invitation::new(&self.dag.gate, role), count));
    }
}

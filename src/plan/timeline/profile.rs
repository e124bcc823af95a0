//! What a run measured, as plain data.

use std::sync::Arc;

use crate::plan::Plan;
use crate::plan::block::{Block, Timing};

/// When each step of some runs started and ended, on one clock.
#[derive(Clone)]
pub struct Profile {
    pub(crate) plan: Arc<Plan>,
    /// In the order that they were executed.
    pub(crate) executions: Vec<Execution>,
    pub(crate) cut_short: bool,
}

/// One execution of one block.
#[derive(Clone, Debug)]
pub(crate) struct Execution {
    /// Which run it was part of, counting from 0.
    pub run: u64,
    pub block: Arc<Block>,
    /// One for each step that did something, by ascending step.
    pub timings: Vec<Timing>,
}

impl Profile {
    /// The plan that was run.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Whether recording reached its limit of 4,000,000 steps, so that any later ones are missing.
    pub fn is_cut_short(&self) -> bool {
        self.cut_short
    }
}

impl std::fmt::Debug for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Profile").field("executions", &self.executions.len()).finish_non_exhaustive()
    }
}

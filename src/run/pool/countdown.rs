//! Finds the tasks of a fixed DAG that have become ready: a counter of unmet needs for each.
//!
//! Whoever takes a counter to zero owns that task, and sees the writes of all who counted it down.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::sys::AtomicU32;
use crate::types::Adjacency;

pub(crate) struct Countdown {
    successors: Adjacency,
    unmet: Vec<AtomicU32>,
}

impl Countdown {
    /// Every counter must be [`set`](Self::set) before each run.
    pub fn new(preds: &Adjacency) -> Self {
        Self { successors: preds.reversed(), unmet: (0..preds.len()).map(|_| AtomicU32::new(0)).collect() }
    }

    /// Says how many needs `task` has: unfinished predecessors, and anything else that it waits for.
    #[inline]
    pub fn set(&self, task: u32, unmet: u32) {
        self.unmet[task as usize].store(unmet, Relaxed);
    }

    /// Meets one need of `task`, and says whether it was the last.
    #[inline]
    pub fn meet(&self, task: u32) -> bool {
        let unmet = &self.unmet[task as usize];
        // Nobody else comes after the last, so that one is spared the costly exchange.
        unmet.load(Acquire) == 1 || unmet.fetch_sub(1, AcqRel) == 1
    }

    /// Meets the need of each successor for `task`, and yields those that are now ready.
    #[inline]
    #[must_use = "needs are met only as the iterator is consumed"]
    pub fn finish(&self, task: u32) -> impl Iterator<Item = u32> {
        self.successors(task).iter().copied().filter(|&successor| self.meet(successor))
    }

    #[inline]
    pub fn successors(&self, task: u32) -> &[u32] {
        self.successors.row(task)
    }
}

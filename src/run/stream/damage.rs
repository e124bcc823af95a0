//! What failures have done to a stream: which copies are spoiled, and which task failed first.
//!
//! Tasks that conflict start in the order enqueued, so a task that looks here as it starts sees what
//! its own predecessors left. That makes a failure skip exactly the tasks that need its results.

use std::ops::Range;

use super::task::Touch;
use crate::run::spoilage::Spoilage;
use crate::run::{Error, Result};

#[derive(Default)]
pub(super) struct Damage {
    /// By the key of a copy.
    pub spoiled: Spoilage<usize>,
    /// The earliest since this was last taken.
    first: Option<TaskFailure>,
}

struct TaskFailure {
    number: u64,
    error: Error,
}

impl Damage {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spoiled.is_empty()
    }

    /// A task that was skipped passes on the failure that it was skipped for.
    pub fn spoil(&mut self, key: usize, range: Range<usize>, error: &Error) {
        let cause = if let Error::Spoiled { cause, .. } = error { cause } else { error };
        self.spoiled.spoil(key, range, cause.clone());
    }

    /// Records how the task with this number ended.
    #[inline]
    pub fn conclude(&mut self, number: u64, touches: &[Touch], outcome: Result<()>) {
        if outcome.is_ok() && self.is_empty() {
            return;
        }
        for Touch { what, needs } in touches.iter().filter(|touch| touch.writes()) {
            match &outcome {
                Ok(()) if *needs => {}
                Ok(()) => self.spoiled.heal(what.key, what.range.clone()),
                Err(error) => self.spoil(what.key, what.range.clone(), error),
            }
        }
        if let Err(error) = outcome
            && self.first.as_ref().is_none_or(|first| number < first.number)
        {
            self.first = Some(TaskFailure { number, error });
        }
    }

    /// The first failure among the tasks before this number.
    pub fn before(&self, number: u64) -> Result<()> {
        match &self.first {
            Some(first) if first.number < number => Err(first.error.clone()),
            _ => Ok(()),
        }
    }

    pub fn take_first(&mut self) -> Result<()> {
        self.first.take().map_or(Ok(()), |first| Err(first.error))
    }
}

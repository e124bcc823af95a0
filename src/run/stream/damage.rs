//! Knows which ranges of which copies a failure has spoiled.
//!
//! Tasks that conflict start in the order enqueued, so a task that looks here as it starts sees what
//! its own predecessors left. That makes a failure skip exactly the tasks that need its results.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::task::Touch;
use crate::plan::hazard::Use;
use crate::run::{Error, Result};

#[derive(Clone)]
struct Cause(Arc<Error>);

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Cause {}

#[derive(Default)]
pub(super) struct Damage {
    /// By key. No entry is empty.
    spoiled: FxHashMap<usize, RangeMap<usize, Cause>>,
    /// The earliest failure since this was last taken, and the number of its task.
    first: Option<(u64, Error)>,
}

impl Damage {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spoiled.is_empty()
    }

    /// What spoiled any of these elements.
    pub fn cause(&self, key: usize, range: &Range<usize>) -> Option<&Error> {
        let mut found = self.spoiled.get(&key).filter(|_| !range.is_empty())?.overlapping(range);
        found.next().map(|(_, cause)| &*cause.0)
    }

    pub fn ranges(&self, key: usize) -> impl Iterator<Item = &Range<usize>> {
        self.spoiled.get(&key).into_iter().flat_map(|ranges| ranges.iter().map(|(range, _)| range))
    }

    pub fn spoil(&mut self, key: usize, range: Range<usize>, error: &Error) {
        let cause = if let Error::Spoiled { cause, .. } = error { cause } else { error };
        if !range.is_empty() {
            self.spoiled.entry(key).or_default().insert(range, Cause(Arc::new(cause.clone())));
        }
    }

    pub fn heal(&mut self, key: usize, range: Range<usize>) {
        if let Some(ranges) = self.spoiled.get_mut(&key).filter(|_| !range.is_empty()) {
            ranges.remove(range);
            if ranges.is_empty() {
                self.spoiled.remove(&key);
            }
        }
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
                Ok(()) => self.heal(what.key, what.range.clone()),
                Err(error) => self.spoil(what.key, what.range.clone(), error),
            }
        }
        if let Err(error) = outcome
            && self.first.as_ref().is_none_or(|(first, _)| number < *first)
        {
            self.first = Some((number, error));
        }
    }

    /// Records that elements were moved as they were, so that only the spoiled ones arrive spoiled.
    pub fn carry(&mut self, from: &Use, to: &Use) {
        self.heal(to.key, to.range.clone());
        let found =
            self.spoiled.get(&from.key).into_iter().flat_map(|ranges| ranges.overlapping(&from.range));
        let clipped = |range: &Range<usize>| range.start.max(to.range.start)..range.end.min(to.range.end);
        for (range, cause) in found.map(|(range, cause)| (clipped(range), cause.clone())).collect::<Vec<_>>()
        {
            self.spoiled.entry(to.key).or_default().insert(range, cause);
        }
    }

    /// The first failure among the tasks before this number.
    pub fn before(&self, number: u64) -> Result<()> {
        self.first.iter().find(|(first, _)| *first < number).map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    pub fn take_first(&mut self) -> Result<()> {
        self.first.take().map_or(Ok(()), |(_, error)| Err(error))
    }
}

//! A set of elements of several buffers.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use crate::graph::{Access, BufferIndex};

/// Some elements of each buffer. An access stands for the elements that it covers, whatever its mode.
#[derive(Clone, Debug, Default)]
pub(crate) struct Elements(FxHashMap<BufferIndex, RangeSet<usize>>);

impl Elements {
    pub fn insert(&mut self, buffer: BufferIndex, range: Range<usize>) {
        if !range.is_empty() {
            self.0.entry(buffer).or_default().insert(range);
        }
    }

    pub fn add(&mut self, access: &Access) {
        self.insert(access.buffer, access.range());
    }

    pub fn overlaps(&self, access: &Access) -> bool {
        let ranges = self.0.get(&access.buffer).filter(|_| !access.range().is_empty());
        ranges.is_some_and(|ranges| ranges.overlaps(&access.range()))
    }

    /// Removes the elements that an access covers, and says whether there were any.
    pub fn take(&mut self, access: &Access) -> bool {
        let found = self.overlaps(access);
        if found {
            self.0.entry(access.buffer).or_default().remove(access.range());
        }
        found
    }

    /// The parts of an access that are in the set.
    pub fn within(&self, access: &Access) -> impl Iterator<Item = Access> {
        let ranges = self.0.get(&access.buffer).filter(|_| !access.range().is_empty());
        let common = ranges.into_iter().flat_map(|ranges| ranges.overlapping(access.range()));
        common.map(|range| {
            access.moved(access.buffer, range.start.max(access.start)..range.end.min(access.end))
        })
    }

    /// The parts of an access that are not in the set.
    pub fn outside(&self, access: &Access) -> Vec<Access> {
        match self.0.get(&access.buffer) {
            _ if access.range().is_empty() => Vec::new(),
            Some(ranges) => {
                ranges.gaps(&access.range()).map(|gap| access.moved(access.buffer, gap)).collect()
            }
            None => vec![*access],
        }
    }

    /// Every range, in no particular order.
    pub fn ranges(&self) -> impl Iterator<Item = (BufferIndex, Range<usize>)> {
        self.0.iter().flat_map(|(&buffer, ranges)| ranges.iter().map(move |range| (buffer, range.clone())))
    }
}

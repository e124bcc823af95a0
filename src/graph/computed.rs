//! The launch sizes and ranges that a run works out from buffers' values.
//!
//! A node with any is planned for the worst: such a range counts as its whole buffer. A run checks the real
//! numbers before the node starts, so nothing is touched out of bounds.

use std::ops::Range;

use super::term::size;
use super::{Access, BufferIndex, Mistake, Term};
use crate::types::Number;

/// The most work items in a launch whose size is computed. Kernels commonly keep an id in an `int`, and a
/// count that has wrapped below zero must not keep a device busy for hours.
const MAX_COMPUTED_ITEMS: usize = i32::MAX as usize;

/// One axis of a launch's `global` size. The launch itself has 0 there.
#[derive(Clone, Debug)]
pub(crate) struct ComputedAxis {
    pub axis: usize,
    pub size: Term,
}

/// The range of one of a node's accesses. The access itself covers its whole buffer.
#[derive(Clone, Debug)]
pub(crate) struct ComputedRange {
    pub access: usize,
    pub start: Term,
    pub end: Term,
}

/// A param that stands for an expression which reads buffers, in the planner's copy of a node.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub param: u32,
    pub value: Term,
}

impl ComputedAxis {
    /// Puts the sizes of some axes into `global`, given the value of each param. `local` may be empty.
    pub fn fill_in(
        axes: &[Self],
        global: &mut [usize],
        local: &[usize],
        values: &[Number],
    ) -> Result<(), Mistake> {
        for computed in axes {
            global[computed.axis] = size(&computed.size, values)?;
        }
        if global.iter().zip(local).any(|(global, local)| !global.is_multiple_of(*local)) {
            return Err(Mistake::UnevenWorkGroups { global: global.to_vec(), local: local.to_vec() });
        }
        if global.iter().fold(1usize, |items, &size| items.saturating_mul(size)) > MAX_COMPUTED_ITEMS {
            return Err(Mistake::Invalid(format!(
                "`global` {global:?} is more than the limit of {MAX_COMPUTED_ITEMS} work items for a computed size"
            )));
        }
        Ok(())
    }
}

impl ComputedRange {
    /// Its elements in a buffer of `len`. `name` gives the buffer's.
    pub fn within(
        &self,
        len: usize,
        name: impl FnOnce() -> String,
        values: &[Number],
    ) -> Result<Range<usize>, Mistake> {
        let range = size(&self.start, values)?..size(&self.end, values)?;
        if range.start > range.end {
            return Err(Mistake::RangeBackwards { buffer: name(), range });
        }
        if range.end > len {
            return Err(Mistake::RangePastEnd { buffer: name(), range, len });
        }
        Ok(range)
    }

    /// Cuts accesses down to their computed ranges. They may have been moved into other buffers.
    pub fn narrow(
        ranges: &[Self],
        accesses: &mut [Access],
        name: impl Fn(BufferIndex) -> String,
        values: &[Number],
    ) -> Result<(), Mistake> {
        for computed in ranges {
            let whole = accesses[computed.access];
            let part = computed.within(whole.range().len(), || name(whole.buffer), values)?;
            accesses[computed.access] =
                whole.moved(whole.buffer, whole.start + part.start..whole.start + part.end);
        }
        Ok(())
    }
}

//! What an operation does to part of one tracked thing.

use std::ops::Range;

use crate::graph::{Access, Catalog, Mode, ReduceOp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    Write,
    Reduce(ReduceOp),
}

/// One use of part of one tracked thing.
#[derive(Clone, Debug)]
pub(crate) struct Use {
    /// A small index that names the thing.
    pub key: usize,
    /// Its size, the same in every use.
    pub len: usize,
    pub range: Range<usize>,
    pub effect: Effect,
}

impl Use {
    /// An empty buffer counts as one element, so that its users keep their order.
    #[inline]
    pub fn of(catalog: &Catalog, access: &Access) -> Self {
        let effect = match access.mode {
            Mode::Read => Effect::Read,
            Mode::Reduce(op) => Effect::Reduce(op),
            _ => Effect::Write,
        };
        let (len, range) = match catalog.buffer(access.buffer).len {
            0 => (1, 0..1),
            len => (len, access.range()),
        };
        Self { key: access.buffer.index(), len, range, effect }
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        let overlaps = self.range.start.max(other.range.start) < self.range.end.min(other.range.end);
        self.key == other.key && overlaps && (self.effect != other.effect || self.effect == Effect::Write)
    }
}

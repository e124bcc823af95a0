//! The numbers by which the parts of a graph name each other.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

/// A buffer of the [`Graph`](crate::graph::Graph) that declared it, whatever its type. Ids follow declaration order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId {
    pub(crate) id: BufferIndex,
    pub(super) graph: u32,
}

impl BufferId {
    /// For an expression that is only measured.
    pub(crate) const PLACEHOLDER: Self = Self { id: BufferIndex(0), graph: 0 };

    /// Its place among the buffers and tiles of its graph. A stream reuses those of freed buffers.
    pub fn index(self) -> usize {
        self.id.index()
    }
}

/// A buffer's place in [`Catalog::buffers`](super::Catalog::buffers).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BufferIndex(pub(crate) u32);

impl BufferIndex {
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A node of the [`Graph`](crate::graph::Graph) that declared it. Ids follow declaration order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) u32);

impl NodeId {
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// An OpenCL C program of the [`Graph`](crate::graph::Graph) that declared it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub(crate) graph: u32,
    pub(crate) index: u32,
}

/// A number that no other graph's handles carry.
pub(crate) fn new_identity() -> u32 {
    static IDENTITIES: AtomicU32 = AtomicU32::new(0);
    IDENTITIES.fetch_add(1, Ordering::Relaxed)
}

/// A stretch of one of the graph's flat arrays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub const EMPTY: Self = Self { start: 0, end: 0 };

    #[inline]
    pub fn new(range: Range<usize>) -> Self {
        let end = u32::try_from(range.end).expect("fewer than 2^32 accesses and bytes of names");
        Self { start: range.start as u32, end }
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

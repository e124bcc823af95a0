//! What the access checker reports.

use std::fmt;

use crate::graph::NodeId;

/// A way in which a kernel broke its declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Breach {
    /// It wrote an element that is declared `read`.
    WritesReadOnly,
    /// It wrote outside its declared range.
    WritesOutsideRange,
    /// It wrote before the start or past the end of the buffer.
    WritesOutsideBuffer,
    /// A work item wrote an element that its pattern does not give it.
    WritesOutsidePattern,
    /// Its results depend on an element outside its declared range.
    ReadsOutsideRange,
    /// Its results depend on memory before the start or past the end of the buffer.
    ReadsOutsideBuffer,
    /// A work item's results depend on an element that its pattern does not give it.
    ReadsOutsidePattern,
    /// Its results depend on the old contents of an element that is declared `overwrite`.
    ReadsOverwritten,
    /// It did not write an element that is declared `overwrite`.
    LeavesGap,
}

/// One broken declaration, with the first element that shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessViolation {
    /// The kernel's node.
    pub node: NodeId,
    /// That node's label.
    pub label: String,
    /// The name of the buffer or tile.
    pub buffer: String,
    /// The element, counted flat. Before the start of the buffer it is negative.
    pub element: isize,
    /// What happened to it.
    pub breach: Breach,
}

impl fmt::Display for AccessViolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, why) = match self.breach {
            Breach::WritesReadOnly => ("writes", "which it declares `read`; declare `read_write`"),
            Breach::WritesOutsideRange => ("writes", "outside the range that it declares"),
            Breach::WritesOutsideBuffer => ("writes", "outside the buffer"),
            Breach::WritesOutsidePattern => ("writes", "from a work item whose pattern does not allow that"),
            Breach::ReadsOutsideRange => ("reads", "outside the range that it declares"),
            Breach::ReadsOutsideBuffer => ("reads", "outside the buffer"),
            Breach::ReadsOutsidePattern => {
                ("reads", "from a work item whose pattern (element or halo) does not allow that")
            }
            Breach::ReadsOverwritten => {
                ("reads the old contents of", "which it declares `overwrite`; declare `read_write`")
            }
            Breach::LeavesGap => {
                ("does not write", "which it declares `overwrite`; declare `write`, or a range")
            }
        };
        write!(f, "node `{}` {verb} element {} of `{}`, {why}", self.label, self.element, self.buffer)
    }
}

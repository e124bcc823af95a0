//! Remembers the elements that a run has read, so that another use of one waits for nothing.

use crate::graph::Access;
use crate::plan::ir::{NodeRange, Work, ids};
use crate::types::Number;

/// The most elements that are remembered. A few counts serve most graphs.
const MOST_REMEMBERED: usize = 16;

/// Elements that this run has read, and not changed since.
#[derive(Default)]
pub(super) struct KnownValues(Vec<(Access, Number)>);

impl KnownValues {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Forgets those that a block may write.
    #[inline]
    pub fn forget_written(&mut self, work: &Work, nodes: &NodeRange) {
        if self.0.is_empty() {
            return;
        }
        for write in ids(nodes).flat_map(|id| work.accesses(id)).filter(|access| access.mode.writes()) {
            self.0.retain(|(element, _)| element.overlap(write).is_none());
        }
    }

    pub fn get(&self, element: &Access) -> Option<Number> {
        self.0.iter().find(|(known, _)| known == element).map(|(_, value)| *value)
    }

    pub fn add(&mut self, element: Access, value: Number) {
        if self.0.len() == MOST_REMEMBERED {
            self.0.remove(0);
        }
        self.0.push((element, value));
    }
}

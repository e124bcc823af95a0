//! What the planner has to say about the nodes, for `clflow plan` and the reports.

use rustc_hash::FxHashSet;

use crate::graph::NodeId;
use crate::plan::ir::{Work, WorkId};

/// A graph with up to this many notes keeps them all. Past that nobody reads each, and only new ones count.
const ALL_KEPT: usize = 64;

/// Something that the planner has to say about one of the user's nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    pub node: NodeId,
    pub text: String,
}

/// The notes so far, and what each was about, so that a large graph repeats none.
#[derive(Default)]
pub(super) struct Notes {
    pub list: Vec<Note>,
    said: FxHashSet<(String, String)>,
}

impl Notes {
    /// Says something of the first user's node behind a node of the work.
    pub fn say(&mut self, work: &Work, node: WorkId, text: String) {
        let kernel = work.node(node).launch().map(|launch| launch.kernel.clone()).unwrap_or_default();
        if let Some(node) = work.origins(node).next()
            && (self.said.insert((kernel, text.clone())) || self.list.len() < ALL_KEPT)
        {
            let note = Note { node, text };
            if !self.list.iter().take(ALL_KEPT).any(|known| *known == note) {
                self.list.push(note);
            }
        }
    }
}

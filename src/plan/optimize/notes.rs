//! Collects the passes' notes.

use rustc_hash::FxHashSet;

use crate::plan::ir::{Work, WorkId};
use crate::plan::note::Note;

/// A graph with up to this many notes keeps them all. Past that nobody reads each, and only new ones count.
const ALL_KEPT: usize = 64;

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

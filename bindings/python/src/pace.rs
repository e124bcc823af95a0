//! Tells whether a run will be over within a tick, so that the main thread can do it itself.
//!
//! Handing a run to the helper takes longer than a small run does. The guess is that a run is as long as the
//! last one, unless it has other sizes or may go round a loop more often. A wrong guess only delays Ctrl-C.

use std::collections::HashMap;
use std::time::Duration;

use clflow::graph::NodeKind;
use clflow::{Graph, Number};

use crate::values::Values;
use crate::waiting::TICK;

pub struct Pace {
    /// Whether a param may be a number of rounds.
    has_loops: bool,
    /// Whether data decides a number of rounds.
    is_open_ended: bool,
    /// What each name was last given.
    given: HashMap<String, Vec<Number>>,
    is_brief: bool,
}

impl Pace {
    pub fn of(graph: &Graph) -> Self {
        Self {
            has_loops: graph.nodes().any(|node| graph.kind(node) == NodeKind::Repeat),
            is_open_ended: graph.has_open_ended_loops(),
            given: HashMap::new(),
            is_brief: false,
        }
    }

    /// Notes values that are about to be set, and says whether a run with them will be brief.
    pub fn expects_brief(&mut self, values: &Values) -> bool {
        for (name, numbers) in values.determinants(self.has_loops) {
            if self.given.get(name) != Some(&numbers) {
                self.given.insert(name.to_owned(), numbers);
                self.is_brief = false;
            }
        }
        self.is_brief
    }

    /// Notes how long one whole run took.
    pub fn note_run(&mut self, time: Duration) {
        self.is_brief = time < TICK && !self.is_open_ended;
    }
}

//! Makes unique labels of the names of nodes, and puts them in errors.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Graph, GraphError, Mistake, NodeId, Subject};
use crate::types::did_you_mean;

/// A different name for each node of a graph.
///
/// A node's label is its name; with none, its kernel, function or kind. Repeats get `#2`, `#3` and
/// so on, and a name that was given is never taken by a node without one.
#[derive(Clone, Debug)]
pub struct Labels {
    graph: Graph,
    /// 0 for the plain name.
    suffixes: Vec<u32>,
}

impl Labels {
    /// The label of `node`.
    pub fn get(&self, node: NodeId) -> Cow<'_, str> {
        let name = self.graph.declared().node_name(node);
        match self.suffixes[node.index()] {
            0 => name.into(),
            suffix => format!("{name}#{suffix}").into(),
        }
    }

    /// The node labelled `label`.
    ///
    /// # Errors
    /// If there is none; the message suggests the nearest label.
    pub fn find(&self, label: &str) -> Result<NodeId, GraphError> {
        self.graph.nodes().find(|&node| self.get(node) == label).ok_or_else(|| {
            let hint = did_you_mean(label, self.graph.nodes().map(|node| self.get(node)));
            self.graph.error(Subject::Graph, Mistake::Unknown { what: "node", name: label.into(), hint })
        })
    }
}

impl Graph {
    /// Makes a unique label for every node.
    pub fn labels(&self) -> Labels {
        let data = self.declared();
        let marked: FxHashSet<&str> =
            self.nodes().map(|node| data.node_name(node)).filter(|name| name.contains('#')).collect();
        let mut counts = FxHashMap::<&str, u32>::default();
        let mut suffixes = vec![0; data.nodes.len()];
        for unnamed in [false, true] {
            for node in self.nodes().filter(|&node| data.node(node).name.range().is_empty() == unnamed) {
                let name = data.node_name(node);
                let count = counts.entry(name).or_default();
                *count += 1;
                while *count > 1 && !marked.is_empty() && marked.contains(&*format!("{name}#{count}")) {
                    *count += 1;
                }
                suffixes[node.index()] = if *count > 1 { *count } else { 0 };
            }
        }
        Labels { graph: self.clone(), suffixes }
    }

    pub(crate) fn error(&self, subject: Subject, mistake: Mistake) -> GraphError {
        let prefix = match subject {
            Subject::Graph => String::new(),
            Subject::Node(node) => format!("node `{}`: ", self.labels().get(node)),
            Subject::Buffer(buffer) => format!("buffer `{}`: ", self.declared().buffer_name(buffer.id)),
        };
        GraphError { subject, prefix, mistake: Box::new(mistake) }
    }
}

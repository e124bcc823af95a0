//! Stores the names of buffers and nodes, and makes unique labels of them.

use std::borrow::Cow;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{BufferIndex, Declarations, Graph, GraphError, Mistake, NodeId, Op, Subject};
use crate::types::did_you_mean;

/// A stretch of one of the graph's flat arrays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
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

impl Declarations {
    #[inline(always)]
    pub fn intern(&mut self, name: &str) -> Span {
        let start = self.names.len();
        self.names.push_str(name);
        Span::new(start..self.names.len())
    }

    #[inline]
    pub fn text(&self, span: Span) -> &str {
        &self.names[span.range()]
    }

    /// The name given, or one made from its position.
    pub fn buffer_name(&self, id: BufferIndex) -> Cow<'_, str> {
        let buffer = self.buffer(id);
        match (self.text(buffer.name), buffer.tile_of()) {
            (_, Some(whole)) => {
                let tiling = self.buffer(whole).tiling().expect("a tile's buffer is tiled");
                format!("{}{:?}", self.buffer_name(whole), tiling.position(id)).into()
            }
            ("", None) => format!("buffer{}", id.index()).into(),
            (name, None) => name.into(),
        }
    }

    /// The name given, or else what the node does. Not unique; see [`Labels`].
    pub fn node_name(&self, id: NodeId) -> &str {
        let node = self.node(id);
        match (self.text(node.name), &node.op) {
            ("", Op::Kernel(launch)) => &launch.kernel,
            ("", _) => match node.options().function.as_deref() {
                Some(function) if !function.is_empty() => function,
                _ => node.kind().word(),
            },
            (name, _) => name,
        }
    }
}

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
}

//! A graph together with the files that it came from.

use std::fmt;
use std::path::Path;

use super::FileError;
use super::error::Step;
use super::text::GraphText;
use crate::graph::{Graph, GraphError, Mistake, Subject};

/// Where a node or buffer was declared.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// The file, by its index in the library.
    pub unit: u32,
    /// The ordinal of a node. A subgraph's own buffers are placed at the node that includes it.
    pub node: Option<u32>,
}

/// A graph, with the origin of each entry of its node and buffer lists.
#[derive(Default)]
pub(super) struct Built {
    pub graph: Graph,
    pub nodes: Vec<Origin>,
    pub buffers: Vec<Origin>,
}

impl Built {
    /// Places `message` at the declaration of `subject`, or at one of its arguments.
    fn locate<'t>(
        &self,
        subject: Subject,
        argument: Option<usize>,
        message: String,
        text: impl Fn(u32) -> &'t GraphText,
        root: u32,
    ) -> FileError {
        let data = self.graph.declared();
        let origin = match subject {
            Subject::Node(node) => self.nodes.get(node.index()),
            Subject::Buffer(buffer) => self.buffers.get(buffer.index()),
            Subject::Graph => None,
        };
        let steps = match (origin.map(|origin| origin.node), subject) {
            (Some(Some(ordinal)), _) => {
                let argument = argument.into_iter().flat_map(|index| [index.into(), "args".into()]);
                argument.chain([Step::Node(ordinal)]).collect()
            }
            (Some(None), Subject::Buffer(id)) => {
                let id = data.buffer(id).tile_of().unwrap_or(id);
                let section = if data.buffer(id).image().is_some() { "images" } else { "buffers" };
                vec![Step::Key(data.buffer_name(id).into()), section.into()]
            }
            _ => Vec::new(),
        };
        text(origin.map_or(root, |origin| origin.unit)).place_with(steps, |_| message)
    }

    /// `root` is the file to blame for a mistake in no one place.
    pub fn explain<'t>(
        &self,
        error: &GraphError,
        text: impl Fn(u32) -> &'t GraphText,
        root: u32,
    ) -> FileError {
        let argument = match error.mistake() {
            Mistake::Argument { position, .. } => position.checked_sub(1),
            _ => None,
        };
        self.locate(error.subject(), argument, error.to_string(), text, root)
    }
}

/// An opened graph file: its [`Graph`], and what is needed to point at the line of a later error.
pub struct Document {
    built: Built,
    /// The root is last.
    texts: Vec<GraphText>,
}

impl Document {
    pub(super) fn new(built: Built, texts: Vec<GraphText>) -> Self {
        Self { built, texts }
    }

    /// The graph.
    pub fn graph(&self) -> &Graph {
        &self.built.graph
    }

    /// The graph, to add to in code.
    pub fn into_graph(self) -> Graph {
        self.built.graph
    }

    /// The file that was opened.
    pub fn path(&self) -> &Path {
        &self.texts[self.root() as usize].path
    }

    /// Gives an error from planning or compiling this graph its file, line and text.
    pub fn explain(&self, error: &GraphError) -> FileError {
        self.built.explain(error, |unit| &self.texts[unit as usize], self.root())
    }

    /// Places any message at the declaration of a node or buffer.
    pub fn locate(&self, subject: Subject, message: impl fmt::Display) -> FileError {
        self.built.locate(subject, None, message.to_string(), |unit| &self.texts[unit as usize], self.root())
    }

    fn root(&self) -> u32 {
        self.texts.len() as u32 - 1
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").field("path", &self.path()).field("graph", self.graph()).finish()
    }
}

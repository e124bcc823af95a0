//! A graph together with the files that it came from.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::FileError;
use super::error::Step;
use super::text::GraphText;
use crate::graph::{
    Access, Argument, BufferIndex, Contents, Declarations, Graph, GraphError, Mistake, NodeId, Op, Subject,
};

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
    /// For each buffer of an entry with a `count`, that entry's name.
    pub lists: FxHashMap<BufferIndex, String>,
}

impl Built {
    /// Places `message` at the declaration of `subject`, or at the part of it that `mistake` is about.
    fn locate<'t>(
        &self,
        subject: Subject,
        mistake: Option<&Mistake>,
        message: String,
        text: impl Fn(u32) -> &'t GraphText,
        root: u32,
    ) -> FileError {
        let data = self.graph.declared();
        let origin = match subject {
            Subject::Node(node) => self.nodes.get(node.index()),
            Subject::Buffer(buffer) => {
                self.buffers.get(buffer.index()).filter(|_| data.resolve_any(buffer).is_ok())
            }
            Subject::Graph => None,
        };
        let steps = match (origin.map(|origin| origin.node), subject) {
            (Some(Some(ordinal)), Subject::Node(node)) => {
                let mut steps = part_at_fault(data, node, mistake);
                steps.push(Step::Node(ordinal));
                steps
            }
            (Some(Some(ordinal)), _) => vec![Step::Node(ordinal)],
            (Some(None), Subject::Buffer(buffer)) => {
                let id = data.buffer(buffer.id).tile_of().unwrap_or(buffer.id);
                let section = if data.buffer(id).image().is_some() { "images" } else { "buffers" };
                let entry = self.lists.get(&id).cloned().unwrap_or_else(|| data.buffer_name(id).into());
                vec![Step::Key(entry), section.into()]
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
        self.locate(error.subject(), Some(error.mistake()), error.to_string(), text, root)
    }
}

/// The steps from a node to the key or argument that a mistake is most likely in, innermost first.
fn part_at_fault(data: &Declarations, id: NodeId, mistake: Option<&Mistake>) -> Vec<Step> {
    let (node, accesses) = (data.node(id), data.accesses(id));
    let position_of = |access: usize| match &node.op {
        Op::Kernel(launch) => {
            launch.arguments.iter().position(|each| *each == Argument::Buffer(access as u32))
        }
        Op::Host(_) | Op::Foreign(_) => {
            let scalars = node.options().scalars.iter();
            Some(scalars.fold(access, |position, (scalar, _)| position + usize::from(*scalar <= position)))
        }
        _ => None,
    };
    let (position, key) = match mistake {
        Some(Mistake::Argument { position, .. } | Mistake::Layout { position, .. }) => {
            (position.checked_sub(1), None)
        }
        Some(Mistake::RangePastEnd { .. } | Mistake::RangeBackwards { .. }) => {
            let bad =
                |access: &Access| access.start > access.end || access.end > data.buffer(access.buffer).len;
            (accesses.iter().position(bad).and_then(position_of), None)
        }
        Some(Mistake::ArgumentCount { .. } | Mistake::Aliased(_) | Mistake::DoesNotFit { .. }) => {
            (None, Some("args"))
        }
        Some(Mistake::AfterLater(_)) => (None, Some("after")),
        Some(Mistake::NoDevice(_)) => (None, Some("device")),
        // Such a message quotes the key that it is about, if there is one.
        Some(Mistake::UnevenWorkGroups { .. }) => (None, Some("global")),
        Some(Mistake::Invalid(message)) => (None, message.split('`').nth(1)),
        _ => (None, None),
    };
    match position {
        Some(position) => vec![position.into(), "args".into()],
        None => vec![Step::FirstOf(key.into_iter().chain([node.kind().word()]).map(str::to_owned).collect())],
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

    /// Stands for the same file at other sizes from now on.
    #[cfg(feature = "cli")]
    pub(crate) fn resize(&mut self, graph: Graph) {
        self.built.graph = graph;
    }

    /// Starts to read [deferred data](super::Loader::defer_data) on another thread, so that the first
    /// pipeline can have it while its devices open and its programs build.
    pub fn read_ahead(&self) {
        let deferred = self.graph().declared().buffers.iter().filter_map(|buffer| match buffer.contents() {
            Contents::Data(data) if data.held().is_none() => Some(Arc::downgrade(data)),
            _ => None,
        });
        let deferred: Vec<_> = deferred.collect();
        if !deferred.is_empty() {
            let read = move || deferred.iter().filter_map(Weak::upgrade).for_each(|data| data.read_ahead());
            // With no thread to be had, the pipeline reads them itself.
            _ = std::thread::Builder::new().name("clflow-read".into()).spawn(read);
        }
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

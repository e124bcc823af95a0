//! Lists what a graph has declared.

use std::borrow::Cow;
use std::path::Path;

use super::{
    BufferId, BufferIndex, Declarations, Graph, GraphError, Mistake, NodeId, NodeKind, Op, Param, ParamKind,
    Scope, Subject,
};
use crate::types::{ElementType, Number, did_you_mean};

/// How a buffer was declared.
#[derive(Clone, Copy)]
pub struct BufferInfo<'g> {
    pub(crate) data: &'g Declarations,
    pub(crate) id: BufferIndex,
}

impl<'g> BufferInfo<'g> {
    /// Its id.
    pub fn id(self) -> BufferId {
        self.data.handle(self.id)
    }

    /// Its name.
    pub fn name(self) -> Cow<'g, str> {
        self.data.buffer_name(self.id)
    }

    /// The type of its elements.
    pub fn element_type(self) -> ElementType {
        self.data.buffer(self.id).ty
    }

    /// Its extent along each axis.
    pub fn shape(self) -> &'g [usize] {
        self.data.buffer(self.id).shape()
    }

    /// The shape of its contents as a run gives them, which have fewer rows if it has a
    /// [`used`](Graph::set_used).
    pub fn shape_of(self, contents: &[u8]) -> Vec<usize> {
        let declared = self.data.buffer(self.id);
        let mut shape = declared.shape().to_vec();
        if declared.used().is_some() {
            let rows = contents.len().checked_div(declared.row_len() * declared.ty.size());
            shape[0] = rows.unwrap_or(shape[0]).min(shape[0]);
        }
        shape
    }

    /// Whether it must be given contents.
    pub fn is_input(self) -> bool {
        self.data.buffer(self.id).role.input
    }

    /// Whether it can be read after a run.
    pub fn is_output(self) -> bool {
        self.data.buffer(self.id).role.output
    }

    /// The data file that its contents came from.
    pub fn load_path(self) -> Option<&'g Path> {
        self.data.buffer(self.id).details()?.load.as_deref()
    }

    /// The file that its graph file saves it to.
    pub fn save_path(self) -> Option<&'g Path> {
        self.data.buffer(self.id).details()?.save.as_deref()
    }
}

impl std::fmt::Debug for BufferInfo<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}{:?}", self.name(), self.element_type(), self.shape())
    }
}

/// How a param was declared.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ParamInfo<'g> {
    /// Its name.
    pub name: &'g str,
    /// Its handle, which takes any number.
    pub param: Param<Number>,
    /// The value that it starts with.
    pub value: Number,
}

impl Graph {
    /// Every param, without the counters of loops.
    pub fn params(&self) -> impl Iterator<Item = ParamInfo<'_>> {
        let data = self.declared();
        let declared = (0..).zip(&data.params).filter(|(_, param)| param.kind != ParamKind::Index);
        declared.map(|(index, found)| ParamInfo {
            name: &found.name,
            param: Param::new(data.identity ^ found.stamp, index),
            value: found.value,
        })
    }

    /// Looks a param up by name, whatever its type.
    ///
    /// # Errors
    /// If there is none; the message suggests the nearest name.
    pub fn param_info(&self, name: &str) -> Result<ParamInfo<'_>, GraphError> {
        self.params().find(|param| param.name == name).ok_or_else(|| {
            let hint = did_you_mean(name, self.params().map(|param| param.name));
            self.error(Subject::Graph, Mistake::Unknown { what: "param", name: name.into(), hint })
        })
    }

    /// What reports call it. A graph from a file has that file's path for its name.
    pub fn name(&self) -> Option<&str> {
        self.declared().name.as_deref()
    }

    /// Gives it a [`name`](Self::name).
    pub fn set_name(&mut self, name: &str) {
        let file = self.declared().file.clone();
        let data = self.edit();
        data.name = Some(name.to_owned());
        data.file = file;
    }

    /// Every buffer and image, without their tiles.
    pub fn buffers(&self) -> impl Iterator<Item = BufferInfo<'_>> {
        let data = self.declared();
        let mut next = BufferIndex(0);
        std::iter::from_fn(move || {
            while let Some(whole) = data.buffers.get(next.index())?.tile_of() {
                next = data.buffer(whole).tiling().expect("a tile's buffer is tiled").end();
            }
            let id = next;
            next.0 += 1;
            Some(BufferInfo { data, id })
        })
    }

    /// Looks a buffer up by name, whatever its type.
    ///
    /// # Errors
    /// If there is none; the message suggests the nearest name.
    pub fn buffer_info(&self, name: &str) -> Result<BufferInfo<'_>, GraphError> {
        self.buffers().find(|buffer| buffer.name() == name).ok_or_else(|| {
            let hint = did_you_mean(name, self.buffers().map(BufferInfo::name));
            self.error(Subject::Graph, Mistake::Unknown { what: "buffer", name: name.into(), hint })
        })
    }

    /// Every node in declaration order. A loop, branch or subgraph comes before the nodes inside it.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        let data = self.declared();
        data.node_ids().filter(|&id| !matches!(data.node(id).op, Op::Else | Op::End))
    }

    /// Whether data decides how often some loop goes round, so that one run says little of the next's length.
    pub fn has_open_ended_loops(&self) -> bool {
        let is_open_ended = |scope: &Scope| match scope {
            Scope::Repeat { rounds, .. } => rounds.reads_buffers(),
            other => other.kind() == NodeKind::While,
        };
        self.declared().nodes.iter().any(|node| matches!(&node.op, Op::Begin(scope) if is_open_ended(scope)))
    }

    /// What `node` does.
    ///
    /// # Panics
    ///
    /// If this graph has no such node.
    pub fn kind(&self, node: NodeId) -> NodeKind {
        self.declared().node(node).kind()
    }
}

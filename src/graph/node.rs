//! Nodes as they are stored.

use std::fmt;
use std::str::FromStr;

use super::{Access, Argument, Callback, Declarations, Graph, HostFunction, ReduceOp, Scope, Span, Term};
use crate::types::{DeviceKind, ParseError};

/// A node of the [`Graph`] that declared it. Ids follow declaration order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) u32);

impl NodeId {
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum NodeKind {
    Kernel,
    Host,
    Copy,
    Fill,
    Upload,
    Download,
    Swap,
    Repeat,
    While,
    If,
    Subgraph,
    /// Only keeps its place in the order.
    Nothing,
}

impl NodeKind {
    /// The key that declares it in a graph file.
    pub fn word(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Host => "host",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::Swap => "swap",
            Self::Repeat => "repeat",
            Self::While => "while",
            Self::If => "if",
            Self::Subgraph => "graph",
            Self::Nothing => "nothing",
        }
    }
}

/// Where a node must run. Converts from a device's index and from a [`DeviceKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pin {
    /// This device, by its index among those selected. A host node runs on that device's machine.
    Index(usize),
    /// Any device of this kind.
    Kind(DeviceKind),
}

impl From<usize> for Pin {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

impl From<DeviceKind> for Pin {
    fn from(kind: DeviceKind) -> Self {
        Self::Kind(kind)
    }
}

impl FromStr for Pin {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.trim().to_lowercase().as_str() {
            "gpu" => Ok(DeviceKind::Gpu.into()),
            "cpu" => Ok(DeviceKind::Cpu.into()),
            "other" => Ok(DeviceKind::Other.into()),
            other => other
                .parse()
                .map(Self::Index)
                .map_err(|_| ParseError::new(text, format!("`{text}` is not an index, `gpu` or `cpu`"))),
        }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "{index}"),
            Self::Kind(kind) => write!(f, "{kind}"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub name: Span,
    pub accesses: Span,
    /// Absent on most nodes, to keep large graphs small.
    pub options: Option<Box<NodeOptions>>,
}

/// A node's operation. Its operands are the node's first accesses, in order; the planner may append
/// more, which only order it.
#[derive(Clone)]
pub(crate) enum Op {
    Kernel(Box<Launch>),
    Host(HostFunction),
    /// From the first access to the second.
    Copy,
    /// A box of elements from the first access to the second. Made by the planner, for tiles.
    CopyBox(Box<Block3>),
    Fill(Box<Term>),
    Upload,
    Download,
    Swap,
    /// Made by the planner, of a node whose size is 0.
    Nothing,
    /// Accumulates the first access into the second. Made by the planner, for reductions.
    Combine(ReduceOp),
    /// Fires the callbacks of this node of the user's graph. Made by the planner.
    Notify(NodeId),
    /// Opens a bracket that `End` closes. A condition is its only access.
    Begin(Box<Scope>),
    /// Divides the two arms of an `if`.
    Else,
    End,
}

/// A kernel launch. The three sizes list the fastest-varying axis first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    /// An index into the graph's programs.
    pub program: u32,
    pub kernel: String,
    pub global: Vec<usize>,
    /// Empty to let the driver choose.
    pub local: Vec<usize>,
    /// Empty for none.
    pub offset: Vec<usize>,
    pub arguments: Vec<Argument>,
    /// Whether the optimiser must leave it alone, because what it generated for it did not build.
    pub is_verbatim: bool,
}

impl Launch {
    pub fn work_items(&self) -> usize {
        self.global.iter().fold(1, |items, &extent| items.saturating_mul(extent))
    }
}

/// A strided copy. Everything counts elements, and each side starts where its access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block3 {
    /// Elements per row, rows and slices.
    pub size: [usize; 3],
    /// The row and slice pitch of the source, then of the destination.
    pub pitches: [[usize; 2]; 2],
}

impl Block3 {
    /// Where each row starts in the source and in the destination.
    pub fn rows(self) -> impl Iterator<Item = [usize; 2]> {
        (0..self.size[2]).flat_map(move |slice| {
            (0..self.size[1]).map(move |row| self.pitches.map(|pitch| row * pitch[0] + slice * pitch[1]))
        })
    }

    /// Elements from the first to the last that it touches, in the source and in the destination.
    pub fn reach(self) -> [usize; 2] {
        self.pitches.map(|pitch| self.size[0] + (self.size[1] - 1) * pitch[0] + (self.size[2] - 1) * pitch[1])
    }

    pub fn reversed(self) -> Self {
        Self { pitches: [self.pitches[1], self.pitches[0]], ..self }
    }
}

#[derive(Clone, Default)]
pub(crate) struct NodeOptions {
    pub pin: Option<Pin>,
    pub after: Vec<NodeId>,
    pub uses: Vec<String>,
    pub priority: i32,
    pub cost_us: Option<f64>,
    pub callbacks: Vec<Callback>,
    /// The name of a host node's function, where the node has another.
    pub function: Option<String>,
    /// A host node's scalars, each with its position among all of its arguments.
    pub scalars: Vec<(usize, Term)>,
}

static NO_OPTIONS: NodeOptions = NodeOptions {
    pin: None,
    after: Vec::new(),
    uses: Vec::new(),
    priority: 0,
    cost_us: None,
    callbacks: Vec::new(),
    function: None,
    scalars: Vec::new(),
};

impl Node {
    #[inline]
    pub fn options(&self) -> &NodeOptions {
        self.options.as_deref().unwrap_or(&NO_OPTIONS)
    }

    pub fn options_mut(&mut self) -> &mut NodeOptions {
        self.options.get_or_insert_default()
    }

    pub fn launch(&self) -> Option<&Launch> {
        match &self.op {
            Op::Kernel(launch) => Some(launch),
            _ => None,
        }
    }

    pub fn kind(&self) -> NodeKind {
        match &self.op {
            Op::Kernel(_) => NodeKind::Kernel,
            Op::Host(_) | Op::Combine(_) | Op::Notify(_) => NodeKind::Host,
            Op::Copy | Op::CopyBox(_) => NodeKind::Copy,
            Op::Fill(_) => NodeKind::Fill,
            Op::Upload => NodeKind::Upload,
            Op::Download => NodeKind::Download,
            Op::Swap => NodeKind::Swap,
            Op::Begin(scope) => scope.kind(),
            Op::Nothing | Op::Else | Op::End => NodeKind::Nothing,
        }
    }

    /// Every expression in the node.
    pub fn terms_mut(&mut self) -> Vec<&mut Term> {
        let mut terms = match &mut self.op {
            Op::Kernel(launch) => (launch.arguments.iter_mut())
                .flat_map(|argument| match argument {
                    Argument::Scalar(scalar) => &mut scalar.lanes[..],
                    _ => &mut [],
                })
                .collect(),
            Op::Fill(value) => vec![&mut **value],
            Op::Begin(scope) => match &mut **scope {
                Scope::Repeat { rounds, .. } | Scope::While { rounds, .. } => vec![rounds],
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        terms.extend(self.options.iter_mut().flat_map(|options| &mut options.scalars).map(|(_, term)| term));
        terms
    }
}

impl Declarations {
    #[inline]
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    #[inline]
    pub fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }

    /// Every entry of the node list, the closing brackets too.
    pub fn node_ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    #[inline]
    pub fn accesses(&self, id: NodeId) -> &[Access] {
        &self.accesses[self.node(id).accesses.range()]
    }

    /// Appends a node with no accesses.
    #[inline]
    pub fn add_node(&mut self, name: &str, op: Op) -> NodeId {
        let id = self.add_blank_node(name);
        self.node_mut(id).op = op;
        id
    }

    /// Appends a node that does nothing.
    #[inline(always)]
    pub fn add_blank_node(&mut self, name: &str) -> NodeId {
        let (name, at) = (self.intern(name), self.accesses.len());
        let accesses = Span::new(at..at);
        self.nodes.push(Node { op: Op::Nothing, name, accesses, options: None });
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// Appends an access to the last node.
    #[inline(always)]
    pub fn add_access(&mut self, mut access: Access) {
        if access.end == Access::TO_THE_END {
            access.end = self.buffer(access.buffer).len;
        }
        self.accesses.push(access);
        let node = self.nodes.last_mut().expect("an access follows its node");
        node.accesses = Span::new(node.accesses.range().start..self.accesses.len());
    }

    #[inline]
    pub fn last_node(&self) -> NodeId {
        NodeId(self.nodes.len() as u32 - 1)
    }
}

impl Graph {
    /// Every node in declaration order. A loop, branch or subgraph comes before the nodes inside it.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        let data = self.declared();
        data.node_ids().filter(|&id| !matches!(data.node(id).op, Op::Else | Op::End))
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

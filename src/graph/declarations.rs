//! A graph as it is stored.
//!
//! These types hold each other: the graph has nodes, a host node has a function, and a call of that
//! function looks at the graph.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::{
    Access, Catalog, Launch, NodeId, NodeKind, NodeOptions, Scope, ShapeNames, SizeRule, Span, Term,
    new_identity,
};
use crate::opencl::{Event, Foreign};
use crate::types::Number;

/// Named buffers, and the nodes that read and write them.
///
/// The result of a graph is what running its nodes one at a time, in the order declared, would give.
/// Cloning is cheap, and a clone accepts the handles made so far, but none that the other makes later.
#[derive(Clone)]
pub struct Graph {
    data: Arc<Declarations>,
}

/// All that a graph holds. It dereferences to its [`Catalog`].
#[derive(Clone, Default)]
pub(crate) struct Declarations {
    pub name: Option<String>,
    pub catalog: Catalog,
    pub nodes: Vec<Node>,
    /// The accesses of every node; each node holds a span of them.
    pub accesses: Vec<Access>,
    /// How many subgraphs have each name.
    pub subgraphs: rustc_hash::FxHashMap<String, u32>,
    pub plain: Plain,
    /// For the numbers in nodes that follow shape names. In the order of their nodes.
    pub size_rules: Vec<SizeRule>,
    /// `Some` while it is just what a file with shape names gave.
    pub file: Option<Arc<FileOrigin>>,
    /// The real paths of the frames that it runs on, which no `save` node may replace.
    pub frame_files: Option<Arc<FrameFiles>>,
}

pub(crate) type FrameFiles = rustc_hash::FxHashSet<std::path::PathBuf>;

/// Makes a file's graph again for other values of its shape names.
pub(crate) struct FileOrigin {
    pub names: Arc<ShapeNames>,
    pub lower: Box<LowerAgain>,
}

type LowerAgain = dyn Fn(&[usize]) -> Result<Graph, String> + Send + Sync;

impl Deref for Declarations {
    type Target = Catalog;

    #[inline(always)]
    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

impl DerefMut for Declarations {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Catalog {
        &mut self.catalog
    }
}

/// What [`Declarations::is_known_plain`] remembers. A copy is made to be changed, so it forgets.
#[derive(Default)]
pub(crate) struct Plain(pub(super) AtomicBool);

impl Clone for Plain {
    fn clone(&self) -> Self {
        Self::default()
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

/// A node's operation. Its operands are the node's accesses, in order.
#[derive(Clone)]
pub(crate) enum Op {
    Kernel(Box<Launch>),
    Host(HostFunction),
    /// A library call. Its arguments are stored as a host function's are.
    Foreign(ForeignFunction),
    /// From the first access to the second.
    Copy,
    Fill(Box<Term>),
    Upload,
    Download,
    Swap,
    /// Stands in until the node is fully declared.
    Nothing,
    /// Opens a bracket that `End` closes. Its accesses are the elements that its expressions read.
    Begin(Box<Scope>),
    /// Divides the two arms of an `if`.
    Else,
    End,
}

/// Why a host function failed. Any error, `String` or `&str` converts with `?` or `.into()`.
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// What a host function returns.
pub type HostResult = Result<(), HostError>;

pub(crate) type HostFunction = Arc<dyn Fn(&mut HostCall<'_>) -> HostResult + Send + Sync>;

pub(crate) type ForeignFunction = Arc<dyn Fn(Foreign<'_>) -> Result<Option<Event>, HostError> + Send + Sync>;

/// The first element of a buffer's copy in host memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostMemory(pub *mut u8);

// SAFETY: it is only an address. Whoever dereferences it answers for ordering the accesses.
unsafe impl Send for HostMemory {}

// SAFETY: as above.
unsafe impl Sync for HostMemory {}

/// The arguments of one call of a host function whose types are not known until it runs, as when a
/// graph file names it.
pub struct HostCall<'a> {
    pub(super) graph: &'a Declarations,
    pub(super) node: NodeId,
    pub(super) located: &'a [Access],
    pub(super) memory: &'a [HostMemory],
    pub(super) values: &'a [Number],
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        let catalog = Catalog { identity: new_identity(), ..Catalog::default() };
        Self { data: Arc::new(Declarations { catalog, ..Declarations::default() }) }
    }

    pub(crate) fn from_declarations(data: Declarations) -> Self {
        Self { data: Arc::new(data) }
    }

    #[inline]
    pub(crate) fn declared(&self) -> &Declarations {
        &self.data
    }

    pub(crate) fn edit(&mut self) -> &mut Declarations {
        let has_clones = Arc::strong_count(&self.data) > 1;
        let data = Arc::make_mut(&mut self.data);
        if has_clones {
            data.stamp = data.identity ^ new_identity();
        }
        data.plain = Plain::default();
        data.file = None;
        data
    }
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("buffers", &self.buffers().count())
            .field("nodes", &self.nodes().count())
            .finish_non_exhaustive()
    }
}

static NO_OPTIONS: NodeOptions = NodeOptions {
    pin: None,
    after: Vec::new(),
    uses: Vec::new(),
    priority: 0,
    cost_us: None,
    callbacks: Vec::new(),
    function: None,
    saves_to: None,
    scalars: Vec::new(),
    ranges: Vec::new(),
    ranged_accesses: Vec::new(),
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
            Op::Host(_) => NodeKind::Host,
            Op::Foreign(_) => NodeKind::Foreign,
            Op::Copy => NodeKind::Copy,
            Op::Fill(_) => NodeKind::Fill,
            Op::Upload => NodeKind::Upload,
            Op::Download => NodeKind::Download,
            Op::Swap => NodeKind::Swap,
            Op::Begin(scope) => scope.kind(),
            Op::Nothing | Op::Else | Op::End => NodeKind::Nothing,
        }
    }

    /// The index of each param in its expressions.
    pub fn params(&self) -> Vec<u32> {
        self.terms().into_iter().flat_map(Term::params).collect()
    }

    /// Every expression in the node.
    pub fn terms(&self) -> Vec<&Term> {
        let mut terms = match &self.op {
            Op::Kernel(launch) => launch.terms().collect(),
            Op::Fill(value) => vec![&**value],
            Op::Begin(scope) => scope.terms().collect(),
            _ => Vec::new(),
        };
        terms.extend(self.options().scalars.iter().map(|(_, term)| term));
        terms.extend(self.options().ranges.iter().flat_map(|range| [&range.start, &range.end]));
        terms
    }

    /// Whether any of its expressions reads a buffer.
    #[inline]
    pub fn reads_values(&self) -> bool {
        let in_operation = match &self.op {
            Op::Kernel(launch) => launch.terms().any(Term::reads_buffers),
            Op::Fill(value) => value.reads_buffers(),
            Op::Begin(scope) => scope.terms().any(Term::reads_buffers),
            _ => false,
        };
        let in_options = |options: &NodeOptions| {
            !options.ranges.is_empty() || options.scalars.iter().any(|(_, term)| term.reads_buffers())
        };
        in_operation || self.options.as_deref().is_some_and(in_options)
    }

    pub fn terms_mut(&mut self) -> Vec<&mut Term> {
        let mut terms = match &mut self.op {
            Op::Kernel(launch) => launch.terms_mut().collect(),
            Op::Fill(value) => vec![&mut **value],
            Op::Begin(scope) => match &mut **scope {
                Scope::Repeat { rounds, .. } => vec![rounds],
                Scope::While { condition, rounds, .. } => vec![condition, rounds],
                Scope::If { condition } => vec![condition],
                Scope::Group(_) => Vec::new(),
            },
            _ => Vec::new(),
        };
        if let Some(options) = &mut self.options {
            terms.extend(options.scalars.iter_mut().map(|(_, term)| term));
            terms.extend(options.ranges.iter_mut().flat_map(|range| [&mut range.start, &mut range.end]));
        }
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

    /// The name given, or else what the node does. Not unique; see [`Labels`](super::Labels).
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

    /// Whether a library call is left out, because all that it would write is empty.
    pub fn writes_only_nothing(accesses: &[Access]) -> bool {
        let mut written = accesses.iter().filter(|access| access.mode.writes()).peekable();
        written.peek().is_some() && written.all(|access| access.range().is_empty())
    }

    /// Whether this is a `while` whose first test must pass, because the node before fills its flag.
    pub fn starts_set(&self, node: NodeId) -> bool {
        let Op::Begin(scope) = &self.node(node).op else { return false };
        let tests_a_flag =
            matches!(&**scope, Scope::While { condition, .. } if condition.as_flag().is_some());
        node.0.checked_sub(1).filter(|_| tests_a_flag).map(NodeId).is_some_and(|before| {
            matches!(&self.node(before).op, Op::Fill(value) if matches!(**value, Term::Number(Number::Int(1..))))
                && self.accesses(before)[0].overlap(&self.accesses(node)[0]).is_some()
        })
    }

    /// For each entry of the node list, the last entry that belongs to it: itself, or its `End`.
    pub fn extents(&self) -> Vec<NodeId> {
        let mut last: Vec<_> = self.node_ids().collect();
        let mut open = Vec::new();
        for id in self.node_ids() {
            match self.node(id).op {
                Op::Begin(_) => open.push(id),
                Op::End => last[open.pop().expect("brackets match").index()] = id,
                _ => {}
            }
        }
        last
    }
}

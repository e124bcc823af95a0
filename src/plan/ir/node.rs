//! The nodes of the work.

use super::region::{Branch, Evaluate, Loop, LoopKind, Region};
use crate::graph::{Block3, Launch, NodeId, NodeKind, Pin, ReduceOp, Span, Term};

#[derive(Clone)]
pub(crate) struct WorkNode {
    pub op: WorkOp,
    pub(super) accesses: Span,
    /// Absent on most nodes, to keep large graphs small.
    directives: Option<Box<Directives>>,
}

/// What a node does. Its operands are its first accesses, in order; any others only order it.
#[derive(Clone)]
pub(crate) enum WorkOp {
    Kernel(Box<Launch>),
    /// Calls the function of the user's node that it serves.
    Host,
    /// The same for a library call, which is on a device and gets its operands whole.
    Foreign,
    /// From the first operand to the second.
    Copy,
    /// A box of elements from the first operand to the second, for tiles.
    CopyBox(Box<Block3>),
    Fill(Box<Term>),
    Upload,
    Download,
    Swap,
    /// Keeps the place in the order of a node whose size is 0.
    Nothing,
    /// Accumulates the first operand into the second, for reductions.
    Combine(ReduceOp),
    /// Fires the callbacks of this node of the user's graph.
    Notify(NodeId),
    /// The operands of these three are the elements that their expressions may read.
    Loop(Box<Loop>),
    Branch(Box<Branch>),
    Evaluate(Box<Evaluate>),
}

/// What the user, or a pass, has said about where and when to run a node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Directives {
    pub pin: Option<Pin>,
    pub priority: i32,
    pub cost_us: Option<f64>,
    /// Whether a run cuts some of its operands down; see [`Work::computed_ranges`](super::Work::computed_ranges).
    pub has_computed_ranges: bool,
}

impl WorkNode {
    /// A host function with no directives. Its accesses are kept elsewhere.
    pub(super) const PLAIN_HOST: Self = Self { op: WorkOp::Host, accesses: Span::EMPTY, directives: None };

    pub(super) fn new(op: WorkOp, directives: Directives, accesses: Span) -> Self {
        let has_any = directives != Directives::default();
        Self { op, accesses, directives: has_any.then(|| Box::new(directives)) }
    }

    #[inline]
    pub fn directives(&self) -> Directives {
        self.directives.as_deref().copied().unwrap_or_default()
    }

    pub fn launch(&self) -> Option<&Launch> {
        match &self.op {
            WorkOp::Kernel(launch) => Some(launch),
            _ => None,
        }
    }

    /// Whether the access with this index needs its whole buffer on the device, not only its range.
    pub fn needs_whole_buffer(&self, access: usize) -> bool {
        matches!(self.op, WorkOp::Foreign)
            || self.launch().is_some_and(|launch| launch.needs_whole_buffer(access))
    }

    pub fn as_loop(&self) -> Option<&Loop> {
        match &self.op {
            WorkOp::Loop(found) => Some(found),
            _ => None,
        }
    }

    /// The regions that it holds, in the order of their nodes. Only a control has any.
    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        let both = match &self.op {
            WorkOp::Loop(found) => [Some(&found.guarded), Some(&found.body)],
            WorkOp::Branch(branch) => [Some(&branch.then), Some(&branch.otherwise)],
            WorkOp::Evaluate(evaluate) => [Some(&evaluate.body), None],
            _ => [None, None],
        };
        both.into_iter().flatten()
    }

    pub fn is_control(&self) -> bool {
        matches!(self.op, WorkOp::Loop(_) | WorkOp::Branch(_) | WorkOp::Evaluate(_))
    }

    /// Whether its accesses stand for data at its site, rather than only ordering it.
    pub fn touches_data(&self) -> bool {
        !self.is_control() && !matches!(self.op, WorkOp::Nothing | WorkOp::Swap | WorkOp::Notify(_))
    }

    pub fn kind(&self) -> NodeKind {
        match &self.op {
            WorkOp::Kernel(_) => NodeKind::Kernel,
            WorkOp::Host | WorkOp::Combine(_) | WorkOp::Notify(_) => NodeKind::Host,
            WorkOp::Foreign => NodeKind::Foreign,
            WorkOp::Copy | WorkOp::CopyBox(_) => NodeKind::Copy,
            WorkOp::Fill(_) => NodeKind::Fill,
            WorkOp::Upload => NodeKind::Upload,
            WorkOp::Download => NodeKind::Download,
            WorkOp::Swap => NodeKind::Swap,
            WorkOp::Nothing | WorkOp::Evaluate(_) => NodeKind::Nothing,
            WorkOp::Loop(found) if found.kind == LoopKind::Repeat => NodeKind::Repeat,
            WorkOp::Loop(_) => NodeKind::While,
            WorkOp::Branch(_) => NodeKind::If,
        }
    }
}

impl WorkOp {
    /// Whether it runs any of the user's code on the host.
    pub fn calls_back(&self) -> bool {
        matches!(self, Self::Host | Self::Foreign | Self::Notify(_))
    }

    /// Whether it only waits: the transfers before it do all that there is to do.
    #[inline]
    pub fn only_waits(&self) -> bool {
        matches!(self, Self::Nothing | Self::Swap | Self::Upload | Self::Download)
    }
}

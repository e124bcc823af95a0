//! Loops and branches.

use super::{Buffer, Declarations, Expr, Graph, NodeBuilder, NodeId, NodeKind, Op, Param, Term};
use crate::types::{Element, Number};

/// How deep loops, branches and subgraphs can nest.
pub(crate) const MAX_NESTING: usize = 64;

/// What a bracket in the node list means. `index` is the param that counts rounds from 0.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    Repeat {
        rounds: Term,
        index: u32,
    },
    /// More than `rounds` rounds is an error.
    While {
        rounds: Term,
        index: u32,
    },
    If,
    /// Only groups nodes, for names, options and drawings: a subgraph, or an unrolled loop.
    Group(NodeKind),
}

impl Scope {
    pub fn kind(&self) -> NodeKind {
        match self {
            Self::Repeat { .. } => NodeKind::Repeat,
            Self::While { .. } => NodeKind::While,
            Self::If => NodeKind::If,
            Self::Group(kind) => *kind,
        }
    }
}

impl Declarations {
    /// Whether this is a `while` whose first test must pass, because the node before fills its flag.
    pub fn starts_set(&self, node: NodeId) -> bool {
        let is_while =
            matches!(&self.node(node).op, Op::Begin(scope) if matches!(**scope, Scope::While { .. }));
        node.0.checked_sub(1).filter(|_| is_while).map(NodeId).is_some_and(|before| {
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

/// Loops and branches. A body is declared once, and its data stays on the devices between rounds.
impl Graph {
    /// Runs the nodes that `body` declares `rounds` times. `body` gets the counter, which starts at 0.
    pub fn repeat(
        &mut self,
        rounds: impl Into<Expr>,
        body: impl FnOnce(&mut Self, Param<u64>),
    ) -> NodeBuilder<'_> {
        let open = self.builder().begin_repeat("", rounds.into());
        body(self, open.counter);
        self.close(open.node)
    }

    /// Runs the nodes that `body` declares while the first element of `flag` is not 0. Needing more
    /// than `max_rounds` rounds fails the run.
    pub fn repeat_while<T: Element>(
        &mut self,
        flag: Buffer<T>,
        max_rounds: impl Into<Expr>,
        body: impl FnOnce(&mut Self, Param<u64>),
    ) -> NodeBuilder<'_> {
        let open = self.builder().begin_while("", flag.id(), max_rounds.into());
        body(self, open.counter);
        self.close(open.node)
    }

    /// Runs the nodes that `body` declares if the first element of `flag` is not 0.
    pub fn when<T: Element>(&mut self, flag: Buffer<T>, body: impl FnOnce(&mut Self)) -> NodeBuilder<'_> {
        self.branch(flag, body, |_| {})
    }

    /// Runs the nodes that `then` declares if the first element of `flag` is not 0, and those that
    /// `otherwise` declares if it is.
    pub fn branch<T: Element>(
        &mut self,
        flag: Buffer<T>,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) -> NodeBuilder<'_> {
        let node = self.builder().begin_if(flag.id());
        then(self);
        self.builder().begin_else();
        otherwise(self);
        self.close(node)
    }

    /// Ends the loop, branch or group that `node` began.
    pub(super) fn close(&mut self, node: NodeId) -> NodeBuilder<'_> {
        self.builder().end();
        NodeBuilder::new(self.edit(), node)
    }
}

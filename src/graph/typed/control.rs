//! Loops and branches.

use crate::graph::{Buffer, Expr, Graph, NodeBuilder, NodeId, Param};
use crate::types::Element;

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
    pub(in crate::graph) fn close(&mut self, node: NodeId) -> NodeBuilder<'_> {
        self.builder().end();
        NodeBuilder::new(self.edit(), node)
    }
}

//! Loops and branches.

use crate::graph::{Condition, Expr, Graph, NodeBuilder, NodeId, Param};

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

    /// As [`repeat`](Self::repeat), but `body` gets an index that starts at `from` and grows by `step`.
    /// Neither may be a buffer's value.
    pub fn repeat_from(
        &mut self,
        rounds: impl Into<Expr>,
        from: impl Into<Expr>,
        step: impl Into<Expr>,
        body: impl FnOnce(&mut Self, Expr),
    ) -> NodeBuilder<'_> {
        let open = self.builder().begin_repeat("", rounds.into());
        let index = self.builder().stepped_index(&open, from.into(), step.into());
        body(self, index);
        self.close(open.node)
    }

    /// Runs the nodes that `body` declares while `condition` holds. Needing more than `max_rounds` rounds
    /// fails the run.
    pub fn repeat_while(
        &mut self,
        condition: impl Into<Condition>,
        max_rounds: impl Into<Expr>,
        body: impl FnOnce(&mut Self, Param<u64>),
    ) -> NodeBuilder<'_> {
        self.repeat_while_with(|_| condition, max_rounds, body)
    }

    /// As [`repeat_while`](Self::repeat_while), for a condition that uses the loop's own counter.
    pub fn repeat_while_with<C: Into<Condition>>(
        &mut self,
        condition: impl FnOnce(Param<u64>) -> C,
        max_rounds: impl Into<Expr>,
        body: impl FnOnce(&mut Self, Param<u64>),
    ) -> NodeBuilder<'_> {
        let counter = self.builder().counter("");
        let open = self.builder().begin_while_with(counter, condition(counter).into(), max_rounds.into());
        body(self, counter);
        self.close(open.node)
    }

    /// Runs the nodes that `body` declares if `condition` holds.
    pub fn when(&mut self, condition: impl Into<Condition>, body: impl FnOnce(&mut Self)) -> NodeBuilder<'_> {
        self.branch(condition, body, |_| {})
    }

    /// Runs the nodes that `then` declares if `condition` holds, and otherwise those that `otherwise` does.
    pub fn branch(
        &mut self,
        condition: impl Into<Condition>,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) -> NodeBuilder<'_> {
        let node = self.builder().begin_if(condition);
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

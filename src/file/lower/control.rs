//! Declares loops, branches and groups, and unrolls the loops that need it.

use super::lowering::{Lowering, Meaning};
use super::size::Size;
use crate::file::error::{At, Outcome, Step};
use crate::file::expr;
use crate::file::library::weight;
use crate::file::syntax::{Node, Num};
use crate::graph::{Expr, NodeId, NodeKind, OpenLoop, Term};

/// The rounds that a `while` may take unless it gives `max`.
const DEFAULT_MAX_ROUNDS: i64 = 1_000_000;

impl<'a> Lowering<'a> {
    pub(super) fn control(&mut self, node: &'a Node) -> Outcome {
        let counter = node.index.as_deref().unwrap_or_default();
        let body = node.body.as_deref().unwrap_or_default();
        if let Some(rounds) = unrolled(node) {
            let rounds = self.size(rounds).at("repeat")?;
            self.add(node, |builder| builder.begin_group(NodeKind::Repeat));
            for round in 0..if body.is_empty() { 0 } else { rounds } {
                self.rounds.push((node.ordinal, NodeId(self.data().nodes.len() as u32)));
                self.with_index(node, Term::Number(round.into()), |this| this.nodes(body))?;
                self.rounds.pop();
            }
        } else if let Some(rounds) = &node.repeat {
            let rounds = self.rounds(rounds).at("repeat")?;
            let open = self.add(node, |builder| builder.begin_repeat(counter, rounds));
            self.loop_body(node, open)?;
        } else if let Some(flag) = &node.r#while {
            let rounds =
                self.rounds(node.max.as_deref().unwrap_or(&Num::Int(DEFAULT_MAX_ROUNDS))).at("max")?;
            let flag = self.handle(flag).at("while")?;
            let open = self.add(node, |builder| builder.begin_while(counter, flag, rounds));
            self.loop_body(node, open)?;
        } else if let Some(flag) = &node.r#if {
            let flag = self.handle(flag).at("if")?;
            self.add(node, |builder| builder.begin_if(flag));
            self.nodes(body)?;
            self.add_bracket(node, |builder| builder.begin_else());
            self.nodes(node.r#else.as_deref().unwrap_or_default())?;
        } else {
            self.add(node, |builder| builder.begin_group(NodeKind::Subgraph));
            self.nodes(node.group.as_deref().unwrap_or_default())?;
        }
        self.add_bracket(node, |builder| builder.end());
        Ok(())
    }

    fn loop_body(&mut self, node: &'a Node, open: OpenLoop) -> Outcome {
        let body = node.body.as_deref().unwrap_or_default();
        self.with_index(node, Expr::from(open.counter).0, |this| this.nodes(body))
    }

    fn with_index<T>(
        &mut self,
        node: &'a Node,
        value: Term,
        body: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let Some(index) = node.index.as_deref() else { return body(self) };
        self.declare(index, Meaning::Value(value)).at("index")?;
        let outcome = body(self);
        self.names.swap_remove(index);
        outcome
    }

    fn rounds(&self, rounds: &Num) -> Outcome<Expr> {
        let term = self.term(rounds)?;
        if term.is_constant() {
            term.count(&[])?;
        }
        Ok(Expr(term))
    }

    /// Refuses a graph that would unroll past the limit, before any memory is spent on it.
    pub(super) fn check_unrolled_size(&mut self) -> Outcome {
        let mut total = Size::default();
        self.unit.file.nodes.iter().try_for_each(|node| self.count(node, 1, &mut total))
    }

    /// Adds `times` copies of the node to `total`.
    fn count(&mut self, node: &'a Node, times: usize, total: &mut Size) -> Outcome {
        let mut count = || {
            let one = Size::nodes(weight(node, self.shared.units)) + Size::detail_of(node);
            *total = *total + one.times(times);
            total.check()?;
            let mut inside = |this: &mut Self, times| {
                node.children().try_for_each(|child| this.count(child, times, total))
            };
            let Some(rounds) = unrolled(node) else {
                // The index of a loop that stays one decides no size, but it must not be missing.
                let counter = Term::Param { graph: 0, index: 0 };
                return if node.children().next().is_none() {
                    Ok(())
                } else {
                    self.with_index(node, counter, |this| inside(this, times))
                };
            };
            let rounds = self.size(rounds).at("repeat")?;
            let varies = node
                .index
                .as_deref()
                .is_some_and(|index| node.children().any(|child| counts_by(child, index)));
            match rounds {
                0 => Ok(()),
                _ if varies => (0..rounds).try_for_each(|round| {
                    self.with_index(node, Term::Number(round.into()), |this| inside(this, times))
                }),
                _ => self.with_index(node, Term::Number(0.into()), |this| {
                    inside(this, times.saturating_mul(rounds))
                }),
            }
        };
        count().at(Step::Node(node.ordinal))
    }
}

/// The number of rounds, if the node is a loop to unroll.
fn unrolled(node: &Node) -> Option<&Num> {
    node.repeat.as_deref().filter(|_| node.unroll == Some(true))
}

/// Whether `index` decides the rounds of an unrolled loop at or inside `node`.
fn counts_by(node: &Node, index: &str) -> bool {
    let mut found = false;
    expr::for_each_name(unrolled(node).map_or("", Num::text), |name, _| found |= name == index);
    found || node.children().any(|child| counts_by(child, index))
}

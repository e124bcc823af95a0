//! Declares loops, branches and groups, and unrolls the loops that need it.

use super::lowering::{Lowering, Meaning};
use super::size::Size;
use crate::file::error::{At, Outcome, Step};
use crate::file::expr;
use crate::file::library::weight;
use crate::file::syntax::{Node, Num, Target};
use crate::graph::{Condition, Expr, NodeId, NodeKind, Term, is_true};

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
            self.with_index(node, Expr::from(open.counter).0, |this| this.nodes(body))?;
        } else if let Some(condition) = &node.r#while {
            let rounds =
                self.rounds(node.max.as_deref().unwrap_or(&Num::Int(DEFAULT_MAX_ROUNDS))).at("max")?;
            let counter = self.builder().counter(counter);
            self.with_index(node, Expr::from(counter).0, |this| {
                let condition = this.condition(condition).at("while")?;
                this.add(node, |builder| builder.begin_while_with(counter, condition, rounds));
                this.nodes(body)
            })?;
        } else if let Some(condition) = &node.r#if {
            let condition = self.condition(condition).at("if")?;
            self.branch(node, condition)?;
        } else {
            self.add(node, |builder| builder.begin_group(NodeKind::Subgraph));
            self.nodes(node.group.as_deref().unwrap_or_default())?;
        }
        self.add_bracket(node, |builder| builder.end());
        Ok(())
    }

    /// Opens a branch and declares its arms.
    fn branch(&mut self, node: &'a Node, condition: Condition) -> Outcome {
        let then = node.body.as_deref().unwrap_or_default();
        let otherwise = node.r#else.as_deref().unwrap_or_default();
        // At this size or in this unrolled round, the other arm may name a tile or range that does not exist.
        if let Term::Number(value) = &condition.0
            && !has_subgraph(if is_true(*value) { otherwise } else { then })
        {
            self.add(node, |builder| builder.begin_group(NodeKind::Subgraph));
            return self.nodes(if is_true(*value) { then } else { otherwise });
        }
        self.add(node, |builder| builder.begin_if(condition));
        self.nodes(then)?;
        self.add_bracket(node, |builder| builder.begin_else());
        self.nodes(otherwise)
    }

    fn condition(&self, condition: &Target) -> Outcome<Condition> {
        match condition {
            Target::Whole(text) if !self.names_buffer(text) => {
                Ok(Condition(self.term(&Num::Text(text.clone()))?))
            }
            _ => Ok(self.handle(condition)?.into()),
        }
    }

    /// Calls `body` with the loop's index, if it has one, declared for this `round`.
    fn with_index<T>(
        &mut self,
        node: &'a Node,
        round: Term,
        body: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let Some(index) = node.index.as_deref() else { return body(self) };
        let from = self.term(node.from.as_deref().unwrap_or(&Num::Int(0))).at("from")?;
        let step = self.term(node.step.as_deref().unwrap_or(&Num::Int(1))).at("step")?;
        let value = Term::stepped(round, from, step)?;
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

/// Whether nodes bring buffers and params of their own, which must exist at every size.
fn has_subgraph(nodes: &[Node]) -> bool {
    let mut unseen: Vec<_> = nodes.iter().collect();
    while let Some(node) = unseen.pop() {
        if node.graph.is_some() {
            return true;
        }
        unseen.extend(node.children());
    }
    false
}

/// The number of rounds, if the node is a loop to unroll.
fn unrolled(node: &Node) -> Option<&Num> {
    node.repeat.as_deref().filter(|_| node.unroll == Some(true))
}

/// Whether `index` may decide the rounds of an unrolled loop at or inside `node`.
fn counts_by(node: &Node, index: &str) -> bool {
    let mut found = false;
    let numbers = [unrolled(node), node.from.as_deref(), node.step.as_deref()];
    for number in numbers.into_iter().flatten() {
        expr::for_each_name(number.text(), |name, _| found |= name == index);
    }
    found || node.children().any(|child| counts_by(child, index))
}

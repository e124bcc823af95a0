//! Takes one run through its blocks, loops and branches.

use super::Engine;
use super::failures::Failures;
use super::prepared::Job;
use super::values::{Evaluation, Owner};
use crate::graph::{Mistake, NodeId, Term, count, is_true};
use crate::plan::Traffic;
use crate::plan::ir::{Branch, Evaluate, Item, Loop, LoopKind, NodeRange, Region, WorkId, WorkOp};
use crate::plan::redo::Selection;
use crate::run::Result;
use crate::run::alert::Alert;
use crate::types::Number;

struct RegionWalk<'a> {
    engine: &'a mut Engine,
    failures: &'a Failures<'a>,
    traffic: &'a mut Traffic,
    /// The first node of the work whose callbacks are still to fire.
    next: u32,
    /// The outermost loop that the run is in.
    looping: Option<u32>,
}

impl Engine {
    /// Runs the graph `times` times back to back, and adds what it did to `traffic`. If this succeeds,
    /// commands may still be running.
    pub fn run(&mut self, values: &[Number], times: u64, alert: &Alert, traffic: &mut Traffic) -> Result<()> {
        match self.member {
            None => self.walk(values, times, None, alert, traffic),
            Some(_) => self.run_distributed(values, times, alert, traffic),
        }
    }

    /// Runs the `selection`, or else all of the work.
    pub(super) fn walk(
        &mut self,
        values: &[Number],
        times: u64,
        selection: Option<&Selection>,
        alert: &Alert,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let plan = self.plan.clone();
        let failures = Failures::new(alert);
        self.values.clear();
        self.values.extend_from_slice(values);
        self.known.clear();
        let mut walk = RegionWalk { engine: self, failures: &failures, traffic, next: 0, looping: None };
        for run in 1..=times {
            let _span = tracing::debug_span!("run", index = walk.engine.runs).entered();
            walk.next = 0;
            walk.engine.ledger.begin_run();
            let walked = match selection {
                Some(selection) => walk.selected(plan.work.body(), selection),
                None => walk.region(plan.work.body()),
            };
            let mut result = walked.and_then(|()| walk.engine.share_outcome(failures.so_far()));
            if run < times {
                result = result.and_then(|()| walk.pace());
            } else {
                result = result.and_then(|()| walk.engine.count_used_rows(&failures, walk.traffic));
            }
            walk.engine.runs += 1;
            if let Err(error) = result {
                failures.fail(error.clone());
                _ = walk.engine.drain();
                walk.engine.used.spoil(&error);
                let rest = walk.looping.unwrap_or(walk.next);
                let end = plan.work.node_count() as u32;
                walk.engine.spoil_nodes(if run < times { 0 } else { rest }..end, &error);
                walk.engine.notifier.pass_over(&plan, walk.next..end, &failures);
                return Err(error);
            }
            walk.engine.ledger.end_run(plan.graph.declared(), values);
        }
        Ok(())
    }
}

impl RegionWalk<'_> {
    fn region(&mut self, region: &Region) -> Result<()> {
        for item in region.items() {
            self.engine.check(item, self.failures)?;
            match item {
                Item::Block(nodes) => self.block(nodes, &Job::Nodes(nodes.clone()))?,
                Item::Control(node) => self.control(*node)?,
            }
        }
        Ok(())
    }

    /// Runs the selected part of the work's body, and passes over the rest.
    fn selected(&mut self, body: &Region, selection: &Selection) -> Result<()> {
        let plan = self.engine.plan.clone();
        for (item, chosen) in body.items().iter().zip(&selection.items) {
            self.engine.check(item, self.failures)?;
            match item {
                Item::Block(nodes) if chosen.is_empty() => self.pass_over_block(nodes.clone()),
                Item::Block(nodes) => self.block(nodes, &Job::Chosen(chosen.clone()))?,
                Item::Control(node) if chosen.is_empty() => {
                    plan.work.node(*node).regions().for_each(|region| self.pass_over(region));
                }
                Item::Control(node) => self.control(*node)?,
            }
        }
        Ok(())
    }

    /// Runs a job that has all or some of a block's `nodes`.
    #[inline]
    fn block(&mut self, nodes: &NodeRange, job: &Job) -> Result<()> {
        self.next = nodes.start;
        let index = self.engine.enter(job)?;
        if let Job::Chosen(chosen) = job {
            for &node in chosen.iter().chain([&nodes.end]) {
                self.pass_over_block(self.next..node);
                self.next = node + 1;
            }
        }
        self.next = nodes.end;
        self.engine.known.forget_written(&self.engine.plan.work, nodes);
        self.engine.execute(index, self.failures, self.traffic)?;
        if self.engine.ledger.any_spoiled() {
            self.engine.heal_nodes(job.nodes());
        }
        Ok(())
    }

    fn control(&mut self, node: WorkId) -> Result<()> {
        let plan = self.engine.plan.clone();
        match &plan.work.node(node).op {
            WorkOp::Loop(found) => self.run_loop(node, found),
            WorkOp::Branch(branch) => self.run_branch(node, branch),
            WorkOp::Evaluate(evaluate) => self.run_evaluated(node, evaluate),
            _ => unreachable!("a region lists no other node as a control"),
        }
    }

    fn run_evaluated(&mut self, node: WorkId, evaluate: &Evaluate) -> Result<()> {
        let origin = self.origin(node);
        self.evaluation(node).assign(origin, &evaluate.assignments)?;
        self.region(&evaluate.body)
    }

    fn origin(&self, control: WorkId) -> NodeId {
        self.engine.plan.work.origins(control).next().expect("a control serves one of the user's nodes")
    }

    /// For the expressions of a control.
    fn evaluation(&mut self, node: WorkId) -> Evaluation<'_> {
        let owner = Owner::Node(self.origin(node));
        Evaluation::new(self.engine, self.failures, self.traffic, owner)
    }

    fn holds(&mut self, node: WorkId, condition: &Term) -> Result<bool> {
        self.evaluation(node).number(condition).map(is_true)
    }

    fn run_branch(&mut self, node: WorkId, branch: &Branch) -> Result<()> {
        if self.holds(node, &branch.condition)? {
            self.region(&branch.then)?;
            self.pass_over(&branch.otherwise);
            Ok(())
        } else {
            self.pass_over(&branch.then);
            self.region(&branch.otherwise)
        }
    }

    fn run_loop(&mut self, node: WorkId, found: &Loop) -> Result<()> {
        let mut evaluation = self.evaluation(node);
        let rounds = evaluation.number(&found.rounds).and_then(|rounds| evaluation.check(count(rounds)))?;
        drop(evaluation);
        let outer = self.looping;
        self.looping = outer.or(Some(node.0));
        let mut round = 0;
        loop {
            self.engine.values[found.counter as usize] = round.into();
            let goes_on = match &found.kind {
                LoopKind::Repeat => round < rounds && !found.body.is_empty(),
                LoopKind::While { condition, starts_set } => {
                    *starts_set && round == 0 || self.holds(node, condition)?
                }
            };
            if !goes_on {
                break;
            }
            if round == rounds {
                return self.evaluation(node).check(Err(Mistake::TooManyRounds(rounds)));
            }
            let ahead = if found.guarded.is_empty() { 0 } else { Loop::rounds_ahead(round) };
            for _ in 0..=ahead.min(rounds - round - 1) {
                self.engine.values[found.counter as usize] = round.into();
                self.region(&found.guarded)?;
                round += 1;
            }
            if !found.is_while() && round < rounds {
                self.engine.expect_another_round(&found.body);
            }
            self.region(&found.body)?;
            self.pace()?;
        }
        if round == 0 {
            self.pass_over(&found.guarded);
            self.pass_over(&found.body);
        }
        self.looping = outer;
        Ok(())
    }

    fn pace(&mut self) -> Result<()> {
        let paced = self.engine.in_flight.pace(&self.engine.resources);
        paced.or_else(|error| self.engine.fault(error.into()))
    }

    fn pass_over(&mut self, region: &Region) {
        if !self.engine.notifier.is_empty() {
            for nodes in self.engine.plan.work.blocks_in(region) {
                self.pass_over_block(nodes);
            }
        }
    }

    fn pass_over_block(&mut self, nodes: NodeRange) {
        self.next = nodes.end;
        self.engine.notifier.pass_over(&self.engine.plan, nodes, self.failures);
    }
}

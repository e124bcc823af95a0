//! Takes one run through its blocks, loops and branches.

use super::Engine;
use super::failures::Failures;
use super::prepared::Job;
use super::values::Evaluation;
use crate::graph::{Mistake, Term, count, is_true};
use crate::plan::Traffic;
use crate::plan::ir::{Branch, Item, Loop, LoopKind, Region, WorkId, WorkOp};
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
            None => self.walk(values, times, alert, traffic),
            Some(_) => self.run_distributed(values, times, alert, traffic),
        }
    }

    pub(super) fn walk(
        &mut self,
        values: &[Number],
        times: u64,
        alert: &Alert,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let plan = self.plan.clone();
        let failures = Failures::new(alert);
        self.values.clear();
        self.values.extend_from_slice(values);
        let mut walk = RegionWalk { engine: self, failures: &failures, traffic, next: 0, looping: None };
        for run in 1..=times {
            let _span = tracing::debug_span!("run", index = walk.engine.runs).entered();
            walk.next = 0;
            walk.engine.ledger.begin_run();
            let mut result =
                walk.region(plan.work.body()).and_then(|()| walk.engine.share_outcome(failures.so_far()));
            if run < times {
                result = result.and_then(|()| walk.pace());
            }
            walk.engine.runs += 1;
            if let Err(error) = result {
                failures.fail(error.clone());
                _ = walk.engine.drain();
                let rest = walk.looping.unwrap_or(walk.next);
                let end = plan.work.node_count() as u32;
                walk.engine.spoil_nodes(if run < times { 0 } else { rest }..end, &error);
                walk.engine.notifier.pass_over(&plan, walk.next..end, &failures);
                return Err(error);
            }
            walk.engine.ledger.end_run(plan.graph.declared());
        }
        Ok(())
    }
}

impl RegionWalk<'_> {
    fn region(&mut self, region: &Region) -> Result<()> {
        for item in region.items() {
            self.engine.check(item, self.failures)?;
            match item {
                Item::Block(nodes) => {
                    self.next = nodes.start;
                    let index = self.engine.enter(&Job::Nodes(nodes.clone()))?;
                    self.next = nodes.end;
                    self.engine.execute(index, self.failures, self.traffic)?;
                    if self.engine.ledger.any_spoiled() {
                        self.engine.heal_nodes(nodes.clone());
                    }
                }
                Item::Control(node) => self.control(*node)?,
            }
        }
        Ok(())
    }

    fn control(&mut self, node: WorkId) -> Result<()> {
        let plan = self.engine.plan.clone();
        match &plan.work.node(node).op {
            WorkOp::Loop(found) => self.run_loop(node, found),
            WorkOp::Branch(branch) => self.run_branch(node, branch),
            _ => unreachable!("a region lists only loops and branches as controls"),
        }
    }

    /// For the expressions of a loop or branch.
    fn evaluation(&mut self, node: WorkId) -> Evaluation<'_> {
        let origin = self.engine.plan.work.origins(node).next().expect("a loop or branch is the user's");
        Evaluation::new(self.engine, self.failures, self.traffic, origin)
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
                self.next = nodes.end;
                self.engine.notifier.pass_over(&self.engine.plan, nodes, self.failures);
            }
        }
    }
}

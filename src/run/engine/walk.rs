//! Takes one run through its blocks, loops and branches.

use super::Engine;
use super::failures::Failures;
use super::prepared::Job;
use crate::graph::{Mistake, NodeId, Op, Scope};
use crate::plan::Traffic;
use crate::plan::ir::stages::{Stage, blocks, guarded, rounds_ahead};
use crate::run::Result;
use crate::run::alert::Alert;
use crate::types::Number;

struct StageWalk<'a> {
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
        let (plan, failures) = (self.plan.clone(), Failures::new(alert));
        self.values.clear();
        self.values.extend_from_slice(values);
        let mut walk = StageWalk { engine: self, failures: &failures, traffic, next: 0, looping: None };
        for run in 1..=times {
            let _span = tracing::debug_span!("run", index = walk.engine.runs).entered();
            walk.next = 0;
            walk.engine.ledger.begin_run();
            let mut result =
                walk.stages(&plan.stages).and_then(|()| walk.engine.share_outcome(failures.so_far()));
            if run < times {
                result = result.and_then(|()| walk.pace());
            }
            walk.engine.runs += 1;
            if let Err(error) = result {
                failures.fail(error.clone());
                _ = walk.engine.drain();
                let (rest, end) = (walk.looping.unwrap_or(walk.next), plan.work.data().nodes.len() as u32);
                walk.engine.spoil_nodes(if run < times { 0 } else { rest }..end, &error);
                walk.engine.notifier.pass_over(&plan, walk.next..end, &failures);
                return Err(error);
            }
            walk.engine.ledger.end_run(plan.graph.declared());
        }
        Ok(())
    }
}

impl StageWalk<'_> {
    fn stages(&mut self, stages: &[Stage]) -> Result<()> {
        for stage in stages {
            self.engine.check(stage, self.failures)?;
            match stage {
                Stage::Block(nodes) => {
                    self.next = nodes.start;
                    let index = self.engine.enter(&Job::Nodes(nodes.clone()))?;
                    self.next = nodes.end;
                    self.engine.execute(index, self.failures, self.traffic)?;
                    if self.engine.ledger.any_spoiled() {
                        self.engine.heal_nodes(nodes.clone());
                    }
                }
                Stage::Scope { node, body, otherwise } => self.scope(*node, body, otherwise)?,
            }
        }
        Ok(())
    }

    fn scope(&mut self, node: NodeId, body: &[Stage], otherwise: &[Stage]) -> Result<()> {
        let (plan, failures) = (self.engine.plan.clone(), self.failures);
        let Op::Begin(scope) = &plan.work.data().node(node).op else {
            unreachable!("a bracket opens each scope")
        };
        let fail = |mistake: Mistake| failures.fail_node(&plan, node, mistake.into());
        let (Scope::Repeat { rounds, index } | Scope::While { rounds, index }) = &**scope else {
            return if self.engine.condition(node)? {
                self.stages(body).map(|()| self.pass_over(otherwise))
            } else {
                self.pass_over(body);
                self.stages(otherwise)
            };
        };
        let (rounds, counted) =
            (rounds.count(&self.engine.values).map_err(fail)?, matches!(**scope, Scope::Repeat { .. }));
        let outer = self.looping;
        self.looping = outer.or(Some(node.0));
        let ((guarded, rest), mut round) = (guarded(plan.work.data(), *index, body), 0);
        let is_set = plan.work.origins(node).any(|origin| plan.graph.declared().starts_set(origin));
        while match counted {
            true => round < rounds && !body.is_empty(),
            false => is_set && round == 0 || self.engine.condition(node)?,
        } {
            if round == rounds {
                return Err(fail(Mistake::TooManyRounds(rounds)));
            }
            let ahead = if guarded.is_empty() { 0 } else { rounds_ahead(round) };
            for _ in 0..=ahead.min(rounds - round - 1) {
                self.engine.values[*index as usize] = round.into();
                self.stages(guarded)?;
                round += 1;
            }
            if counted && round < rounds {
                self.engine.expect_another_round(body);
            }
            self.stages(rest)?;
            self.pace()?;
        }
        if round == 0 {
            self.pass_over(body);
        }
        self.looping = outer;
        Ok(())
    }

    fn pace(&mut self) -> Result<()> {
        let paced = self.engine.in_flight.pace(&self.engine.resources);
        paced.or_else(|error| self.engine.fault(error.into()))
    }

    fn pass_over(&mut self, stages: &[Stage]) {
        if !self.engine.notifier.is_empty() {
            for nodes in blocks(stages) {
                self.next = nodes.end;
                self.engine.notifier.pass_over(&self.engine.plan, nodes, self.failures);
            }
        }
    }
}

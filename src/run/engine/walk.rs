//! Takes one run through its blocks, loops and branches.

use smallvec::SmallVec;

use super::Engine;
use super::failures::Failures;
use super::prepared::Job;
use super::trailing::crew::{Crew, with_crew};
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
    crew: Option<Crew<'a>>,
    traffic: &'a mut Traffic,
    /// The first node of the work whose callbacks are still to fire.
    next: u32,
    /// The outermost loop that the run is in.
    looping: Option<u32>,
}

/// A loop that a run is in.
struct OpenLoop<'p> {
    node: WorkId,
    found: &'p Loop,
    /// How many rounds it has had, and how many it takes or may take.
    round: u64,
    rounds: u64,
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
        let failures = &Failures::new(alert);
        self.values.clear();
        self.values.extend_from_slice(values);
        self.known.clear();
        let errands = self.may_trail.then(|| (self.plan.clone(), self.notifier.clone()));
        let mut walk = |crew: Option<Crew<'_>>| {
            RegionWalk { engine: self, failures, crew, traffic, next: 0, looping: None }
                .runs(values, times, selection)
        };
        match errands {
            Some((plan, notifier)) => {
                with_crew(|errand| errand.run(&plan, &notifier, failures), |crew| walk(Some(crew)))
            }
            None => walk(None),
        }
    }
}

impl RegionWalk<'_> {
    fn runs(&mut self, values: &[Number], times: u64, selection: Option<&Selection>) -> Result<()> {
        let plan = self.engine.plan.clone();
        let failures = self.failures;
        for run in 1..=times {
            let _span = tracing::debug_span!("run", index = self.engine.runs).entered();
            self.next = 0;
            self.engine.ledger.begin_run();
            self.engine.in_flight.begin_run();
            let walked = match selection {
                Some(selection) => self.selected(plan.work.body(), selection),
                None => self.region(plan.work.body()),
            };
            self.engine.finish_trailers();
            let mut result = walked.and_then(|()| self.engine.share_outcome(failures.so_far()));
            if run < times {
                result = result.and_then(|()| self.pace());
            } else {
                result = result.and_then(|()| self.engine.count_used_rows(failures, self.traffic));
            }
            self.engine.runs += 1;
            if let Err(error) = result {
                failures.fail(error.clone());
                _ = self.engine.drain();
                self.engine.used.spoil(&error);
                let rest = self.looping.unwrap_or(self.next);
                let end = plan.work.node_count() as u32;
                self.engine.spoil_nodes(if run < times { 0 } else { rest }..end, &error);
                self.engine.notifier.pass_over(&plan, self.next..end, failures);
                return Err(error);
            }
            self.engine.ledger.end_run(plan.graph.declared(), values);
        }
        Ok(())
    }

    fn region(&mut self, region: &Region) -> Result<()> {
        let mut items = region.items().iter();
        while let Some(item) = items.next() {
            self.engine.check(item, self.failures)?;
            match item {
                Item::Block(nodes) => self.block(nodes, &Job::Nodes(nodes.clone()))?,
                Item::Control(node) => match self.engine.locksteps.get(node).cloned() {
                    Some(loops) => {
                        self.run_loops(&loops)?;
                        items.nth(loops.len() - 2);
                    }
                    None => self.control(*node)?,
                },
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
        // If this fails at the start of a round, that round has not begun.
        self.next = self.next.max(nodes.start);
        let index = self.engine.enter(job)?;
        self.next = nodes.start;
        if let Job::Chosen(chosen) = job {
            for &node in chosen.iter().chain([&nodes.end]) {
                self.pass_over_block(self.next..node);
                self.next = node + 1;
            }
        }
        self.next = nodes.end;
        self.engine.known.forget_written(&self.engine.plan.work, nodes);
        // The last block of a run has nothing to overlap.
        let is_last = self.looping.is_none() && nodes.end as usize == self.engine.plan.work.node_count();
        self.engine.execute_with(self.crew.filter(|_| !is_last), index, self.failures, self.traffic)?;
        if self.engine.ledger.any_spoiled() {
            self.engine.heal_nodes(job.nodes());
        }
        Ok(())
    }

    fn control(&mut self, node: WorkId) -> Result<()> {
        let plan = self.engine.plan.clone();
        match &plan.work.node(node).op {
            WorkOp::Loop(_) => self.run_loops(&[node]),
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

    /// Runs one loop, or several that do not conflict, a round of each in turn.
    fn run_loops(&mut self, nodes: &[WorkId]) -> Result<()> {
        let plan = self.engine.plan.clone();
        let mut open = SmallVec::<[OpenLoop<'_>; 2]>::new();
        for &node in nodes {
            let found = plan.work.node(node).as_loop().expect("only loops go round");
            let mut evaluation = self.evaluation(node);
            let rounds =
                evaluation.number(&found.rounds).and_then(|rounds| evaluation.check(count(rounds)))?;
            open.push(OpenLoop { node, found, round: 0, rounds });
        }
        let outer = self.looping;
        self.looping = outer.or(Some(nodes[0].0));
        while !open.is_empty() {
            // A test may wait for the devices, so all come before any round starts.
            for at in (0..open.len()).rev() {
                if !self.goes_on(&open[at])? {
                    open.remove(at);
                }
            }
            let is_alone = open.len() == 1;
            for each in &mut open {
                self.go_round(each, is_alone)?;
            }
            if !open.is_empty() {
                self.pace()?;
            }
        }
        self.looping = outer;
        if let [_, .., last] = nodes {
            // The one that ended last need not be the last in the work.
            let blocks = plan.work.node(*last).regions().flat_map(|region| plan.work.blocks_in(region));
            self.next = blocks.map(|nodes| nodes.end).fold(last.0, u32::max);
        }
        Ok(())
    }

    fn goes_on(&mut self, open: &OpenLoop<'_>) -> Result<bool> {
        let OpenLoop { node, found, round, rounds } = *open;
        self.engine.values[found.counter as usize] = round.into();
        let goes_on = match &found.kind {
            LoopKind::Repeat => round < rounds && !found.body.is_empty(),
            LoopKind::While { condition, starts_set } => {
                *starts_set && round == 0 || self.holds(node, condition)?
            }
        };
        if goes_on && round == rounds {
            return self.evaluation(node).check(Err(Mistake::TooManyRounds(rounds)));
        }
        if !goes_on && round == 0 {
            self.pass_over(&found.guarded);
            self.pass_over(&found.body);
        }
        Ok(goes_on)
    }

    /// Runs a round, or several that are guarded. `is_alone` says that no other loop goes round with it.
    fn go_round(&mut self, open: &mut OpenLoop<'_>, is_alone: bool) -> Result<()> {
        let OpenLoop { found, rounds, .. } = *open;
        let ahead = if found.guarded.is_empty() { 0 } else { Loop::rounds_ahead(open.round) };
        for _ in 0..=ahead.min(rounds - open.round - 1) {
            self.engine.values[found.counter as usize] = open.round.into();
            self.region(&found.guarded)?;
            open.round += 1;
        }
        if is_alone && !found.is_while() && open.round < rounds {
            self.engine.expect_another_round(&found.body);
        }
        self.region(&found.body)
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

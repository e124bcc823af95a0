//! Keeps the engines of a cluster's ranks in step.
//!
//! Every rank walks the same stages, lowers the same blocks and runs its portion of each. They meet
//! when a block's tasks are over, while its last kernels are still running. In a loop that only devices
//! work in, they meet after several rounds, and meanwhile wait only for the data that they need.
//!
//! Invariant: a rank leaves a run only at a meeting, where all do, and with the same state. An error
//! between meetings waits for the next, and meanwhile that rank starts nothing.

mod drive;
mod ends;
mod script;
mod waiters;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::drive::{Note, drive};
pub(super) use self::script::Script;
use self::waiters::Waiters;
use super::Engine;
use super::execute::Execution;
use super::prepared::Job;
use super::trouble::Trouble;
use crate::graph::{NodeId, Op};
use crate::plan::block::Block;
use crate::plan::stages::Stage;
use crate::plan::{Plan, State};
use crate::run::cluster::{Cause, Channel, Cluster, Purpose, Tag, blame};
use crate::run::pool::Pool;
use crate::run::{Error, Result};

/// The most rounds of a loop between two meetings, and so the most that follow a failure.
const ROUNDS_PER_MEETING: usize = 32;

/// One pipeline's place among the ranks.
pub(super) struct Member {
    channel: Channel,
    rank: usize,
    shares_outputs: bool,
    waiters: Waiters,
    /// The loop's body that the current block is, if another round of it may follow without a meeting.
    again: Option<Job>,
    /// The blocks since the last meeting, and what other ranks have already said about later ones.
    unmet: Vec<Unmet>,
    early: Vec<Note>,
    /// A device failed outside any step, and the others have not heard yet.
    fault: Option<Error>,
    /// In this run: whether it has told the others to stop, and how many have told it.
    warned: bool,
    warnings: usize,
    /// How bringing the outputs went, at the end of the last run.
    delivery: Option<Result<()>>,
}

/// A block that the ranks have yet to meet over.
struct Unmet {
    entry: Arc<State>,
    block: Arc<Block>,
    undone: Undone,
}

/// The steps of a block that are not done, each with whether it touched its data.
type Undone = Vec<(u32, bool)>;

/// What went wrong on one rank.
#[derive(Serialize, Deserialize)]
struct Report {
    cause: Cause,
    /// Whether no output can be trusted.
    is_fault: bool,
    /// For each block since the last meeting.
    undone: Vec<Undone>,
    /// The user's nodes that failed.
    failed: Vec<u32>,
}

/// What all ranks know after a meeting at which one had an error.
struct Setback {
    error: Error,
    is_fault: bool,
    /// What each rank with an error has reported.
    undone: Vec<Vec<Undone>>,
}

impl Member {
    /// Every rank gives the `outcome` of making its engine.
    pub fn new(cluster: &Cluster, outcome: Result<()>) -> Result<Self> {
        Ok(Self {
            channel: cluster.open(outcome)?,
            rank: cluster.rank(),
            shares_outputs: cluster.shares_outputs,
            waiters: Waiters::new(),
            again: None,
            unmet: Vec::new(),
            early: Vec::new(),
            fault: None,
            warned: false,
            warnings: 0,
            delivery: None,
        })
    }

    /// Executes this rank's portion of a block that starts in the state `entry`.
    pub fn execute(&mut self, execution: &Execution<'_>, script: &Script, entry: Arc<State>, pool: &Pool) {
        self.fault.iter().for_each(|fault| execution.trouble.halt(fault.clone()));
        let undone = drive(execution, script, self, pool);
        self.unmet.push(Unmet { entry, block: script.whole(), undone });
    }

    /// Sends a cancellation to the others, or takes one from them.
    fn pass_cancellation(&mut self, trouble: &Trouble<'_>) {
        if let Some(cause) = warning(&mut self.warned, self.warnings, self.rank, trouble) {
            self.channel.warn(&cause);
        }
        if let Some(cause) = self.channel.take::<Cause>(Tag::Cancel) {
            self.warnings += 1;
            trouble.halt(cause.into());
        }
    }

    /// Returns the greatest value. A rank that waits here can still be cancelled through `trouble`.
    fn meet(
        &mut self,
        purpose: Purpose,
        outcome: Result<u64>,
        undone: Vec<Undone>,
        trouble: Option<&Trouble<'_>>,
    ) -> Result<u64, Setback> {
        let Self { channel, warned, warnings, rank, fault, .. } = self;
        let (is_fault, value) = (fault.is_some(), *outcome.as_ref().unwrap_or(&0));
        let own = fault.take().or(outcome.err());
        let failed = || trouble.map(Trouble::failed).unwrap_or_default();
        let report = own.as_ref().map(|error| Report {
            cause: Cause::new(error, *rank),
            is_fault,
            undone,
            failed: failed(),
        });
        let met = channel.meet::<Report>(purpose, value, report.as_ref(), &mut || {
            warning(warned, *warnings, *rank, trouble?)
        });
        let (value, reports) = met.map_err(|error| Setback { error, is_fault: true, undone: Vec::new() })?;
        let Some(error) = blame(own, reports.iter().map(|report| report.cause.clone())) else {
            return Ok(value);
        };
        trouble.inspect(|trouble| {
            reports.iter().for_each(|report| trouble.adopt(None, error.clone(), &report.failed))
        });
        let is_fault = reports.iter().any(|report| report.is_fault);
        Err(Setback { error, is_fault, undone: reports.into_iter().map(|report| report.undone).collect() })
    }
}

/// The cancellation of this rank's run, the first time that it is news to the others.
fn warning(warned: &mut bool, warnings: usize, rank: usize, trouble: &Trouble<'_>) -> Option<Cause> {
    let error = trouble.cancellation().filter(|_| !*warned && warnings == 0)?;
    *warned = true;
    Some(Cause::new(&error, rank))
}

/// Whether a job runs any of the user's code.
fn calls_back(plan: &Plan, job: &Job) -> bool {
    let Job::Nodes(nodes) = job else { return false };
    let nodes = &plan.work.data().nodes[nodes.start as usize..nodes.end as usize];
    nodes.iter().any(|node| matches!(node.op, Op::Host(_) | Op::Notify(_)))
}

impl Engine {
    fn member(&mut self) -> &mut Member {
        self.member.as_mut().expect("only the engine of a cluster comes here")
    }

    /// Whether this is a rank other than 0, whose inputs do not count.
    pub(super) fn follows(&self) -> bool {
        self.runtime.rank() > 0
    }

    /// Deals with a failure of the devices outside any step. In a cluster the next meeting reports it.
    pub(super) fn fault(&mut self, error: Error) -> Result<()> {
        self.spoil_all(&error);
        match &mut self.member {
            Some(member) => _ = member.fault.get_or_insert(error),
            None => return Err(error),
        }
        Ok(())
    }

    /// Meets between blocks.
    fn agree(&mut self, purpose: Purpose, outcome: Result<u64>) -> Result<u64> {
        self.member().meet(purpose, outcome, Vec::new(), None).map_err(
            |Setback { error, is_fault, .. }| {
                if is_fault {
                    self.spoil_all(&error);
                }
                error
            },
        )
    }

    /// Between stages: ends the run if it has failed or is cancelled. In a cluster each block's own
    /// meeting does that.
    #[inline]
    pub(super) fn check(&mut self, stage: &Stage, trouble: &Trouble<'_>) -> Result<()> {
        match (&self.member, stage) {
            (Some(_), Stage::Block(_)) => Ok(()),
            _ => self.all_well(trouble.check()),
        }
    }

    /// In a cluster, fails on every rank if `outcome` does on one.
    #[inline]
    pub(super) fn all_well(&mut self, outcome: Result<()>) -> Result<()> {
        if self.member.is_none() {
            outcome
        } else {
            self.agree(Purpose::Check, outcome.map(|()| 0)).map(drop)
        }
    }

    /// Meets once nothing is in flight on any rank.
    fn settle(&mut self, purpose: Purpose, outcome: impl FnOnce(&mut Self) -> Result<u64>) -> Result<u64> {
        // A failure is kept as a fault.
        _ = self.drain();
        let outcome = outcome(self);
        self.agree(purpose, outcome)
    }

    /// Whether the flag of a `while` or an `if` is set on rank 0.
    pub(super) fn condition_together(&mut self, node: NodeId) -> Result<bool> {
        let read =
            |engine: &mut Self| if engine.follows() { Ok(0) } else { engine.flag(node).map(u64::from) };
        Ok(self.settle(Purpose::Condition, read)? != 0)
    }

    /// Prepares a job on every rank, or on none.
    pub(super) fn prepare_together(&mut self, job: &Job) -> Result<usize> {
        let is_new = !self.cache.has(job);
        // If this fails, the round that was expected does not come.
        let again = self.member().again.take();
        let most = self.member().channel.most_transfers();
        let mut index = self.cache.prepare(job, &self.plan, &mut self.resources);
        if is_new {
            let fits = |index| match self.cache.get(index).steps.block.transfers.len() {
                count if count <= most => Ok(0),
                count => {
                    Err(Error::Cluster(format!("{count} transfers are more than this MPI's {most} tags")))
                }
            };
            let outcome = index.clone().and_then(fits);
            index = self.agree(Purpose::Prepare, outcome).and(index).inspect_err(|_| self.cache.forget(job));
        }
        // As on one machine, the user's code runs only after the kernels of earlier blocks.
        if index.is_ok() && calls_back(&self.plan, job) {
            self.settle(Purpose::Settle, |_| Ok(0))?;
        }
        index.inspect(|_| self.member().again = again)
    }

    /// Says that the next round of a loop, with this body, is not its last.
    #[inline]
    pub(super) fn expect_another_round(&mut self, body: &[Stage]) {
        if let (Some(member), [Stage::Block(nodes)]) = (&mut self.member, body) {
            member.again = Some(Job::Nodes(nodes.clone())).filter(|job| !calls_back(&self.plan, job));
        }
    }

    /// Follows this rank's portion of a block. Unless that can wait for a later round, it learns how the
    /// others' went.
    pub(super) fn conclude(&mut self, index: usize, trouble: &Trouble<'_>) -> Result<()> {
        self.cache.advance(index);
        // Preparing a job takes a meeting of its own.
        let goes_on = self.member().again.take().is_some_and(|job| self.cache.has(&job));
        let member = self.member();
        if goes_on && member.unmet.len() < ROUNDS_PER_MEETING {
            return Ok(());
        }
        let mut unmet = std::mem::take(&mut member.unmet);
        let undone = unmet.iter_mut().map(|each| std::mem::take(&mut each.undone)).collect();
        let Err(setback) = member.meet(Purpose::Block, trouble.check().map(|()| 0), undone, Some(trouble))
        else {
            return Ok(());
        };
        if setback.is_fault {
            self.spoil_all(&setback.error);
        }
        self.cache.move_to(State::clone(&unmet[0].entry));
        for (at, Unmet { block, .. }) in unmet.iter().enumerate() {
            let undone: FxHashMap<_, _> =
                setback.undone.iter().filter_map(|rank| rank.get(at)).flatten().copied().collect();
            // The next round has reused the scratch buffers of each block but the last.
            let salvage = at + 1 == unmet.len();
            self.recover(block, &undone, &setback.error, salvage);
        }
        Err(setback.error)
    }
}

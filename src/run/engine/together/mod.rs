//! Keeps the engines of a cluster's ranks in step.
//!
//! Every rank walks the same stages, lowers the same blocks and runs its portion of each. They meet
//! when a block's tasks are over, while its last kernels are still running.
//!
//! Invariant: a rank leaves a run only at a meeting, where all do, and with the same state. An error
//! between meetings waits for the next, and meanwhile that rank starts nothing.

mod drive;
mod ends;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub(super) use self::drive::Script;
use self::drive::{Helpers, drive};
use super::Engine;
use super::execute::Execution;
use super::prepared::Job;
use super::trouble::Trouble;
use crate::graph::{NodeId, Op};
use crate::plan::block::Block;
use crate::plan::stages::Stage;
use crate::run::cluster::{Cause, Channel, Cluster, Purpose, Tag, blame};
use crate::run::pool::Pool;
use crate::run::{Error, Result};

/// One pipeline's place among the ranks.
pub(super) struct Member {
    channel: Channel,
    rank: usize,
    shares_outputs: bool,
    helpers: Helpers,
    /// A device failed outside any step, and the others have not heard yet.
    fault: Option<Error>,
    /// In this run: whether it has told the others to stop, and how many have told it.
    warned: bool,
    warnings: usize,
    /// Whether a run has brought the outputs.
    has_outputs: bool,
}

/// What went wrong on one rank.
#[derive(Serialize, Deserialize)]
struct Report {
    cause: Cause,
    /// Whether no output can be trusted.
    is_fault: bool,
    /// The steps that are not done, each with whether it touched its data.
    undone: Vec<(u32, bool)>,
    /// The user's nodes that failed.
    failed: Vec<u32>,
}

/// What all ranks know after a meeting at which one had an error.
pub(super) struct Setback {
    error: Error,
    is_fault: bool,
    undone: FxHashMap<u32, bool>,
}

impl Member {
    /// Every rank gives the `outcome` of making its engine.
    pub fn new(cluster: &Cluster, outcome: Result<()>) -> Result<Self> {
        Ok(Self {
            channel: cluster.open(outcome)?,
            rank: cluster.rank(),
            shares_outputs: cluster.shares_outputs,
            helpers: Helpers::new(),
            fault: None,
            warned: false,
            warnings: 0,
            has_outputs: false,
        })
    }

    /// Executes this rank's portion of a block, and learns how the others' went.
    pub fn execute(
        &mut self,
        execution: &Execution<'_>,
        script: &Script,
        pool: &Pool,
    ) -> Result<(), Setback> {
        let trouble = execution.trouble;
        self.fault.iter().for_each(|fault| trouble.halt(fault.clone()));
        drive(execution, script, self, pool);
        let undone = trouble.take_undone().into_iter();
        let undone = undone.filter_map(|(step, ran)| Some((script.portion.completes(step)?, ran))).collect();
        self.meet(Purpose::Block, trouble.check().map(|()| 0), undone, Some(trouble)).map(drop)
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
        undone: Vec<(u32, bool)>,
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
        let (value, reports) =
            met.map_err(|error| Setback { error, is_fault: true, undone: FxHashMap::default() })?;
        let Some(error) = blame(own, reports.iter().map(|report| report.cause.clone())) else {
            return Ok(value);
        };
        trouble.inspect(|trouble| {
            reports.iter().for_each(|report| trouble.adopt(None, error.clone(), &report.failed))
        });
        let is_fault = reports.iter().any(|report| report.is_fault);
        Err(Setback {
            error,
            is_fault,
            undone: reports.into_iter().flat_map(|report| report.undone).collect(),
        })
    }
}

/// The cancellation of this rank's run, the first time that it is news to the others.
fn warning(warned: &mut bool, warnings: usize, rank: usize, trouble: &Trouble<'_>) -> Option<Cause> {
    let error = trouble.cancellation().filter(|_| !*warned && warnings == 0)?;
    *warned = true;
    Some(Cause::new(&error, rank))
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
        if let (Job::Nodes(nodes), Ok(_)) = (job, &index) {
            let nodes = &self.plan.work.data().nodes[nodes.start as usize..nodes.end as usize];
            if nodes.iter().any(|node| matches!(node.op, Op::Host(_) | Op::Notify(_))) {
                self.settle(Purpose::Settle, |_| Ok(0))?;
            }
        }
        index
    }

    /// Follows a block that did not run whole.
    pub(super) fn set_back(&mut self, block: &Block, setback: Setback) -> Result<()> {
        if setback.is_fault {
            self.spoil_all(&setback.error);
        }
        self.recover(block, &setback.undone, setback.error)
    }
}

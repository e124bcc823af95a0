//! What one rank keeps between blocks, and the meetings at which ranks compare outcomes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::waiters::Waiters;
use crate::plan::State;
use crate::plan::block::Block;
use crate::plan::lower::portion::Half;
use crate::run::cluster::{Cause, Channel, Cluster, Purpose, Tag, blame};
use crate::run::engine::failures::Failures;
use crate::run::engine::prepared::Job;
use crate::run::{Error, Result};

/// Says that a half is over. A send's data follows, unless it is `undone`.
#[derive(Serialize, Deserialize)]
pub(super) struct StepMessage {
    /// How many blocks came before its own since the last meeting.
    pub block: usize,
    pub half: Half,
    pub undone: Option<SkipReason>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SkipReason {
    pub cause: Cause,
    /// The user's nodes that are known to have failed.
    pub failed: Vec<u32>,
}

/// One pipeline's place among the ranks.
pub(in crate::run::engine) struct RankState {
    pub(in crate::run::engine) channel: Channel,
    pub(super) rank: usize,
    pub(super) shares_outputs: bool,
    pub(super) waiters: Waiters,
    /// The loop's body that the current block is, if another round of it may follow without a meeting.
    pub(super) again: Option<Job>,
    /// The blocks since the last meeting, and what other ranks have already said about later ones.
    pub(super) unmet: Vec<Unmet>,
    pub(super) early: Vec<StepMessage>,
    /// A device failed outside any step, and the others have not heard yet.
    pub(super) fault: Option<Error>,
    /// In this run: whether it has told the others to stop, and how many have told it.
    pub(super) warned: bool,
    pub(super) warnings: usize,
    /// How bringing the outputs went, at the end of the last run.
    pub(super) delivery: Option<Result<()>>,
}

/// A block that the ranks have yet to meet over.
pub(super) struct Unmet {
    pub(super) entry: Arc<State>,
    pub(super) block: Arc<Block>,
    pub(super) undone: Undone,
}

/// The steps of a block that are not done, each with whether it touched its data.
pub(super) type Undone = Vec<(u32, bool)>;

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
pub(super) struct SharedFailure {
    pub(super) error: Error,
    pub(super) is_fault: bool,
    /// What each rank with an error has reported.
    pub(super) undone: Vec<Vec<Undone>>,
}

impl RankState {
    /// Every rank gives the `outcome` of making its engine.
    pub fn new(cluster: &Cluster, outcome: Result<()>) -> Result<Self> {
        let waiters = outcome.and_then(|()| Waiters::start());
        let channel = cluster.open(waiters.as_ref().map(drop).map_err(Clone::clone))?;
        Ok(Self {
            channel,
            rank: cluster.rank(),
            shares_outputs: cluster.shares_outputs,
            waiters: waiters?,
            again: None,
            unmet: Vec::new(),
            early: Vec::new(),
            fault: None,
            warned: false,
            warnings: 0,
            delivery: None,
        })
    }

    /// The outputs of the last run are gone.
    pub fn forget_delivery(&mut self) {
        self.delivery = None;
    }

    /// Sends a cancellation to the others, or takes one from them.
    pub(super) fn pass_cancellation(&mut self, failures: &Failures<'_>) {
        if let Some(cause) = warning(&mut self.warned, self.warnings, self.rank, failures) {
            self.channel.warn(&cause);
        }
        if let Some(cause) = self.channel.take::<Cause>(Tag::Cancel) {
            self.warnings += 1;
            failures.halt(cause.into());
        }
    }

    /// Returns the greatest value. A rank that waits here can still be cancelled through `failures`.
    pub(super) fn meet(
        &mut self,
        purpose: Purpose,
        outcome: Result<u64>,
        undone: Vec<Undone>,
        failures: Option<&Failures<'_>>,
    ) -> Result<u64, SharedFailure> {
        let Self { channel, warned, warnings, rank, fault, .. } = self;
        let is_fault = fault.is_some();
        let value = *outcome.as_ref().unwrap_or(&0);
        let own = fault.take().or(outcome.err());
        let failed = || failures.map(Failures::failed).unwrap_or_default();
        let report = own.as_ref().map(|error| Report {
            cause: Cause::new(error, *rank),
            is_fault,
            undone,
            failed: failed(),
        });
        let met = channel.meet::<Report>(purpose, value, report.as_ref(), &mut || {
            warning(warned, *warnings, *rank, failures?)
        });
        let (value, reports) =
            met.map_err(|error| SharedFailure { error, is_fault: true, undone: Vec::new() })?;
        let Some(error) = blame(own, reports.iter().map(|report| report.cause.clone())) else {
            return Ok(value);
        };
        failures.inspect(|failures| {
            reports.iter().for_each(|report| failures.adopt(None, error.clone(), &report.failed))
        });
        let is_fault = reports.iter().any(|report| report.is_fault);
        Err(SharedFailure {
            error,
            is_fault,
            undone: reports.into_iter().map(|report| report.undone).collect(),
        })
    }
}

/// The cancellation of this rank's run, the first time that it is news to the others.
fn warning(warned: &mut bool, warnings: usize, rank: usize, failures: &Failures<'_>) -> Option<Cause> {
    let error = failures.cancellation().filter(|_| !*warned && warnings == 0)?;
    *warned = true;
    Some(Cause::new(&error, rank))
}

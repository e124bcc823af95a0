//! Keeps the engines of a cluster's ranks in step.
//!
//! Every rank walks the same regions, lowers the same blocks and runs its portion of each. They meet
//! when a block's tasks are over, while its last kernels are still running. In a loop that only devices
//! work in, they meet after several rounds, and meanwhile wait only for the data that they need.
//!
//! Invariant: a rank leaves a run only at a meeting, where all do, and with the same state. An error
//! between meetings waits for the next, and meanwhile that rank starts nothing.

mod ends;
mod event_loop;
mod rank_schedule;
mod rank_state;
mod waiters;

pub(super) use self::rank_schedule::RankSchedule;
pub(super) use self::rank_state::RankState;
use self::rank_state::{SharedFailure, Unmet};
use super::Engine;
use super::failures::{Failures, UndoneSteps};
use super::idle_memory::Section;
use super::prepared::Job;
use crate::plan::ir::{Item, Region, WorkId, WorkOp};
use crate::plan::{Plan, State};
use crate::run::cluster::Purpose;
use crate::run::{Error, Result};

/// The most rounds of a loop between two meetings, and so the most that follow a failure. A meeting
/// then adds a few percent to rounds that are as short as its latency.
const ROUNDS_PER_MEETING: usize = 32;

/// Whether a job runs any of the user's code.
fn calls_back(plan: &Plan, job: &Job) -> bool {
    job.nodes().any(|id| matches!(plan.work.node(WorkId(id)).op, WorkOp::Host | WorkOp::Notify(_)))
}

impl Engine {
    pub(super) fn member(&mut self) -> &mut RankState {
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
            |SharedFailure { error, is_fault, .. }| {
                if is_fault {
                    self.spoil_all(&error);
                }
                error
            },
        )
    }

    /// Between the items of a region: ends the run if it has failed or is cancelled. In a cluster each block's own
    /// meeting does that.
    #[inline]
    pub(super) fn check(&mut self, item: &Item, failures: &Failures<'_>) -> Result<()> {
        match (&self.member, item) {
            (Some(_), Item::Block(_)) => Ok(()),
            _ => self.share_outcome(failures.check()),
        }
    }

    /// In a cluster, fails on every rank if `outcome` does on one.
    #[inline]
    pub(super) fn share_outcome(&mut self, outcome: Result<()>) -> Result<()> {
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

    /// The bytes, `size` of them, of an element that is on its way to rank 0.
    pub(super) fn share_element(&mut self, section: &Section, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        // A meeting carries less than 64 bits.
        for (position, word) in bytes.chunks_mut(size_of::<u32>()).enumerate() {
            let read = |engine: &mut Self| {
                let mut own = [0; size_of::<u64>()];
                if !engine.follows() {
                    let element = engine.idle_memory()?.read(section)?;
                    own[..word.len()].copy_from_slice(&element[position * size_of::<u32>()..][..word.len()]);
                }
                Ok(u64::from_le_bytes(own))
            };
            let shared = self.settle(Purpose::Condition, read)?.to_le_bytes();
            word.copy_from_slice(&shared[..word.len()]);
        }
        Ok(bytes)
    }

    /// Prepares a job on every rank, or on none.
    pub(super) fn prepare_distributed(&mut self, job: &Job) -> Result<usize> {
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
    pub(super) fn expect_another_round(&mut self, body: &Region) {
        if let (Some(member), Some(nodes)) = (&mut self.member, body.as_block()) {
            member.again = Some(Job::Nodes(nodes)).filter(|job| !calls_back(&self.plan, job));
        }
    }

    /// Follows this rank's portion of a block. Unless that can wait for a later round, it learns how the
    /// others' went.
    pub(super) fn conclude(&mut self, index: usize, failures: &Failures<'_>) -> Result<()> {
        self.cache.advance(index);
        // Preparing a job takes a meeting of its own.
        let goes_on = self.member().again.take().is_some_and(|job| self.cache.has(&job));
        let member = self.member();
        if goes_on && member.unmet.len() < ROUNDS_PER_MEETING {
            return Ok(());
        }
        let mut unmet = std::mem::take(&mut member.unmet);
        let undone = unmet.iter_mut().map(|each| std::mem::take(&mut each.undone)).collect();
        let Err(failure) = member.meet(Purpose::Block, failures.check().map(|()| 0), undone, Some(failures))
        else {
            return Ok(());
        };
        if failure.is_fault {
            self.spoil_all(&failure.error);
        }
        self.cache.move_to(State::clone(&unmet[0].entry));
        for (at, Unmet { block, .. }) in unmet.iter().enumerate() {
            let undone: UndoneSteps =
                failure.undone.iter().filter_map(|rank| rank.get(at)).flatten().copied().collect();
            // The next round has reused the scratch buffers of each block but the last.
            let salvage = at + 1 == unmet.len();
            self.recover(block, &undone, &failure.error, salvage);
        }
        Err(failure.error)
    }
}

//! What has gone wrong in one run.

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{HostError, NodeId, Status};
use crate::plan::Plan;
use crate::plan::block::{Action, Block};
use crate::plan::ir::{WorkId, WorkOp};
use crate::run::Error;
use crate::run::alert::Alert;
use crate::run::error::discard;

/// The steps of a block that are not done, each with whether it touched its data all the same.
pub(super) type UndoneSteps = FxHashMap<u32, bool>;

pub(super) struct Failures<'a> {
    pub alert: &'a Alert,
    log: Mutex<FailureLog>,
}

#[derive(Default)]
struct FailureLog {
    first: Option<Error>,
    /// Of the current block.
    undone: UndoneSteps,
    /// The user's nodes that failed.
    failed: Vec<NodeId>,
    /// Those whose callbacks have been told of a failure.
    reported: FxHashSet<NodeId>,
}

impl<'a> Failures<'a> {
    pub fn new(alert: &'a Alert) -> Self {
        Self { alert, log: Mutex::default() }
    }

    /// Whether anything has failed, or the run is cancelled. The edges between tasks make a step's
    /// failure visible to those that need it.
    #[inline]
    pub fn has_any(&self) -> bool {
        self.alert.is_raised()
    }

    /// The first failure, or the cancellation. Asking makes a cancellation count.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        if !self.has_any() {
            return Ok(());
        }
        let mut log = self.log.lock();
        log.first = log.first.take().or_else(|| self.alert.cancellation());
        log.first.clone().map_or(Ok(()), Err)
    }

    /// The first failure, or the cancellation if that has left anything out.
    #[inline]
    pub fn so_far(&self) -> Result<(), Error> {
        if self.has_any() { self.log.lock().first.clone().map_or(Ok(()), Err) } else { Ok(()) }
    }

    pub fn fail(&self, error: Error) {
        self.log.lock().first.get_or_insert(error);
        self.alert.raise();
    }

    pub fn cancellation(&self) -> Option<Error> {
        self.alert.cancellation()
    }

    /// Fails, and starts nothing more.
    pub fn halt(&self, error: Error) {
        self.fail(error);
        self.alert.cancel();
    }

    /// The indices of the user's nodes that failed.
    pub fn failed(&self) -> Vec<u32> {
        self.log.lock().failed.iter().map(|node| node.0).collect()
    }

    /// Takes over another rank's error and [`failed`](Self::failed) nodes, which leave `step` undone.
    pub fn adopt(&self, step: Option<u32>, error: Error, failed: &[u32]) {
        let mut log = self.log.lock();
        log.undone.extend(step.map(|step| (step, false)));
        log.failed.extend(failed.iter().map(|&node| NodeId(node)));
        log.failed.sort_unstable();
        log.failed.dedup();
        log.first.get_or_insert(error);
        self.alert.raise();
    }

    /// Fails the user's nodes that a node of the work serves.
    pub fn fail_node(&self, plan: &Plan, node: WorkId, cause: HostError) -> Error {
        self.fail_origins(plan, plan.work.origins(node).collect(), cause)
    }

    pub fn fail_origins(&self, plan: &Plan, origins: Vec<NodeId>, cause: HostError) -> Error {
        let mut log = self.log.lock();
        log.failed.extend(&origins);
        self.alert.raise();
        if let Some(first) = log.first.clone() {
            drop(log);
            discard(cause);
            return first;
        }
        let labels = plan.graph.labels();
        let what = match origins[..] {
            [] => "bringing an output to the host".into(),
            [only] => format!("node `{}`", labels.get(only)),
            [first, .., last] => {
                format!(
                    "the launch of {} nodes, `{}` to `{}`,",
                    origins.len(),
                    labels.get(first),
                    labels.get(last)
                )
            }
        };
        log.first.insert(Error::failed(what, cause)).clone()
    }

    pub fn fail_step(&self, plan: &Plan, block: &Block, id: u32, ran: bool, cause: HostError) {
        if self.log.lock().undone.contains_key(&id) {
            return;
        }
        self.log.lock().undone.insert(id, ran);
        match block.steps[id as usize].action {
            Action::Run(node) if !matches!(plan.work.node(node).op, WorkOp::Notify(_)) => {
                _ = self.fail_node(plan, node, cause)
            }
            Action::Transfer(index) => {
                let transfer = &block.transfers[index as usize];
                let name = plan.work.buffer_name(transfer.buffer);
                self.fail(Error::failed(format!("moving `{name}` to {}", transfer.to), cause));
            }
            _ => self.fail(Error::failed("waiting for a device".into(), cause)),
        }
    }

    pub fn all_done(&self, steps: &[u32]) -> bool {
        let log = self.log.lock();
        !steps.iter().any(|step| log.undone.contains_key(step))
    }

    /// Whether a step must not run. If so, it is recorded as not done.
    pub fn leaves_out(&self, id: u32, needs: &[u32], cancellable: bool) -> bool {
        let cancellation = self.alert.cancellation().filter(|_| cancellable);
        let out = cancellation.is_some() || !self.all_done(needs);
        if out {
            let mut log = self.log.lock();
            log.undone.insert(id, false);
            log.first = log.first.take().or(cancellation);
        }
        out
    }

    /// Records that a step does not run, because of something in an earlier block.
    pub fn leave_out(&self, id: u32, cause: Error) {
        self.log.lock().undone.insert(id, false);
        self.fail(cause);
    }

    /// The status of one of the user's nodes that is not done, given the last node inside it.
    pub fn status(&self, node: NodeId, last: NodeId) -> Status {
        let mut log = self.log.lock();
        let has_failed = log.failed.iter().any(|failed| (node..=last).contains(failed));
        // The next round of a loop may have begun, and in that the node is only skipped.
        let is_news = has_failed && log.reported.insert(node);
        match &log.first {
            _ if is_news => Status::Failed,
            Some(error) if error.status() == Status::Cancelled => Status::Cancelled,
            _ => Status::Skipped,
        }
    }

    /// The steps of the current block that are not done.
    pub fn take_undone(&self) -> UndoneSteps {
        std::mem::take(&mut self.log.lock().undone)
    }
}

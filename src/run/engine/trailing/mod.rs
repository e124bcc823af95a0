//! Lets host nodes outlast their block, so that they overlap the loops, branches and rounds after it.
//!
//! The host nodes that nothing else in a block waits for are its [`tail`]. Each is handed to the run's
//! [`crew`] when it is ready, and the block goes on as if it were over. From then on it is a *trailer*.
//!
//! Invariant: while there are trailers, no step starts before those that it conflicts with are over, on host
//! memory or on tokens. None outlasts its run.

pub(super) mod contacts;
pub(super) mod crew;
pub(super) mod errand;
pub(super) mod tail;
pub(super) mod trailers;

use self::contacts::{contacts, host_contacts};
use super::Engine;
use super::idle_memory::Section;
use crate::graph::{Access, Mode};
use crate::plan::block::Action;
use crate::plan::ir::Item;
use crate::run::Result;

impl Engine {
    /// Does the waiting that the steps of a job cannot do for themselves. If this fails, none of it has run.
    #[inline]
    pub(super) fn follow_trailers(&mut self, index: usize) -> Result<()> {
        if !self.trailers.forget_done() {
            return Ok(());
        }
        // This thread may be about to wait, and the devices must not.
        self.in_flight.flush(&self.resources).or_else(|error| self.fault(error.into()))?;
        let waited = self.wait_before(index);
        // A rank must not leave a run on its own.
        if self.member.is_some() { Ok(()) } else { waited }
    }

    fn wait_before(&mut self, index: usize) -> Result<()> {
        let work = &self.plan.work;
        let block = &self.cache.get(index).steps.block;
        let mut outcome = Ok(());
        for step in &block.steps {
            let is_message = self.member.is_some()
                && step.site.device().is_none()
                && matches!(step.action, Action::Transfer(_));
            if step.elided || is_message {
                outcome = outcome.and(self.trailers.wait_for(work, &contacts(work, block, step)));
            }
        }
        // With nothing for a device, a round has no cause to start before its first node can.
        if let Some(Action::Run(first)) = block.steps.first().map(|step| step.action)
            && block.sequence.is_none()
        {
            outcome = outcome.and(self.trailers.wait_for_earlier_round(first));
        }
        outcome
    }

    /// Whether the host steps of a job have to wait for the commands of earlier ones.
    #[inline]
    pub(super) fn must_drain_for(&mut self, index: usize) -> bool {
        let prepared = self.cache.get(index);
        let used = host_contacts(&self.plan.work, &prepared.steps.block).map(|contact| contact.buffer);
        prepared.visits_host && (self.member.is_some() || self.in_flight.may_use_any(used))
    }

    /// Waits until the host's copy of some elements of a buffer can be read.
    pub(super) fn wait_for_writers(&mut self, elements: &Section) -> Result<()> {
        let storage = self.cache.state().storage(elements.buffer);
        self.trailers.wait_for(&self.plan.work, &[Access::new(storage, Mode::Read, elements.range.clone())])
    }

    /// Waits for every trailer, and distrusts what those that are not done should have written.
    #[inline]
    pub(super) fn finish_trailers(&mut self) {
        if !self.trailers.forget_done() {
            return;
        }
        // A failure shows in the commands themselves.
        _ = self.in_flight.flush(&self.resources);
        for trailer in self.trailers.take() {
            let Err(cause) = trailer.wait() else { continue };
            // How far the run got meanwhile is chance, and must not decide what can be read.
            let overlapped = match self.plan.work.outermost(trailer.node) {
                Item::Block(nodes) => nodes.end,
                Item::Control(control) => control.0,
            };
            let end = self.plan.work.node_count() as u32;
            self.spoil_nodes([trailer.node.0].into_iter().chain(overlapped..end), &cause);
            // A later swap may have given its storages to other buffers.
            for written in trailer.contacts.iter().filter(|it| it.mode.writes() && !it.range().is_empty()) {
                let holder = self.cache.state().buffer_in(written.buffer);
                if holder != written.buffer && self.plan.work.is_declared(holder) {
                    self.ledger.spoil(&written.moved(holder, written.range()), &cause);
                }
            }
        }
    }
}

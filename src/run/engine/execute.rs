//! Executes the tasks of one block.
//!
//! While all is well, a step costs one look at the run's alert. After a failure or a cancellation each
//! step first checks the steps that it needs. A command that is left out is replaced by a barrier with
//! the same waits, because other commands may have dropped their own waits on the strength of those.

use std::sync::Arc;

use smallvec::SmallVec;

use super::command::Command;
use super::failures::Failures;
use super::host::Host;
use super::notify::Notifier;
use super::prepared::Steps;
use super::record::Recording;
use super::resources::{Resources, bits};
use super::trailing::contacts::contacts;
use super::trailing::crew::Crew;
use super::trailing::errand::Errand;
use super::trailing::tail::Tail;
use super::trailing::trailers::Trailers;
use crate::graph::{HostError, Mode};
use crate::opencl::Event;
use crate::plan::block::{Action, Sequence, Step, Task};
use crate::plan::ir::{WorkId, WorkOp};

/// A long submission waits for the device this often, staying at most twice as many commands ahead,
/// so that the driver's memory stays flat and a cancellation has something left to cancel.
const CHECKPOINT: usize = 2048;

pub(super) struct BlockExecution<'a> {
    pub host: Host<'a>,
    pub steps: &'a Steps,
    pub resources: &'a Resources,
    pub notifier: &'a Notifier,
    pub failures: &'a Failures<'a>,
    pub recording: Option<&'a Recording>,
    /// `None` if there are no trailers, and this block makes none.
    pub trailers: Option<&'a Trailers>,
    /// The steps that become trailers, and who runs them.
    pub tail: Option<(&'a Arc<Tail>, Crew<'a>)>,
    /// Whether steps are timed, traced or beside trailers. It is settled once, so that a step pays for none.
    pub watched: bool,
    /// The parent of the nodes' spans, on whichever threads they run.
    pub span: &'a tracing::Span,
}

impl BlockExecution<'_> {
    #[inline(always)]
    pub fn task(&self, id: u32) {
        let step = match self.steps.block.sequence.as_ref().map(|all| (all, all.tasks[id as usize])) {
            None => id,
            Some((_, Task::Host(step))) => step,
            Some((sequence, Task::Submit(device))) => {
                return self.failures.alert.scope.enter(|| self.submit(sequence, id, device));
            }
            Some((_, Task::Await(step))) => return self.wait(step),
        };
        self.failures.alert.scope.enter(|| self.host_step(step));
    }

    #[inline(always)]
    fn host_step(&self, id: u32) {
        let block = &*self.steps.block;
        let plan = self.host.plan;
        let step = &block.steps[id as usize];
        if self.failures.has_any() || self.watched {
            return self.watched_host_step(id, step);
        }
        match step.action {
            Action::Run(node) if matches!(plan.work.node(node).op, WorkOp::Host) => {
                self.run_node(id, node, step);
            }
            _ => self.watched_host_step(id, step),
        }
    }

    #[inline(always)]
    fn run_node(&self, id: u32, node: WorkId, step: &Step) {
        let accesses = self.steps.block.accesses(&self.host.plan.work, step);
        // SAFETY: the host copies were allocated when the block was prepared, and its tasks order this
        // step against every one that conflicts with it.
        if let Err(cause) = unsafe { self.host.run(node, accesses) } {
            self.fail(id, true, cause);
        }
    }

    /// Any host step, under any conditions.
    #[inline(never)]
    fn watched_host_step(&self, id: u32, step: &Step) {
        let block = &*self.steps.block;
        let plan = self.host.plan;
        if let (Some((tail, crew)), Some(trailers), Action::Run(node)) =
            (self.tail, self.trailers, step.action)
            && tail.has(id)
        {
            return self.errand(id, node, tail, trailers).into_iter().for_each(crew);
        }
        let is_clear = step.elided || self.follows_trailers(id, 0);
        if let Action::Run(node) = step.action
            && let WorkOp::Notify(watched) = plan.work.node(node).op
        {
            let done = is_clear && self.is_supplied(id);
            return self.timed(id, || self.notifier.fire(plan, watched, done, self.failures));
        }
        if step.elided || !is_clear || self.leaves_out(id) || step.action == Action::Join {
            return;
        }
        self.timed(id, || match step.action {
            Action::Run(node) => {
                self.run_node(id, node, step);
            }
            // SAFETY: as in `run_node`.
            Action::Transfer(index) => unsafe { self.host.initialize(&block.transfers[index as usize]) },
            Action::Join => {}
        });
    }

    fn is_supplied(&self, id: u32) -> bool {
        !self.failures.has_any() || self.failures.all_done(self.steps.block.needs.row(id))
    }

    /// Waits for the trailers that a step conflicts with, having flushed the `queues` of its device. If one
    /// is not done, this leaves the step out and returns false.
    #[inline]
    fn follows_trailers(&self, id: u32, queues: u64) -> bool {
        let Some(trailers) = self.trailers else { return true };
        let (work, block) = (&self.host.plan.work, &*self.steps.block);
        let step = &block.steps[id as usize];
        let before = trailers.before(work, &contacts(work, block, step));
        if let Some(device) = step.site.device().filter(|_| !before.is_empty()) {
            self.flush(device, queues);
        }
        let mut outcome = before.iter().try_for_each(|trailer| trailer.wait());
        if let Action::Run(node) = step.action {
            outcome = outcome.and(trailers.wait_for_earlier_round(node));
            trailers.overtake();
        }
        outcome.map_err(|cause| self.failures.leave_out(id, cause)).is_ok()
    }

    /// Makes a trailer of a step of the tail, unless it is left out.
    fn errand(&self, id: u32, node: WorkId, tail: &Arc<Tail>, trailers: &Trailers) -> Option<Errand> {
        let Host { plan, memory, values } = self.host;
        let block = &*self.steps.block;
        let step = &block.steps[id as usize];
        let contacts = contacts(&plan.work, block, step);
        let mut earlier = trailers.wait_for_earlier_round(node);
        let mut follows = trailers.before(&plan.work, &contacts);
        // The state is about to say that only the host has these elements, so the node must not be skipped.
        if contacts.iter().any(|it| it.mode == Mode::Overwrite && plan.layout.is_tracked(it.buffer)) {
            earlier = earlier.and(follows.drain(..).try_for_each(|trailer| trailer.wait()));
        }
        if matches!(plan.work.node(node).op, WorkOp::Host) {
            if let Err(cause) = earlier {
                self.failures.leave_out(id, cause);
                return None;
            }
            if self.leaves_out(id) {
                return None;
            }
            if follows.is_empty() {
                trailers.overtake();
            }
        }
        Some(Errand {
            trailer: trailers.add(node, contacts),
            follows,
            is_supplied: self.is_supplied(id),
            located: block.accesses(&plan.work, step).to_vec(),
            memory: memory.to_vec(),
            values: values.to_vec(),
            tail: tail.clone(),
            step: id,
            recording: self.recording.cloned(),
            span: self.node_span(id),
        })
    }

    /// A span for a step that does one of the user's nodes, if the block has one.
    #[inline]
    fn node_span(&self, id: u32) -> Option<tracing::Span> {
        self.span.with_subscriber(|(parent, subscriber)| {
            let plan = self.host.plan;
            let step = self.steps.block.steps[id as usize];
            let Action::Run(node) = step.action else { return None };
            let name = plan.graph.declared().node_name(plan.work.origins(node).next()?);
            let span = || tracing::trace_span!(parent: parent, "node", name, site = %step.site);
            Some(tracing::dispatcher::with_default(subscriber, span))
        })?
    }

    fn timed(&self, id: u32, action: impl FnOnce()) {
        let _span = self.node_span(id).map(tracing::Span::entered);
        Recording::time(self.recording, id, action);
    }

    /// Whether a step must not run. A cancelled run still downloads, since that may be a write-back,
    /// and still joins, so that what did finish is reported as done.
    #[inline]
    fn leaves_out(&self, id: u32) -> bool {
        if !self.failures.has_any() {
            return false;
        }
        let block = &self.steps.block;
        let cancellable = match block.steps[id as usize].action {
            Action::Transfer(index) => block.transfers[index as usize].to.device().is_some(),
            Action::Run(_) => true,
            Action::Join => false,
        };
        self.failures.leaves_out(id, block.needs.row(id), cancellable)
    }

    #[cold]
    fn fail(&self, id: u32, ran: bool, cause: HostError) {
        self.failures.fail_step(self.host.plan, &self.steps.block, id, ran, cause);
    }

    #[inline(never)]
    fn submit(&self, sequence: &Sequence, task: u32, device: usize) {
        let mut touched = 0;
        let mut checkpoint = None;
        for (count, &id) in (1..).zip(sequence.commands.row(task)) {
            let slot = sequence.slots[id as usize];
            touched |= 1 << slot.queue;
            let is_checkpoint = count % CHECKPOINT == 0;
            let signals = slot.signals || is_checkpoint;
            let enqueued = !self.leaves_out(id)
                && self.follows_trailers(id, touched)
                && self.submit_command(sequence, id, device, signals);
            if !enqueued {
                self.submit_barrier(sequence, id, device, signals);
            }
            if is_checkpoint && let Some(earlier) = checkpoint.replace(id) {
                self.wait(earlier);
                if !sequence.slots[earlier as usize].signals {
                    *self.steps.events[earlier as usize].write() = None;
                }
            }
        }
        // A lone task is followed by more of the same, or by a wait, which flushes.
        if sequence.tasks.len() > 1 {
            self.flush(device, touched);
        }
    }

    fn flush(&self, device: usize, queues: u64) {
        for queue in bits(queues) {
            if let Err(error) = self.resources.queue(device, queue).flush() {
                self.failures.fail(error.into());
            }
        }
    }

    /// Enqueues a step's command, and says whether that worked.
    #[inline]
    fn submit_command(&self, sequence: &Sequence, id: u32, device: usize, signals: bool) -> bool {
        let _span = self.node_span(id).map(tracing::Span::entered);
        let start = self.recording.map(Recording::now);
        let command = &self.steps.commands[id as usize];
        if let Err(cause) = self.enqueue(sequence, id, device, command, signals || start.is_some()) {
            // A library may have enqueued part of its work.
            self.fail(id, matches!(command, Command::Foreign(_)), cause);
            return false;
        }
        if let Some((recording, start)) = self.recording.zip(start) {
            let mut kept = self.steps.events[id as usize].write();
            let event = if signals { kept.clone() } else { kept.take() };
            recording.device(
                id,
                sequence.slots[id as usize].queue,
                start,
                matches!(command, Command::Foreign(_)),
                event,
            );
        }
        true
    }

    /// Keeps the waits of a command that is left out. If even that fails, this thread waits instead.
    #[cold]
    fn submit_barrier(&self, sequence: &Sequence, id: u32, device: usize, signals: bool) {
        if self.enqueue(sequence, id, device, &Command::Wait, signals).is_ok() {
            return;
        }
        // With nothing in flight there is nothing to wait for.
        *self.steps.events[id as usize].write() = None;
        for queue in bits(sequence.queues[device]) {
            _ = self.resources.queue(device, queue).finish();
        }
    }

    #[inline(always)]
    fn enqueue(
        &self,
        sequence: &Sequence,
        id: u32,
        device: usize,
        command: &Command,
        signals: bool,
    ) -> Result<(), HostError> {
        let queue = self.resources.queue(device, sequence.slots[id as usize].queue.into());
        let held: SmallVec<[_; 4]> =
            sequence.waits.row(id).iter().map(|&wait| self.steps.events[wait as usize].read()).collect();
        let waits: SmallVec<[&Event; 4]> = held.iter().filter_map(|event| event.as_ref()).collect();
        // SAFETY: the block was prepared with these resources, which the engine keeps until it has
        // drained its queues. Its tasks, its waits and the engine's fence give the plan's order.
        let event = unsafe { command.enqueue(self.resources, self.host.values, queue, &waits, signals) }?;
        if signals {
            *self.steps.events[id as usize].write() = event;
        }
        Ok(())
    }

    #[inline(never)]
    fn wait(&self, id: u32) {
        if let Some(Err(error)) = self.steps.events[id as usize].read().as_ref().map(Event::wait) {
            // A kernel may have written anything; a transfer's target stays marked as stale.
            self.fail(id, matches!(self.steps.block.steps[id as usize].action, Action::Run(_)), error.into());
        }
    }
}

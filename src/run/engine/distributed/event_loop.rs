//! Executes one rank's portion of a block.
//!
//! The calling thread counts tasks down, submits commands and tends MPI, and never blocks on one
//! thing. Host nodes go to the pool, and each queue has a thread that waits for its events. So any
//! number of messages can be outstanding, in any order. The waits that hold nothing up are left until all
//! messages have moved, and cost no wake-up.
//!
//! Invariant: every message is sent and received whatever fails. One about a step that is not done
//! carries the cause in place of data.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::rank_schedule::RankSchedule;
use super::rank_state::{RankState, SkipReason, StepMessage, Undone, Unmet};
use crate::graph::{Access, Mode};
use crate::plan::State;
use crate::plan::block::{Action, Sequence, Task};
use crate::plan::lower::portion::{Duty, Half};
use crate::run::cluster::{Cause, Pause, Tag};
use crate::run::engine::execute::BlockExecution;
use crate::run::pool::Pool;
use crate::types::DeviceKind;

/// A look at MPI takes a core from the kernels of a CPU device. While they have work to go on with,
/// looks are this far apart, divided by the device's cores.
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct QueueId {
    device: usize,
    index: u8,
}

/// A task that waits for a command. The earlier that was submitted, the less this is.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PendingWait {
    submitted: u32,
    task: u32,
    step: u32,
}

/// The waits for one queue's events, which end in the order of their commands.
#[derive(Default)]
struct QueueWaits {
    /// Whether a thread is waiting for one of them.
    is_watched: bool,
    pending: BinaryHeap<Reverse<PendingWait>>,
}

struct EventLoop<'a> {
    execution: &'a BlockExecution<'a>,
    schedule: &'a RankSchedule,
    sequence: &'a Sequence,
    member: &'a mut RankState,
    /// Lowest first, which is the order that the planner chose.
    ready: BinaryHeap<Reverse<u32>>,
    unfinished: usize,
    /// By step, how many commands were submitted before it.
    submitted_before: Vec<u32>,
    submitted: u32,
    waits: FxHashMap<QueueId, QueueWaits>,
    /// The waits that only the end of the block needs.
    last_waits: Vec<u32>,
    /// The queues of CPU devices that have commands whose end nobody watches.
    unwatched: SmallVec<[QueueId; 8]>,
    between_looks: Duration,
    /// Something went wrong here in an earlier block that the other ranks have yet to hear of. The data
    /// may not be where this block expects it, so no step is done.
    abstains: bool,
    /// By the step that waits for the message.
    skipped: FxHashMap<u32, SkipReason>,
    /// By task, when each receive began.
    begun: FxHashMap<u32, u64>,
    /// By task, where the receives that are left out put their data.
    sinks: FxHashMap<u32, Vec<u8>>,
}

impl RankState {
    /// Executes this rank's portion of a block that starts in the state `entry`.
    pub fn execute(
        &mut self,
        execution: &BlockExecution<'_>,
        schedule: &RankSchedule,
        entry: Arc<State>,
        pool: &Pool,
    ) {
        if let Some(fault) = &self.fault {
            execution.failures.halt(fault.clone());
        }
        let undone = EventLoop::new(execution, schedule, self).run_on(pool);
        self.unmet.push(Unmet { entry, block: schedule.whole(), undone });
    }
}

impl<'a> EventLoop<'a> {
    fn new(execution: &'a BlockExecution<'a>, schedule: &'a RankSchedule, member: &'a mut RankState) -> Self {
        let block = &execution.steps.block;
        let sequence = block.sequence.as_ref().expect("a portion has a sequence");
        let machine = &execution.host.plan.machine;
        let cpus = machine.devices[machine.devices_of(member.rank)]
            .iter()
            .filter(|each| each.kind == DeviceKind::Cpu);
        let cores = cpus.map(|each| each.capabilities.compute_units).fold(1, u32::max);
        Self {
            between_looks: BETWEEN_LOOKS / cores,
            abstains: !member.unmet.is_empty() && execution.failures.so_far().is_err(),
            execution,
            schedule,
            sequence,
            member,
            ready: schedule.begin().map(Reverse).collect(),
            unfinished: sequence.tasks.len(),
            submitted_before: vec![0; block.steps.len()],
            submitted: 0,
            waits: FxHashMap::default(),
            last_waits: Vec::new(),
            unwatched: SmallVec::new(),
            skipped: FxHashMap::default(),
            begun: FxHashMap::default(),
            sinks: FxHashMap::default(),
        }
    }

    /// Returns the steps of the whole block that this rank has not done.
    fn run_on(mut self, pool: &Pool) -> Undone {
        let execution = self.execution;
        let report = self.member.waiters.report.clone();
        let caller = thread::current();
        let work = &|task| {
            execution.task(task);
            _ = report.send(task);
            caller.unpark();
        };
        match pool.rayon() {
            Some(workers) => {
                workers.in_place_scope_fifo(|scope| self.run(&|task| scope.spawn_fifo(move |_| work(task))));
            }
            None => self.run(work),
        }
        let mut undone = execution.failures.take_undone();
        if self.abstains {
            undone.extend((0..execution.steps.block.steps.len() as u32).map(|step| (step, false)));
        }
        undone
            .into_iter()
            .filter_map(|(step, ran)| Some((self.schedule.portion.completes(step)?, ran)))
            .collect()
    }

    /// `delegate` has another thread do a task and report it.
    fn run(&mut self, delegate: &dyn Fn(u32)) {
        for message in std::mem::take(&mut self.member.early) {
            self.hear(message);
        }
        let mut pause = Pause::new();
        while self.unfinished > 0 {
            if !self.ready.is_empty() {
                while let Some(Reverse(task)) = self.ready.pop() {
                    self.start(task, delegate);
                }
                self.watch_queues();
            } else if !(self.take_reports() || self.look_at_network()) {
                self.rest(&pause);
                continue;
            }
            pause = Pause::new();
        }
        self.last_waits.iter().for_each(|&task| self.execution.task(task));
    }

    /// Waits until it is worth looking again.
    fn rest(&mut self, pause: &Pause) {
        let resources = self.execution.resources;
        let end_of = |id: QueueId| {
            let queue = resources.queue(id.device, id.index.into());
            // Without a marker this thread only looks more often. A real fault shows in the commands.
            queue.marker(&[], true).ok()?.filter(|_| queue.flush().is_ok())
        };
        let has_backlog =
            self.member.waiters.has_backlog(|| self.unwatched.drain(..).filter_map(end_of).collect());
        if !has_backlog {
            pause.pause();
        } else if self.member.channel.is_moving() {
            // Data may move only while both ends look, and the other rank may have nothing else to do.
            pause.doze(self.between_looks);
        } else {
            thread::park_timeout(self.between_looks);
        }
    }

    fn finish(&mut self, task: u32) {
        self.unfinished -= 1;
        self.ready.extend(self.schedule.countdown.finish(task).map(Reverse));
    }

    fn queue_of(&self, step: u32) -> QueueId {
        let device = self.execution.steps.block.steps[step as usize].site.device();
        QueueId {
            device: device.expect("only commands are waited for"),
            index: self.sequence.slots[step as usize].queue,
        }
    }

    fn start(&mut self, task: u32, delegate: &dyn Fn(u32)) {
        let tasks = &self.sequence.tasks;
        let is_message = |step: u32| self.schedule.portion.duties[step as usize].0 != Duty::Own;
        let is_wait = |&task: &u32| matches!(tasks[task as usize], Task::Await(_));
        match tasks[task as usize] {
            Task::Host(step) if is_message(step) => {
                if self.message(task, step) {
                    self.finish(task);
                }
            }
            _ if self.abstains => self.finish(task),
            Task::Host(_) => delegate(task),
            Task::Submit(device) => self.submit(task, device),
            Task::Await(_) if self.schedule.countdown.successors(task).iter().all(is_wait) => {
                self.last_waits.push(task);
                self.finish(task);
            }
            Task::Await(step) => {
                let wait = PendingWait { submitted: self.submitted_before[step as usize], task, step };
                self.waits.entry(self.queue_of(step)).or_default().pending.push(Reverse(wait));
            }
        }
    }

    fn submit(&mut self, task: u32, device: usize) {
        let is_cpu = self.execution.host.plan.machine.devices[device].kind == DeviceKind::Cpu;
        for &step in self.sequence.commands.row(task) {
            self.submitted_before[step as usize] = self.submitted;
            self.submitted += 1;
            let queue = self.queue_of(step);
            if is_cpu && !self.unwatched.contains(&queue) {
                self.unwatched.push(queue);
            }
        }
        self.execution.task(task);
        self.finish(task);
    }

    /// Has a thread wait for the first event of each queue that has no such thread.
    fn watch_queues(&mut self) {
        for waits in self.waits.values_mut().filter(|waits| !waits.is_watched) {
            let Some(Reverse(wait)) = waits.pending.pop() else { continue };
            waits.is_watched = true;
            let event = self.execution.steps.events[wait.step as usize].read().clone();
            match event.filter(|event| event.is_complete().is_ok_and(|complete| !complete)) {
                Some(running) => self.member.waiters.watch(running, wait.task),
                None => _ = self.member.waiters.report.send(wait.task),
            }
        }
    }

    /// Starts a step that talks to another rank, and says whether it is over already.
    fn message(&mut self, task: u32, step: u32) -> bool {
        let failures = self.execution.failures;
        let block = &self.execution.steps.block;
        let (duty, half) = self.schedule.portion.duties[step as usize];
        if let Some(SkipReason { cause, failed }) = self.skipped.remove(&step) {
            failures.adopt(Some(step), cause.into(), &failed);
            return true;
        }
        let sends = matches!(duty, Duty::Send(_));
        let left_out =
            self.abstains || failures.has_any() && failures.leaves_out(step, block.needs.row(step), sends);
        if let Duty::Send(to) | Duty::Tell(to) = duty {
            self.tell(to, half, left_out);
        }
        let (Duty::Send(peer) | Duty::Receive(peer), Action::Transfer(index)) =
            (duty, block.steps[step as usize].action)
        else {
            return true;
        };
        let transfer = &block.transfers[index as usize];
        if left_out && sends {
            return true;
        }
        let bytes = if left_out {
            // The data comes all the same.
            &raw mut self.sinks.entry(task).or_insert(vec![0; transfer.bytes])[..]
        } else {
            self.execution.host.bytes(&Access::new(transfer.storage, Mode::Read, transfer.range.clone()))
        };
        if let Some(recording) = self.execution.recording
            && !sends
            && !left_out
        {
            self.begun.insert(task, recording.now());
        }
        // SAFETY: the host's copy was allocated when the block was prepared, and the tasks order this
        // step against all that conflict with it. The task, and so the block, ends only when it has moved.
        unsafe { self.member.channel.transfer(index, peer.into(), sends, bytes, task) };
        false
    }

    /// Tells a rank that `half` is over, and if it was left out, why.
    fn tell(&mut self, rank: u16, half: Half, left_out: bool) {
        let failures = self.execution.failures;
        let error = failures.so_far().err().filter(|_| left_out);
        let reason =
            |error| SkipReason { cause: Cause::new(&error, self.member.rank), failed: failures.failed() };
        let message = StepMessage { block: self.member.unmet.len(), half, undone: error.map(reason) };
        self.member.channel.post(rank.into(), Tag::Step, &message);
    }

    /// Finishes the tasks that other threads have reported, and says whether there were any.
    fn take_reports(&mut self) -> bool {
        let before = self.unfinished;
        while let Ok(task) = self.member.waiters.reported.try_recv() {
            if let Task::Await(step) = self.sequence.tasks[task as usize] {
                self.execution.task(task);
                self.waits.entry(self.queue_of(step)).or_default().is_watched = false;
            }
            self.finish(task);
        }
        let any = self.unfinished < before;
        // What has just become ready may come earlier in a queue than what is there, so it starts first.
        if any && self.ready.is_empty() {
            self.watch_queues();
        }
        any
    }

    /// Takes note of the data and messages that have moved, and says whether any have.
    fn look_at_network(&mut self) -> bool {
        self.member.pass_cancellation(self.execution.failures);
        let movement = self.member.channel.moved();
        let mut progress = movement.has_progressed;
        for task in movement.finished {
            if let Some(start) = self.begun.remove(&task)
                && let Some(recording) = self.execution.recording
                && let Task::Host(step) = self.sequence.tasks[task as usize]
            {
                recording.host(step, start);
            }
            self.sinks.remove(&task);
            self.finish(task);
        }
        while let Some(message) = self.member.channel.take(Tag::Step) {
            self.hear(message);
            progress = true;
        }
        progress
    }

    fn hear(&mut self, message: StepMessage) {
        let is_for_later_block = message.block != self.member.unmet.len();
        if is_for_later_block {
            return self.member.early.push(message);
        }
        let step = self.schedule.listener(&message.half);
        if let Some(reason) = message.undone {
            self.skipped.insert(step, reason);
        }
        let task = self.schedule.task_of(step);
        if self.schedule.countdown.meet(task) {
            self.ready.push(Reverse(task));
        }
    }
}

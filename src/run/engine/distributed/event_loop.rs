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
use super::rank_state::{RankState, SkipReason, StepMessage, Unmet};
use super::waiters::QueueId;
use crate::graph::{Access, Mode};
use crate::plan::State;
use crate::plan::block::Action;
use crate::plan::lower::portion::Duty;
use crate::plan::lower::sequence::{Sequence, Task};
use crate::run::cluster::{Cause, Pause, Tag};
use crate::run::engine::execute::BlockExecution;
use crate::run::pool::Pool;
use crate::types::DeviceKind;

/// A look at MPI takes a core from the kernels of a CPU device. While they have work to go on with,
/// looks are this far apart, divided by the device's cores.
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);

/// The waits for one queue's events.
#[derive(Default)]
struct Waits {
    busy: bool,
    /// Each task after the place of its step in the order of submission.
    tasks: BinaryHeap<Reverse<(u32, u32)>>,
}

struct EventLoop<'a> {
    execution: &'a BlockExecution<'a>,
    rank_schedule: &'a RankSchedule,
    sequence: &'a Sequence,
    member: &'a mut RankState,
    pending: Vec<u32>,
    ready: BinaryHeap<Reverse<u32>>,
    left: usize,
    /// Each command's place in the order of submission, and how many have one.
    places: (Vec<u32>, u32),
    waits: FxHashMap<QueueId, Waits>,
    /// The waits that only the end of the block needs.
    last_waits: Vec<u32>,
    /// The queues of CPU devices that have commands whose end nobody watches.
    fed: SmallVec<[QueueId; 8]>,
    between_looks: Duration,
    /// Something went wrong here in an earlier block that the other ranks have yet to hear of. The data
    /// may not be where this block expects it, so no step is done.
    abstains: bool,
    /// By the step that waits for the message.
    undone: FxHashMap<u32, SkipReason>,
    /// When each receive began, and where those that are left out put their data.
    begun: FxHashMap<u32, u64>,
    sinks: FxHashMap<u32, Vec<u8>>,
}

impl RankState {
    /// Executes this rank's portion of a block that starts in the state `entry`.
    pub fn execute(
        &mut self,
        execution: &BlockExecution<'_>,
        rank_schedule: &RankSchedule,
        entry: Arc<State>,
        pool: &Pool,
    ) {
        self.fault.iter().for_each(|fault| execution.failures.halt(fault.clone()));
        let undone = run_portion(execution, rank_schedule, self, pool);
        self.unmet.push(Unmet { entry, block: rank_schedule.whole(), undone });
    }
}

/// Returns the steps of the whole block that this rank has not done, each with whether it touched its data.
fn run_portion(
    execution: &BlockExecution<'_>,
    rank_schedule: &RankSchedule,
    member: &mut RankState,
    pool: &Pool,
) -> Vec<(u32, bool)> {
    let block = &execution.steps.block;
    let free = (0..).zip(&rank_schedule.pending).filter(|(_, pending)| **pending == 0);
    let machine = &execution.host.plan.machine;
    let own = machine.devices[machine.devices_of(member.rank)].iter();
    let cores = own.filter(|each| each.kind == DeviceKind::Cpu).map(|each| each.capabilities.compute_units);
    let mut event_loop = EventLoop {
        between_looks: BETWEEN_LOOKS / cores.fold(1, u32::max),
        abstains: !member.unmet.is_empty() && execution.failures.so_far().is_err(),
        execution,
        rank_schedule,
        sequence: block.sequence.as_ref().expect("a portion has a sequence"),
        member,
        pending: rank_schedule.pending.clone(),
        ready: free.map(|(task, _)| Reverse(task)).collect(),
        left: rank_schedule.pending.len(),
        places: (vec![0; block.steps.len()], 0),
        waits: FxHashMap::default(),
        last_waits: Vec::new(),
        fed: SmallVec::new(),
        undone: FxHashMap::default(),
        begun: FxHashMap::default(),
        sinks: FxHashMap::default(),
    };
    let (over, caller) = (event_loop.member.waiters.over.0.clone(), thread::current());
    let work = |task| {
        execution.task(task);
        _ = over.send(task);
        caller.unpark();
    };
    let work = &work;
    match pool.rayon() {
        Some(workers) => {
            workers.in_place_scope_fifo(|scope| event_loop.run(&|task| scope.spawn_fifo(move |_| work(task))))
        }
        None => event_loop.run(&work),
    }
    let mut undone = execution.failures.take_undone();
    if event_loop.abstains {
        undone.extend((0..block.steps.len() as u32).map(|step| (step, false)));
    }
    undone.into_iter().filter_map(|(step, ran)| Some((rank_schedule.portion.completes(step)?, ran))).collect()
}

impl EventLoop<'_> {
    fn run(&mut self, delegate: &dyn Fn(u32)) {
        for note in std::mem::take(&mut self.member.early) {
            self.hear(note);
        }
        let mut pause = Pause::new();
        while self.left > 0 {
            if !self.ready.is_empty() {
                while let Some(Reverse(task)) = self.ready.pop() {
                    self.start(task, delegate);
                }
                self.watch_queues();
            } else if !self.look() {
                self.rest(&pause);
                continue;
            }
            pause = Pause::new();
        }
        self.last_waits.iter().for_each(|&task| self.execution.task(task));
    }

    /// Waits until it is worth looking again.
    fn rest(&mut self, pause: &Pause) {
        let (resources, fed) = (self.execution.resources, &mut self.fed);
        let end = |(device, queue): QueueId| {
            let queue = resources.queue(device, queue.into());
            // Without a marker this thread only looks more often. A real fault shows in the commands.
            queue.marker(&[], true).ok()?.filter(|_| queue.flush().is_ok())
        };
        match self.member.waiters.has_backlog(|| fed.drain(..).filter_map(end).collect()) {
            // Data may move only while both ends look, and the other rank may have nothing else to do.
            true if self.member.channel.is_moving() => pause.doze(self.between_looks),
            true => thread::park_timeout(self.between_looks),
            false => pause.pause(),
        }
    }

    fn release(&mut self, task: u32) {
        self.pending[task as usize] -= 1;
        if self.pending[task as usize] == 0 {
            self.ready.push(Reverse(task));
        }
    }

    fn finish(&mut self, task: u32) {
        self.left -= 1;
        self.rank_schedule.succs.row(task).iter().for_each(|&succ| self.release(succ));
    }

    fn lane(&self, step: u32) -> QueueId {
        let device = self.execution.steps.block.steps[step as usize].site.device();
        (device.expect("only commands are waited for"), self.sequence.slots[step as usize].queue)
    }

    fn start(&mut self, task: u32, delegate: &dyn Fn(u32)) {
        let (tasks, duties) = (&self.sequence.tasks, &self.rank_schedule.portion.duties);
        let is_wait = |&task: &u32| matches!(tasks[task as usize], Task::Await(_));
        match tasks[task as usize] {
            Task::Host(step) if duties[step as usize].0 != Duty::Own => {
                if self.message(task, step) {
                    self.finish(task);
                }
            }
            _ if self.abstains => self.finish(task),
            Task::Host(_) => delegate(task),
            Task::Submit(device) => {
                let is_cpu = self.execution.host.plan.machine.devices[device].kind == DeviceKind::Cpu;
                for &step in self.sequence.commands.row(task) {
                    self.places.1 += 1;
                    self.places.0[step as usize] = self.places.1;
                    let lane = self.lane(step);
                    self.fed.extend((is_cpu && !self.fed.contains(&lane)).then_some(lane));
                }
                self.execution.task(task);
                self.finish(task);
            }
            Task::Await(_) if self.rank_schedule.succs.row(task).iter().all(is_wait) => {
                self.last_waits.push(task);
                self.finish(task);
            }
            Task::Await(step) => {
                let (lane, place) = (self.lane(step), self.places.0[step as usize]);
                self.waits.entry(lane).or_default().tasks.push(Reverse((place, task)));
            }
        }
    }

    /// Gives each idle waiter the event that comes first in its queue.
    fn watch_queues(&mut self) {
        for (&lane, waits) in self.waits.iter_mut().filter(|(_, waits)| !waits.busy) {
            let Some(Reverse((_, task))) = waits.tasks.pop() else { continue };
            let Task::Await(step) = self.sequence.tasks[task as usize] else { continue };
            let (event, waiters) =
                (self.execution.steps.events[step as usize].read().clone(), &mut self.member.waiters);
            let running = event.filter(|event| event.is_complete().is_ok_and(|complete| !complete));
            waits.busy = true;
            if !running.is_some_and(|event| waiters.watch(lane, event, task)) {
                _ = waiters.over.0.send(task);
            }
        }
    }

    /// Starts a step that talks to another rank, and says whether it is over already.
    fn message(&mut self, task: u32, step: u32) -> bool {
        let (failures, block) = (self.execution.failures, &self.execution.steps.block);
        let (duty, half) = self.rank_schedule.portion.duties[step as usize];
        if let Some(SkipReason { cause, failed }) = self.undone.remove(&step) {
            failures.adopt(Some(step), cause.into(), &failed);
            return true;
        }
        let sends = matches!(duty, Duty::Send(_));
        let left_out =
            self.abstains || failures.has_any() && failures.leaves_out(step, block.needs.row(step), sends);
        if let Duty::Send(to) | Duty::Tell(to) = duty {
            let undone = failures.so_far().err().filter(|_| left_out).map(|error| SkipReason {
                cause: Cause::new(&error, self.member.rank),
                failed: failures.failed(),
            });
            let note = StepMessage { block: self.member.unmet.len(), half, undone };
            self.member.channel.post(to.into(), Tag::Step, &note);
        }
        let (Duty::Send(peer) | Duty::Receive(peer), Action::Transfer(index)) =
            (duty, block.steps[step as usize].action)
        else {
            return true;
        };
        let transfer = &block.transfers[index as usize];
        let bytes = match (left_out, sends) {
            (true, true) => return true,
            (true, false) => &raw mut self.sinks.entry(task).or_insert(vec![0; transfer.bytes])[..],
            _ => {
                self.execution.host.bytes(&Access::new(transfer.storage, Mode::Read, transfer.range.clone()))
            }
        };
        if let Some(recording) = self.execution.recording.filter(|_| !sends && !left_out) {
            self.begun.insert(task, recording.now());
        }
        // SAFETY: the host's copy was allocated when the block was prepared, and the tasks order this
        // step against all that conflict with it. The task, and so the block, ends only when it has moved.
        unsafe { self.member.channel.transfer(index, peer.into(), sends, bytes, task) };
        false
    }

    /// Takes note of all that has happened, and says whether anything has.
    fn look(&mut self) -> bool {
        let before = self.left;
        while let Ok(task) = self.member.waiters.over.1.try_recv() {
            if let Task::Await(step) = self.sequence.tasks[task as usize] {
                self.execution.task(task);
                self.waits.entry(self.lane(step)).or_default().busy = false;
            }
            self.finish(task);
        }
        if self.left < before {
            // What has just become ready may come earlier in a queue than what is there.
            if self.ready.is_empty() {
                self.watch_queues();
            }
            return true;
        }
        self.member.pass_cancellation(self.execution.failures);
        let (mut progress, moved) = self.member.channel.moved();
        for task in moved {
            if let (Task::Host(step), Some(start), Some(recording)) =
                (self.sequence.tasks[task as usize], self.begun.remove(&task), self.execution.recording)
            {
                recording.host(step, start);
            }
            self.sinks.remove(&task);
            self.finish(task);
        }
        while let Some(note) = self.member.channel.take(Tag::Step) {
            self.hear(note);
            progress = true;
        }
        progress
    }

    fn hear(&mut self, note: StepMessage) {
        if note.block != self.member.unmet.len() {
            return self.member.early.push(note);
        }
        let step = self.rank_schedule.portion.listeners[&note.half];
        self.undone.extend(note.undone.map(|undone| (step, undone)));
        self.release(self.rank_schedule.tasks[step as usize]);
    }
}

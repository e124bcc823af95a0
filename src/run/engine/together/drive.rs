//! Executes one rank's portion of a block.
//!
//! The calling thread counts tasks down, submits commands and tends MPI, and never blocks on one
//! thing. Host nodes go to the pool, and each queue has a thread that waits for its events. So any
//! number of messages can be outstanding, in any order.
//!
//! Invariant: every message is sent and received whatever fails. One about a step that is not done
//! carries the cause in place of data.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::thread::{self, Thread};

use crossbeam::channel::{Receiver, Sender, unbounded};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Member;
use crate::graph::{Access, Mode};
use crate::opencl::Event;
use crate::plan::Plan;
use crate::plan::block::{Action, Block};
use crate::plan::portion::{Duty, Half, Portion};
use crate::plan::sequence::{Sequence, Task};
use crate::run::cluster::{Cause, Pause, Tag};
use crate::run::engine::execute::Execution;
use crate::run::engine::record::Recording;
use crate::run::pool::Pool;
use crate::types::Adjacency;

/// A portion, with what it takes to count its tasks down.
pub(in crate::run::engine) struct Script {
    pub(super) portion: Portion,
    succs: Adjacency,
    /// For each task, its predecessors and the message that it waits for.
    pending: Vec<u32>,
    /// The task of each step on the host.
    tasks: Vec<u32>,
}

impl Script {
    /// One rank's steps of a block, and their script.
    pub fn cut(plan: &Plan, whole: Block, rank: u16) -> (Block, Option<Box<Self>>) {
        let (block, portion) = plan.portion(whole, rank);
        let script = block.sequence.as_ref().map(|sequence| Box::new(Self::new(portion, sequence)));
        (block, script)
    }

    fn new(portion: Portion, sequence: &Sequence) -> Self {
        let mut tasks = vec![0; portion.duties.len()];
        for (id, task) in (0..).zip(&sequence.tasks) {
            if let Task::Host(step) = *task {
                tasks[step as usize] = id;
            }
        }
        let mut pending: Vec<_> = sequence.preds.rows().map(|preds| preds.len() as u32).collect();
        portion.listeners.values().for_each(|&step| pending[tasks[step as usize] as usize] += 1);
        Self { portion, succs: sequence.preds.reversed(), pending, tasks }
    }

    pub fn whole(&self) -> Arc<Block> {
        self.portion.whole.clone()
    }

    /// Numbers a recording's steps as the whole block does.
    pub fn renumber(&self, mut recording: Recording) -> Recording {
        recording.renumber(|step| self.portion.completes(step));
        recording
    }
}

/// Says that a half is over. A send's data follows, unless it is `undone`.
#[derive(Serialize, Deserialize)]
struct Note(Half, Option<Undone>);

#[derive(Serialize, Deserialize)]
struct Undone {
    cause: Cause,
    /// The user's nodes that are known to have failed.
    failed: Vec<u32>,
}

/// A device and one of its queues.
type Lane = (usize, u8);

/// The threads that work for the caller, and how they report.
pub(super) struct Helpers {
    waiters: FxHashMap<Lane, Sender<(Event, u32, Thread)>>,
    over: (Sender<u32>, Receiver<u32>),
}

impl Helpers {
    pub fn new() -> Self {
        Self { waiters: FxHashMap::default(), over: unbounded() }
    }

    /// Has `task` reported when the event is over. Says whether a thread could be found.
    fn watch(&mut self, lane: Lane, event: Event, task: u32) -> bool {
        let waiter = self.waiters.entry(lane).or_insert_with(|| {
            let ((waiter, events), over) = (unbounded::<(Event, u32, Thread)>(), self.over.0.clone());
            _ = thread::Builder::new().name("clflow-queue".into()).spawn(move || {
                for (event, task, caller) in events {
                    // The task waits again, and deals with the outcome.
                    _ = event.wait();
                    drop(event);
                    _ = over.send(task);
                    caller.unpark();
                }
            });
            waiter
        });
        waiter.send((event, task, thread::current())).is_ok()
    }
}

/// The waits for one queue's events.
#[derive(Default)]
struct Waits {
    busy: bool,
    /// Each task after the place of its step in the order of submission.
    tasks: BinaryHeap<Reverse<(u32, u32)>>,
}

struct Drive<'a> {
    execution: &'a Execution<'a>,
    script: &'a Script,
    sequence: &'a Sequence,
    member: &'a mut Member,
    pending: Vec<u32>,
    ready: BinaryHeap<Reverse<u32>>,
    left: usize,
    /// Each command's place in the order of submission, and how many have one.
    places: (Vec<u32>, u32),
    waits: FxHashMap<Lane, Waits>,
    /// By the step that waits for the message.
    undone: FxHashMap<u32, Undone>,
    /// When each receive began, and where those that are left out put their data.
    begun: FxHashMap<u32, u64>,
    sinks: FxHashMap<u32, Vec<u8>>,
}

pub(super) fn drive(execution: &Execution<'_>, script: &Script, member: &mut Member, pool: &Pool) {
    let block = &execution.steps.block;
    let free = (0..).zip(&script.pending).filter(|(_, pending)| **pending == 0);
    let mut drive = Drive {
        execution,
        script,
        sequence: block.sequence.as_ref().expect("a portion has a sequence"),
        member,
        pending: script.pending.clone(),
        ready: free.map(|(task, _)| Reverse(task)).collect(),
        left: script.pending.len(),
        places: (vec![0; block.steps.len()], 0),
        waits: FxHashMap::default(),
        undone: FxHashMap::default(),
        begun: FxHashMap::default(),
        sinks: FxHashMap::default(),
    };
    let (over, caller) = (drive.member.helpers.over.0.clone(), thread::current());
    let work = |task| {
        execution.task(task);
        _ = over.send(task);
        caller.unpark();
    };
    let work = &work;
    match pool.rayon() {
        Some(workers) => {
            workers.in_place_scope_fifo(|scope| drive.run(&|task| scope.spawn_fifo(move |_| work(task))))
        }
        None => drive.run(&work),
    }
}

impl Drive<'_> {
    fn run(&mut self, delegate: &dyn Fn(u32)) {
        let mut pause = Pause::new();
        while self.left > 0 {
            if !self.ready.is_empty() {
                while let Some(Reverse(task)) = self.ready.pop() {
                    self.start(task, delegate);
                }
                self.watch_queues();
            } else if !self.look() {
                pause.pause();
                continue;
            }
            pause = Pause::new();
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
        self.script.succs.row(task).iter().for_each(|&succ| self.release(succ));
    }

    fn lane(&self, step: u32) -> Lane {
        let device = self.execution.steps.block.steps[step as usize].site.device();
        (device.expect("only commands are waited for"), self.sequence.slots[step as usize].queue)
    }

    fn start(&mut self, task: u32, delegate: &dyn Fn(u32)) {
        match self.sequence.tasks[task as usize] {
            Task::Submit(_) => {
                for &step in self.sequence.commands.row(task) {
                    self.places.1 += 1;
                    self.places.0[step as usize] = self.places.1;
                }
                self.execution.task(task);
                self.finish(task);
            }
            Task::Await(step) => {
                let (lane, place) = (self.lane(step), self.places.0[step as usize]);
                self.waits.entry(lane).or_default().tasks.push(Reverse((place, task)));
            }
            Task::Host(step) if self.script.portion.duties[step as usize].0 == Duty::Own => delegate(task),
            Task::Host(step) if self.message(task, step) => self.finish(task),
            Task::Host(_) => {}
        }
    }

    /// Gives each idle waiter the event that comes first in its queue.
    fn watch_queues(&mut self) {
        for (&lane, waits) in self.waits.iter_mut().filter(|(_, waits)| !waits.busy) {
            let Some(Reverse((_, task))) = waits.tasks.pop() else { continue };
            let Task::Await(step) = self.sequence.tasks[task as usize] else { continue };
            let (event, helpers) =
                (self.execution.steps.events[step as usize].read().clone(), &mut self.member.helpers);
            let running = event.filter(|event| event.is_complete().is_ok_and(|complete| !complete));
            waits.busy = true;
            if !running.is_some_and(|event| helpers.watch(lane, event, task)) {
                _ = helpers.over.0.send(task);
            }
        }
    }

    /// Starts a step that talks to another rank, and says whether it is over already.
    fn message(&mut self, task: u32, step: u32) -> bool {
        let (trouble, block) = (self.execution.trouble, &self.execution.steps.block);
        let (duty, half) = self.script.portion.duties[step as usize];
        if let Some(Undone { cause, failed }) = self.undone.remove(&step) {
            trouble.adopt(Some(step), cause.into(), &failed);
            return true;
        }
        let sends = matches!(duty, Duty::Send(_));
        let left_out = trouble.is_alert() && trouble.leaves_out(step, block.needs.row(step), sends);
        if let Duty::Send(to) | Duty::Tell(to) = duty {
            let undone = trouble.so_far().err().filter(|_| left_out).map(|error| Undone {
                cause: Cause::new(&error, self.member.rank),
                failed: trouble.failed(),
            });
            self.member.channel.post(to.into(), Tag::Step, &Note(half, undone));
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
        while let Ok(task) = self.member.helpers.over.1.try_recv() {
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
        self.member.pass_cancellation(self.execution.trouble);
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
        while let Some(Note(half, undone)) = self.member.channel.take(Tag::Step) {
            let step = self.script.portion.listeners[&half];
            self.undone.extend(undone.map(|undone| (step, undone)));
            self.release(self.script.tasks[step as usize]);
            progress = true;
        }
        progress
    }
}

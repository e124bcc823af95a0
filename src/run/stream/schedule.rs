//! Holds tasks on the host until they can start.
//!
//! Invariant: a command starts once its predecessors on its own device are in that device's queues and
//! all others are over. Any other task starts once all are over. A task that is skipped keeps its
//! place in the order, so when one is over, so is everything that it waited for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::MutexGuard;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::damage::Damage;
use super::jobs::{JobQueue, ReadyTask, ThreadJob};
use super::lanes::QueueLanes;
use super::pace::Paces;
use super::record::TimelineRecorder;
use super::store::ObjectStore;
use super::task::{Keys, Label, Spot, StreamTask, TaskId, Touch, Work};
use super::throttle::Throttle;
use crate::opencl::Context;
use crate::plan::Machine;
use crate::run::handle::Ticket;
use crate::run::{Error, Result, Runtime};

pub(super) type Guard<'a> = MutexGuard<'a, Scheduler>;

/// All that a stream shares with its threads. No code of the user's runs while it is locked, except
/// the context's error handlers.
pub(super) struct Scheduler {
    /// Dropped before the store, since that waits for the transfers that point into it.
    pub lanes: QueueLanes,
    pub store: ObjectStore,
    pub keys: Keys,
    pub damage: Damage,
    pub paces: Paces,
    pub jobs: JobQueue,
    pub throttle: Throttle,
    pub recorder: Option<TimelineRecorder>,
    /// The number of the next task. The first is 1.
    pub next: u64,
    held: BTreeMap<u64, HeldTask>,
    /// Where the commands that were held have gone, until they are over.
    pub moved: FxHashMap<u64, Spot>,
    ready: VecDeque<u64>,
    cancelled_below: u64,
}

pub(super) struct Admission {
    pub id: TaskId,
    /// Whether it could go straight to a queue.
    pub queued: bool,
}

struct HeldTask {
    /// `None` once it has started.
    task: Option<Box<StreamTask>>,
    device: Option<usize>,
    run: Option<Arc<Ticket>>,
    needs: Vec<TaskId>,
    unmet: usize,
    followers: SmallVec<[u64; 2]>,
}

impl Scheduler {
    pub fn new(runtime: &Runtime, context: &Context, machine: &Machine) -> Self {
        let settings = runtime.settings();
        Self {
            lanes: QueueLanes::new(context, settings.options.queues.into(), settings.profile),
            store: ObjectStore::new(context.devices().len()),
            keys: Keys { devices: context.devices().len() },
            damage: Damage::default(),
            paces: Paces::default(),
            jobs: JobQueue::new(runtime.pool().threads()),
            throttle: Throttle::default(),
            recorder: settings.profile.then(|| TimelineRecorder::new(machine, 1)),
            next: 1,
            held: BTreeMap::new(),
            moved: FxHashMap::default(),
            ready: VecDeque::new(),
            cancelled_below: 0,
        }
    }

    /// Where a task is now, or `None` if it is known to be over.
    #[inline]
    pub fn locate(&self, id: TaskId) -> Option<TaskId> {
        match id {
            TaskId::Queued(spot) => (!self.lanes.is_over(spot)).then_some(id),
            TaskId::Held(number) => self.locate_held(number),
        }
    }

    #[inline(never)]
    fn locate_held(&self, number: u64) -> Option<TaskId> {
        let held = self.held.contains_key(&number).then_some(TaskId::Held(number));
        held.or_else(|| self.moved.get(&number).copied().map(TaskId::Queued))
    }

    /// How many tasks are not known to be over.
    #[inline]
    pub fn outstanding(&self) -> usize {
        self.held.len() + self.lanes.outstanding
    }

    /// The host's time, if tasks are being recorded.
    #[inline]
    pub fn now(&self) -> Option<u64> {
        self.recorder.as_ref().map(|recorder| recorder.clock.now())
    }

    /// Every command in a queue, and the held tasks from this number on.
    pub fn everything_from(&self, number: u64) -> Vec<TaskId> {
        let held = self.held.range(number..).map(|(&number, _)| TaskId::Held(number));
        self.lanes.tails().map(TaskId::Queued).chain(held).collect()
    }

    /// The numbers of the held tasks among these and among all that they wait for.
    pub fn held_ancestors(&self, ids: &[TaskId]) -> FxHashSet<u64> {
        let mut found = FxHashSet::default();
        let mut pending = ids.to_vec();
        while let Some(id) = pending.pop() {
            if let TaskId::Held(number) = id
                && let Some(held) = self.held.get(&number)
                && found.insert(number)
            {
                pending.extend(&held.needs);
            }
        }
        found
    }

    /// Whether a task will go to a queue that holds all that is not over, and so need wait for nothing.
    #[inline]
    pub fn follows_all(&self, task: &StreamTask) -> bool {
        let Work::Command(device, _, cost_hint) = &task.work else { return false };
        self.held.is_empty()
            && self.recorder.is_none()
            && self.lanes.only_first_is_busy(*device)
            && self.paces.is_quick(cost_hint)
    }

    /// Adds a task that follows `needs`. Call [`start_ready`](Self::start_ready) afterwards.
    pub fn submit(&mut self, task: StreamTask, needs: &[TaskId]) -> TaskId {
        let Admission { id, queued } = self.admit(&task, needs);
        if !queued {
            self.hold(Box::new(task), needs);
        }
        id
    }

    /// Numbers a task, and queues it if it can. If not, [`hold`](Self::hold) must be next.
    #[inline]
    pub fn admit(&mut self, task: &StreamTask, needs: &[TaskId]) -> Admission {
        let number = self.next;
        let device = task.work.device();
        self.next += 1;
        if let Some(recorder) = &mut self.recorder {
            recorder.add(number, task, needs, self.keys, &self.store);
        }
        let met = |&id: &TaskId| match self.locate(id) {
            Some(TaskId::Queued(spot)) => Some(self.lanes.device(spot)) == device,
            other => other.is_none(),
        };
        let queued = matches!(task.work, Work::Command(..)) && needs.iter().all(met);
        let spot = if queued { self.issue(number, task, needs) } else { None };
        // A command that is over at once keeps its number, which names no held task.
        let id = spot.map_or(TaskId::Held(number), TaskId::Queued);
        if let Some(recorder) = &mut self.recorder {
            recorder.identify(number, id);
        }
        Admission { id, queued }
    }

    pub fn hold(&mut self, task: Box<StreamTask>, needs: &[TaskId]) {
        let number = self.next - 1;
        let mut needs: Vec<_> = needs.iter().filter_map(|&id| self.locate(id)).collect();
        // Latest first, so that only the last command of each lane is kept.
        needs.sort_unstable_by(|a, b| b.cmp(a));
        needs.dedup_by(|a, b| match (a, b) {
            (TaskId::Queued(a), TaskId::Queued(b)) => a.lane == b.lane,
            (a, b) => a == b,
        });
        let run = if let Work::Run(_, ticket) = &task.work { Some(ticket.clone()) } else { None };
        let held = HeldTask {
            device: task.work.device(),
            task: Some(task),
            run,
            needs: needs.clone(),
            // One too many, so that it is not ready before it follows them all.
            unmet: needs.len() + 1,
            followers: SmallVec::new(),
        };
        self.held.insert(number, held);
        for id in needs {
            match id {
                TaskId::Held(earlier) => self.held_mut(earlier).followers.push(number),
                TaskId::Queued(spot) => self.follow(number, spot),
            }
        }
        self.meet(number);
    }

    fn held_mut(&mut self, number: u64) -> &mut HeldTask {
        self.held.get_mut(&number).expect("a task is held until it is queued or over")
    }

    /// Makes a held task follow a command that is in a queue.
    fn follow(&mut self, number: u64, spot: Spot) {
        if self.held[&number].device == Some(self.lanes.device(spot)) || self.event(spot).is_none() {
            return self.meet(number);
        }
        self.lanes.add_waiter(spot, number);
        self.watch(spot.lane);
    }

    /// One of a held task's needs is met.
    pub fn meet(&mut self, number: u64) {
        let held = self.held_mut(number);
        held.unmet -= 1;
        if held.unmet == 0 {
            self.ready.push_back(number);
        }
    }

    /// Puts the commands that are ready in their queues, and lists other tasks for the threads.
    #[inline]
    pub fn start_ready(&mut self) {
        while let Some(number) = self.ready.pop_front() {
            let held = self.held_mut(number);
            let task = held.task.take().expect("a task is ready once");
            let needs = std::mem::take(&mut held.needs);
            match task.work {
                Work::Command(..) => {
                    let spot = self.issue(number, &task, &needs);
                    self.let_go(number, spot);
                }
                Work::Join => self.let_go(number, None),
                _ => self.jobs.add(ThreadJob::Task(ReadyTask { number, task, needs })),
            }
        }
    }

    /// A held task is now at `spot`, or else is over.
    pub fn let_go(&mut self, number: u64, spot: Option<Spot>) {
        let held = self.held.remove(&number).expect("a task is let go once");
        let spot = spot.filter(|&spot| !self.lanes.is_over(spot));
        if let Some(spot) = spot {
            self.moved.insert(number, spot);
            self.lanes.add_alias(spot, number);
        }
        for follower in held.followers {
            match spot {
                Some(spot) => self.follow(follower, spot),
                None => self.meet(follower),
            }
        }
    }

    /// Why a task that is starting must not do its work. Transfers always go ahead, so that what
    /// did finish can be read.
    #[inline]
    pub fn verdict(&self, number: u64, label: &Label, touches: &[Touch]) -> Result<()> {
        let is_node = matches!(label, Label::Node(..));
        if is_node && self.is_cancelled(number) {
            return Err(Error::Cancelled);
        }
        if !is_node || self.damage.is_empty() {
            return Ok(());
        }
        touches
            .iter()
            .filter(|touch| touch.needs)
            .try_for_each(|touch| self.check(touch.what.key, &touch.what.range))
    }

    /// Refuses elements of a copy that are spoiled.
    pub fn check(&self, key: usize, range: &std::ops::Range<usize>) -> Result<()> {
        self.damage.spoiled.cause(key, range).map_or(Ok(()), |cause| {
            let buffer = self.store.facts[self.keys.buffer(key).index()].name.clone();
            Err(Error::spoiled(&buffer, cause))
        })
    }

    #[inline]
    pub fn is_cancelled(&self, number: u64) -> bool {
        number < self.cancelled_below
    }

    pub fn cancel(&mut self) {
        self.cancelled_below = self.next;
        self.held.values().filter_map(|held| held.run.as_ref()).for_each(|run| run.alert.cancel());
    }
}

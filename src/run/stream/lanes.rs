//! A stream's queues, and the choice of one for each command.
//!
//! A device's first lane takes the commands that are known to be quick, without events; whoever must
//! wait for one adds a marker, which only quick commands can delay. Every other command has an event and
//! goes to a side lane, where it overlaps others and is timed. So does a quick command while it is
//! behind a slow one, since it would hold up the first lane.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::sync::Arc;

use super::flush::Flusher;
use super::pace::{CostHint, Pace};
use super::task::{Spot, TaskId};
use crate::opencl::{self, Context, Event, Queue};
use crate::plan::hazard::Use;
use crate::run::clock::Submission;

/// Lanes beyond the limit, so that a transfer need not queue behind unrelated kernels: one for each
/// direction.
const SPARE_LANES: usize = 2;
/// One quick command in this many has an event, by which the stream learns what it can forget.
/// An event costs about as much as a launch, so this adds 0.1%.
const CHECKPOINT: u64 = 1024;

pub(super) struct QueueLanes {
    context: Context,
    /// For each device, how many lanes take kernels.
    limit: usize,
    profile: bool,
    pub all: Vec<QueueLane>,
    devices: Vec<DeviceLanes>,
    /// Commands that are not known to be over.
    pub outstanding: usize,
}

#[derive(Clone, Default)]
struct DeviceLanes {
    lanes: Vec<usize>,
    /// The numbers of the slow commands that are not known to be over.
    slow: BTreeSet<u64>,
}

pub(super) struct QueueLane {
    pub device: usize,
    /// Its place among the device's lanes.
    pub rank: usize,
    pub queue: Queue,
    /// The place of the last command, and of the last that is known to be over.
    pub last: u64,
    pub over: u64,
    pub marks: VecDeque<EventMark>,
    /// The held tasks that wait for each place.
    pub waiters: BinaryHeap<Reverse<TaskAt>>,
    /// The numbers of the commands here that were held, by place.
    pub aliases: VecDeque<TaskAt>,
    /// Whether a thread waits for its first mark, or is about to.
    pub watched: bool,
    pub flusher: Arc<Flusher>,
    /// How many foreign functions have its queue.
    pub lent: usize,
}

/// A place in a lane and the number of a task, ordered by place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TaskAt {
    pub at: u64,
    pub number: u64,
}

/// An event that completes with the command at some place.
pub(super) struct EventMark {
    pub at: u64,
    pub event: Arc<Event>,
    /// The number of the latest slow command that it is, or is behind; 0 for none.
    pub behind: u64,
    /// Its own number, if it is slow.
    pub slow: Option<u64>,
    /// What to learn from its times.
    pub cost_hint: Option<CostHint>,
    /// The part of a host copy that it writes.
    pub download: Option<Use>,
    pub record: Option<RecordedCommand>,
}

/// A task whose times the recorder wants.
#[derive(Clone, Copy)]
pub(super) struct RecordedCommand {
    pub number: u64,
    pub submission: Submission,
}

impl EventMark {
    pub fn new(at: u64, event: Event) -> Self {
        Self {
            at,
            event: Arc::new(event),
            behind: 0,
            slow: None,
            cost_hint: None,
            download: None,
            record: None,
        }
    }
}

impl QueueLane {
    /// The first mark that is not before a place.
    pub fn mark_from(&self, at: u64) -> Option<&EventMark> {
        self.marks.get(self.marks.partition_point(|mark| mark.at < at))
    }

    #[inline]
    pub fn is_at_checkpoint(&self) -> bool {
        (self.last + 1).is_multiple_of(CHECKPOINT)
    }

    fn load(&self) -> u64 {
        self.last - self.over + self.lent as u64
    }
}

impl QueueLanes {
    pub fn new(context: &Context, limit: usize, profile: bool) -> Self {
        let devices = vec![DeviceLanes::default(); context.devices().len()];
        Self { context: context.clone(), limit, profile, all: Vec::new(), devices, outstanding: 0 }
    }

    #[inline]
    pub fn is_over(&self, spot: Spot) -> bool {
        spot.at <= self.all[spot.lane].over
    }

    #[inline]
    pub fn device(&self, spot: Spot) -> usize {
        self.all[spot.lane].device
    }

    /// The last command of each lane that is busy.
    pub fn tails(&self) -> impl Iterator<Item = Spot> {
        self.all
            .iter()
            .enumerate()
            .map(|(lane, each)| Spot { lane, at: each.last })
            .filter(|&spot| !self.is_over(spot))
    }

    pub fn add_waiter(&mut self, spot: Spot, number: u64) {
        self.all[spot.lane].waiters.push(Reverse(TaskAt { at: spot.at, number }));
    }

    pub fn add_alias(&mut self, spot: Spot, number: u64) {
        self.all[spot.lane].aliases.push_back(TaskAt { at: spot.at, number });
    }

    /// The latest slow command that any of these is or is behind, or 0 if all of those are over.
    #[inline]
    pub fn behind(&self, device: usize, spots: &[Spot]) -> u64 {
        let Some(&oldest) = self.devices[device].slow.first() else { return 0 };
        let marks = spots.iter().filter_map(|spot| self.all[spot.lane].mark_from(spot.at));
        marks.map(|mark| mark.behind).filter(|&behind| behind >= oldest).max().unwrap_or(0)
    }

    #[inline]
    pub fn only_first_is_busy(&self, device: usize) -> bool {
        let first = self.devices[device].lanes.first().map(|&lane| &self.all[lane]);
        first.is_some_and(|lane| lane.last - lane.over == self.outstanding as u64)
    }

    /// The device's first lane, if a quick command with these needs can go there with no event at all.
    #[inline]
    pub fn eventless_lane(&self, device: usize, needs: &[TaskId]) -> Option<usize> {
        let first = *self.devices[device].lanes.first()?;
        let implied =
            |id: &TaskId| matches!(*id, TaskId::Queued(spot) if spot.lane == first || self.is_over(spot));
        (needs.iter().all(implied) && !self.all[first].is_at_checkpoint()).then_some(first)
    }

    /// The lane for a command that follows `spots`. It fails only if the device has no lane at all.
    #[inline]
    pub fn choose(
        &mut self,
        device: usize,
        spots: &[Spot],
        pace: Pace,
        transfer: bool,
    ) -> opencl::Result<usize> {
        let first = self.devices[device].lanes.first().copied().map_or_else(|| self.open(device), Ok)?;
        if pace == Pace::Quick && self.behind(device, spots) == 0 {
            return Ok(first);
        }
        let limit = self.limit + if transfer { SPARE_LANES } else { 0 };
        let lanes = &self.devices[device].lanes;
        let side = || lanes.iter().copied().take(limit).skip(1);
        let continues = |&lane: &usize| spots.contains(&Spot { lane, at: self.all[lane].last });
        let natural = side().find(|lane| continues(lane) && self.all[*lane].lent == 0);
        if let Some(lane) = natural.or_else(|| side().find(|&lane| self.all[lane].load() == 0)) {
            return Ok(lane);
        }
        let related = side().find(|&lane| spots.iter().any(|spot| spot.lane == lane));
        let shared = related.or_else(|| side().min_by_key(|&lane| self.all[lane].load())).unwrap_or(first);
        Ok(if lanes.len() < limit { self.open(device).unwrap_or(shared) } else { shared })
    }

    #[cold]
    fn open(&mut self, device: usize) -> opencl::Result<usize> {
        let rank = self.devices[device].lanes.len();
        let queue = self.context.queue(device, self.profile || rank > 0)?;
        self.all.push(QueueLane {
            device,
            rank,
            flusher: Arc::new(Flusher::new(queue.clone())),
            queue,
            last: 0,
            over: 0,
            marks: VecDeque::new(),
            waiters: BinaryHeap::new(),
            aliases: VecDeque::new(),
            watched: false,
            lent: 0,
        });
        self.devices[device].lanes.push(self.all.len() - 1);
        Ok(self.all.len() - 1)
    }

    /// Counts a command that was just enqueued.
    #[inline]
    pub fn push(&mut self, lane: usize) -> Spot {
        self.outstanding += 1;
        self.all[lane].last += 1;
        Spot { lane, at: self.all[lane].last }
    }

    pub fn add_mark(&mut self, lane: usize, mut mark: EventMark) {
        let lane = &mut self.all[lane];
        let before = lane.marks.back().map_or(0, |mark| mark.behind);
        mark.behind = mark.behind.max(before).max(mark.slow.unwrap_or(0));
        self.devices[lane.device].slow.extend(mark.slow);
        lane.marks.push_back(mark);
    }

    /// Takes a lane's first mark, unless it is after `at`.
    pub fn pop_mark(&mut self, lane: usize, at: u64) -> Option<EventMark> {
        let lane = &mut self.all[lane];
        let mark = lane.marks.front().is_some_and(|mark| mark.at <= at).then(|| lane.marks.pop_front())??;
        if let Some(number) = mark.slow {
            self.devices[lane.device].slow.remove(&number);
        }
        Some(mark)
    }
}

impl Drop for QueueLanes {
    fn drop(&mut self) {
        self.tails().for_each(|spot| _ = self.all[spot.lane].queue.finish());
    }
}

//! Orders one block's commands after those of earlier blocks, without waiting on the host if it can.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::resources::{Resources, bits};
use crate::graph::BufferIndex;
use crate::opencl::{self, Event, Queue};
use crate::plan::Plan;
use crate::plan::block::{Action, Block};

/// A loop waits for its devices about this often, so that it can be cancelled promptly.
const PACE: Duration = Duration::from_millis(20);
/// And after this many commands, which take memory in the driver.
const MOST_COMMANDS: usize = 1 << 14;
/// The fewest rounds between two waits: one runs while the next is enqueued.
const LEAST_WINDOW: u64 = 2;
/// The rounds between waits grow by at most this factor, since a few quick ones prove little.
const MOST_GROWTH: u64 = 16;

/// A storage on one device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct DeviceCopy {
    pub device: usize,
    pub storage: BufferIndex,
}

/// The devices and storages of a block's large transfers, which have a queue for each direction.
#[derive(Default)]
pub(super) struct LargeTransfers {
    uploads: Vec<DeviceCopy>,
    downloads: Vec<DeviceCopy>,
}

impl LargeTransfers {
    pub fn of(plan: &Plan, block: &Block) -> Self {
        let mut large = Self::default();
        for (slot, step) in block.sequence.iter().flat_map(|sequence| &sequence.slots).zip(&block.steps) {
            if let (Action::Transfer(index), Some(device)) = (step.action, step.site.device())
                && slot.queue >= plan.options.queues
            {
                let list =
                    if slot.queue == plan.options.queues { &mut large.uploads } else { &mut large.downloads };
                list.push(DeviceCopy { device, storage: block.transfers[index as usize].storage });
            }
        }
        large
    }
}

/// The commands that may still be running.
pub(super) struct InFlight {
    /// For each device, the queues that hold them.
    queues: Vec<u64>,
    /// For each device, the queues whose commands nothing later has to follow.
    trailing: Vec<u64>,
    /// The bit of the queue for large uploads. The next is for downloads, and those below for kernels.
    uploads: u64,
    /// The large downloads that no queue for kernels follows yet.
    downloads: FxHashSet<DeviceCopy>,
    /// The storages whose memory, on the host and on this device, no command so far uses.
    pub renewed: Vec<DeviceCopy>,
    /// The storages whose host copies they may use, and their tokens.
    in_use: FxHashSet<BufferIndex>,
    /// Whether some are of an earlier run, which the user's code in this one must follow.
    spans_runs: bool,
    commands: usize,
    /// Rounds since loops last waited, how many they may run ahead, and when that was.
    rounds: u64,
    window: u64,
    since: Option<Instant>,
}

impl InFlight {
    pub fn new(plan: &Plan) -> Self {
        let idle = vec![0; plan.machine.devices.len()];
        Self {
            queues: idle.clone(),
            trailing: idle,
            uploads: 1 << plan.options.queues,
            downloads: FxHashSet::default(),
            renewed: Vec::new(),
            in_use: FxHashSet::default(),
            spans_runs: false,
            commands: 0,
            rounds: 0,
            window: LEAST_WINDOW,
            since: None,
        }
    }

    /// Whether no command has been enqueued since the last [`drain`](Self::drain).
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.commands == 0
    }

    #[inline]
    pub fn begin_run(&mut self) {
        self.spans_runs = !self.is_empty();
    }

    /// Whether the host has to wait before it uses these storages and tokens.
    #[inline]
    pub fn may_use_any(&self, mut wanted: impl Iterator<Item = BufferIndex>) -> bool {
        self.spans_runs || !self.in_use.is_empty() && wanted.any(|each| self.in_use.contains(&each))
    }

    /// Notes what a block leaves `in_use`, and whether the host `waits` for any of its commands.
    #[inline]
    pub fn add(&mut self, in_use: &[BufferIndex], waits: bool) {
        self.in_use.extend(in_use);
        // That keeps the host from getting ahead of one device, and a pause would only leave it idle.
        if waits && self.queues.iter().filter(|&&busy| busy != 0).count() == 1 {
            self.rounds = 0;
            self.since = None;
        }
    }

    /// Lets later blocks overtake the large downloads of each device where all their storages are renewed.
    pub fn let_downloads_trail(&mut self) {
        for (device, busy) in self.queues.iter_mut().enumerate() {
            if self.downloads.iter().all(|each| each.device != device || self.renewed.contains(each)) {
                self.trailing[device] |= *busy & (self.uploads << 1);
                *busy &= !(self.uploads << 1);
                self.downloads.retain(|each| each.device != device);
            }
        }
    }

    /// Makes all that is put in the queues `wanted` wait for all that is in flight on their device.
    /// Large uploads go ahead if all their storages are renewed.
    pub fn fence(
        &mut self,
        resources: &Resources,
        wanted: &[u64],
        large: &LargeTransfers,
        commands: usize,
    ) -> opencl::Result<()> {
        self.commands += commands;
        for (device, &all) in wanted.iter().enumerate().filter(|(_, wanted)| **wanted != 0) {
            let ahead = large.uploads.iter().all(|each| each.device != device || self.renewed.contains(each));
            let busy = self.queues[device];
            let wanted = if ahead { all & !self.uploads } else { all };
            self.queues[device] |= all;
            if busy == 0 || wanted == 0 || (busy | wanted).is_power_of_two() {
                continue;
            }
            let lead = wanted.trailing_zeros() as usize;
            let mut ends = SmallVec::<[_; 16]>::new();
            for queue in bits(busy & !(1 << lead)) {
                ends.extend(resources.queue(device, queue).marker(&[], true)?);
            }
            let others = wanted & !(1 << lead);
            let ends: SmallVec<[_; 16]> = ends.iter().collect();
            let start = resources.queue(device, lead).barrier(&ends, others != 0)?;
            for (queue, start) in bits(others).zip(start.iter().cycle()) {
                resources.queue(device, queue).barrier(&[start], false)?;
            }
            // Only a queue for kernels can stand for the others, since it never trails.
            if 1 << lead < self.uploads {
                self.queues[device] = all;
                self.downloads.retain(|each| each.device != device);
            }
        }
        self.downloads.extend(&large.downloads);
        self.renewed.clear();
        Ok(())
    }

    fn busy<'a>(&self, resources: &'a Resources) -> impl Iterator<Item = &'a Queue> {
        let masks = self.queues.iter().zip(&self.trailing).map(|(busy, trailing)| busy | trailing);
        masks
            .enumerate()
            .flat_map(move |(device, mask)| bits(mask).map(move |queue| resources.queue(device, queue)))
    }

    pub fn flush(&self, resources: &Resources) -> opencl::Result<()> {
        self.busy(resources).try_for_each(Queue::flush)
    }

    /// Submits everything, and returns events that end when it has.
    pub fn ends(&self, resources: &Resources) -> opencl::Result<Vec<Event>> {
        let mut ends = Vec::new();
        for queue in self.busy(resources) {
            ends.extend(queue.marker(&[], true)?);
            queue.flush()?;
        }
        Ok(ends)
    }

    /// Waits for everything. It is over even if this fails.
    pub fn drain(&mut self, resources: &Resources) -> opencl::Result<()> {
        let mut result = Ok(());
        if self.commands > 0 {
            for queue in self.busy(resources).skip(1) {
                result = result.and(queue.flush());
            }
            for queue in self.busy(resources) {
                result = result.and(queue.finish());
            }
            self.queues.fill(0);
            self.trailing.fill(0);
            self.downloads.clear();
            self.in_use.clear();
            self.spans_runs = false;
            self.commands = 0;
            self.rounds = 0;
            self.since = None;
        }
        result
    }

    /// Counts a round of a loop, and waits if the host is far enough ahead of the devices.
    #[inline]
    pub fn pace(&mut self, resources: &Resources) -> opencl::Result<()> {
        if self.commands == 0 {
            return Ok(());
        }
        self.rounds += 1;
        let since = *self.since.get_or_insert_with(Instant::now);
        if self.rounds < self.window && self.commands < MOST_COMMANDS {
            return Ok(());
        }
        let rounds = self.rounds;
        let result = self.drain(resources);
        let fit = rounds as f64 * PACE.div_duration_f64(since.elapsed().max(Duration::from_micros(1)));
        self.window = (fit as u64).clamp(LEAST_WINDOW, MOST_GROWTH * rounds);
        result
    }
}

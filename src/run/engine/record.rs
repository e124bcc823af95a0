//! Times the steps of blocks, for profiles and for learning.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::opencl::Event;
use crate::plan::block::{Block, Timing};
use crate::plan::timeline::profile::Execution;
use crate::run::clock::{ClockOffsets, DeviceTimes, HostClock};
use crate::run::pool::thread_index;
use crate::types::Site;

/// Recording stops at this many steps, until the profile is taken. They take about 100 MB.
const MOST_TIMINGS: usize = 4_000_000;

struct PendingTiming {
    /// A command's `start` is for now the host's time just before it was enqueued.
    timing: Timing,
    /// That of a command.
    event: Option<Event>,
}

/// A timing that is still on the clock of its site.
struct LocalTiming {
    timing: Timing,
    site: Site,
}

impl PendingTiming {
    /// `None` if the driver has no times for its command.
    fn read(self, offsets: &mut ClockOffsets) -> Option<LocalTiming> {
        let Self { timing, event } = self;
        let Some(event) = event else { return Some(LocalTiming { timing, site: Site::HOST }) };
        let site = Site::Device(event.device() as u16);
        let times = DeviceTimes::new(event.times().ok()?);
        offsets.observe(site, timing.start, times);
        Some(LocalTiming { timing: Timing { start: times.start, end: times.end, ..timing }, site })
    }
}

impl LocalTiming {
    fn on_host(self, offsets: &ClockOffsets) -> Timing {
        let Self { timing, site } = self;
        Timing {
            start: offsets.on_host(site, timing.start),
            end: offsets.on_host(site, timing.end),
            ..timing
        }
    }
}

/// The times of one execution of a block.
pub(super) struct Recording {
    clock: HostClock,
    timings: Mutex<Vec<PendingTiming>>,
}

impl Recording {
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    /// Records a step on the host that has just ended.
    pub fn host(&self, step: u32, start: u64) {
        let timing = Timing { step, lane: thread_index() as u32, start, end: self.now() };
        self.timings.lock().push(PendingTiming { timing, event: None });
    }

    /// Records a command that was enqueued just after `start`, unless it has no event.
    pub fn device(&self, step: u32, queue: u8, start: u64, event: Option<Event>) {
        if event.is_some() {
            let timing = Timing { step, lane: queue.into(), start, end: start };
            self.timings.lock().push(PendingTiming { timing, event });
        }
    }

    /// Changes the steps' numbers, and drops those that get none.
    pub fn renumber(&mut self, number: impl Fn(u32) -> Option<u32>) {
        self.timings.get_mut().retain_mut(|pending| {
            let Some(step) = number(pending.timing.step) else { return false };
            pending.timing.step = step;
            true
        });
    }
}

/// An execution whose commands may still be running.
struct PendingExecution {
    run: u64,
    block: Arc<Block>,
    timings: Vec<PendingTiming>,
}

pub(super) struct Recorder {
    clock: HostClock,
    pending: Vec<PendingExecution>,
    finished: Vec<Execution>,
    timings: usize,
}

impl Recorder {
    pub fn new() -> Self {
        Self { clock: HostClock::start(), pending: Vec::new(), finished: Vec::new(), timings: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.timings >= MOST_TIMINGS
    }

    pub fn start(&self) -> Option<Recording> {
        (!self.is_full()).then(|| Recording { clock: self.clock, timings: Mutex::default() })
    }

    pub fn add(&mut self, run: u64, block: &Arc<Block>, recording: Recording) {
        let timings = recording.timings.into_inner();
        // An empty execution takes memory too.
        self.timings += timings.len() + 1;
        self.pending.push(PendingExecution { run, block: block.clone(), timings });
    }

    /// Reads the events, which must all be complete.
    pub fn resolve(&mut self) {
        // Clocks drift, so each batch finds its own offsets. All is read before any is shifted.
        let mut offsets = ClockOffsets::default();
        let mut read = Vec::new();
        for execution in &mut self.pending {
            let timings = std::mem::take(&mut execution.timings).into_iter();
            read.push(timings.filter_map(|timing| timing.read(&mut offsets)).collect::<Vec<_>>());
        }
        for (PendingExecution { run, block, .. }, local) in self.pending.drain(..).zip(read) {
            let mut timings: Vec<_> = local.into_iter().map(|timing| timing.on_host(&offsets)).collect();
            timings.sort_unstable_by_key(|timing| timing.step);
            self.finished.push(Execution { run, block, timings });
        }
    }

    pub fn holds_any(&self) -> bool {
        self.timings > 0
    }

    /// The executions of the latest run, which has this number.
    pub fn of_run(&self, run: u64) -> impl Iterator<Item = &Execution> {
        self.finished.iter().rev().take_while(move |execution| execution.run == run)
    }

    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    /// How many executions are resolved.
    pub fn executions(&self) -> usize {
        self.finished.len()
    }

    /// Adds another rank's timings to each execution from the `first` on.
    pub fn merge(&mut self, first: usize, timings: Vec<Vec<Timing>>) {
        for (execution, timings) in self.finished[first..].iter_mut().zip(timings) {
            self.timings += timings.len();
            execution.timings.extend(timings);
            execution.timings.sort_by_key(|timing| timing.step);
        }
    }

    pub fn take(&mut self) -> Vec<Execution> {
        self.timings = 0;
        std::mem::take(&mut self.finished)
    }
}

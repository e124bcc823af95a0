//! Times the steps of blocks, for profiles and for learning.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::opencl::Event;
use crate::plan::block::{Block, Timing};
use crate::plan::timeline::profile::Execution;
use crate::run::clock::{CommonClock, DeviceTimes, HostClock, Interval, Measurement, Submission};
use crate::run::pool::thread_index;

/// Recording stops at this many steps, until the profile is taken. They take about 100 MB.
const MOST_TIMINGS: usize = 4_000_000;

struct RecordedStep {
    step: u32,
    lane: u32,
    progress: Progress,
}

enum Progress {
    Enqueued(Submission, Event),
    Measured(Measurement),
}

impl RecordedStep {
    /// Asks the driver for the times of a command that is over.
    fn read_event(&mut self) {
        if let Progress::Enqueued(submission, event) = &self.progress
            && let Ok(times) = event.times()
        {
            self.progress = Progress::Measured(Measurement::Device(*submission, DeviceTimes::new(times)));
        }
    }

    /// `None` if the driver has given no times for its command.
    fn measurement(&self) -> Option<Measurement> {
        match self.progress {
            Progress::Enqueued(..) => None,
            Progress::Measured(measurement) => Some(measurement),
        }
    }

    fn timing(&self, clock: &CommonClock) -> Option<Timing> {
        let Interval { start, end } = clock.interval(self.measurement()?);
        Some(Timing { step: self.step, lane: self.lane, start, end })
    }
}

/// The times of one execution of a block.
/// A step that outlasts the block holds a clone.
#[derive(Clone)]
pub(super) struct Recording {
    clock: HostClock,
    steps: Arc<Mutex<Vec<RecordedStep>>>,
}

impl Recording {
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    /// Records a step on the host that has just ended.
    pub fn host(&self, step: u32, start: u64) {
        let progress = Progress::Measured(self.clock.since(start));
        self.steps.lock().push(RecordedStep { step, lane: thread_index() as u32, progress });
    }

    /// Does a step on the host, and records it if there is a recording.
    #[inline]
    pub fn time<T>(recording: Option<&Self>, step: u32, action: impl FnOnce() -> T) -> T {
        let start = recording.map(Self::now);
        let result = action();
        if let Some((recording, start)) = recording.zip(start) {
            recording.host(step, start);
        }
        result
    }

    /// Records a command that was enqueued just after `start`, unless it has no event.
    pub fn device(&self, step: u32, queue: u8, start: u64, is_foreign: bool, event: Option<Event>) {
        let Some(event) = event else { return };
        let submission = Submission { device: event.device(), at: start, is_foreign };
        let progress = Progress::Enqueued(submission, event);
        self.steps.lock().push(RecordedStep { step, lane: queue.into(), progress });
    }

    /// Changes the steps' numbers, and drops those that get none.
    pub fn renumber(&mut self, number: impl Fn(u32) -> Option<u32>) {
        self.steps.lock().retain_mut(|recorded| {
            let Some(step) = number(recorded.step) else { return false };
            recorded.step = step;
            true
        });
    }
}

/// An execution whose commands may still be running.
struct PendingExecution {
    run: u64,
    block: Arc<Block>,
    recording: Recording,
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
        (!self.is_full()).then(|| Recording { clock: self.clock, steps: Arc::default() })
    }

    pub fn add(&mut self, run: u64, block: &Arc<Block>, recording: Recording) {
        // An empty execution takes memory too.
        self.timings += recording.steps.lock().len() + 1;
        self.pending.push(PendingExecution { run, block: block.clone(), recording });
    }

    /// Reads the events, which must all be complete, up to the first execution that a step has outlasted.
    pub fn resolve(&mut self) {
        let over = self.pending.iter().take_while(|it| Arc::strong_count(&it.recording.steps) == 1).count();
        let take_steps =
            |execution: &PendingExecution| std::mem::take(&mut *execution.recording.steps.lock());
        let mut all_steps: Vec<_> = self.pending[..over].iter().map(take_steps).collect();
        all_steps.iter_mut().flatten().for_each(RecordedStep::read_event);
        let clock = CommonClock::fit(all_steps.iter().flatten().filter_map(RecordedStep::measurement));
        for (PendingExecution { run, block, .. }, steps) in self.pending.drain(..over).zip(all_steps) {
            let mut timings: Vec<_> = steps.iter().filter_map(|step| step.timing(&clock)).collect();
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

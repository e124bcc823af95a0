//! Times steps, and puts every device's times on the host's clock.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::opencl::Event;
use crate::plan::block::Block;
use crate::plan::timeline::profile::{Execution, Timing};
use crate::run::pool::worker_index;

/// Recording stops at this many steps, until the profile is taken.
const MOST_TIMINGS: usize = 4_000_000;

/// The times of one execution of a block.
pub(super) struct Recording {
    origin: Instant,
    /// A command's `start` is at first the host's time just before it was enqueued.
    timings: Mutex<Vec<(Timing, Option<Event>)>>,
}

impl Recording {
    pub fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    pub fn host(&self, step: u32, start: u64) {
        let timing = Timing { step, lane: worker_index() as u32, start, end: self.now() };
        self.timings.lock().push((timing, None));
    }

    /// Changes the steps' numbers, and drops those that get none.
    pub fn renumber(&mut self, number: impl Fn(u32) -> Option<u32>) {
        self.timings
            .get_mut()
            .retain_mut(|(timing, _)| number(timing.step).map(|step| timing.step = step).is_some());
    }

    pub fn device(&self, step: u32, queue: u8, start: u64, event: Option<Event>) {
        if event.is_some() {
            self.timings.lock().push((Timing { step, lane: queue.into(), start, end: start }, event));
        }
    }
}

pub(super) struct Recorder {
    origin: Instant,
    /// Those whose commands may still be running.
    pending: Vec<(u64, Arc<Block>, Recording)>,
    finished: Vec<Execution>,
    timings: usize,
}

impl Recorder {
    pub fn new() -> Self {
        Self { origin: Instant::now(), pending: Vec::new(), finished: Vec::new(), timings: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.timings >= MOST_TIMINGS
    }

    pub fn start(&self) -> Option<Recording> {
        (!self.is_full()).then(|| Recording { origin: self.origin, timings: Mutex::default() })
    }

    pub fn add(&mut self, run: u64, block: &Arc<Block>, mut recording: Recording) {
        self.timings += recording.timings.get_mut().len() + 1;
        self.pending.push((run, block.clone(), recording));
    }

    /// Reads the events, which must all be complete.
    pub fn resolve(&mut self) {
        // A command is queued after the host's time before it, so each gives a lower bound on its
        // device's offset from the host's clock. The greatest is the closest.
        let (mut offsets, mut read) = (FxHashMap::<usize, i64>::default(), Vec::new());
        for (run, block, recording) in self.pending.drain(..) {
            let mut timings = Vec::new();
            for (timing, event) in recording.timings.into_inner() {
                match event.map(|event| (event.device(), event.times())) {
                    None => timings.push((timing, None)),
                    Some((device, Ok([queued, _, start, end]))) => {
                        let bound = timing.start as i64 - queued as i64;
                        offsets
                            .entry(device)
                            .and_modify(|offset| *offset = bound.max(*offset))
                            .or_insert(bound);
                        timings.push((
                            Timing { start: start.max(queued), end: end.max(start).max(queued), ..timing },
                            Some(device),
                        ));
                    }
                    Some((_, Err(_))) => {}
                }
            }
            read.push((run, block, timings));
        }
        for (run, block, timings) in read {
            let shift = |(timing, device): (Timing, Option<usize>)| {
                let at = |time: u64| time.saturating_add_signed(device.map_or(0, |device| offsets[&device]));
                Timing { start: at(timing.start), end: at(timing.end), ..timing }
            };
            let mut timings: Vec<_> = timings.into_iter().map(shift).collect();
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
        self.origin.elapsed().as_nanos() as u64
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

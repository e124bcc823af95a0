//! Fills in a [`Timeline`] as a stream's tasks are enqueued and run.

use rustc_hash::FxHashMap;

use super::store::ObjectStore;
use super::task::{Keys, Label, StreamTask, TaskId, on_device};
use crate::graph::{BufferIndex, Mode, NodeKind};
use crate::plan::timeline::{Activity, Event, Form, TimelineStep, Touch};
use crate::plan::{Machine, Timeline};
use crate::run::clock::{CommonClock, HostClock, Interval, Measurement};
use crate::types::Site;

/// Recording stops at this many tasks, until the timeline is taken. They take some hundred megabytes.
const MOST_TASKS: usize = 1_000_000;

/// Each task has one step and one event, whose index is its number less `first`.
pub(super) struct TimelineRecorder {
    pub clock: HostClock,
    first: u64,
    timeline: Timeline,
    /// `None` for a task that has not run, or did no work.
    measurements: Vec<Option<Measurement>>,
    events: FxHashMap<TaskId, u32>,
    buffers: FxHashMap<BufferIndex, u32>,
}

impl TimelineRecorder {
    pub fn new(machine: &Machine, first: u64) -> Self {
        Self {
            clock: HostClock::start(),
            first,
            // Tasks are numbered from 1.
            timeline: Timeline { is_cold: first == 1, ..Timeline::new(machine) },
            measurements: Vec::new(),
            events: FxHashMap::default(),
            buffers: FxHashMap::default(),
        }
    }

    /// Whether a task is among those that are recorded.
    pub fn has(&self, number: u64) -> bool {
        self.index(number).is_some()
    }

    fn index(&self, number: u64) -> Option<usize> {
        number
            .checked_sub(self.first)
            .map(|index| index as usize)
            .filter(|&index| index < self.measurements.len())
    }

    pub fn add(&mut self, number: u64, task: &StreamTask, needs: &[TaskId], keys: Keys, store: &ObjectStore) {
        if number - self.first >= MOST_TASKS as u64 {
            return;
        }
        let mut touches = task.touches.iter().map(|touch| {
            let id = keys.buffer(touch.what.key);
            let facts = &store.facts[id.index()];
            let range = &touch.what.range;
            let mode = match (touch.writes(), touch.needs) {
                (false, _) => Mode::Read,
                (true, true) => Mode::ReadWrite,
                (true, false) => Mode::Overwrite,
            };
            let bytes = range.start * facts.element_size..range.end.min(facts.len) * facts.element_size;
            Touch {
                buffer: *self.buffers.entry(id).or_insert_with(|| self.timeline.add_buffer(&*facts.name)),
                mode,
                bytes,
            }
        });
        let site = task.work.device().map_or(Site::HOST, on_device);
        let step = match &task.label {
            Label::Node(kind, name) => TimelineStep {
                touches: touches.collect(),
                ..TimelineStep::new(&**name, Activity::Node(*kind), site)
            },
            Label::Transfer { buffer, from: Some(from), to, relay } => {
                let moved = touches.next().expect("a transfer touches its buffer");
                TimelineStep::transfer((moved.buffer, buffer), moved.bytes, *from, *to, *relay)
            }
            Label::Transfer { buffer, .. } => {
                let step = TimelineStep::new(format!("clear {buffer}"), Activity::Node(NodeKind::Fill), site);
                TimelineStep { touches: touches.collect(), form: Form::Added, ..step }
            }
            Label::Callback => TimelineStep::new("callback", Activity::Node(NodeKind::Host), site),
            Label::Internal => TimelineStep::new("", Activity::Wait, site),
        };
        let mut needs: Vec<_> = needs.iter().filter_map(|id| self.events.get(id).copied()).collect();
        needs.sort_unstable();
        needs.dedup();
        let step = self.timeline.add_step(step);
        self.timeline.add_event(Event { step, ..Event::default() }, needs);
        self.measurements.push(None);
    }

    pub fn identify(&mut self, number: u64, id: TaskId) {
        self.events.extend(self.index(number).map(|index| (id, index as u32)));
    }

    /// Whether a later task could still be drawn as following this one.
    pub fn wants(&self, id: &TaskId) -> bool {
        self.measurements.len() < MOST_TASKS && self.events.contains_key(id)
    }

    pub fn forget(&mut self, buffer: BufferIndex) {
        self.buffers.remove(&buffer);
    }

    /// Notes how long a task ran, and in which of its device's lanes or on which thread.
    pub fn measure(&mut self, number: u64, lane: usize, measurement: Measurement) {
        if let Some(index) = self.index(number) {
            self.timeline.events[index].lane = lane as u32;
            self.measurements[index] = Some(measurement);
        }
    }

    /// The timeline so far, and a fresh start at task `next`. Every task must be over.
    pub fn take(&mut self, next: u64, allocated: &[u64]) -> Timeline {
        let fresh = Self::new(&self.timeline.machine, next);
        let Self { mut timeline, measurements, .. } = std::mem::replace(self, fresh);
        let clock = CommonClock::fit(measurements.iter().flatten().copied());
        for (index, measurement) in measurements.into_iter().enumerate() {
            match measurement.map(|measurement| clock.interval(measurement)) {
                Some(Interval { start, end }) => {
                    timeline.events[index].start = start;
                    timeline.events[index].end = end;
                }
                None => timeline.steps[index].activity = Activity::Wait,
            }
        }
        timeline.allocated = allocated.to_vec();
        timeline.settle();
        timeline
    }
}

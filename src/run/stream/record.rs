//! Fills in a [`Timeline`] as a stream's tasks are enqueued and run.

use rustc_hash::FxHashMap;

use super::store::ObjectStore;
use super::task::{Keys, Label, StreamTask, TaskId, on_device};
use crate::graph::{BufferIndex, Mode, NodeKind};
use crate::plan::timeline::{Activity, Event, Form, TimelineStep, Touch};
use crate::plan::{Machine, Timeline};
use crate::run::clock::{ClockOffsets, DeviceTimes, HostClock};
use crate::types::Site;

/// Recording stops at this many tasks, until the timeline is taken. They take some hundred megabytes.
const MOST_TASKS: usize = 1_000_000;

/// Each task has one step and one event, whose index is its number less `first`.
pub(super) struct TimelineRecorder {
    pub clock: HostClock,
    first: u64,
    timeline: Timeline,
    time_bases: Vec<TimeBase>,
    events: FxHashMap<TaskId, u32>,
    buffers: FxHashMap<BufferIndex, u32>,
    offsets: ClockOffsets,
}

/// Which clock an event's times are on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TimeBase {
    Untimed,
    /// It starts when it was enqueued, and its end will come from its device.
    Foreign,
    Host,
    Device,
    /// It starts on the host's clock and ends on its device's.
    Both,
}

impl TimelineRecorder {
    pub fn new(machine: &Machine, first: u64) -> Self {
        Self {
            clock: HostClock::start(),
            first,
            timeline: Timeline::new(machine),
            time_bases: Vec::new(),
            events: FxHashMap::default(),
            buffers: FxHashMap::default(),
            offsets: ClockOffsets::default(),
        }
    }

    fn index(&self, number: u64) -> Option<usize> {
        number
            .checked_sub(self.first)
            .map(|index| index as usize)
            .filter(|&index| index < self.time_bases.len())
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
        self.time_bases.push(TimeBase::Untimed);
    }

    pub fn identify(&mut self, number: u64, id: TaskId) {
        self.events.extend(self.index(number).map(|index| (id, index as u32)));
    }

    /// Whether a later task could still be drawn as following this one.
    pub fn wants(&self, id: &TaskId) -> bool {
        self.time_bases.len() < MOST_TASKS && self.events.contains_key(id)
    }

    pub fn forget(&mut self, buffer: BufferIndex) {
        self.buffers.remove(&buffer);
    }

    /// Notes a task's lane and the host's time just before it started. Returns whether it is recorded.
    pub fn begin(&mut self, number: u64, lane: usize, start: u64) -> bool {
        let Some(index) = self.index(number) else { return false };
        let event = &mut self.timeline.events[index];
        event.lane = lane as u32;
        event.start = start;
        true
    }

    pub fn on_host(&mut self, number: u64, thread: usize, start: u64) {
        let Some(index) = self.index(number) else { return };
        self.begin(number, thread, start);
        self.timeline.events[index].end = self.clock.now();
        self.time_bases[index] = TimeBase::Host;
    }

    /// Says that a task's times will be those of a barrier after it.
    pub fn time_from_enqueue(&mut self, number: u64) {
        if let Some(index) = self.index(number) {
            self.time_bases[index] = TimeBase::Foreign;
        }
    }

    pub fn end_on_device(&mut self, number: u64, times: DeviceTimes) {
        let Some(index) = self.index(number) else { return };
        let event = &mut self.timeline.events[index];
        self.offsets.observe(self.timeline.steps[index].site, event.start, times);
        event.end = times.end;
        if self.time_bases[index] == TimeBase::Foreign {
            self.time_bases[index] = TimeBase::Both;
        } else {
            event.start = times.start;
            self.time_bases[index] = TimeBase::Device;
        }
    }

    /// The timeline so far, and a fresh start at task `next`. Every task must be over.
    pub fn take(&mut self, next: u64, allocated: &[u64]) -> Timeline {
        let Self { mut timeline, time_bases, offsets, .. } =
            std::mem::replace(self, Self::new(&self.timeline.machine, next));
        for ((event, step), time_base) in timeline.events.iter_mut().zip(&mut timeline.steps).zip(time_bases)
        {
            let shifted = |time: u64| offsets.on_host(step.site, time);
            match time_base {
                TimeBase::Untimed | TimeBase::Foreign => step.activity = Activity::Wait,
                TimeBase::Host => {}
                TimeBase::Device => (event.start, event.end) = (shifted(event.start), shifted(event.end)),
                TimeBase::Both => event.end = shifted(event.end),
            }
            event.end = event.end.max(event.start);
        }
        timeline.allocated = allocated.to_vec();
        timeline.settle();
        timeline
    }
}

//! What ran where and when, as plain data that a pipeline, a stream and a prediction all fill in.
//!
//! A *step* is something to do, and an *event* is one time that it was done. Add buffers, steps and
//! events, then call [`Timeline::settle`]. After that no event starts before what it needs has ended,
//! and no two events overlap in one lane.

mod blocks;
pub(crate) mod profile;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::graph::{Mode, NodeId, NodeKind};
use crate::plan::{Machine, Plan};
use crate::types::{Adjacency, Site};

/// More things than this are named together for the first.
const MOST_NAMED: usize = 4;

/// The steps of some work, each with its place, its times and what it waited for.
#[derive(Clone)]
pub struct Timeline {
    pub(crate) machine: Machine,
    /// `None` if the times were measured.
    pub(crate) prediction: Option<Prediction>,
    /// Whether nothing ran before it, so that drivers still had to set each kernel up.
    pub(crate) is_cold: bool,
    /// The most bytes that each device had allocated.
    pub(crate) allocated: Vec<u64>,
    /// The name of each buffer that a [`Touch`] can refer to.
    pub(crate) buffers: Vec<String>,
    /// For each of those that is a pack, the user's buffers in it, in order.
    pub(crate) packs: FxHashMap<u32, Vec<Packed>>,
    pub(crate) steps: Vec<TimelineStep>,
    /// In a topological order, by ascending run.
    pub(crate) events: Vec<Event>,
    /// For each event, the earlier ones that had to end before it.
    pub(crate) needs: Adjacency,
}

/// One of the user's buffers, inside a pack.
#[derive(Clone)]
pub(crate) struct Packed {
    pub name: String,
    pub bytes: Range<usize>,
}

/// What a simulation knows besides its events' times.
#[derive(Clone, Default)]
pub(crate) struct Prediction {
    /// Nanoseconds for the run, with every round of its loops.
    pub duration: u64,
    /// For each event, how many it stands for.
    pub rounds: Vec<f64>,
    /// The events that the end waits for, in order.
    pub critical: Vec<u32>,
}

/// A record of work that [`view`](crate::view) can draw: a [`Profile`](crate::plan::Profile) or a [`Timeline`].
pub trait Recorded {
    /// Its steps and their times.
    fn timeline(&self) -> Cow<'_, Timeline>;

    /// The plan that the work followed, if there was one.
    fn followed(&self) -> Option<&Plan> {
        None
    }
}

impl Recorded for Timeline {
    fn timeline(&self) -> Cow<'_, Timeline> {
        Cow::Borrowed(self)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct TimelineStep {
    /// In the user's words. Need not be unique.
    pub name: String,
    pub activity: Activity,
    /// The device whose queue it goes in, or the host that runs it.
    pub site: Site,
    pub touches: SmallVec<[Touch; 2]>,
    /// The nodes of the user's graph that it does or serves. A stream has none.
    pub nodes: SmallVec<[NodeId; 1]>,
    pub form: Form,
    pub call: Call,
}

/// What a step runs. Many steps may run the same.
#[derive(Clone, Debug, Default)]
pub(crate) struct Call {
    /// The user's kernel or function, or else the step's own name.
    pub name: SmolStr,
    /// Stands for the code and sizes of a launch. A driver may compile again for each.
    pub variant: u64,
    /// Whether a kernel goes through about all the bytes of its touches, rather than only stays within them.
    pub covers_touches: bool,
}

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Activity {
    Node(NodeKind),
    /// Moves its only touch. `relay` marks a leg of a move from one device to another.
    Transfer {
        from: Site,
        to: Site,
        relay: bool,
    },
    /// Only stands between those that it needs and those that need it. It is never shown as work.
    Wait,
}

/// How a step relates to its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// It is its node.
    Whole,
    /// It is several nodes, each work item doing its share of each.
    Fused,
    /// It is many small launches in one: of several nodes, or of the rounds of a loop.
    Batched,
    /// It is part `index` of the `of` that its nodes were split into.
    Part { index: u32, of: u32 },
    /// It was added on their account, as a transfer or a callback is.
    Added,
}

/// A step's use of some bytes of a buffer at its site. A transfer to the site overwrites them.
#[derive(Clone, Debug)]
pub(crate) struct Touch {
    pub buffer: u32,
    pub mode: Mode,
    pub bytes: Range<usize>,
}

/// Times are in nanoseconds, from any origin until the timeline is settled and from 0 after.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Event {
    pub step: u32,
    pub run: u32,
    /// The device's queue, or the host's thread.
    pub lane: u32,
    pub start: u64,
    pub end: u64,
}

impl TimelineStep {
    pub fn new(name: impl Into<String>, activity: Activity, site: Site) -> Self {
        let name = name.into();
        let call = Call { name: name.as_str().into(), ..Call::default() };
        Self {
            name,
            activity,
            site,
            touches: SmallVec::new(),
            nodes: SmallVec::new(),
            form: Form::Whole,
            call,
        }
    }

    /// A transfer, named for its direction and its buffer.
    pub fn transfer(buffer: (u32, &str), bytes: Range<usize>, from: Site, to: Site, relay: bool) -> Self {
        let (verb, site, mode) = match (from, to) {
            (Site::Device(_), _) => ("download", from, Mode::Read),
            (_, Site::Device(_)) => ("upload", to, Mode::Overwrite),
            _ => ("send", to, Mode::Overwrite),
        };
        let mut step =
            Self::new(format!("{verb} {}", buffer.1), Activity::Transfer { from, to, relay }, site);
        step.touches.push(Touch { buffer: buffer.0, mode, bytes });
        Self { form: Form::Added, ..step }
    }

    /// The bytes that it moves from one memory to another.
    pub fn moved(&self) -> u64 {
        let moves = matches!(self.activity, Activity::Transfer { .. });
        self.touches.iter().filter(|_| moves).map(|touch| touch.bytes.len() as u64).sum()
    }
}

impl Event {
    pub fn duration(&self) -> u64 {
        self.end - self.start
    }
}

impl Timeline {
    /// An empty record of measurements.
    pub(crate) fn new(machine: &Machine) -> Self {
        Self {
            machine: machine.clone(),
            prediction: None,
            is_cold: false,
            allocated: vec![0; machine.devices.len()],
            buffers: Vec::new(),
            packs: FxHashMap::default(),
            steps: Vec::new(),
            events: Vec::new(),
            needs: Adjacency::default(),
        }
    }

    pub(crate) fn add_buffer(&mut self, name: impl Into<String>) -> u32 {
        self.buffers.push(name.into());
        self.buffers.len() as u32 - 1
    }

    pub(crate) fn add_step(&mut self, step: TimelineStep) -> u32 {
        self.steps.push(step);
        self.steps.len() as u32 - 1
    }

    /// `needs` are events added before. The times of a [`Activity::Wait`] are ignored.
    pub(crate) fn add_event(&mut self, event: Event, needs: impl IntoIterator<Item = u32>) -> u32 {
        self.events.push(Event { end: event.end.max(event.start), ..event });
        self.needs.push(needs)
    }

    pub(crate) fn step(&self, event: &Event) -> &TimelineStep {
        &self.steps[event.step as usize]
    }

    /// The user's name for what is touched: its buffer, or those in that part of a pack.
    pub(crate) fn touched(&self, touch: &Touch) -> Cow<'_, str> {
        let packed = self.packs.get(&touch.buffer).map_or(&[][..], |packed| {
            let rest = &packed[packed.partition_point(|it| it.bytes.end <= touch.bytes.start)..];
            &rest[..rest.partition_point(|it| it.bytes.start < touch.bytes.end)]
        });
        match packed {
            [] => self.buffers[touch.buffer as usize].as_str().into(),
            _ => joined(packed.iter().map(|it| it.name.as_str().into())).into(),
        }
    }

    /// The events that did something, each with its index and step.
    pub(crate) fn shown(&self) -> impl DoubleEndedIterator<Item = (u32, &Event, &TimelineStep)> {
        let all = self.events.iter().enumerate().map(|(id, event)| (id as u32, event, self.step(event)));
        all.filter(|(_, _, step)| step.activity != Activity::Wait)
    }

    /// Makes the times agree with what is known of the order, and starts them at 0.
    ///
    /// A device's clock is only estimated against the host's, so an event may seem to start too soon.
    /// It is then moved later, and keeps its length.
    pub(crate) fn settle(&mut self) {
        let origin = self.shown().map(|(_, event, _)| event.start).min().unwrap_or(0);
        for event in &mut self.events {
            let waits = self.steps[event.step as usize].activity == Activity::Wait;
            (event.start, event.end) =
                if waits { (0, 0) } else { (event.start - origin, event.end - origin) };
        }
        let followers = self.needs.reversed();
        let mut missing: Vec<_> = self.needs.rows().map(|needs| needs.len() as u32).collect();
        let free = (0..self.events.len()).filter(|&id| missing[id] == 0);
        let mut ready: BinaryHeap<_> = free.map(|id| Reverse((self.events[id].start, id as u32))).collect();
        let mut busy_until = FxHashMap::<(Site, u32), u64>::default();
        while let Some(Reverse((_, id))) = ready.pop() {
            let mut event = self.events[id as usize];
            let step = self.step(&event);
            let duration = event.duration();
            let ends = self.needs.row(id).iter().map(|&need| self.events[need as usize].end);
            event.start = ends.fold(event.start, u64::max);
            if step.activity != Activity::Wait {
                // The host's own clock is exact, so what overlaps there was on different threads.
                let taken = |lane| busy_until.get(&(step.site, lane)).is_some_and(|&end| end > event.start);
                while step.site.device().is_none() && taken(event.lane) {
                    event.lane += 1;
                }
                let until = busy_until.entry((step.site, event.lane)).or_default();
                event.start = event.start.max(*until);
                *until = event.start + duration;
            }
            event.end = event.start + duration;
            self.events[id as usize] = event;
            for &follower in followers.row(id) {
                missing[follower as usize] -= 1;
                if missing[follower as usize] == 0 {
                    ready.push(Reverse((self.events[follower as usize].start, follower)));
                }
            }
        }
    }
}

/// One name for several things: `a + b`, or for many `a + 7 more`.
fn joined<'n>(mut names: impl ExactSizeIterator<Item = Cow<'n, str>>) -> String {
    if names.len() <= MOST_NAMED {
        return names.collect::<Vec<_>>().join(" + ");
    }
    let first = names.next().unwrap_or_default();
    format!("{first} + {} more", names.len())
}

impl std::fmt::Debug for Timeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Timeline").field("events", &self.events.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_that_seems_early_moves_after_its_needs_and_pushes_its_queue_along() {
        let mut timeline = Timeline::new(&Machine::with_gpus(1));
        let host = timeline.add_step(TimelineStep::new("a", Activity::Node(NodeKind::Host), Site::HOST));
        let kernel =
            timeline.add_step(TimelineStep::new("b", Activity::Node(NodeKind::Kernel), Site::Device(0)));
        let event = |step, start, end| Event { step, start, end, ..Event::default() };
        let first = timeline.add_event(event(host, 100, 150), []);
        timeline.add_event(event(kernel, 140, 160), [first]);
        timeline.add_event(event(kernel, 165, 175), []);
        timeline.add_event(event(host, 110, 120), []);
        timeline.settle();

        let times: Vec<_> =
            timeline.events.iter().map(|event| (event.lane, event.start, event.end)).collect();
        assert_eq!(times, [(0, 0, 50), (0, 50, 70), (0, 70, 80), (1, 10, 20)]);
    }
}

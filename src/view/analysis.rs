//! Reads a settled timeline: its runs, each site's load, and where nodes ran.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::NodeKind;
use crate::plan::Timeline;
use crate::plan::timeline::{Activity, Event, Form, TimelineStep};
use crate::types::Site;

/// One run of a timeline.
#[derive(Clone)]
pub(super) struct Run<'t> {
    pub timeline: &'t Timeline,
    pub events: Range<u32>,
    pub start: u64,
    pub end: u64,
}

/// What one site did in a run.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub(super) struct Load {
    /// Nanoseconds in which at least one kernel or host function ran.
    pub computing: u64,
    /// Nanoseconds in which anything ran, transfers too.
    pub busy: u64,
    /// Kernels or host functions.
    pub tasks: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

/// How one of the user's nodes ran.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeRun {
    /// The steps that do it.
    pub steps: SmallVec<[u32; 1]>,
    /// In ascending order.
    pub sites: SmallVec<[Site; 2]>,
    /// When it first starts.
    pub start: u64,
    /// The mean length of the longest of its steps.
    pub duration: u64,
    pub critical: bool,
}

/// All the times that one step was done in a run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    /// In a prediction, a step in a branch may be done half a time.
    pub count: f64,
    pub total: u64,
    pub first: Event,
    pub critical: bool,
}

/// A prediction for endless loops must not overflow.
pub(super) fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

impl Tally {
    pub fn mean(&self) -> u64 {
        if self.count > 0.0 { (self.total as f64 / self.count) as u64 } else { self.first.duration() }
    }
}

impl<'t> Run<'t> {
    /// Every run in order. An empty timeline has one empty run.
    pub fn all(timeline: &'t Timeline) -> Vec<Self> {
        let mut next = 0;
        let mut each = |events: &[Event]| {
            let shown = || events.iter().filter(|event| timeline.step(event).activity != Activity::Wait);
            let (start, end) = (shown().map(|it| it.start).min(), shown().map(|it| it.end).max());
            let first = next;
            next += events.len() as u32;
            Self { timeline, events: first..next, start: start.unwrap_or(0), end: end.unwrap_or(0) }
        };
        match timeline.events.is_empty() {
            true => vec![each(&[])],
            false => timeline.events.chunk_by(|a, b| a.run == b.run).map(each).collect(),
        }
    }

    /// The last run, which is the one least affected by warming up.
    pub fn last(timeline: &'t Timeline) -> Self {
        Self::all(timeline).pop().expect("there is always a run")
    }

    /// Every run as one.
    pub fn whole(timeline: &'t Timeline) -> Self {
        let end = timeline.shown().map(|(_, event, _)| event.end).max().unwrap_or(0);
        Self { timeline, events: 0..timeline.events.len() as u32, start: 0, end }
    }

    pub fn duration(&self) -> u64 {
        self.timeline.prediction.as_ref().map_or(self.end - self.start, |prediction| prediction.duration)
    }

    /// How many events one stands for.
    pub fn rounds(&self, id: u32) -> f64 {
        self.timeline.prediction.as_ref().map_or(1.0, |prediction| prediction.rounds[id as usize])
    }

    /// An amount of one event, for all that it stands for.
    pub fn weigh(&self, id: u32, amount: u64) -> u64 {
        (amount as f64 * self.rounds(id)) as u64
    }

    pub fn step_of(&self, id: u32) -> &'t TimelineStep {
        self.timeline.step(self.event(id))
    }

    pub fn event(&self, id: u32) -> &'t Event {
        &self.timeline.events[id as usize]
    }

    /// The events that did something, each with its index and step.
    pub fn shown(&self) -> impl Iterator<Item = (u32, &'t Event, &'t TimelineStep)> {
        let all = self.events.clone().map(|id| (id, self.event(id), self.timeline.step(self.event(id))));
        all.filter(|(_, _, step)| step.activity != Activity::Wait)
    }

    /// The critical path through dependencies, and with `queues` also through the order within each
    /// device's queue. A drawing has an edge for each of its links.
    pub fn critical_chain(&self, queues: bool) -> Vec<u32> {
        let (mut tails, mut ahead) = (FxHashMap::default(), FxHashMap::default());
        for (id, event, step) in self.shown().filter(|(_, _, step)| queues && step.site.device().is_some()) {
            let tail = tails.insert((step.site, event.lane), id);
            ahead.extend(tail.filter(|&tail| self.event(tail).end <= event.start).map(|tail| (id, tail)));
        }
        let back = std::iter::successors(self.last_to_end(), |&id| {
            let needs = self.timeline.needs.row(id).iter().copied().filter(|need| self.events.contains(need));
            needs.chain(ahead.get(&id).copied()).max_by_key(|&it| self.ending(it))
        });
        let mut path: Vec<_> = back.filter(|&id| self.is_shown(id)).collect();
        path.reverse();
        path
    }

    pub fn last_to_end(&self) -> Option<u32> {
        self.shown().map(|(id, ..)| id).max_by_key(|&id| self.ending(id))
    }

    /// Orders events by their ends, with each after those that it needs.
    pub fn ending(&self, id: u32) -> (u64, u32) {
        (self.event(id).end, id)
    }

    pub fn is_shown(&self, id: u32) -> bool {
        self.step_of(id).activity != Activity::Wait
    }

    /// The load of every device, and of every host that did something.
    pub fn loads(&self) -> BTreeMap<Site, Load> {
        let devices = (0..self.timeline.machine.devices.len()).map(|index| Site::Device(index as u16));
        let mut loads: BTreeMap<_, _> = devices.map(|site| (site, Load::default())).collect();
        let mut events: Vec<_> = self.shown().collect();
        events.sort_unstable_by_key(|(id, event, _)| (event.start, *id));
        let mut covered = FxHashMap::<Site, [u64; 2]>::default();
        for (id, event, step) in events {
            let weigh = |amount| self.weigh(id, amount);
            let extend = |until: &mut u64| {
                let added = event.end.saturating_sub(event.start.max(*until));
                *until = event.end.max(*until);
                weigh(added)
            };
            let (load, [busy, computing]) =
                (loads.entry(step.site).or_default(), covered.entry(step.site).or_default());
            add(&mut load.busy, extend(busy));
            match step.activity {
                Activity::Node(NodeKind::Kernel | NodeKind::Foreign | NodeKind::Host) => {
                    add(&mut load.computing, extend(computing));
                    add(&mut load.tasks, weigh(1));
                }
                Activity::Transfer { from, to, .. } => {
                    add(&mut loads.entry(from).or_default().bytes_out, weigh(step.moved()));
                    add(&mut loads.entry(to).or_default().bytes_in, weigh(step.moved()));
                }
                _ => {}
            }
        }
        loads
    }

    /// For each step of the timeline, what it did in this run.
    pub fn tallies(&self, critical: &[u32]) -> Vec<Tally> {
        let mut tallies = vec![Tally::default(); self.timeline.steps.len()];
        for (id, event, _) in self.shown() {
            let tally = &mut tallies[event.step as usize];
            tally.first = if tally.count == 0.0 { *event } else { tally.first };
            tally.count += self.rounds(id);
            add(&mut tally.total, self.weigh(id, event.duration()));
        }
        critical.iter().for_each(|&id| tallies[self.event(id).step as usize].critical = true);
        tallies
    }

    /// For each of the `entries` of the user's node list, how it ran.
    pub fn nodes(&self, entries: usize, tallies: &[Tally]) -> Vec<NodeRun> {
        let mut nodes = vec![NodeRun::default(); entries];
        for (index, (step, tally)) in self.timeline.steps.iter().zip(tallies).enumerate() {
            for node in step.nodes.iter().filter(|_| step.form != Form::Added) {
                let (node, start) = (&mut nodes[node.index()], tally.first.start.saturating_sub(self.start));
                node.start = if node.steps.is_empty() { start } else { start.min(node.start) };
                node.steps.push(index as u32);
                if let Err(at) = node.sites.binary_search(&step.site) {
                    node.sites.insert(at, step.site);
                }
                node.duration = node.duration.max(tally.mean());
                node.critical |= tally.critical;
            }
        }
        nodes
    }
}

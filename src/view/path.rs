//! Finds what each event waited for, and from that a run's critical path.
//!
//! Along the path, every moment of a run belongs to exactly one event or to the pause before one.

use rustc_hash::{FxHashMap, FxHashSet};

use super::analysis::Run;
use crate::plan::timeline::Activity;
use crate::types::{DeviceKind, Site};

/// A wait of more than this many launches is not the cost of launching. With an event and a wake-up,
/// that is 3 of them on an H100 and 7 on PoCL.
const USUAL_LAUNCHES: f64 = 10.0;
/// Nor is a pause a stall unless it has this many nanoseconds, which a busy system may take to wake a thread.
const SHORTEST_STALL: u64 = 250_000;

/// The event that kept another from starting sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Holdup {
    pub event: u32,
    pub cause: Cause,
}

/// `report.js` has the words for each, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// It is needed.
    Need,
    /// It had the device or the thread.
    Turn,
    /// Nothing ties the two, but it was the last to end.
    Earlier,
}

/// One event of the critical path.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub event: u32,
    /// Its nanoseconds until the next link starts, for all the rounds that it stands for.
    pub time: u64,
    /// The nanoseconds between the link before and this one. A prediction counts none.
    pub pause: u64,
    pub reason: Pause,
}

/// Why nothing on the critical path ran for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    /// The usual cost of launching a step and of seeing another end.
    Launching,
    /// A driver was building or setting up for this event, which is the first of its kind.
    FirstLaunch(u32),
    /// Far too long for launching, with no cause in the record.
    Stall,
}

/// What events take turns on: a host's thread, or a device. The CPU devices of a host are one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Worker {
    Thread(Site, u32),
    Device(usize),
}

/// An event's start, and the last to end of those that had started on its device by then.
struct Occupancy {
    since: u64,
    event: u32,
}

/// Answers what any event of a run waited for, in logarithmic time.
pub(super) struct Holdups<'r> {
    run: &'r Run<'r>,
    engines: Vec<usize>,
    /// For each event from the run's first, the last to end of those that it needs, seen through joins.
    last_needs: Vec<Option<u32>>,
    by_end: Vec<u32>,
    workers: FxHashMap<Worker, Vec<u32>>,
    /// By device, in order of time.
    occupancies: FxHashMap<Worker, Vec<Occupancy>>,
}

impl<'r> Holdups<'r> {
    pub fn new(run: &'r Run<'r>) -> Self {
        let mut this = Self {
            run,
            engines: run.timeline.machine.engines(),
            last_needs: last_needs(run),
            by_end: Vec::new(),
            workers: FxHashMap::default(),
            occupancies: FxHashMap::default(),
        };
        let mut events: Vec<_> = run.shown().map(|(id, ..)| id).collect();
        events.sort_unstable_by_key(|&id| (run.event(id).start, id));
        for &id in &events {
            if this.computes_on_device(id) {
                let earlier = this.occupancies.entry(this.worker(id)).or_default();
                let outlasting =
                    earlier.last().map(|it| it.event).filter(|&it| run.ending(it) > run.ending(id));
                earlier.push(Occupancy { since: run.event(id).start, event: outlasting.unwrap_or(id) });
            }
        }
        events.sort_unstable_by_key(|&id| run.ending(id));
        for &id in &events {
            this.workers.entry(this.worker(id)).or_default().push(id);
        }
        Self { by_end: events, ..this }
    }

    pub fn of(&self, id: u32) -> Option<Holdup> {
        let because = |cause| move |event| Holdup { event, cause };
        let turn = self.last_before(&self.workers[&self.worker(id)], id).map(because(Cause::Turn));
        let need = self.last_needs[(id - self.run.events.start) as usize].map(because(Cause::Need));
        let ended = turn.into_iter().chain(need).max_by_key(|it| self.run.ending(it.event));
        let free_since = ended.map_or(0, |it| self.run.event(it.event).end);
        let occupant = self.occupant(id, free_since).map(because(Cause::Turn));
        occupant.or(ended).or_else(|| self.last_before(&self.by_end, id).map(because(Cause::Earlier)))
    }

    /// The event that filled the device while this one could have run, and was not quite over when it did.
    /// One that it started beside with no more than the usual delay did not hold it up.
    fn occupant(&self, id: u32, free_since: u64) -> Option<u32> {
        let start = self.run.event(id).start;
        let occupancies = self.occupancies.get(&self.worker(id)).filter(|_| self.computes_on_device(id))?;
        let occupant = occupancies[..occupancies.partition_point(|it| it.since < start)].last()?.event;
        let running = self.run.event(occupant);
        let waited = start.saturating_sub(free_since.max(running.start));
        (running.end > start && waited > usual_delay(self.run, id)).then_some(occupant)
    }

    /// The last of `by_end` to end before an event starts.
    fn last_before(&self, by_end: &[u32], id: u32) -> Option<u32> {
        let event = self.run.event(id);
        let limit = (event.start, if event.duration() == 0 { id } else { u32::MAX });
        by_end[..by_end.partition_point(|&other| self.run.ending(other) < limit)].last().copied()
    }

    fn worker(&self, id: u32) -> Worker {
        let site = self.run.step_of(id).site;
        match site.device() {
            Some(device) => Worker::Device(self.engines[device]),
            None => Worker::Thread(site, self.run.event(id).lane),
        }
    }

    /// A GPU's transfers run beside its kernels, but a CPU's take its cores.
    fn computes_on_device(&self, id: u32) -> bool {
        let step = self.run.step_of(id);
        let is_transfer = matches!(step.activity, Activity::Transfer { .. });
        let devices = &self.run.timeline.machine.devices;
        step.site.device().is_some_and(|device| !is_transfer || devices[device].kind == DeviceKind::Cpu)
    }
}

fn last_needs(run: &Run<'_>) -> Vec<Option<u32>> {
    let mut last_needs = Vec::with_capacity(run.events.len());
    for id in run.events.clone() {
        let needs = run.timeline.needs.row(id).iter().filter(|need| run.events.contains(need));
        let shown = needs.filter_map(|&need| match run.is_shown(need) {
            true => Some(need),
            false => last_needs[(need - run.events.start) as usize],
        });
        let last = shown.max_by_key(|&need| run.ending(need));
        last_needs.push(last);
    }
    last_needs
}

/// The most nanoseconds that it ordinarily takes to start an event.
fn usual_delay(run: &Run<'_>, id: u32) -> u64 {
    let device = run.step_of(id).site.device().map(|device| &run.timeline.machine.devices[device]);
    device.map_or(0, |device| (USUAL_LAUNCHES * 1e3 * device.speed.launch_us) as u64)
}

/// The chain of events that ends last, each held up by the one before it.
pub(super) fn critical_path(run: &Run<'_>) -> Vec<Link> {
    let events: Vec<u32> = match &run.timeline.prediction {
        Some(prediction) => prediction.critical.iter().copied().filter(|&id| run.is_shown(id)).collect(),
        None => {
            let holdups = Holdups::new(run);
            let back = std::iter::successors(run.last_to_end(), |&id| Some(holdups.of(id)?.event));
            back.collect::<Vec<_>>().into_iter().rev().collect()
        }
    };
    let firsts = first_launches(run);
    let mut reached = run.start;
    let link = |(index, &id): (usize, &u32)| {
        let event = run.event(id);
        let next_start = events.get(index + 1).map_or(u64::MAX, |&next| run.event(next).start);
        let time = run.weigh(id, event.end.min(next_start).saturating_sub(event.start));
        let since = std::mem::replace(&mut reached, event.end);
        let is_measured = run.timeline.prediction.is_none();
        let pause = if is_measured { event.start.saturating_sub(since) } else { 0 };
        let reason = if pause <= SHORTEST_STALL.max(usual_delay(run, id)) {
            Pause::Launching
        } else {
            // A driver that builds one kernel may hold up all others, so it need not be the link's own.
            let started = &firsts[..firsts.partition_point(|&first| run.event(first).start <= event.start)];
            let first = started.last().filter(|&&first| run.event(first).start > since);
            first.map_or(Pause::Stall, |&first| Pause::FirstLaunch(first))
        };
        Link { event: id, time, pause, reason }
    };
    events.iter().enumerate().map(link).collect()
}

/// The run's events that do on a device what it had never done before, by start.
fn first_launches(run: &Run<'_>) -> Vec<u32> {
    if !run.timeline.is_cold {
        return Vec::new();
    }
    let mut firsts = FxHashMap::default();
    for (id, event, step) in run.shown().filter(|(_, _, step)| step.site.device().is_some()) {
        let first = firsts.entry((step.site, &step.call.name, step.call.variant)).or_insert(id);
        if event.start < run.event(*first).start {
            *first = id;
        }
    }
    let mut seen = FxHashSet::default();
    for event in &run.timeline.events[..run.events.start as usize] {
        if firsts.is_empty() {
            break;
        }
        if seen.insert(event.step) {
            let step = run.timeline.step(event);
            firsts.remove(&(step.site, &step.call.name, step.call.variant));
        }
    }
    let mut firsts: Vec<_> = firsts.into_values().collect();
    firsts.sort_unstable_by_key(|&id| (run.event(id).start, id));
    firsts
}

//! Adds up a run's time by step, by kernel, by buffer and by cause, for advice and for tables.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::analysis::{Run, Tally, add};
use super::bandwidth::Bandwidth;
use super::path::{self, Link, Pause};
use super::words;
use crate::graph::NodeKind;
use crate::plan::Timeline;
use crate::plan::timeline::{Activity, Form, TimelineStep};
use crate::types::Site;

type Groups<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;

/// A run, with what is drawn from it.
pub(super) struct Study<'t> {
    pub run: Run<'t>,
    /// How many runs it covers.
    pub runs: usize,
    pub path: Vec<Link>,
    pub tallies: Vec<Tally>,
    /// For each step, its time on the critical path.
    critical_times: Vec<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct CriticalStep {
    pub step: u32,
    pub time: u64,
}

/// The steps on the critical path that run one kernel or function.
#[derive(Default)]
pub(super) struct CriticalCall {
    pub steps: Vec<u32>,
    pub count: f64,
    pub time: u64,
}

/// Where a run's time went, along its critical path.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Breakdown {
    /// In each of [`words::CATEGORIES`].
    pub working: [u64; 3],
    pub first_launches: u64,
    pub stalls: u64,
    pub launching: u64,
}

/// The transfers of one buffer in a run.
#[derive(Clone, Default)]
pub(super) struct Movement<'t> {
    pub name: Cow<'t, str>,
    /// Bytes to devices, to hosts, and from one device to another.
    pub bytes: [u64; 3],
    /// How many transfers there are of each of those kinds.
    pub counts: [f64; 3],
    pub time: u64,
    /// The part of that which is on the critical path.
    pub critical_time: u64,
    /// The end of the last byte that moves.
    pub extent: usize,
}

/// All the launches of one kernel on one device.
pub(super) struct KernelUse<'t> {
    pub name: &'t str,
    pub bandwidth: Bandwidth,
}

impl<'t> Study<'t> {
    pub fn new(run: Run<'t>, runs: usize) -> Self {
        let path = path::critical_path(&run);
        let mut critical_times = vec![0; run.timeline.steps.len()];
        for link in &path {
            add(&mut critical_times[run.event(link.event).step as usize], link.time);
        }
        let events: Vec<_> = path.iter().map(|link| link.event).collect();
        Self { tallies: run.tallies(&events), run, runs, path, critical_times }
    }

    pub fn step(&self, id: u32) -> &'t TimelineStep {
        &self.run.timeline.steps[id as usize]
    }

    /// Whether it is, or starts with, the first run of its pipeline.
    pub fn is_cold(&self) -> bool {
        self.run.timeline.is_cold && self.run.events.start == 0
    }

    /// A time as a percentage of the run's.
    pub fn share(&self, time: u64) -> String {
        words::percent(time, self.run.duration())
    }

    /// The steps of the critical path in order, each once.
    pub fn critical_steps(&self) -> Vec<CriticalStep> {
        let steps = self.links_by(|link| self.run.event(link.event).step).into_keys();
        steps.map(|step| CriticalStep { step, time: self.critical_times[step as usize] }).collect()
    }

    /// The same, with the steps that run the same thing added up.
    pub fn critical_calls(&self) -> Vec<CriticalCall> {
        let callee = |link: &Link| {
            let step = self.run.step_of(link.event);
            (words::category(step.activity), &step.call.name)
        };
        let total = |links: Vec<&Link>| {
            let mut call = CriticalCall::default();
            for link in links {
                call.steps.push(self.run.event(link.event).step);
                call.count += self.run.rounds(link.event);
                add(&mut call.time, link.time);
            }
            call.steps.sort_unstable();
            call.steps.dedup();
            call
        };
        self.links_by(callee).into_values().map(total).collect()
    }

    fn links_by<K: Hash + Eq>(&self, key: impl Fn(&Link) -> K) -> Groups<K, Vec<&Link>> {
        let mut groups = Groups::<K, Vec<_>>::default();
        self.path.iter().for_each(|link| groups.entry(key(link)).or_default().push(link));
        groups
    }

    /// The node's name if a call has only one, and else that of its kernel or function.
    pub fn name(&self, call: &CriticalCall) -> &'t str {
        let first = self.step(call.steps[0]);
        let is_one_node = call.steps.iter().all(|&step| self.step(step).name == first.name);
        if is_one_node { &first.name } else { &first.call.name }
    }

    pub fn breakdown(&self) -> Breakdown {
        let mut parts = Breakdown::default();
        for link in &self.path {
            add(&mut parts.working[words::category_index(self.run.step_of(link.event).activity)], link.time);
            match link.reason {
                Pause::FirstLaunch(_) => parts.first_launches += link.pause,
                Pause::Stall => parts.stalls += link.pause,
                Pause::Launching => {}
            }
        }
        let known = parts.working.into_iter().chain([parts.first_launches, parts.stalls]);
        parts.launching = known.fold(self.run.duration(), u64::saturating_sub);
        parts
    }

    /// The steps that were done, each with its index and tally.
    fn done(&self) -> impl Iterator<Item = (usize, &'t TimelineStep, &Tally)> {
        let all = self.run.timeline.steps.iter().zip(&self.tallies).enumerate();
        all.map(|(index, (step, tally))| (index, step, tally)).filter(|(.., tally)| tally.count > 0.0)
    }

    /// Each buffer that moves, by descending time.
    pub fn movements(&self) -> Vec<Movement<'t>> {
        let mut moved = Groups::<_, Movement<'t>>::default();
        for (index, step, tally) in self.done() {
            let (Activity::Transfer { to, relay, .. }, Some(touch)) = (step.activity, step.touches.first())
            else {
                continue;
            };
            let name = self.run.timeline.touched(touch);
            let movement =
                moved.entry((touch.buffer, name.clone())).or_insert(Movement { name, ..Movement::default() });
            add(&mut movement.time, tally.total);
            add(&mut movement.critical_time, self.critical_times[index]);
            // What a pack holds is named by its bytes, so it always moves whole.
            let is_packed = self.run.timeline.packs.contains_key(&touch.buffer);
            movement.extent =
                movement.extent.max(if is_packed { touch.bytes.len() } else { touch.bytes.end });
            let kind = match (to, relay) {
                (Site::Device(_), false) => 0,
                (Site::Host(_), false) => 1,
                (Site::Device(_), true) => 2,
                (Site::Host(_), true) => continue,
            };
            add(&mut movement.bytes[kind], (step.moved() as f64 * tally.count) as u64);
            movement.counts[kind] += tally.count;
        }
        let mut moved: Vec<_> = moved.into_values().collect();
        moved.sort_by_key(|movement| Reverse(movement.time));
        moved
    }

    /// Each of the user's kernels on each device, by descending time.
    pub fn kernels(&self) -> Vec<KernelUse<'t>> {
        let mut kernels = Groups::default();
        for (_, step, tally) in self.done() {
            let is_users = step.activity == Activity::Node(NodeKind::Kernel) && step.form != Form::Added;
            if let Some(device) = step.site.device().filter(|_| is_users) {
                let key = (step.call.name.as_str(), device);
                kernels.entry(key).or_insert(Bandwidth::new(device)).add(step, tally.count, tally.total);
            }
        }
        let mut kernels: Vec<_> =
            kernels.into_iter().map(|((name, _), bandwidth)| KernelUse { name, bandwidth }).collect();
        kernels.sort_by_key(|kernel| Reverse(kernel.bandwidth.time));
        kernels
    }
}

/// How long each step was planned to take.
pub(super) struct Expected<'t>(FxHashMap<(&'t str, Site, u32, u64), u64>);

impl<'t> Expected<'t> {
    pub fn new(planned: &'t Timeline) -> Self {
        Self(planned.shown().map(|(_, event, step)| (Self::key(step), event.duration())).collect())
    }

    fn key(step: &TimelineStep) -> (&str, Site, u32, u64) {
        let part = if let Form::Part { index, .. } = step.form { index } else { 0 };
        (&step.name, step.site, part, step.moved())
    }

    pub fn of(&self, step: &TimelineStep) -> Option<u64> {
        self.0.get(&Self::key(step)).copied()
    }
}

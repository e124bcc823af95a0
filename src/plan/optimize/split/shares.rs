//! Decides whether splitting a family of kernels pays, and how much of it each device takes.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::clc::Reason;
use crate::graph::BufferIndex;
use crate::plan::cost::{self, Evidence, KernelTime};
use crate::plan::ir::WorkId;
use crate::plan::machine::eligible::Eligibility;
use crate::plan::optimize::wide::{Stage, Wide};
use crate::types::{DeviceKind, Site};

/// Splitting must be predicted to take at most this share of the time, since the model is rough.
const GAIN: f64 = 0.8;
/// A device with less than this share of the fastest one's speed only gets in the way.
const SLOWEST: f64 = 0.15;
/// No kernel counts as fewer microseconds, so that every rate is finite.
const LEAST_US: f64 = 1e-6;

/// A node that can be split.
pub(super) struct Splittable {
    pub id: WorkId,
    pub wide: Wide,
    pub devices: Vec<usize>,
}

/// The part of the work that a device takes.
#[derive(Clone, Copy)]
pub(in crate::plan::optimize) struct Share {
    pub device: usize,
    pub fraction: f64,
}

/// How many times a microsecond a device would do all of a family's work by itself.
struct Rate {
    device: usize,
    per_us: f64,
}

/// A kernel that uses a buffer.
struct User {
    id: WorkId,
    writes: bool,
}

pub(in crate::plan::optimize) struct Apportioner<'a> {
    judge: Eligibility<'a>,
    /// How often each node is expected to run.
    weights: Vec<f64>,
    users: FxHashMap<BufferIndex, Vec<User>>,
}

impl<'a> Apportioner<'a> {
    pub fn new(judge: Eligibility<'a>) -> Self {
        let work = judge.work;
        let mut users = FxHashMap::<_, Vec<_>>::default();
        for id in work.node_ids().filter(|&id| work.node(id).launch().is_some()) {
            for access in work.accesses(id) {
                users.entry(access.buffer).or_default().push(User { id, writes: access.mode.writes() });
            }
        }
        Self { weights: cost::weights(work, judge.machine), judge, users }
    }

    /// With `always`, or if a kernel fits no single device, every device takes part whatever that costs.
    pub(super) fn shares(&self, family: &[&Splittable], always: bool) -> Result<Vec<Share>, Reason> {
        let accesses = family.iter().flat_map(|each| self.judge.work.accesses(each.id));
        let buffers: FxHashSet<_> = accesses.map(|access| access.buffer).collect();
        let rate =
            |&device: &usize| Rate { device, per_us: self.time_alone(family, &buffers, device).recip() };
        let mut rates: Vec<_> = family[0].devices.iter().map(rate).collect();
        let is_needed = always || family.iter().any(|each| !self.fits_one_device(each));
        if !is_needed {
            self.drop_risky(family, &mut rates);
        }
        let fastest = rates.iter().map(|rate| rate.per_us).fold(0.0, f64::max);
        if !is_needed {
            self.drop_useless(fastest, &mut rates);
        }
        let total: f64 = rates.iter().map(|rate| rate.per_us).sum();
        let pays = || {
            let launches: f64 = family.iter().map(|each| self.weights[each.id.index()]).sum();
            let launch_us = |rate: &Rate| self.judge.machine.devices[rate.device].speed.launch_us;
            let launching = launches * rates.iter().map(launch_us).fold(0.0, f64::max);
            let divided =
                total.recip() + launching * rates.len() as f64 + self.exchange(family, &buffers, &rates);
            divided <= GAIN * (fastest.recip() + launching)
        };
        if rates.len() < 2 || !is_needed && !pays() {
            return Err("that would not pay".into());
        }
        Ok(rates.iter().map(|rate| Share { device: rate.device, fraction: rate.per_us / total }).collect())
    }

    fn stage_times(&self, node: &Splittable, device: usize) -> impl Iterator<Item = KernelTime> {
        let Eligibility { work, machine, .. } = self.judge;
        let hint = work.node(node.id).directives().cost_us;
        let time =
            move |stage: &Stage| cost::launch(work, &stage.launch, &stage.accesses, hint, machine, device);
        node.wide.stages.iter().map(time)
    }

    /// The microseconds that divide among devices: the kernels' own, and moving inputs and outputs.
    fn time_alone(&self, family: &[&Splittable], buffers: &FxHashSet<BufferIndex>, device: usize) -> f64 {
        // Fused stages share their memory traffic, so the slowest stands for all.
        let slowest = |node| self.stage_times(node, device).map(|time| time.micros).fold(LEAST_US, f64::max);
        let computing: f64 = family.iter().map(|node| self.weights[node.id.index()] * slowest(node)).sum();
        let declared = buffers.iter().map(|&buffer| self.judge.work.buffer(buffer));
        let travelling = declared.filter(|buffer| buffer.role.input || buffer.role.output);
        let bytes: usize = travelling.map(|buffer| buffer.bytes()).sum();
        computing + bytes as f64 / (1e3 * self.judge.machine.devices[device].link.gb_s)
    }

    /// A guess may be far too low, and a much slower device would then hold up the rest for long.
    fn drop_risky(&self, family: &[&Splittable], rates: &mut Vec<Rate>) {
        let gflops = |rate: &Rate| self.judge.machine.devices[rate.device].speed.gflops;
        let best = rates.iter().map(gflops).fold(0.0, f64::max);
        let is_guess = |rate: &Rate| {
            let mut times = family.iter().flat_map(|node| self.stage_times(node, rate.device));
            times.any(|time| time.evidence == Evidence::Guess)
        };
        rates.retain(|rate| gflops(rate) * cost::MUCH_SLOWER >= best || !is_guess(rate));
    }

    /// Drops the slow devices, and all but one CPU device of each host, since those are the same cores.
    fn drop_useless(&self, fastest: f64, rates: &mut Vec<Rate>) {
        let mut hosts = FxHashSet::default();
        rates.retain(|rate| {
            let device = &self.judge.machine.devices[rate.device];
            rate.per_us >= SLOWEST * fastest && (device.kind != DeviceKind::Cpu || hosts.insert(device.host))
        });
    }

    fn fits_one_device(&self, node: &Splittable) -> bool {
        let Eligibility { work, machine, .. } = self.judge;
        node.devices.iter().any(|&device| {
            let limits = &machine.devices[device].capabilities;
            self.judge.memory(work.node(node.id), work.accesses(node.id), limits).is_ok()
        })
    }

    /// The time spent moving halos, and whole buffers to and from kernels that need all of them.
    fn exchange(&self, family: &[&Splittable], buffers: &FxHashSet<BufferIndex>, rates: &[Rate]) -> f64 {
        let work = self.judge.work;
        let site = |rate: &Rate| Site::Device(rate.device as u16);
        let route = self.judge.machine.route(site(&rates[0]), site(&rates[rates.len() - 1]));
        let trip = |bytes: usize| route.latency_us + bytes as f64 / (1e3 * route.gb_s);
        let mut time = 0.0;
        // The nodes and buffers of which each device needs only its own part.
        let mut divided = FxHashSet::default();
        for node in family {
            for (access, bands) in node.wide.bands() {
                let Some(bands) = bands else { continue };
                divided.insert((node.id, access.buffer));
                if !bands.are_disjoint() {
                    time += self.weights[node.id.index()] * 2.0 * trip(bands.halo());
                }
            }
        }
        for &buffer in buffers {
            let users = &self.users[&buffer];
            if users.iter().any(|user| user.writes) {
                let of_whole = users.iter().filter(|user| !divided.contains(&(user.id, buffer)));
                let trips = of_whole.map(|user| self.weights[user.id.index()]).fold(0.0, f64::max);
                time += trips * trip(work.buffer(buffer).bytes());
            }
        }
        time
    }
}

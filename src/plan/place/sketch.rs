//! Estimates the time of a settled run under a placement, without lowering it.
//!
//! Lowering and simulating a poor placement of a large graph takes far longer than proposing it. This
//! keeps only what tells placements apart: nodes wait for their feeds, a feed crosses each link once,
//! and devices, links and network ports serve one job at a time, as jobs arrive. A device that is short
//! of memory reloads what came in longest ago.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::feeds::{CALLER, Feed};
use super::model::Model;
use super::placement::Placement;
use crate::graph::{Access, BufferIndex};
use crate::plan::ir::WorkId;
use crate::plan::machine::serving_holder;
use crate::plan::{DeviceDescription, cost};
use crate::types::{Adjacency, Site};

/// Every site has one of each.
#[derive(Clone, Copy)]
enum Facility {
    Compute,
    In,
    Out,
}

/// The variants of [`Facility`].
const SERVERS: usize = 3;

struct Job {
    servers: SmallVec<[u32; 2]>,
    time: f64,
    /// How much later its result arrives.
    latency: f64,
}

/// What one device has room for.
struct Memory {
    usable: f64,
    /// All the bytes that have come in, and what that was when each range last did.
    loaded: f64,
    stamps: FxHashMap<(BufferIndex, usize), f64>,
}

impl Memory {
    /// Whether an access finds its contents gone.
    fn misses(&mut self, access: &Access, bytes: f64) -> bool {
        let stamp = self.stamps.entry((access.buffer, access.start)).or_insert(f64::NEG_INFINITY);
        let gone = self.loaded - *stamp > self.usable;
        // Temporaries take each other's places.
        let misses = gone && access.mode.needs_contents();
        if gone {
            *stamp = self.loaded;
        }
        self.loaded += if misses { bytes } else { 0.0 };
        misses
    }
}

struct Sketch<'a> {
    model: &'a Model<'a>,
    placement: &'a Placement,
    engines: Vec<usize>,
    memories: Vec<Memory>,
    /// When each server is free.
    free: Vec<f64>,
    /// For each node so far, its job in its block.
    job_of: Vec<u32>,
    /// The rest is of one block.
    jobs: Vec<Job>,
    preds: Adjacency,
    /// The job that brings each piece of data to each site, and the hosts that it reaches.
    arrivals: FxHashMap<(u32, Site), u32>,
    hosts: FxHashMap<u32, SmallVec<[Site; 4]>>,
}

/// Microseconds.
pub(super) fn sketch(model: &Model<'_>, placement: &Placement) -> f64 {
    let work = model.judge.work;
    let machine = model.judge.machine;
    let memory = |device: &DeviceDescription| Memory {
        usable: model.judge.options.usable_memory(&device.capabilities) as f64,
        loaded: 0.0,
        stamps: FxHashMap::default(),
    };
    let mut sketch = Sketch {
        model,
        placement,
        engines: machine.engines(),
        memories: machine.devices.iter().map(memory).collect(),
        free: vec![0.0; SERVERS * (machine.devices.len() + machine.hosts)],
        job_of: vec![0; work.node_count()],
        jobs: Vec::new(),
        preds: Adjacency::default(),
        arrivals: FxHashMap::default(),
        hosts: FxHashMap::default(),
    };
    // The run before has filled the memories.
    let issued =
        |nodes: &Range<u32>| placement.order(nodes.clone()).unwrap_or_else(|| nodes.clone().collect());
    let orders: Vec<_> = model.blocks.iter().map(issued).collect();
    orders.iter().flatten().for_each(|&node| drop(sketch.reloads(WorkId(node))));
    let of_block = |order: &Vec<u32>| {
        order.iter().for_each(|&node| sketch.add_node(node));
        model.weights[order[0] as usize] * sketch.play()
    };
    orders.iter().map(of_block).sum()
}

impl Sketch<'_> {
    fn server(&self, site: Site, server: Facility) -> u32 {
        let index = match site {
            Site::Device(device) => usize::from(device),
            Site::Host(host) => self.engines.len() + usize::from(host),
        };
        (SERVERS * index + server as usize) as u32
    }

    fn engine(&self, device: usize) -> u32 {
        self.server(Site::Device(self.engines[device] as u16), Facility::Compute)
    }

    fn add(&mut self, job: Job, preds: impl IntoIterator<Item = u32>) -> u32 {
        self.jobs.push(job);
        self.preds.push(preds)
    }

    /// Moves bytes between a device and its host.
    fn cross(&mut self, device: usize, way: Facility, bytes: f64, pred: Option<u32>) -> u32 {
        let site = Site::Device(device as u16);
        let link = self.model.judge.machine.devices[device].link;
        let servers = smallvec![self.server(site, way)];
        self.add(Job { servers, time: bytes / (1e3 * link.gb_s), latency: link.latency_us }, pred)
    }

    /// The accesses of a node on a device that find their contents gone, and their bytes.
    fn reloads(&mut self, node: WorkId) -> SmallVec<[(Access, f64); 4]> {
        let work = self.model.judge.work;
        let Some(device) = self.placement.site(node).device() else { return SmallVec::new() };
        let sized = work.accesses(node).iter().map(|access| (*access, cost::bytes(work, access) as f64));
        sized.filter(|(access, bytes)| self.memories[device].misses(access, *bytes)).collect()
    }

    fn add_node(&mut self, node: u32) {
        let model = self.model;
        let site = self.placement.site(WorkId(node));
        let first = self.jobs.len();
        let (mut preds, mut reloads) = (SmallVec::<[u32; 8]>::new(), self.reloads(WorkId(node)));
        for feed in model.feeds_into(node) {
            let known = self.jobs.len();
            preds.extend(self.bring(feed, site));
            reloads.retain(|(access, _)| access.buffer != feed.buffer || self.jobs.len() == known);
        }
        let mut job = Job { servers: smallvec![], time: model.cost(node as usize, site), latency: 0.0 };
        if let Some(device) = site.device() {
            for (access, bytes) in reloads {
                let saved = access.mode.writes().then(|| self.cross(device, Facility::Out, bytes, None));
                preds.push(self.cross(device, Facility::In, bytes, saved));
            }
            // Each transfer is one more command to submit.
            job.time +=
                (self.jobs.len() - first) as f64 * model.judge.machine.devices[device].speed.launch_us;
            job.servers.push(self.engine(device));
        }
        self.job_of[node as usize] = self.add(job, preds);
    }

    /// The job after which a feed's data is at a site. `None` if it is there when the block starts.
    fn bring(&mut self, feed: &Feed, to: Site) -> Option<u32> {
        let machine = self.model.judge.machine;
        let from = if feed.from == CALLER { Site::HOST } else { self.placement.site(WorkId(feed.from)) };
        if from == to {
            return (!feed.carried && feed.from < feed.to).then(|| self.job_of[feed.from as usize]);
        }
        if let Some(&job) = self.arrivals.get(&(feed.piece, to)) {
            return Some(job);
        }
        let bytes = feed.bytes * (feed.times / self.model.weights[feed.to as usize]).min(1.0);
        let job = match (from.device(), to.device()) {
            (_, Some(device)) => {
                let pred = self.bring(feed, machine.host_of(to));
                self.cross(device, Facility::In, bytes, pred)
            }
            (Some(device), _) if machine.host_of(from) == to => {
                let pred = self.bring(feed, from);
                self.cross(device, Facility::Out, bytes, pred)
            }
            _ => {
                let hosts = self.hosts.entry(feed.piece).or_insert_with(|| smallvec![machine.host_of(from)]);
                let source = hosts[serving_holder(hosts, to)];
                hosts.push(to);
                let pred = self.bring(feed, source);
                let link = machine.network;
                for (cpu, share) in
                    [source, to].into_iter().filter_map(|end| cost::tends_messages(machine, end))
                {
                    let servers = smallvec![self.engine(cpu)];
                    self.add(Job { servers, time: share * cost::MESSAGE_US, latency: 0.0 }, pred);
                }
                let servers = smallvec![self.server(source, Facility::Out), self.server(to, Facility::In)];
                self.add(Job { servers, time: bytes / (1e3 * link.gb_s), latency: link.latency_us }, pred)
            }
        };
        self.arrivals.insert((feed.piece, to), job);
        Some(job)
    }

    /// Returns the time that the block's jobs take, and forgets them.
    fn play(&mut self) -> f64 {
        let jobs = std::mem::take(&mut self.jobs);
        let preds = std::mem::take(&mut self.preds);
        (self.arrivals, self.hosts) = Default::default();
        let mut waits: Vec<_> = preds.rows().map(|row| (row.len(), 0.0_f64)).collect();
        // Times sort as their bits do.
        let first = (0..).zip(&waits).filter(|(_, wait)| wait.0 == 0).map(|(id, _)| Reverse((0, id)));
        let mut due = first.collect::<BinaryHeap<_>>();
        let succs = preds.reversed();
        let mut last = 0.0_f64;
        while let Some(Reverse((ready, id))) = due.pop() {
            let job = &jobs[id as usize];
            let ready = f64::from_bits(ready);
            let mut served = ready + job.time;
            for &server in &job.servers {
                let free = &mut self.free[server as usize];
                *free = free.max(ready) + job.time;
                served = served.max(*free);
            }
            last = last.max(served + job.latency);
            for &succ in succs.row(id) {
                let (left, ready) = &mut waits[succ as usize];
                (*left, *ready) = (*left - 1, ready.max(served + job.latency));
                due.extend((*left == 0).then_some(Reverse((ready.to_bits(), succ))));
            }
        }
        jobs.iter().flat_map(|job| &job.servers).for_each(|&server| self.free[server as usize] = 0.0);
        last
    }
}

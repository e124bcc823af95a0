//! Plays one block as the executor would, in order of time.
//!
//! Commands are submitted to a device one at a time, and start when their queue and their needs allow.
//! A device, each direction of its link and each host's network port serve work as it arrives: a
//! command that takes part of one ends when it would alone, or when all that has arrived is done.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::plan::block::{Action, Block, Task, Timing, Transfer};
use crate::plan::ir::{NodeRange, Work};
use crate::plan::layout::Arrangement;
use crate::plan::{Machine, cost};
use crate::types::{Adjacency, Site};

/// No step.
const NONE: u32 = u32::MAX;
/// What an event adds to the cost of a launch.
const EVENT: f64 = 0.5;
/// And what a queue other than the first does.
const SWITCH: f64 = 0.1;
/// The part of a launch that it takes to submit a transfer.
const TRANSFER: f64 = 0.6;
/// The launches that it costs to start and to end with one more queue.
const QUEUE: f64 = 1.5;

/// The work of one device in one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Load {
    /// For how long it launches or runs at least one kernel, copy or fill.
    pub busy_seconds: f64,
    /// For how long its link carries data to it.
    pub upload_seconds: f64,
    /// For how long its link carries data from it.
    pub download_seconds: f64,
}

/// One block with its predicted times.
#[derive(Clone, Debug)]
pub(crate) struct TimedBlock {
    /// Its nodes in the work.
    pub nodes: NodeRange,
    pub block: Arc<Block>,
    /// How often a run executes it.
    pub rounds: f64,
    /// One for each step that does something, by ascending step. Nanoseconds since the block began.
    pub timings: Vec<Timing>,
    /// The steps that its end waits for, in order.
    pub critical: Vec<u32>,
}

pub(super) struct Played {
    /// Until its last step ends.
    pub micros: f64,
    /// How much later the host would know that.
    pub wake: f64,
    /// For how long no command runs. The host can save that by starting early.
    pub idle: f64,
    /// For how long commands still run after the host has done its part.
    pub backlog: f64,
    pub visits_host: bool,
    pub host_us: f64,
    pub loads: Vec<(usize, Load)>,
    pub timings: Vec<Timing>,
    pub critical: Vec<u32>,
}

/// A time in microseconds, and the step that it waits for.
#[derive(Clone, Copy)]
struct Moment {
    at: f64,
    cause: u32,
}

impl Default for Moment {
    fn default() -> Self {
        Self { at: 0.0, cause: NONE }
    }
}

impl Moment {
    fn max(self, other: Self) -> Self {
        if other.at > self.at || other.at == self.at && self.cause == NONE { other } else { self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Server {
    Submission(usize),
    Compute(usize),
    Upload(usize),
    Download(usize),
    Send(Site),
    Receive(Site),
}

#[derive(Clone, Copy, Default)]
struct Progress {
    ready: Moment,
    waiting: u32,
    end: Option<f64>,
    start: f64,
    lane: u32,
    /// The command after it in its queue.
    next: Option<u32>,
}

/// A host's threads that have worked: when each is free, its number and its last step.
type Threads = BinaryHeap<Reverse<(u64, u32, u32)>>;

struct Player<'p> {
    arrangement: Arrangement<'p>,
    block: &'p Block,
    engines: Vec<usize>,
    /// The steps, then the tasks.
    items: Vec<Progress>,
    due: BinaryHeap<Reverse<(u64, u32)>>,
    free: FxHashMap<Server, Moment>,
    threads: FxHashMap<Site, Threads>,
    tails: FxHashMap<(usize, u8), u32>,
    loads: BTreeMap<usize, Load>,
    /// For each device, when it is busy.
    spans: FxHashMap<usize, Vec<(f64, f64)>>,
    host_us: f64,
}

pub(super) fn play(arrangement: Arrangement<'_>, block: &Block) -> Played {
    let steps = block.steps.len() as u32;
    let on_device = |step: u32| block.steps[step as usize].site.device().is_some();
    // A command waits for its submission too; a host step is its own task, and waits only for that.
    let mut preds: Vec<Vec<u32>> = block.needs.rows().map(<[u32]>::to_vec).collect();
    if let Some(sequence) = &block.sequence {
        for (id, (task, before)) in (steps..).zip(sequence.tasks.iter().zip(sequence.preds.rows())) {
            let item = |&task: &u32| match sequence.tasks[task as usize] {
                Task::Host(step) => step,
                _ => steps + task,
            };
            let mut before: Vec<_> = before.iter().map(item).collect();
            match *task {
                Task::Host(step) => preds[step as usize] = std::mem::take(&mut before),
                Task::Await(step) => before.push(step),
                Task::Submit(_) => {
                    sequence.commands.row(id - steps).iter().for_each(|&step| preds[step as usize].push(id));
                }
            }
            preds.push(before);
        }
    }
    let items: Vec<_> =
        preds.iter().map(|row| Progress { waiting: row.len() as u32, ..Progress::default() }).collect();
    let succs = preds.into_iter().collect::<Adjacency>().reversed();
    let due = (0..).zip(&items).filter(|(_, item)| item.waiting == 0).map(|(id, _)| Reverse((0, id)));
    let mut player = Player {
        arrangement,
        block,
        engines: arrangement.machine.engines(),
        due: due.collect(),
        items,
        free: FxHashMap::default(),
        threads: FxHashMap::default(),
        tails: FxHashMap::default(),
        loads: BTreeMap::new(),
        spans: FxHashMap::default(),
        host_us: 0.0,
    };
    let mut submitted = 0.0_f64;
    while let Some(Reverse((_, id))) = player.due.pop() {
        let ready = player.items[id as usize].ready;
        let over = match id.checked_sub(steps) {
            Some(task) => player.task(task, ready),
            None if block.steps[id as usize].elided => ready,
            None if on_device(id) => player.command(id, ready),
            None => player.host_step(id, ready),
        };
        let submits = id >= steps;
        submitted = if submits { submitted.max(over.at) } else { submitted };
        for &succ in succs.row(id).iter().chain(&{ player.items[id as usize].next }) {
            // Each command is ready when it has been submitted, not when the last one has.
            let own = submits && succ < steps && on_device(succ);
            player.release(succ, if own { Moment::default() } else { over });
        }
    }
    player.finish(submitted)
}

impl Player<'_> {
    fn release(&mut self, id: u32, over: Moment) {
        let item = &mut self.items[id as usize];
        item.ready = item.ready.max(over);
        item.waiting -= 1;
        if item.waiting == 0 {
            self.due.push(Reverse((item.ready.at.to_bits(), id)));
        }
    }

    /// How long after a device's command has ended the host knows it.
    fn wake(&self, step: u32) -> f64 {
        let device =
            self.block.steps[step as usize].site.device().map(|at| &self.arrangement.machine.devices[at]);
        device.map_or(0.0, |device| (device.link.latency_us - device.speed.launch_us).max(0.0))
    }

    fn task(&mut self, task: u32, ready: Moment) -> Moment {
        let Some(sequence) = &self.block.sequence else { return ready };
        let device = match sequence.tasks[task as usize] {
            Task::Submit(device) => device,
            Task::Await(step) => return Moment { at: ready.at + self.wake(step), ..ready },
            Task::Host(_) => return ready,
        };
        let launch = self.arrangement.machine.devices[device].speed.launch_us;
        let server = Server::Submission(self.engines[device]);
        let mut now = ready.max(self.free.get(&server).copied().unwrap_or_default());
        for &step in sequence.commands.row(task) {
            let slot = sequence.slots[step as usize];
            let start = now.at;
            // Queue order alone is all that some joins need.
            let action = self.block.steps[step as usize].action;
            if action != Action::Join || slot.signals || !sequence.waits.row(step).is_empty() {
                let own = if matches!(action, Action::Transfer(_)) { TRANSFER } else { 1.0 };
                let event = f64::from(u8::from(slot.signals));
                let switch = f64::from(slot.queue.min(1));
                now.at += launch * (own + EVENT * event + SWITCH * switch);
            }
            if matches!(action, Action::Run(_)) {
                self.spans.entry(device).or_default().push((start, now.at));
            }
            let mut ready = now;
            if let Some(tail) = self.tails.insert((device, slot.queue), step) {
                match self.items[tail as usize].end {
                    Some(at) => ready = ready.max(Moment { at, cause: tail }),
                    None => {
                        self.items[tail as usize].next = Some(step);
                        self.items[step as usize].waiting += 1;
                    }
                }
            }
            let item = &mut self.items[step as usize];
            (item.ready, item.lane, now.cause) = (item.ready.max(ready), slot.queue.into(), step);
        }
        self.free.insert(server, now);
        now
    }

    /// Gives a step `share` of a server for `time`, and returns when it starts.
    fn serve(&mut self, server: Server, step: u32, ready: Moment, time: f64, share: f64) -> Moment {
        let free = self.free.entry(server).or_default();
        let start = ready.max(Moment { at: free.at - time * (1.0 - share), ..*free });
        *free = Moment { at: free.at.max(ready.at) + time * share, cause: step };
        start
    }

    fn record(&mut self, step: u32, start: Moment, time: f64) -> Moment {
        let item = &mut self.items[step as usize];
        (item.ready, item.start, item.end) = (start, start.at, Some(start.at + time));
        Moment { at: start.at + time, cause: step }
    }

    fn command(&mut self, id: u32, ready: Moment) -> Moment {
        let work = self.arrangement.work;
        let machine = self.arrangement.machine;
        let step = self.block.steps[id as usize];
        let index = step.site.device().unwrap_or_default();
        let device = &machine.devices[index];
        let fixed = match step.action {
            Action::Run(node) if work.node(node).launch().is_some() => 0.0,
            _ => cost::EMPTY_COMMAND * device.speed.launch_us,
        };
        let (time, share) = match step.action {
            Action::Join => return self.record(id, ready, 0.0),
            Action::Run(node) => {
                let time = cost::estimate(work, node, machine, step.site);
                let share = work.node(node).launch().map_or(1.0, |launch| cost::share(launch, device));
                ((time - device.speed.launch_us).max(0.0), share)
            }
            Action::Transfer(transfer) => {
                let transfer = &self.block.transfers[transfer as usize];
                if transfer.from.is_none() {
                    (transfer.bytes as f64 / (1e3 * device.speed.memory_gb_s), 1.0)
                } else {
                    let time = crossing(work, transfer, machine, index);
                    let load = self.loads.entry(index).or_default();
                    let (server, sum) = match transfer.to {
                        Site::Device(_) => (Server::Upload(index), &mut load.upload_seconds),
                        Site::Host(_) => (Server::Download(index), &mut load.download_seconds),
                    };
                    *sum += time / 1e6;
                    let start = self.serve(server, id, ready, time, 1.0);
                    return self.record(id, start, fixed + time);
                }
            }
        };
        let start = self.serve(Server::Compute(self.engines[index]), id, ready, time, share);
        self.spans.entry(index).or_default().push((start.at, start.at + time));
        self.record(id, start, fixed + time)
    }

    fn tend_message(&mut self, host: Site, step: u32, ready: Moment) {
        if let Some((cpu, share)) = cost::tends_messages(self.arrangement.machine, host) {
            self.serve(Server::Compute(self.engines[cpu]), step, ready, cost::MESSAGE_US, share);
        }
    }

    fn host_step(&mut self, id: u32, ready: Moment) -> Moment {
        let work = self.arrangement.work;
        let machine = self.arrangement.machine;
        let step = self.block.steps[id as usize];
        let time = match step.action {
            Action::Join => return self.record(id, ready, 0.0),
            Action::Run(node) => cost::estimate(work, node, machine, step.site),
            Action::Transfer(transfer) => {
                let transfer = &self.block.transfers[transfer as usize];
                if let Some(from) = transfer.from {
                    let time = transfer.bytes as f64 / (1e3 * machine.network.gb_s);
                    [from, transfer.to].into_iter().for_each(|host| self.tend_message(host, id, ready));
                    let sent = self.serve(Server::Send(from), id, ready, time, 1.0);
                    let received = self.serve(Server::Receive(transfer.to), id, ready, time, 1.0);
                    return self.record(id, sent.max(received), time + machine.network.latency_us);
                }
                cost::host_time(transfer.bytes as f64)
            }
        };
        let threads = self.threads.entry(step.site).or_default();
        let idle = threads.peek().is_some_and(|Reverse((free, ..))| f64::from_bits(*free) <= ready.at);
        let reused = if idle || threads.len() == machine.host_threads { threads.pop() } else { None };
        let (free, lane, cause) = reused.map_or((0, threads.len() as u32, NONE), |thread| thread.0);
        let start = ready.max(Moment { at: f64::from_bits(free), cause });
        threads.push(Reverse(((start.at + time).to_bits(), lane, id)));
        self.items[id as usize].lane = lane;
        self.host_us += time;
        self.record(id, start, time)
    }

    /// The host's last task ended at `submitted`.
    fn finish(mut self, submitted: f64) -> Played {
        let steps = &self.block.steps;
        let ended =
            || (0..).zip(&self.items[..steps.len()]).filter_map(|(id, item)| Some((id, item, item.end?)));
        let last = ended().max_by(|a, b| a.2.total_cmp(&b.2));
        let micros = last.map_or(0.0, |(.., end)| end);
        let wake = ended().map(|(id, _, end)| end + self.wake(id) - micros).fold(0.0, f64::max);
        let cause = |&step: &u32| Some(self.items[step as usize].ready.cause).filter(|&cause| cause != NONE);
        let mut critical: Vec<_> =
            std::iter::successors(last.map(|(id, ..)| id), cause).take(steps.len()).collect();
        critical.reverse();
        let nanos = |micros: f64| (micros * 1e3) as u64;
        let timings = (ended().filter(|&(id, ..)| steps[id as usize].action != Action::Join))
            .map(|(step, item, end)| Timing {
                step,
                lane: item.lane,
                start: nanos(item.start),
                end: nanos(end),
            })
            .collect();

        let visits_host = steps.iter().any(|step| !step.elided && step.site.device().is_none());
        // Such a block waits for all before it, so it cannot start early.
        let running = || ended().map(|(_, item, end)| (item.start, end)).collect();
        let idle = if visits_host { 0.0 } else { (micros - covered(running())).max(0.0) };
        let backlog = (micros - submitted).max(0.0);
        for (device, spans) in self.spans {
            self.loads.entry(device).or_default().busy_seconds = covered(spans) / 1e6;
        }
        let masks = self.block.sequence.iter().flat_map(|sequence| &sequence.queues);
        let fences = masks.zip(&self.arrangement.machine.devices).map(|(mask, device)| {
            QUEUE * device.speed.launch_us * f64::from(mask.count_ones().saturating_sub(1))
        });
        let micros = micros + fences.fold(0.0, f64::max);
        let loads = self.loads.into_iter().collect();
        Played { micros, wake, idle, backlog, visits_host, host_us: self.host_us, loads, timings, critical }
    }
}

/// The time within at least one of these spans.
fn covered(mut spans: Vec<(f64, f64)>) -> f64 {
    spans.sort_unstable_by_key(|span| span.0.to_bits());
    let add = |(sum, reached): (f64, f64), (start, end): (f64, f64)| {
        (sum + (end - start.max(reached)).max(0.0), end.max(reached))
    };
    spans.into_iter().fold((0.0, 0.0), add).0
}

/// The time for which a transfer takes a device's link.
fn crossing(work: &Work, transfer: &Transfer, machine: &Machine, device: usize) -> f64 {
    let seen = transfer.learning_key(work).and_then(|key| machine.learned.devices.get(device)?.nearest(key));
    match seen {
        Some((sample, true)) => sample.micros,
        _ => transfer.bytes as f64 / (1e3 * machine.devices[device].link.gb_s),
    }
}

//! Predicts how long a plan takes, by playing its lowered blocks against the machine's figures.
//!
//! A loop's body is played for its first round and for a later one, which stands for all the rest, so
//! the time taken does not depend on the number of rounds.

mod bound;
mod play;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::play::Load;
use self::play::Played;
pub(crate) use self::play::TimedBlock;
use crate::graph::NodeId;
use crate::plan::block::{Action, Block};
use crate::plan::ir::{Item, Loop, Region, WorkId};
use crate::plan::layout::Arrangement;
use crate::plan::{State, cost, lower};
use crate::types::Number;

/// Below this many loops, one round stands for all. Each level above doubles the walk.
const DEEPEST: usize = 4;

/// What [`Plan::simulate`](crate::Plan::simulate) predicts. Times are in seconds.
///
/// A `while` loop counts as the rounds that it was seen to take, or else 16, and each arm of a branch as half a run of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Simulation {
    /// A run once the data has settled on its devices, with new inputs.
    pub seconds: f64,
    /// The first run, which also uploads what the buffers start with. Building is not included.
    pub first_seconds: f64,
    /// No placement of these kernels makes a run faster: the longest chain or the total work, with each
    /// node at its best and transfers free.
    pub lower_bound_seconds: f64,
    /// The kernel launches of a settled run, with as many rounds of each loop as are expected.
    pub launches: u64,
    /// What each device does in a settled run.
    pub devices: Vec<Load>,
    /// The time that host nodes take in a settled run, summed over all threads.
    pub host_seconds: f64,
    /// The nodes that a settled run waits for, in order, each listed once.
    pub critical_path: Vec<NodeId>,
}

/// What [`predict`] gives.
#[derive(Clone, Copy)]
pub(crate) struct Forecast {
    pub first_us: f64,
    pub later_us: f64,
}

/// Predicts the time of a run on the machine, in time about linear in the size of the graph.
pub(crate) fn simulate(arrangement: Arrangement<'_>) -> Simulation {
    let mut walk = Rehearsal::new(arrangement);
    let first = walk.run(true);
    // The second run still starts from what the first left, which a swap or a reader can change.
    walk.run(false);
    let settled = walk.run(false);

    let mut devices = vec![Load::default(); arrangement.machine.devices.len()];
    let mut blocks = Vec::new();
    let mut host_seconds = 0.0;
    let mut launches = 0.0;
    for nodes in arrangement.work.blocks() {
        let Some(Known { block, played, rounds, .. }) = walk.known.remove(&nodes.start) else { continue };
        for &(device, load) in &played.loads {
            devices[device].busy_seconds += rounds * load.busy_seconds;
            devices[device].upload_seconds += rounds * load.upload_seconds;
            devices[device].download_seconds += rounds * load.download_seconds;
        }
        launches += rounds * block.traffic(arrangement).launches as f64;
        host_seconds += rounds * played.host_us / 1e6;
        let Played { timings, critical, .. } = played;
        blocks.push(TimedBlock { nodes, block: Arc::new(block), rounds, timings, critical });
    }
    // One block's launches overlap the kernels of the one before.
    devices.iter_mut().for_each(|load| load.busy_seconds = load.busy_seconds.min(settled / 1e6));
    let mut seen = FxHashSet::default();
    let steps = blocks.iter().filter(|each| each.rounds > 0.0).flat_map(|each| {
        each.critical.iter().filter_map(|&step| match each.block.steps[step as usize].action {
            Action::Run(node) => Some(node),
            _ => None,
        })
    });
    let critical_path =
        steps.flat_map(|node| arrangement.work.origins(node)).filter(|&node| seen.insert(node)).collect();
    Simulation {
        seconds: settled / 1e6,
        first_seconds: first / 1e6,
        lower_bound_seconds: bound::lower_bound(arrangement, &blocks) / 1e6,
        launches: launches.round() as u64,
        devices,
        host_seconds,
        critical_path,
    }
}

/// Microseconds for one run, the first or a settled one, and its blocks in the order played: a
/// loop's first round, and then one that stands for the rest. Each block's times start at 0.
pub(crate) fn rehearse(arrangement: Arrangement<'_>, first: bool) -> (f64, Vec<TimedBlock>) {
    let mut walk = Rehearsal::new(arrangement);
    for early in [true, false].into_iter().filter(|_| !first) {
        walk.run(early);
    }
    walk.log = Some(Vec::new());
    (walk.run(first), walk.log.unwrap_or_default())
}

/// The times of the first two runs, at less cost than [`simulate`].
pub(crate) fn predict(arrangement: Arrangement<'_>) -> Forecast {
    let mut walk = Rehearsal::new(arrangement);
    let first_us = walk.run(true);
    Forecast { first_us, later_us: walk.run(false) }
}

/// The last time that a block was played.
struct Known {
    entry: State,
    exit: State,
    block: Block,
    played: Played,
    /// How often the current run has executed the block.
    rounds: f64,
}

struct Rehearsal<'p> {
    arrangement: Arrangement<'p>,
    values: Vec<Number>,
    state: State,
    /// By a block's first node.
    known: FxHashMap<u32, Known>,
    micros: f64,
    /// What it would take the host to see the end of the commands in flight.
    wake: f64,
    /// For how long those still run, while the host submits the next block.
    backlog: f64,
    /// What the last block gained by that.
    gained: f64,
    /// Each block that is played, if that is wanted.
    log: Option<Vec<TimedBlock>>,
}

impl<'p> Rehearsal<'p> {
    fn new(arrangement: Arrangement<'p>) -> Self {
        let values = cost::values(arrangement.work, arrangement.machine);
        let state = State::new(arrangement);
        Self {
            arrangement,
            values,
            state,
            known: FxHashMap::default(),
            micros: 0.0,
            wake: 0.0,
            backlog: 0.0,
            gained: 0.0,
            log: None,
        }
    }

    fn run(&mut self, first: bool) -> f64 {
        self.state.give_inputs(self.arrangement, first);
        self.known.values_mut().for_each(|known| known.rounds = 0.0);
        self.region(self.arrangement.work.body(), 1.0, 0);
        self.drain(1.0);
        std::mem::take(&mut self.micros)
    }

    fn drain(&mut self, weight: f64) {
        self.micros += weight * std::mem::take(&mut self.wake);
        self.backlog = 0.0;
    }

    fn region(&mut self, region: &Region, weight: f64, depth: usize) {
        for item in region.items() {
            match item {
                Item::Block(nodes) => self.block(nodes, weight),
                Item::Control(id) => self.control(*id, weight, depth),
            }
        }
    }

    fn control(&mut self, id: WorkId, weight: f64, depth: usize) {
        let control = self.arrangement.work.node(id);
        let parts = cost::first_and_later(control, &self.values, weight, depth < DEEPEST);
        if let Some(found) = control.as_loop().filter(|found| !found.guarded.is_empty()) {
            let looks = (weight * Loop::looks(cost::rounds(control, &self.values))).min(cost::MOST_ROUNDS);
            self.drain(weight);
            parts.iter().for_each(|&weight| self.region(&found.guarded, weight, depth + 1));
            // The round after a look finds the devices idle.
            self.micros += (looks - weight).max(0.0) * self.gained;
            self.region(&found.body, looks, depth + 1);
            return self.drain(looks);
        }
        let reads_values = !self.arrangement.work.accesses(id).is_empty();
        let is_counted = control.as_loop().is_some_and(|found| !found.is_while());
        if reads_values && is_counted {
            self.drain(weight);
        }
        for &weight in &parts {
            if reads_values && !is_counted {
                self.drain(weight);
            }
            control.regions().for_each(|inner| self.region(inner, weight, depth + parts.len() - 1));
        }
    }

    fn block(&mut self, nodes: &Range<u32>, weight: f64) {
        let known = match self.known.remove(&nodes.start) {
            Some(known) if known.entry == self.state => known,
            stale => {
                let rounds = stale.map_or(0.0, |known| known.rounds);
                let (block, exit) = lower::block(self.arrangement, nodes.clone(), &self.state);
                let played = play::play(self.arrangement, &block);
                Known { entry: std::mem::take(&mut self.state), exit, block, played, rounds }
            }
        };
        if known.played.visits_host {
            self.drain(weight);
        }
        if let Some(log) = &mut self.log {
            let timings = known.played.timings.clone();
            let critical = known.played.critical.clone();
            let block = Arc::new(known.block.clone());
            log.push(TimedBlock { nodes: nodes.clone(), block, rounds: weight, timings, critical });
        }
        self.state.clone_from(&known.exit);
        self.gained = known.played.idle.min(self.backlog);
        self.micros += weight * (known.played.micros - self.gained);
        self.wake = known.played.wake;
        self.backlog = known.played.backlog;
        self.known.insert(nodes.start, Known { rounds: known.rounds + weight, ..known });
    }
}

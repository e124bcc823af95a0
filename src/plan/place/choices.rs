//! Where each node may go, and where it is worth going.
//!
//! Equal devices form a group and are judged once, and nodes with the same choices share one list, so
//! hundreds of devices cost little more than one.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::placement::Refusal;
use crate::graph::{Mistake, Pin};
use crate::plan::cost::{self, Evidence};
use crate::plan::ir::{WorkId, WorkOp};
use crate::plan::machine::eligible::Eligibility;
use crate::types::{DeviceKind, Site};

/// Typical microseconds to open a GPU, to compile a program for one or for another device, and to load
/// a program that was compiled before.
const OPEN_GPU: f64 = 400e3;
const BUILD_FOR_GPU: f64 = 250e3;
const BUILD: f64 = 1e6;
const LOAD: f64 = 30e3;

pub(super) struct Choices {
    /// Each is ascending.
    pub sets: Vec<Vec<Site>>,
    /// For each node, its set. `None` follows the data.
    pub of: Vec<Option<u32>>,
    /// The first device of each group, and each device's group.
    pub leaders: Vec<usize>,
    pub groups: Vec<usize>,
    /// For each device, the microseconds before it can start. Empty until [`narrow`](Self::narrow).
    pub setup: Vec<f64>,
}

/// Stands for a set before it is listed.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Able {
    Site(Site),
    Groups(SmallVec<[u16; 4]>),
}

impl Choices {
    pub fn new(judge: &Eligibility<'_>) -> Result<Self, Refusal> {
        let work = judge.work;
        let devices = &judge.machine.devices;
        let built = |device| (0..work.programs.len() as u32).any(|at| judge.builds.on(at, device).is_some());
        let built: Vec<_> = (0..devices.len()).map(built).collect();
        let mut leaders = Vec::<usize>::new();
        let mut groups = Vec::new();
        for (index, device) in devices.iter().enumerate() {
            let same = |&leader: &usize| !built[index] && !built[leader] && devices[leader].is_like(device);
            groups.push(leaders.iter().position(same).unwrap_or_else(|| {
                leaders.push(index);
                leaders.len() - 1
            }));
        }
        let mut choices = Self { sets: Vec::new(), of: Vec::new(), leaders, groups, setup: Vec::new() };
        let mut known = FxHashMap::default();
        for id in work.node_ids() {
            let able = choices.able(judge, id).map_err(|mistake| Refusal { node: id, mistake })?;
            let set = able.map(|able| {
                *known.entry(able).or_insert_with_key(|able| {
                    choices.sets.push(match able {
                        Able::Site(site) => vec![*site],
                        Able::Groups(able) => (judge.machine.device_sites().zip(&choices.groups))
                            .filter_map(|(site, &group)| able.contains(&(group as u16)).then_some(site))
                            .collect(),
                    });
                    choices.sets.len() as u32 - 1
                })
            });
            choices.of.push(set);
        }
        Ok(choices)
    }

    fn able(&self, judge: &Eligibility<'_>, id: WorkId) -> Result<Option<Able>, Mistake> {
        let node = judge.work.node(id);
        let accesses = judge.work.accesses(id);
        let pin = node.directives().pin;
        let images = || accesses.iter().any(|access| judge.work.buffer(access.buffer).image().is_some());
        let devices = || {
            let passes = |&(_, &leader): &(u16, &usize)| match pin {
                Some(Pin::Index(_)) => false,
                Some(Pin::Kind(kind)) if judge.machine.devices[leader].kind != kind => false,
                _ => judge.check(node, accesses, leader).is_ok(),
            };
            let able: SmallVec<_> = (0..).zip(&self.leaders).filter(passes).map(|(group, _)| group).collect();
            // That leaves a pin to one device, or a refusal with its reasons.
            Ok(if able.is_empty() {
                Able::Site(judge.devices(node, accesses)?[0])
            } else {
                Able::Groups(able)
            })
        };
        Ok(Some(match node.op {
            WorkOp::Kernel(_) | WorkOp::Foreign => devices()?,
            WorkOp::Copy | WorkOp::Fill(_) if images() => Able::Site(Site::HOST),
            WorkOp::Copy | WorkOp::CopyBox(_) | WorkOp::Fill(_) | WorkOp::Upload if pin.is_some() => {
                devices()?
            }
            WorkOp::Host if pin.is_some() && judge.machine.hosts > 1 => {
                Able::Site(judge.machine.host_of(Site::Device(judge.pinned(pin)?[0] as u16)))
            }
            WorkOp::Host | WorkOp::Combine(_) | WorkOp::Download | WorkOp::Notify(_) => {
                Able::Site(Site::HOST)
            }
            _ => return Ok(None),
        }))
    }

    /// Empty for a node that follows the data.
    pub fn sites(&self, node: usize) -> &[Site] {
        self.of[node].map_or(&[], |set| &self.sets[set as usize])
    }

    /// The nodes that have a choice.
    pub fn free(&self) -> FixedBitSet {
        (0..self.of.len()).filter(|&node| self.sites(node).len() > 1).collect()
    }

    /// Each node's first choice.
    pub fn firsts(&self) -> Vec<Option<Site>> {
        (0..self.of.len()).map(|node| self.sites(node).first().copied()).collect()
    }

    /// Rules out the devices that are too slow to risk a kernel on, or that take longer to set up than
    /// the expected runs last. Returns from how many runs one of the latter might pay.
    pub fn narrow(&mut self, judge: &Eligibility<'_>) -> Option<f64> {
        let work = judge.work;
        let machine = judge.machine;
        self.setup = self.setup_times(judge);
        let runs = machine.learned.runs.unwrap_or(1.0);
        // A run takes no longer than all of its nodes one after another, where they can start at once.
        let mut total = 0.0;
        let mut guessed = FixedBitSet::with_capacity(self.of.len());
        let soonest = |set: &Vec<Site>| {
            let setup = |site: &&Site| site.device().map_or(0, |device| self.setup[device].to_bits());
            set.iter().min_by_key(setup).copied().unwrap_or(Site::HOST)
        };
        let soonest: Vec<_> = self.sets.iter().map(soonest).collect();
        for (id, weight) in work.node_ids().zip(cost::weights(work, machine)) {
            let Some(site) = self.of[id.index()].map(|set| soonest[set as usize]) else { continue };
            total += weight * cost::estimate(work, id, machine, site);
            if let Some(device) = site.device() {
                let evidence = cost::kernel(work, id, machine, device).evidence;
                guessed.set(id.index(), evidence == Evidence::Guess);
            }
        }
        // Set `2 * n` is what is left of set `n`, and the next is what is left for a guess.
        let mut sets = Vec::new();
        let mut pays_after = None::<f64>;
        for (set, soonest) in self.sets.iter().zip(soonest) {
            let setup = |site: Site| site.device().map_or(0.0, |device| self.setup[device]);
            let (kept, dropped): (Vec<_>, Vec<_>) =
                set.iter().partition(|&&site| setup(site) <= setup(soonest) + runs * total);
            pays_after = dropped.iter().map(|&site| setup(site) / total).chain(pays_after).reduce(f64::min);
            let speed =
                |site: &Site| site.device().map_or(0.0, |device| machine.devices[device].speed.gflops);
            let best = kept.iter().map(speed).fold(0.0, f64::max);
            let safe = kept.iter().copied().filter(|site| speed(site) * cost::MUCH_SLOWER >= best).collect();
            sets.extend([kept, safe]);
        }
        self.sets = sets;
        for (node, set) in self.of.iter_mut().enumerate() {
            *set = set.map(|set| 2 * set + u32::from(guessed.contains(node)));
        }
        pays_after
    }

    fn setup_times(&self, judge: &Eligibility<'_>) -> Vec<f64> {
        let work = judge.work;
        let machine = judge.machine;
        let mut setup = vec![0.0; machine.devices.len()];
        if machine.learned.runs.is_none() {
            return setup;
        }
        // One launch of each program tells whether a device has compiled that before.
        let programs: FxHashMap<_, _> =
            work.node_ids().filter_map(|id| Some((work.node(id).launch()?.program, id))).collect();
        let has = |program, device| judge.builds.on(program, device).is_some();
        let is_open = |&device: &usize| (0..work.programs.len() as u32).any(|program| has(program, device));
        let open: Vec<_> = (0..setup.len()).filter(is_open).collect();
        for (index, device) in machine.devices.iter().enumerate() {
            let gpu = device.kind == DeviceKind::Gpu;
            let twins: Vec<_> =
                open.iter().filter(|&&other| machine.devices[other].is_like(device)).collect();
            for (&program, &id) in &programs {
                // A generated program is built nowhere yet, and has to be somewhere.
                let anyway = !twins.is_empty() && !open.iter().any(|&other| has(program, other));
                setup[index] += match cost::kernel(work, id, machine, index).evidence {
                    _ if anyway || twins.iter().any(|&&twin| has(program, twin)) => 0.0,
                    Evidence::Measured | Evidence::OtherLaunch => LOAD,
                    _ if gpu => BUILD_FOR_GPU,
                    _ => BUILD,
                };
            }
            setup[index] += if gpu && !open.contains(&index) { OPEN_GPU } else { 0.0 };
        }
        for set in &self.sets {
            if let [Site::Device(needed)] = set[..] {
                setup[usize::from(needed)] = 0.0;
            }
        }
        setup
    }
}

//! A block after lowering: the flat list of steps that the executor replays.

mod sequence;

use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

pub(crate) use self::sequence::{Sequence, Slot, Task};
use crate::graph::{Access, BufferIndex};
use crate::plan::ir::{Work, WorkId};
use crate::plan::layout::{Arrangement, View};
use crate::plan::machine::learned::Key;
use crate::types::{Adjacency, Site};

/// From this size a transfer, copy or fill takes long enough to be worth an event.
pub(crate) const LARGE: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    /// In a topological order.
    pub steps: Vec<Step>,
    /// For each step, ascending, the steps that must end before it starts. None is `elided`.
    pub needs: Arc<Adjacency>,
    pub transfers: Vec<Transfer>,
    /// Nodes' accesses with storages for buffers, where a step needs its own copy.
    pub located: Vec<Access>,
    /// For each of `located`, where it is on the step's device.
    pub views: Vec<Option<View>>,
    /// Queues, waits and tasks. `None` if every step is on the first host, and is a task of its own.
    pub sequence: Option<Sequence>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub action: Action,
    /// The device whose queue it goes in, or the host that runs it.
    pub site: Site,
    /// Where its accesses start in `located`, or [`Step::AS_DECLARED`].
    pub located: u32,
    /// It does nothing, and those that would wait for it wait for what it needs instead.
    pub elided: bool,
}

impl Step {
    pub const AS_DECLARED: u32 = u32::MAX;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Runs a node of the work.
    Run(WorkId),
    /// Makes the transfer with this index.
    Transfer(u32),
    /// Only waits, so that many steps can wait for many others.
    Join,
}

/// One hop of data: between a device and its host, or between two hosts.
#[derive(Clone, Debug)]
pub(crate) struct Transfer {
    pub storage: BufferIndex,
    /// The buffer that is in the storage at the time.
    pub buffer: BufferIndex,
    pub range: Range<usize>,
    pub bytes: usize,
    /// `None` fills `to` with the constant that the storage starts with.
    pub from: Option<Site>,
    pub to: Site,
    /// Where the storage is on the device, if either end is one.
    pub view: Option<View>,
    /// It is one leg of a move from a device to another.
    pub relay: bool,
}

impl Transfer {
    /// The key under which its time is learned, if it is a large upload of an input. What the caller has
    /// just written is still in the CPU's caches, and may cross the link more slowly than what calibration sent.
    pub fn learning_key(&self, work: &Work) -> Option<Key> {
        let uploads = self.from.is_some() && self.to.device().is_some() && !self.relay;
        let is_input = work.buffer(self.buffer).role.input;
        (uploads && is_input && self.bytes >= LARGE).then(|| Key::of_upload(self.bytes))
    }
}

/// When a step ran, in nanoseconds: since the pipeline was compiled, or in a prediction since its block began.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Timing {
    pub step: u32,
    /// The device's queue, or the host's thread.
    pub lane: u32,
    pub start: u64,
    pub end: u64,
}

/// The work of one run, counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// Kernel launches.
    pub launches: u64,
    /// Kernel launches on each device.
    pub launches_per_device: Vec<u64>,
    /// Bytes from a host to a device.
    pub bytes_to_devices: u64,
    /// Bytes from a device to a host.
    pub bytes_to_host: u64,
    /// Bytes from one device to another. They pass through host memory, and count only here.
    pub bytes_between_devices: u64,
    /// Bytes from one host to another. The legs before and after count as they would on one host.
    pub bytes_between_hosts: u64,
}

impl Traffic {
    pub(crate) fn new(devices: usize) -> Self {
        Self { launches_per_device: vec![0; devices], ..Self::default() }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.launches += other.launches;
        self.bytes_to_devices += other.bytes_to_devices;
        self.bytes_to_host += other.bytes_to_host;
        self.bytes_between_devices += other.bytes_between_devices;
        self.bytes_between_hosts += other.bytes_between_hosts;
        for (sum, launches) in self.launches_per_device.iter_mut().zip(&other.launches_per_device) {
            *sum += launches;
        }
    }
}

impl Block {
    /// The accesses of a step's node, naming storages.
    #[inline]
    pub fn accesses<'a>(&'a self, work: &'a Work, step: &Step) -> &'a [Access] {
        let Action::Run(node) = step.action else { return &[] };
        let declared = work.accesses(node);
        match step.located {
            Step::AS_DECLARED => declared,
            start => &self.located[start as usize..][..declared.len()],
        }
    }

    /// Those accesses, each with its place on the step's device.
    pub fn operands<'a>(
        &'a self,
        work: &'a Work,
        step: &Step,
    ) -> impl Iterator<Item = (Access, Option<View>)> + 'a {
        let views = self.views.get(step.located as usize..).unwrap_or(&[]).iter().copied();
        self.accesses(work, step).iter().copied().zip(views.chain(std::iter::repeat(None)))
    }

    /// The steps on a host, and all that those wait for.
    pub fn leads_to_host(&self) -> FixedBitSet {
        let mut found = FixedBitSet::with_capacity(self.steps.len());
        for (id, step) in self.steps.iter().enumerate().rev() {
            if found[id] || !step.elided && step.site.device().is_none() {
                found.insert(id);
                found.extend(self.needs.row(id as u32).iter().map(|&need| need as usize));
            }
        }
        found
    }

    pub fn traffic(&self, arrangement: Arrangement<'_>) -> Traffic {
        let mut traffic = Traffic::new(arrangement.machine.devices.len());
        for step in self.steps.iter().filter(|_| self.sequence.is_some()) {
            if let (Action::Run(node), Some(device)) = (step.action, step.site.device())
                && arrangement.work.node(node).launch().is_some()
            {
                traffic.launches += 1;
                traffic.launches_per_device[device] += 1;
            }
        }
        for transfer in self.transfers.iter().filter(|transfer| !arrangement.work.is_table(transfer.buffer)) {
            *match (transfer.from, transfer.to, transfer.relay) {
                (Some(Site::Host(_)), Site::Device(_), true) => &mut traffic.bytes_between_devices,
                (Some(Site::Host(_)), Site::Device(_), false) => &mut traffic.bytes_to_devices,
                (Some(Site::Device(_)), _, false) => &mut traffic.bytes_to_host,
                (Some(Site::Host(_)), Site::Host(_), _) => &mut traffic.bytes_between_hosts,
                _ => continue,
            } += transfer.bytes as u64;
        }
        traffic
    }
}

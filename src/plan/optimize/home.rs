//! Where a generated launch may run.

use crate::graph::Pin;
use crate::plan::ir::{Directives, Work, WorkId};
use crate::plan::machine::eligible::Eligibility;
use crate::plan::{DeviceDescription, Machine};
use crate::types::{Site, Trust};

/// Where a node may run, and how urgently. Nodes that share a launch agree on this.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Home {
    pub pin: Option<Pin>,
    pub priority: i32,
    /// The fastest device that it may run on, for which the generated code is shaped.
    pub device: usize,
}

impl Home {
    /// `None` if no device can run the node.
    pub fn of(judge: &Eligibility<'_>, id: WorkId) -> Option<Self> {
        let node = judge.work.node(id);
        let Directives { pin, priority, .. } = node.directives();
        let allowed = judge.pinned(pin).ok()?;
        let able = if is_generated(judge.work, id) {
            allowed.clone()
        } else {
            judge.devices(node, judge.work.accesses(id)).ok()?.into_iter().filter_map(Site::device).collect()
        };
        let device = fastest(judge.machine, able.iter().copied())?;
        // Placement judges a generated kernel by itself, and would not know what rules a device out.
        let pin = if able.len() == allowed.len() { pin } else { Some(Pin::Index(device)) };
        Some(Self { pin, priority, device })
    }

    /// Keeps a node to devices like the one that its code is shaped for, in kind and in trust.
    pub fn among_alike(self, machine: &Machine) -> Self {
        let own = &machine.devices[self.device];
        let is_of_kind = |device: &&DeviceDescription| device.kind == own.kind;
        let pin = if machine.devices.iter().filter(is_of_kind).any(|device| device.trust() != own.trust()) {
            Some(Pin::Index(self.device))
        } else {
            let is_mixed = !machine.devices.iter().all(|device| is_of_kind(&device));
            self.pin.or(is_mixed.then_some(Pin::Kind(own.kind)))
        };
        Self { pin, ..self }
    }

    pub fn trust(self, machine: &Machine) -> Trust {
        machine.devices[self.device].trust()
    }

    pub fn directives(self, cost_us: Option<f64>) -> Directives {
        Directives { pin: self.pin, priority: self.priority, cost_us, ..Directives::default() }
    }
}

/// Whether a node launches a kernel of the program that is added last. Its pin says where it can run.
pub(super) fn is_generated(work: &Work, id: WorkId) -> bool {
    work.node(id).launch().is_some_and(|launch| launch.program as usize == work.programs.len())
}

/// The first of the fastest.
pub(super) fn fastest(machine: &Machine, devices: impl Iterator<Item = usize>) -> Option<usize> {
    let speed = |&device: &usize| machine.devices[device].speed.gflops;
    devices.min_by(|a, b| speed(b).total_cmp(&speed(a)))
}

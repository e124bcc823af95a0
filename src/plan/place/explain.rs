//! Says why each kernel went where it did. The words are only made when someone asks.

use fixedbitset::FixedBitSet;

use super::choose::Origin;
use crate::graph::NodeId;
use crate::plan::cost::{self, Evidence};
use crate::plan::{Note, Plan};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Verdict {
    /// The nodes that more than one device can run.
    pub free: FixedBitSet,
    pub origin: Origin,
    /// The predicted time of the best placement of the other sort, over that of this one.
    pub rival: Option<f64>,
    pub pays_after: Option<f64>,
}

impl Plan {
    /// A note for each of the user's kernels and each device that it runs on. None with one device.
    pub(crate) fn placement_notes(&self) -> Vec<Note> {
        let mut notes = Vec::new();
        for (id, _, device) in self.launches().filter(|_| self.machine.devices.len() > 1) {
            let text = format!("on device {device}, {}; {}", self.reason(id), self.basis(id, device));
            notes.extend(self.work.origins(id).map(|node| Note { node, text: text.clone() }));
        }
        notes.sort_by_key(|note| note.node);
        notes.dedup();
        notes
    }

    fn reason(&self, id: NodeId) -> String {
        let (verdict, pin) = (&self.placement.verdict, self.work.data().node(id).options().pin);
        if !verdict.free.contains(id.index()) {
            let by_user =
                self.work.origins(id).any(|node| self.graph.declared().node(node).options().pin.is_some());
            return match pin {
                Some(_) if by_user => "as pinned",
                Some(_) => "which runs one part of it",
                None => "the only one that can run it",
            }
            .into();
        }
        let how = match verdict.origin {
            Origin::Home => "the best single device".into(),
            Origin::Clusters => "with the kernels that share its data".into(),
            Origin::Policy => format!("where policy `{}` put it", self.options.policy.name()),
        };
        match (verdict.origin, verdict.rival.filter(|ratio| ratio.is_finite())) {
            (Origin::Home, Some(ratio)) => {
                format!("{how} (using others would take {ratio:.2} times as long)")
            }
            (_, Some(ratio)) => format!("{how} (one device would take {ratio:.2} times as long)"),
            (Origin::Home, None) if verdict.pays_after.is_some() => {
                format!("{how} (another would take longer to set up than it saves)")
            }
            _ => how,
        }
    }

    fn basis(&self, id: NodeId, device: usize) -> String {
        let data = self.work.data();
        let (time, evidence) = cost::kernel(data, data.node(id), data.accesses(id), &self.machine, device);
        let source = match evidence {
            Evidence::Guess => "guessed from its size",
            Evidence::OtherDevice => "scaled from another device",
            Evidence::OtherLaunch => "scaled from another launch",
            Evidence::Hint => "from its hint",
            Evidence::Measured => "measured",
        };
        format!("{time:.1} µs, {source}")
    }
}

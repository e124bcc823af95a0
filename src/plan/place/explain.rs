//! Keeps why a placement won, which the plan itself no longer shows.

use fixedbitset::FixedBitSet;

use super::choose::Origin;
use crate::plan::Plan;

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
    /// Why the kernels that had a choice are where they are, if no fact about one of them says more.
    pub(crate) fn verdict(&self) -> String {
        let Verdict { origin, rival, pays_after, .. } = self.placement.verdict;
        let how = match origin {
            Origin::Home => "the best single device".into(),
            Origin::Clusters => "with the kernels that share its data".into(),
            Origin::Cyclic => "where the tile that it writes is dealt".into(),
            Origin::Greedy => "where it ends soonest".into(),
            Origin::Policy => format!("chosen by policy `{}`", self.options.policy.name()),
        };
        match (origin, rival.filter(|ratio| ratio.is_finite())) {
            (Origin::Home, _) if pays_after.is_some() => {
                "another device takes longer to set up than it saves".into()
            }
            (Origin::Home, Some(ratio)) => format!("{how}; using others takes {ratio:.2} times as long"),
            (_, Some(ratio)) => format!("{how}; one device takes {ratio:.2} times as long"),
            (_, None) => how,
        }
    }
}

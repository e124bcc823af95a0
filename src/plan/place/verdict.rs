//! Keeps why a placement won, which the plan itself no longer shows.

use fixedbitset::FixedBitSet;

/// What proposed a placement.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Proposer {
    #[default]
    Home,
    Clusters,
    Cyclic,
    Policy,
    Greedy,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Verdict {
    /// The nodes that more than one device can run.
    pub free: FixedBitSet,
    pub proposer: Proposer,
    /// The predicted time of the best placement of the other sort, over that of this one.
    pub rival: Option<f64>,
    pub pays_after: Option<f64>,
}

impl Verdict {
    /// Why the kernels that had a choice are where they are, if no fact about one of them says more.
    pub fn explain(&self, policy: &str) -> String {
        let Verdict { proposer, rival, pays_after, .. } = *self;
        let how = match proposer {
            Proposer::Home => "the best single device".into(),
            Proposer::Clusters => "with the kernels that share its data".into(),
            Proposer::Cyclic => "where the tile that it writes is dealt".into(),
            Proposer::Greedy => "where it ends soonest".into(),
            Proposer::Policy => format!("chosen by policy `{policy}`"),
        };
        match (proposer, rival.filter(|ratio| ratio.is_finite())) {
            (Proposer::Home, _) if pays_after.is_some() => {
                "another device takes longer to set up than it saves".into()
            }
            (Proposer::Home, Some(ratio)) => format!("{how}; using others takes {ratio:.2} times as long"),
            (_, Some(ratio)) => format!("{how}; one device takes {ratio:.2} times as long"),
            (_, None) => how,
        }
    }
}

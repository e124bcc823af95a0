//! What the stages have to say about the user's nodes, for `clflow plan` and the reports.

use crate::graph::NodeId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    pub node: NodeId,
    pub text: String,
}

//! What a pass expects of a generated kernel, but only a device can confirm.

use super::node::WorkOp;
use crate::graph::{Access, Launch};

/// That two sequences of kernels, whole copies and swaps leave the same bits. Both are safe on any data, with
/// the params' declared values.
#[derive(Clone)]
pub(crate) struct Claim {
    /// The name of the generated kernel.
    pub kernel: String,
    pub generated: Vec<(WorkOp, Vec<Access>)>,
    /// One round of the nodes that it stands for.
    pub declared: Vec<(WorkOp, Vec<Access>)>,
    pub rounds: u64,
    /// The param that counts those.
    pub counter: Option<u32>,
    /// The elements to compare.
    pub results: Vec<Access>,
}

impl Claim {
    pub fn declared_launches(&self) -> impl Iterator<Item = &Launch> {
        self.declared
            .iter()
            .filter_map(|(op, _)| if let WorkOp::Kernel(launch) = op { Some(&**launch) } else { None })
    }
}

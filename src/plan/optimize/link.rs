//! Gives the generated kernels that are launched a program to be built in.
//!
//! They share one, since each build costs time. If a driver has refused that, each gets its own, and the
//! builds of those show which are at fault.

use std::collections::{BTreeMap, BTreeSet};

use super::generated::Generated;
use crate::clc::Dialect;
use crate::graph::NodeId;
use crate::plan::ir::{Work, WorkId};
use crate::plan::machine::builds::Builds;
use crate::types::Source;

/// A generated kernel that a driver has refused.
pub(super) struct Unbuilt {
    /// The user's nodes that it serves.
    pub nodes: BTreeSet<NodeId>,
    pub error: String,
}

/// Adds the programs to the work.
pub(super) fn link(
    work: &mut Work,
    generated: &Generated,
    dialect: &Dialect,
    builds: &Builds,
) -> Result<(), Vec<Unbuilt>> {
    let mut launches = BTreeMap::<String, Vec<WorkId>>::new();
    for id in work.node_ids() {
        if let Some(launch) = work.node(id).launch().filter(|it| it.program == generated.program) {
            launches.entry(launch.kernel.clone()).or_default().push(id);
        }
    }
    if launches.is_empty() {
        return Ok(());
    }
    let shared = generated.source(launches.keys(), dialect);
    if first_error(builds, &shared).is_none() {
        work.catalog_mut().add_program("generated".into(), shared);
        return Ok(());
    }

    let mut unbuilt = Vec::new();
    for (kernel, ids) in launches {
        let source = generated.source([&kernel], dialect);
        if let Some(error) = first_error(builds, &source) {
            unbuilt.push(Unbuilt { nodes: ids.iter().flat_map(|&id| work.origins(id)).collect(), error });
        }
        let program = work.catalog_mut().add_program("generated".into(), source).index;
        for id in ids {
            if let Some(launch) = work.launch_mut(id) {
                launch.program = program;
            }
        }
    }
    if unbuilt.is_empty() { Ok(()) } else { Err(unbuilt) }
}

/// Marks the launches that a refused kernel stood for, so that no pass takes them again. Returns whether
/// any was new.
pub(super) fn leave_alone(work: &mut Work, unbuilt: &Unbuilt) -> bool {
    let is_served = |&id: &WorkId| work.origins(id).any(|origin| unbuilt.nodes.contains(&origin));
    let served: Vec<_> = work.node_ids().filter(is_served).collect();
    let mut any_new = false;
    for id in served {
        if let Some(launch) = work.launch_mut(id) {
            any_new |= !launch.is_verbatim;
            launch.is_verbatim = true;
        }
    }
    any_new
}

fn first_error(builds: &Builds, source: &Source) -> Option<String> {
    let log = builds.of(source).iter().flatten().find_map(|build| build.as_ref().err())?;
    Some(log.lines().find(|line| line.contains("error")).unwrap_or(log.trim()).to_owned())
}

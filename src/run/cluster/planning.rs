//! Has every rank make the same plan.
//!
//! The planner is pure, so it is enough that all give it the same graph, options, machine and builds.
//! Each rank builds for its own devices and tells the others the outcome. A hash confirms the result.

use std::cell::RefCell;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fingerprint::{self, CONTENTS, Data, PARTS};
use super::{Channel, Cluster, Purpose};
use crate::graph::Graph;
use crate::plan::cost::Timings;
use crate::plan::ir::Claim;
use crate::plan::machine::builds::{Build, Builds};
use crate::plan::{DeviceDescription, Machine, Options, Plan};
use crate::run::compile::{self, Draft, Workshop};
use crate::run::{Error, Result, Runtime, claims};
use crate::types::Source;

#[derive(Serialize, Deserialize)]
struct Introduction {
    parts: [u64; PARTS.len()],
    data: Vec<Data>,
    machine: Machine,
    /// What earlier runs have shown about each of its devices.
    timings: Vec<Timings>,
}

pub(in crate::run) fn plan(
    runtime: &Runtime,
    cluster: &Cluster,
    graph: &Graph,
    options: &Options,
) -> Result<Plan> {
    let channel = &mut *cluster.channel.lock();
    let graph = graph.at_start();
    let own = graph.as_ref().map_err(|error| error.clone().into()).and_then(|graph| {
        let parts = fingerprint::parts(graph.declared(), runtime.settings(), cluster);
        let machine = if compile::needs_devices(graph) { runtime.machine()? } else { runtime.host_machine() };
        let timings = machine.learned.devices.iter().map(|timings| Timings::clone(timings)).collect();
        Ok(Introduction { parts, data: Data::of(graph.declared()), machine, timings })
    });
    let all = channel.gather(Purpose::Describe, own.as_ref().map_err(Clone::clone))?;
    let machine = combine(&all, cluster)?;
    let ranks = Ranks { runtime, channel: RefCell::new(channel), machine: &machine };
    let plan = Draft::on(&ranks, &machine, options, &graph?, Builds::default()).and_then(Draft::finish);
    let hash = plan.as_ref().map(fingerprint::plan).map_err(Clone::clone);
    let hashes = channel.gather(Purpose::Confirm, hash.as_ref().map_err(Clone::clone))?;
    match hashes.iter().position(|hash| *hash != hashes[0]) {
        Some(rank) => Err(Error::Cluster(format!(
            "ranks 0 and {rank} made different plans; they need the same build of clflow, and a policy \
             that always gives the same schedule"
        ))),
        None => plan,
    }
}

/// Lets `plan` build on every rank. All must call this, and ask for the same builds.
pub(in crate::run) fn with_workshop<T>(
    runtime: &Runtime,
    cluster: &Cluster,
    machine: &Machine,
    plan: impl FnOnce(&dyn Workshop) -> T,
) -> T {
    plan(&Ranks { runtime, channel: RefCell::new(&mut cluster.channel.lock()), machine })
}

/// One machine of all the ranks' own, if they were given the same.
fn combine(all: &[Introduction], cluster: &Cluster) -> Result<Machine> {
    let mut machine = Machine { hosts: all.len(), network: cluster.network, ..all[0].machine.clone() };
    machine.devices.clear();
    for (host, other) in all.iter().enumerate() {
        let part = (0..PARTS.len()).find(|&part| other.parts[part] != all[0].parts[part]);
        let data = other.data.iter().zip(&all[0].data).any(|(theirs, first)| theirs.differs_from(first));
        if let Some(what) = part.map(|part| PARTS[part]).or(data.then_some(CONTENTS)) {
            return Err(Error::Cluster(format!(
                "ranks 0 and {host} were given different {what}; every rank needs the same graph and options"
            )));
        }
        let devices = other.machine.devices.iter().cloned();
        machine.devices.extend(devices.map(|device| DeviceDescription { host, ..device }));
        machine.learned.devices.extend(other.timings.iter().cloned().map(Arc::new));
    }
    machine.validate().map_err(|error| Error::Cluster(error.to_string()))?;
    Ok(machine)
}

/// Has each rank build for its own devices.
struct Ranks<'a> {
    runtime: &'a Runtime,
    channel: RefCell<&'a mut Channel>,
    machine: &'a Machine,
}

impl Workshop for Ranks<'_> {
    fn build_each(&self, jobs: &[(&Source, usize)]) -> Result<Vec<Build>> {
        let devices = self.machine.devices_of(self.runtime.rank());
        let own = jobs.iter().filter(|job| devices.contains(&job.1));
        let own: Vec<_> = own.map(|&(source, device)| (source, device - devices.start)).collect();
        let built = if own.is_empty() {
            Ok(Vec::new())
        } else {
            self.runtime.context().and_then(|it| it.build_each(&own))
        };
        let plain = |build: Build| build.map(|kernels| kernels.to_vec()).map_err(|log| log.to_string());
        let built: Result<Vec<_>> = built.map(|built| built.into_iter().map(plain).collect());
        let all = self.channel.borrow_mut().gather(Purpose::Build, built.as_ref().map_err(Clone::clone))?;
        let mut all: Vec<_> = all.into_iter().map(Vec::into_iter).collect();
        let mut next = |device: usize| all[self.machine.devices[device].host].next();
        let outcomes = jobs.iter().map(|job| Some(next(job.1)?.map(Into::into).map_err(Into::into)));
        outcomes
            .collect::<Option<_>>()
            .ok_or_else(|| Error::Cluster("the ranks built different programs".into()))
    }

    fn confirms(&self, plan: &Plan, claim: &Claim) -> Result<bool> {
        let own = self.machine.devices_of(self.runtime.rank());
        let holds =
            own.is_empty() || self.runtime.context().is_ok_and(|it| claims::holds(it, own, plan, claim));
        Ok(self.channel.borrow_mut().gather(Purpose::Build, Ok(&holds))?.into_iter().all(|holds| holds))
    }
}

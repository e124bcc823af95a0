//! Plans a graph for real devices, building each program only where it is needed.
//!
//! A program is first built on one device, for its signatures. The planner assumes that it builds on
//! the others; where a device that it chose turns out not to qualify, it plans again.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::{Result, Runtime, learn};
use crate::graph::{Declarations, Graph, Op, Pin};
use crate::opencl::{self, Context};
use crate::plan::builds::{Build, Builds};
use crate::plan::{Machine, Plan};
use crate::types::Source;

pub(super) fn plan(runtime: &Runtime, graph: &Graph) -> Result<Plan> {
    let _span = tracing::debug_span!("plan").entered();
    graph.validate()?;
    let on_device = |op: &Op| matches!(op, Op::Kernel(_) | Op::Upload);
    let data = graph.declared();
    if data.is_known_plain()
        || !data.nodes.iter().any(|node| on_device(&node.op) || node.options().pin.is_some())
    {
        let options = &runtime.settings().options;
        return Ok(Plan::with_builds(graph, &runtime.host_machine(), options, &Builds::default())?);
    }
    Draft::new(runtime, graph, learn::first_outlook(runtime.settings().learn), Builds::default())?.finish()
}

/// A plan whose programs may not be built yet.
pub(super) struct Draft<'r> {
    context: &'r Context,
    graph: Graph,
    builds: Builds,
    pub plan: Plan,
}

impl<'r> Draft<'r> {
    /// Plans for a pipeline that is expected to make this many `runs`.
    fn new(runtime: &'r Runtime, graph: &Graph, runs: f64, mut builds: Builds) -> Result<Self> {
        let (context, mut machine) = (runtime.context()?, runtime.machine()?);
        machine.learned.runs = Some(runs);
        find_signatures(context, &machine, graph.declared(), &mut builds)?;
        let plan = Plan::with_builds(graph, &machine, &runtime.settings().options, &builds)?;
        Ok(Self { context, graph: graph.clone(), builds, plan })
    }

    /// Plans the graph of `old` again, with the costs that are known now. It opens no device.
    pub fn after(runtime: &'r Runtime, old: &Plan, runs: Option<f64>) -> Result<Self> {
        Self::new(runtime, &old.graph, runs.unwrap_or(learn::first_outlook(false)), old.builds.clone())
    }

    /// How many builds of generated programs it needs.
    pub fn generated(&self) -> usize {
        let declared =
            |source: &Source| self.graph.declared().programs.iter().any(|each| each.source == *source);
        untried(&self.plan, &self.builds).into_iter().filter(|(source, _)| !declared(source)).count()
    }

    pub fn finish(mut self) -> Result<Plan> {
        loop {
            let untried = untried(&self.plan, &self.builds);
            build_all(self.context, &untried, &mut self.builds)?;
            if untried.is_empty() || self.plan.survives(&self.builds) {
                return Ok(Plan { builds: self.builds, ..self.plan });
            }
            self.plan = Plan::with_builds(&self.graph, &self.plan.machine, &self.plan.options, &self.builds)?;
        }
    }
}

/// Each program and device that a plan uses, and that no build has been tried for.
fn untried<'p>(plan: &'p Plan, builds: &Builds) -> Vec<(&'p Source, usize)> {
    let programs = &plan.work.data().programs;
    let used: BTreeSet<_> =
        plan.launches().map(|(_, launch, device)| (launch.program as usize, device)).collect();
    (used.into_iter().map(|(program, device)| (&programs[program].source, device)))
        .filter(|&(source, device)| builds.of(source).get(device).is_none_or(Option::is_none))
        .collect()
}

/// Builds each program on the devices most likely to run it, until all its kernels have been seen.
pub(super) fn find_signatures(
    context: &Context,
    machine: &Machine,
    data: &Declarations,
    builds: &mut Builds,
) -> Result<()> {
    let mut wanted = vec![(FxHashSet::default(), None); data.programs.len()];
    for (node, launch) in data.nodes.iter().filter_map(|node| Some((node, node.launch()?))) {
        let (kernels, pin) = &mut wanted[launch.program as usize];
        kernels.insert(&*launch.kernel);
        pin.get_or_insert(node.options().pin);
    }
    for (program, (mut kernels, pin)) in data.programs.iter().zip(wanted) {
        let mut devices: Vec<_> = (0..machine.devices.len()).collect();
        let pinned = |&index: &usize| {
            [Pin::Index(index), Pin::Kind(machine.devices[index].kind)].map(Some).contains(&pin.flatten())
        };
        let speed = |&index: &usize| machine.devices[index].speed.gflops;
        devices.sort_by(|a, b| pinned(b).cmp(&pinned(a)).then(speed(b).total_cmp(&speed(a))));
        for device in devices {
            if kernels.is_empty() {
                break;
            }
            let known = builds.of(&program.source).get(device).cloned().flatten();
            let outcome = known.map_or_else(|| build(context, &program.source, device), Ok)?;
            for signature in outcome.iter().flat_map(|signatures| signatures.iter()) {
                kernels.remove(&*signature.name);
            }
            builds.record(&program.source, device, outcome);
        }
    }
    Ok(())
}

/// One thread for each device, since opening one and compiling for it can each take a second.
fn build_all(context: &Context, jobs: &[(&Source, usize)], builds: &mut Builds) -> Result<()> {
    let devices: BTreeSet<_> = jobs.iter().map(|&(_, device)| device).collect();
    std::thread::scope(|scope| {
        let start = |device: usize| {
            let own = jobs.iter().filter(move |job| job.1 == device);
            scope.spawn(move || {
                own.map(|&(source, _)| Ok((source, device, build(context, source, device)?))).collect()
            })
        };
        for thread in devices.into_iter().map(start).collect::<Vec<_>>() {
            let built: Result<Vec<_>> =
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            built?.into_iter().for_each(|(source, device, outcome)| builds.record(source, device, outcome));
        }
        Ok(())
    })
}

pub(super) fn build(context: &Context, source: &Source, device: usize) -> Result<Build> {
    let _span = tracing::debug_span!("build", device).entered();
    match context.program(device, source) {
        Ok(program) => Ok(Ok(program.signatures().into())),
        Err(opencl::Error::Build { log, .. }) => Ok(Err(log.into())),
        Err(error) => Err(error.into()),
    }
}

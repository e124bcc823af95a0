//! Plans a graph for real devices, building each program only where it is needed.
//!
//! A program is first built on one device, for its signatures. The planner assumes that it builds on
//! the others; where a device that it chose turns out not to qualify, it plans again.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::compiler_thread::CompilerThread;
use super::{Result, Runtime, claims, learn};
use crate::graph::{Declarations, Graph, Op, Pin};
use crate::opencl::{self, Context};
use crate::plan::ir::Claim;
use crate::plan::machine::builds::{Build, Builds};
use crate::plan::{Machine, Options, Plan};
use crate::types::Source;

/// Builds programs for the devices of a machine.
pub(super) trait Workshop {
    /// The outcome for each program and device, in order.
    fn build_each(&self, jobs: &[(&Source, usize)]) -> Result<Vec<Build>>;

    /// Whether the devices confirm a claim of a plan whose programs are built.
    fn confirms(&self, plan: &Plan, claim: &Claim) -> Result<bool>;
}

pub(super) fn needs_devices(graph: &Graph) -> bool {
    let on_device = |op: &Op| matches!(op, Op::Kernel(_) | Op::Foreign(_) | Op::Upload);
    let data = graph.declared();
    !data.is_known_plain()
        && data.nodes.iter().any(|node| on_device(&node.op) || node.options().pin.is_some())
}

/// `finish` makes the plan from the draft, if there are devices to build for.
pub(super) fn plan(
    runtime: &Runtime,
    graph: &Graph,
    options: &Options,
    finish: impl FnOnce(Draft<'_>) -> Result<Plan>,
) -> Result<Plan> {
    let _span = tracing::debug_span!("plan").entered();
    let graph = &graph.at_start()?;
    if !needs_devices(graph) {
        return Ok(Plan::with_builds(graph, &runtime.host_machine(), options, &Builds::default())?);
    }
    let runs = learn::first_outlook(runtime.settings().learn);
    finish(Draft::new(runtime, graph, options, runs, Builds::default())?)
}

/// Reads a program's headers for the planner. A later plan keeps those that the first was built with.
pub(super) fn read_headers(source: &Source, builds: &mut Builds) {
    let wanted = source.text.contains("include") && builds.files(source).is_empty();
    if let Some(Ok(files)) = wanted.then(|| source.files()) {
        builds.record_files(source, files);
    }
}

/// A plan whose programs may not be built yet.
pub(super) struct Draft<'r> {
    context: &'r dyn Workshop,
    graph: Graph,
    builds: Builds,
    pub plan: Plan,
}

impl<'r> Draft<'r> {
    /// Plans for a pipeline that is expected to make this many `runs`.
    fn new(
        runtime: &'r Runtime,
        graph: &Graph,
        options: &Options,
        runs: f64,
        builds: Builds,
    ) -> Result<Self> {
        let mut machine = runtime.machine()?;
        machine.learned.runs = Some(runs);
        Self::on(runtime.context()?, &machine, options, graph, builds)
    }

    /// Plans for any machine that `context` builds for.
    pub fn on(
        context: &'r dyn Workshop,
        machine: &Machine,
        options: &Options,
        graph: &Graph,
        mut builds: Builds,
    ) -> Result<Self> {
        find_signatures(context, machine, graph.declared(), &mut builds)?;
        for program in &graph.declared().programs {
            read_headers(&program.source, &mut builds);
            if options.resizable {
                builds.keep_readings(&program.source);
            }
        }
        let plan = Plan::with_builds(graph, machine, options, &builds)?;
        Ok(Self { context, graph: graph.clone(), builds, plan })
    }

    pub fn into_builds(self) -> Builds {
        self.builds
    }

    /// Plans the graph of `old` again, with the costs that are known now. It opens no device.
    pub fn after(runtime: &'r Runtime, old: &Plan, options: &Options, runs: Option<f64>) -> Result<Self> {
        Self::new(
            runtime,
            &old.graph,
            options,
            runs.unwrap_or(learn::first_outlook(false)),
            old.builds.clone(),
        )
    }

    /// The same graph on the same machine.
    pub fn with_options(&self, options: &Options) -> Result<Self> {
        Self::on(self.context, &self.plan.machine, options, &self.graph, self.builds.clone())
    }

    /// The builds of generated programs that it needs, each with its device.
    pub fn generated(&self) -> Vec<(&Source, usize)> {
        let declared =
            |source: &Source| self.graph.declared().programs.iter().any(|each| each.source == *source);
        untried(&self.plan, &self.builds).into_iter().filter(|(source, _)| !declared(source)).collect()
    }

    /// As [`finish`](Self::finish), for a draft that was made for the devices of `context`.
    pub fn finish_in_background(self, context: Context) -> CompilerThread<Result<Plan>> {
        let Self { graph, builds, plan, .. } = self;
        CompilerThread::start(move |_| Draft { context: &context, graph, builds, plan }.finish())
    }

    pub fn finish(mut self) -> Result<Plan> {
        loop {
            let untried = untried(&self.plan, &self.builds);
            build_all(self.context, &untried, &mut self.builds)?;
            if (untried.is_empty() || self.plan.survives(&self.builds)) && self.try_claims()? {
                return Ok(Plan { builds: self.builds, ..self.plan });
            }
            self.plan = Plan::with_builds(&self.graph, &self.plan.machine, &self.plan.options, &self.builds)?;
        }
    }

    /// Returns whether all are confirmed. The next plan does not make those that are not.
    fn try_claims(&mut self) -> Result<bool> {
        let work = &self.plan.work;
        let mut are_all_confirmed = true;
        for claim in &work.claims {
            if !self.context.confirms(&self.plan, claim)? {
                are_all_confirmed = false;
                for launch in claim.declared_launches() {
                    self.builds
                        .record_refuted(&work.programs[launch.program as usize].source, &launch.kernel);
                }
            }
        }
        Ok(are_all_confirmed)
    }
}

/// Each program and device that a plan uses, and that no build has been tried for.
fn untried<'p>(plan: &'p Plan, builds: &Builds) -> Vec<(&'p Source, usize)> {
    let programs = &plan.work.programs;
    let used: BTreeSet<_> =
        plan.launches().map(|(_, launch, device)| (launch.program as usize, device)).collect();
    (used.into_iter().map(|(program, device)| (&programs[program].source, device)))
        .filter(|&(source, device)| builds.of(source).get(device).is_none_or(Option::is_none))
        .collect()
}

/// Builds each program on the devices most likely to run it, until all its kernels have been seen.
pub(super) fn find_signatures(
    context: &dyn Workshop,
    machine: &Machine,
    data: &Declarations,
    builds: &mut Builds,
) -> Result<()> {
    let mut wanted = BTreeMap::<u32, (FxHashSet<&str>, Option<Option<Pin>>)>::new();
    for (node, launch) in data.nodes.iter().filter_map(|node| Some((node, node.launch()?))) {
        let (kernels, pin) = wanted.entry(launch.program).or_default();
        kernels.insert(&*launch.kernel);
        pin.get_or_insert(node.options().pin);
    }
    for (program, (mut kernels, pin)) in wanted {
        let program = &data.programs[program as usize];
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
            let outcome = known.map_or_else(
                || context.build_each(&[(&program.source, device)]).map(|mut one| one.remove(0)),
                Ok,
            )?;
            for signature in outcome.iter().flat_map(|signatures| signatures.iter()) {
                kernels.remove(&*signature.name);
            }
            builds.record(&program.source, device, outcome);
        }
    }
    Ok(())
}

fn build_all(context: &dyn Workshop, jobs: &[(&Source, usize)], builds: &mut Builds) -> Result<()> {
    let outcomes = jobs.iter().zip(context.build_each(jobs)?);
    outcomes.for_each(|(&(source, device), outcome)| builds.record(source, device, outcome));
    Ok(())
}

impl Workshop for Context {
    /// One thread for each device, since opening one and compiling for it can each take a second.
    fn build_each(&self, jobs: &[(&Source, usize)]) -> Result<Vec<Build>> {
        let devices: BTreeSet<_> = jobs.iter().map(|&(_, device)| device).collect();
        let on = |device: usize| -> Result<Vec<_>> {
            let own = jobs.iter().enumerate().filter(|(_, job)| job.1 == device);
            own.map(|(index, &(source, _))| Ok((index, build(self, source, device)?))).collect()
        };
        let mut built = std::thread::scope(|scope| {
            let threads: Vec<_> =
                devices.iter().skip(1).map(|&device| scope.spawn(move || on(device))).collect();
            let mut built = devices.first().map_or(Ok(Vec::new()), |&device| on(device))?;
            for thread in threads {
                built.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok::<_, super::Error>(built)
        })?;
        built.sort_unstable_by_key(|(index, _)| *index);
        Ok(built.into_iter().map(|(_, outcome)| outcome).collect())
    }

    fn confirms(&self, plan: &Plan, claim: &Claim) -> Result<bool> {
        Ok(claims::holds(self, 0..self.devices().len(), plan, claim))
    }
}

/// Whatever keeps a program from one device is a failed build there, since another may do its work.
pub(super) fn build(context: &Context, source: &Source, device: usize) -> Result<Build> {
    let _span = tracing::debug_span!("build", device).entered();
    match context.program(device, source) {
        Ok(program) => Ok(Ok(program.signatures().into())),
        Err(opencl::Error::Build { log, .. }) => Ok(Err(log.into())),
        Err(error @ (opencl::Error::Released | opencl::Error::Forked)) => Err(error.into()),
        Err(error) => Ok(Err(error.to_string().into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A real driver, except that it refuses generated code with a copy of the kernel `bad`.
    struct Picky(Context);

    impl Workshop for Picky {
        fn build_each(&self, jobs: &[(&Source, usize)]) -> Result<Vec<Build>> {
            let each = |&(source, device): &(&Source, usize)| match source.text.contains("_bad(") {
                true => Ok(Err("error: not this one".into())),
                false => build(&self.0, source, device),
            };
            jobs.iter().map(each).collect()
        }

        fn confirms(&self, plan: &Plan, claim: &Claim) -> Result<bool> {
            self.0.confirms(plan, claim)
        }
    }

    #[test]
    fn only_the_nodes_of_a_generated_kernel_that_does_not_build_run_as_declared() {
        let mut graph = Graph::new();
        let kernel = |name| format!("kernel void {name}(global int* x) {{ x[get_global_id(0)]++; }}");
        // SAFETY: nothing runs.
        let program = unsafe { graph.program("main", kernel("good") + &kernel("bad")) };
        for name in ["good", "bad"] {
            let x = graph.output::<i32>(name, [4096]);
            for _ in 0..3 {
                graph.kernel(program, name).global([4096]).args(x.read_write().element());
            }
        }
        let context = Context::from_devices(&opencl::devices().unwrap()[..1]).unwrap();
        let machine = Runtime::builder().devices(context.clone()).build().unwrap().machine().unwrap();
        let picky = Picky(context);
        let draft = Draft::on(&picky, &machine, &Options::new(), &graph, Builds::default()).unwrap();
        let plan = draft.finish().unwrap();
        assert_eq!(plan.traffic().launches, 1 + 3);
        assert!(plan.notes.iter().any(|note| note.text.ends_with("does not build: error: not this one")));
    }
}

//! Launches kernels. What was checked for one launch of a kernel is not checked again for the next.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::kernel_cache::{Demands, Kernels, KnownKernel, LaunchForm};
use super::pace::CostHint;
use super::task::Work;
use super::{Accesses, NODE, Result, Stream};
use crate::graph::{
    Access, Argument, KernelArgs, KernelBuilder, Launch, Mistake, Node, NodeKind, Op, Pin, Program, Subject,
};
use crate::plan::infer::{Answer, Call, KernelReading};
use crate::plan::machine::eligible::Eligibility;
use crate::plan::{bind, check_values};
use crate::run::compile;
use crate::run::engine::command::{Command, Parameter, Value};
use crate::run::launch::nd_range;
use crate::types::{Site, Source};

/// A kernel launch that is being described. Its methods are those of a graph's
/// [`KernelBuilder`].
#[must_use = "nothing runs until `enqueue` is called"]
#[derive(Debug)]
pub struct KernelLaunch<'s>(&'s mut Stream);

impl KernelLaunch<'_> {
    #[inline]
    fn with(self, change: impl FnOnce(KernelBuilder<'_>) -> KernelBuilder<'_>) -> Self {
        change(KernelBuilder::new(self.0.graph.edit(), NODE));
        self
    }

    /// The number of work items along one to three axes, the fastest-varying first.
    pub fn global(self, size: impl AsRef<[usize]>) -> Self {
        self.with(|node| node.global(size))
    }

    /// The size of a work-group. Without it the driver chooses.
    pub fn local(self, size: impl AsRef<[usize]>) -> Self {
        self.with(|node| node.local(size))
    }

    /// The global id of the first work item.
    pub fn offset(self, offset: impl AsRef<[usize]>) -> Self {
        self.with(|node| node.offset(offset))
    }

    /// Appends one argument, or a tuple of them.
    pub fn args(self, args: impl KernelArgs) -> Self {
        self.with(|node| node.args(args))
    }

    /// Names it in errors, notices and profiles, in place of its kernel.
    pub fn name(self, name: &str) -> Self {
        self.with(|node| node.name(name))
    }

    /// Runs it on this device, or on one of this kind. Otherwise it goes to the device that holds the
    /// most of its data, or to the fastest.
    pub fn device(self, pin: impl Into<Pin>) -> Self {
        self.with(|node| node.device(pin))
    }

    /// Says how long it takes, in microseconds, where earlier launches are no guide. Only a slow launch
    /// gets a queue to itself.
    pub fn cost_us(self, microseconds: f64) -> Self {
        self.with(|node| node.cost_us(microseconds))
    }

    /// Checks the launch and enqueues it. The first launch of a program on a device builds it.
    pub fn enqueue(self) -> Result<()> {
        self.0.launch()
    }
}

impl Stream {
    /// Declares an OpenCL C program.
    ///
    /// # Safety
    ///
    /// As for [`Graph::program`](crate::Graph::program): every kernel of it that the stream launches must
    /// stay within its buffers and keep to the accesses that its launch declares.
    pub unsafe fn program(&mut self, name: &str, source: impl Into<Source>) -> Program {
        self.kernels.indices.push(FxHashMap::default());
        // SAFETY: the caller vouches for the same.
        unsafe { self.graph.program(name, source) }
    }

    /// Starts describing a launch of the kernel `name` of `program`.
    #[inline]
    pub fn kernel(&mut self, program: Program, name: &str) -> KernelLaunch<'_> {
        let data = self.graph.edit();
        // The last launch's node is used again, for its allocations.
        match data.nodes.last_mut() {
            Some(Node { op: Op::Kernel(launch), name: given, accesses, options })
                if self.kernels.program == Some(program) && data.catalog.mistake.is_none() =>
            {
                if launch.kernel != name {
                    name.clone_into(&mut launch.kernel);
                    self.kernels.current = None;
                }
                [&mut launch.global, &mut launch.local, &mut launch.offset].into_iter().for_each(Vec::clear);
                launch.arguments.clear();
                launch.casts.clear();
                (*given, *accesses, *options) = Default::default();
                data.accesses.clear();
                data.names.truncate(self.names);
            }
            _ => self.start_launch(program, name),
        }
        KernelLaunch(self)
    }

    #[inline(never)]
    fn start_launch(&mut self, program: Program, name: &str) {
        self.reset();
        self.graph.kernel(program, name);
        self.kernels.program = Some(program);
        self.kernels.current = None;
    }

    fn launch(&mut self) -> Result<()> {
        let sound = self.graph.declared().mistake.is_none() && !self.damaged;
        let repeated = sound && self.find_kernel().is_some_and(|index| self.repeat(index));
        if repeated { Ok(()) } else { self.launch_anew() }
    }

    #[inline(never)]
    fn launch_anew(&mut self) -> Result<()> {
        let mut accesses = self.checked()?;
        let index = self.find_kernel().map_or_else(|| self.learn_kernel(), Ok)?;
        // A repeat is not bound again, and may name buffers of other shapes.
        let may_repeat = !bind::depends_on_shapes(&self.kernels.known[index].signature);
        let form = LaunchForm::of(self.graph.declared(), self.described()).filter(|_| may_repeat);
        let answer =
            self.bind(index, &mut accesses).map_err(|mistake| self.refuse(Subject::Node(NODE), mistake))?;
        let form = form.map(|form| form.inferred(&answer, &accesses));
        let (site, kernel) = self.place_kernel(index, &accesses)?;
        let device = site.device().expect("kernels run on devices");
        let parameters = self.parameters(&accesses, site, device)?;
        for access in accesses.iter().filter(|access| self.slots[access.buffer.index()].home.is_some()) {
            self.check_flags(access, site).map_err(|mistake| self.refuse(Subject::Node(NODE), mistake))?;
        }
        let data = self.graph.declared();
        let launch = self.described();
        if launch.work_items() == 0 {
            return Ok(());
        }
        let cost_hint = CostHint::of_launch(kernel, launch, &accesses, data.node(NODE).options().cost_us);
        let command = Command::Launch { kernel, parameters, range: nd_range(launch) };
        let name = match data.text(data.node(NODE).name) {
            "" => self.kernels.known[index].name.clone(),
            given => given.into(),
        };
        self.prepare(&accesses, site)?;
        let task =
            self.enqueue(NodeKind::Kernel, name, site, &accesses, Work::Command(device, command, cost_hint));
        self.kernels.last[index] =
            form.zip(task).map(|(form, task)| form.ran_as(self.described(), site, task));
        Ok(())
    }

    #[inline]
    pub(super) fn described(&self) -> &Launch {
        self.graph.declared().node(NODE).launch().expect("a launch is being described")
    }

    /// The devices that can run the node, fastest first.
    pub(super) fn able_devices(&self, accesses: &[Access]) -> Result<Vec<Site>> {
        let data = self.graph.declared();
        let options = &self.runtime.settings().options;
        let judge = Eligibility {
            work: data,
            machine: &self.machine,
            builds: self.kernels.builds.for_launch(data, data.node(NODE).launch()),
            options,
        };
        let able = judge
            .devices(data.node(NODE), accesses)
            .map_err(|mistake| self.refuse(Subject::Node(NODE), mistake))?;
        Ok(self.ranking.iter().copied().filter(|site| able.contains(site)).collect())
    }

    /// The index of the node's kernel among those known.
    #[inline]
    fn find_kernel(&mut self) -> Option<usize> {
        if self.kernels.current.is_none() {
            let launch = self.described();
            self.kernels.current = self.kernels.indices[launch.program as usize].get(&launch.kernel).copied();
        }
        self.kernels.current
    }

    #[cold]
    fn learn_kernel(&mut self) -> Result<usize> {
        let data = self.graph.declared();
        let builds = &mut self.kernels.builds;
        let launch = data.node(NODE).launch().expect("a launch is being described");
        if builds.for_launch(data, Some(launch)).signature(launch).is_none() {
            compile::find_signatures(&self.context, &self.machine, data, builds)?;
        }
        let signature = match bind::signature(launch, &self.kernels.builds.for_launch(data, Some(launch))) {
            Ok(Some(signature)) => signature.clone(),
            Ok(None) => {
                let error = self.able_devices(&[]).expect_err("the program builds for no device");
                // The cause may pass, as a lack of memory does.
                self.kernels.builds.forget(&data.programs[launch.program as usize].source);
                return Err(error);
            }
            Err(mistake) => return Err(self.refuse(Subject::Node(NODE), mistake)),
        };
        let Kernels { indices, known, last, builds, readings: programs, .. } = &mut self.kernels;
        let program = programs.entry(launch.program).or_insert_with(|| {
            let source = &data.programs[launch.program as usize].source;
            compile::read_headers(source, builds);
            builds.readings(source)
        });
        last.push(None);
        indices[launch.program as usize].insert(launch.kernel.clone(), known.len());
        known.push(KnownKernel {
            name: (*launch.kernel).into(),
            signature,
            reading: KernelReading::new(program, &launch.kernel),
            objects: vec![None; self.keys.devices],
            judged: None,
        });
        Ok(known.len() - 1)
    }

    #[inline]
    fn bind(&mut self, index: usize, accesses: &mut Accesses) -> Result<Arc<Answer>, Mistake> {
        let data = self.graph.edit();
        let Op::Kernel(mut launch) = std::mem::replace(&mut data.node_mut(NODE).op, Op::Nothing) else {
            unreachable!("a launch is being described")
        };
        let KnownKernel { signature, reading, .. } = &mut self.kernels.known[index];
        let bound = bind::kernel(data, signature, &mut launch, accesses).and_then(|()| {
            let mut call = Call { data, launch: &mut launch, declared: &data.accesses, accesses };
            let answer = reading.read_next(&call);
            reading.check(&call, &answer)?;
            reading.refine(&mut call, &answer);
            Ok(answer)
        });
        accesses.iter_mut().for_each(|access| *access = bind::settled(data, &launch, *access));
        data.node_mut(NODE).op = Op::Kernel(launch);
        bound
    }

    /// Chooses the node's device, and returns it with the index of the kernel there.
    #[inline]
    fn place_kernel(&mut self, index: usize, accesses: &[Access]) -> Result<(Site, u32)> {
        let data = self.graph.declared();
        let launch = self.described();
        let local = |argument: &Argument| if let Argument::Local(bytes) = argument { *bytes } else { 0 };
        let demands = Demands {
            pin: data.node(NODE).options().pin,
            group: nd_range(launch).local,
            local_bytes: launch.arguments.iter().map(local).fold(0, usize::saturating_add),
            bytes: accesses
                .iter()
                .map(|access| data.buffer(access.buffer).bytes())
                .fold(0, usize::saturating_add),
        };
        let known = &self.kernels.known[index];
        if let Some((_, able)) = known.judged.as_ref().filter(|(judged, _)| *judged == demands) {
            let site = self.nearest(able, accesses);
            if let Some(kernel) = site.device().and_then(|device| known.objects[device]) {
                return Ok((site, kernel));
            }
        }
        self.judge_kernel(index, accesses, demands)
    }

    /// A program is taken to build for a device until it has been tried there.
    fn judge_kernel(&mut self, index: usize, accesses: &[Access], demands: Demands) -> Result<(Site, u32)> {
        let able = self.able_devices(accesses)?;
        let site = self.nearest(&able, accesses);
        let device = site.device().expect("kernels run on devices");
        let program = self.described().program;
        let source = &self.graph.declared().programs[program as usize].source;
        let Kernels { builds, built, known, .. } = &mut self.kernels;
        let known = &mut known[index];
        if known.objects[device].is_none() {
            if builds.of(source).get(device).is_none_or(Option::is_none) {
                builds.record(source, device, compile::build(&self.context, source, device)?);
                return self.judge_kernel(index, accesses, demands);
            }
            let kernel = match built.entry((program, device)) {
                Entry::Occupied(built) => built.get().kernel(&known.name)?,
                Entry::Vacant(new) => {
                    new.insert(self.context.program(device, source)?).kernel(&known.name)?
                }
            };
            let kernels = &mut self.shared.lock().store.kernels;
            known.objects[device] = Some(kernels.len() as u32);
            kernels.push(Mutex::new(kernel));
        }
        known.judged = Some((demands, able));
        Ok((site, known.objects[device].expect("it was just made")))
    }

    #[inline]
    fn parameters(&mut self, accesses: &[Access], site: Site, device: usize) -> Result<Vec<Parameter>> {
        let data = self.graph.declared();
        let arguments = &data.node(NODE).launch().expect("a launch is being described").arguments;
        let mut parameters = Vec::with_capacity(arguments.len());
        for argument in arguments {
            let parameter = match argument {
                Argument::Buffer(index) => {
                    let id = accesses[*index as usize].buffer;
                    Parameter::Memory((data.buffer(id).len > 0).then(|| self.keys.of(id, site) as u32))
                }
                other => Parameter::plain(other, |sampling| {
                    match self.kernels.samplers.entry((device, sampling)) {
                        Entry::Occupied(known) => Ok(*known.get()),
                        Entry::Vacant(new) => {
                            let sampler = self.context.sampler(device, sampling)?;
                            let samplers = &mut self.shared.lock().store.samplers;
                            samplers.push(sampler);
                            Ok(*new.insert(samplers.len() as u32 - 1))
                        }
                    }
                })?,
            };
            // With no params, only a number that does not fit fails to become a constant.
            if let Parameter::Value(Value::Varying(_)) = parameter {
                check_values(&self.graph, &[])?;
            }
            parameters.push(parameter);
        }
        Ok(parameters)
    }
}

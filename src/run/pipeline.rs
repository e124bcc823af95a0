//! A compiled graph with its buffers.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::background::{self, Amount, Background, RunRequest};
use super::engine::{Engine, Lineage, Occasion};
use super::handle::Ticket;
use super::programs::BuiltPrograms;
use super::sizes::Sizes;
use super::{Canceller, Error, Result, Run, Runtime, Stats};
use crate::graph::{Buffer, BufferId, BufferIndex, Graph, Mistake, Param, ParamKind, Resizable, Subject};
use crate::plan::{Plan, Profile, check_values};
use crate::types::{Number, Storable};

type Listener = Arc<dyn Fn(&Result<Stats>) + Send + Sync>;

/// A graph that is planned, built and allocated, to run any number of times.
///
/// Buffers keep their contents from one run to the next, wherever they are, so a run moves only what
/// has changed. Setting or reading a buffer first waits for the runs that were started. Dropping the
/// pipeline cancels those.
///
/// Its own host nodes and their callbacks cannot use it: they get [`Error::OwnPipeline`], as a panic
/// from the methods that return no `Result`.
pub struct Pipeline {
    pub(super) runtime: Runtime,
    /// A plan for the current sizes, for what all of those share.
    pub(super) plan: Arc<Plan>,
    pub(super) plans: Arc<Lineage>,
    programs: BuiltPrograms,
    pub(super) engine: Arc<Mutex<Engine>>,
    pub(super) values: Arc<[Number]>,
    /// Whether the params' values and the inputs are known to be good for a run.
    pub(super) checked: bool,
    pub(super) params_changed: bool,
    /// `None` if the graph has no shape names.
    pub(super) sizes: Option<Box<Sizes>>,
    listeners: Vec<Listener>,
    pub(super) runs: Canceller,
    background: Option<Background>,
    /// Whether a run was enqueued on a stream since the last `start`.
    streamed: bool,
}

impl Runtime {
    /// Checks and plans a graph, builds its programs and allocates its buffers.
    ///
    /// # Errors
    /// As [`plan`](Self::plan), and if memory cannot be allocated or deferred data cannot be read.
    pub fn compile(&self, graph: &Graph) -> Result<Pipeline> {
        let Some(graph) = Resizable::of(graph) else { return self.compile_for_one_size(graph) };
        let _span = tracing::debug_span!("compile").entered();
        Pipeline::following(self, Sizes::start(self, graph)?, BuiltPrograms::default())
    }

    /// As [`compile`](Self::compile), but shape names keep their starting values.
    pub(crate) fn compile_for_one_size(&self, graph: &Graph) -> Result<Pipeline> {
        let _span = tracing::debug_span!("compile").entered();
        Pipeline::new(self, Arc::new(self.first_plan(graph, &self.settings().options)?))
    }

    /// Checks and plans a graph, and builds its programs. It allocates no buffers.
    ///
    /// # Errors
    /// If the graph is invalid, needs a driver that is missing, or has a node that no device can build or
    /// run.
    pub fn plan(&self, graph: &Graph) -> Result<Plan> {
        self.plan_with(graph, &self.settings().options)
    }
}

impl Pipeline {
    pub(super) fn new(runtime: &Runtime, plan: Arc<Plan>) -> Result<Self> {
        Self::with_programs(runtime, plan, BuiltPrograms::default())
    }

    fn following(runtime: &Runtime, sizes: Sizes, programs: BuiltPrograms) -> Result<Self> {
        let mut pipeline = Self::with_programs(runtime, sizes.first.clone(), programs)?;
        pipeline.sizes = Some(Box::new(sizes));
        Ok(pipeline)
    }

    fn with_programs(runtime: &Runtime, plan: Arc<Plan>, programs: BuiltPrograms) -> Result<Self> {
        let engine = Engine::new(runtime, plan.clone(), programs.clone())?;
        Ok(Self {
            programs,
            runtime: runtime.clone(),
            plans: engine.lineage(),
            engine: Arc::new(Mutex::new(engine)),
            values: plan.work.param_values().into(),
            plan,
            checked: false,
            params_changed: false,
            sizes: None,
            listeners: Vec::new(),
            runs: Canceller::default(),
            background: None,
            streamed: false,
        })
    }

    /// Another pipeline for the same plan, with buffers of its own as the graph declares them, such as
    /// for another thread. Nothing is planned or built again.
    ///
    /// # Errors
    /// If its memory cannot be allocated, or deferred data cannot be read.
    pub fn instance(&self) -> Result<Self> {
        let latest = self.plans.latest();
        match &self.sizes {
            Some(sizes) => Self::following(&self.runtime, sizes.instance(latest), self.programs.clone()),
            None => Self::with_programs(&self.runtime, latest.clone(), self.programs.clone()),
        }
    }

    /// How it runs. A pipeline that [learns](super::RuntimeBuilder::learn) may change this between runs.
    pub fn plan(&self) -> &Plan {
        self.plans.latest()
    }

    /// Plans again now for many runs, with all that is known of the costs, rather than when that has
    /// paid for itself. Buffers, params and callbacks stay as they are, also if this fails.
    ///
    /// Returns `false`, and keeps the old plan, if the graph has no kernels, a failure has spoiled a
    /// buffer, a profile has yet to be taken, a header has changed, or a device cannot hold both plans'
    /// buffers for a moment.
    ///
    /// # Errors
    /// If planning, building or moving the buffers fails.
    pub fn replan(&mut self) -> Result<bool> {
        self.follow_inputs()?;
        let mut engine = self.try_settled()?;
        let changed = engine.review(Occasion::Asked)?;
        let plans = engine.lineage();
        drop(engine);
        self.plans = plans;
        Ok(changed)
    }

    /// Tunes its kernels now, rather than when its runs have paid for that, and says what came of each.
    ///
    /// This builds specialised versions of each kernel that is launched as it was written, and times them
    /// with several work-groups on random data. The fastest is kept if it gives the same bits. A runtime that
    /// [learns](super::RuntimeBuilder::learn) remembers the choice on disk. No buffer or param changes.
    ///
    /// # Errors
    /// If one of its own nodes calls this, or its devices are gone.
    pub fn tune(&mut self) -> Result<Vec<super::Tuning>> {
        self.follow_inputs()?;
        self.try_settled()?.tune()
    }

    /// The bytes that it has allocated on each device: the plan's, and more for frames in flight.
    pub fn bytes_per_device(&self) -> Vec<u64> {
        self.settled().spares().bytes_per_device()
    }

    /// The most bytes that it has held on each device, which may have been during a change of plan.
    pub fn peak_bytes_per_device(&self) -> Vec<u64> {
        self.settled().peak_with(&[])
    }

    /// Replaces the contents of a buffer, image or tile. If one axis of its shape is a
    /// [name](Graph::size), the length of `data` gives that its value; see also [`set_shaped`](Self::set_shaped).
    ///
    /// # Errors
    /// If the buffer is another graph's, or `data` has another length.
    pub fn set<T: Storable>(&mut self, buffer: Buffer<T>, data: &[T]) -> Result<()> {
        self.set_bytes(buffer.id(), bytemuck::cast_slice(data))
    }

    /// As [`set`](Self::set), from native bytes.
    ///
    /// # Errors
    /// As [`set`](Self::set).
    pub fn set_bytes(&mut self, buffer: BufferId, bytes: &[u8]) -> Result<()> {
        if let Some(shape) = self.shape_for(buffer, bytes.len())? {
            return self.set_bytes_shaped(buffer, &shape, bytes);
        }
        let buffer = self.resolve_for(buffer, bytes)?;
        self.try_settled()?.write(buffer, bytes)?;
        self.note_given(buffer);
        Ok(())
    }

    /// Lets `fill` write a buffer's new contents straight into the memory that they are uploaded from.
    /// It must write all of them: what the slice holds at first is unspecified.
    ///
    /// # Errors
    /// If the buffer is another graph's.
    pub fn set_with<T: Storable>(&mut self, buffer: Buffer<T>, fill: impl FnOnce(&mut [T])) -> Result<()> {
        self.resolve(buffer)?;
        self.set_bytes_with(buffer.id(), |bytes| fill(bytemuck::cast_slice_mut(bytes)))
    }

    /// As [`set_with`](Self::set_with), as native bytes.
    ///
    /// # Errors
    /// As [`set_with`](Self::set_with).
    pub fn set_bytes_with(&mut self, buffer: BufferId, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let shape = smallvec::SmallVec::<[_; 4]>::from_slice(self.full_shape(buffer)?);
        self.set_shaped_with(buffer, &shape, fill)
    }

    /// Gives the pipeline of a graph that was loaded again the state that it can keep.
    #[cfg(feature = "cli")]
    pub(crate) fn carry_over_to(&mut self, new: &mut Self) -> Result<()> {
        self.try_settled()?.carry_over_to(&mut *new.try_settled()?)
    }

    /// Sets a param for the runs that start from now on. Nothing is planned again.
    ///
    /// # Errors
    /// If the param is another graph's, is a loop's counter, or decides a size.
    pub fn set_param<T: Into<Number>>(&mut self, param: Param<T>, value: T) -> Result<()> {
        let index = self.settable(param)?;
        let value = value.into();
        Arc::make_mut(&mut self.values)[index] = value;
        self.params_changed = true;
        if let Some(sizes) = &mut self.sizes {
            sizes.set_params.note(self.plan.graph.declared(), index, value);
        }
        Ok(())
    }

    /// The contents of an output, or of a tile of one, in the memory that they were downloaded to.
    ///
    /// # Errors
    /// If it is no output of this graph or its download fails, and [`Error::Spoiled`] if a failed run
    /// left it incomplete and nothing has written it since.
    pub fn get<T: Storable>(&self, buffer: Buffer<T>) -> Result<&[T]> {
        self.get_bytes(buffer.id()).map(bytemuck::cast_slice)
    }

    /// As [`get`](Self::get), as native bytes.
    ///
    /// # Errors
    /// As [`get`](Self::get).
    pub fn get_bytes(&self, buffer: BufferId) -> Result<&[u8]> {
        if let Some(sizes) = &self.sizes {
            let id = self.resolve_output(buffer)?;
            self.full_shape(buffer)?;
            if let Some(waiting) = sizes.waiting(id) {
                return Ok(waiting.bytes());
            }
        }
        let buffer = self.resolve_output(buffer)?;
        let bytes = std::ptr::from_ref(self.try_settled()?.read(buffer)?);
        // SAFETY: the engine leaves them alone until a run or a write, and each needs `&mut self`.
        Ok(unsafe { &*bytes })
    }

    /// Runs the graph, on this thread as far as one thread is enough, and waits for it.
    ///
    /// After a failure, the nodes that depend on the failed one are skipped, as is all that has not
    /// started by the next loop or branch. Buffers keep what the other nodes wrote, and the next run goes ahead.
    ///
    /// # Errors
    /// The first failure, or a refusal if an input has no contents or a param's value does not fit.
    pub fn run(&mut self) -> Result<Stats> {
        self.run_times(1)
    }

    /// Runs the graph `times` times back to back, with no wait between, and waits for the last. This
    /// counts as one run for [`on_complete`](Self::on_complete), and stops at the first failure.
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub fn run_times(&mut self, times: u64) -> Result<Stats> {
        self.run_now(Amount::Times(times))
    }

    pub(super) fn run_now(&mut self, amount: Amount) -> Result<Stats> {
        self.runs.settle()?;
        let request = self.request(amount)?;
        let ticket = request.ticket.clone();
        ticket.alert.scope.hold_up_caller();
        background::execute(&self.engine, request, |_| None);
        ticket.wait()
    }

    /// Starts a run and returns at once. It follows the runs started before it, and first waits for
    /// those that were enqueued on a [`Stream`](super::Stream).
    ///
    /// # Errors
    /// Only the refusals of [`run`](Self::run); its failures come from the [`Run`].
    pub fn start(&mut self) -> Result<Run> {
        if self.streamed {
            self.runs.settle()?;
            self.streamed = false;
        }
        let background = self.background.take().map_or_else(|| Background::new(self.engine.clone()), Ok)?;
        let run = self.request(Amount::Times(1)).map(|request| {
            let run = Run(request.ticket.clone());
            background.send(request);
            run
        });
        self.background = Some(background);
        run
    }

    /// Calls `callback` at the end of every run that starts from now on, however it ends.
    pub fn on_complete(&mut self, callback: impl Fn(&Result<Stats>) + Send + Sync + 'static) {
        self.listeners.push(Arc::new(callback));
    }

    /// A handle that cancels this pipeline's runs from any thread.
    pub fn canceller(&self) -> Canceller {
        self.runs.clone()
    }

    /// The times of the runs since this was last called, if the runtime was built to
    /// [`profile`](super::RuntimeBuilder::profile).
    pub fn take_profile(&mut self) -> Option<Profile> {
        self.settled().take_profile()
    }

    fn request(&mut self, amount: Amount) -> Result<RunRequest> {
        self.follow_inputs()?;
        self.checked_request(amount)
            .inspect_err(|error| _ = self.try_settled().map(|mut engine| engine.refuse(error)))
    }

    fn checked_request(&mut self, amount: Amount) -> Result<RunRequest> {
        if !self.checked {
            self.try_settled()?.check_inputs()?;
            self.checked = true;
        }
        let values = self.values();
        let devices = self.plan.machine.devices.len();
        Ok(RunRequest { ticket: self.ticket()?, values, amount, devices })
    }

    pub(super) fn ticket(&mut self) -> Result<Arc<Ticket>> {
        if self.params_changed {
            check_values(&self.plan.graph, &self.values)?;
            self.params_changed = false;
        }
        let ticket = self.runs.issue();
        for listener in self.listeners.iter().cloned() {
            ticket.on_complete(Box::new(move |result| listener(result)));
        }
        Ok(ticket)
    }

    /// The ticket of a run that a stream will execute, and that of the run which it must follow.
    pub(super) fn streamed_ticket(&mut self) -> Result<(Arc<Ticket>, Option<Arc<Ticket>>)> {
        let previous = self.runs.unfinished();
        let ticket = self.ticket()?;
        self.streamed = true;
        Ok((ticket, previous))
    }

    pub(super) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The engine, with no run queued and nothing in flight.
    pub(super) fn try_settled(&self) -> Result<MutexGuard<'_, Engine>> {
        self.runs.settle()?;
        Ok(self.engine.lock())
    }

    /// For the methods that cannot fail. The panic fails the node that called one.
    pub(super) fn settled(&self) -> MutexGuard<'_, Engine> {
        self.try_settled().unwrap_or_else(|error| panic!("{error}"))
    }

    pub(super) fn engine(&self) -> Arc<Mutex<Engine>> {
        self.engine.clone()
    }

    pub(super) fn values(&self) -> Arc<[Number]> {
        self.values.clone()
    }

    /// The buffer behind an id, if `bytes` are all of its contents.
    pub(super) fn resolve_for(&self, buffer: BufferId, bytes: &[u8]) -> Result<BufferIndex> {
        let data = self.plan.graph.declared();
        let id = self.resolve_any(buffer)?;
        self.check_length(id, data.buffer(id).len, bytes.len()).map(|()| id)
    }

    /// Refuses `bytes` that are not `len` elements of a buffer.
    pub(super) fn check_length(&self, id: BufferIndex, len: usize, bytes: usize) -> Result<()> {
        let given = self.elements_in(id, bytes)?;
        if given == len {
            return Ok(());
        }
        let buffer = self.plan.graph.declared().buffer_name(id).into();
        Err(self.refuse(Mistake::WrongLength { buffer, len, given }))
    }

    /// How many of a buffer's elements `bytes` are, if that is a whole number.
    pub(super) fn elements_in(&self, id: BufferIndex, bytes: usize) -> Result<usize> {
        let data = self.plan.graph.declared();
        let size = data.buffer(id).ty.size();
        if bytes.is_multiple_of(size) {
            return Ok(bytes / size);
        }
        let name = data.buffer_name(id);
        Err(self.invalid(&format!("`{name}` has elements of {size} bytes, but {bytes} bytes were given")))
    }

    /// The buffer behind an id, if it can be read.
    pub(super) fn resolve_output(&self, buffer: BufferId) -> Result<BufferIndex> {
        let data = self.plan.graph.declared();
        let id = self.resolve_any(buffer)?;
        let whole = data.buffer(id).tile_of().unwrap_or(id);
        if !data.buffer(whole).role.output {
            return Err(self.plan.graph.error(data.subject(whole), Mistake::NotAnOutput).into());
        }
        Ok(id)
    }

    /// The index of a param that can change between runs.
    pub(super) fn settable<T>(&self, param: Param<T>) -> Result<usize> {
        let data = self.plan.graph.declared();
        let index = match data.resolve_param(param.graph, param.index) {
            Some(_) => param.index as usize,
            None => self.moved_param(param)?,
        };
        let declared = &data.params[index];
        match declared.kind {
            ParamKind::Free => Ok(index),
            ParamKind::Index => Err(self.invalid("a loop's counter cannot be set")),
            _ if self
                .sizes
                .as_ref()
                .is_some_and(|sizes| sizes.graph.names.position(&declared.name).is_some()) =>
            {
                Err(self.invalid(&format!(
                    "`{}` is a shape name; set an input, or use `set_size`",
                    declared.name
                )))
            }
            ParamKind::Fixed | ParamKind::Size => {
                Err(self.refuse(Mistake::FixedParam(declared.name.clone())))
            }
        }
    }

    pub(super) fn resolve<T: Storable>(&self, buffer: Buffer<T>) -> Result<BufferIndex> {
        let data = self.plan.graph.declared();
        let id = self.resolve_any(buffer.id())?;
        data.resolve(Buffer::<T>::from_id(data.handle(id)))
            .map(|_| id)
            .map_err(|mistake| self.refuse(mistake))
    }

    pub(super) fn resolve_any(&self, buffer: BufferId) -> Result<BufferIndex> {
        match self.plan.graph.declared().resolve_any(buffer) {
            Ok(_) => Ok(buffer.id),
            Err(_) => self.moved_buffer(buffer),
        }
    }

    pub(super) fn invalid(&self, why: &str) -> Error {
        self.refuse(Mistake::Invalid(why.into()))
    }

    pub(super) fn refuse(&self, mistake: Mistake) -> Error {
        self.plan.graph.error(Subject::Graph, mistake).into()
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.runs.cancel();
        if self.runs.unfinished().is_none_or(|last| last.check_caller().is_ok()) {
            self.background.take().into_iter().for_each(Background::stop);
        }
    }
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pipeline").field("plan", self.plan()).finish_non_exhaustive()
    }
}

//! Runs compiled graphs.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use clflow::run::Canceller;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Lent};
use crate::device_array::DeviceArray;
use crate::frames::Frames;
use crate::loan::{self, Lender, Loan, Remote};
use crate::pace::Pace;
use crate::plan::{Plan, Profile, Record};
use crate::process::ProcessBound;
use crate::values::{self, Failure, Names, Values};
use crate::{calls, error, waiting};

impl Remote for Canceller {
    const NAME: &str = "pipeline";

    fn cancel(&self) {
        self.cancel();
    }

    fn waits_for_caller(&self) -> bool {
        self.waits_for_caller()
    }
}

#[pyclass(frozen, module = "clflow._clflow")]
pub struct Pipeline {
    pub lender: Lender<clflow::Pipeline, Canceller>,
    pub names: Arc<Names>,
    pace: Mutex<Pace>,
    /// Of the last run that succeeded.
    pub stats: Arc<Mutex<Option<clflow::run::Stats>>>,
}

/// What a call does between setting values and reading outputs.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    Nothing,
    Run(u64),
    Update,
}

impl Pipeline {
    pub fn new(pipeline: clflow::Pipeline, graph: clflow::Graph) -> Self {
        Self::with_names(pipeline, Arc::new(Names::new(graph)))
    }

    fn with_names(pipeline: clflow::Pipeline, names: Arc<Names>) -> Self {
        let canceller = pipeline.canceller();
        let pace = Mutex::new(Pace::of(names.graph()));
        Self { lender: Lender::new(pipeline, canceller), names, pace, stats: Arc::default() }
    }

    /// Converts the values of a call, waits for its turn, and says whether a run with them will be brief.
    pub fn begin(&self, given: &Bound<'_, PyDict>) -> PyResult<(Loan<clflow::Pipeline>, Values, bool)> {
        let values = self.names.values(given)?;
        let loan = self.lender.borrow(given.py())?;
        let is_brief = self.pace.lock().expects_brief(&values) && self.lender.remote()?.is_idle();
        Ok((loan, values, is_brief))
    }

    /// Does work that may take any time.
    fn work<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut clflow::Pipeline) -> clflow::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        self.lender.work(py, self.lender.borrow(py)?, false, work)?.1.map_err(error::run)
    }

    /// Sets values, does an action and reads the outputs if asked, all in one turn and one release of the GIL.
    fn execute<'py>(
        &self,
        given: &Bound<'py, PyDict>,
        action: Action,
        reads: bool,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = given.py();
        let (loan, values, is_brief) = self.begin(given)?;
        let is_brief = is_brief && !matches!(action, Action::Run(2..));
        let outputs = reads.then(|| self.names.outputs.clone());
        let began = Instant::now();
        let (_loan, outcome) = self.lender.work(py, loan, is_brief, move |pipeline| {
            values.apply(pipeline)?;
            let stats = match action {
                Action::Nothing => None,
                Action::Run(times) => Some(pipeline.run_times(times)?),
                Action::Update => Some(pipeline.update()?),
            };
            let contents =
                outputs.iter().flat_map(|all| all.iter()).map(|(_, it)| values::read(pipeline, *it));
            Ok::<_, Failure>((stats, contents.collect::<clflow::Result<Vec<Lent>>>()?))
        })?;
        let (stats, contents) = outcome?;
        if action == Action::Run(1) {
            self.pace.lock().note_run(began.elapsed());
        }
        if stats.is_some() {
            *self.stats.lock() = stats;
        }
        values::results(py, &self.names.outputs, &contents, true)
    }

    /// Keeps the stats of a run that goes on in the background.
    pub fn started(&self, run: clflow::Run) -> PyResult<Run> {
        let kept = self.stats.clone();
        run.on_complete(move |result| {
            if let Ok(stats) = result {
                *kept.lock() = Some(stats.clone());
            }
        });
        Ok(Run { run: ProcessBound::new(run), runs: self.lender.remote()?.clone() })
    }
}

#[pymethods]
impl Pipeline {
    fn run<'py>(&self, values: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
        self.execute(values, Action::Run(1), true)
    }

    fn run_times(&self, times: u64, values: &Bound<'_, PyDict>) -> PyResult<Option<Stats>> {
        self.execute(values, Action::Run(times), false).map(|_| self.stats())
    }

    fn update<'py>(&self, values: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
        self.execute(values, Action::Update, true)
    }

    fn set(&self, values: &Bound<'_, PyDict>) -> PyResult<()> {
        self.execute(values, Action::Nothing, false).map(drop)
    }

    fn results<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.execute(&PyDict::new(py), Action::Nothing, true)
    }

    fn get<'py>(&self, py: Python<'py>, name: &str, copy: bool) -> PyResult<Bound<'py, PyAny>> {
        let buffer = self.names.buffer(name)?;
        let loan = self.lender.borrow(py)?;
        let is_idle = self.lender.remote()?.is_idle();
        let (_loan, contents) = self.lender.work(py, loan, is_idle, move |it| values::read(it, buffer))?;
        contents.map_err(error::run)?.to_python(py, copy)
    }

    fn get_into(&self, name: &str, target: &Bound<'_, PyAny>) -> PyResult<()> {
        let buffer = self.names.buffer(name)?;
        let array = DeviceArray::new(target, Some(buffer.ty))?;
        self.work(target.py(), move |pipeline| {
            pipeline.get_into(buffer.id, &array.beside(pipeline, buffer.id)?)
        })
    }

    fn inspect<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let buffer = self.names.buffer(name)?;
        let (bytes, shape) = self.work(py, move |pipeline| {
            let bytes = pipeline.inspect_bytes(buffer.id)?;
            let shape = values::used_shape(buffer.ty, pipeline.full_shape(buffer.id)?, &bytes);
            Ok((bytes, shape))
        })?;
        arrays::from_bytes(py, buffer.ty, &shape, &bytes)
    }

    fn start(&self, values: &Bound<'_, PyDict>) -> PyResult<Run> {
        let py = values.py();
        let (loan, values, is_brief) = self.begin(values)?;
        let (_, run) = self.lender.work(py, loan, is_brief, move |pipeline| {
            values.apply(pipeline)?;
            Ok::<_, Failure>(pipeline.start()?)
        })?;
        self.started(run?)
    }

    /// The pipeline takes the sizes of `first`.
    fn frames(&self, depth: usize, first: &Bound<'_, PyDict>) -> PyResult<Frames> {
        Frames::open(self, depth, first)
    }

    fn on_complete(&self, py: Python<'_>, callback: Py<PyAny>) -> PyResult<()> {
        self.lender.borrow(py)?.on_complete(calls::run_callback(callback));
        Ok(())
    }

    fn stats(&self) -> Option<Stats> {
        self.stats.lock().clone().map(Stats::from)
    }

    fn plan(&self, py: Python<'_>) -> PyResult<Plan> {
        Ok(Plan(self.lender.borrow(py)?.plan().clone()))
    }

    fn instance(&self, py: Python<'_>) -> PyResult<Self> {
        Ok(Self::with_names(self.work(py, |pipeline| pipeline.instance())?, self.names.clone()))
    }

    fn replan(&self, py: Python<'_>) -> PyResult<bool> {
        self.work(py, clflow::Pipeline::replan)
    }

    fn tune(&self, py: Python<'_>) -> PyResult<Vec<Tuning>> {
        let convert = |it: clflow::run::Tuning| Tuning {
            kernel: it.kernel,
            device: it.device,
            speedup: it.speedup,
            description: it.description,
        };
        Ok(self.work(py, clflow::Pipeline::tune)?.into_iter().map(convert).collect())
    }

    fn bytes_per_device(&self, py: Python<'_>, peak: bool) -> PyResult<Vec<u64>> {
        self.work(py, move |it| Ok(if peak { it.peak_bytes_per_device() } else { it.bytes_per_device() }))
    }

    fn take_profile(&self, py: Python<'_>) -> PyResult<Option<Profile>> {
        Ok(self
            .work(py, |pipeline| Ok(pipeline.take_profile()))?
            .map(Box::new)
            .map(Record::Pipeline)
            .map(Profile))
    }

    fn cancel(&self) -> PyResult<()> {
        self.lender.remote().map(Canceller::cancel)
    }

    fn is_idle(&self) -> PyResult<bool> {
        self.lender.remote().map(Canceller::is_idle)
    }

    /// Unless it `waits`, it leaves a pipeline that is in use.
    fn close(&self, py: Python<'_>, waits: bool) -> PyResult<()> {
        if waits || self.lender.is_free_and(|_| true) { self.lender.close(py) } else { Ok(()) }
    }
}

#[pyclass(frozen, module = "clflow._clflow")]
pub struct Run {
    run: ProcessBound<clflow::Run>,
    /// Those of its pipeline.
    runs: Canceller,
}

#[pymethods]
impl Run {
    /// Waits for at most `seconds`, and says whether it is over. Ctrl-C cancels it.
    fn wait_for(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<bool> {
        let run = error::unforked(&self.run)?;
        if run.is_finished() || seconds.is_some_and(|seconds| seconds <= 0.0) {
            return Ok(run.is_finished());
        }
        if self.runs.waits_for_caller() {
            return Err(loan::own_use(Canceller::NAME));
        }
        let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        waiting::within(py, limit, |time| run.wait_for(time)).inspect_err(|_| run.cancel())
    }

    /// How a run that is over ended.
    fn outcome(&self) -> PyResult<Stats> {
        let (sender, receiver) = mpsc::channel();
        error::unforked(&self.run)?.on_complete(move |result| drop(sender.send(result.clone())));
        let result = receiver.try_recv().map_err(|_| error::new("Error", "the run is not over"))?;
        result.map(Stats::from).map_err(error::run)
    }

    fn cancel(&self) -> PyResult<()> {
        error::unforked(&self.run).map(clflow::Run::cancel)
    }

    fn on_complete(&self, py: Python<'_>, callback: Py<PyAny>) -> PyResult<()> {
        let run = error::unforked(&self.run)?;
        waiting::briefly(py, || run.on_complete(calls::run_callback(callback)))
    }
}

/// What one run did.
#[pyclass(frozen, get_all, module = "clflow")]
pub struct Stats {
    /// From the start of its first step to the end of its last.
    seconds: f64,
    /// Kernel launches.
    launches: u64,
    /// Kernel launches on each device.
    launches_per_device: Vec<u64>,
    /// Bytes from the host to a device.
    bytes_to_devices: u64,
    /// Bytes from a device to the host.
    bytes_to_host: u64,
    /// Bytes from one device to another.
    bytes_between_devices: u64,
}

impl From<clflow::run::Stats> for Stats {
    fn from(stats: clflow::run::Stats) -> Self {
        let traffic = stats.traffic;
        Self {
            seconds: stats.seconds,
            launches: traffic.launches,
            launches_per_device: traffic.launches_per_device,
            bytes_to_devices: traffic.bytes_to_devices,
            bytes_to_host: traffic.bytes_to_host,
            bytes_between_devices: traffic.bytes_between_devices,
        }
    }
}

#[pymethods]
impl Stats {
    fn __repr__(&self) -> String {
        let Self { seconds, launches, bytes_to_devices, bytes_to_host, .. } = self;
        format!(
            "<clflow.Stats: {seconds:.6} s, {launches} launches, {bytes_to_devices} B up, {bytes_to_host} B down>"
        )
    }
}

/// What came of tuning one kernel.
#[pyclass(frozen, get_all, module = "clflow")]
pub struct Tuning {
    /// The kernel's name.
    kernel: String,
    /// The device's index.
    device: usize,
    /// How many times as fast a typical launch became.
    speedup: f64,
    /// What was changed, or why nothing was.
    description: String,
}

#[pymethods]
impl Tuning {
    fn __repr__(&self) -> String {
        format!("<clflow.Tuning of {}: {:.2}x, {}>", self.kernel, self.speedup, self.description)
    }
}

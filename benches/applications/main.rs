//! Whole applications on the fastest device, under clflow, one in-order queue and a CUDA Graph.
//!
//!     cargo bench --bench applications -- [--small] [FOLDER] [NAME]...
//!
//! It runs the graph files in FOLDER whose names contain a NAME. `graphs/settings.toml` says how a folder
//! gives their inputs and small sizes. Both peers are derived from the graph file.
//!
//! A run lasts from inputs in pinned host memory to outputs there. A cold time also covers building and
//! allocating, with the device open and every cache empty.

mod application;
mod cuda;
mod flatten;
mod queue;
mod runner;
mod script;
mod table;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clflow::opencl::{Context, Source};
use clflow::{Graph, Runtime};

use self::application::{Application, Contents, Result, Size, check_meaningful, check_same_bits, floats};
use self::cuda::{Cuda, Graphs};
use self::queue::InOrder;
use self::runner::{Clflow, Peer, Runner};
use self::script::Script;
use self::table::Row;

const OWN_FOLDER: &str = "benches/applications/graphs";
/// With a driver's own cache, whichever built a program second would have it for nothing.
const NO_DRIVER_CACHES: [(&str, &str); 2] = [("CUDA_CACHE_DISABLE", "1"), ("POCL_KERNEL_CACHE", "0")];
/// Another compiler rounds otherwise, so this share of CUDA's elements may differ from the queue's.
/// A float differs if it is off by this share of its own magnitude and the mean one together.
const CUDA_TOLERANCE: f64 = 0.01;

struct Request {
    folder: PathBuf,
    filters: Vec<String>,
    size: Size,
}

impl Request {
    fn from_arguments() -> Result<Self> {
        let mut request = Self { folder: OWN_FOLDER.into(), filters: Vec::new(), size: Size::Full };
        for argument in std::env::args().skip(1) {
            match argument.as_str() {
                // Cargo passes this.
                "--bench" => {}
                "--small" => request.size = Size::Small,
                option if option.starts_with('-') => return Err("usage: [--small] [FOLDER] [NAME]...".into()),
                path if path.contains('/') || Path::new(path).is_dir() => request.folder = path.into(),
                _ => request.filters.push(argument),
            }
        }
        Ok(request)
    }

    fn applications(&self) -> Result<Vec<Application>> {
        let mut all = Application::all_in(&self.folder)?;
        if !self.filters.is_empty() {
            all.retain(|application| self.filters.iter().any(|filter| application.name.contains(filter)));
        }
        if all.is_empty() {
            return Err(format!("no graph file in {} has such a name", self.folder.display()).into());
        }
        Ok(all)
    }
}

struct Bench {
    size: Size,
    /// These are apart, so that neither finds a program that the other has built.
    peer_context: Context,
    clflow_context: Context,
    cuda: Option<Cuda>,
}

/// An application at one size.
struct Case<'a> {
    application: &'a Application,
    graph: Graph,
    inputs: Contents,
}

impl Bench {
    fn new(size: Size, cache: &Path) -> Result<Self> {
        let all = Context::all()?;
        let device = &all.devices()[all.fastest_device()];
        println!("on {device}");
        let open = |cache: Option<PathBuf>| -> Result<Context> {
            let context = Context::from_devices(std::slice::from_ref(device))?;
            context.set_cache_dir(cache);
            // Opens the device and loads its compiler, which the first application would otherwise pay for.
            context.program(0, &Source::new("kernel void start(global int* x) { x[0] = 0; }"))?;
            Ok(context)
        };
        Ok(Self {
            size,
            peer_context: open(None)?,
            clflow_context: open(Some(cache.into()))?,
            cuda: Cuda::load().inspect_err(|error| println!("without CUDA: {error}")).ok(),
        })
    }

    /// Fills in what it can of `row`. A peer's failure is only printed, and clflow's is returned.
    fn measure(&self, application: &Application, row: &mut Row) -> Result<()> {
        let graph = application.open(self.size)?;
        let case = Case { application, inputs: application.inputs(&graph, &self.peer_context)?, graph };
        let report =
            |peer: &str, error: &dyn std::error::Error| eprintln!("{}, {peer}: {error}", application.name);
        let mut expected = None;
        if let Ok(script) = Script::new(&case.graph).inspect_err(|error| report("peers", &**error)) {
            expected =
                self.time_queue(&case, &script, row).inspect_err(|error| report("queue", &**error)).ok();
            if let Err(error) = self.time_cuda(&case, &script, expected.as_ref(), row) {
                report("CUDA Graph", &*error);
            }
        }
        self.time_clflow(&case, expected.as_ref(), row)
    }

    /// Returns the outputs.
    fn time_queue(&self, case: &Case<'_>, script: &Script, row: &mut Row) -> Result<Contents> {
        let start = Instant::now();
        let mut peer = Peer::new(script, InOrder::new(&self.peer_context, script)?);
        peer.set_inputs(&case.inputs)?;
        peer.run()?;
        let cold = start.elapsed();
        let outputs = peer.outputs()?;
        check_meaningful(&case.graph, &outputs)?;
        let median = peer.median(&case.inputs)?;
        check_same_bits(&peer.outputs()?, &outputs).map_err(|error| format!("in a later run, {error}"))?;
        row.launches = Some(peer.launches);
        row.queue_cold = Some(cold);
        row.queue = Some(median);
        Ok(outputs)
    }

    fn time_cuda(
        &self,
        case: &Case<'_>,
        script: &Script,
        expected: Option<&Contents>,
        row: &mut Row,
    ) -> Result<()> {
        let Some(cuda) = &self.cuda else { return Ok(()) };
        let built = queue::build(&self.peer_context, script)?;
        let mut peer = Peer::new(script, Graphs::new(cuda, script, &built)?);
        let median = peer.median(&case.inputs)?;
        if let Some(expected) = expected {
            check_close(&case.graph, &peer.outputs()?, expected)
                .map_err(|error| format!("{error}, after a median of {median:.2?}"))?;
        }
        row.cuda = Some(median);
        Ok(())
    }

    fn time_clflow(&self, case: &Case<'_>, expected: Option<&Contents>, row: &mut Row) -> Result<()> {
        let check = |clflow: &mut Clflow, when: &str| -> Result<()> {
            let Some(expected) = expected else { return Ok(()) };
            Ok(check_same_bits(&clflow.outputs()?, expected).map_err(|error| format!("{when}, {error}"))?)
        };
        let start = Instant::now();
        let graph = case.application.open(self.size)?;
        let runtime = Runtime::builder().devices(self.clflow_context.clone()).build()?;
        let mut clflow = Clflow { pipeline: runtime.compile(&graph)?, graph };
        clflow.set_inputs(&case.inputs)?;
        clflow.run()?;
        let cold = start.elapsed();
        check(&mut clflow, "in its first run")?;
        row.clflow_cold = Some(cold);

        let first = clflow.median(&case.inputs)?;
        check(&mut clflow, "before tuning")?;
        row.first = Some(first);

        clflow.set_inputs(&case.inputs)?;
        clflow.pipeline.replan()?;
        for tuning in clflow.pipeline.tune()? {
            eprintln!("  {}: {:.2}x, {}", tuning.kernel, tuning.speedup, tuning.description);
        }
        let tuned = clflow.median(&case.inputs)?;
        check(&mut clflow, "after tuning")?;
        row.tuned = Some(tuned);
        Ok(())
    }
}

fn check_close(graph: &Graph, found: &Contents, expected: &Contents) -> Result<()> {
    for (name, expected) in expected {
        let size = graph.buffer_info(name)?.element_type().size();
        let count = expected.len() / size;
        let close = match floats(graph, name, &found[name])?.zip(floats(graph, name, expected)?) {
            Some((found, expected)) => {
                let mean = expected.iter().map(|value| value.abs()).sum::<f64>() / count as f64;
                let is_close = |&(a, b): &(&f64, &f64)| (a - b).abs() <= CUDA_TOLERANCE * (b.abs() + mean);
                found.iter().zip(&expected).filter(is_close).count()
            }
            None => found[name].chunks(size).zip(expected.chunks(size)).filter(|(a, b)| a == b).count(),
        };
        let differing = count - close;
        if differing as f64 > CUDA_TOLERANCE * count as f64 {
            return Err(
                format!("{differing} of the {count} elements of `{name}` differ from the queue's").into()
            );
        }
    }
    Ok(())
}

/// Returns whether clflow ran every application, with the queue's results.
fn run() -> Result<bool> {
    let request = Request::from_arguments()?;
    let applications = request.applications()?;
    let cache = tempfile::tempdir()?;
    let bench = Bench::new(request.size, cache.path())?;
    let mut rows = Vec::new();
    let mut all_passed = true;
    table::print_header();
    for application in &applications {
        let mut row = Row::default();
        if let Err(error) = bench.measure(application, &mut row) {
            eprintln!("{}, clflow: {error}", application.name);
            all_passed = false;
        }
        table::print_row(&application.name, &row);
        rows.push(row);
    }
    table::print_means(&rows);
    Ok(all_passed)
}

fn main() -> ExitCode {
    for (name, value) in NO_DRIVER_CACHES {
        if std::env::var_os(name).is_none() {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::set_var(name, value) };
        }
    }
    let all_passed = run().inspect_err(|error| eprintln!("{error}")).unwrap_or(false);
    if all_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

//! The options that several subcommands share.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::file::{Document, Loader};
use crate::plan::Split;
use crate::plan::policy::{self, Policy};
use crate::run::{Devices, RuntimeBuilder};
use crate::{Machine, Options, Plan, Runtime};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use crate::command::failure::{Failure, Outcome};
use crate::command::progress;
use crate::command::watch::{BUILDING, Watch};

/// A graph file and what it is given.
#[derive(Args, Clone)]
pub struct GraphOptions {
    /// The graph file, in TOML or JSON
    #[arg(value_name = "GRAPH")]
    pub path: PathBuf,
    /// Overrides a param, or binds a name that shapes use
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Takes a buffer's contents from a data file, `a.npz:key`, or `-` for standard input; `run` also takes a folder of frames
    #[arg(long, value_name = "BUFFER=FILE", value_parser = assignment)]
    pub load: Vec<(String, String)>,
    /// Makes a buffer an output, written to a .npy, .npz, .png, .jpg, .tif or .bin file, or to a folder for each frame
    #[arg(long, value_name = "BUFFER=FILE", value_parser = assignment)]
    pub save: Vec<(String, String)>,
}

impl GraphOptions {
    pub fn open(&self, loader: Loader) -> Outcome<Document> {
        let loader = self.set.iter().fold(loader, |loader, (name, value)| loader.set_text(name, value));
        let loader = self.load.iter().fold(loader, |loader, (buffer, path)| loader.load(buffer, path));
        let loader = self.save.iter().fold(loader, |loader, (buffer, path)| loader.save(buffer, path));
        // SAFETY: whoever names a graph on the command line asks for its kernels to run, as with any
        // program, and answers for them.
        let open = || unsafe { loader.open(&self.path) };
        let document = progress::during("loading", open)?;
        match document.graph().sizes().into_iter().find(|(_, start)| start.is_none()) {
            Some((name, _)) => Err(Failure::refused(format!(
                "{}: `{name}` is not a param, and no loaded data gives it a value; load an input or set `{name}`",
                self.path.display()
            ))),
            None => Ok(document),
        }
    }
}

/// Where and how a graph runs.
#[derive(Args)]
#[command(next_help_heading = "Planning")]
pub struct PlanOptions {
    /// The devices to use, by kind or by their indices in `clflow devices`
    #[arg(long, value_name = "all|gpu|cpu|0,2", default_value = "all")]
    pub devices: Devices,
    /// When to divide a kernel over devices
    #[arg(long, value_name = "WHEN", default_value = "auto", ignore_case = true)]
    split: When,
    /// The most memory to use on each device, such as 64MiB
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    memory_limit: Option<u64>,
    /// Does no fusing, batching, chaining or splitting
    #[arg(long)]
    no_optimize: bool,
    /// Neither measures kernels nor uses earlier measurements, so that the plan is always the same
    #[arg(long)]
    no_learn: bool,
    #[command(flatten)]
    placement: PolicyOption,
    /// Threads for host nodes [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024).map(usize::from))]
    threads: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum When {
    /// Where that is predicted to pay
    Auto,
    /// Wherever that is safe
    Always,
    /// Nowhere
    Never,
}

#[derive(Args)]
pub struct PolicyOption {
    /// How to place nodes
    #[arg(long, default_value = "default", ignore_case = true,
        value_parser = PossibleValuesParser::new(policy::NAMES).try_map(|name| policy::by_name(&name.to_lowercase())))]
    pub policy: Arc<dyn Policy>,
}

impl PlanOptions {
    fn options(&self) -> Options {
        let split = match self.split {
            When::Auto => Split::Auto,
            When::Always => Split::Always,
            When::Never => Split::Never,
        };
        let options =
            Options::new().policy(self.placement.policy.clone()).optimize(!self.no_optimize).split(split);
        self.memory_limit.into_iter().fold(options, Options::memory_limit)
    }

    pub fn learns(&self) -> bool {
        !self.no_learn
    }

    pub fn runtime(&self) -> RuntimeBuilder {
        let builder =
            Runtime::builder().devices(self.devices.clone()).options(self.options()).learn(self.learns());
        self.threads.into_iter().fold(builder, RuntimeBuilder::threads)
    }
}

/// A graph to plan but not run, for this machine or a described one.
#[derive(Args)]
pub struct Planned {
    #[command(flatten)]
    pub graph: GraphOptions,
    /// Plans for the machine in this file, as `clflow devices --json` writes it. Needs no driver
    #[arg(long, value_name = "FILE")]
    pub machine: Option<PathBuf>,
    #[command(flatten)]
    pub planning: PlanOptions,
}

impl Planned {
    /// A graph that is only looked at may name functions that its own program registers.
    pub fn plan_to_show(&self, watch: &Watch) -> Outcome<(Document, Plan)> {
        self.plan(Loader::new().allow_unregistered().defer_data(), watch)
    }

    pub fn plan(&self, loader: Loader, watch: &Watch) -> Outcome<(Document, Plan)> {
        let document = self.graph.open(loader)?;
        let plan = match &self.machine {
            Some(path) => {
                let mut machine = read_machine(path, &self.planning.devices)?;
                machine.host_threads = self.planning.threads.unwrap_or(machine.host_threads);
                let plan = || Plan::new(document.graph(), &machine, &self.planning.options());
                progress::during("planning", plan).map_err(|error| document.explain(&error))?
            }
            None => {
                let runtime = self.planning.runtime().build()?;
                watch.build(BUILDING, || {
                    runtime.plan(document.graph()).map_err(|error| Failure::of(&document, error))
                })?
            }
        };
        Ok((document, plan))
    }
}

/// Reads a machine file, and keeps the chosen devices.
pub fn read_machine(path: &Path, chosen: &Devices) -> Outcome<Machine> {
    const LIMIT: u64 = 64 << 20;
    let refuse = |why: String| Failure::refused(format!("{}: {why}", path.display()));
    let mut text = String::new();
    (std::fs::File::open(path).and_then(|file| file.take(LIMIT).read_to_string(&mut text)))
        .map_err(|error| refuse(format!("cannot read it: {error}")))?;
    let mut machine = Machine::from_json(&text).map_err(|error| refuse(error.to_string()))?;
    match chosen {
        Devices::Kind(kind) => machine.devices.retain(|device| device.kind == *kind),
        Devices::Indices(indices) => {
            let device = |&at: &usize| {
                machine.devices.get(at).cloned().ok_or_else(|| refuse(format!("it has no device {at}")))
            };
            machine.devices = indices.iter().map(device).collect::<Outcome<_>>()?;
        }
        _ => {}
    }
    Ok(machine)
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() && !value.is_empty() => {
            Ok((name.trim().into(), value.into()))
        }
        _ => Err("expected a name, `=` and a value"),
    }
}

/// A number followed by one of `units`, in the unit whose factor is 1.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let (_, factor) =
        units.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(&text.trim()[number.len()..]))?;
    number.trim().parse().ok().map(|number: f64| number * factor).filter(|value| (0.0..1e19).contains(value))
}

fn bytes(text: &str) -> Result<u64, &'static str> {
    let [k, m, g, t] = [1, 2, 3, 4].map(|power| 1024f64.powi(power));
    let binary = [("KiB", k), ("MiB", m), ("GiB", g), ("TiB", t), ("K", k), ("M", m), ("G", g), ("T", t)];
    let decimal = [("", 1.0), ("B", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9), ("TB", 1e12)];
    let size = quantity(text, &[&binary[..], &decimal].concat());
    size.map(|size| size as u64).ok_or("expected a size such as 4096, 64MiB or 1.5GB")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let units = [("", 1.0), ("s", 1.0), ("ms", 1e-3), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
    quantity(text, &units).map(Duration::from_secs_f64).ok_or("expected a time such as 30, 1.5s, 200ms or 2m")
}
